"""The INbreast release, or a PNG conversion of it, as one row a breast and visit."""

import logging
import re
from pathlib import Path

import pandas as pd

from medshift.cohorts.breasts import (
    SIDES,
    VIEWS,
    breast_row,
    breast_table,
    decoded,
    named,
    repeated_rows,
    survey,
)
from medshift.errors import InputError, counted, refuse, some
from medshift.tables import read_table

logger = logging.getLogger(__name__)

_TABLE = re.compile(r"(inbreast)\.csv")
_STEM = r"(\d+)_[0-9a-f]+_mg_[lr]_(?:cc|mlo?|fb)_anon"
_DICOM, _PNG = re.compile(_STEM + r"\.dcm"), re.compile(_STEM + r"(?:\.dcm)?\.png")
INBREAST_SIGNS = (_TABLE, _DICOM, _PNG)
# Their order as text is their order of suspicion.
_BIRADS = ["", "1", "2", "3", "4a", "4b", "4c", "5", "6"]
_CODES = {
    "laterality": SIDES,
    "view": {"CC": "CC", "MLO": "MLO", "ML": "MLO", "FB": "FB"},
    "bi_rads": {grade: grade for grade in _BIRADS},
}
_LABEL_SOURCE = "BI-RADS 4 or more, a proxy for pathology"


def read_inbreast(root: Path, paper_rule: bool = False) -> pd.DataFrame:
    """One row for each patient, date and side, labelled by the highest BI-RADS of its views.

    Only a file's name tells its patient. So each image that the table lists and the folder lacks has a
    row of its own, and the breast that it belongs to counts as having one view.

    Args:
        root: The release, or a folder that holds it. PNG files are read if there is no DICOM file.
        paper_rule: Keep only breasts with exactly one CC and one MLO view over all visits, which gives
            the 171 of the MammoDG paper.
    """
    listing = survey(root)
    files = named(listing, _DICOM) or named(listing, _PNG)
    table = _table(root, named(listing, _TABLE))
    if unlisted := [file.name for number, file in files.items() if number not in set(table["file_name"])]:
        raise InputError(
            f"INbreast.csv in {root} has no row for {some(unlisted)}. Use the release's own table."
        )
    found = table["file_name"].isin(files)
    # Of a view that was taken twice, the last in this order is used: the one that the label comes from.
    images = table[found].sort_values(["bi_rads", "file_name"])
    images["patient"] = [files[number].name.split("_")[1].lower() for number in images["file_name"]]
    key = ["patient", "laterality"] if paper_rule else ["patient", "laterality", "acquisition_date"]
    rows = [_breast(group, files, paper_rule) for _, group in images.groupby(key)]
    spare = images["file_name"][images.duplicated([*key, "view"], keep="last") | (images["view"] == "FB")]
    if len(spare) and not paper_rule:
        logger.info(f"INbreast: {counted(len(spare), 'repeated or FB image')} not used: {some(spare)}.")
    rows += [
        {
            "case_id": f"INbreast_{image.file_name}",
            "patient_id": f"INbreast_{image.file_name}",
            "center_id": "INbreast",
            "left_out": "image not downloaded",
            "left_out_detail": f"{image.file_name}, a {image.laterality} {image.view} view",
        }
        for image in table[~found].itertuples()
    ]
    return breast_table(rows, root, "AllDICOMs/<number>_<patient>_MG_L_CC_ANON.dcm, or .png")


def _table(root: Path, tables: dict[str, Path]) -> pd.DataFrame:
    if not tables:
        raise InputError(
            f"{root} lacks INbreast.csv, which holds the labels. Copy it there from the release."
        )
    (path,) = tables.values()
    table = decoded(read_table(path, ["file_name", "acquisition_date", "acr", *_CODES]), path, _CODES)
    # A mistyped date would part a breast's two views.
    dates = table["acquisition_date"]
    misdated = [
        f"row {row}: acquisition_date is {date!r}. Write it as six digits, such as 201001."
        for row, date in dates[~dates.str.fullmatch("[0-9]{6}")].items()
    ]
    refuse(path, repeated_rows(table, ["file_name"]) + misdated)
    return table


def _breast(images: pd.DataFrame, files: dict[str, Path], paper_rule: bool) -> dict[str, str]:
    views = {view: files[number] for view, number in zip(images["view"], images["file_name"], strict=True)}
    birads, first = max(images["bi_rads"]), images.iloc[0]
    label = birads and ("malignant" if birads >= "4" else "benign")
    row = {
        **breast_row(
            "INbreast", first["patient"], first["laterality"], label, views, min(images["acquisition_date"])
        ),
        "label_source": _LABEL_SOURCE,
        "bi_rads": birads,
        "breast_density": max(images["acr"]),
    }
    if paper_rule and not row["left_out"] and len(images) != len(VIEWS):
        row |= {"left_out": "not in the paper's set", "left_out_detail": counted(len(images), "image")}
    return row
