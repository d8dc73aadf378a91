"""3D cases: checked, put on one working grid, and cached file by file so that arms can share them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path

import numpy as np
from nibabel.affines import from_matvec

from medshift.errors import InputError
from medshift.files import digest
from medshift.imaging.cache import ArrayCache
from medshift.imaging.cases import MASK
from medshift.imaging.grid import Grid, working_grid
from medshift.imaging.intensity import scale_by_percentiles
from medshift.imaging.nifti import check_grid, read_grid, read_image, read_mask
from medshift.imaging.resample import planes_touched, resample

# Raise this when a cached array would come out differently.
_CACHE_VERSION = 1


class Source:
    """The grid that a case is scored on, and the way back to it from the working grid."""

    def __init__(self, grid: Grid, working: Grid, miss_mm: float) -> None:
        self.grid, self.working, self.miss_mm = grid, working, miss_mm

    def positive(self, volume: np.ndarray) -> np.ndarray:
        """Where a volume is above 0 once it is back on the source's grid. Only that box is resampled."""
        mask, lines = np.zeros(self.grid.shape, bool, order="F"), planes_touched(volume > 0)
        if not lines[0].any():
            return mask
        # Interpolation reaches one voxel further, and a border is repeated however far the source goes.
        reach = [np.flatnonzero(line)[[0, -1]] + np.where(line[[0, -1]], 1e4, 1) * [-1, 1] for line in lines]
        corners = (self.working.indices_in(self.grid) @ np.array([*product(*reach, [1])]).T)[:3]
        first = np.floor(corners.min(axis=1)).astype(int).clip(0, np.array(mask.shape) - 1)
        last = np.ceil(corners.max(axis=1)).astype(int).clip(first, np.array(mask.shape) - 1)
        to_volume = self.grid.indices_in(self.working) @ from_matvec(np.eye(3), first)
        # Transposed, the result is column-major like a NIfTI file, and saving it moves nothing.
        box = resample(volume, to_volume[:, [2, 1, 0, 3]], (last + 1 - first)[::-1]).T
        mask[tuple(map(slice, first, last + 1))] = box > 0
        return mask


@dataclass
class CachedVolume:
    """One case's files, by manifest column, and their arrays on the RAS working grid."""

    files: Mapping[str, Path]
    reference: Path
    spacing: Sequence[float]
    percentiles: Sequence[float]
    cache: ArrayCache

    @cached_property
    def source_grid(self) -> Grid:
        return read_grid(self.reference)

    @cached_property
    def grid(self) -> Grid:
        return working_grid(self.source_grid, self.spacing)

    def check_headers(self) -> None:
        for path in {*self.files.values()} - {self.reference}:
            check_grid(path, self.reference, self.source_grid)
        self.grid  # noqa: B018  (reads the reference, which may be the only file)

    def missing(self) -> dict[str, int]:
        """The bytes that each file not yet cached will take, by key."""
        voxels = math.prod(self.grid.shape)
        return {
            key: voxels if column == MASK else 2 * voxels
            for column, key in self.keys.items()
            if not all(
                key + part in self.cache for part in (["", ".source", ".tumour"] if column == MASK else [""])
            )
        }

    def fill(self, column: str) -> None:
        path, key = self.files[column], self.keys[column]
        source = (read_mask if column == MASK else read_image)(path)
        resampled = resample(source, self.grid.indices_in(self.source_grid), self.grid.shape)
        if column == MASK:
            self.cache[f"{key}.source"] = np.flatnonzero(source.T)
            self.cache[f"{key}.tumour"] = np.flatnonzero(resampled)
            self.cache[key] = resampled
            return
        try:
            self.cache[key] = scale_by_percentiles(resampled, self.percentiles)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    def array(self, column: str) -> np.ndarray:
        """A memory map: float16 for an image, boolean for the mask."""
        return self.cache[self.keys[column]]

    def tumour_voxels(self) -> np.ndarray:
        """Flat indices of the mask on the working grid."""
        return self.cache[f"{self.keys[MASK]}.tumour"]

    def source_mask(self) -> np.ndarray:
        """The untouched mask, on the source's grid."""
        mask = np.zeros(math.prod(self.source_grid.shape), bool)
        mask[self.cache[f"{self.keys[MASK]}.source"]] = True
        return mask.reshape(self.source_grid.shape, order="F")

    @cached_property
    def keys(self) -> dict[str, str]:
        geometry = [self.source_grid.affine.tolist(), [float(mm) for mm in self.spacing]]
        scaling = [float(level) for level in self.percentiles]
        return {
            column: digest(
                _CACHE_VERSION, self.cache.signature(path), geometry, None if column == MASK else scaling
            )
            for column, path in self.files.items()
        }
