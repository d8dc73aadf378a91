"""Synthetic scanned films laid out like CBIS-DDSM, as TCIA and as Kaggle distribute it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from PIL import Image

from medshift.phantoms.dicom import new_uid, write_dicom
from medshift.phantoms.mammogram import Breast, draw_breasts, exposed

_SIZE = 100
_PREVALENCE = 0.44
_SIDES = {"L": "LEFT", "R": "RIGHT"}


@dataclass(frozen=True)
class _Series:
    subject: str
    description: str
    study_uid: str
    uid: str
    pictures: list[np.ndarray]

    def table_path(self, number: int) -> str:
        """The path that the description tables give, which exists in neither download."""
        return f"{self.subject}/{self.study_uid}/{self.uid}/{number:06}.dcm"


def write_cbis_ddsm(folder: Path, seed: int, size: int = _SIZE, xor: bool = False) -> None:
    generator = np.random.default_rng([seed, 0])
    metadata = []
    for series in _write_tables(folder, generator, size, xor):
        study = f"07-20-2016-DDSM-NA-{series.study_uid[-5:]}"
        parts = ["CBIS-DDSM", series.subject, study, f"1.000000-{series.description}-{series.uid[-5:]}"]
        for number, picture in enumerate(series.pictures, start=1):
            write_dicom(
                folder.joinpath(*parts, f"1-{number}.dcm"),
                picture,
                16,
                generator,
                PatientID=series.subject,
                SeriesDescription=series.description,
                StudyInstanceUID=series.study_uid,
                SeriesInstanceUID=series.uid,
            )
        metadata.append(
            {
                "Series UID": series.uid,
                "Collection": "CBIS-DDSM",
                "Subject ID": series.subject,
                "Series Description": series.description,
                "Number of Images": len(series.pictures),
                "File Location": "\\".join([".", *parts]),
            }
        )
    pd.DataFrame(metadata).to_csv(folder / "metadata.csv", index=False)


def write_cbis_ddsm_kaggle(folder: Path, seed: int, size: int = _SIZE) -> None:
    for series in _write_tables(folder / "csv", np.random.default_rng([seed, 0]), size, xor=False):
        (folder / "jpeg" / series.uid).mkdir(parents=True)
        for number, picture in enumerate(series.pictures, start=1):
            image = Image.fromarray(np.rint(255 * picture).astype(np.uint8))
            image.save(folder / "jpeg" / series.uid / f"{number}-{series.uid[-3:]}.jpg", quality=95)


def _write_tables(folder: Path, generator: np.random.Generator, size: int, xor: bool) -> list[_Series]:
    """Write the four description tables, and return the series that they describe."""
    tables, everything = defaultdict(list), []
    for index, breast in enumerate(draw_breasts(generator, size, _PREVALENCE, xor)):
        kind = ["Mass", "Calc"][index % 2]
        split, name = ("Test", "test") if breast.block % 5 == 1 else ("Training", "train")
        for row, series in _describe(breast, kind, split, generator):
            tables[f"{kind.lower()}_case_description_{name}_set.csv"].append(row)
            everything += series
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in tables.items():
        pd.DataFrame(rows).to_csv(folder / name, index=False)
    return everything


def _describe(
    breast: Breast, kind: str, split: str, generator: np.random.Generator
) -> Iterator[tuple[dict[str, object], list[_Series]]]:
    """For each view, its row, its full image, and a series that holds a crop and a mask."""
    patient, side = f"P_{breast.patient:05}", _SIDES[breast.side]
    density = int(generator.integers(1, 5))
    benign = generator.choice(["BENIGN", "BENIGN_WITHOUT_CALLBACK"]).item()
    for view, picture in breast.pictures.items():
        subject = f"{kind}-{split}_{patient}_{side}_{view}"
        film = _film(picture, f"{breast.side} {view}", generator)
        mask = np.zeros_like(film)
        mask[80:120, 55:95] = 1
        full = _Series(subject, "full mammogram images", new_uid(generator), new_uid(generator), [film])
        region = [film[80:120, 55:95], mask]
        roi = _Series(f"{subject}_1", "ROI mask images", new_uid(generator), new_uid(generator), region)
        row = {
            "patient_id": patient,
            "breast_density" if kind == "Mass" else "breast density": density,
            "left or right breast": side,
            "image view": view,
            "abnormality id": 1,
            "abnormality type": "mass" if kind == "Mass" else "calcification",
            "assessment": 4,
            "pathology": "MALIGNANT" if breast.malignant else benign,
            "subtlety": 3,
            "image file path": full.table_path(0),
            "cropped image file path": roi.table_path(0),
            "ROI mask file path": roi.table_path(1) + "\n",
        }
        yield row, [full, roi]


def _film(picture: np.ndarray, label: str, generator: np.random.Generator) -> np.ndarray:
    """A grainy scan with a fogged base, a lettered label and white borders, facing either way."""
    film = 0.06 + 0.9 * exposed(picture, generator, gamma=0.85, blur=1.0, noise=0.025)
    film += generator.normal(0, 0.004, film.shape)
    letters = np.zeros(film.shape, np.uint8)
    cv2.putText(letters, label, (104, 20), cv2.FONT_HERSHEY_SIMPLEX, 0.35, (255,))
    film[letters > 100] = 0.95
    top, bottom, edge = generator.integers(0, 5, 3)
    film[:top] = film[len(film) - bottom :] = film[:, film.shape[1] - edge :] = 1
    return film.clip(0, 1)[:, :: generator.choice([1, -1])]
