"""Deep CORAL (Sun and Saenko 2016), between the training centers."""

from itertools import combinations

import torch

from medshift.errors import InputError, require
from medshift.methods.base import Features, Method


class Coral(Method):
    """Adds ||C_a - C_b||^2 / (4 d^2), where C is the covariance of a center's d channels in the batch.

    The penalty is averaged over pairs of centers, and summed over layers. Each position of a feature map is
    one observation.

    Args:
        layers: Layers that give a vector or a feature map, channels first.
        weight: The penalty's weight beside the mean loss.
    """

    centers_in_training = centers_in_batch = 2

    def __init__(self, layers: list[str], weight: float = 1.0) -> None:
        super().__init__(layers)
        rules = {"layers must name one or more layers": bool(layers), "weight must be 0 or more": weight >= 0}
        require("model.method", rules)
        self.weight = weight

    def loss(self, losses: torch.Tensor, domains: torch.Tensor, features: list[Features]) -> torch.Tensor:
        return losses.mean() + self.weight * sum(_penalty(*layer) for layer in features)


def _penalty(values: torch.Tensor, domains: torch.Tensor) -> torch.Tensor:
    if values.ndim == 3:
        raise InputError(
            "CORAL cannot tell a layer's tokens from its channels. Name a pooled layer after it."
        )
    by_center = [values[domains == domain].transpose(0, 1).flatten(1) for domain in domains.unique()]
    covariances = [observations.cov() for observations in by_center if observations.shape[1] > 1]
    if len(covariances) < 2:
        raise InputError(
            "CORAL on one vector a case needs two cases from each of two centers in a batch. Raise "
            "data.batch_size to twice the number of training centers, or name a layer that gives a map."
        )
    return torch.stack([(a - b).square().mean() / 4 for a, b in combinations(covariances, 2)]).mean()
