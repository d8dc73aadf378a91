"""Segmentation of 3D NIfTI volumes."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import torch

from medshift.cohorts.manifest import path_columns
from medshift.datamodules.cohort import CohortDataModule
from medshift.datamodules.patches import Case, Patches, WholeVolumes
from medshift.errors import InputError, refuse, require
from medshift.imaging.cache import require_space
from medshift.imaging.cases import MASK, reference_column
from medshift.imaging.nifti import write_mask
from medshift.imaging.volumes import CachedVolume, Scaling
from medshift.layout import RunFolder
from medshift.parallel import problems_in
from medshift.tables import column_name


@dataclass(eq=False, kw_only=True)
class VolumeDataModule(CohortDataModule):
    """Patches for training, and whole volumes with their untouched masks for evaluation.

    Args:
        spacing: Millimetres between voxels of the working grid, along R, A and S.
        patch: Voxels of a training patch and of an inference window, along R, A and S.
        channels: The manifest's `_path` columns that form the input, in order.
        scaling: `percentiles` maps each file's `percentiles` to 0 and 1, and clips there. `tissue` divides
            each file by its tissue's median, unclipped. `shared_tissue` divides all of a case's channels by
            the first one's, which keeps the enhancement between contrast phases.
        percentiles: See `scaling`.
        crop: Whether a training patch is drawn at random or is the volume's central crop.
        tumour_share: The share of random patches that are placed on tumour.
        augmentation: Maps a training batch's inputs and masks to changed ones, as `VolumeAugmentation` does.
    """

    spacing: tuple[float, float, float]
    patch: tuple[int, int, int]
    channels: list[str] = field(default_factory=lambda: ["img_path"])
    scaling: Scaling = "percentiles"
    percentiles: tuple[float, float] = (1.0, 99.0)
    crop: Literal["random", "center"] = "random"
    tumour_share: float = 0.5
    augmentation: torch.nn.Module | None = None

    target_column: ClassVar[str] = MASK

    def __post_init__(self) -> None:
        self.channels = [column_name(channel) for channel in self.channels]
        rules = {
            "spacing must be three positive numbers": len(self.spacing) == 3 and min(self.spacing) > 0,
            "patch must be three positive numbers": len(self.patch) == 3 and min(self.patch) > 0,
            "percentiles must rise, from 0 to 100": 0 <= self.percentiles[0] < self.percentiles[1] <= 100,
            "tumour_share must be from 0 to 1": 0 <= self.tumour_share <= 1,
            f"channels must be one or more `_path` columns other than {MASK}": bool(self.channels)
            and all(column.endswith("_path") and column != MASK for column in self.channels),
        }
        require("data", rules)
        super().__post_init__()
        self._volumes: dict[int, CachedVolume] = {}

    @property
    def input_columns(self) -> list[str]:
        return list(self.channels)

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (len(self.channels), *self.patch)

    @property
    def num_classes(self) -> int:
        return 2

    @cached_property
    def miss_mm(self) -> float:
        """HD95 when one mask is empty: the largest diagonal in the whole cohort, so one value a study."""
        return max(self.volume(row).source_grid.diagonal_mm for row in self.cases.index)

    def volume(self, row: int) -> CachedVolume:
        if row not in self._volumes:
            case = self.cases.loc[row]
            self._volumes[row] = CachedVolume(
                files={column: Path(case[column]) for column in self.file_columns},
                reference=Path(case[reference_column(path_columns(self.cases))]),
                spacing=self.spacing,
                percentiles=self.percentiles,
                cache=self.cache,
                scaling=self.scaling,
            )
        return self._volumes[row]

    def blank_batch(self) -> dict[str, Any]:
        first = torch.zeros(1, dtype=torch.long)
        target = torch.zeros(1, 1, *self.patch, dtype=torch.uint8)
        batch = {
            "inputs": torch.zeros(1, *self.input_shape),
            "target": target,
            "domain": first,
            "index": first,
        }
        try:
            return self.on_after_batch_transfer(batch, 0)
        except (RuntimeError, TypeError, ValueError) as error:
            raise InputError(
                f"data.augmentation must take a batch's inputs and masks, and return both. {error}"
            ) from None

    def missing_from_cache(self, rows: list[int]) -> dict[str, int]:
        self.check_files()
        volumes = {self.cases.at[row, "case_id"]: self.volume(row) for row in rows}
        refuse("The cohort", problems_in(CachedVolume.check_headers, volumes, "Reading headers"))
        return {key: size for volume in volumes.values() for key, size in volume.missing().items()}

    def fill_cache(self, rows: list[int]) -> None:
        missing = self.missing_from_cache(rows)
        require_space(self.cache.folder, sum(missing.values()))
        work = {
            f"{self.cases.at[row, 'case_id']}, {column}": (self.volume(row), column)
            for row in rows
            for column, key in self.volume(row).keys.items()
            if key in missing
        }
        refuse("The cohort", problems_in(lambda item: CachedVolume.fill(*item), work, "Filling the cache"))

    def training_set(self, rows: list[int]) -> Patches:
        tumour_share = self.tumour_share if self.crop == "random" else None
        dtype = np.float16 if self.on_gpu else np.float32  # half the bytes to send, or one copy fewer
        return Patches(self._cases(rows), self.channels, self.patch, tumour_share, self.seed, dtype)

    def evaluation_set(self, rows: list[int]) -> WholeVolumes:
        return WholeVolumes(self._cases(rows), self.channels, self.patch, self.miss_mm)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        # A whole volume is scored on the CPU, so its mask would only have to come back.
        moved = {key: value for key, value in batch.items() if key == "inputs" or "source" not in batch}
        return batch | super().transfer_batch_to_device(moved, device, dataloader_idx)

    def on_after_batch_transfer(self, batch: dict[str, Any], dataloader_idx: int) -> dict[str, Any]:
        batch = super().on_after_batch_transfer(batch, dataloader_idx)
        if self.augmentation is not None and "source" not in batch:
            batch["inputs"], batch["target"] = self.augmentation(batch["inputs"], batch["target"])
        return batch

    def save_prediction(self, row: int, prediction: np.ndarray, folder: RunFolder) -> None:
        write_mask(prediction, self.volume(row).reference, folder.prediction(self.cases.at[row, "case_id"]))

    def _cases(self, rows: list[int]) -> list[Case]:
        return [Case(row, int(self.domains[row]), self.volume(row)) for row in rows]
