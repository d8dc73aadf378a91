"""A study's folder, read back for a report."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from medshift.cohorts.controls import Pairs
from medshift.cohorts.manifest import read_cohort
from medshift.cohorts.shift import SHIFT
from medshift.cohorts.splits import held_out_column, read_splits
from medshift.errors import refuse
from medshift.layout import RunId, StudyFolder, cases_name
from medshift.metrics.grouping import RUN_COLUMNS
from medshift.metrics.results import read_cases


class Study:
    def __init__(self, path: Path, name: str) -> None:
        self.folder, self.name = StudyFolder(path), name
        self.description = self.folder.describe()
        self.experiment: dict[str, Any] = self.description["experiment"]
        self.runs: list[RunId] = self.description["runs"]
        self.cohort = read_cohort(self.folder.manifest)
        self.manifest = self.cohort.manifest
        self.splits = read_splits(self.folder.splits, self.manifest)
        self.cases = {role: self._cases(role) for role in ("test", "val")}

    @cached_property
    def shift_column(self) -> str:
        return str(held_out_column(SHIFT, self.experiment["protocols"][SHIFT]))

    @cached_property
    def pairs(self) -> Pairs:
        """The shift protocol's folds and controls, which must match."""
        pairs = Pairs(self.splits, self.manifest, {run.seed for run in self.runs})
        refuse(self.folder.splits, pairs.problems(self.shift_column))
        return pairs

    def _cases(self, role: str) -> pd.DataFrame:
        """Each run's own rows, or the study's table's where only that has been kept."""
        path = self.folder.path / cases_name(role)
        collected = dict(iter(read_cases(path).groupby(RUN_COLUMNS))) if path.exists() else {}
        own = {run: self.folder.run(run).cases(role) for run in self.runs}
        tables = [
            read_cases(own[run]) if own[run].exists() else collected[run]
            for run in self.runs
            if own[run].exists() or run in collected
        ]
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=RUN_COLUMNS)


def load_studies(folders: Sequence[Path]) -> list[Study]:
    """Each study under the shortest end of its path that tells it from the others."""
    paths = list(dict.fromkeys(folder.resolve() for folder in folders))
    depth = 1
    while len({path.parts[-depth:] for path in paths}) < len(paths):
        depth += 1
    return [Study(path, "/".join(path.parts[-depth:])) for path in paths]
