"""Figures of a classifier's scores. Different models' scores are never drawn as one curve."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from medshift.cohorts.labels import LABEL
from medshift.cohorts.manifest import POOLED
from medshift.metrics.classification import Roc
from medshift.metrics.measures import MEASURES
from medshift.metrics.scores import classes_of, odds_of
from medshift.report import plots
from medshift.report.items import Plot
from medshift.report.set_tables import Group, single_groups
from medshift.report.studies import Section

_PANELS_ACROSS = 5
_CASES_A_BIN = 10


def by_group(section: Section, measure: str) -> Plot:
    groups, label = single_groups(section), MEASURES[measure].label
    figure = Figure(figsize=(plots.WIDTH, 3.0))
    axes = figure.subplots()
    for arm, colour, positions in plots.arm_slots(section.scored_arms, len(groups), section):
        for group, position in zip(groups, positions, strict=True):
            plots.draw_mean(axes, position, group.figures(section, arm, measure), colour)
    names = [f"{group.label}\nn = {_cases(section, group)['case_id'].nunique()}" for group in groups]
    axes.set_xticks(range(len(groups)), names)
    axes.set(ylabel=label, ylim=(-0.02, 1.02), xlim=(-0.5, len(groups) - 0.5))
    chance = 0.5 if measure == "auc" else 1 / section.cases[LABEL].nunique()
    axes.axhline(chance, color="0.6", linewidth=0.8, linestyle=":")
    plots.legend(figure, section, section.scored_arms)
    return Plot(
        measure, label, "Diamonds are the measure, with 95% intervals. The dotted line is chance.", figure
    )


def roc_curves(section: Section) -> Plot:
    figure, panels = _panels(section, "False positive rate", "True positive rate")
    for axes, colour, run, positive in panels:
        if 0 < positive.sum() < len(run):
            _, hits, alarms = Roc.of(positive, odds_of(run)[:, 1])
            axes.plot(alarms / alarms[-1], hits / hits[-1], color=colour, linewidth=1.1)
            called = (run["predicted"] == classes_of(run)[1]).to_numpy()
            axes.plot(called[~positive].mean(), called[positive].mean(), "o", color=colour, markersize=4)
    return Plot("roc", "ROC curves", "One line a run. A dot marks the run's own threshold.", figure)


def calibration_curves(section: Section) -> Plot:
    figure, panels = _panels(section, "Predicted probability", "Share positive")
    for axes, colour, run, positive in panels:
        scores = run["score" if "score" in run else f"p_{classes_of(run)[1]}"].to_numpy()
        bins = np.unique(
            np.quantile(scores, np.linspace(0, 1, np.clip(len(run) // _CASES_A_BIN, 2, 10) + 1)[1:-1])
        )
        points = (
            pd.DataFrame({"score": scores, "share": positive}).groupby(np.searchsorted(bins, scores)).mean()
        )
        axes.plot(points["score"], points["share"], "o-", color=colour, linewidth=1.1, markersize=3)
    caption = "One line a run, over bins of equal counts. A calibrated model follows the diagonal."
    return Plot("calibration", "Calibration", caption, figure)


def confusion_matrices(section: Section) -> Iterator[Plot]:
    classes, arms = classes_of(section.cases), section.scored_arms
    side, across = 1.2 + 0.22 * len(classes), min(len(arms), 4 if len(classes) < 4 else 3)
    for group in single_groups(section):
        cases, down = _cases(section, group), math.ceil(len(arms) / across)
        figure = Figure(figsize=(max(plots.WIDTH, 1 + side * across), (side + 0.5) * down + 0.2))
        for place, arm in enumerate(arms):
            rows = cases[cases["arm"] == arm]
            counts = pd.crosstab(rows[LABEL], rows["predicted"]).reindex(
                index=classes, columns=classes, fill_value=0
            )
            axes = figure.add_subplot(down, across, place + 1)
            _draw_counts(axes, counts / max(rows["seed"].nunique(), 1), labelled=place % across == 0)
            axes.set(title=f"{arm}, {group.label}", xlabel="Predicted", ylabel="True" * (place % across == 0))
        caption = "Cases by true class (rows) and predicted class, averaged over seeds. Shading is by row."
        yield Plot(f"confusion_{group.label}", f"Confusion matrices, {group.label}", caption, figure)


def _draw_counts(axes: Axes, counts: pd.DataFrame, labelled: bool) -> None:
    shares = counts.div(counts.sum(axis=1).clip(lower=1e-9), axis=0).to_numpy()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts.to_numpy()):
        colour = "white" if shares[row, column] > 0.6 else "black"
        axes.text(column, row, f"{round(count, 1):g}", ha="center", va="center", color=colour, fontsize=7)
    slanted: dict[str, Any] = {"rotation": 45, "ha": "right"} if sum(map(len, counts.columns)) > 18 else {}
    axes.set_xticks(range(len(counts)), counts.columns, fontsize=7, **slanted)
    axes.set_yticks(range(len(counts)), counts.index if labelled else [""] * len(counts), fontsize=7)


def _cases(section: Section, group: Group) -> pd.DataFrame:
    column, value = (
        ("magnification", group.magnification) if group.center == POOLED else ("center_id", group.center)
    )
    return section.cases[section.cases[column] == value]


def _panels(
    section: Section, xlabel: str, ylabel: str
) -> tuple[Figure, list[tuple[Axes, str, pd.DataFrame, np.ndarray]]]:
    """A unit square for each group, and each run's place, colour, rows and positive cases in them."""
    groups = single_groups(section)
    across = len(groups) if len(groups) <= _PANELS_ACROSS - 1 else 3
    down = math.ceil(len(groups) / across)
    figure = Figure(figsize=(plots.WIDTH, 0.6 + down * (0.3 + min(plots.WIDTH / across, 2.4))))
    runs = []
    for place, group in enumerate(groups):
        axes = figure.add_subplot(
            down, across, place + 1, aspect="equal", xlim=(-0.02, 1.02), ylim=(-0.02, 1.02)
        )
        axes.set(
            title=group.label,
            xlabel=xlabel,
            ylabel=ylabel * (place % across == 0),
            xticks=[0, 0.5, 1],
            yticks=[0, 0.5, 1],
        )
        axes.plot([0, 1], [0, 1], color="0.6", linewidth=0.8, linestyle=":")
        for (arm, _, _), run in _cases(section, group).groupby(["arm", "fold", "seed"]):
            runs.append(
                (axes, plots.colour_of(section, arm), run, (run[LABEL] == classes_of(run)[1]).to_numpy())
            )
    plots.legend(figure, section, section.scored_arms)
    return figure, runs
