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
    from gudhi.sklearn.cubical_persistence import CubicalPersistence  # 8-bit Betti curves never need it

    channel = np.asarray(channel)
    if channel.dtype.kind not in "buif" or channel.ndim != 2 or not channel.size:
        raise InputError(
            f"diagrams needs a non-empty real array of shape (H, W), not {channel.dtype} {channel.shape}. "
            "Pass one channel at a time."
        )
    cells = np.array(channel, np.float64, order="C")
    if not np.isfinite(cells).all():
        raise InputError("diagrams was given NaN or infinite pixels. Replace them with finite values.")
    ((components, holes),) = CubicalPersistence([0, 1]).fit_transform([cells])
    return components.reshape(-1, 2), holes.reshape(-1, 2)
