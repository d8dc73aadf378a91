"""A method's way into the network: hooks that last one step, so that scoring never meets them."""

from collections.abc import Callable
from contextlib import ExitStack
from fnmatch import fnmatchcase
from functools import partial

import torch
from torch import nn

from medshift.errors import InputError, some
from medshift.methods.base import Features, Method


def named_layers(network: nn.Module, patterns: list[str]) -> dict[str, nn.Module]:
    layers = {name: layer for name, layer in network.named_modules() if name}
    if unknown := [pattern for pattern in patterns if not any(fnmatchcase(name, pattern) for name in layers)]:
        outermost = sorted(layers, key=lambda name: name.count("."))
        raise InputError(
            f"The network has no layer {some(unknown)}. Set model.method.layers to some of "
            f"{some(outermost, 20)}."
        )
    return {name: layer for name, layer in layers.items() if any(fnmatchcase(name, p) for p in patterns)}


def method_loss(
    method: Method,
    layers: dict[str, nn.Module],
    sample_losses: Callable[[], torch.Tensor],
    domains: torch.Tensor,
) -> torch.Tensor:
    """The method's loss for one pass through the network, which `sample_losses` makes."""
    in_float32 = torch.autocast(domains.device.type, enabled=False)
    seen: list[Features] = []
    idle = dict(layers)

    def intercept(name: str, layer: nn.Module, given: object, output: object) -> torch.Tensor:
        if not isinstance(output, torch.Tensor) or len(output) % len(domains):
            raise InputError(f"The layer {name} gives no tensor with rows by case. Name another.")
        rows = domains.repeat_interleave(len(output) // len(domains))
        with in_float32:
            values = method.transform(Features(output.float(), rows))
        seen.append(Features(values, rows))
        idle.pop(name, None)
        return values.to(output.dtype, copy=True)  # the next layer may work in place

    with ExitStack() as hooks:
        for name, layer in layers.items():
            hooks.enter_context(layer.register_forward_hook(partial(intercept, name)))
        losses = sample_losses()
    if idle:
        raise InputError(f"The network never calls its layer {some(idle)}. Name a layer inside or after it.")
    with in_float32:
        return method.loss(losses, domains, seen)
