"""Intensity scaling."""

from collections.abc import Sequence

import numpy as np

from medshift.errors import InputError

_BLOCK = 1 << 16  # voxels scaled at a time, to stay in the processor's cache


def percentiles(values: np.ndarray, levels: Sequence[float]) -> list[float]:
    """`np.percentile` for rising levels. NumPy partitions with SIMD only when given one position."""
    rest, passed, found = values.flatten(), 0, []
    for level in levels:
        position = level / 100 * (values.size - 1)
        rest.partition(int(position) - passed)
        rest, passed = rest[int(position) - passed :], int(position)
        below, above = float(rest[0]), float(rest[1:].min() if len(rest) > 1 else rest[0])
        found.append(below + (above - below) * (position % 1))
    return found


def scale_by_percentiles(volume: np.ndarray, levels: Sequence[float]) -> np.ndarray:
    """Map the two percentiles to 0 and 1 and clip there, as float16."""
    low, high = percentiles(volume, levels)
    if low == high:
        raise InputError(
            f"its percentiles {levels[0]:g} and {levels[1]:g} are both {low:g}, so it is nearly blank. "
            "Check that it is a scan, or widen data.percentiles."
        )
    voxels, scaled = volume.reshape(-1), np.empty(volume.size, np.float16)
    for start in range(0, volume.size, _BLOCK):
        block = slice(start, start + _BLOCK)
        scaled[block] = ((voxels[block] - low) / (high - low)).clip(0, 1)
    return scaled.reshape(volume.shape)
