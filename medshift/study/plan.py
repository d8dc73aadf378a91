"""A study before it touches the disk: its cases, splits and runs, and each run's config."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from medshift.cohorts.datasets import load_cohort
from medshift.cohorts.manifest import is_synthetic, merge_centers, write_manifest
from medshift.cohorts.splits import make_splits, read_splits
from medshift.files import portable_path
from medshift.layout import FORMAT_VERSION, RunId, StudyFolder
from medshift.options import choose
from medshift.study.experiment import Experiment
from medshift.tables import write_table
from medshift.yamlfiles import write_yaml


@dataclass
class Plan:
    experiment: Experiment
    manifest: pd.DataFrame
    splits: pd.DataFrame
    seeds: list[int]
    cache: Path

    @classmethod
    def make(cls, experiment: Experiment, data: Path, cache: Path, extra_seeds: Sequence[int] = ()) -> "Plan":
        cohort = load_cohort(data, experiment.dataset, experiment.dataset_options)
        manifest = merge_centers(cohort, experiment.merge_centers)
        if experiment.splits is None:
            splits = make_splits(manifest, experiment.protocols)
        else:
            splits = read_splits(Path(experiment.splits), manifest, experiment.protocols)
        return cls(experiment, manifest, splits, sorted({*experiment.seeds, *extra_seeds}), cache.resolve())

    @property
    def synthetic(self) -> bool:
        return is_synthetic(self.manifest)

    @property
    def runs(self) -> list[RunId]:
        """Arms change fastest, so that an unfinished study already has pairs to compare."""
        return [
            RunId(protocol, arm, fold, seed)
            for seed in self.seeds
            for protocol in self.experiment.protocols
            for fold in self.splits["fold"][self.splits["protocol"] == protocol].unique()
            for arm in self.experiment.arms
        ]

    def select(self, arms: Sequence[str], folds: Sequence[str], seeds: Sequence[int]) -> list[RunId]:
        """The runs with these arms, folds and seeds. Naming none means all of the experiment's."""
        runs = [run for run in self.runs if run.seed in (seeds or self.experiment.seeds)]
        for kind, names in {"arm": arms, "fold": folds}.items():
            for name in names:
                choose({getattr(run, kind): None for run in self.runs}, name, kind)
            runs = [run for run in runs if not names or getattr(run, kind) in names]
        return runs

    def config(self, run: RunId, study: StudyFolder, relative: bool = True) -> dict[str, Any]:
        """The run's LightningCLI config. Paths inside the study are relative to it, so the study can move."""
        config = self.experiment.arm_config(run.arm)
        paths = {"manifest": study.manifest, "splits": study.splits, "cache_dir": self.cache}
        config["data"]["init_args"] = {
            **{
                name: portable_path(path, study.run(run).path, study.path) if relative else str(path)
                for name, path in paths.items()
            },
            "protocol": run.protocol,
            "fold": run.fold,
            **config["data"]["init_args"],
        }
        wandb = {"group": self.experiment.name, **self.experiment.wandb}
        return {"seed_everything": run.seed, "arm": run.arm, **config, "wandb": wandb}

    def write_tables(self, study: StudyFolder) -> None:
        write_manifest(self.manifest, study.manifest)
        write_table(self.splits, study.splits)

    def write_description(self, study: StudyFolder, cohort: str, demo: bool) -> None:
        description = {
            "format_version": FORMAT_VERSION,
            "synthetic": self.synthetic,
            "demo": demo,
            "leaky": False,  # no splits with a patient on two sides pass the checks
            "cohort": cohort,
            "experiment": self.experiment.model_dump(),
            "runs": [run._asdict() for run in self.runs],
        }
        write_yaml(description, study.description)
