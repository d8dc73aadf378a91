"""The real BreakHis tree, rebuilt from its listing with tiny stand-in images."""

import numpy as np
from PIL import Image


def build_breakhis(samples, folder):
    """Every file has pixels of its own, so that no two patients are joined as duplicates."""
    generator = np.random.default_rng(0)
    paths = [folder / line for line in (samples / "breakhis" / "file_listing.txt").read_text().splitlines()]
    for parent in {path.parent for path in paths}:
        parent.mkdir(parents=True, exist_ok=True)
    for path in paths:
        Image.fromarray(generator.integers(0, 256, (4, 6, 3), np.uint8)).save(path)
    return folder
