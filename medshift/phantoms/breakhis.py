"""A synthetic cohort laid out like the BreakHis download."""

from pathlib import Path

import numpy as np
from PIL import Image

from medshift.phantoms.tissue import Architecture, section, specimen

_SUBTYPES = {
    "benign": {
        "A": ("adenosis", Architecture(120, 14, 1.5)),
        "F": ("fibroadenoma", Architecture(90, 9, 1.5)),
        "PT": ("phyllodes_tumor", Architecture(130, 7, 1.6)),
        "TA": ("tubular_adenoma", Architecture(110, 18, 1.4)),
    },
    "malignant": {
        "DC": ("ductal_carcinoma", Architecture(230, 5, 1.8)),
        "LC": ("lobular_carcinoma", Architecture(240, 3, 1.5)),
        "MC": ("mucinous_carcinoma", Architecture(160, 9, 1.7)),
        "PC": ("papillary_carcinoma", Architecture(200, 7, 1.7)),
    },
}
# A narrower range than the real one, so that a small image shows several nuclei at 400X.
_ZOOMS = {40: 0.8, 100: 1.0, 200: 1.3, 400: 1.7}
_SHAPE = (64, 96)
_VARIATION = 0.35


def write_breakhis(folder: Path, seed: int, patients: int = 32, images: int = 3) -> None:
    """`images` for each patient and magnification. Patients are benign and malignant in turn."""
    for patient in range(patients):
        generator = np.random.default_rng([seed, patient])
        behaviour = list(_SUBTYPES)[patient % 2]
        code, (subtype, architecture) = list(_SUBTYPES[behaviour].items())[patient // 2 % 4]
        tissue = specimen(architecture, _VARIATION, generator)
        tumour = f"SOB_{behaviour[0].upper()}_{code}"
        slide = f"14-{90001 + patient}{'AB' if patient % 3 == 0 else ''}"
        parent = folder / "BreaKHis_v1/histology_slides/breast" / behaviour / "SOB" / subtype
        for magnification, zoom in _ZOOMS.items():
            views = parent / f"{tumour}_{slide}" / f"{magnification}X"
            views.mkdir(parents=True)
            for number in range(1, images + 1):
                image = Image.fromarray(section(tissue, _SHAPE, zoom, generator))
                image.save(views / f"{tumour}-{slide}-{magnification}-{number:03}.png")
