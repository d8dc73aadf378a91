"""Cutting a convolutional backbone into stages, so that two streams can be run in step."""

from typing import NamedTuple

import torch
from torch import nn

from medshift.errors import InputError
from medshift.networks.backbone import Backbone

STAGES = 4


class Stage(NamedTuple):
    layers: list[str]  # names, which hold for every copy of the backbone
    width: int

    def run(self, backbone: Backbone, features: torch.Tensor) -> torch.Tensor:
        for layer in self.layers:
            features = backbone.model.get_submodule(layer)(features)
        return features


class _Call(NamedTuple):
    layer: nn.Module
    given: torch.Tensor
    result: torch.Tensor


def find_stages(backbone: Backbone) -> list[Stage]:
    """One stage for each of the last four resolutions, as a ResNet's layers 1 to 4. The stem joins the first.

    Run in turn on normalised images, they give the backbone's own output.
    """
    names: dict[nn.Module, str] = {}
    for name, child in backbone.model.named_children():
        if isinstance(child, nn.Sequential):
            names |= {layer: f"{name}.{inner}" for inner, layer in child.named_children()}
        else:
            names[child] = name
    calls, output = _trace(backbone, list(names))
    receivers = [call.given for call in calls[1:]] + [output]
    is_chain = all(call.result is given for call, given in zip(calls, receivers, strict=False))
    # The last call at each resolution ends a stage.
    ends = {call.result.shape[2:]: end for end, call in enumerate(calls, 1)} if is_chain else {}
    if len(ends) < STAGES:
        raise InputError(
            f"Cross-view enhancement needs a backbone that is a chain of {STAGES} convolutional stages, such "
            f"as a ResNet, DenseNet, EfficientNet or ConvNeXt, and {backbone.name} is not. Choose another, "
            "or set model.network.cross_view to false."
        )
    cuts = sorted(ends.values())[-STAGES:]
    return [
        Stage([names[call.layer] for call in calls[start:end]], calls[end - 1].result.shape[1])
        for start, end in zip([0, *cuts], cuts, strict=False)
    ]


def _trace(backbone: Backbone, layers: list[nn.Module]) -> tuple[list[_Call], torch.Tensor]:
    calls: list[_Call] = []
    hooks = [
        layer.register_forward_hook(lambda layer, given, result: calls.append(_Call(layer, given[0], result)))
        for layer in layers
    ]
    with torch.no_grad():
        output = backbone.eval()(torch.zeros(1, 1, *backbone.input_size))
    backbone.train()
    for hook in hooks:
        hook.remove()
    return calls, output
