"""The order of training samples, and how samples become a batch."""

import math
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
        keys = self.positions()
        self.epoch += 1  # for a plain loop, which never calls set_epoch
        yield from keys

    def positions(self) -> list[tuple[int, int]]:
        return [(self.epoch, position) for position in super().__iter__()]


class DomainSampler(EpochSampler):
    """Takes the domains in turn, so that every batch draws evenly from them.

    An epoch is as many whole batches as would cover the cases once. A small domain repeats, and a large one
    gives other cases each epoch. A key's first part differs for each draw, so a repeat is augmented anew.
    """

    def __init__(self, domains: np.ndarray, batch_size: int, ranks: int, rank: int, seed: int) -> None:
        step = batch_size * ranks
        super().__init__(range(math.ceil(len(domains) / step) * step), ranks, rank, seed=seed)  # type: ignore[arg-type]
        self.members = [np.flatnonzero(domains == domain) for domain in np.unique(domains)]

    def positions(self) -> list[tuple[int, int]]:
        generator, turns = np.random.default_rng([self.seed, self.epoch]), len(self.members)
        each = math.ceil(self.total_size / turns)
        streams = [
            np.concatenate([generator.permutation(cases) for _ in range(math.ceil(each / len(cases)))])[:each]
            for cases in self.members
        ]
        order = generator.permutation(streams).T.ravel().tolist()
        slots = range(self.rank * self.num_samples, (self.rank + 1) * self.num_samples)
        return [(self.epoch * self.total_size + slot, order[slot]) for slot in slots]


class WholeBatchSampler(DistributedSampler):
    """Deals whole evaluation batches to the ranks, so that no score depends on how many there are.

    A rank that would be a batch short repeats the first, and the metrics count its cases once.
    """

    def __init__(self, cases: int, batch_size: int, ranks: int, rank: int) -> None:
        super().__init__(range(cases), ranks, rank, shuffle=False)  # type: ignore[arg-type]
        batches = [range(start, min(start + batch_size, cases)) for start in range(0, cases, batch_size)]
        batches += batches[:1] * (-len(batches) % ranks)
        self.positions = [position for batch in batches[rank::ranks] for position in batch]

    def __iter__(self) -> Iterator[int]:
        return iter(self.positions)

    def __len__(self) -> int:
        return len(self.positions)
