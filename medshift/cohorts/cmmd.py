"""The CMMD download as one row a breast, from its workbook and DICOM headers."""

import re
import struct
from collections import defaultdict
from pathlib import Path

import pandas as pd

from medshift.cohorts.breasts import (
    LABELS,
    SIDES,
    breast_row,
    breast_table,
    decoded,
    files_under,
    named,
    repeated_rows,
    survey,
)
from medshift.errors import InputError, refuse
from medshift.parallel import problems_in
from medshift.tables import read_table

_TABLE = re.compile(r"(cmmd_clinicaldata).*\.(?:xlsx|csv)")
_PATIENT = re.compile(r"(d[12]-\d+)")
CMMD_SIGNS = (_TABLE, _PATIENT)
_CODES = {"leftright": SIDES, "classification": {**LABELS, "": ""}}
_VIEW_CODES = {"399162004": "CC", "399368009": "MLO"}
_METADATA = ["age", "abnormality", "subtype"]
# The first pair have the same images. The second share one image, under opposite labels.
_SAME_PIXELS = [("D1-0202", "D2-0284"), ("D1-0808", "D1-1292")]


def read_cmmd(root: Path) -> pd.DataFrame:
    """One row for each breast that has a row in the workbook or an image.

    `stratum` is the ID's prefix, which goes with the label: D2 holds only cancers.
    """
    listing = survey(root)
    clinical = _clinical(root, named(listing, _TABLE))
    images = _images(root, named(listing, _PATIENT))
    rows = {}
    for patient, side in {*clinical, *images}:
        record = clinical.get((patient, side), {})
        absent = {view: f"the {side} {view} view of {patient}" for view in _VIEW_CODES.values()}
        label, views = record.get("classification", ""), images.get((patient, side), absent)
        rows[patient, side] = {
            **breast_row("CMMD", patient, side, label, views),
            "label_source": "pathology",
            "stratum": patient[:2],
            "same_pixels_as": "",
            **{column: record.get(column, "") for column in _METADATA},
        }
    usable = {patient: row["patient_id"] for (patient, _), row in rows.items() if not row["left_out"]}
    twins = {
        one: other for pair in _SAME_PIXELS if set(pair) <= set(usable) for one, other in (pair, pair[::-1])
    }
    for (patient, _), row in rows.items():
        if patient in twins:
            row["same_pixels_as"] = usable[twins[patient]]
    return breast_table(list(rows.values()), root, "CMMD/D1-0001/<study>/<series>/1-1.dcm")


def _clinical(root: Path, tables: dict[str, Path]) -> dict[tuple[str, str], dict[str, str]]:
    if not tables:
        raise InputError(
            f"{root} lacks CMMD_clinicaldata_revision.xlsx, which holds CMMD's labels. "
            "Download it from the collection's page into that folder."
        )
    (path,) = tables.values()
    table = decoded(read_table(path, ["id1", *_CODES]), path, _CODES)
    table["id1"] = table["id1"].str.upper()
    refuse(path, repeated_rows(table, ["id1", "leftright"]))
    return table.set_index(["id1", "leftright"]).to_dict("index")


def _images(root: Path, patients: dict[str, Path]) -> dict[tuple[str, str], dict[str, Path]]:
    """Each breast's files by view. Names and file order say nothing of either, so headers are read."""
    owners = {file: name.upper() for name, folder in patients.items() for file in files_under(folder, ".dcm")}
    headers: dict[Path, tuple[str, str]] = {}

    def read(file: Path) -> None:
        headers[file] = _side_and_view(file)

    problems = problems_in(read, {str(file): file for file in owners}, "Reading CMMD's headers")
    images: dict[tuple[str, str], dict[str, Path]] = defaultdict(dict)
    for file, (side, view) in sorted(headers.items()):
        if (first := images[owners[file], side].setdefault(view, file)) != file:
            problems.append(f"{first} and {file} are both the {side} {view} view. Keep one.")
    refuse(root, problems)
    return images


def _side_and_view(file: Path) -> tuple[str, str]:
    # Imported here because every command loads the readers, and only this one needs pydicom.
    from pydicom import dcmread
    from pydicom.errors import BytesLengthException, InvalidDicomError

    try:
        header = dcmread(file, stop_before_pixels=True, specific_tags=["ImageLaterality", "ViewCodeSequence"])
        side = header.get("ImageLaterality")
        code = next((item.get("CodeValue") for item in header.get("ViewCodeSequence", [])), None)
    except (InvalidDicomError, BytesLengthException, OSError, EOFError, ValueError, struct.error):
        raise InputError("its DICOM header cannot be read. Download it again, or remove it.") from None
    if side not in SIDES or code not in _VIEW_CODES:
        raise InputError(
            f"ImageLaterality is {side} and the view's code is {code}, which is not a left or right "
            "CC or MLO view. Download it again, or remove it."
        )
    return SIDES[side], _VIEW_CODES[code]
