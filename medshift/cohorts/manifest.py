"""The manifest: one row a case, with its center, patient, files and any metadata."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from medshift.cohorts.left_out import VIEWS, left_out_notes, read_left_out, set_aside, write_left_out
from medshift.errors import InputError, refuse, some
from medshift.files import SYNTHETIC_MARKER, portable_path
from medshift.tables import read_table, write_table

ID_COLUMNS = ["case_id", "patient_id", "center_id"]
POOLED = "ALL"
_LIKE_PATIENT_ID = re.compile(r"(patient|subject|participant|pat|pt)_?(id|no|num|number|code|name)?|pid|mrn")


class Cohort(NamedTuple):
    manifest: pd.DataFrame  # checked cases as text, sorted by `case_id`, with absolute paths
    left_out: pd.DataFrame


def read_cohort(path: Path) -> Cohort:
    return checked_cohort(_read_rows(path), path, read_left_out(path))


def read_manifest(path: Path) -> pd.DataFrame:
    return read_cohort(path).manifest


def inspect_manifest(path: Path) -> tuple[pd.DataFrame, list[str]]:
    """The file's rows by row number, whatever is wrong with their IDs, and what is."""
    table = _completed(_read_rows(path), path)
    return table, _id_problems(table)


def checked_cohort(table: pd.DataFrame, source: Path, left_out_before: pd.DataFrame | None = None) -> Cohort:
    table = _completed(table, source)
    refuse(source, _id_problems(table))
    manifest, left_out = set_aside(table.sort_values("case_id"))
    if left_out_before is not None:
        left_out = pd.concat([left_out, left_out_before[~left_out_before["case_id"].isin(table["case_id"])]])
    if manifest.empty:
        raise InputError(f"{source} has no usable case. {' '.join(left_out_notes(left_out))}")
    return Cohort(manifest.reset_index(drop=True), left_out.reset_index(drop=True))


def write_cohort(cohort: Cohort, path: Path) -> None:
    write_manifest(cohort.manifest, path)
    write_left_out(cohort.left_out, path)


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
    centers = {center.casefold(): center for center in manifest["center_id"].unique()}
    for name in {*merges, *merges.values()} - set(centers.values()):
        if name.casefold() in centers:
            raise InputError(
                f"merge_centers names {name}, and the cohort spells it {centers[name.casefold()]}. Use that."
            )
    if not manifest["center_id"].isin(merges).any():
        return manifest
    return manifest.assign(
        source_center_id=manifest.get("source_center_id", manifest["center_id"]),
        center_id=[merges.get(center, center) for center in manifest["center_id"]],
    )


def path_columns(manifest: pd.DataFrame) -> list[str]:
    return [column for column in manifest if column.endswith("_path")]


def is_synthetic(manifest: pd.DataFrame) -> bool:
    return is_marked(manifest, "synthetic")


def is_marked(manifest: pd.DataFrame, column: str) -> bool:
    return column in manifest and bool((manifest[column].str.lower() == "true").any())


def domain_column(manifest: pd.DataFrame, by: str) -> pd.Series:
    if by not in manifest:
        raise InputError(f"The manifest has no column {by} to split by. It has {some(manifest, 30)}.")
    if (blank := manifest[by] == "").any():
        raise InputError(f"{by} is empty for {some(manifest['case_id'][blank])}. Fill it in.")
    refuse("The manifest", ambiguous_spellings(manifest[by]))
    return manifest[by]


def held_out_domains(manifest: pd.DataFrame, by: str) -> pd.Series:
    """What is held out as one. Centers that are parts of one source go by their `parent_center`."""
    domains = domain_column(manifest, by)
    if by == "center_id" and "parent_center" in manifest:
        return domains.mask(manifest["parent_center"] != "", manifest["parent_center"])
    return domains


def ambiguous_spellings(values: pd.Series) -> list[str]:
    """Values that differ only in letter case or the kind of space: perhaps one thing, perhaps two."""
    distinct = values.drop_duplicates()
    folded = distinct.str.normalize("NFKC").str.casefold().str.split().str.join(" ")
    return [
        f"{values.name} is spelt {' and '.join(spellings)} (rows {some(spellings.index)}). "
        "Use one spelling, or names that differ by more than letter case and spaces."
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
    table = with_absolute_paths(read_table(path, ["case_id", "center_id"]), path)
    for column in filter(_LIKE_PATIENT_ID.fullmatch, table) if "patient_id" not in table else ():
        if table[column][table[column] != ""].duplicated().any():
            raise InputError(
                f"{path} has no column patient_id, but {column} repeats as if it named patients. Rename it "
                "patient_id, so that their cases stay on one side. If it does not, add a patient_id column."
            )
    return table


def with_absolute_paths(table: pd.DataFrame, path: Path) -> pd.DataFrame:
    """A table read from `path`, with its `_path` cells resolved from there."""
    folder = path.absolute().parent.resolve()
    for column in path_columns(table):
        cells = table[column].str.replace("\\", "/")
        table[column] = [cell and os.path.normpath(os.path.join(folder, cell)) for cell in cells]  # noqa: PTH118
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
    if set(VIEWS) <= set(table) and len(
        twice := table["case_id"][table[VIEWS[0]].eq(table[VIEWS[1]]) & (table[VIEWS[0]] != "")]
    ):
        problems.append(f"{some(twice)}: one file is given for both views. Correct it, or leave one blank.")
    if (table["center_id"] == POOLED).any():
        problems.append(f"center_id {POOLED} is reserved for pooled results. Rename that center.")
    return problems


def _has_synthetic_files(manifest: pd.DataFrame) -> bool:
    first_files = manifest[path_columns(manifest)[:1]].to_numpy().ravel()
    folders = {Path(cell).parent for cell in first_files if cell}
    folders |= {
        above for parent in {folder.parent for folder in folders} for above in (parent, *parent.parents)
    }
    return any((folder / SYNTHETIC_MARKER).exists() for folder in folders)
