"""3D cases: checked, put on one working grid, and cached file by file so that arms can share them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Literal

import numpy as np
from nibabel.affines import from_matvec

from medshift.errors import InputError
from medshift.files import digest
from medshift.imaging.cache import ArrayCache
from medshift.imaging.cases import MASK
from medshift.imaging.grid import Grid, working_grid
from medshift.imaging.intensity import scale_by_percentiles, scale_by_unit, tissue_median
from medshift.imaging.nifti import check_grid, read_grid, read_image, read_mask
from medshift.imaging.resample import planes_touched, resample

# Raise this when a cached array would come out differently.
_CACHE_VERSION = 1
Scaling = Literal["percentiles", "tissue", "shared_tissue"]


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
    scaling: Scaling = "percentiles"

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
        key = self.keys[column]
        if column == MASK:
            resampled = self._resampled(source := read_mask(self.files[MASK]))
            self.cache[f"{key}.source"] = np.flatnonzero(source.T)
            self.cache[f"{key}.tumour"] = np.flatnonzero(resampled)
            self.cache[key] = resampled
            return
        image, standard = self._resampled(read_image(self.files[column])), self._standard(column)
        try:
            if self.scaling == "percentiles":
                self.cache[key] = scale_by_percentiles(image, self.percentiles)
                return
            if (unit := f"{self.keys[standard]}.unit") not in self.cache:
                own = image if standard == column else self._resampled(read_image(self.files[standard]))
                self.cache[unit] = np.array([tissue_median(own)])
            self.cache[key] = scale_by_unit(image, self.cache[unit][0])
        except InputError as error:
            raise InputError(f"{self.files[standard]}: {error}") from None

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
        signatures = {column: self.cache.signature(path) for column, path in self.files.items()}

        def scale(column: str) -> object:
            if self.scaling == "percentiles":
                return [float(level) for level in self.percentiles]
            return ["tissue", signatures[self._standard(column)]]

        return {
            column: digest(_CACHE_VERSION, signature, geometry, None if column == MASK else scale(column))
            for column, signature in signatures.items()
        }

    def _standard(self, column: str) -> str:
        """The column whose intensities set this one's scale."""
        return next(iter(self.files)) if self.scaling == "shared_tissue" else column

    def _resampled(self, source: np.ndarray) -> np.ndarray:
        return resample(source, self.grid.indices_in(self.source_grid), self.grid.shape)
