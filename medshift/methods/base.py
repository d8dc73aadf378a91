"""What a generalisation method may see and change."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import nn


class Features(NamedTuple):
    """A layer's output in float32, and each row's center. A case may have a row for each view."""

    values: torch.Tensor
    domains: torch.Tensor


class Method(nn.Module):
    """Plain training. A subclass overrides `transform`, `loss` or both, which run in training steps only.

    Its parameters are trained with the network's, and its buffers are saved with them. Before a study, it is
    tried once in eval mode.

    Args:
        layers: Names from the network's `named_modules()`, in which `*` stands for any text.
    """

    centers_in_training = 1
    centers_in_batch = 1

    def __init__(self, layers: Sequence[str] = ()) -> None:
        super().__init__()
        self.layers = list(layers)

    def transform(self, features: Features) -> torch.Tensor:
        """What the rest of the network gets in the place of a layer's output."""
        return features.values

    def loss(self, losses: torch.Tensor, domains: torch.Tensor, features: list[Features]) -> torch.Tensor:
        """The number to minimise, from each case's loss and center, and from the layers as transformed."""
        return losses.mean()
