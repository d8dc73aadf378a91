"""A study before it touches the disk: its cases, splits and runs, and each run's config."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from medshift.cohorts.controls import Pairs
from medshift.cohorts.datasets import load_cohort
from medshift.cohorts.groups import JOINED, join_identical
from medshift.cohorts.manifest import Cohort, is_synthetic, merge_centers, read_manifest, write_cohort
from medshift.cohorts.shift import SHIFT, with_controls
from medshift.cohorts.splits import held_out_column, make_splits, read_splits, result_marks
from medshift.files import portable_path
from medshift.imaging.cache import ArrayCache
from medshift.imaging.cases import SLIDE, find_identical
from medshift.layout import FORMAT_VERSION, RunId, StudyFolder
from medshift.options import choose
from medshift.study.experiment import Experiment
from medshift.tables import write_table
from medshift.yamlfiles import write_yaml


@dataclass
class Plan:
    experiment: Experiment
    manifest: pd.DataFrame
    left_out: pd.DataFrame
    seeds: list[int]
    cache: Path

    @classmethod
    def make(
        cls,
        experiment: Experiment,
        data: Path,
        cache: Path,
        extra_seeds: Sequence[int] = (),
        dry_run: bool = False,
    ) -> "Plan":
        cohort = load_cohort(data, experiment.dataset, experiment.dataset_options)
        if SLIDE in cohort.manifest:
            from medshift.imaging.tiling import tiled  # only slides need libvips

            cohort = tiled(cohort, cache, experiment.tiling, write=not dry_run)
        manifest = merge_centers(cohort.manifest, experiment.merge_centers)
        return cls(
            experiment, manifest, cohort.left_out, sorted({*experiment.seeds, *extra_seeds}), cache.resolve()
        )

    def joined_by_pixels(self, cached: bool = True) -> "Plan":
        """This plan, or a new one if decoding shows that different patients share an image."""
        cache = ArrayCache(self.cache) if cached else None
        joined = join_identical(self.manifest, find_identical(self.manifest, cache))
        return self if joined is self.manifest else replace(self, manifest=joined)

    def joined_as_in(self, study: StudyFolder) -> "Plan":
        """With the patients joined that the study found before, so that a rerun need decode nothing."""
        saved = read_manifest(study.manifest).set_index("case_id")
        if JOINED not in saved:
            return self
        joined = self.manifest["case_id"].map(saved[JOINED]).fillna("")
        return replace(self, manifest=self.manifest.assign(**{JOINED: joined}))

    @cached_property
    def splits(self) -> pd.DataFrame:
        if self.experiment.splits is None:
            return make_splits(self.manifest, self.experiment.protocols, self.seeds)
        return read_splits(Path(self.experiment.splits), self.manifest, self.experiment.protocols)

    @cached_property
    def control_problems(self) -> list[str]:
        """What keeps the controls in a user's splits from giving a shift penalty."""
        if self.experiment.splits is None or SHIFT not in self.experiment.protocols:
            return []
        by = held_out_column(SHIFT, self.experiment.protocols[SHIFT])
        return Pairs(self.splits, self.manifest, self.seeds).problems(by)

    @property
    def cohort(self) -> Cohort:
        return Cohort(self.manifest, self.left_out)

    @property
    def synthetic(self) -> bool:
        return is_synthetic(self.manifest)

    @cached_property
    def runs(self) -> list[RunId]:
        """Arms change fastest, so that an unfinished study already has pairs to compare."""
        return [
            RunId(protocol, arm, fold, seed)
            for seed in self.seeds
            for protocol in with_controls(self.experiment.protocols)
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
        write_cohort(self.cohort, study.manifest)
        write_table(self.splits, study.splits)

    def write_description(self, study: StudyFolder, cohort: str, demo: bool) -> None:
        description = {
            "format_version": FORMAT_VERSION,
            "synthetic": self.synthetic,
            "demo": demo,
            "leaky": any("leaky" in result_marks(self.manifest, name) for name in self.experiment.protocols),
            "cohort": cohort,
            "experiment": self.experiment.model_dump(),
            "runs": [run._asdict() for run in self.runs],
        }
        write_yaml(description, study.description)
