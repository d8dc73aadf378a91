"""Decoding one grey picture, from DICOM or any format that Pillow opens."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import pydicom
from PIL import Image
from pydicom.encaps import generate_frames
from pydicom.misc import is_dicom
from pydicom.pixels import pixel_array
from pydicom.uid import JPEG2000, JPEG2000Lossless

from medshift.errors import InputError
from medshift.imaging.display import displayed, padding_range

WHITE = 2**16 - 1
# OpenCV would warn, for every JPEG 2000 image, that DICOM's streams name no colour space.
cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)


@dataclass(frozen=True)
class Picture:
    """Stored values, and a table that shows them: `table[codes]` is the brightness of `pixels`.

    Brightness is uint16, from 0 at the picture's darkest value to `WHITE` at its brightest, so it does
    not depend on how many bits the file spends. Up to 16 bits, `codes` is `pixels` seen as unsigned.
    """

    pixels: np.ndarray
    codes: np.ndarray
    table: np.ndarray


def read_picture(path: Path) -> Picture:
    """Decode a file, which is told by its content and not its suffix. Safe to call from threads."""
    try:
        pixels, header = _read_dicom(path) if is_dicom(path) else (_read_with_pillow(path), None)
        return _picture(pixels, header)
    except MemoryError:
        raise
    except Exception as error:  # Each decoder fails in types of its own.
        reason = " ".join(str(error).split()).rstrip(".")
        raise InputError(
            f"{path} cannot be used: {reason}. Download it again or export it as one grey DICOM or PNG "
            "image, or remove its case from the manifest."
        ) from error


def read_pixels(path: Path) -> np.ndarray:
    return read_picture(path).pixels


def _read_dicom(path: Path) -> tuple[np.ndarray, pydicom.Dataset]:
    header = pydicom.dcmread(path)
    if "PixelData" not in header:
        raise ValueError("it has no pixel data, or is cut short")
    _require_one_frame(int(header.get("NumberOfFrames") or 1))
    if header.PhotometricInterpretation not in ("MONOCHROME1", "MONOCHROME2"):
        raise ValueError(f"it is in colour ({header.PhotometricInterpretation})")
    return _decode(header), header


def _decode(header: pydicom.Dataset) -> np.ndarray:
    """OpenCV takes the JPEG 2000 that it can: pydicom's decoders all hold the GIL, so threads would queue."""
    if header.file_meta.TransferSyntaxUID in (JPEG2000, JPEG2000Lossless) and not header.PixelRepresentation:
        stream = np.frombuffer(next(generate_frames(header.PixelData, number_of_frames=1)), np.uint8)
        pixels = cv2.imdecode(stream, cv2.IMREAD_UNCHANGED)
        if pixels is not None and pixels.shape == (header.Rows, header.Columns):
            return pixels
    return pixel_array(header, view_only=True)


def _read_with_pillow(path: Path) -> np.ndarray:
    with Image.open(path) as image:
        _require_one_frame(getattr(image, "n_frames", 1))
        deep = any(";16" in str(tile.args) for tile in image.tile)
        image.load()
        if image.mode.startswith(("I", "F")):
            return np.asarray(image)
        if deep:  # Pillow keeps only the high byte of 16-bit colour.
            return np.asarray(cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_ANYDEPTH))
        return np.asarray(image.convert("L"))


def _require_one_frame(frames: int) -> None:
    if frames > 1:
        raise ValueError(f"it holds {frames} frames")


def _picture(pixels: np.ndarray, header: pydicom.Dataset | None) -> Picture:
    pixels = pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
    _require_one_frame(len(pixels) if pixels.ndim > 2 else 1)
    lowest, highest = pixels.min(), pixels.max()
    if not np.isfinite([lowest, highest]).all():
        raise ValueError("some pixels are not finite")
    if lowest == highest:
        raise ValueError(f"it is constant: every pixel is {lowest}")
    if pixels.itemsize <= 2:
        codes = pixels.view(f"u{pixels.itemsize}")
        stored = np.arange(256**pixels.itemsize, dtype=codes.dtype).view(pixels.dtype).clip(lowest, highest)
    else:
        stored, codes = np.unique(pixels, return_inverse=True)
    stored = stored.astype(np.int64 if pixels.dtype.kind in "iu" else np.float64)
    shown = stored if header is None else _shown(stored, pixels, header)
    if np.ptp(shown) == 0:
        raise ValueError("it is constant once its header's window and padding value are applied")
    return Picture(pixels, codes, np.rint((shown - shown.min()) / np.ptp(shown) * WHITE).astype(np.uint16))


def _shown(stored: np.ndarray, pixels: np.ndarray, header: pydicom.Dataset) -> np.ndarray:
    """Brightness by the header, with padding no brighter than the darkest of the image proper."""
    shown = displayed(stored, header)
    if padding := padding_range(header):
        first, last = padding
        lowest, highest, *_ = cv2.minMaxLoc(pixels, ((pixels < first) | (pixels > last)).view(np.uint8))
        proper = (stored >= lowest) & (stored <= highest) & ((stored < first) | (stored > last))
        shown = np.where(proper, shown, shown.min(where=proper, initial=shown.max()).clip(max=shown))
    return shown
