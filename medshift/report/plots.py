"""Figures that suit any task. Each takes the measure to show."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from medshift.cohorts.manifest import POOLED
from medshift.metrics.measures import MEASURES
from medshift.metrics.summary import case_differences
from medshift.report.items import Plot
from medshift.report.studies import Section
from medshift.tables import read_table
from medshift.yamlfiles import read_yaml

STYLE: dict[Any, Any] = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 9,
    "figure.constrained_layout.use": True,
    "font.size": 9,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "text.parse_math": False,
    "text.usetex": False,
}
WIDTH = 7.0  # inches: two columns of a journal page
# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"]
_GROUP_WIDTH = 0.7
_FOLDS_ACROSS = 5


def means_by_center(section: Section, measure: str) -> Plot:
    figure, axes, centers = _center_axes(section, MEASURES[measure].label)
    for arm, colour, positions in arm_slots(section.scored_arms, len(centers), section):
        for center, position in zip(centers, positions, strict=True):
            _draw_cases(
                axes, position, _case_means(section.cases, arm, center, measure), colour, len(section.arms)
            )
            draw_mean(axes, position, section.figures(arm, center, measure), colour)
    axes.set_ylim(-0.02, 1.02)
    legend(figure, section, section.scored_arms)
    caption = "Each dot is a case. Diamonds are means, with 95% intervals."
    return Plot(f"{measure}_by_center", f"{MEASURES[measure].label} by center", caption, figure)


def boxes_by_center(section: Section, measure: str, caption: str) -> Plot:
    """Medians and quartiles on a logarithmic axis, for a measure with a long tail."""
    figure, axes, centers = _center_axes(section, MEASURES[measure].label)
    for arm, colour, positions in arm_slots(section.scored_arms, len(centers), section):
        values = [_case_means(section.cases, arm, center, measure) for center in centers]
        axes.boxplot(
            values,
            positions=positions,
            widths=0.7 * _GROUP_WIDTH / len(section.scored_arms),
            showfliers=False,
            showcaps=False,
            manage_ticks=False,
            boxprops={"color": colour},
            whiskerprops={"color": colour},
            medianprops={"color": colour, "linewidth": 2.2},
        )
        for position, cases in zip(positions, values, strict=True):
            _draw_cases(axes, position, cases, colour, len(section.arms))
    axes.set_yscale("symlog", linthresh=1, linscale=0.3)
    ticks = [0, 1, 3, 10, 30, 100, 300, 1000]
    axes.set_yticks(ticks, list(map(str, ticks)))
    axes.set_ylim(0, 1.3 * max(section.cases[measure].max(), 3))
    legend(figure, section, section.scored_arms)
    caption = f"Boxes show the median and quartiles on a logarithmic axis. Each dot is a case. {caption}"
    return Plot(f"{measure}_by_center", f"{MEASURES[measure].label} by center", caption, figure)


def distribution(section: Section, measure: str) -> Plot:
    figure = Figure(figsize=(WIDTH, 2.8))
    histogram, cumulative = figure.subplots(1, 2)
    for arm in section.scored_arms:
        values, colour = _case_means(section.cases, arm, POOLED, measure), colour_of(section, arm)
        histogram.hist(
            values, np.linspace(0, 1, 21), histtype="stepfilled", facecolor=(colour, 0.3), edgecolor=colour
        )
        cumulative.ecdf(values, color=colour)
    label = MEASURES[measure].label
    histogram.set(xlabel=label, ylabel="Cases", xlim=(0, 1))
    histogram.yaxis.set_major_locator(MaxNLocator(integer=True))
    cumulative.set(xlabel=label, ylabel="Share of cases at or below", xlim=(0, 1))
    legend(figure, section, section.scored_arms)
    return Plot(f"{measure}_distribution", f"Distribution of {label}", "All centers pooled.", figure)


def paired_difference(section: Section, measure: str) -> Iterator[Plot]:
    """Each other arm minus the first."""
    baseline, *others = section.scored_arms
    table = section.differences
    table = table[(table["baseline"] == baseline) & (table["metric"] == measure)]
    if not (arms := [arm for arm in others if arm in set(table["arm"])]):
        return
    figures = table.set_index(["arm", "center_id"]).to_dict("index")
    by_arm = dict(iter(section.cases.groupby("arm")))
    label = f"{MEASURES[measure].label}, {arms[0] if len(arms) == 1 else 'each arm'} minus {baseline}"
    figure, axes, centers = _center_axes(section, label)
    axes.axhline(0, color="0.3", linewidth=0.8)
    for arm, colour, positions in arm_slots(arms, len(centers), section):
        cases = case_differences(by_arm[baseline], by_arm[arm]).assign(arm=arm)
        for center, position in zip(centers, positions, strict=True):
            _draw_cases(axes, position, _case_means(cases, arm, center, measure), colour, len(arms) + 1)
            draw_mean(axes, position, figures.get((arm, center), {}), colour)
    if len(arms) > 1:
        legend(figure, section, arms)
    caption = "Each dot is one case's difference. Diamonds are means, with 95% intervals."
    yield Plot(f"{measure}_difference", f"Paired difference in {MEASURES[measure].label}", caption, figure)


def learning_curves(section: Section) -> Iterator[Plot]:
    histories = [
        (label, run.fold, read_table(folder.history, ["epoch"]), read_yaml(folder.record).get("best_epoch"))
        for label in section.scored_arms
        for run, folder in section.run_folders(label).items()
        if folder.history.exists() and folder.record.exists()
    ]
    # A history's first validation column is the one that picks the checkpoint.
    monitors = [column for *_, history, _ in histories for column in history.filter(like="val/").columns[:1]]
    if not monitors:
        return
    measure = MEASURES.get(monitors[0].removeprefix("val/").removesuffix("_center_mean"))
    curves = {
        "train/loss": "Training loss",
        monitors[0]: f"Validation\n{measure.label}" if measure else monitors[0],
    }
    folds = sorted({fold for _, fold, *_ in histories})
    across, down = min(len(folds), _FOLDS_ACROSS), math.ceil(len(folds) / _FOLDS_ACROSS)
    figure = Figure(figsize=(WIDTH, 0.6 + 3.4 * down))
    grid = figure.subplots(2 * down, across, sharex=True, sharey="row", squeeze=False)
    pairs = [pair for row in range(down) for pair in grid[2 * row : 2 * row + 2].T]
    for label, fold, history, best in histories:
        colour = colour_of(section, label)
        for axes, curve in zip(pairs[folds.index(fold)], curves, strict=True):
            points = history.reindex(columns=["epoch", curve]).apply(pd.to_numeric).dropna().to_numpy()
            axes.plot(*points.T, color=colour, linewidth=1.1)
            axes.plot(*points[points[:, 0] == best].T, "o", color=colour, markersize=4)
    for fold, (top, bottom) in itertools.zip_longest(folds, pairs):
        top.set(title=f"Fold {fold}", visible=fold is not None)
        bottom.set(xlabel="Epoch", visible=fold is not None)
        bottom.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    for axes, label in zip(grid[:, 0], itertools.cycle(curves.values())):
        axes.set_ylabel(label)
    legend(figure, section, section.scored_arms)
    yield Plot(
        "learning_curves", "Learning curves", "One line a run. A dot marks the checkpoint kept.", figure
    )


def colour_of(section: Section, arm: str) -> str:
    return dict(zip(section.arms, itertools.cycle(COLOURS)))[arm]


def _center_axes(section: Section, label: str) -> tuple[Figure, Axes, list[str]]:
    counts = section.cases.groupby("center_id")["case_id"].nunique()
    sizes = {center: counts.get(center, counts.sum()) for center in [*section.centers, POOLED]}
    return *center_axes(sizes, section.center_label, label), list(sizes)


def center_axes(sizes: Mapping[str, int], xlabel: str, ylabel: str) -> tuple[Figure, Axes]:
    """A place for each center with its number of cases. The last is for all of them."""
    figure = Figure(figsize=(max(WIDTH, 0.6 * len(sizes)), 3.0))
    axes = figure.subplots()
    axes.set_xticks(range(len(sizes)), [f"{center}\nn = {size}" for center, size in sizes.items()])
    axes.set(xlabel=xlabel, ylabel=ylabel, xlim=(-0.5, len(sizes) - 0.5))
    axes.axvline(len(sizes) - 1.5, color="0.8", linewidth=0.8)
    axes.grid(axis="y", color="0.92")
    axes.set_axisbelow(True)
    return figure, axes


def arm_slots(arms: list[str], groups: int, section: Section) -> Iterator[tuple[str, str, np.ndarray]]:
    for place, arm in enumerate(arms):
        offset = _GROUP_WIDTH * ((place + 0.5) / len(arms) - 0.5)
        yield arm, colour_of(section, arm), np.arange(groups) + offset


def _case_means(cases: pd.DataFrame, arm: str, center: str, measure: str) -> np.ndarray:
    rows = cases[(cases["arm"] == arm) & ((cases["center_id"] == center) | (center == POOLED))]
    return rows.groupby("case_id")[measure].mean().dropna().to_numpy()


def _draw_cases(axes: Axes, position: float, values: np.ndarray, colour: str, slots: int) -> None:
    jitter = np.random.default_rng(0).uniform(-0.3, 0.3, len(values)) * _GROUP_WIDTH / slots
    axes.scatter(position + jitter, values, s=9, color=colour, alpha=0.35, linewidths=0)


def draw_mean(axes: Axes, position: float, figures: dict[str, Any], colour: str) -> None:
    if figures:
        axes.vlines(position, figures["ci_low"], figures["ci_high"], color="black", linewidth=1.3)
        axes.plot(position, figures["value"], "D", color=colour, markeredgecolor="black", markersize=6)


def legend(figure: Figure, section: Section, arms: list[str], labels: list[str] | None = None) -> None:
    handles = [figure.axes[0].plot([], [], "s", color=colour_of(section, arm))[0] for arm in arms]
    figure.legend(handles, labels or arms, loc="outside lower center", ncols=min(len(arms), 4))
