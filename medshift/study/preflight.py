"""Everything that can be found wrong with a study before any of it trains."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch

from medshift.cohorts.splits import fold_roles
from medshift.errors import InputError, refuse, some
from medshift.files import digest
from medshift.imaging.cache import require_space
from medshift.layout import RunId, StudyFolder
from medshift.study.devices import Ranks, job_environments
from medshift.study.plan import Plan
from medshift.training.parser import RunParser, changed_settings
from medshift.yamlfiles import read_yaml, write_yaml

# best.ckpt and last.ckpt each hold the weights and Adam's two moments.
_WEIGHT_COPIES = 6
_OTHER_OUTPUT = (
    "Restore what the runs were made with, set them aside with --redo ARM, or give another --output."
)


class Preflight:
    """The selected runs' data and models, built against a scratch copy of the study's tables."""

    def __init__(self, plan: Plan, selected: Sequence[RunId], scratch: StudyFolder) -> None:
        self.plan, self.selected, self._scratch = plan, selected, scratch
        plan.write_tables(scratch)
        roles = {run: fold_roles(plan.splits, run.protocol, run.fold, run.seed) for run in selected}
        self.arms = {arm: self._parse(run) for arm, run in {run.arm: run for run in selected}.items()}
        self.missing: dict[str, int] = {}
        for arm, parsed in self.arms.items():
            with _naming(f"Arm {arm}"):
                parsed.datamodule.require_labels()
                parsed.try_step()
                self.missing |= parsed.datamodule.missing_from_cache(list(plan.manifest.index))
                if (parsed.config.trainer.max_epochs or 0) < 1:
                    raise InputError("trainer.max_epochs must be set, to 1 or more.")
        for run in selected:
            with _naming(f"Run {run}"):
                parsed = self.arms[run.arm]
                parsed.model.check_fold(parsed.datamodule, plan.manifest["case_id"].map(roles[run]))

    @property
    def cache_bytes(self) -> int:
        return sum(self.missing.values())

    @property
    def cohort(self) -> str:
        """Equal for studies of the same cases and labels, whose results can be compared."""
        fingerprints = next(iter(self.arms.values())).datamodule.fingerprints
        return digest(fingerprints["cases"], fingerprints["labels"])

    def epochs(self, run: RunId) -> int:
        return self.arms[run.arm].config.trainer.max_epochs

    def promise(self, study: StudyFolder, runs: Sequence[RunId]) -> None:
        """Record the data and code that these runs must find, however much later they start."""
        shared = ("source.", "cohort.cases", "cohort.images", "cohort.labels")
        hashes = {
            arm: {key: value for key, value in parsed.settings().items() if key.startswith(shared)}
            for arm, parsed in self.arms.items()
        }
        for run in runs:
            write_yaml({"trained": False, "settings": hashes[run.arm]}, study.run(run).record)

    def ranks(self, run: RunId) -> Ranks:
        trainer = self.arms[run.arm].config.trainer
        if (
            not (isinstance(trainer.devices, int) or str(trainer.devices).isdigit())
            or int(trainer.devices) < 1
        ):
            raise InputError(f"--jobs and --slurm need trainer.devices as a count, not {trainer.devices}.")
        return Ranks(trainer.num_nodes, int(trainer.devices))

    def job_environments(self, runs: Sequence[RunId], jobs: int) -> list[dict[str, str]]:
        trainers = [self.arms[run.arm].config.trainer for run in runs]
        if any(trainer.num_nodes > 1 for trainer in trainers):
            raise InputError("A run on several nodes needs --slurm, which starts its processes on each.")
        if (jobs := min(jobs, len(runs))) == 1:
            return job_environments(1, 1, 0)
        gpus = torch.cuda.device_count() * any(trainer.accelerator != "cpu" for trainer in trainers)
        return job_environments(jobs, max(self.ranks(run).devices for run in runs), gpus)

    def checkpoint_bytes(self, run: RunId) -> int:
        return _WEIGHT_COPIES * sum(weight.nbytes for weight in self.arms[run.arm].model.parameters())

    def fill_cache(self) -> None:
        """Decode every case, which also finds the files that are damaged past their header."""
        require_space(self.plan.cache, self.cache_bytes)
        for parsed in self.arms.values() if self.missing else ():
            parsed.datamodule.fill_cache(list(self.plan.manifest.index))

    def fill_for_models(self) -> None:
        for parsed in self.arms.values():
            parsed.datamodule.fill_for_model(list(self.plan.manifest.index))

    def check_against(self, study: StudyFolder, started: Sequence[RunId]) -> None:
        """Refuse to mix these settings with the results that the folder already holds."""
        if foreign := [run for run in started if run not in self.plan.runs]:
            raise InputError(
                f"{study.path} holds runs that this study lacks: {some(foreign, 4)}. {_OTHER_OUTPUT}"
            )
        affected: dict[str, list[RunId]] = {}
        for run in started:
            recorded = read_yaml(study.run(run).record)["settings"]
            for key, (old, new) in changed_settings(recorded, self._parse(run).settings()).items():
                group, _, part = key.partition(".")
                hashed = {"cohort": f"the cohort's {part} changed", "source": f"the file of {part} changed"}
                change = hashed.get(group, f"{key} was {old} and is now {new}")
                affected.setdefault(change, []).append(run)
        refuse(
            f"Reusing {study.path}",
            [f"{change} since {some(runs, 2)} ran. {_OTHER_OUTPUT}" for change, runs in affected.items()],
        )

    def _parse(self, run: RunId) -> RunParser:
        with _naming(f"Arm {run.arm}"):
            return RunParser(self.plan.config(run, self._scratch, relative=False))


@contextmanager
def preflight(plan: Plan, selected: Sequence[RunId]) -> Iterator[Preflight]:
    with tempfile.TemporaryDirectory(prefix="medshift-") as scratch:
        yield Preflight(plan, selected, StudyFolder(Path(scratch).resolve()))


@contextmanager
def _naming(subject: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from None
