"""From a decoded mammogram to the network's input."""

import cv2
import numpy as np

from medshift.imaging.breast import bounds, find_breast
from medshift.imaging.pictures import Picture

# Part of the cache key: raise it whenever the same file would give other values.
VERSION = 2
# The breast is sought in a copy whose longer side has at most this many pixels.
_SURVEY_SIDE = 384
_BAND = 16


def prepare_mammogram(picture: Picture, size: tuple[int, int]) -> np.ndarray:
    """The breast alone, as float16 of shape `size` (height, width), chest wall at the left edge.

    Background is 0 and the brightest part of the breast is 1. The aspect ratio is kept: the rest is
    zeros, on the right or equally above and below. A mirrored picture gives exactly the same array.
    """
    codes = picture.codes[:, ::-1] if _follows_its_mirror(picture) else picture.codes
    step = -(-max(codes.shape) // _SURVEY_SIDE)
    survey = picture.table[codes[::step, ::step]].astype(np.float32)
    breast = find_breast(survey)
    tissue = (survey - breast.black).clip(min=0) * breast.mask
    # Specks of noise in the mask's margin must not widen the crop.
    rows, columns = bounds(cv2.blur(tissue, (3, 3)) > 0.01 * tissue.max())
    crop = codes[rows.start * step : rows.stop * step, columns.start * step : columns.stop * step]

    scale = min(size[0] / crop.shape[0], size[1] / crop.shape[1])
    height, width = (max(1, round(side * scale)) for side in crop.shape)
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    image, inside = (
        cv2.resize(layer, (width, height), interpolation=interpolation).astype(np.float32)
        for layer in (_brightness(crop, picture.table), breast.mask[rows, columns].astype(np.float32))
    )
    image = (image - breast.black).clip(min=0) * inside
    if _chest_wall_is_right(tissue[rows, columns]):
        image = image[:, ::-1]

    prepared = np.zeros(size, np.float16)
    top = (size[0] - height) // 2
    prepared[top : top + height, :width] = image / (image.max() or 1)
    return prepared


def _brightness(codes: np.ndarray, table: np.ndarray) -> np.ndarray:
    """`table[codes]`, by bands: NumPy widens indices to 64 bits, and those of a band stay in the cache."""
    brightness = np.empty(codes.shape, table.dtype)
    for top in range(0, len(codes), _BAND):
        table.take(codes[top : top + _BAND], out=brightness[top : top + _BAND], mode="clip")
    return brightness


def _follows_its_mirror(picture: Picture) -> bool:
    """Whether the mirror image sorts first. Starting from the first of the two makes every later
    rounding and tie the same for both."""
    for codes in picture.codes:
        row = picture.table[codes]
        differing = np.flatnonzero(row != row[::-1])
        if differing.size:
            return bool(row[differing[0]] > row[::-1][differing[0]])
    return False


def _chest_wall_is_right(tissue: np.ndarray) -> bool:
    """A breast is tallest and brightest at the chest wall. The root keeps a dense gland from deciding."""
    weights = np.sqrt(tissue).sum(axis=0)
    third = max(1, len(weights) // 3)
    return bool(weights[-third:].sum() > weights[:third].sum())
