"""Histology tiles: image files as RGB arrays, and those as a network's input."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from medshift.errors import InputError

# Part of cache keys. Raise it when a change here alters any pixel.
VERSION = 1
_DECODING_ERRORS = (OSError, SyntaxError, ValueError, Image.DecompressionBombError, cv2.error)


def read_tile(path: str | Path) -> np.ndarray:
    """The image as RGB, (height, width, 3): uint16 for a 16-bit file, and otherwise uint8.

    Grey is repeated in each channel, and anything transparent lies on white, like empty glass.
    """
    try:
        with Image.open(path) as image:
            pixels = _sixteen_bits(path) if ";16" in f"{image.mode} {image.tile}" else _eight_bits(image)
    except _DECODING_ERRORS as error:
        raise InputError(
            f"{path} cannot be read as a tile ({error}). Replace it with a whole 8-bit or 16-bit image."
        ) from None
    return _on_white(pixels) if pixels.shape[2] == 4 else pixels


def network_input(tile: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The whole tile at `size` (height, width), anti-aliased, as uint8 (3, height, width)."""
    if tile.dtype == np.uint16:
        tile = np.rint(tile / 257).astype(np.uint8)
    height, width = size
    resized = Image.fromarray(tile).resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(resized).transpose(2, 0, 1).copy()


def _eight_bits(image: Image.Image) -> np.ndarray:
    if image.mode in ("I", "F"):
        raise ValueError("its 32-bit pixels have no fixed range")
    return np.array(image.convert("RGBA" if image.has_transparency_data else "RGB"))


def _sixteen_bits(path: str | Path) -> np.ndarray:
    # Pillow would clip 16-bit grey, and keep only the high byte of 16-bit colour.
    pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise ValueError("it is truncated or damaged")
    if pixels.dtype.kind != "u":
        raise ValueError("its pixels are signed")
    bands = np.atleast_3d(pixels).shape[2]
    return cv2.cvtColor(pixels, {1: cv2.COLOR_GRAY2RGB, 3: cv2.COLOR_BGR2RGB, 4: cv2.COLOR_BGRA2RGBA}[bands])


def _on_white(pixels: np.ndarray) -> np.ndarray:
    white = np.iinfo(pixels.dtype).max
    opacity = pixels[..., 3:] / white
    return np.rint(pixels[..., :3] * opacity + white * (1 - opacity)).astype(pixels.dtype)
