"""Resampling between grids that differ by flips, axis swaps and zooms, one axis at a time."""

from collections.abc import Sequence

import numba
import numpy as np
from scipy import ndimage

# Shear that moves no sample further than this is rounding in the header.
_NEGLIGIBLE_VOXELS = 1e-4


def resample(volume: np.ndarray, to_volume: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Sample a 3D volume on a new grid, repeating its border outside it.

    Args:
        volume: Numbers are interpolated linearly into float32. Booleans take the nearest voxel.
        to_volume: The 4x4 matrix from the new grid's voxel indices to the volume's.
        shape: The new grid's shape. The result is C-contiguous.
    """
    nearest = volume.dtype == bool
    source = volume.view(np.uint8) if nearest else volume
    result = np.zeros(tuple(shape), np.uint8) if nearest else np.empty(tuple(shape), np.float32)
    linear, middle = to_volume[:3, :3], (np.array(shape) - 1) / 2
    partner = np.abs(linear).argmax(axis=1)  # the new axis that runs along each of the volume's
    shear = np.where(np.eye(3, dtype=bool)[partner], 0, linear)
    if len(set(partner)) < 3 or (np.abs(shear) @ middle).max() > _NEGLIGIBLE_VOXELS:
        ndimage.affine_transform(
            source,
            to_volume,
            output_shape=result.shape,
            output=result,
            order=int(not nearest),
            mode="nearest",
        )
    else:
        starts = to_volume[:3, 3] + shear @ middle
        positions = [
            np.clip(starts[axis] + linear[axis, new] * np.arange(shape[new]), 0, volume.shape[axis] - 1)
            for axis, new in enumerate(partner)
        ]
        (_pick if nearest else _separable)(source, positions, partner, result)
    return result.view(bool) if nearest else result


def _pick(mask: np.ndarray, positions: list[np.ndarray], partner: np.ndarray, result: np.ndarray) -> None:
    """Copy the nearest voxels into an empty result, from the planes that the mask touches."""
    nearest = [np.rint(axis).astype(int) for axis in positions]
    kept = [
        np.flatnonzero(touched[axis]) for touched, axis in zip(planes_touched(mask), nearest, strict=True)
    ]
    picked = mask[np.ix_(*(axis[own] for axis, own in zip(nearest, kept, strict=True)))]
    result.transpose(partner)[np.ix_(*kept)] = picked


def planes_touched(mask: np.ndarray) -> list[np.ndarray]:
    """Along each axis of a 3D mask, whether each plane holds any of it."""
    mask = mask.view(bool)
    if mask.flags.f_contiguous and not mask.flags.c_contiguous:
        return planes_touched(mask.T)[::-1]
    shadow = np.asarray(mask.any(axis=0))
    return [*map(np.asarray, (mask.any(axis=(1, 2)), shadow.any(axis=1), shadow.any(axis=0)))]


def _separable(
    source: np.ndarray, positions: list[np.ndarray], partner: np.ndarray, result: np.ndarray
) -> None:
    if not source.flags.f_contiguous:
        source = np.ascontiguousarray(source)
    row_axis = 2 if source.flags.c_contiguous else 0
    read_steps = np.array(source.strides) // source.itemsize
    read_steps[row_axis] = 1
    write_steps = np.array(result.strides)[partner] // result.itemsize
    # Rows are read in memory order, and neighbouring rows are written to neighbouring addresses.
    outer, inner = sorted({0, 1, 2} - {row_axis}, key=lambda axis: -write_steps[axis])
    tables = [
        (
            np.floor(positions[axis]).astype(np.uint64) * np.uint64(read_steps[axis]),
            np.ceil(positions[axis]).astype(np.uint64) * np.uint64(read_steps[axis]),
            (positions[axis] % 1).astype(np.float32),
            np.arange(len(positions[axis]), dtype=np.uint64) * np.uint64(write_steps[axis]),
        )
        for axis in (outer, inner, row_axis)
    ]
    flat = source.ravel("K")
    flat.flags.writeable = False  # numba would otherwise compile again for arrays that can be written
    _blend(flat, source.shape[row_axis], result.ravel(), *tables)


@numba.njit(nogil=True, cache=True)
def _blend(
    source: np.ndarray, width: int, result: np.ndarray, outer: tuple, inner: tuple, along: tuple
) -> None:
    """Blend four source rows into one, then sample along it. Each table is (low, high, weight, target)."""
    row = np.empty(width, np.float32)
    lows, highs, weights, targets = along
    for a_low, a_high, a_weight, a_target in zip(outer[0], outer[1], outer[2], outer[3]):  # noqa: B905
        for b_low, b_high, b_weight, b_target in zip(inner[0], inner[1], inner[2], inner[3]):  # noqa: B905
            first, second = source[a_low + b_low :], source[a_low + b_high :]
            third, fourth = source[a_high + b_low :], source[a_high + b_high :]
            for k in range(width):
                near = _between(first[k], second[k], b_weight)
                row[k] = _between(near, _between(third[k], fourth[k], b_weight), a_weight)
            start = a_target + b_target
            for k in range(len(lows)):
                result[start + targets[k]] = _between(row[lows[k]], row[highs[k]], weights[k])


@numba.njit(inline="always")
def _between(low: np.number, high: np.number, weight: np.float32) -> np.float32:
    return np.float32(low) + weight * (np.float32(high) - np.float32(low))
