"""What the mammography readers share: finding a download's parts, and making one row of each breast."""

import logging
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import pandas as pd

from medshift.errors import InputError, refuse, some

logger = logging.getLogger(__name__)

VIEWS = ("CC", "MLO")
SIDES = {"L": "L", "R": "R", "LEFT": "L", "RIGHT": "R"}
LABELS = {"benign": "benign", "malignant": "malignant"}
# The folder of one CBIS-DDSM image, one CMMD patient or one DICOM series. There are thousands of each.
_CASE_FOLDER = re.compile(r"(mass|calc)-t\w+_p_\d.*|d[12]-\d+|\d+(\.\d+){2,}", re.IGNORECASE)
_SEARCH_DEPTH = 5


def survey(root: Path) -> list[Path]:
    """The visible files and folders within five levels of `root`, without entering any case's folder."""
    if not root.is_dir():
        raise InputError(f"{root} is not a folder. Give the folder that holds the download.")
    root = root.resolve()
    found: list[Path] = []
    entered = {root}
    for name, folders, files in os.walk(root, followlinks=True):
        parent = Path(name)
        found += [parent / entry for entry in sorted(folders + files) if _visible(entry)]
        candidates = sorted(folders) if len(parent.parts) - len(root.parts) + 1 < _SEARCH_DEPTH else []
        folders.clear()
        for folder in filter(_visible, candidates):
            # A link to a folder that is searched anyway is not a second copy.
            if not _CASE_FOLDER.fullmatch(folder) and (real := (parent / folder).resolve()) not in entered:
                entered.add(real)
                folders.append(folder)
    return found


def named(paths: Iterable[Path], pattern: re.Pattern[str]) -> dict[str, Path]:
    """The paths whose lower-case name matches, by the pattern's first group, which must not repeat."""
    found: dict[str, Path] = {}
    for path in paths:
        if (match := pattern.fullmatch(path.name.lower())) and found.setdefault(match[1], path) != path:
            raise InputError(
                f"{found[match[1]]} and {path} are two copies of one thing. "
                "Move one away, or give a folder that holds only one."
            )
    return found


def files_under(folder: Path, suffix: str) -> list[Path]:
    return sorted(
        Path(parent, name)
        for parent, _, names in os.walk(folder)
        for name in names
        if name.lower().endswith(suffix) and _visible(name)
    )


def decoded(table: pd.DataFrame, path: Path, codes: Mapping[str, Mapping[str, str]]) -> pd.DataFrame:
    """The table with each coded column translated, in any letter case. An unknown code is refused."""
    columns = {
        column: table[column].str.lower().map({code.lower(): value for code, value in meanings.items()})
        for column, meanings in codes.items()
    }
    refuse(
        path,
        [
            f"row {some(cells.index)}: {column} is {cell!r}. Use one of {some(filter(None, codes[column]))}."
            for column, values in columns.items()
            for cell, cells in table[column][values.isna()].groupby(table[column])
        ],
    )
    return table.assign(**columns)


def repeated_rows(table: pd.DataFrame, key: list[str]) -> list[str]:
    """A problem for each value of `key` that is on several rows, and for each row that lacks one."""
    return [
        f"{' '.join(map(str, value))} is repeated, on rows {some(rows.index)}. Keep one row."
        for value, rows in table[table.duplicated(key, keep=False) & (table[key[0]] != "")].groupby(key)
    ] + [f"row {row} has no {key[0]}. Fill it in." for row in table.index[table[key[0]] == ""]]


def breast_row(
    dataset: str, patient: str, side: str, label: str, views: Mapping[str, Path | str], visit: str = ""
) -> dict[str, str]:
    """One breast, with the reason in `left_out` if it cannot be used.

    Args:
        label: benign, malignant, or "" if there is none.
        views: For each view that was taken, its file, or as text the name of what was not downloaded.
        visit: Tells apart examinations of one breast.
    """
    files = {view: file for view, file in views.items() if isinstance(file, Path)}
    if not label:
        reason, detail = "no label", "the table gives this breast no label"
    elif untaken := [view for view in VIEWS if view not in views]:
        reason, detail = "one view", f"no {' or '.join(untaken)} view"
    else:
        detail = "; ".join(str(views[view]) for view in VIEWS if view not in files)
        reason = detail and "not downloaded"
    return {
        "case_id": "_".join(filter(None, [dataset, patient, visit, side])),
        "patient_id": f"{dataset}_{patient}",
        "center_id": dataset,
        "cc_path": str(files.get("CC", "")),
        "mlo_path": str(files.get("MLO", "")),
        "label": label,
        "side": side,
        "left_out": reason,
        "left_out_detail": detail,
    }


def breast_table(rows: list[dict[str, str]], root: Path, layout: str) -> pd.DataFrame:
    """The rows as a table. `layout` says where images should be, for when none were found."""
    if all(row["left_out"] for row in rows):
        fault = f"{root} holds no labelled breast with both views. Expected {layout}."
        if not rows:
            raise InputError(fault)
        logger.warning(fault)  # another download beside it may have some
    return pd.DataFrame(rows, dtype=str).fillna("").sort_values("case_id", ignore_index=True)


def _visible(name: str) -> bool:
    return not name.startswith((".", "__"))
