"""Training patches and whole evaluation volumes, read from the cache."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import Dataset

from medshift.imaging.cases import MASK
from medshift.imaging.volumes import CachedVolume, Source


class Case(NamedTuple):
    row: int
    domain: int
    volume: CachedVolume


@dataclass
class Patches(Dataset):
    """One patch a case. `tumour_share` of them hold tumour; with None, each is the central crop."""

    cases: Sequence[Case]
    channels: Sequence[str]
    patch: Sequence[int]
    tumour_share: float | None
    seed: int
    dtype: type

    def __len__(self) -> int:
        return len(self.cases)

    def __getitem__(self, key: tuple[int, int] | int) -> dict[str, Any]:
        epoch, position = key if isinstance(key, tuple) else (0, key)
        row, domain, volume = self.cases[position]
        start = self._start(volume, np.random.default_rng([self.seed, epoch, position]))
        return {
            "inputs": read_patch(
                [volume.array(column) for column in self.channels], start, self.patch, self.dtype
            ),
            "target": read_patch([volume.array(MASK).view(np.uint8)], start, self.patch, np.uint8),
            "domain": domain,
            "index": row,
        }

    def _start(self, volume: CachedVolume, generator: np.random.Generator) -> np.ndarray:
        """The patch's first voxel. Along an axis shorter than the patch it is negative, to pad evenly."""
        shape, patch = np.array(volume.grid.shape), np.array(self.patch)
        room = np.maximum(shape - patch, 0)
        if self.tumour_share is None:
            start = shape // 2 - patch // 2
        elif generator.random() < self.tumour_share and len(tumour := volume.tumour_voxels()):
            voxel = np.unravel_index(tumour[generator.integers(len(tumour))], volume.grid.shape)
            # Off-center, so that the network cannot learn that tumours lie in the middle.
            start = np.array(voxel) - generator.integers(patch // 4, patch - patch // 4)
        else:
            start = generator.integers(room + 1)
        return np.where(shape < patch, -((patch - shape) // 2), start.clip(0, room))


@dataclass
class WholeVolumes(Dataset):
    """Inputs on the working grid, the untouched mask, and what is needed to compare the two."""

    cases: Sequence[Case]
    channels: Sequence[str]
    patch: Sequence[int]
    miss_mm: float

    def __len__(self) -> int:
        return len(self.cases)

    def __getitem__(self, position: int) -> dict[str, Any]:
        row, domain, volume = self.cases[position]
        return {
            "inputs": np.stack([volume.array(column) for column in self.channels]),
            **({"target": volume.source_mask()[None]} if MASK in volume.files else {}),
            "domain": domain,
            "index": row,
            "window": np.array(self.patch),
            "source": Source(volume.source_grid, volume.grid, self.miss_mm),
        }


def read_patch(
    volumes: Sequence[np.ndarray], start: np.ndarray, size: Sequence[int], dtype: type
) -> np.ndarray:
    """The same box of each volume, stacked, with zeros outside them. Only the box is read from disk."""
    first, last = np.maximum(start, 0), np.minimum(start + size, volumes[0].shape)
    inside, target = tuple(map(slice, first, last)), tuple(map(slice, first - start, last - start))
    allocate = np.empty if (last - first == size).all() else np.zeros
    patch: np.ndarray = allocate((len(volumes), *size), dtype)
    for channel, volume in zip(patch, volumes, strict=True):
        torch.from_numpy(channel[target]).copy_(torch.from_numpy(volume[inside]))  # it widens with SIMD
    return patch
