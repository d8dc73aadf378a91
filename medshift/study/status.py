"""`medshift status`: each run's state, from its files alone."""

import logging
from collections import Counter
from pathlib import Path

import pandas as pd

from medshift.console import print_table
from medshift.layout import RunFolder, StudyFolder
from medshift.locks import is_held

logger = logging.getLogger(__name__)


def run_state(folder: RunFolder) -> str:
    if folder.cases("test").exists():
        return "done"
    if is_held(folder.path):
        return "running"
    if folder.failure.exists():
        return "failed"
    if folder.cases("val").exists():
        return "not tested"
    return "interrupted" if folder.started else "not started"


def show_status(path: Path) -> None:
    study = StudyFolder(path)
    if study.jobs.is_dir() and not study.description.exists():
        logger.info(
            f"{path} was submitted, and its cache job has not finished. Its output is in {study.jobs}."
        )
        return
    description = study.describe()
    states = {run: run_state(study.run(run)) for run in description["runs"]}
    rows = [
        {"run": run, "state": state, "epochs": study.run(run).finished_epochs}
        for run, state in states.items()
    ]
    counts = ", ".join(f"{count} {state}" for state, count in Counter(states.values()).items())
    marks = [mark.upper() for mark in ("synthetic", "leaky") if description[mark]]
    print_table(pd.DataFrame(rows), " | ".join([f"{path}: {counts}", *marks]))
    for run, state in states.items():
        if state == "failed":
            logger.error(
                f"{run}: {study.run(run).failure.read_text('utf-8').strip()} See {study.run(run).log}"
            )
