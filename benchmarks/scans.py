"""Synthetic three-phase cases with the sizes and headers of real ones."""

from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
from scipy import ndimage

CHANNELS = ["pre_path", "img_path", "late_path"]
GEOMETRIES = {
    "448x448x160 axial": ((448, 448, 160), [[-0.8036, 0, 0], [0, 0.8036, 0], [0, 0, -1.1]]),
    "256x256x60 sagittal": ((256, 256, 60), [[0, 0, -2.2], [-0.7031, 0, 0], [0, 0.7031, 0]]),
}


def write_case(folder: Path, geometry: str) -> dict[str, Path]:
    """Noisy int16 phases that compress about as MRI does, a mask, and a manifest that lists them."""
    shape, axes = GEOMETRIES[geometry]
    generator = np.random.default_rng(0)
    coarse = generator.normal(size=(12, 12, 8)).astype(np.float32)
    anatomy = ndimage.zoom(coarse, np.divide(shape, coarse.shape), order=1).clip(0) * 500
    mask = tumour(shape, 0.45, 0.05)
    volumes = {"mask_path": mask.astype(np.uint8)}
    for phase, column in enumerate(CHANNELS):
        noise = 12 * generator.standard_normal(shape, np.float32)
        volumes[column] = np.abs(anatomy + 300 * phase * mask + noise).astype(np.int16)
    files = {column: folder / f"{column}.nii.gz" for column in volumes}
    for column, voxels in volumes.items():
        nibabel.Nifti1Image(voxels, nibabel.affines.from_matvec(np.array(axes))).to_filename(files[column])
    pd.DataFrame([{"case_id": "case", "center_id": "A", **files}]).to_csv(
        folder / "manifest.csv", index=False
    )
    return files


def tumour(shape: tuple[int, ...], middle: float, radius: float) -> np.ndarray:
    """An ellipsoid, with its middle and radius as shares of each side."""
    axes = np.ogrid[tuple(map(slice, shape))]
    return sum(((axis / size - middle) / radius) ** 2 for axis, size in zip(axes, shape, strict=True)) < 1
