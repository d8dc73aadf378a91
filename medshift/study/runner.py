"""`medshift run` and `medshift prepare`."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from medshift.cohorts.shift import CONTROLS
from medshift.errors import BAD_INPUT_STATUS, InputError, counted, refuse, some
from medshift.imaging.cases import SLIDE
from medshift.layout import RunId, StudyFolder
from medshift.locks import LOCK, holding
from medshift.options import choose
from medshift.phantoms import write_phantom
from medshift.report import write_report
from medshift.report.wandb_summary import log_summary
from medshift.startup import importing
from medshift.study import slurm
from medshift.study.devices import job_environments
from medshift.study.experiment import Experiment, load_experiment
from medshift.study.forking import Forker
from medshift.study.launch import launch, libraries
from medshift.study.merge import leaves
from medshift.study.overview import introduce, list_runs
from medshift.study.plan import Plan
from medshift.study.redo import set_aside
from medshift.study.request import Request
from medshift.yamlfiles import write_yaml

logger = logging.getLogger(__name__)
_SUBMITTING_SECONDS = 300  # a cache job can start while the command that submitted it still holds the folder


def run_study(request: Request) -> int:
    """Do what the request asks, and return the exit status."""
    if request.jobs < 1 or (request.jobs > 1 and request.slurm):
        raise InputError(
            "--jobs must be 1 or more, and is not for --slurm, whose file says how many run at once."
        )
    experiment = request.resolved_experiment()
    study = request.study(experiment)
    cluster = slurm.read_options(request.slurm) if request.slurm else None
    if not (request.dry_run or request.prepare_only or request.set_up_only) and slurm.may_have_jobs(study):
        slurm.refuse_if_queued(study)
    with ExitStack() as stack:
        if not (request.dry_run or request.prepare_only):
            stack.enter_context(_owning(study, _SUBMITTING_SECONDS if request.set_up_only else 2))
        earlier = study.describe()["runs"] if study.description.exists() and not request.prepare_only else []
        for arm in request.redo:
            choose(dict.fromkeys([*experiment.arms, *(run.arm for run in earlier)]), arm, "arm")
        redone = [run for run in earlier if request.redoes(run) and study.run(run).started]
        started = [run for run in earlier if run not in redone and study.run(run).started]
        data = request.data or stack.enter_context(_demo_cohort(experiment, request, study))
        plan = _plan(request, experiment, data, study, started)
        selected = plan.select(request.arms, request.folds, request.seeds)
        introduce(plan)
        if SLIDE in plan.manifest:
            logger.info(
                f"Dry run: {counted(len(selected), 'run')}. Sizes count slides, which are not tiled yet."
            )
            return 0

        role = "test" if request.test else "val"
        pending = [run for run in selected if run in redone or not study.run(run).cases(role).exists()]
        here = pending and not (request.dry_run or request.prepare_only or request.set_up_only or cluster)
        forkers = stack.enter_context(ExitStack())

        def started_in(environments: Sequence[dict[str, str]]) -> list[Forker]:
            return [
                forkers.enter_context(closing(Forker(env, libraries(experiment)))) for env in environments
            ]

        # A single job's environment is known already, so its imports can run beside this process's own.
        early = started_in(job_environments(1, 1, 0)) if here and request.jobs == 1 else []
        with importing():  # late, as it takes seconds
            from medshift.study.preflight import preflight

        checked = stack.enter_context(preflight(plan, selected))
        checked.check_against(study, started)
        if request.dry_run:
            checkpoints = sum(checked.checkpoint_bytes(run) for run in pending if run not in started)
            list_runs(plan, selected, pending, checked.cache_bytes, checkpoints)
            return 0
        if cluster and pending:
            set_up = partial(run_study, replace(request, slurm=None, set_up_only=True))
            slurm.submit(cluster, set_up, study, {run: checked.ranks(run) for run in pending}, request.test)
            return 0
        environments = checked.job_environments(pending, request.jobs) if here else []
        jobs = early or started_in(environments)
        if pending or request.prepare_only:
            logger.info(f"Cache: {checked.cache_bytes / 1e9:.2f} GB to add to {plan.cache}")
            checked.fill_cache()
            if (joined := plan.joined_by_pixels()) is not plan:
                refuse(experiment.splits, joined.control_problems)
                introduce(plan := joined)
                pending = [run for run in pending if run in plan.runs]
                checked = stack.enter_context(preflight(plan, pending))
                checked.check_against(study, started)
        if request.prepare_only:
            checked.fill_for_models()
            return 0

        _forget_results(study)
        set_aside(study, redone)
        plan.write_tables(study)
        plan.write_description(study, checked.cohort, request.demo)
        for run in {*pending, *started}:
            write_yaml(plan.config(run, study), study.run(run).config)
        checked.promise(study, [run for run in pending if run not in started])
        logger.info(f"{counted(len(pending), 'run')} to do, {len(selected) - len(pending)} already done.")
        if request.set_up_only:
            return 0
        failed = launch(study, {run: checked.epochs(run) for run in pending}, request.test, jobs)
        forkers.close()
        _publish(study, request.test)
        if failed:
            logger.error(
                f"Failed: {some(failed)}. The same command{' without --redo' * bool(redone)} retries them."
            )
        return BAD_INPUT_STATUS if BAD_INPUT_STATUS in failed.values() else int(bool(failed))


def finish_study(path: Path, test: bool) -> int:
    """What follows a scheduler's runs. The exit status is 1 if one that was set up is not done."""
    study = StudyFolder(path.resolve())
    with holding(study.path, _SUBMITTING_SECONDS):
        _publish(study, test)
    folders = [study.run(run) for run in study.describe()["runs"]]
    return int(
        any(run.config.exists() and not run.cases("test" if test else "val").exists() for run in folders)
    )


