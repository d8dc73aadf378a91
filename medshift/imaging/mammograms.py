"""From a decoded mammogram to the network's input."""

import cv2
import numpy as np

from medshift.imaging.breast import bounds, find_breast
from medshift.imaging.pictures import Picture

# Part of the cache key: raise it whenever the same file would give other values.
VERSION = 1
# The breast is sought in a copy whose longer side has at most this many pixels.
_SURVEY_SIDE = 384


def prepare_mammogram(picture: Picture, size: tuple[int, int]) -> np.ndarray:
    """The breast alone, as float16 of shape `size` (height, width), chest wall at the left edge.

    Background is 0 and the brightest part of the breast is 1. The aspect ratio is kept: the rest is
    zeros, on the right or equally above and below. A mirrored picture gives exactly the same array.
    """
    codes, table = picture.codes, picture.table
    if _follows_its_mirror(picture):
        codes = cv2.flip(codes, 1)
    step = -(-max(codes.shape) // _SURVEY_SIDE)
    survey = table[codes[::step, ::step]].astype(np.float32)
    breast = find_breast(survey)
    rows, columns = bounds(breast.mask)
    crop = codes[rows.start * step : rows.stop * step, columns.start * step : columns.stop * step]

    scale = min(size[0] / crop.shape[0], size[1] / crop.shape[1])
    height, width = (max(1, round(side * scale)) for side in crop.shape)
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    image = cv2.resize(table[crop], (width, height), interpolation=interpolation).astype(np.float32)
    mask = breast.mask[rows, columns]
    inside = cv2.resize(mask.astype(np.float32), (width, height), interpolation=interpolation)
    image = (image - breast.black).clip(min=0) * inside
    if _chest_wall_is_right(survey[rows, columns], mask):
        image = image[:, ::-1]

    prepared = np.zeros(size, np.float16)
    top = (size[0] - height) // 2
    prepared[top : top + height, :width] = image / (image.max() or 1)
    return prepared


def _follows_its_mirror(picture: Picture) -> bool:
    """Whether the mirror image sorts first. Starting from the first of the two makes every later
    rounding and tie the same for both."""
    for codes in picture.codes:
        row = picture.table[codes]
        differing = np.flatnonzero(row != row[::-1])
        if differing.size:
            return bool(row[differing[0]] > row[::-1][differing[0]])
    return False


def _chest_wall_is_right(survey: np.ndarray, mask: np.ndarray) -> bool:
    """A breast is tallest at the chest wall, and where it fills the picture, brightest there."""
    weights = (mask * (survey + survey[mask].mean())).sum(axis=0)
    third = max(1, len(weights) // 3)
    return bool(weights[-third:].sum() > weights[:third].sum())
