"""Cases that a cohort lists but cannot use. They are counted in every report, never dropped silently."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from medshift.errors import counted
from medshift.tables import read_table, write_table

REASON = "left_out"
COLUMNS = ["case_id", "center_id", REASON, "left_out_detail"]
VIEWS = ["cc_path", "mlo_path"]


def set_aside(table: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The usable rows, and those that give a reason in `left_out` or are a breast with one view."""
    reasons = table.get(REASON, pd.Series("", table.index))
    if set(VIEWS) <= set(table):
        reasons = reasons.mask((reasons == "") & ((table[VIEWS] == "").sum(axis=1) == 1), "one view")
    left_out = table.assign(**{REASON: reasons})[reasons != ""].reindex(columns=COLUMNS, fill_value="")
    return table[reasons == ""].drop(columns=COLUMNS[2:], errors="ignore"), left_out


def list_beside(manifest: Path) -> Path:
    return manifest.with_name(f"{manifest.stem}.left_out.csv")


def read_left_out(manifest: Path) -> pd.DataFrame:
    path = list_beside(manifest)
    return read_table(path, COLUMNS)[COLUMNS] if path.exists() else pd.DataFrame(columns=COLUMNS, dtype=str)


def write_left_out(left_out: pd.DataFrame, manifest: Path) -> None:
    if len(left_out):
        write_table(left_out, list_beside(manifest))
    else:
        list_beside(manifest).unlink(missing_ok=True)


def left_out_notes(left_out: pd.DataFrame) -> Iterator[str]:
    for center, rows in left_out.groupby("center_id"):
        reasons = ", ".join(f"{reason}: {size}" for reason, size in rows.groupby(REASON).size().items())
        yield f"{center} has {counted(len(rows), 'case')} left out ({reasons})."
