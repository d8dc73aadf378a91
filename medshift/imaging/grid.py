"""Voxel grids, and the RAS grid of a given spacing that covers one."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from nibabel import orientations

# Files written by different tools round one grid differently.
_SAME_GRID_VOXELS = 0.1
# MONAI leaves a grid alone when it is this close to the one asked for.
_UNCHANGED = 1e-3


class Grid(NamedTuple):
    """A shape, and the 4x4 affine from voxel indices to RAS millimetres."""

    shape: tuple[int, ...]
    affine: np.ndarray

    @property
    def spacing(self) -> np.ndarray:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def diagonal_mm(self) -> float:
        return float(np.linalg.norm(self.spacing * self.shape))

    @property
    def corners(self) -> np.ndarray:
        """The eight corner voxels, as homogeneous columns."""
        return np.array(list(itertools.product(*[(0.0, size - 1.0) for size in self.shape], [1.0]))).T

    def matches(self, other: "Grid") -> bool:
        drift = np.abs(other.indices_in(self) @ self.corners - self.corners).max()
        return self.shape == other.shape and drift < _SAME_GRID_VOXELS

    def indices_in(self, other: "Grid") -> np.ndarray:
        """The 4x4 matrix from this grid's voxel indices to the other's."""
        return np.linalg.solve(other.affine, self.affine)

    def __str__(self) -> str:
        return (
            f"{'x'.join(map(str, self.shape))} voxels of {'x'.join(f'{mm:.4g}' for mm in self.spacing)} mm, "
            f"{''.join(orientations.aff2axcodes(self.affine))}, origin {self.affine[:3, 3].round(2).tolist()}"
        )


def reoriented(grid: Grid) -> Grid:
    """The same voxels with their axes flipped and swapped to lie nearest to RAS."""
    orientation = orientations.io_orientation(grid.affine)
    shape = tuple(grid.shape[axis] for axis in np.argsort(orientation[:, 0]))
    return Grid(shape, grid.affine @ orientations.inv_ornt_aff(orientation, grid.shape))


def working_grid(source: Grid, spacing: Sequence[float]) -> Grid:
    """The grid that MONAI's `Orientation("RAS")` and `Spacing(spacing)` give.

    An oblique scan keeps its rotation and loses any shear. The grid starts at the source's first
    corner; where shear leaves no corner first on every axis, the two share their middle instead.
    """
    ras = reoriented(source)
    axes = ras.affine[:3, :3]
    steps = np.where(np.abs(ras.spacing - spacing) <= _UNCHANGED, ras.spacing, spacing)
    affine = np.eye(4)
    affine[:3, :3] = axes @ np.linalg.inv(np.linalg.cholesky(axes.T @ axes).T) @ np.diag(steps)

    corners = (np.linalg.solve(affine, ras.affine) @ ras.corners)[:3]
    shape = np.round(np.ptp(corners, axis=1) + 1)
    is_first = np.isclose(corners - corners.min(axis=1, keepdims=True), 0).all(axis=0)
    if is_first.any():
        affine[:, 3] = ras.affine @ ras.corners[:, is_first.argmax()]
    else:
        affine[:3, 3] = axes @ np.divide(ras.shape, 2) + ras.affine[:3, 3] - affine[:3, :3] @ (shape / 2)

    grid = Grid(tuple(int(size) for size in shape), affine)
    unchanged = np.allclose(affine, ras.affine, atol=_UNCHANGED) or np.allclose(
        grid.indices_in(ras), np.eye(4), atol=_UNCHANGED
    )
    return ras if unchanged and grid.shape == ras.shape else grid
