"""Runs on this machine, each in a fresh process."""

import logging
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from datetime import timedelta
from pathlib import Path

from rich import progress
from rich.markup import escape

from medshift.console import console
from medshift.layout import RunFolder, RunId, StudyFolder

logger = logging.getLogger(__name__)
_LOG_TAIL_LINES = 8
Environment = Mapping[str, str]


def launch(
    study: StudyFolder, epochs: Mapping[RunId, int], test: bool, environments: Sequence[Environment]
) -> dict[RunId, int]:
    """Complete each run, one at a time in each environment, under one progress bar.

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
    with bar, closing(_polled(study, list(epochs), test, environments)) as polls:  # type: ignore[type-var]
        for run, status in polls:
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


def medshift_command() -> list[str]:
    """`-m` alone would import from the working directory, where a folder of data can shadow a library."""
    imports_from_here = Path.cwd() in [Path(entry).resolve() for entry in sys.path]
    return [sys.executable, *["-P"] * (not imports_from_here), "-m", "medshift"]


def run_command(folder: RunFolder, test: bool) -> list[str]:
    return [*medshift_command(), "complete-run", str(folder.config), *["--no-test"] * (not test)]


def _polled(
    study: StudyFolder, waiting: list[RunId], test: bool, environments: Sequence[Environment]
) -> Iterator[tuple[RunId, int | None]]:
    """Each running run, again and again with None, and at last with its exit status."""
    running: dict[int, tuple[RunId, subprocess.Popen[bytes]]] = {}
    try:
        while waiting or running:
            for slot, environment in enumerate(environments):
                if waiting and slot not in running:
                    running[slot] = waiting[0], _start(study.run(waiting.pop(0)), test, environment)
            time.sleep(0.1)
            for slot, (run, process) in list(running.items()):
                if (status := process.poll()) is not None:
                    _stop(running.pop(slot)[1])
                yield run, status
    finally:
        for _, process in running.values():
            _stop(process)


def _start(folder: RunFolder, test: bool, environment: Environment) -> subprocess.Popen[bytes]:
    """Every rank shares the input pipe, and ends when it closes, even if this process is killed."""
    with folder.log.open("ab") as log:
        command = [*run_command(folder, test), "--while-input-is-open"]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=environment)


def _stop(process: subprocess.Popen[bytes]) -> None:
    with process:
        process.kill()


def _tail(folder: RunFolder) -> str:
    lines = folder.log.read_text("utf-8", errors="replace").splitlines()[-_LOG_TAIL_LINES:]
    return "\n".join([f"The end of {folder.log}:", *lines])


def _clock(seconds: float) -> timedelta:
    return timedelta(seconds=round(seconds))
