"""TOMMY, which is private and has no public layout, from a table that its holder writes."""

import re
from pathlib import Path

import pandas as pd

from medshift.cohorts.breasts import (
    LABELS,
    SIDES,
    VIEWS,
    breast_row,
    breast_table,
    decoded,
    named,
    repeated_rows,
    survey,
)
from medshift.cohorts.manifest import with_absolute_paths
from medshift.errors import InputError, refuse, some
from medshift.files import digest
from medshift.tables import read_table

_TABLE = re.compile(r"(tommy)\.(?:csv|xlsx)")
TOMMY_SIGNS = (_TABLE,)
_COLUMNS = ["patient_id", "side", "cc_path", "mlo_path", "label"]
# pandas writes 0.0 and 1.0 in a column that has blanks.
_NUMBERS = {"0": "benign", "1": "malignant", "0.0": "benign", "1.0": "malignant"}
_CODES = {"side": SIDES, "label": {**LABELS, **_NUMBERS, "": ""}}
_HALVES = {"TOMMY1": 2406, "TOMMY2": 2502}


def read_tommy(root: Path, seed: int = 0) -> pd.DataFrame:
    """One row for each row of the holder's table, in TOMMY1 or TOMMY2 by patient.

    The table has one row a breast: `patient_id`, `side` (L or R), `cc_path` and `mlo_path` (relative to
    the table, or absolute; blank if that view was not taken) and `label` (benign or 0, malignant or 1, or
    blank). It may give the halves as `center_id`, and say what the labels rest on as `label_source`.
    Other columns are kept as metadata.

    Args:
        root: The table, or a folder that holds it as tommy.csv or tommy.xlsx.
        seed: Picks the halves when the table does not give them.
    """
    path = _table_path(root)
    table = with_absolute_paths(decoded(read_table(path, _COLUMNS), path, _CODES), path)
    twice = table.index[(table["cc_path"] == table["mlo_path"]) & (table["cc_path"] != "")]
    refuse(
        path,
        repeated_rows(table, ["patient_id", "side"])
        + [f"row {row} gives one file for both views. Correct it, or leave one blank." for row in twice],
    )
    halves = _given_halves(table, path) if "center_id" in table else _drawn_halves(table["patient_id"], seed)
    rows = []
    for record in table.to_dict("records"):
        cells = {view: cell for view in VIEWS if (cell := record[f"{view.lower()}_path"])}
        views = {view: Path(cell) if Path(cell).is_file() else cell for view, cell in cells.items()}
        rows.append(
            {
                **breast_row("TOMMY", record["patient_id"], record["side"], record["label"], views),
                "center_id": halves[record["patient_id"]],
                "parent_center": "TOMMY",
                "label_source": record.get("label_source") or "the holder's own table",
            }
        )
        rows[-1] |= {column: cell for column, cell in record.items() if column not in rows[-1]}
    return breast_table(rows, path, f"a label, and cc_path and mlo_path relative to {path.parent}")


def _table_path(root: Path) -> Path:
    if root.is_file():
        return root.absolute().parent.resolve() / root.name
    if tables := named(survey(root), _TABLE):
        return tables["tommy"]
    raise InputError(f"{root} holds no tommy.csv or tommy.xlsx. Write one with the columns {some(_COLUMNS)}.")


def _given_halves(table: pd.DataFrame, path: Path) -> dict[str, str]:
    table = decoded(table, path, {"center_id": {half: half for half in _HALVES}})
    straddling = table[table.groupby("patient_id")["center_id"].transform("nunique") > 1]
    refuse(
        path,
        [
            f"patient {patient} is in both halves, on rows {some(rows.index)}. Put them in one."
            for patient, rows in straddling.groupby("patient_id")
        ],
    )
    return dict(zip(table["patient_id"], table["center_id"], strict=True))


def _drawn_halves(patients: pd.Series, seed: int) -> dict[str, str]:
    """Patients in the order of a hash, cut where the table's rows are in the paper's proportion."""
    breasts = patients.value_counts().to_dict()
    quota = round(len(patients) * _HALVES["TOMMY1"] / sum(_HALVES.values()))
    halves = {}
    for patient in sorted(breasts, key=lambda patient: digest(seed, patient)):
        halves[patient] = "TOMMY1" if quota > 0 else "TOMMY2"
        quota -= breasts[patient]
    return halves
