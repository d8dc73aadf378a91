"""Muon (Jordan et al. 2024) for convolutions. PyTorch's takes only matrices, and needs bfloat16 hardware."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

_MOMENTUM = 0.95
_QUINTIC, _ITERATIONS = (3.4445, -4.775, 2.0315), 5
_NARROWEST = 16  # rows; the layer that gives the classes has fewer, and is left to AdamW


class Muon(torch.optim.AdamW):
    """Steps each wide kernel along its Nesterov momentum with every singular value set near 1.

    A kernel is a matrix with a row for each entry of its first axis. All other weights get AdamW.

    Args:
        model: Its weights are optimised.
        muon_lr: The rate for wide kernels.
        lr: AdamW's rate, for the rest.
        weight_decay: Decoupled, for both.
    """

    def __init__(self, model: nn.Module, muon_lr: float, lr: float, weight_decay: float) -> None:
        kernels = [weight for weight in model.parameters() if _is_wide_kernel(weight)]
        others = [weight for weight in model.parameters() if not _is_wide_kernel(weight)]
        groups: list[dict[str, Any]] = [{"params": others}, {"params": kernels, "lr": muon_lr}]
        super().__init__(groups, lr, weight_decay=weight_decay, foreach=True)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        group = self.param_groups[1]
        with torch.no_grad():
            for kernel in (weight for weight in group["params"] if weight.grad is not None):
                if not (state := self.state[kernel]):  # AdamW loads no state that lacks a step
                    state.update(step=torch.zeros(()), momentum=torch.zeros_like(kernel))
                ahead = kernel.grad.lerp(state["momentum"].lerp_(kernel.grad, 1 - _MOMENTUM), _MOMENTUM)
                kernel.mul_(1 - group["lr"] * group["weight_decay"])
                kernel.sub_(_orthogonalised(ahead.flatten(1)).view_as(kernel), alpha=group["lr"])
                kernel.grad = None  # AdamW then passes over it
        super().step()
        return loss


def _is_wide_kernel(weight: torch.Tensor) -> bool:
    return weight.ndim > 2 and len(weight) >= _NARROWEST


def _orthogonalised(matrix: torch.Tensor) -> torch.Tensor:
    """Newton-Schulz iterations, made on the small Gram matrix. That squares the errors, hence float64."""
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    gram = (matrix @ matrix.T).double()
    product = identity = torch.eye(len(gram), dtype=gram.dtype, device=gram.device)
    for _ in range(_ITERATIONS):
        factor = torch.addmm(gram, gram, gram, beta=_QUINTIC[1], alpha=_QUINTIC[2])
        factor.add_(identity, alpha=_QUINTIC[0])
        product, gram = factor @ product, factor @ gram @ factor
    return product.to(matrix.dtype) @ matrix
