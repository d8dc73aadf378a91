"""Synthetic 14-bit mammograms laid out like the INbreast release."""

from pathlib import Path

import numpy as np
import pandas as pd

from medshift.files import digest
from medshift.phantoms.dicom import write_dicom
from medshift.phantoms.mammogram import draw_breasts, exposed

_PREVALENCE = 0.25
_BIRADS = {False: ["1", "2", "3"], True: ["4a", "4b", "4c", "5", "6"]}
# Tissue fills only this share of the 14 bits, so scaling by the stored range gives a dark image.
_RANGE_USED = 0.2


def write_inbreast(folder: Path, seed: int, size: int = 48, xor: bool = False) -> None:
    generator = np.random.default_rng([seed, 2])
    release = folder / "INbreast Release 1.0"
    rows: list[dict[str, object]] = []
    for breast in draw_breasts(generator, size, _PREVALENCE, xor):
        patient = digest(seed, breast.patient)[:16]
        birads, density = generator.choice(_BIRADS[breast.malignant]), generator.choice([*"1234", "  "])
        for view in breast.pictures:
            number = 20_000_000 + len(rows)
            name = f"{number}_{patient}_MG_{breast.side}_{view.removesuffix('O')}_ANON.dcm"
            picture = exposed(breast.hung(view), generator, gamma=0.7, blur=0.7, noise=0.008)
            write_dicom(release / "AllDICOMs" / name, _RANGE_USED * picture, 14, generator)
            rows.append(
                {
                    "Patient ID": "removed",
                    "Patient age": "removed",
                    "Laterality": breast.side,
                    "View": view,
                    "Acquisition date": 201001,
                    "File Name": number,
                    "ACR": density,
                    "Bi-Rads": birads,
                }
            )
    pd.DataFrame(rows).to_csv(release / "INbreast.csv", sep=";", lineterminator="\r\n", index=False)
