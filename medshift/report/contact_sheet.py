"""Mammograms as the network sees them, where a wrong inversion or flip shows at a glance."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from medshift.cohorts.left_out import VIEWS
from medshift.imaging.mammograms import prepare_mammogram
from medshift.imaging.pictures import read_picture
from medshift.report.items import Plot
from medshift.report.plots import WIDTH
from medshift.report.studies import Section

_BREASTS, _SIZE = 4, (240, 160)


def contact_sheet(section: Section) -> Plot:
    """Raises `InputError` if an image is no longer where the study left it."""
    centers = section.study.manifest.groupby("center_id")
    figure = Figure(figsize=(WIDTH, 0.2 + 1.45 * len(centers)))
    grid = figure.subplots(len(centers), _BREASTS, squeeze=False)
    for axes in grid.flat:
        axes.set(xticks=[], yticks=[], frame_on=False)
    for row, (center, cases) in zip(grid, centers, strict=True):
        row[0].set_ylabel(center, fontweight="bold")
        for axes, case in zip(row, cases.sample(frac=1, random_state=0).to_dict("records"), strict=False):
            views = [prepare_mammogram(read_picture(Path(case[column])), _SIZE) for column in VIEWS]
            axes.imshow(np.hstack(views).astype(np.float32), cmap="gray", vmin=0, vmax=1)
            axes.set_title(case["case_id"], fontsize=5.5, pad=2)
    caption = (
        "Breasts drawn at random from each domain, CC then MLO. Each should be bright on black, with the "
        "chest wall on the left."
    )
    return Plot("contact_sheet", "Images after preprocessing", caption, figure)
