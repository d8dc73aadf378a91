"""BreakHis as a manifest. A file's name says everything, so every layout of the download reads alike."""

import filecmp
import re
from pathlib import Path
from typing import Literal

import pandas as pd

from medshift.cohorts.folders import entries
from medshift.errors import InputError, refuse

_EXAMPLE = "SOB_B_A-14-22549AB-40-001.png"
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp")
_SUBTYPES = {
    "B_A": "adenosis",
    "B_F": "fibroadenoma",
    "B_PT": "phyllodes_tumor",
    "B_TA": "tubular_adenoma",
    "M_DC": "ductal_carcinoma",
    "M_LC": "lobular_carcinoma",
    "M_MC": "mucinous_carcinoma",
    "M_PC": "papillary_carcinoma",
}
_NAME = re.compile(
    rf"SOB_(?P<tumour>{'|'.join(_SUBTYPES)})-(?P<slide>\d\d-(?P<patient>\d+)[A-Z]*)"
    r"-(?P<magnification>40|100|200|400)-\d+"
)


def read_breakhis(root: Path, labels: Literal["binary", "subtype"] = "binary") -> pd.DataFrame:
    """One row for each image name under `root`. Slides 22549AB and 22549CD are both patient 22549's.

    Args:
        root: Any folder that holds the images, at any depth.
        labels: Benign and malignant, or the eight subtypes.
    """
    rows: dict[str, dict[str, str]] = {}
    problems = []
    for path in _images(root.resolve(), set()):
        case_id = path.stem.upper()
        if not (name := _NAME.fullmatch(case_id)):
            problems.append(f"{path} is not named like {_EXAMPLE}. Restore its name, or move it out.")
        elif not path.is_file():
            problems.append(f"{path} is a link to nothing. Repair or remove it.")
        elif case_id not in rows:
            rows[case_id] = _row(name, path, labels)
        elif not filecmp.cmp(first := rows[case_id]["img_path"], path, shallow=False):
            problems.append(f"{first} and {path} are different files under one name. Keep the original.")
    refuse(root, problems)
    if not rows:
        raise InputError(f"{root} holds no BreakHis images, such as {_EXAMPLE}. Give the unpacked download.")
    return pd.DataFrame(rows.values())


def _images(folder: Path, visited: set[Path]) -> list[Path]:
    """Image files at any depth. Linked folders are followed, each once."""
    visited.add(folder.resolve())
    found = []
    for name, path in entries(folder).items():
        if path.is_dir():
            found += [] if path.resolve() in visited else _images(path, visited)
        elif name.endswith(_IMAGE_SUFFIXES):
            found.append(path)
    return found


def _row(name: re.Match[str], path: Path, labels: str) -> dict[str, str]:
    subtype = _SUBTYPES[name["tumour"]]
    behaviour = "benign" if name["tumour"].startswith("B") else "malignant"
    return {
        "case_id": name[0],
        "patient_id": name["patient"],
        "center_id": "BreakHis",
        "img_path": str(path),
        "label": behaviour if labels == "binary" else subtype,
        "subtype": subtype,
        "slide_id": name["slide"],
        "magnification": f"{name['magnification']}X",
    }
