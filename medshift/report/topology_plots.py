"""What persistence sees in each class of a histology study."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from medshift.cohorts.labels import LABEL
from medshift.imaging.tiles import read_tile
from medshift.report.items import Plot
from medshift.report.plots import COLOURS, WIDTH
from medshift.report.studies import Section
from medshift.topology import Vectoriser, channels, diagrams

_IMAGES_A_CLASS = 40
_EVERY_LEVEL = Vectoriser(length=8 * 256)


def topology_plots(section: Section) -> Iterator[Plot]:
    """Raises `InputError` if an image is no longer where the study left it."""
    cases, where = section.cases.drop_duplicates("case_id"), ""
    if "magnification" in cases:  # counts of components differ more between magnifications than classes
        commonest = cases["magnification"].mode()[0]
        cases, where = cases[cases["magnification"] == commonest], f" at {commonest}"
    cases = cases.merge(section.study.manifest[["case_id", "img_path"]]).sort_values("case_id")
    drawn = dict(
        iter(cases.sample(frac=1, random_state=0).groupby(LABEL).head(_IMAGES_A_CLASS).groupby(LABEL))
    )
    yield _mean_curves(drawn, where)
    yield _diagrams(drawn, where)


def _mean_curves(drawn: dict[str, pd.DataFrame], where: str) -> Plot:
    figure = Figure(figsize=(WIDTH, 4.0))
    grid = figure.subplots(2, 4, sharex=True, sharey="row")
    for number, (label, cases) in enumerate(drawn.items()):
        mean = np.mean([_EVERY_LEVEL(read_tile(path)) for path in cases["img_path"]], axis=0)
        style = {"color": COLOURS[number % len(COLOURS)], "linestyle": "-" if number < len(COLOURS) else "--"}
        for axes, (channel, dimension, block) in zip(grid.T.flat, _EVERY_LEVEL.blocks(), strict=True):
            axes.plot(mean[block], label=f"{label} (n = {len(cases)})", linewidth=1.1, **style)
            axes.set(xlabel="Threshold") if dimension else axes.set(title=channel.capitalize())
    for axes, name in zip(grid[:, 0], ["Components (Betti-0)", "Holes (Betti-1)"], strict=True):
        axes.set_ylabel(name)
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    caption = f"Means over up to {_IMAGES_A_CLASS} of the reported images a class{where}, drawn at random."
    return Plot("betti_curves", "Mean Betti curves by class", caption, figure)


def _diagrams(drawn: dict[str, pd.DataFrame], where: str) -> Plot:
    down = (len(drawn) + 1) // 2
    figure = Figure(figsize=(WIDTH, 0.4 + 1.85 * down))
    for number, (label, cases) in enumerate(drawn.items()):
        tile = read_tile(cases["img_path"].iloc[0])
        white = np.iinfo(tile.dtype).max
        picture, axes = (figure.add_subplot(down, 4, 2 * number + place) for place in (1, 2))
        picture.imshow(tile / white)
        picture.set(title=label, xticks=[], yticks=[], frame_on=False)
        picture.set_xlabel(cases["case_id"].iloc[0], fontsize=6)
        bars = diagrams(channels(tile)["grey"] * (255 / white))
        for points, name, colour in zip(bars, ["Components", "Holes"], COLOURS, strict=False):
            distinct = np.unique(points[np.isfinite(points[:, 1])], axis=0)
            axes.scatter(
                distinct[:, 0],
                distinct[:, 1],
                s=2,
                color=colour,
                linewidths=0,
                alpha=0.6,
                label=name,
                rasterized=True,
            )
        axes.plot([0, 255], [0, 255], color="0.6", linewidth=0.6)
        axes.set(xlabel="Birth", ylabel="Death", aspect="equal", xticks=[0, 255], yticks=[0, 255])
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2, markerscale=4)
    caption = f"One image a class{where}, drawn at random, beside the finite bars of its grey channel."
    return Plot("diagrams", "Images and their persistence diagrams", caption, figure)
