"""Fixed-length summaries of one diagram.

Each takes distinct (birth, death) rows, how often each occurs, the (low, high) span of levels to sample,
and the number of values wanted. With no bars, every value is 0.
"""

import math

import numpy as np

Span = tuple[float, float]


def betti(bars: np.ndarray, counts: np.ndarray, span: Span, size: int) -> np.ndarray:
    """The number of bars with birth <= t < death, at even steps that include both ends of the span."""
    steps = np.linspace(*span, size)
    born, dead = (np.bincount(np.searchsorted(steps, ends), counts, size + 1) for ends in bars.T)
    return (born - dead).cumsum()[:size]


def silhouette(bars: np.ndarray, counts: np.ndarray, span: Span, size: int) -> np.ndarray:
    """The mean of the bars' tents, weighted by persistence, times gudhi's factor of sqrt(2).

    The even steps leave out both ends of the span, where a silhouette is always 0.
    """
    steps = np.linspace(*span, size + 2)[1:-1, None]
    births, deaths = bars.T
    weights = counts * (deaths - births)
    tents = np.minimum(steps - births, deaths - steps).clip(min=0)
    return math.sqrt(2) * tents @ (weights / weights.sum())


def persistence_image(bars: np.ndarray, counts: np.ndarray, span: Span, size: int) -> np.ndarray:
    """A sum of Gaussians at (birth, persistence), weighted by persistence, in rows of rising persistence.

    Births cover the span, and persistence runs from 0 to its width. That square is cut into
    ceil(sqrt(size)) columns and as many rows as `size` needs, and sampled at the cells' centres with a
    standard deviation of half a column. Spare cells come off the end of the last row: a bar both born that
    late and that long would die beyond the span.
    """
    low, high = span
    columns = math.ceil(math.sqrt(size))
    rows = math.ceil(size / columns)
    sigma = (high - low) / columns / 2

    def gaussians(values: np.ndarray, cells: int) -> np.ndarray:
        centres = (np.arange(cells) + 0.5) * (high - low) / cells
        return np.exp(-0.5 * ((centres[:, None] - values) / sigma) ** 2) / (sigma * math.sqrt(2 * math.pi))

    births, deaths = bars.T
    persistence = deaths - births
    image = (gaussians(persistence, rows) * (counts * persistence)) @ gaussians(births - low, columns).T
    return image.ravel()[:size]
