"""The commands that work on cohorts alone: `manifest`, `check` and `split`."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from medshift.cohorts import manifest as manifests
from medshift.cohorts.controls import Pairs
from medshift.cohorts.datasets import read_download
from medshift.cohorts.groups import identical_cases, identical_notes, join_identical
from medshift.cohorts.labels import BINARY, LABEL, label_problems
from medshift.cohorts.left_out import VIEWS, left_out_notes, list_beside, set_aside
from medshift.cohorts.notes import cohort_notes, shared_id_notes
from medshift.cohorts.shift import SHIFT
from medshift.cohorts.splits import make_splits, read_splits, split_sizes
from medshift.console import print_table
from medshift.errors import InputError, counted, refuse
from medshift.imaging.cache import ArrayCache
from medshift.imaging.cases import check_case, find_identical, image_columns
from medshift.options import choose
from medshift.parallel import problems_in
from medshift.study.experiment import load_experiment, parse_assignment
from medshift.tables import write_table

logger = logging.getLogger(__name__)


def write_manifest(
    dataset: str, root: Path, output: Path, late_phase: int | None, assignments: Sequence[str]
) -> None:
    options = _options(assignments) | ({} if late_phase is None else {"late_phase": late_phase})
    manifest, left_out = cohort = read_download(dataset, root, options)
    manifests.write_cohort(cohort, output)
    logger.info(f"Wrote {output}: {_described(manifest)}.")
    if len(left_out):
        logger.warning(" ".join([*left_out_notes(left_out), f"{list_beside(output)} lists them."]))
    refuse(
        f"The download behind {output}", manifests.missing_files(manifest, manifests.path_columns(manifest))
    )


def check_cohort(path: Path, splits: Path | None) -> None:
    listed, problems = manifests.inspect_manifest(path)
    manifest, left_out = set_aside(listed)
    columns = manifests.path_columns(manifest)
    if not columns:
        problems.append("no column's name ends in _path, so it lists no files. Add img_path.")
    problems += manifests.missing_files(manifest, columns) + manifests.shared_files(manifest, columns)
    present = {
        f"{case['case_id']} (row {row})": files
        for row, case in manifest.iterrows()
        if (files := {column: Path(case[column]) for column in columns if Path(case[column]).is_file()})
    }
    if LABEL in manifest and set(VIEWS) <= set(columns):
        problems += label_problems(manifest, BINARY)
    digests: dict[str, str] = {}
    problems += problems_in(lambda files: check_case(files, digests), present, "Opening every file")
    identical = identical_cases(manifest, image_columns(manifest), digests)
    for note in [*left_out_notes(left_out), *shared_id_notes(manifest), *identical_notes(identical)]:
        logger.warning(note)
    refuse(path, problems)
    if splits:
        joined = join_identical(manifest, identical)
        refuse(splits, Pairs(read_splits(splits, joined), joined).problems())
    checked = f"{path} or {splits}" if splits else path
    logger.info(f"No {'other ' * bool(identical)}problems in {checked}: {_described(manifest)}.")


def write_splits(
    path: Path,
    protocol: str,
    output: Path,
    experiment: str | None,
    by: str | None,
    seed: int | None,
    seeds: Sequence[int] | None,
    assignments: Sequence[str],
    cache: Path | None,
) -> None:
    manifest, left_out = manifests.read_cohort(path)
    if output.exists() and output.samefile(path):
        raise InputError(f"--output {output} would replace the manifest. Give another name.")
    if seeds and (protocol != SHIFT or not all(0 <= number < 2**32 for number in seeds)):
        raise InputError(f"--seeds takes training seeds from 0 to 2^32 - 1, and only for --protocol {SHIFT}.")
    options: dict[str, Any] = {}
    if experiment:
        loaded = load_experiment(experiment)
        manifest = manifests.merge_centers(manifest, loaded.merge_centers)
        options |= choose(loaded.protocols, protocol, f"protocol of {experiment} named")
        seeds = seeds or loaded.seeds
    seeds = seeds or [0, 1, 2]
    options |= {key: value for key, value in {"by": by, "seed": seed}.items() if value is not None}
    options |= _options(assignments)
    splits = make_splits(manifest, {protocol: options}, seeds)  # any mistake shows before the slow decoding
    if (
        joined := join_identical(manifest, find_identical(manifest, ArrayCache(cache) if cache else None))
    ) is not manifest:
        manifest, splits = joined, make_splits(joined, {protocol: options}, seeds)
    write_table(splits, output)
    for note in cohort_notes(manifests.Cohort(manifest, left_out), splits, {protocol: options}):
        logger.info(note)
    print_table(split_sizes(splits, manifest, {protocol: options}), f"Wrote {output}: {_described(manifest)}")


def _options(assignments: Sequence[str]) -> dict[str, Any]:
    return {
        key.rpartition(".")[2]: value for one in assignments for key, value in parse_assignment(one).items()
    }


def _described(manifest: pd.DataFrame) -> str:
    centers = ", ".join(f"{name} {size}" for name, size in manifest.groupby("center_id").size().items())
    noun = "synthetic case" if manifests.is_synthetic(manifest) else "case"
    return f"{counted(len(manifest), noun)} ({centers})"
