"""Synthetic scans and tiles with the sizes and headers of real ones."""

from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
from PIL import Image
from scipy import ndimage

from medshift.files import SYNTHETIC_MARKER

CHANNELS = ["pre_path", "img_path", "late_path"]
GEOMETRIES = {
    "DUKE": ((448, 448, 160), [[-0.8036, 0, 0], [0, 0.8036, 0], [0, 0, -1.1]]),
    "ISPY2": ((256, 256, 80), [[-0.6836, 0, 0], [0, -0.6836, 0], [0, 0, 2.0]]),
    "NACT": ((256, 256, 60), [[0, 0, -2.2], [-0.7031, 0, 0], [0, 0.7031, 0]]),
}


def write_scans(folder: Path, centers: list[str], shape: tuple[int, ...] | None = None) -> Path:
    """The manifest of one case for each of `centers`, in its geometry unless `shape` is given."""
    rows = [_write_case(folder, center, number, shape) for number, center in enumerate(centers)]
    return listed(rows, folder)


def write_tiles(folder: Path, patients: int, each: int) -> Path:
    """The manifest of 700x460 tiles, whose grain is finer where they are malignant."""
    rows = []
    for number in range(patients * each):
        patient, path = number // each, folder / f"{number:05}.png"
        Image.fromarray(texture(number, 4 - patient % 2)).save(path, compress_level=1)
        names = {"case_id": f"tile{path.stem}", "patient_id": f"patient{patient}", "center_id": "A"}
        label = ["benign", "malignant"][patient % 2]
        rows.append({**names, "label": label, "magnification": "100X", "img_path": path})
    return listed(rows, folder)


def texture(seed: int, blur: float = 4) -> np.ndarray:
    """Smooth blobs under fine grain."""
    grain = np.random.default_rng(seed).standard_normal((460, 700, 3), np.float32)
    return (170 + 400 * ndimage.gaussian_filter(grain, (blur, blur, 0)) + 3 * grain).clip(0, 255).astype("u1")


def tumour(shape: tuple[int, ...], middle: float, radius: float) -> np.ndarray:
    """An ellipsoid, with its middle and radius as shares of each side."""
    axes = np.ogrid[tuple(map(slice, shape))]
    return sum(((axis / size - middle) / radius) ** 2 for axis, size in zip(axes, shape, strict=True)) < 1


def _write_case(folder: Path, center: str, number: int, shape: tuple[int, ...] | None) -> dict[str, object]:
    """Noisy int16 phases that compress about as MRI does, and a mask."""
    shape, axes = shape or GEOMETRIES[center][0], np.array(GEOMETRIES[center][1])
    generator = np.random.default_rng(number)
    coarse = generator.normal(size=(12, 12, 8)).astype(np.float32)
    anatomy = ndimage.zoom(coarse, np.divide(shape, coarse.shape), order=1).clip(0) * 500
    mask = tumour(shape, 0.45, 0.08)
    volumes = {"mask_path": mask.astype(np.uint8)}
    for phase, column in enumerate(CHANNELS):
        noise = 12 * generator.standard_normal(shape, np.float32)
        volumes[column] = np.abs(anatomy + 300 * phase * mask + noise).astype(np.int16)
    case_id = f"{center}_{number:05}"
    files = {column: folder / f"{case_id}_{column}.nii.gz" for column in volumes}
    for column, voxels in volumes.items():
        nibabel.Nifti1Image(voxels, nibabel.affines.from_matvec(axes)).to_filename(files[column])
    return {"case_id": case_id, "center_id": center, **files}


def listed(rows: list[dict[str, object]], folder: Path) -> Path:
    (folder / SYNTHETIC_MARKER).touch()
    pd.DataFrame(rows).to_csv(folder / "manifest.csv", index=False)
    return folder / "manifest.csv"
