"""What a user asks of `medshift run` or `medshift prepare`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from medshift.files import safe_name
from medshift.layout import RunId, StudyFolder
from medshift.study.experiment import Experiment, load_experiment


@dataclass
class Request:
    experiment: str
    data: Path | None = None
    output: Path | None = None
    cache: Path | None = None
    splits: Path | None = None
    assignments: Sequence[str] = ()
    arms: Sequence[str] = ()
    folds: Sequence[str] = ()
    seeds: Sequence[int] = ()
    redo: Sequence[str] = ()
    wandb: str | None = None
    jobs: int = 1
    slurm: Path | None = None
    test: bool = True
    dry_run: bool = False
    prepare_only: bool = False  # fill the cache, and write no study
    set_up_only: bool = False  # also write the study and its runs' configs, for a scheduler to start

    @property
    def demo(self) -> bool:
        return self.data is None

    def redoes(self, run: RunId) -> bool:
        return (
            run.arm in self.redo
            and run.fold in (self.folds or [run.fold])
            and run.seed in (self.seeds or [run.seed])
        )

    def resolved_experiment(self) -> Experiment:
        experiment = load_experiment(self.experiment, self.demo, self.assignments)
        if self.splits:
            experiment.splits = str(self.splits.resolve())
        if self.wandb:
            experiment.wandb["mode"] = self.wandb
        return experiment

    def study(self, experiment: Experiment) -> StudyFolder:
        default = Path("runs", safe_name(experiment.name + "-demo" * self.demo))
        return StudyFolder((self.output or default).resolve())
