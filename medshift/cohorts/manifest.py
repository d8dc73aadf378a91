"""The manifest: one row a case, with its center, patient, files and any metadata."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import pandas as pd

from medshift.errors import InputError, refuse, some
from medshift.files import SYNTHETIC_MARKER, portable_path
from medshift.tables import read_table, write_table

ID_COLUMNS = ["case_id", "patient_id", "center_id"]
POOLED = "ALL"


def read_manifest(path: Path) -> pd.DataFrame:
    """Checked cases as text, sorted by `case_id`, with absolute paths."""
    return checked_manifest(_read_rows(path), path)


def inspect_manifest(path: Path) -> tuple[pd.DataFrame, list[str]]:
    """The file's rows by row number, whatever is wrong with their IDs, and what is."""
    table = _completed(_read_rows(path), path)
    return table, _id_problems(table)


def checked_manifest(table: pd.DataFrame, source: Path) -> pd.DataFrame:
    table = _completed(table, source)
    refuse(source, _id_problems(table))
    return table.sort_values("case_id", ignore_index=True)


def write_manifest(manifest: pd.DataFrame, path: Path) -> None:
    """Files under the manifest's own folder get relative paths, so that the folder can be moved."""
    folder = path.absolute().parent.resolve()
    paths = {
        column: [cell and portable_path(Path(cell), folder, folder) for cell in manifest[column]]
        for column in path_columns(manifest)
    }
    write_table(manifest.assign(**paths), path)


def merge_centers(manifest: pd.DataFrame, merges: Mapping[str, str]) -> pd.DataFrame:
    """Rename centers, keeping each case's first center in `source_center_id`."""
    if not manifest["center_id"].isin(merges).any():
        return manifest
    return manifest.assign(
        source_center_id=manifest.get("source_center_id", manifest["center_id"]),
        center_id=[merges.get(center, center) for center in manifest["center_id"]],
    )


def path_columns(manifest: pd.DataFrame) -> list[str]:
    return [column for column in manifest if column.endswith("_path")]


def is_synthetic(manifest: pd.DataFrame) -> bool:
    return "synthetic" in manifest and bool((manifest["synthetic"].str.lower() == "true").any())


def ambiguous_spellings(values: pd.Series) -> list[str]:
    """Values that differ only in letter case: perhaps one thing, perhaps two."""
    distinct = values.drop_duplicates()
    folded = distinct.str.casefold()
    return [
        f"{values.name} is spelt {' and '.join(spellings)} (rows {some(spellings.index)}). "
        "Use one spelling, or names that differ by more than letter case."
        for _, spellings in distinct[folded.duplicated(keep=False)].groupby(folded)
    ]


def missing_files(manifest: pd.DataFrame, columns: Sequence[str]) -> list[str]:
    problems = []
    for column in columns:
        for case_id, cell in zip(manifest["case_id"], manifest[column], strict=True):
            if not cell or not Path(cell).is_file():
                fault = f"{cell} ({column}) does not exist" if cell else f"{column} is empty"
                problems.append(f"{case_id}: {fault}. Supply the file, or take the case out of the manifest.")
    return problems


def shared_files(manifest: pd.DataFrame, columns: Iterable[str]) -> list[str]:
    """Files listed for several patients, which a split by patient could put on both sides."""
    uses = manifest.melt(["case_id", "patient_id"], list(columns), value_name="file")
    uses = uses[uses["file"] != ""].drop_duplicates(["patient_id", "file"])
    return [
        f"{some(rows['case_id'])}: different patients list the same file {file}. "
        "Correct the path, or give them one patient_id."
        for file, rows in uses[uses["file"].duplicated(keep=False)].groupby("file")
    ]


def _read_rows(path: Path) -> pd.DataFrame:
    table = read_table(path, ["case_id", "center_id"])
    folder = path.absolute().parent.resolve()
    for column in path_columns(table):
        cells = table[column].str.replace("\\", "/")
        table[column] = [cell and os.path.normpath(folder / cell) for cell in cells]
    return table


def _completed(table: pd.DataFrame, source: Path) -> pd.DataFrame:
    """The table with what a manifest may leave out: `patient_id`, and the mark of a synthetic cohort."""
    if table.empty:
        raise InputError(f"{source} lists no cases. Add one row for each case.")
    patients = table.get("patient_id", table["case_id"])
    table = table.assign(patient_id=patients.where(patients != "", table["case_id"]))
    if _has_synthetic_files(table):
        table = table.assign(synthetic="True")
    return table[ID_COLUMNS + [column for column in table if column not in ID_COLUMNS]]


def _id_problems(table: pd.DataFrame) -> list[str]:
    problems = [
        f"case {case_id} is repeated, on rows {some(rows.index)}. Keep one row, or give each its own ID."
        for case_id, rows in table[table["case_id"].duplicated(keep=False)].groupby("case_id")
        if case_id
    ]
    for column in ("case_id", "center_id"):
        problems += [f"row {row} has no {column}. Fill it in." for row in table.index[table[column] == ""]]
    for column in ID_COLUMNS:
        if column != "patient_id" or not table[column].equals(table["case_id"]):
            problems += ambiguous_spellings(table[column])
    if (table["center_id"] == POOLED).any():
        problems.append(f"center_id {POOLED} is reserved for pooled results. Rename that center.")
    return problems


def _has_synthetic_files(manifest: pd.DataFrame) -> bool:
    first_files = manifest[path_columns(manifest)[:1]].to_numpy().ravel()
    folders = {folder for cell in first_files if cell for folder in Path(cell).parents}
    return any((folder / SYNTHETIC_MARKER).exists() for folder in folders)
