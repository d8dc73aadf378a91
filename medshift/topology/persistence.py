"""Persistence diagrams, from gudhi."""

import numpy as np

from medshift.errors import InputError


def diagrams(channel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The diagrams in dimensions 0 and 1 of the sublevel filtration, with pixels as top cells.

    Args:
        channel: Finite real numbers, (H, W).

    Returns:
        Two float64 arrays of (birth, death) rows with birth < death, in no set order. The first holds the
        one bar that never dies, whose death is infinite.
    """
    # gudhi.sklearn.CubicalPersistence only dispatches to these, and would bring in scikit-learn.
    from gudhi._pers_cub_low_dim_ext import (
        _persistence_on_a_line,
        _persistence_on_rectangle_from_top_cells,
    )

    channel = np.asarray(channel)
    if channel.dtype.kind not in "buif" or channel.ndim != 2 or not channel.size:
        raise InputError(
            f"diagrams needs a non-empty real array of shape (H, W), not {channel.dtype} {channel.shape}. "
            "Pass one channel at a time."
        )
    cells = np.array(channel, np.float64, order="C")
    if not np.isfinite(cells).all():
        raise InputError("diagrams was given NaN or infinite pixels. Replace them with finite values.")
    if min(cells.shape) <= 2:  # too thin to hold a hole
        return _persistence_on_a_line(cells.min(axis=np.argmin(cells.shape))), np.empty((0, 2))
    components, holes = _persistence_on_rectangle_from_top_cells(cells, 0.0)
    return components, holes
