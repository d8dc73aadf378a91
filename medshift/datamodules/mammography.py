"""Breasts with a CC and an MLO view, and a preset for each download."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from torch.utils.data import Dataset

from medshift.cohorts.labels import BINARY
from medshift.cohorts.left_out import VIEWS
from medshift.datamodules.augmentation import Warped, apply_warps
from medshift.datamodules.images import ImageDataModule
from medshift.imaging import mammograms
from medshift.imaging.pictures import Picture, read_picture


@dataclass(eq=False, kw_only=True)
class MammographyDataModule(ImageDataModule):
    """`inputs` are `(batch, 2, height, width)`: CC then MLO, cropped, with the chest wall on the left.

    `manifest` may be a folder that holds any of CBIS-DDSM, CMMD, INbreast and TOMMY.

    Args:
        augment: In training, flip top to bottom, and rotate, zoom and shift a little.
    """

    size: tuple[int, int] = (512, 512)
    classes: list[str | int] | None = field(default_factory=lambda: list[str | int](BINARY))
    batch_size: int = 12
    balance_domains: bool | None = True
    augment: bool = True

    dataset: ClassVar[str | None] = "mammography"

    @property
    def input_columns(self) -> list[str]:
        return VIEWS

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (len(VIEWS), *self.size)

    @cached_property
    def recipes(self) -> dict[str, tuple[object, int]]:
        return {"inputs": (["mammogram", mammograms.VERSION, self.size], 2 * math.prod(self.size))}

    def decode(self, path: Path) -> tuple[Picture, np.ndarray]:
        picture = read_picture(path)
        return picture, picture.pixels

    def make(self, name: str, image: Picture) -> np.ndarray:
        return mammograms.prepare_mammogram(image, self.size)[None]

    def training_set(self, rows: list[int]) -> Dataset:
        samples = self.evaluation_set(rows)
        return Warped(samples, self.size[0] / self.size[1], self.seed) if self.augment else samples

    def on_after_batch_transfer(self, batch: dict[str, Any], dataloader_idx: int) -> dict[str, Any]:
        batch = super().on_after_batch_transfer(batch, dataloader_idx)
        if "warp" in batch:
            batch["inputs"] = apply_warps(batch["inputs"], batch.pop("warp"))
        return batch


class CbisDdsmDataModule(MammographyDataModule):
    """CBIS-DDSM. `manifest` may be the download's folder, in TCIA's or Kaggle's layout."""

    dataset = "cbis_ddsm"


class CmmdDataModule(MammographyDataModule):
    """CMMD. `manifest` may be the download's folder."""

    dataset = "cmmd"


class InbreastDataModule(MammographyDataModule):
    """INbreast. `manifest` may be the download's folder."""

    dataset = "inbreast"


class TommyDataModule(MammographyDataModule):
    """TOMMY. `manifest` may be the folder that holds its holder's table."""

    dataset = "tommy"
