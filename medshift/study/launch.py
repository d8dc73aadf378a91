"""Runs, one after another, each in a fresh process."""

import logging
import subprocess
import sys
import time
from collections.abc import Mapping
from datetime import timedelta

from rich import progress
from rich.markup import escape

from medshift.console import console
from medshift.errors import BAD_INPUT_STATUS, InputError
from medshift.layout import RunFolder, RunId, StudyFolder

logger = logging.getLogger(__name__)
_LOG_TAIL_LINES = 8


def launch(study: StudyFolder, epochs: Mapping[RunId, int], test: bool) -> list[RunId]:
    """Complete each run, under one progress bar. A failure does not stop the rest; those are returned."""
    failed = []
    done = {run: min(_finished_epochs(study.run(run)), total) for run, total in epochs.items()}
    with progress.Progress(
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
    ) as bar:
        task = bar.add_task("", total=sum(epochs.values()), completed=sum(done.values()))
        began, done_before = time.monotonic(), sum(done.values())
        for number, run in enumerate(epochs, start=1):
            folder, name = study.run(run), f"Run {number}/{len(epochs)} {run}"
            with _start(folder, test) as process:
                try:
                    while process.poll() is None:
                        done[run] = _finished_epochs(folder)
                        bar.update(task, description=escape(name), completed=sum(done.values()))
                        time.sleep(0.25)
                finally:
                    process.kill()
            done[run] = epochs[run]
            if process.returncode == BAD_INPUT_STATUS:
                raise InputError(f"{run} stopped. {_tail(folder)}")
            if process.returncode:
                failed.append(run)
                logger.error(f"{name} failed with status {process.returncode}. {_tail(folder)}")
                continue
            elapsed, gained = time.monotonic() - began, sum(done.values()) - done_before
            left = elapsed * (sum(epochs.values()) - sum(done.values())) / gained if gained else 0
            logger.info(
                f"{name} is done: {_clock(elapsed)} so far" + f", about {_clock(left)} left" * bool(left)
            )
    return failed


def _start(folder: RunFolder, test: bool) -> subprocess.Popen[bytes]:
    command = [
        sys.executable,
        "-m",
        "medshift",
        "complete-run",
        str(folder.config),
        *["--no-test"] * (not test),
    ]
    with folder.log.open("ab") as log:
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=subprocess.STDOUT)


def _finished_epochs(folder: RunFolder) -> int:
    return folder.history.read_bytes().count(b"\n") - 1 if folder.history.exists() else 0


def _tail(folder: RunFolder) -> str:
    lines = folder.log.read_text("utf-8", errors="replace").splitlines()[-_LOG_TAIL_LINES:]
    return "\n".join([f"The end of {folder.log}:", *lines])


def _clock(seconds: float) -> timedelta:
    return timedelta(seconds=round(seconds))
