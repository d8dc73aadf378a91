"""`--redo`: an arm's runs are moved aside, into a study of their own that can still be reported."""

import logging
import shutil
from collections.abc import Sequence
from datetime import datetime

from medshift.cohorts.left_out import list_beside
from medshift.cohorts.manifest import read_manifest, write_manifest
from medshift.errors import InputError, counted, some
from medshift.layout import RunId, StudyFolder
from medshift.locks import is_held
from medshift.yamlfiles import read_yaml, write_yaml

logger = logging.getLogger(__name__)


def set_aside(study: StudyFolder, runs: Sequence[RunId]) -> None:
    if not runs:
        return
    if busy := [run for run in runs if is_held(study.run(run).path)]:
        raise InputError(f"{some(busy, 4)} is still running. Stop it before --redo.")
    aside = StudyFolder(study.path / "set-aside" / f"{datetime.now():%Y-%m-%d-%H%M%S}")
    description = read_yaml(study.description)
    write_yaml({**description, "runs": [run._asdict() for run in runs]}, aside.description)
    for path in filter(lambda path: path.exists(), [study.splits, list_beside(study.manifest)]):
        shutil.copy(path, aside.path)
    write_manifest(read_manifest(study.manifest), aside.manifest)  # its relative paths would break in a copy
    for name in ("report.html", "tables", "figures"):  # they show these runs' results
        if (study.path / name).exists():
            (study.path / name).rename(aside.path / name)
    for run in runs:
        aside.run(run).path.parent.mkdir(parents=True, exist_ok=True)
        study.run(run).path.rename(aside.run(run).path)
    logger.info(f"Moved {counted(len(runs), 'old run')} ({some(runs, 4)}) to {aside.path}")
