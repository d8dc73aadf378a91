"""Synthetic MONOCHROME1 mammograms, some in JPEG 2000, with the table that a holder of TOMMY writes."""

from pathlib import Path

import numpy as np
import pandas as pd

from medshift.phantoms.dicom import view_code, write_dicom
from medshift.phantoms.mammogram import draw_breasts, exposed

# Made up: the real images are private.
_PREVALENCE = 0.35
_UNLABELLED = 2


def write_tommy(folder: Path, seed: int, size: int = 160, xor: bool = False) -> None:
    generator = np.random.default_rng([seed, 3])
    rows = []
    for index, breast in enumerate(draw_breasts(generator, size + _UNLABELLED, _PREVALENCE, xor)):
        patient = f"T{breast.patient:04}"
        label = "malignant" if breast.malignant else "benign"
        row = {
            "patient_id": patient,
            "side": breast.side,
            "cc_path": "",
            "mlo_path": "",
            "label": "" if size <= index < size + _UNLABELLED else label,
        }
        if xor:
            # Whole blocks go to each half, which keeps the marks balanced in both.
            row["center_id"] = f"TOMMY{1 + breast.block % 2}"
        for view in breast.pictures:
            name = row[f"{view.lower()}_path"] = f"images/{patient}/{breast.side}_{view}.dcm"
            write_dicom(
                folder / name,
                exposed(breast.hung(view), generator, gamma=1.0, blur=0.6, noise=0.03),
                12,
                generator,
                monochrome1=True,
                jpeg2000=generator.random() < 0.15,
                PatientID=patient,
                ImageLaterality=breast.side,
                ViewCodeSequence=view_code(view),
                WindowCenter=2048,
                WindowWidth=4096,
            )
        rows.append(row)
    pd.DataFrame(rows).to_csv(folder / "tommy.csv", index=False)
