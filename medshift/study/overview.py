"""What a study says about itself before it trains."""

import logging
from collections.abc import Sequence

import pandas as pd

from medshift.cohorts.notes import cohort_notes
from medshift.cohorts.splits import ROLES, fold_roles, split_sizes
from medshift.console import print_table
from medshift.errors import counted
from medshift.imaging.cache import free_bytes
from medshift.layout import RunId
from medshift.study.plan import Plan

logger = logging.getLogger(__name__)


def introduce(plan: Plan) -> None:
    if plan.synthetic:
        logger.warning("SYNTHETIC DATA: these results say nothing about real scans.")
    for note in cohort_notes(plan.cohort, plan.splits, plan.experiment.protocols):
        logger.info(note)
    title = f"{plan.experiment.name}: {counted(len(plan.manifest), 'case')}"
    print_table(split_sizes(plan.splits, plan.manifest, plan.experiment.protocols), title)


def list_runs(
    plan: Plan, selected: Sequence[RunId], pending: Sequence[RunId], cache_bytes: int, checkpoint_bytes: int
) -> None:
    rows = [
        {
            "run": run,
            **fold_roles(plan.splits, run.protocol, run.fold, run.seed).value_counts()[ROLES],
            "max epochs": plan.experiment.arm_settings(run.arm)["trainer"]["max_epochs"],
            "state": "to do" if run in pending else "done",
        }
        for run in selected
    ]
    print_table(pd.DataFrame(rows), f"Dry run: {counted(len(selected), 'run')}")
    logger.info(
        f"Disk needed: {cache_bytes / 1e9:.2f} GB of cache in {plan.cache} "
        f"({free_bytes(plan.cache) / 1e9:.0f} GB free), and {checkpoint_bytes / 1e9:.2f} GB of checkpoints."
    )
