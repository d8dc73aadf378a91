"""The order of training samples, and how samples become a batch."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import DistributedSampler, default_collate


def collate(samples: list[dict[str, Any]]) -> dict[str, Any]:
    """Arrays and numbers become tensors, without a copy for a batch of one. Anything else is listed."""
    batch: dict[str, Any] = {}
    for key, first in samples[0].items():
        values = [sample[key] for sample in samples]
        if isinstance(first, np.ndarray) and len(values) == 1:
            batch[key] = torch.from_numpy(first)[None]
        else:
            batch[key] = default_collate(values) if isinstance(first, np.ndarray | int) else values
    return batch


class EpochSampler(DistributedSampler):
    """Shuffled `(epoch, position)` pairs, so that workers draw afresh each epoch and alike each run."""

    def __iter__(self) -> Iterator[tuple[int, int]]:
        keys = [(self.epoch, position) for position in super().__iter__()]
        self.epoch += 1  # for a plain loop, which never calls set_epoch
        yield from keys
