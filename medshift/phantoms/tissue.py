"""Something like a section stained with haematoxylin and eosin: pink stroma, purple nuclei, empty glands."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

# Optical densities in red, green and blue (Ruifrok and Johnston 2001).
_HAEMATOXYLIN = np.array([0.65, 0.70, 0.29])
_EOSIN = np.array([0.07, 0.99, 0.11])


@dataclass(frozen=True)
class Architecture:
    """What differs between diagnoses. Counts are in 10,000 pixels, and the radius is in pixels, at zoom 1."""

    nuclei: float
    glands: float
    nucleus_radius: float


@dataclass(frozen=True)
class Specimen:
    """One patient's tissue: a diagnosis blurred by individual variation, and a stain and grain of its own."""

    architecture: Architecture
    haematoxylin: np.ndarray
    eosin: np.ndarray
    fibre_widths: np.ndarray
    grain: float


def specimen(typical: Architecture, variation: float, generator: np.random.Generator) -> Specimen:
    """`variation` is the standard deviation of the logarithm of the counts, between patients."""
    nuclei, glands, radius = generator.lognormal(0, [variation, variation, variation / 4])
    return Specimen(
        Architecture(typical.nuclei * nuclei, typical.glands * glands, typical.nucleus_radius * radius),
        haematoxylin=_HAEMATOXYLIN * generator.uniform(1.0, 1.7) * generator.uniform(0.85, 1.15, 3),
        eosin=_EOSIN * generator.uniform(0.3, 0.65) + generator.uniform(0.02, 0.2) * np.array([1, 0.6, 0.5]),
        fibre_widths=generator.uniform(0.8, 3.5, 2),
        grain=generator.uniform(1, 5),
    )


def section(
    tissue: Specimen, shape: tuple[int, int], zoom: float, generator: np.random.Generator
) -> np.ndarray:
    """A field of view as uint8 (height, width, 3), with everything `zoom` times as wide."""
    plan = tissue.architecture
    area = shape[0] * shape[1] / zoom**2 / 10_000
    to_gland = _distances(shape, generator.poisson(plan.glands * area), generator) / zoom
    to_nucleus = _distances(shape, generator.poisson(plan.nuclei * area), generator) / zoom
    fibres = ndimage.gaussian_filter(generator.normal(size=shape), tissue.fibre_widths * zoom, mode="wrap")
    fibres /= fibres.std()

    solid = np.clip(to_gland + 0.8 * fibres - 5, 0, 1)
    lining = np.clip(1 - np.abs(to_gland + 0.8 * fibres - 7) / 1.5, 0, 1)
    nuclei = np.clip(plan.nucleus_radius + 0.5 + 0.2 * fibres - to_nucleus, 0, 1)
    density = np.multiply.outer(solid * np.maximum(nuclei, 0.5 * lining), tissue.haematoxylin)
    density += np.multiply.outer(solid * np.clip(1 + 0.25 * fibres, 0, None), tissue.eosin)
    light = 245 * np.exp(-density) + generator.normal(0, tissue.grain, (*shape, 1))
    return np.clip(np.rint(light), 0, 255).astype(np.uint8)


def _distances(shape: tuple[int, int], points: int, generator: np.random.Generator) -> np.ndarray:
    """Each pixel's distance to the nearest of some random points."""
    if not points:
        return np.full(shape, np.inf)
    elsewhere = np.ones(shape, bool)
    elsewhere.flat[generator.integers(elsewhere.size, size=points)] = False
    return ndimage.distance_transform_edt(elsewhere)
