"""Betti curves of 8-bit images, exactly and with no diagram.

Pixels enter in order of level, ties in reading order. Which of its eight neighbours came earlier says
how a pixel changes the Euler characteristic, and whether it starts a component or may join several (a
saddle). Most pixels do neither, so only the saddles are sorted and go through union-find. Betti-1 is
then Betti-0 less the Euler characteristic.
"""

import numba
import numpy as np

from medshift.errors import InputError

LEVELS = 256
# (row, column) of the neighbour that each bit of a mask stands for: clockwise, with sides at even bits.
_RING = np.array([(0, -1), (-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1)])


def betti_curves(channel: np.ndarray) -> np.ndarray:
    """Count the components and holes of `channel <= t` for t from 0 to 255.

    Pixels are closed squares (the top cells of a cubical complex), so those that share a corner touch.

    Args:
        channel: uint8, (H, W), with any strides.

    Returns:
        int64, (2, 256): Betti-0, then Betti-1. They are unreduced, so Betti-0 ends at 1.
    """
    channel = np.asarray(channel)
    if channel.dtype != np.uint8 or channel.ndim != 2 or not channel.size:
        raise InputError(
            f"betti_curves needs a non-empty uint8 array of shape (H, W), not {channel.dtype} "
            f"{channel.shape}. Pass one channel at a time, and use diagrams() for other types."
        )
    # A frame that never enters spares the loops any test for the border.
    framed = np.full(np.add(channel.shape, 2), LEVELS, np.uint16)
    framed[1:-1, 1:-1] = channel
    levels, width = framed.ravel(), channel.shape[1] + 2
    masks = np.full(framed.shape, _INERT, np.uint8)
    _mark_earlier_neighbours(framed, masks)
    parents = np.empty(levels.size, np.min_scalar_type(max(levels.size, 2**16)))  # 32 bits, if they suffice
    changes = _count_changes(levels, masks.ravel(), _CONTACTS @ (width, 1), parents)
    components, euler = changes.cumsum(axis=1)
    return np.stack([components, components - euler])


def _contact_tables() -> tuple[np.ndarray, np.ndarray]:
    """For each mask, how many separate arcs of a pixel's outline are covered, and a neighbour on each."""
    arcs, contacts = np.zeros(256, np.uint8), np.zeros((256, 4, 2), np.int64)
    for mask in range(1, 256):
        earlier = np.array([mask >> bit & 1 for bit in range(8)], bool)
        covered = earlier.copy()
        covered[1::2] |= earlier[::2] | np.roll(earlier[::2], -1)  # a side brings both its corners
        starts = np.flatnonzero(covered & ~np.roll(covered, 1))
        arcs[mask] = len(starts)
        for arc, start in enumerate(starts.tolist() or [0]):  # a closed ring has no start
            contacts[mask, arc] = _RING[start if earlier[start] else (start + 1) % 8]
    return arcs, contacts


_ARCS, _CONTACTS = _contact_tables()
_INERT = 1  # a mask with one arc, which changes nothing


@numba.njit(nogil=True, cache=True)
def _mark_earlier_neighbours(framed: np.ndarray, masks: np.ndarray) -> None:
    for y in range(1, len(framed) - 1):
        above, row, below, marked = framed[y - 1], framed[y], framed[y + 1], masks[y]
        for x in range(len(row) - 2):
            level = row[x + 1]
            marked[x + 1] = (
                (row[x] <= level)
                | (above[x] <= level) << 1
                | (above[x + 1] <= level) << 2
                | (above[x + 2] <= level) << 3
                | (row[x + 2] < level) << 4
                | (below[x + 2] < level) << 5
                | (below[x + 1] < level) << 6
                | (below[x] < level) << 7
            )


@numba.njit(nogil=True, cache=True)
def _count_changes(
    levels: np.ndarray, masks: np.ndarray, steps: np.ndarray, parents: np.ndarray
) -> np.ndarray:
    """How Betti-0 and the Euler characteristic change at each level."""
    # Unsigned indices spare numba its test for negative ones.
    critical, found, saddles = np.empty_like(parents), np.uint64(0), np.uint64(0)
    downhill = steps[:, 0].copy()
    for pixel in range(len(levels)):
        mask = masks[pixel]
        parents[pixel] = pixel + downhill[mask]
        critical[found] = pixel  # kept only if `found` moves on: a branch here would be unpredictable
        found += np.uint64(_ARCS[mask] != 1)

    changes = np.zeros((2, LEVELS), np.int64)
    for pixel in critical[:found]:
        mask, level = masks[pixel], levels[pixel]
        changes[0, level] += mask == 0
        changes[1, level] += 1 - np.int64(_ARCS[mask])
        critical[saddles] = pixel
        saddles += np.uint64(_ARCS[mask] > 1)

    for pixel in _sorted_by_level(critical[:saddles], levels):
        mask = masks[pixel]
        root = _find(parents, pixel)
        for arc in range(1, _ARCS[mask]):
            other = _find(parents, np.uint64(np.int64(pixel) + steps[mask, arc]))
            parents[other] = root
            changes[0, levels[pixel]] -= other != root
    return changes


@numba.njit(inline="always")
def _sorted_by_level(pixels: np.ndarray, levels: np.ndarray) -> np.ndarray:
    counts = np.zeros(LEVELS, np.uint64)
    for pixel in pixels:
        counts[levels[pixel]] += 1
    places = counts.cumsum() - counts
    result = np.empty_like(pixels)
    for pixel in pixels:
        result[places[levels[pixel]]] = pixel
        places[levels[pixel]] += 1
    return result


@numba.njit(cache=True)
def _find(parents: np.ndarray, start: np.uint64) -> np.uint64:
    """Four steps at a time, since a root is its own parent and the loop's end is hard to predict."""
    while True:
        middle = parents[parents[start]]
        top = parents[parents[middle]]
        parents[start] = parents[middle] = top
        if parents[top] == top:
            return top
        start = top
