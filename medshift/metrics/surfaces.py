"""A mask's edge voxels, and exact distances from one mask's to another's."""

from typing import NamedTuple

import numba
import numpy as np

_FAR = 1e100  # stands for infinity, which SIMD minima may not meet
_kernel = numba.njit(nogil=True, cache=True, fastmath={"nnan", "ninf", "nsz"}, error_model="numpy")


class Surface(NamedTuple):
    """Only the planes that the mask touches are kept, so a far false positive costs no more than a near."""

    edge: np.ndarray  # 3D: the voxels that share a face with background or with the volume's border
    positions: tuple[np.ndarray, ...]  # millimetres of its planes, along each axis


def surface(mask: np.ndarray, spacing: np.ndarray) -> Surface | None:
    """Of a boolean mask with up to three axes. An empty one has none."""
    planes = {}
    order = np.argsort(np.abs(mask.strides))[::-1]  # by memory, so that a column-major mask is as quick
    mask = mask.transpose(order)
    for axis in range(mask.ndim):
        touched = np.asarray(mask.any(axis=tuple(other for other in range(mask.ndim) if other != axis)))
        if not touched.any():
            return None
        touched[1:] |= touched[:-1].copy()  # one empty plane keeps two pieces apart
        planes[order[axis]] = np.flatnonzero(touched)
        if not touched.all():
            mask = mask.compress(touched, axis)
    padded, inner = np.pad(mask, 1), (slice(1, -1),) * mask.ndim
    enclosed = mask.copy()
    for axis in range(mask.ndim):
        for side in (slice(None, -2), slice(2, None)):
            enclosed &= padded[(*inner[:axis], side, *inner[axis + 1 :])]
    edge, absent = (mask ^ enclosed).transpose(np.argsort(order)), 3 - mask.ndim
    positions = [np.zeros(1)] * absent + [planes[axis] * step for axis, step in enumerate(spacing)]
    return Surface(np.ascontiguousarray(edge[(None,) * absent]), tuple(positions))


def distances(source: Surface, target: Surface) -> np.ndarray:
    """Millimetres from each edge voxel of `source` to the nearest of `target`."""
    squares = np.empty(np.count_nonzero(source.edge))
    (xs, ys, zs), (to_xs, to_ys, to_zs) = source.positions, target.positions
    _nearest(source.edge, xs, ys, zs, target.edge, to_xs, to_ys, to_zs, squares)
    return np.sqrt(squares, out=squares)


@_kernel
def _nearest(
    source: np.ndarray,
    xs: np.ndarray,
    ys: np.ndarray,
    zs: np.ndarray,
    target: np.ndarray,
    target_xs: np.ndarray,
    target_ys: np.ndarray,
    target_zs: np.ndarray,
    squares: np.ndarray,
) -> None:
    """A distance transform, one axis at a time, worked out only for the source's planes, rows and voxels."""
    planes, rows, columns = target.shape
    flat = target.reshape(planes, rows * columns)
    # Along x, each line's next voxel from a plane on, and its last before the source's plane.
    ahead = np.full((planes + 1, rows * columns), planes, np.uint32)
    for plane in range(planes - 1, -1, -1):
        for line in range(rows * columns):
            ahead[plane, line] = plane if flat[plane, line] else ahead[plane + 1, line]
    behind, ends = np.full(rows * columns, -_FAR), np.append(target_xs, _FAR)
    in_plane, points = np.empty(rows * columns), np.empty(len(zs))
    passed, found, worst = 0, 0, 0.0
    for i, x in enumerate(xs):
        while ends[passed] < x:
            for line in range(rows * columns):
                behind[line] = ends[passed] if flat[passed, line] else behind[line]
            passed += 1
        for line in range(rows * columns):
            in_plane[line] = min(x - behind[line], ends[ahead[passed, line]] - x) ** 2
        for j, y in enumerate(ys):
            count = _positions_of(source[i, j], zs, points)
            if count:
                row, reach = squares[found : found + count], 1.5 * worst + 1  # the last row's is a fair guess
                _nearest_in_plane(y, points[:count], in_plane, target_ys, target_zs, reach, row)
                worst = row.max()
                found += count


@_kernel
def _positions_of(row: np.ndarray, zs: np.ndarray, points: np.ndarray) -> int:
    count = 0
    for k in range(len(row)):
        points[count] = zs[k]  # kept only if `count` moves on: a branch here would be unpredictable
        count += row[k]
    return count


@_kernel
def _nearest_in_plane(
    y: float,
    zs: np.ndarray,
    in_plane: np.ndarray,
    target_ys: np.ndarray,
    target_zs: np.ndarray,
    reach: float,
    squares: np.ndarray,
) -> None:
    """Fill `squares` for one row's voxels.

    It tries the target's rows within `reach`, a squared distance, and then any others that could be nearer.
    """
    columns, searched = len(target_zs), -1.0
    in_row = np.full(columns, _FAR)
    while True:
        for row, target_y in enumerate(target_ys):
            across = (y - target_y) ** 2
            if searched < across <= reach:
                along = in_plane[row * columns : (row + 1) * columns]
                for column in range(columns):
                    in_row[column] = min(in_row[column], along[column] + across)
        _nearest_in_row(zs, in_row, target_zs, squares)
        worst = squares.max()
        if worst <= reach:
            return
        searched, reach = reach, worst


@_kernel
def _nearest_in_row(zs: np.ndarray, heights: np.ndarray, target_zs: np.ndarray, squares: np.ndarray) -> None:
    """The least of `height + (z - target_z)^2` at each rising z, from those parabolas' lower envelope."""
    columns, starts = np.empty(len(heights), np.int64), np.empty(len(heights))
    count = 0
    for column in range(len(heights)):
        if heights[column] >= _FAR:
            continue
        start = -_FAR
        while count:
            last = columns[count - 1]
            gap = target_zs[column] - target_zs[last]
            start = target_zs[last] + ((heights[column] - heights[last]) / gap + gap) / 2
            if start > starts[count - 1]:
                break
            count -= 1
        columns[count], starts[count] = column, start
        count += 1
    squares[:], piece = _FAR, 0
    for k in range(len(zs) if count else 0):
        while piece + 1 < count and starts[piece + 1] < zs[k]:
            piece += 1
        squares[k] = heights[columns[piece]] + (zs[k] - target_zs[columns[piece]]) ** 2
