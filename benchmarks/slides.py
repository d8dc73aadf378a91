"""`python -m benchmarks.slides [WIDTH HEIGHT]`: the memory and time that tiling one huge PNG takes."""

import multiprocessing
import resource
import struct
import sys
import tempfile
import time
import zlib
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from medshift.imaging.slides import Tiling, tile_slides

MOST_BYTES = 2e9
_BAND_ROWS = 100


def write_slide(path: Path, width: int, height: int) -> None:
    """Black, then noisy pink, then white, from left to right. One compressed band is repeated, for speed."""
    band = np.zeros((_BAND_ROWS, width, 3), np.uint8)
    tissue = band[:, width // 4 : 3 * width // 4]
    tissue[:] = np.random.default_rng(0).integers(0, 4, tissue.shape, np.uint8) * 8 + [190, 120, 180]
    band[:, 3 * width // 4 :] = 255
    # Each row starts with its PNG filter, here none.
    rows = np.pad(band.reshape(_BAND_ROWS, -1), ((0, 0), (1, 0)))
    compressor = zlib.compressobj(1, wbits=-zlib.MAX_WBITS)
    repeated = compressor.compress(rows) + compressor.flush(zlib.Z_FULL_FLUSH)
    checksum = zlib.adler32(b"")
    with path.open("wb") as file:
        file.write(b"\x89PNG\r\n\x1a\n" + _chunk(b"IHDR", struct.pack(">2I5B", width, height, 8, 2, 0, 0, 0)))
        file.write(_chunk(b"IDAT", zlib.compress(b"")[:2]))
        for _ in range(height // _BAND_ROWS):
            file.write(_chunk(b"IDAT", repeated))
            checksum = zlib.adler32(rows, checksum)
        rest = rows[: height % _BAND_ROWS].tobytes()
        end = compressor.compress(rest) + compressor.flush() + struct.pack(">I", zlib.adler32(rest, checksum))
        file.write(_chunk(b"IDAT", end) + _chunk(b"IEND", b""))


def _chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def tile(path: Path) -> tuple[int, float, float, int]:
    """Tiles, seconds, CPU seconds, and this process's peak memory in bytes."""
    slides = pd.DataFrame([{"case_id": "slide", "center_id": "WSI", "slide_path": str(path)}])
    start, cpu_start = time.perf_counter(), time.process_time()
    tiles = tile_slides(slides, path.with_name("tiles"), Tiling())
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return len(tiles), seconds, cpu_seconds, peak


def main(width: int = 40_000, height: int = 30_000) -> None:
    # Writing has a process of its own too, because a child inherits its parent's peak.
    fresh = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as folder, fresh:
        path = Path(folder, "slide.png")
        fresh.submit(write_slide, path, width, height).result()
        count, seconds, cpu_seconds, peak = fresh.submit(tile, path).result()
    print(
        f"{width:,}x{height:,} slide ({3 * width * height / 1e9:.1f} GB decoded): {count} tiles in "
        f"{seconds:.0f} s ({cpu_seconds:.0f} s of CPU), peak memory {peak / 1e9:.2f} GB"
    )
    if peak >= MOST_BYTES:
        sys.exit(f"That is over the limit of {MOST_BYTES / 1e9:.0f} GB.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
