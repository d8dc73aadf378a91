"""`medshift run` and `medshift prepare`."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import filelock
import pandas as pd

from medshift.cohorts.notes import cohort_notes
from medshift.cohorts.splits import fold_roles, split_sizes
from medshift.console import print_table
from medshift.errors import InputError, counted, some
from medshift.files import safe_name
from medshift.imaging.cache import free_bytes
from medshift.imaging.cases import SLIDE
from medshift.layout import RunId, StudyFolder
from medshift.phantoms import write_phantom
from medshift.report import write_report
from medshift.study.experiment import Experiment, load_experiment
from medshift.study.launch import launch
from medshift.study.merge import leaves
from medshift.study.plan import Plan
from medshift.yamlfiles import write_yaml

logger = logging.getLogger(__name__)


@dataclass
class Request:
    """The arguments of `medshift run`."""

    experiment: str
    data: Path | None = None
    output: Path | None = None
    cache: Path | None = None
    splits: Path | None = None
    assignments: Sequence[str] = ()
    arms: Sequence[str] = ()
    folds: Sequence[str] = ()
    seeds: Sequence[int] = ()
    wandb: str | None = None
    test: bool = True
    dry_run: bool = False
    prepare_only: bool = False


def run_study(request: Request) -> list[RunId]:
    """Do what the request asks, and return the runs that failed."""
    demo = request.data is None
    experiment = _experiment(request)
    study = StudyFolder(
        (request.output or Path("runs", safe_name(experiment.name + "-demo" * demo))).resolve()
    )
    with ExitStack() as stack:
        if not (request.dry_run or request.prepare_only):
            stack.enter_context(_owning(study))
        earlier = study.describe()["runs"] if study.description.exists() and not request.prepare_only else []
        started = [run for run in earlier if study.run(run).started]
        data = request.data or stack.enter_context(_demo_cohort(experiment, request, study))
        seeds = [*request.seeds, *(run.seed for run in started)]
        plan = Plan.make(experiment, data, request.cache or study.path / "cache", seeds, request.dry_run)
        plan = plan.joined_as_in(study) if started and study.manifest.exists() else plan
        selected = plan.select(request.arms, request.folds, request.seeds)
        _introduce(plan)
        if SLIDE in plan.manifest:
            logger.info(
                f"Dry run: {counted(len(selected), 'run')}. Sizes count slides, which are not tiled yet."
            )
            return []

        from medshift.study.preflight import preflight  # Lightning and MONAI take seconds to import

        checked = stack.enter_context(preflight(plan, selected))
        checked.check_against(study, started)
        role = "test" if request.test else "val"
        pending = [run for run in selected if not study.run(run).cases(role).exists()]
        if request.dry_run:
            checkpoints = sum(checked.checkpoint_bytes(run) for run in pending if run not in started)
            _list_runs(plan, selected, pending, checked.cache_bytes, checkpoints)
            return []
        if pending or request.prepare_only:
            logger.info(f"Cache: {checked.cache_bytes / 1e9:.2f} GB to add to {plan.cache}")
            checked.fill_cache()
            if (joined := plan.joined_by_pixels()) is not plan:
                _introduce(plan := joined)
                checked = stack.enter_context(
                    preflight(plan, plan.select(request.arms, request.folds, request.seeds))
                )
                checked.check_against(study, started)
                pending = [run for run in pending if run in plan.runs]
        if request.prepare_only:
            checked.fill_for_models()
            return []

        for table in study.results:  # rebuilt from the runs, so a deleted run leaves no rows behind
            table.unlink(missing_ok=True)
        plan.write_tables(study)
        plan.write_description(study, checked.cohort, demo)
        for run in {*pending, *started}:
            write_yaml(plan.config(run, study), study.run(run).config)
        logger.info(f"{counted(len(pending), 'run')} to do, {len(selected) - len(pending)} already done.")
        failed = launch(study, {run: checked.epochs(run) for run in pending}, request.test)
        if any(study.run(run).cases("val").exists() for run in plan.runs):
            write_report([study.path], test=request.test)
        if failed:
            logger.error(f"Failed: {some(failed)}. The same command tries them again.")
        return failed


def _experiment(request: Request) -> Experiment:
    experiment = load_experiment(request.experiment, request.data is None, request.assignments)
    if request.splits:
        experiment.splits = str(request.splits.resolve())
    if request.wandb:
        experiment.wandb["mode"] = request.wandb
    return experiment


@contextmanager
def _owning(study: StudyFolder) -> Iterator[None]:
    """Hold the folder against other commands, and refuse one whose files are not a study's."""
    lock = study.path / ".lock"
    if not (study.description.exists() or lock.exists()):
        tables = [study.manifest, study.splits, *study.results]
        if taken := [path.name for path in tables if path.exists()]:
            raise InputError(
                f"{study.path} holds {some(taken)}, which a study would replace. Give another --output."
            )
    study.path.mkdir(parents=True, exist_ok=True)
    try:
        with filelock.FileLock(lock, timeout=0):
            yield
    except filelock.Timeout:
        raise InputError(
            f"Another command is working in {study.path}. Wait for it, or give another --output."
        ) from None


@contextmanager
def _demo_cohort(experiment: Experiment, request: Request, study: StudyFolder) -> Iterator[Path]:
    if experiment.dataset is None:
        raise InputError(f"The experiment {experiment.name} names no dataset to imitate. Give --data.")
    full_size = dict(leaves(load_experiment(request.experiment, False, request.assignments).model_dump()))
    shrunk = [
        f"{key}={value}" for key, value in leaves(experiment.model_dump()) if full_size.get(key) != value
    ]
    logger.warning(f"No --data, so this is a small demo. It changes {some(shrunk, 20) or 'no setting'}.")
    with tempfile.TemporaryDirectory(prefix="medshift-") as scratch:
        folder = (Path(scratch) if request.dry_run else study.path) / "phantom"
        if not folder.exists():
            write_phantom(experiment.phantom or experiment.dataset, folder)
        yield folder


def _introduce(plan: Plan) -> None:
    if plan.synthetic:
        logger.warning("SYNTHETIC DATA: these results say nothing about real scans.")
    for note in cohort_notes(plan.cohort, plan.splits, plan.experiment.protocols):
        logger.info(note)
    print_table(
        split_sizes(plan.splits, plan.manifest),
        f"{plan.experiment.name}: {counted(len(plan.manifest), 'case')}",
    )


def _list_runs(
    plan: Plan, selected: Sequence[RunId], pending: Sequence[RunId], cache_bytes: int, checkpoint_bytes: int
) -> None:
    rows = [
        {
            "run": run,
            **fold_roles(plan.splits, run.protocol, run.fold, run.seed).value_counts()[
                ["train", "val", "test"]
            ],
            "epochs": plan.experiment.arm_settings(run.arm)["trainer"]["max_epochs"],
            "state": "to do" if run in pending else "done",
        }
        for run in selected
    ]
    print_table(pd.DataFrame(rows), f"Dry run: {counted(len(selected), 'run')}")
    logger.info(
        f"Disk needed: {cache_bytes / 1e9:.2f} GB of cache in {plan.cache} "
        f"({free_bytes(plan.cache) / 1e9:.0f} GB free), and {checkpoint_bytes / 1e9:.2f} GB of checkpoints."
    )
