"""Synthetic 8-bit mammograms laid out like the CMMD download."""

from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd

from medshift.phantoms.dicom import new_uid, view_code, write_dicom
from medshift.phantoms.mammogram import Breast, draw_breasts, exposed, other_side

_PREVALENCE = 0.70
_UNLABELLED = 3


def write_cmmd(folder: Path, seed: int, size: int = 100, xor: bool = False) -> None:
    generator = np.random.default_rng([seed, 1])
    unlabelled = draw_breasts(generator, _UNLABELLED, 0, xor)[:_UNLABELLED]
    rows = []
    for number, group in groupby(draw_breasts(generator, size, _PREVALENCE, xor), lambda one: one.patient):
        breasts = list(group)
        # The real D2 holds only cancers.
        second = not xor and all(breast.malignant for breast in breasts) and generator.random() < 0.55
        patient = f"D{1 + second}-{number:04}"
        age = int(generator.integers(30, 75))
        rows += [
            {
                "ID1": patient,
                "LeftRight": breast.side,
                "Age": age,
                "number": 2,
                "abnormality": "mass",
                "classification": "Malignant" if breast.malignant else "Benign",
                "subtype": "Luminal B" if second else "",
            }
            for breast in breasts
        ]
        if unlabelled and len(breasts) == 1:
            breasts.append(replace(unlabelled.pop(), side=other_side(breasts[0].side)))
        _write_series(folder / "CMMD" / patient, breasts, generator)
    pd.DataFrame(rows).to_excel(folder / "CMMD_clinicaldata_revision.xlsx", index=False)


def _write_series(folder: Path, breasts: list[Breast], generator: np.random.Generator) -> None:
    study, series = new_uid(generator), new_uid(generator)
    images = [(breast, view) for breast in breasts for view in breast.pictures]
    # As in the real download, a file's number says nothing of its side or view.
    for number, (breast, view) in zip(generator.permutation(len(images)) + 1, images, strict=True):
        write_dicom(
            folder / f"07-18-2010-NA-NA-{study[-5:]}" / f"1.000000-NA-{series[-5:]}" / f"1-{number}.dcm",
            exposed(breast.hung(view), generator, gamma=1.15, blur=0.5, noise=0.015),
            8,
            generator,
            PatientID=folder.name,
            StudyInstanceUID=study,
            SeriesInstanceUID=series,
            ImageLaterality=breast.side,
            ViewCodeSequence=view_code(view),
            WindowCenter=128,
            WindowWidth=256,
            VOILUTFunction="SIGMOID",
        )
