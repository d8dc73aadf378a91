"""Finding the breast in a reduced copy of a mammogram, among labels, borders and film haze."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.ndimage import binary_fill_holes

# Shares of the range from the film's darkest to its brightest.
_SURELY_NOT_AIR = 0.1
_HAZE = 0.025
_BORDER_WHITE = 0.9
_BORDER_STEP = 0.1
# Shares of the film's height or width.
_WIDEST_BORDER = 0.08
_FARTHEST_FROM_EDGE = 0.2
# Shares of the radius of the largest disc that fits in the breast.
_NECK = 0.12
_NIPPLE = 0.06
_MARGIN = 0.06
# Dark patches that are uneven, and cover less of the film than this, are fat.
_LEAST_UNEVEN_AIR = 0.15
_NEIGHBOURS = np.ones((3, 3), np.uint8)


@dataclass(frozen=True)
class Breast:
    """Where the breast is, with a margin, and the brightness up to which a pixel is background."""

    mask: np.ndarray
    black: float


def find_breast(survey: np.ndarray) -> Breast:
    """`survey` is float32 brightness, with 0 the darkest. With no outline to find, all is breast."""
    film = _inside_borders(survey, _inside_frame(survey))
    inner = _outline(cv2.blur(survey[film], (3, 3)))
    mask = np.zeros(survey.shape, bool)
    mask[film] = inner.mask
    return Breast(mask, inner.black)


def bounds(mask: np.ndarray) -> tuple[slice, slice]:
    """The rows and columns that hold a mask, and one more each way; all of them if it is empty."""
    grown = cv2.dilate(mask.astype(np.uint8), _NEIGHBOURS)
    left, top, width, height = cv2.boundingRect(grown)
    return np.s_[top : top + (height or mask.shape[0]), left : left + (width or mask.shape[1])]


def _inside_frame(survey: np.ndarray) -> tuple[slice, slice]:
    """A scan may be set in a blank frame, darker than its own background and with faint lines in it."""
    film = bounds(cv2.morphologyEx((survey > 0).view(np.uint8), cv2.MORPH_OPEN, _NEIGHBOURS))
    return film if survey[film].sum() >= 0.99 * survey.sum() else bounds(survey > 0)


def _inside_borders(survey: np.ndarray, film: tuple[slice, slice]) -> tuple[slice, slice]:
    lines = survey[film] / (survey.max() or 1)
    rows, columns = (
        slice(span.start + _border_width(across), span.stop - _border_width(across[::-1]))
        for span, across in zip(film, (lines, lines.T), strict=True)
    )
    return rows, columns


def _border_width(lines: np.ndarray) -> int:
    """How many leading lines are a white border. It ends in a step, where dense tissue fades."""
    outer = lines[: int(_WIDEST_BORDER * len(lines))]
    white = np.flatnonzero((outer >= _BORDER_WHITE).mean(axis=1) > 0.7)
    if not white.size:
        return 0
    step = np.median(lines[white[-1]] - lines[white[-1] + 2 + len(lines) // 100])
    return int(white[-1]) + 2 if step > _BORDER_STEP else 0


def _outline(film: np.ndarray) -> Breast:
    everything = Breast(np.ones(film.shape, bool), 0.0)
    darkest, brightest = np.percentile(film, [2, 99])
    sure = darkest + _SURELY_NOT_AIR * (brightest - darkest)
    solid = film > sure
    depth = _distance_to(~np.pad(solid, 1))[1:-1, 1:-1]
    radius, center = float(depth.max()), np.unravel_index(depth.argmax(), depth.shape)
    if radius < 3:
        return everything
    core = _part_at(center, solid, _NECK * radius)
    columns = bounds(core)[1]
    air = film[~solid & (_distance_to(core) > _NECK * radius)]
    if not air.size or min(columns.start, film.shape[1] - columns.stop) > _FARTHEST_FROM_EDGE * film.shape[1]:
        return everything
    level = np.median(air)
    black = level + 4 * np.median(np.abs(air - level))
    if black > sure and air.size < _LEAST_UNEVEN_AIR * film.size:
        return everything
    faint = film > min(max(black, level + _HAZE * (brightest - darkest)), sure)
    # The hull keeps fat that is as dark as air, and whatever lies in it.
    breast = _hull(_part_at(center, faint, _NIPPLE * radius))
    darkest_tissue = film[binary_fill_holes(core)].min()
    return Breast(_distance_to(breast) <= _MARGIN * radius, float(min(black, sure, darkest_tissue)))


def _hull(mask: np.ndarray) -> np.ndarray:
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    corners = cv2.convexHull(np.concatenate(contours))
    return cv2.fillConvexPoly(np.zeros(mask.shape, np.uint8), corners, 1) > 0


def _part_at(point: tuple[np.intp, ...], mask: np.ndarray, neck: float) -> np.ndarray:
    """The part of a mask that a disc of radius `neck` sweeps from `point`."""
    _, parts = cv2.connectedComponents((_distance_to(~mask) > neck).view(np.uint8))
    return mask & (_distance_to(parts == parts[point]) <= neck + 1)


def _distance_to(mask: np.ndarray) -> np.ndarray:
    return cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)
