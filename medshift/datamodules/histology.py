"""Histology tiles with their persistence vectors, and a preset for each download."""

import math
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch

from medshift.datamodules.features import cache_features, feature_bytes, feature_keys
from medshift.datamodules.images import CachedCases, ImageDataModule
from medshift.errors import InputError
from medshift.imaging import tiles
from medshift.topology import Vectoriser


@dataclass(eq=False, kw_only=True)
class HistologyDataModule(ImageDataModule):
    """`inputs` are RGB in [0, 1], and `vectors` describe each image at its native size.

    Once a model sets `frozen_stage`, a batch holds that stage's `features` in the place of `inputs`.

    Args:
        images: Whether a batch holds the images. Topology alone does not need them.
        topology: The kind, grid and length of the vectors, or null for none.
    """

    size: tuple[int, int] = (224, 224)
    batch_size: int = 64
    images: bool = True
    topology: Vectoriser | None = field(default_factory=Vectoriser)

    def __post_init__(self) -> None:
        if not (self.images or self.topology):
            raise InputError("A batch would hold nothing. Set data.images to true, or give data.topology.")
        super().__post_init__()
        self.frozen_stage: torch.nn.Module | None = None

    @property
    def input_columns(self) -> list[str]:
        return ["img_path"]

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (3, *self.size)

    @property
    def vector_length(self) -> int:
        return self.topology.length if self.topology else 0

    @cached_property
    def recipes(self) -> dict[str, tuple[object, int]]:
        recipes: dict[str, tuple[object, int]] = {}
        if self.images:
            recipes["inputs"] = ["tile", tiles.VERSION, self.size], math.prod(self.input_shape)
        if self.topology:
            versions = [tiles.VERSION, Vectoriser.VERSION]
            recipes["vectors"] = [*versions, *astuple(self.topology)], 4 * self.vector_length
        return recipes

    def decode(self, path: Path) -> tuple[np.ndarray, np.ndarray]:
        tile = tiles.read_tile(path)
        return tile, tile

    def make(self, name: str, image: np.ndarray) -> np.ndarray:
        return (
            self.topology(image)
            if self.topology and name == "vectors"
            else tiles.network_input(image, self.size)
        )

    def vectors(self, rows: list[int]) -> np.ndarray:
        return np.stack([self.cache[key] for key in self._keys("vectors", rows)])

    def blank_batch(self) -> dict[str, Any]:
        batch = {**super().blank_batch(), "vectors": torch.zeros(2, self.vector_length)}
        return {name: value for name, value in batch.items() if value.ndim == 1 or name in self.recipes}

    def missing_from_cache(self, rows: list[int]) -> dict[str, int]:
        missing = super().missing_from_cache(rows)
        if self.frozen_stage is not None:
            size, keys = feature_bytes(self.frozen_stage, self.input_shape), self._keys("inputs", rows)
            missing |= {key: size for key in feature_keys(self.frozen_stage, keys) if key not in self.cache}
        return missing

    def fill_for_model(self, rows: list[int]) -> None:
        if self.frozen_stage is not None:
            cache_features(self.frozen_stage, self._keys("inputs", rows), self.cache)

    def evaluation_set(self, rows: list[int]) -> CachedCases:
        samples = super().evaluation_set(rows)
        keys = [{name: own[name] for name in own if name != "vectors"} for own in samples.keys]
        if self.frozen_stage is not None:
            keys = [
                {"features": [key]}
                for key in cache_features(self.frozen_stage, self._keys("inputs", rows), self.cache)
            ]
        if self.topology:  # small enough to stay in memory
            pairs = zip(samples.numbers, self.vectors(rows), strict=True)
            samples.numbers = [{**numbers, "vectors": vector} for numbers, vector in pairs]
        return replace(samples, keys=keys)

    def on_after_batch_transfer(self, batch: dict[str, Any], dataloader_idx: int) -> dict[str, Any]:
        return {**batch, "inputs": batch["inputs"] / 255} if "inputs" in batch else batch

    def _keys(self, name: str, rows: list[int]) -> list[str]:
        return [self.key(name, path) for path in self.cases["img_path"][rows]]


class BreakHisDataModule(HistologyDataModule):
    """BreakHis, benign against malignant. `manifest` may be the download's folder."""

    dataset: ClassVar[str | None] = "breakhis"


class UbcOceanDataModule(HistologyDataModule):
    """UBC-OCEAN. `manifest` may be the folder of the paper's tiles, or of the competition's slides."""

    dataset: ClassVar[str | None] = "ubc_ocean"
