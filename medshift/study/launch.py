"""Runs on this machine, each in a fresh process."""

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta

from rich import progress
from rich.markup import escape

from medshift.console import console
from medshift.layout import RunFolder, RunId, StudyFolder
from medshift.study.experiment import Experiment
from medshift.study.forking import Forker, medshift_command
from medshift.study.merge import leaves

logger = logging.getLogger(__name__)
_LOG_TAIL_LINES = 8
_LIBRARIES = {"monai.": "medshift.networks.fast_unet", "medshift.networks.": "timm"}


def launch(
    study: StudyFolder, epochs: Mapping[RunId, int], test: bool, forkers: Sequence[Forker]
) -> dict[RunId, int]:
    """Complete each run, one at a time for each forker, under one progress bar.

    A failure does not stop the rest. Those that failed are returned, with their exit status.
    """
    failed = {}
    done = {run: min(study.run(run).finished_epochs, total) for run, total in epochs.items()}
    bar = progress.Progress(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        "epochs,",
        progress.TimeRemainingColumn(),
        "left",
        console=console,
        transient=True,
        refresh_per_second=1,
        speed_estimate_period=float("inf"),
        disable=not console.is_terminal,
    )
    task = bar.add_task("", total=sum(epochs.values()), completed=sum(done.values()))
    began, done_before = time.monotonic(), sum(done.values())
    names = {run: f"Run {number}/{len(epochs)} {run}" for number, run in enumerate(epochs, start=1)}
    with bar:
        for run, status in _polled(study, list(epochs), test, forkers):
            done[run] = study.run(run).finished_epochs if status is None else epochs[run]
            bar.update(task, description=escape(names[run]), completed=sum(done.values()))
            if status:
                failed[run] = status
                logger.error(f"{names[run]} failed with status {status}. {_tail(study.run(run))}")
            elif status == 0:
                elapsed, gained = time.monotonic() - began, sum(done.values()) - done_before
                left = elapsed * (sum(epochs.values()) - sum(done.values())) / gained if gained else 0
                logger.info(
                    f"{names[run]} is done: {_clock(elapsed)} so far"
                    + f", about {_clock(left)} left" * bool(left)
                )
    return failed


def libraries(experiment: Experiment) -> list[str]:
    """What the experiment's runs spend their time importing. A user's own files are left to each run."""
    settings = [dict(leaves(experiment.arm_settings(arm))) for arm in experiment.arms]
    classes = [str(value) for arm in settings for key, value in arm.items() if key.endswith("class_path")]
    needed = [
        module for start, module in _LIBRARIES.items() if any(name.startswith(start) for name in classes)
    ]
    return ["medshift.training.commands", *needed]


def run_command(folder: RunFolder, test: bool) -> list[str]:
    return [*medshift_command(), *_arguments(folder, test)]


def _arguments(folder: RunFolder, test: bool) -> list[str]:
    return ["complete-run", str(folder.config), *["--no-test"] * (not test)]


def _polled(
    study: StudyFolder, waiting: list[RunId], test: bool, forkers: Sequence[Forker]
) -> Iterator[tuple[RunId, int | None]]:
    """Each running run, again and again with None, and at last with its exit status."""
    running: dict[Forker, RunId] = {}
    while waiting or running:
        for forker in forkers:
            if waiting and forker not in running:
                running[forker] = waiting.pop(0)
                folder = study.run(running[forker])
                folder.log.touch()
                forker.start([*_arguments(folder, test), "--while-input-is-open"], folder.log)
        time.sleep(0.1)
        for forker, run in list(running.items()):
            if (status := forker.poll()) is not None:
                del running[forker]
            yield run, status


def _tail(folder: RunFolder) -> str:
    lines = folder.log.read_text("utf-8", errors="replace").splitlines()[-_LOG_TAIL_LINES:]
    return "\n".join([f"The end of {folder.log}:", *lines])


def _clock(seconds: float) -> timedelta:
    return timedelta(seconds=round(seconds))
