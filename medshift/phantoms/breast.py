"""A small synthetic breast DCE-MRI: a tumour among vessels, glands and benign nodules that also enhance."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

FIELD_MM = np.array([88.0, 80.0, 72.0])  # along R, A and S


class Scanner(NamedTuple):
    axis_codes: str
    spacing: tuple[float, float, float]
    noise: float
    bias: float
    first_post_seconds: float
    gain: float
    fat: float = 0.25  # its signal, which is above a tumour's unless it is suppressed


class Scan(NamedTuple):
    phases: list[np.ndarray]
    tumour: np.ndarray
    affine: np.ndarray


def scan(scanner: Scanner, n_phases: int, generator: np.random.Generator) -> Scan:
    affine, shape = _grid(scanner)
    points = np.moveaxis(np.indices(shape), 0, -1) @ affine[:3, :3].T + affine[:3, 3]

    def texture(mm: float) -> np.ndarray:
        field = ndimage.gaussian_filter(
            generator.normal(size=shape), mm / np.array(scanner.spacing), mode="wrap"
        )
        return (field - field.mean()) / field.std()

    def mass(radius: float, roughness: float) -> np.ndarray:
        center = generator.uniform([-20, -22, -16], [20, 12, 16])
        distance = np.linalg.norm((points - center) / (radius * generator.uniform(0.8, 1.25, 3)), axis=-1)
        return (distance < 1 + roughness * texture(3)) | (distance == distance.min())

    breast = np.linalg.norm((points - [0, -40, 0]) / [46, 76, 40], axis=-1) < 1
    glands = breast & (texture(4) > 0.6)
    vessels = breast & (np.hypot(texture(7), texture(7)) < 0.2)
    nodules = breast & (mass(generator.uniform(3, 7), 0.05) | mass(generator.uniform(3, 7), 0.05))
    cyst = breast & mass(generator.uniform(4, 8), 0.0)
    tumour = mass(generator.uniform(6, 13), 0.15)

    # Region: signal before contrast, peak enhancement, and seconds to wash in and to wash out.
    tissues = [
        (breast, scanner.fat, 0.03, 300, np.inf),
        (glands, 0.42, generator.uniform(0.1, 0.4), 400, np.inf),
        (vessels, 0.35, 0.75, 20, 900),
        (cyst, generator.uniform(0.7, 1.0), 0.0, 300, np.inf),
        (nodules, 0.42, generator.uniform(0.5, 0.9), 260, np.inf),
        (tumour, 0.40, generator.uniform(0.45, 0.9) * (1 + 0.2 * texture(2.5)), 70, 1300),
    ]
    shading = scanner.gain * np.exp(scanner.bias * points @ generator.normal(size=3) / 60)
    phases = []
    for seconds in [0, *(scanner.first_post_seconds + 200 * np.arange(n_phases - 1))]:
        signal = np.zeros(shape)
        for region, before, peak, wash_in, wash_out in tissues:
            enhancement = peak * (1 - np.exp(-seconds / wash_in)) * np.exp(-seconds / wash_out)
            signal = np.where(region, before + enhancement, signal)
        real, imaginary = generator.normal(0, scanner.noise * scanner.gain, (2, *shape))
        phases.append(
            np.hypot(ndimage.gaussian_filter(signal, 0.6) * shading + real, imaginary).astype(np.int16)
        )
    return Scan(phases, tumour, affine)


def _grid(scanner: Scanner) -> tuple[np.ndarray, tuple[int, ...]]:
    """The scanner's voxels over the field of view, whose middle is the origin."""
    affine = np.zeros((4, 4))
    affine[3, 3] = 1
    for axis, (code, mm) in enumerate(zip(scanner.axis_codes, scanner.spacing, strict=True)):
        affine["RASLPI".index(code) % 3, axis] = mm if code in "RAS" else -mm
    shape = np.round(np.abs(np.linalg.solve(affine[:3, :3], FIELD_MM))).astype(int)
    affine[:3, 3] = -affine[:3, :3] @ (shape - 1) / 2
    return affine, tuple(shape)
