"""A slide of any size as bands of rows, decoded once from top to bottom within a memory budget."""

import ctypes
import sys
import threading
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyvips

from medshift.errors import InputError

_BUDGET_BYTES = 1_500_000_000
_STRIP_ROWS = 16
# What libvips 8.18 was measured to keep behind the strip that it is decoding.
_DECODER_ROWS = 2200

# It keeps more rows the more threads it may use: five times as many with 64.
pyvips.concurrency_set(1)
# Its cache would keep finished slides' buffers, and answer for a file that has since changed.
pyvips.cache_set_max(0)


class MemoryBudget:
    """Makes threads wait until their slide fits beside the others."""

    def __init__(self, size: int = _BUDGET_BYTES) -> None:
        self.size = self._free = size
        self._changed = threading.Condition()

    @contextmanager
    def reserved(self, amount: int) -> Iterator[None]:
        amount = min(amount, self.size)
        with self._changed:
            self._changed.wait_for(lambda: self._free >= amount)
            self._free -= amount
        try:
            _release_freed_memory()
            yield
        finally:
            with self._changed:
                self._free += amount
                self._changed.notify_all()


def read_bands(path: str, rows: int, budget: MemoryBudget) -> Generator[np.ndarray, None, None]:
    """Bands of uint8 RGB, (rows, width, 3), the last perhaps shorter. Each overwrites the one before."""
    try:
        # Without `fail_on`, the missing part of a truncated file comes back as blank pixels.
        slide = pyvips.Image.new_from_file(path, access="sequential", fail_on="error")
        with budget.reserved(_bytes_needed(path, slide, rows, budget)):
            region = pyvips.Region.new(_as_rgb(slide))
            band = np.empty((min(rows, slide.height), slide.width, 3), np.uint8)
            for top in range(0, slide.height, rows):
                band = band[: slide.height - top]
                for start in range(0, len(band), _STRIP_ROWS):
                    strip = band[start : start + _STRIP_ROWS]
                    pixels = region.fetch(0, top + start, slide.width, len(strip))
                    strip[:] = np.frombuffer(pixels, np.uint8).reshape(strip.shape)
                yield band
    except pyvips.Error:
        # libvips has one error log for all threads, so its words may be about another slide.
        raise InputError(
            f"{path} is truncated, damaged, or not a PNG, TIFF or JPEG image. Download or export it again."
        ) from None


_SHARED_BUDGET = MemoryBudget()


def read_overview(path: Path) -> np.ndarray:
    """A sparse grid of the slide's pixels, for which all of it is decoded."""
    return np.stack([band[0, ::_STRIP_ROWS].copy() for band in read_bands(str(path), 256, _SHARED_BUDGET)])


def _bytes_needed(path: str, slide: pyvips.Image, rows: int, budget: MemoryBudget) -> int:
    if slide.format not in ("uchar", "ushort"):
        raise InputError(f"{path} has {slide.format} pixels. Export it with 8 or 16 bits a channel.")
    row_bytes = slide.width * slide.bands * (1 if slide.format == "uchar" else 2)
    interlaced = slide.get_typeof("interlaced") != 0
    decoder_bytes = row_bytes * (slide.height if interlaced else min(slide.height, _DECODER_ROWS))
    if interlaced and decoder_bytes > budget.size:
        raise InputError(f"{path} is interlaced, so it cannot be streamed. Export it without interlacing.")
    return decoder_bytes + 3 * slide.width * rows


def _as_rgb(slide: pyvips.Image) -> pyvips.Image:
    if slide.interpretation != "srgb":
        slide = slide.colourspace("srgb")
    return slide[:4].flatten(background=255) if slide.bands > 3 else slide


def _release_freed_memory() -> None:
    """glibc keeps what a thread frees for that thread, so each idle one would hold a slide's worth."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)
