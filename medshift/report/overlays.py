"""Scans with their reference and predicted masks, for the cases that tell most."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from nibabel import orientations

from medshift.cohorts.manifest import path_columns
from medshift.imaging.cases import MASK, reference_column
from medshift.imaging.grid import Grid, reoriented
from medshift.imaging.nifti import read_grid, read_image, read_mask
from medshift.layout import RunId
from medshift.report.items import Plot
from medshift.report.plots import WIDTH
from medshift.report.studies import Section

_OUTLINES = {"Reference": "#ff4b3e", "Prediction": "#2ee6ff"}
_SMALLEST_VIEW_MM = 140


def overlays(section: Section) -> Iterator[Plot]:
    """Raises `InputError` if a scan or a prediction is no longer where the study left it."""
    arms = section.scored_arms
    dice = section.cases.pivot(index=["seed", "fold", "case_id"], columns="arm", values="dice").dropna()
    if dice.empty:
        return
    seed = dice.index.get_level_values("seed").min()
    examples = _examples(dice.loc[seed], arms)
    manifest = section.study.manifest.set_index("case_id")
    figure = Figure(figsize=(WIDTH, 0.75 + 1.85 * len(arms)))
    grid = figure.subplots(len(arms), len(examples), squeeze=False)
    for column, (kind, (fold, case_id)) in zip(grid.T, examples.items(), strict=True):
        case = manifest.loc[case_id]
        scan = Path(case[reference_column(path_columns(manifest))])
        view = _View(read_grid(scan), read_mask(Path(case[MASK])))
        image = view.slice(read_image(scan))
        for axes, label in zip(column, arms, strict=True):
            study, arm = section.arms[label]
            folder = study.folder.run(RunId(section.protocol, arm, fold, seed))
            view.draw(axes, image, read_mask(folder.prediction(case_id)))
            axes.set_xlabel(f"Dice {dice.loc[(seed, fold, case_id), label]:.2f}", labelpad=2)
        column[0].set_title(f"{kind}\n{case_id}", fontsize=8)
    for axes, label in zip(grid[:, 0], arms, strict=True):
        axes.set_ylabel(label, fontweight="bold")
    handles = [Line2D([], [], color=colour) for colour in _OUTLINES.values()]
    figure.legend(handles, _OUTLINES, loc="outside lower center", ncols=2)
    improved = f" The most improved gains most over {arms[0]}." * (len(examples) == 4)
    caption = (
        f"Cases are ranked by the Dice of {arms[-1]} with seed {seed}.{improved} Each picture is the "
        "acquired slice with the most tumour, and Dice is that of the whole volume."
    )
    yield Plot("overlays", "Example cases", caption, figure)


def _examples(dice: pd.DataFrame, arms: list[str]) -> dict[str, tuple[str, str]]:
    ranked = dice[arms[-1]].sort_values(kind="stable").index
    examples = {"Worst": ranked[0], "Median": ranked[len(ranked) // 2], "Best": ranked[-1]}
    gain = dice[arms[-1]] - dice[arms[0]]
    return examples | ({"Most improved": gain.idxmax()} if gain.max() > 0 else {})


class _View:
    """The slice of one case that shows its tumour best, in RAS order."""

    def __init__(self, grid: Grid, reference: np.ndarray) -> None:
        self.orientation = orientations.io_orientation(grid.affine)
        spacing = reoriented(grid).spacing
        self.normal = max(range(3), key=lambda axis: (round(spacing[axis], 2), axis))
        self.spacing = np.delete(spacing, self.normal)
        areas = self._slices(reference).sum(axis=(1, 2))
        self.index = areas.argmax() if areas.any() else len(areas) // 2
        self.reference = self.slice(reference)

    def slice(self, volume: np.ndarray) -> np.ndarray:
        return self._slices(volume)[self.index]

    def draw(self, axes: Axes, image: np.ndarray, prediction: np.ndarray) -> None:
        size = self.spacing * image.shape
        low, high = np.percentile(image, [1, 99.8])
        axes.imshow(
            image.T, cmap="gray", vmin=low, vmax=high, origin="lower", extent=(0, size[0], 0, size[1])
        )
        centers = [(np.arange(-1, n + 1) + 0.5) * mm for n, mm in zip(image.shape, self.spacing, strict=True)]
        for mask, colour in zip([self.reference, self.slice(prediction)], _OUTLINES.values(), strict=True):
            if mask.any():
                axes.contour(*centers, np.pad(mask, 1).T, [0.5], colors=colour, linewidths=0.9)
        points = (
            (np.argwhere(self.reference) + 0.5) * self.spacing if self.reference.any() else size[None] / 2
        )
        side = min(max(1.5 * np.ptp(points, axis=0).max(), _SMALLEST_VIEW_MM), size.max())
        middle = (points.min(axis=0) + points.max(axis=0)) / 2
        x, y = np.where(size > side, np.clip(middle - side / 2, 0, np.abs(size - side)), (size - side) / 2)
        axes.set(xlim=(x, x + side), ylim=(y, y + side), xticks=[], yticks=[], facecolor="black")

    def _slices(self, volume: np.ndarray) -> np.ndarray:
        return np.moveaxis(orientations.apply_orientation(volume, self.orientation), self.normal, 0)
