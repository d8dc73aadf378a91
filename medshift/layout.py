"""Where a study and its runs keep their files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from medshift.errors import InputError
from medshift.files import safe_name
from medshift.yamlfiles import read_yaml

FORMAT_VERSION = 1
SUMMARY = "summary.csv"
DIFFERENCES = "differences.csv"
PENALTY = "shift_penalty.csv"


class RunId(NamedTuple):
    protocol: str
    arm: str
    fold: str
    seed: int

    @property
    def parts(self) -> tuple[str, str, str, str]:
        return self.protocol, self.arm, self.fold, f"seed{self.seed}"

    def __str__(self) -> str:
        return "/".join(self.parts)


class RunFolder:
    """One trained model and its results. The run is done when `cases("test")` exists."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.record = path / "run.yaml"
        self.log = path / "log.txt"
        self.failure = path / "failed.txt"
        self.history = path / "history.csv"
        self.best = path / "checkpoints" / "best.ckpt"
        self.last = path / "checkpoints" / "last.ckpt"
        self.predictions = path / "predictions"
        self.scores = path / "predictions.csv"

    @property
    def started(self) -> bool:
        """Whether the folder holds anything that training made, and that other settings must not replace."""
        return any(path.exists() for path in (self.best, self.last, self.cases("val"), self.cases("test")))

    @property
    def trained(self) -> bool:
        return self.best.exists() and read_yaml(self.record).get("trained", False)

    @property
    def finished_epochs(self) -> int:
        return self.history.read_bytes().count(b"\n") - 1 if self.history.exists() else 0

    def cases(self, role: str) -> Path:
        return self.path / cases_name(role)

    def prediction(self, case_id: str) -> Path:
        return self.predictions / f"{safe_name(case_id)}.nii.gz"


@dataclass(frozen=True)
class StudyFolder:
    path: Path

    @property
    def description(self) -> Path:
        return self.path / "study.yaml"

    @property
    def manifest(self) -> Path:
        return self.path / "manifest.csv"

    @property
    def splits(self) -> Path:
        return self.path / "splits.csv"

    @property
    def jobs(self) -> Path:
        return self.path / "slurm"

    @property
    def results(self) -> list[Path]:
        names = (cases_name("test"), cases_name("val"), SUMMARY, DIFFERENCES, PENALTY)
        return [self.path / name for name in names]

    def run(self, run: RunId) -> RunFolder:
        return RunFolder(self.path.joinpath(*map(safe_name, run.parts)))

    def describe(self) -> dict[str, Any]:
        """The contents of study.yaml, with `runs` as `RunId`s."""
        if not self.description.is_file():
            raise InputError(f"{self.path} has no study.yaml. Give a folder that `medshift run` wrote.")
        description = read_yaml(self.description)
        if (version := description.get("format_version")) != FORMAT_VERSION:
            raise InputError(
                f"{self.description} has format version {version}, and this medshift reads "
                f"{FORMAT_VERSION}. Upgrade medshift."
            )
        return {**description, "runs": [RunId(**run) for run in description["runs"]]}


def cases_name(role: str) -> str:
    return {"test": "cases.csv", "val": "val_cases.csv"}[role]
