"""Intensity scaling."""

from collections.abc import Sequence

import numba
import numpy as np

from medshift.errors import InputError

_SAMPLE = 20_000
_MARGIN = 0.5  # percent: at the 1st percentile, seven standard errors of that sample
_LARGEST = np.float32(np.finfo(np.float16).max)


def percentiles(values: np.ndarray, levels: Sequence[float]) -> list[float]:
    """`np.percentile` for rising levels."""
    return _at_ranks(values.flatten(), [level / 100 * (values.size - 1) for level in levels])


def scale_by_percentiles(volume: np.ndarray, levels: Sequence[float]) -> np.ndarray:
    """Map a float32 volume's two percentiles to 0 and 1 and clip there, as float16."""
    voxels, scaled = volume.reshape(-1), np.empty(volume.shape, np.float16)
    low, high = outer_percentiles(voxels, *levels)
    if low == high:
        raise InputError(
            f"its percentiles {levels[0]:g} and {levels[1]:g} are both {low:g}, so it is nearly blank. "
            "Check that it is a scan, or widen data.percentiles."
        )
    _scale(voxels, np.float32(low), np.float32(high - low), np.float32(0), np.float32(1), _bits(scaled))
    return scaled


def tissue_median(volume: np.ndarray) -> float:
    """The median of the voxels above the mean, which leaves out air and is barely moved by a tumour."""
    tissue = volume[volume > volume.mean(dtype=np.float64)]
    if not len(tissue) or (median := _at_ranks(tissue, [(len(tissue) - 1) / 2])[0]) <= 0:
        raise InputError(
            "its tissue has no positive median to scale by. Check that it is an MRI scan, or set "
            "data.scaling to percentiles."
        )
    return median


def scale_by_unit(volume: np.ndarray, unit: float) -> np.ndarray:
    """A float32 volume in multiples of `unit`, as float16. Only what float16 cannot hold is clipped."""
    scaled = np.empty(volume.shape, np.float16)
    _scale(volume.reshape(-1), np.float32(0), np.float32(unit), -_LARGEST, _LARGEST, _bits(scaled))
    return scaled


def outer_percentiles(values: np.ndarray, low: float, high: float) -> list[float]:
    """Exact, from the two tails alone. A sample says where to cut them, and a bad cut only costs time."""
    sample = values[np.random.default_rng(0).integers(len(values), size=_SAMPLE)]
    cuts = percentiles(sample, sorted([min(low + _MARGIN, 100), max(high - _MARGIN, 0)]))
    tails = np.empty_like(values)
    lower, upper = np.array(cuts, values.dtype)
    tails = tails[: _copy_tails(values, lower, upper, tails)]
    below, skipped = np.count_nonzero(tails <= lower), len(values) - len(tails)
    first, second = (level / 100 * (len(values) - 1) for level in (low, high))
    if first + 1 < below <= second - skipped:
        return _at_ranks(tails, [first, second - skipped])
    return percentiles(values, [low, high])


def _bits(halves: np.ndarray) -> np.ndarray:
    return halves.reshape(-1).view(np.uint16)


def _at_ranks(values: np.ndarray, ranks: Sequence[float]) -> list[float]:
    """It reorders `values`. NumPy partitions with SIMD only when given one position."""
    passed, found = 0, []
    for rank in ranks:
        values.partition(int(rank) - passed)
        values, passed = values[int(rank) - passed :], int(rank)
        below, above = float(values[0]), float(values[1:].min() if len(values) > 1 else values[0])
        found.append(below + (above - below) * (rank % 1))
    return found


@numba.njit(nogil=True, cache=True)
def _copy_tails(values: np.ndarray, low: np.floating, high: np.floating, tails: np.ndarray) -> int:
    count = np.uint64(0)
    for position in range(len(values)):
        tails[count] = value = values[position]  # kept only if `count` moves on
        count += np.uint64((value <= low) | (value >= high))
    return int(count)


@numba.njit(nogil=True, cache=True, error_model="numpy")
def _scale(
    voxels: np.ndarray,
    low: np.float32,
    span: np.float32,
    floor: np.float32,
    ceiling: np.float32,
    bits: np.ndarray,
) -> None:
    """Numba has no float16, and NumPy's conversion would take five times as long as all of this."""
    for position in range(len(voxels)):
        signed = min(max((voxels[position] - low) / span, floor), ceiling)
        value = abs(signed)
        wide = np.float32(value).view(np.int32)
        normal = (wide - (112 << 23) + 0xFFF + (wide >> 13 & 1)) >> 13  # to nearest, ties to even
        tiny = np.float32(value + np.float32(0.5)).view(np.int32) - (126 << 23)
        bits[position] = (normal if value >= 2.0**-14 else tiny) | (0x8000 if signed < 0 else 0)
