"""A study's saved wandb workspace, built from its experiment."""

import logging
import os
import pkgutil
from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd

from medshift.cohorts.shift import SHIFT
from medshift.cohorts.splits import held_out_column
from medshift.console import print_table
from medshift.errors import InputError
from medshift.files import digest
from medshift.metrics.measures import MEASURES
from medshift.study.experiment import Experiment, load_experiment
from medshift.tracking import (
    BAR_FIELDS,
    CURVE,
    DIFFERENCES_TABLE,
    EPOCH,
    HEADLINES,
    PENALTY_TABLE,
    SUMMARY_TABLE,
    chart_key,
    log_in,
    study_options,
)

logger = logging.getLogger(__name__)

# Each task's default, known here because importing it would load torch.
MONITORS = {
    "Segmentation": "dice",
    "Classification": "auc_center_mean",
    "Fusion": "balanced_accuracy",
    "Boosting": "balanced_accuracy",
}
_MOST_CURVES = 50


class Panel(NamedTuple):
    section: str
    kind: str
    title: str
    key: str


def build_dashboard(
    experiment: str, assignments: Sequence[str], project: str | None, entity: str | None, dry_run: bool
) -> None:
    """Save the experiment's workspace, in place of its last one. With `dry_run`, only list its panels."""
    loaded = load_experiment(experiment, assignments=assignments)
    options = study_options(loaded.name, loaded.wandb)
    title, panels = " against ".join(loaded.arms), _panels(loaded)
    print_table(pd.DataFrame(panels), title)
    if dry_run:
        return
    if not (entity := entity or options.entity or os.environ.get("WANDB_ENTITY")):
        raise InputError("There is no wandb entity. Give your user or team as --entity NAME.")
    log_in()
    project = project or options.project
    try:
        url = _save(title, panels, entity, project, options.group or loaded.name)
    except Exception as error:  # wandb's errors have no common base
        raise InputError(
            f"wandb did not save the workspace in {entity}/{project}. Check your key, the entity and the "
            f"project, which exists once a run is uploaded. {error}"
        ) from None
    logger.info(f"Dashboard: {url}")


def _panels(experiment: Experiment) -> list[Panel]:
    monitors = dict.fromkeys(_monitor(experiment.arm_settings(arm)["model"]) for arm in experiment.arms)
    measures = dict.fromkeys(measure for monitor in monitors for measure in HEADLINES.get(monitor, ()))
    curves = ["train/loss", *(f"val/{monitor}" for monitor in monitors)]
    panels = [Panel("Learning curves", "curve", f"{key} by arm", key) for key in curves]
    tables = {SUMMARY_TABLE: "Results", DIFFERENCES_TABLE: "Paired differences"}
    for table, section in list(tables.items())[: len(experiment.arms)]:  # one arm has no differences
        for protocol, options in experiment.protocols.items():
            center = "held-out center" if held_out_column(protocol, options) == "center_id" else "center"
            for measure in measures:
                title = f"{MEASURES[measure].label} by {center}, {protocol}"
                panels.append(Panel(section, "bars", title, chart_key(table, protocol, measure)))
        panels.append(Panel(section, "table", "All figures, with intervals", table))
    if SHIFT in experiment.protocols:
        for measure in measures:
            title = f"Shift penalty in {MEASURES[measure].label}"
            panels.append(Panel("Shift penalty", "bars", title, chart_key(PENALTY_TABLE, SHIFT, measure)))
        panels.append(Panel("Shift penalty", "table", "All figures, with intervals", PENALTY_TABLE))
    return panels


def _monitor(model: dict[str, Any]) -> str:
    path = model["class_path"]
    if monitor := model.get("monitor") or MONITORS.get(path.removeprefix("medshift.models.")):
        return monitor
    try:
        task = pkgutil.resolve_name(path)
        shipped = (MONITORS[base.__name__] for base in task.__mro__ if base.__name__ in MONITORS)
        return getattr(task, "monitor", None) or next(shipped)
    except (ImportError, AttributeError, ValueError, StopIteration) as error:
        raise InputError(
            f"What {path} monitors is unknown. Check model.class_path, or set model.monitor. {error}"
        ) from None


def _save(title: str, panels: list[Panel], entity: str, project: str, group: str) -> str:
    from wandb_workspaces import expr, workspaces

    sections = [
        workspaces.Section(name, [_drawn(panel) for panel in panels if panel.section == name], is_open=True)
        for name in dict.fromkeys(panel.section for panel in panels)
    ]
    runs = workspaces.RunsetSettings(filters=expr.And(expr.Metric("Group") == group))
    workspace = workspaces.Workspace(entity, project, title, runset_settings=runs)
    # wandb would pick a random name. One made from the group finds the same workspace the next time.
    workspace._internal_name = f"nw-{digest(group)[:11]}-v"
    try:
        workspace = workspaces.Workspace.from_url(workspace.url)
    except ValueError as error:
        if not str(error).startswith("Workspace `"):  # the one message that says it is new
            raise
    workspace.name, workspace.sections, workspace.runset_settings = title, sections, runs
    workspace.settings = workspaces.WorkspaceSettings(x_axis=EPOCH, max_runs=_MOST_CURVES)
    return workspace.save().url


def _drawn(panel: Panel) -> Any:
    from wandb_workspaces.reports import v2 as reports

    if panel.kind == "table":
        return reports.WeavePanelSummaryTable(table_name=panel.key)
    if panel.kind == "bars":
        return reports.CustomChart(
            query={"summaryTable": {"tableKey": panel.key}},
            chart_name="wandb/bar/v0",
            chart_fields=BAR_FIELDS,
            chart_strings={"title": panel.title},
        )
    return reports.LinePlot(
        title=panel.title,
        x=EPOCH,
        y=[panel.key],
        groupby=reports.Config(CURVE),
        groupby_aggfunc="mean",
        groupby_rangefunc="minmax",
        aggregate=True,
    )
