"""The commands that work on cohorts alone: `manifest`, `check` and `split`."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from medshift.cohorts import manifest as manifests
from medshift.cohorts.datasets import read_download
from medshift.cohorts.notes import cohort_notes
from medshift.cohorts.splits import make_splits, read_splits, split_sizes
from medshift.console import print_table
from medshift.errors import InputError, counted, refuse
from medshift.options import choose
from medshift.study.experiment import load_experiment, parse_assignment
from medshift.tables import write_table

logger = logging.getLogger(__name__)


def write_manifest(dataset: str, root: Path, output: Path, late_phase: int | None) -> None:
    manifest = read_download(dataset, root, {} if late_phase is None else {"late_phase": late_phase})
    manifests.write_manifest(manifest, output)
    logger.info(f"Wrote {output}: {_described(manifest)}.")
    refuse(
        f"The download behind {output}", manifests.missing_files(manifest, manifests.path_columns(manifest))
    )


def check_cohort(path: Path, splits: Path | None) -> None:
    from medshift.imaging.volumes import check_case  # numba and SciPy would slow the other commands
    from medshift.parallel import problems_in

    manifest, problems = manifests.inspect_manifest(path)
    columns = manifests.path_columns(manifest)
    if not columns:
        problems.append("no column's name ends in _path, so it lists no files. Add img_path.")
    problems += manifests.missing_files(manifest, columns) + manifests.shared_files(manifest, columns)
    present = {
        f"{case['case_id']} (row {row})": files
        for row, case in manifest.iterrows()
        if (files := {column: Path(case[column]) for column in columns if Path(case[column]).is_file()})
    }
    refuse(path, problems + problems_in(check_case, present, "Opening every file"))
    if splits:
        read_splits(splits, manifest)
    logger.info(f"No problems in {path}{f' or {splits}' if splits else ''}: {_described(manifest)}.")


def write_splits(
    path: Path,
    protocol: str,
    output: Path,
    experiment: str | None,
    by: str | None,
    seed: int | None,
    assignments: Sequence[str],
) -> None:
    manifest = manifests.read_manifest(path)
    if output.exists() and output.samefile(path):
        raise InputError(f"--output {output} would replace the manifest. Give another name.")
    options: dict[str, Any] = {}
    if experiment:
        loaded = load_experiment(experiment)
        manifest = manifests.merge_centers(manifest, loaded.merge_centers)
        options |= choose(loaded.protocols, protocol, f"protocol of {experiment} named")
    options |= {key: value for key, value in {"by": by, "seed": seed}.items() if value is not None}
    for assignment in assignments:
        options |= {key.rpartition(".")[2]: value for key, value in parse_assignment(assignment).items()}
    splits = make_splits(manifest, {protocol: options})
    write_table(splits, output)
    for note in cohort_notes(manifest, splits, {protocol: options}):
        logger.info(note)
    print_table(split_sizes(splits, manifest), f"Wrote {output}: {_described(manifest)}")


def _described(manifest: pd.DataFrame) -> str:
    centers = ", ".join(f"{name} {size}" for name, size in manifest.groupby("center_id").size().items())
    noun = "synthetic case" if manifests.is_synthetic(manifest) else "case"
    return f"{counted(len(manifest), noun)} ({centers})"
