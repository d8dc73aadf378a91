"""One persistence vector for a colour image."""

from dataclasses import dataclass
from itertools import product
from typing import ClassVar, Literal

import numpy as np

from medshift.errors import InputError
from medshift.options import choose
from medshift.topology import summaries
from medshift.topology.betti import betti_curves
from medshift.topology.persistence import diagrams

CHANNELS = ("grey", "red", "green", "blue")
_SUMMARIES = {
    "betti": summaries.betti,
    "silhouette": summaries.silhouette,
    "persistence_image": summaries.persistence_image,
}
_WHITE = 255
_SHORTEST = 32  # four values a block; with fewer, little but the ends of the grid is left
_LUMA = np.array([19595, 38470, 7471], np.uint32)  # ITU-R 601, in 65536ths


def channels(image: np.ndarray) -> dict[str, np.ndarray]:
    """Grey, red, green and blue of a uint8 or uint16 (H, W, 3) image, in its own type.

    Grey is Pillow's mode L. Pillow has no 16-bit colour, so its arithmetic is done here.
    """
    image = np.asarray(image)
    if image.dtype not in (np.uint8, np.uint16) or image.shape[2:] != (3,) or not image.size:
        raise InputError(
            f"A persistence vector needs a non-empty uint8 or uint16 image of shape (H, W, 3), not "
            f"{image.dtype} {image.shape}. Convert it to 8-bit or 16-bit RGB."
        )
    red, green, blue = np.moveaxis(image, 2, 0)
    grey = (red * _LUMA[0] + green * _LUMA[1] + blue * _LUMA[2] + 2**15) >> 16
    return dict(zip(CHANNELS, (grey.astype(image.dtype), red, green, blue), strict=True))


@dataclass(frozen=True)
class Vectoriser:
    """Turns an image into a vector that describes the sublevel sets of its grey, red, green and blue.

    Nothing is fitted, so a vector depends on its own image alone. 16-bit levels are divided by 257, which
    puts every image on a scale of 0 to 255. Only Betti curves on the fixed grid count the infinite bar.

    Args:
        kind: Betti curves, silhouettes or persistence images. The last two weight a bar by its length.
        grid: `fixed` spans 0 to 255. `per_image`, the TopOC authors' grid, spans the smallest birth to the
            largest death among the finite bars of each image, channel and dimension.
        length: The number of values in all, shared as evenly as possible by 4 channels x 2 dimensions.
    """

    # Part of the cache key: raise it whenever the same options would give other values.
    VERSION: ClassVar[int] = 1

    kind: Literal["betti", "silhouette", "persistence_image"] = "betti"
    grid: Literal["fixed", "per_image"] = "fixed"
    length: int = 400

    def __post_init__(self) -> None:
        choose(_SUMMARIES, self.kind, "topology kind")
        choose(dict.fromkeys(("fixed", "per_image")), self.grid, "topology grid")
        if not isinstance(self.length, int) or self.length < _SHORTEST:
            raise InputError(f"The topology length is {self.length}. Use a whole number from {_SHORTEST} up.")

    def blocks(self) -> list[tuple[str, int, slice]]:
        """The channel, dimension and place of each part of the vector. The first ones take any remainder."""
        parts = list(product(CHANNELS, (0, 1)))
        places = np.array_split(np.arange(self.length), len(parts))
        return [
            (name, dimension, slice(int(place[0]), int(place[-1]) + 1))
            for (name, dimension), place in zip(parts, places, strict=True)
        ]

    def __call__(self, image: np.ndarray) -> np.ndarray:
        """The float32 vector of a uint8 or uint16 (H, W, 3) image. A diagram with no bars gives zeros."""
        planes = channels(image)
        divisor = np.iinfo(planes["grey"].dtype).max // _WHITE
        from_curves = self.kind == "betti" and divisor == 1
        measure = betti_curves if from_curves else diagrams
        measured = {name: measure(plane) for name, plane in planes.items()}
        vector = np.empty(self.length, np.float32)
        for name, dimension, place in self.blocks():
            size = place.stop - place.start
            if from_curves:
                vector[place] = self._sample_curve(measured[name][dimension], dimension, size)
            else:
                vector[place] = self._summarise(measured[name][dimension], divisor, size)
        return vector

    def _sample_curve(self, curve: np.ndarray, dimension: int, size: int) -> np.ndarray:
        low, high = 0, _WHITE
        if self.grid == "per_image":
            if dimension == 0:
                curve = np.maximum(curve - 1, 0)  # the infinite bar is alive whenever any is
            alive = np.flatnonzero(curve)
            if alive.size:
                low, high = alive[0], alive[-1] + 1
        # Births and deaths are whole, so the curve is constant from one level to the next.
        return curve[np.linspace(low, high, size).astype(int)]

    def _summarise(self, bars: np.ndarray, divisor: int, size: int) -> np.ndarray:
        if (self.kind, self.grid) != ("betti", "fixed"):
            bars = bars[np.isfinite(bars[:, 1])]
        bars, counts = _tally(bars)
        bars = bars / divisor
        span = (bars.min(), bars.max()) if self.grid == "per_image" and len(bars) else (0, _WHITE)
        return _SUMMARIES[self.kind](bars, counts, span, size)


def _tally(bars: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct bars and their counts. Sorting one integer key is far quicker than sorting rows."""
    never = 2**16  # an infinite death becomes this, which is past every level
    births, deaths = np.minimum(bars, never).astype(np.int64).T
    keys, counts = np.unique(deaths * never + births, return_counts=True)
    return np.column_stack([keys % never, keys // never]), counts
