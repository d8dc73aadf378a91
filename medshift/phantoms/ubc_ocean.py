"""Synthetic cohorts laid out like UBC-OCEAN's two forms."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from medshift.phantoms.tissue import Architecture, Specimen, section, specimen

_CLASSES = {
    "CC": Architecture(70, 18, 2.0),
    "EC": Architecture(190, 14, 1.5),
    "HGSC": Architecture(220, 3, 2.2),
    "LGSC": Architecture(260, 4, 1.2),
    "MC": Architecture(70, 6, 1.3),
}
_TILE = 64
_VARIATION = 0.25
_GLASS = 245
_TEST_SHARE = 0.09


def write_ubc_ocean(folder: Path, seed: int, slides: int = 50, microarrays: int = 15) -> None:
    """The competition's form. Each image gives about eight tissue tiles of 64 pixels at 20x."""
    for name in ("train_images", "train_thumbnails"):
        (folder / name).mkdir(parents=True)
    rows = []
    for number in range(slides + microarrays):
        generator = np.random.default_rng([seed, number])
        label = list(_CLASSES)[number % len(_CLASSES)]
        tissue = specimen(_CLASSES[label], _VARIATION, generator)
        is_tma = number >= slides
        image = Image.fromarray(_microarray(tissue, generator) if is_tma else _slide(tissue, generator))
        image_id = 90001 + number
        image.save(folder / "train_images" / f"{image_id}.png", compress_level=1)
        if not is_tma:
            image.reduce(4).save(folder / "train_thumbnails" / f"{image_id}_thumbnail.png")
        rows.append((image_id, label, image.width, image.height, is_tma))
    table = pd.DataFrame(rows, columns=["image_id", "label", "image_width", "image_height", "is_tma"])
    table.to_csv(folder / "train.csv", index=False)


def write_ubc_ocean_tiles(folder: Path, seed: int, tiles: int = 100) -> None:
    """The paper's form, with `tiles` a class. A few are blank, and slides span training and test."""
    for index, (label, architecture) in enumerate(_CLASSES.items()):
        generator = np.random.default_rng([seed, index])
        tissues = [specimen(architecture, _VARIATION, generator) for _ in range(1 + tiles // 12)]
        for number in range(tiles):
            pixels = section(tissues[number % len(tissues)], (_TILE, _TILE), 1, generator)
            if number % 40 == 5:
                pixels[:] = 255 * (index % 2)
            parent = folder / ("Test_Images" if number < _TEST_SHARE * tiles else "Train_Images") / label
            parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(parent / f"{number}.png")


def _slide(tissue: Specimen, generator: np.random.Generator) -> np.ndarray:
    """Tissue on glass, with the glass far from it masked in black as in the real slides."""
    shape = (int(generator.integers(196, 220)), int(generator.integers(260, 300)))
    pixels = section(tissue, shape, 1, generator)
    radius = _radius(shape)
    pixels[radius > 0.9] = _GLASS
    pixels[radius > 1.05] = 0
    return pixels


def _microarray(tissue: Specimen, generator: np.random.Generator) -> np.ndarray:
    """A round core on glass, at twice the scale and in another laboratory's paler stain."""
    shape = (6 * _TILE + 16, 6 * _TILE + 16)
    pixels = np.rint(0.85 * section(tissue, shape, 2, generator) + 0.15 * _GLASS).astype(np.uint8)
    pixels[_radius(shape) > 0.98] = _GLASS
    return pixels


def _radius(shape: tuple[int, int]) -> np.ndarray:
    """0 at the middle, and 1 on the largest ellipse that fits."""
    return np.hypot(np.linspace(-1, 1, shape[0])[:, None], np.linspace(-1, 1, shape[1]))