def _forget_results(study: StudyFolder) -> None:
    """They are rebuilt from the runs, so a run that is gone leaves no rows behind."""
    for table in study.results:
        table.unlink(missing_ok=True)


def _publish(study: StudyFolder, test: bool) -> None:
    _forget_results(study)
    reported = [run for run in study.describe()["runs"] if run.protocol not in CONTROLS]
    if any(study.run(run).cases("val").exists() for run in reported):
        write_report([study.path], test=test)
        log_summary(study.path)


def _plan(
    request: Request, experiment: Experiment, data: Path, study: StudyFolder, started: Sequence[RunId]
) -> Plan:
    seeds = [*request.seeds, *(run.seed for run in started)]
    plan = Plan.make(experiment, data, request.cache or study.path / "cache", seeds, request.dry_run)
    plan = plan.joined_as_in(study) if started and study.manifest.exists() else plan
    if plan.control_problems and SLIDE not in plan.manifest:
        # Patients with identical pixels count as one, so sizes that differ now may yet match.
        plan = plan.joined_by_pixels(cached=not request.dry_run)
    refuse(experiment.splits, plan.control_problems)
    return plan


@contextmanager
def _owning(study: StudyFolder, patience: float) -> Iterator[None]:
    """Hold the folder against other commands, and refuse one whose files are not a study's."""
    if not (study.description.exists() or (study.path / LOCK).exists()):
        tables = [study.manifest, study.splits, *study.results]
        if taken := [path.name for path in tables if path.exists()]:
            raise InputError(
                f"{study.path} holds {some(taken)}, which a study would replace. Give another --output."
            )
    with holding(study.path, patience):
        yield


@contextmanager
def _demo_cohort(experiment: Experiment, request: Request, study: StudyFolder) -> Iterator[Path]:
    if experiment.dataset is None:
        raise InputError(f"The experiment {experiment.name} names no dataset to imitate. Give --data.")
    full_size = dict(leaves(load_experiment(request.experiment, False, request.assignments).model_dump()))
    shrunk = [
        f"{key}={value}"
        for key, value in leaves(load_experiment(request.experiment, True, request.assignments).model_dump())
        if full_size.get(key) != value
    ]
    logger.warning(f"No --data, so this is a small demo. It changes {some(shrunk, 20) or 'no setting'}.")
    with tempfile.TemporaryDirectory(prefix="medshift-") as scratch:
        folder = (Path(scratch) if request.dry_run else study.path) / "phantom"
        if not folder.exists():
            write_phantom(experiment.phantom or experiment.dataset, folder)
        yield folder
