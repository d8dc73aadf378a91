"""Betti curves against gudhi's fastest route, on one thread each."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from gudhi.sklearn.cubical_persistence import CubicalPersistence
from PIL import Image
from scipy import ndimage

from benchmarks.timing import compare
from medshift.errors import InputError, counted
from medshift.topology import betti_curves, channels

IMAGES = 12
REPEATS = 5


def measure(images: Path | None) -> Iterator[dict[str, str]]:
    """Time the four channels of PNG images under a folder, or of synthetic texture without one."""
    pictures = _textures() if images is None else _read(images)
    planes = [np.ascontiguousarray(plane) for picture in pictures for plane in channels(picture).values()]
    # gudhi is handed its own type and all the channels at once, and only its diagrams are timed.
    cells = [plane.astype(np.float64) for plane in planes]
    persistence = CubicalPersistence(homology_dimensions=[0, 1], n_jobs=1).fit(cells)

    def ours() -> list[np.ndarray]:
        return [betti_curves(plane) for plane in planes]

    def gudhi() -> list[list[np.ndarray]]:
        return persistence.transform(cells)

    np.testing.assert_array_equal(ours(), [[_curve(bars) for bars in pair] for pair in gudhi()])
    sizes = " and ".join(sorted({f"{plane.shape[1]}x{plane.shape[0]}" for plane in planes}))
    source = counted(len(pictures), f"{'synthetic' if images is None else 'real'} {sizes} image")
    yield compare(f"Betti curves, 4 channels of {source}", ours, gudhi, REPEATS, peer_name="gudhi")


def _read(folder: Path) -> list[np.ndarray]:
    paths = sorted(folder.rglob("*.png"))
    if not paths:
        raise InputError(f"{folder} holds no PNG images. Name a folder that does, such as BreakHis.")
    spread = paths[:: max(len(paths) // IMAGES, 1)][:IMAGES]
    return [np.asarray(Image.open(path).convert("RGB")) for path in spread]


def _textures() -> list[np.ndarray]:
    """Smooth blobs under fine grain."""
    noise = np.random.default_rng(0).normal(size=(IMAGES, 460, 700, 3))
    return [
        (170 + 400 * ndimage.gaussian_filter(grain, (4, 4, 0)) + 3 * grain).clip(0, 255).astype(np.uint8)
        for grain in noise
    ]


def _curve(bars: np.ndarray) -> np.ndarray:
    born, dead = (np.searchsorted(np.sort(ends), np.arange(256), side="right") for ends in bars.T)
    return born - dead
