"""Group DRO (Sagawa et al. 2020, algorithm 1), with centers as the groups."""

import math

import torch
from torch import distributed
from torch.nn import functional

from medshift.errors import require
from medshift.methods.base import Features, Method


class GroupDRO(Method):
    """Minimises the sum of q_c L_c, where L_c is a center's mean loss in the batch.

    Before each step, q_c is multiplied by exp(step_size L_c) and the weights are scaled to sum to 1, so the
    centers that do worst count most. A center joins the sum when its first case is drawn.

    Args:
        step_size: How quickly the weights follow the losses.
    """

    centers_in_training = 2

    def __init__(self, step_size: float = 0.01) -> None:
        super().__init__()
        require("model.method", {"step_size must be 0 or more": step_size >= 0})
        self.step_size = step_size
        self.log_weights = torch.empty(0, dtype=torch.float64)

    def loss(self, losses: torch.Tensor, domains: torch.Tensor, features: list[Features]) -> torch.Tensor:
        all_losses, all_domains = _from_every_rank(losses.detach()), _from_every_rank(domains)
        counts = all_domains.bincount(minlength=len(self.log_weights))
        means = all_domains.bincount(all_losses.double(), len(counts)) / counts.clamp(min=1)
        before = functional.pad(self.log_weights, (0, len(counts) - len(self.log_weights)), value=-math.inf)
        after = before.masked_fill(before.isinf() & (counts > 0), 0) + self.step_size * means
        if self.training:
            self.log_weights = after
        ranks = len(all_domains) / len(domains)  # DDP averages their gradients
        return ranks * ((after.softmax(0) / counts.clamp(min=1)).to(losses)[domains] * losses).sum()

    # Not a buffer, whose length would tie a checkpoint to the cohort that it was trained on.
    def get_extra_state(self) -> torch.Tensor:
        return self.log_weights

    def set_extra_state(self, state: torch.Tensor) -> None:
        self.log_weights = state.cpu()


def _from_every_rank(values: torch.Tensor) -> torch.Tensor:
    if not distributed.is_initialized():
        return values.cpu()
    by_rank = [values.cpu()] * distributed.get_world_size()
    distributed.all_gather_object(by_rank, by_rank[0])
    return torch.cat(by_rank)
