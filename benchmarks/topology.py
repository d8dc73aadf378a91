"""Betti curves against gudhi's fastest route, on one thread each."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from gudhi.sklearn.cubical_persistence import CubicalPersistence
from PIL import Image

from benchmarks.scans import texture
from benchmarks.stock_histology import betti_curve
from benchmarks.timing import Row, compare
from medshift.errors import InputError, counted
from medshift.topology import betti_curves, channels

IMAGES = 12
REPEATS = 5


def measure(images: Path | None) -> Iterator[Row]:
    """Time the four channels of PNG images under a folder, or of synthetic texture without one."""
    pictures = [*map(texture, range(IMAGES))] if images is None else _read(images)
    planes = [np.ascontiguousarray(plane) for picture in pictures for plane in channels(picture).values()]
    # gudhi is handed its own type and all the channels at once, and only its diagrams are timed.
    cells = [plane.astype(np.float64) for plane in planes]
    persistence = CubicalPersistence(homology_dimensions=[0, 1], n_jobs=1).fit(cells)

    def ours() -> list[np.ndarray]:
        return [betti_curves(plane) for plane in planes]

    def gudhi() -> list[list[np.ndarray]]:
        return persistence.transform(cells)

    np.testing.assert_array_equal(
        ours(), [[betti_curve(bars, np.arange(256)) for bars in pair] for pair in gudhi()]
    )
    sizes = " and ".join(sorted({f"{plane.shape[1]}x{plane.shape[0]}" for plane in planes}))
    source = counted(len(pictures), f"{'synthetic' if images is None else 'real'} {sizes} image")
    yield compare(f"Betti curves, 4 channels of {source}", ours, gudhi, REPEATS, 4, peer_name="gudhi")


def _read(folder: Path) -> list[np.ndarray]:
    paths = sorted(folder.rglob("*.png"))
    if not paths:
        raise InputError(f"{folder} holds no PNG images. Name a folder that does, such as BreakHis.")
    spread = paths[:: max(len(paths) // IMAGES, 1)][:IMAGES]
    return [np.asarray(Image.open(path).convert("RGB")) for path in spread]
