"""Multi-instance contrastive learning. A view is a bag of tiles, `(B, tiles, width)`."""

import math

import torch
from torch import nn
from torch.nn import functional

from medshift.networks.styles import mixed_styles

MALIGNANT = 1


def tile(features: torch.Tensor, tiles: int) -> torch.Tensor:
    """Averages `(B, width, h, w)` over a `tiles` by `tiles` grid, or over its cells where it has fewer."""
    grid = min(tiles, features.shape[2]), min(tiles, features.shape[3])
    return functional.adaptive_avg_pool2d(features, grid).flatten(2).transpose(1, 2)


class DualStreamHead(nn.Module):
    """DSMIL (Li et al. 2021) for two classes: the mean of two streams' logits.

    One stream classifies the top tile, which is the one scored most malignant. The other classifies the
    whole bag, with each tile weighted by its likeness to the top one.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.classify_tile, self.classify_bag = nn.Linear(width, 2), nn.Linear(width, 2)
        self.query = nn.Sequential(nn.Linear(width, width), nn.Tanh())

    def top_tile(self, bags: torch.Tensor) -> torch.Tensor:
        """One-hot `(B, tiles, 1)`."""
        logits = self.classify_tile(bags)
        top = (logits[..., MALIGNANT] - logits[..., 1 - MALIGNANT]).argmax(1)
        return functional.one_hot(top, bags.shape[1]).unsqueeze(2).to(bags.dtype)

    def forward(self, bags: torch.Tensor) -> torch.Tensor:
        top = (bags * self.top_tile(bags)).sum(1)
        likeness = self.query(bags) @ self.query(top).unsqueeze(2) / math.sqrt(bags.shape[2])
        bag = (bags * likeness.softmax(1)).sum(1)
        return (self.classify_tile(top) + self.classify_bag(bag)) / 2


class MeanHead(nn.Linear):
    """Classifies the mean tile: what remains when multi-instance learning is switched off."""

    def forward(self, bags: torch.Tensor) -> torch.Tensor:
        return super().forward(bags.mean(1))


def mix_styles(bags: torch.Tensor, alpha: float) -> torch.Tensor:
    """MixStyle (Zhou et al. 2021): moves each channel's mean and spread over a bag towards another bag's.

    The other bag is drawn from the batch, and its share from Beta(`alpha`, `alpha`).
    """
    return mixed_styles(bags.mT, torch.randperm(len(bags), device=bags.device), alpha).mT


def contrastive_losses(
    tops: torch.Tensor, copies: torch.Tensor, target: torch.Tensor, temperature: float
) -> torch.Tensor:
    """InfoNCE on cosines: a malignant case's top tile picks its own copy from among the benign top tiles.

    Returns:
        `(B,)`, 0 for benign cases, and scaled so that its mean is the mean over the malignant ones. All 0
        when the batch lacks a class.
    """
    malignant = target == MALIGNANT
    with torch.autocast(tops.device.type, enabled=False):
        tops, copies = functional.normalize(tops.float()), functional.normalize(copies.float())
        positive = (tops * copies).sum(1, keepdim=True)
        negatives = (tops @ tops.T).masked_fill(malignant, -math.inf)
        losses = -(torch.cat([positive, negatives], dim=1) / temperature).log_softmax(1)[:, 0]
    return losses * malignant * len(target) / malignant.sum().clamp(min=1)
