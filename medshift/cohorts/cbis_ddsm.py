"""The CBIS-DDSM download, from TCIA or Kaggle, as one row a breast."""

import logging
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import pandas as pd

from medshift.cohorts.breasts import (
    LABELS,
    SIDES,
    VIEWS,
    breast_row,
    breast_table,
    decoded,
    files_under,
    named,
    survey,
)
from medshift.errors import InputError, refuse, some
from medshift.tables import read_table

logger = logging.getLogger(__name__)

_TABLE = re.compile(r"((?:mass|calc)_case_description_(?:train|test)_set)\.csv")
# Crops and masks are in folders whose names go on with _1, _2 and so on.
_SUBJECT = re.compile(r"((?:mass|calc)-(?:training|test)_p_\d+_(?:left|right)_(?:cc|mlo))")
_SERIES = re.compile(r"(\d+(?:\.\d+){2,})")
CBIS_SIGNS = (_TABLE, _SUBJECT)
# Mass comes first, so that a film in both the mass and the calcification tables is taken from it.
_PARTS = {
    f"{kind[:4]}_case_description_{split}_set": (kind, split)
    for kind in ("mass", "calcification")
    for split in ("train", "test")
}
_CODES = {
    "left_or_right_breast": SIDES,
    "image_view": {view: view for view in VIEWS},
    "pathology": {**LABELS, "benign_without_callback": "benign", "": ""},
}


def read_cbis_ddsm(root: Path) -> pd.DataFrame:
    """One row for each breast in the four description tables.

    Views pair across the mass and calcification tables, and any malignant row makes the breast malignant.
    A patient with any row in a test table is in the `official_split` test, whatever was downloaded.
    """
    listing = survey(root)
    findings = _findings(root, named(listing, _TABLE))
    subjects = named(listing, _SUBJECT)
    if unlisted := sorted(set(subjects) - set(findings["subject"].str.lower())):
        logger.warning(
            f"In no CBIS-DDSM table, so not used: {some(subjects[name].name for name in unlisted)}."
        )
    folders = subjects | named(listing, _SERIES)
    tested = set(findings["patient_id"][findings["split"] == "test"])
    breasts = defaultdict(list)
    for finding in findings.itertuples():
        breasts[finding.patient_id, finding.left_or_right_breast].append(finding)
    rows = [
        {
            # "malignant" sorts after "benign", and both after a blank.
            **breast_row("CBIS", patient, side, max(row.pathology for row in group), _views(group, folders)),
            "label_source": "pathology",
            "official_split": "test" if patient in tested else "train",
            "abnormality": group[0].kind if group[0].kind == group[-1].kind else "both",
            "breast_density": group[0].breast_density,
        }
        for (patient, side), group in breasts.items()
    ]
    layout = "CBIS-DDSM/Mass-Training_P_00001_LEFT_CC/<study>/<series>/1-1.dcm, or Kaggle's jpeg/<series>/"
    return breast_table(rows, root, layout)


def _findings(root: Path, tables: dict[str, Path]) -> pd.DataFrame:
    """One row for each abnormality in each view."""
    if absent := [f"{name}.csv" for name in _PARTS if name not in tables]:
        raise InputError(
            f"{root} lacks CBIS-DDSM's {some(absent)}. Labels and the split need all four tables, "
            "even for part of the images. Download them from the collection's page into that folder."
        )
    parts = []
    for name, (kind, split) in _PARTS.items():
        table = read_table(tables[name], ["patient_id", *_CODES, "breast_density", "image_file_path"])
        if table.empty:
            raise InputError(f"{tables[name]} has no rows. Download it again.")
        steps = table["image_file_path"].str.split(r"[/\\]")
        table = table.assign(patient_id=table["patient_id"].str.upper())
        refuse(
            tables[name],
            [
                f"row {row}: image file path is not <subject>/<study>/<series>/<file> for patient_id "
                f"{patient!r}. Download the table again."
                for row, patient, path in zip(table.index, table["patient_id"], steps, strict=True)
                if len(path) != 4 or f"_{patient}_" not in path[0].upper()
            ],
        )
        table = decoded(table, tables[name], _CODES)
        parts.append(table.assign(subject=steps.str[0], series=steps.str[2], split=split, kind=kind))
    return pd.concat(parts)


def _views(findings: list[Any], folders: dict[str, Path]) -> dict[str, Path | str]:
    """Each view's first film that was downloaded, or else the name of its folder."""
    views: dict[str, Path | str] = {}
    for finding in findings:
        if not isinstance(views.setdefault(finding.image_view, finding.subject), Path):
            # TCIA names a film's folder after its subject, and Kaggle after its series.
            places = [folders[name] for name in (finding.subject.lower(), finding.series) if name in folders]
            files = [
                file for place in places for file in files_under(place, ".dcm") or files_under(place, ".jpg")
            ]
            if len(files) > 1:
                raise InputError(
                    f"{finding.subject} should be one image, but there are {some(files)}. Keep one copy."
                )
            if files:
                views[finding.image_view] = files[0]
    return views
