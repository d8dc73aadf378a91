"""What every modality shares: a manifest, one fold's roles, and loaders over them."""

import logging
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd
import torch
from jsonargparse.typing import Path_fr, path_type
from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader, Dataset

from medshift.cohorts.controls import inherited_centers
from medshift.cohorts.datasets import load_cohort
from medshift.cohorts.groups import join_identical, parted
from medshift.cohorts.left_out import left_out_notes
from medshift.cohorts.manifest import ID_COLUMNS, missing_files, shared_files
from medshift.cohorts.protocols import LEAKY
from medshift.cohorts.shift import CONTROLS, SHIFT
from medshift.cohorts.splits import fold_roles, make_splits, read_splits
from medshift.datamodules.batches import DomainSampler, EpochSampler, WholeBatchSampler, collate
from medshift.errors import InputError, refuse, some
from medshift.files import digest
from medshift.imaging.cache import ArrayCache
from medshift.imaging.cases import SLIDE, find_identical
from medshift.layout import RunFolder
from medshift.parallel import usable_cores

logger = logging.getLogger(__name__)

if TYPE_CHECKING:
    InputPath = Path | str
    OutputPath = Path | str
else:
    # jsonargparse's own types make a path in a config file relative to that file.
    InputPath = Path_fr | Path | str
    OutputPath = path_type("dr") | path_type("dcc") | Path | str


@dataclass(eq=False, kw_only=True)
class CohortDataModule(LightningDataModule):
    """One fold of a cohort. A batch holds `inputs`, `target`, `domain` and `index`, a row of `cases`.

    Args:
        manifest: The manifest file.
        splits: The splits file. Without it or `protocols`, every case is a test case.
        protocols: In the place of a file, protocols with their options, as in an experiment.
        protocol: The protocol to take from the splits, if they hold several.
        fold: The fold to take, if the protocol has several.
        cache_dir: Where preprocessed cases are kept. Arms, folds and studies can share it.
        batch_size: Training cases in a step, on each device.
        balance_domains: Draw each training batch evenly from the centers, whatever their sizes. By default,
            only for a model with a generalisation method.
        num_workers: Loading processes. By default up to four beside a GPU, and none on a CPU.
        seed: Seeds the order of cases and what is drawn from each.
    """

    manifest: InputPath
    splits: InputPath | None = None
    protocols: dict[str, dict[str, Any]] | None = None
    protocol: str | None = None
    fold: str | None = None
    cache_dir: OutputPath = "runs/cache"
    batch_size: int = 1
    balance_domains: bool | None = None
    num_workers: int | None = None
    seed: int = 0

    dataset: ClassVar[str | None] = None  # the reader, when `manifest` is a download's folder
    target_column: ClassVar[str]

    def __post_init__(self) -> None:
        super().__init__()
        if self.batch_size < 1 or (self.num_workers or 0) < 0:
            raise InputError("data.batch_size must be 1 or more, and data.num_workers 0 or more.")
        if self.splits is not None and self.protocols:
            raise InputError("data.splits and data.protocols each give the splits. Remove one.")
        self.cache = ArrayCache(Path(self.cache_dir))
        self._signatures: dict[str, str] = {}
        cohort = load_cohort(Path(self.manifest), self.dataset, {})
        if SLIDE in cohort.manifest:
            from medshift.imaging.tiling import tiled  # only slides need libvips

            cohort = tiled(cohort, self.cache.folder, {})
        self.cases, self.left_out = cohort
        if (
            Path(self.manifest).is_dir() or self.protocols
        ):  # otherwise a study, or `medshift split`, has said so
            for note in left_out_notes(self.left_out):
                logger.warning(note)
        self.roles = pd.Series("test", self.cases.index)
        centers = self.cases["center_id"]
        if (splits := self._splits()) is not None:
            self.roles = self.cases["case_id"].map(fold_roles(splits, self.protocol, self.fold, self.seed))
            self.protocol = self.protocol or splits["protocol"].iloc[0]
            if self.protocol in CONTROLS:
                held_out = self.cases["case_id"].map(fold_roles(splits, SHIFT, self.fold, self.seed))
                centers = inherited_centers(self.cases, self.roles, held_out)
        self.domains = pd.factorize(centers, sort=True, use_na_sentinel=False)[0]

    # What a modality supplies.

    @property
    def input_columns(self) -> list[str]:
        """The manifest's `_path` columns that the model sees."""
        raise NotImplementedError

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one training input, channels first."""
        raise NotImplementedError

    @property
    def num_classes(self) -> int:
        raise NotImplementedError

    def blank_batch(self) -> dict[str, Any]:
        """A training batch of zeros, to try a model on."""
        raise NotImplementedError

    def missing_from_cache(self, rows: list[int]) -> dict[str, int]:
        """The bytes still to be cached for these rows, by key, after checking their headers."""
        raise NotImplementedError

    def fill_cache(self, rows: list[int]) -> None:
        raise NotImplementedError

    def training_set(self, rows: list[int]) -> Dataset:
        """Samples by `(epoch, position)`, from which all their randomness is derived."""
        raise NotImplementedError

    def evaluation_set(self, rows: list[int]) -> Dataset:
        raise NotImplementedError

    def save_prediction(self, row: int, prediction: Any, folder: RunFolder) -> None:
        raise NotImplementedError

    def fill_for_model(self, rows: list[int]) -> None:
        """Cache what needs the model too. A run does this by itself, on its own device."""

    def sampler(self, rows: list[int], ranks: int, rank: int) -> EpochSampler:
        if self.balance_domains:
            return DomainSampler(self.domains[rows], self.batch_size, ranks, rank, self.seed)
        return EpochSampler(rows, ranks, rank, seed=self.seed)  # type: ignore[arg-type]

    @property
    def evaluation_batch_size(self) -> int:
        return 1

    @property
    def vector_length(self) -> int:
        return 0

    @property
    def described_cases(self) -> pd.DataFrame:
        """`cases`, with any further columns that results are grouped by."""
        return self.cases

    # What all modalities share.

    @property
    def input_size(self) -> tuple[int, ...]:
        return self.input_shape[1:]

    @property
    def in_channels(self) -> int:
        return self.input_shape[0]

    @property
    def labelled(self) -> bool:
        return self.target_column in self.cases

    @property
    def file_columns(self) -> list[str]:
        """Every `_path` column that is read."""
        has_target_files = self.labelled and self.target_column.endswith("_path")
        return self.input_columns + [self.target_column] * has_target_files

    def rows(self, role: str) -> list[int]:
        if not (rows := self.cases.index[self.roles == role].tolist()):
            raise InputError(f"There are no {role} cases. Give `splits`, which `medshift split` writes.")
        return rows

    def require_labels(self) -> None:
        if not self.labelled:
            raise InputError(f"The manifest has no column {self.target_column}. Add it to train or score.")

    def check_files(self) -> None:
        if absent := [column for column in self.file_columns if column not in self.cases]:
            raise InputError(
                f"The manifest has no column {some(absent)}. Add it, or choose an arm that does not need "
                "it with --arm."
            )
        problems = missing_files(self.cases, self.file_columns)
        refuse("The cohort", problems or shared_files(self.cases, self.file_columns))

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        """Hashes of what a result depends on. They ignore where the files are."""
        self.check_files()
        return {
            "cases": digest(self.cases[ID_COLUMNS].to_numpy().tolist()),
            "split": digest(self.roles.fillna("").tolist()),
            "images": self._column_digest(self.input_columns),
            "labels": self._column_digest([self.target_column] * self.labelled),
        }

    def signature(self, path: str) -> str:
        if path not in self._signatures:
            self._signatures[path] = self.cache.signature(path)
        return self._signatures[path]

    def _splits(self) -> pd.DataFrame | None:
        if self.protocols:
            self.cases = join_identical(self.cases, find_identical(self.cases, self.cache))
            return make_splits(self.cases, self.protocols, [self.seed])
        return None if self.splits is None else read_splits(Path(self.splits), self.cases)

    def _column_digest(self, columns: list[str]) -> str:
        return digest(
            [[*map(self.signature if name.endswith("_path") else str, self.cases[name])] for name in columns]
        )

    def prepare_data(self) -> None:
        used = self.cases[self.roles.notna()]
        self.fill_cache(used.index.tolist())
        if self.protocol not in LEAKY:
            identical = find_identical(used, self.cache, self.input_columns)
            refuse("The split", parted(identical, self.roles.set_axis(self.cases["case_id"])))

    def setup(self, stage: str) -> None:
        if stage != "predict":
            self.require_labels()

    def train_dataloader(self) -> DataLoader:
        rows, trainer = self.rows("train"), self.trainer
        sampler = self.sampler(rows, *self._ranks)
        # Lightning starts the workers of a resumed run before it tells the sampler the epoch.
        sampler.set_epoch(trainer.current_epoch if trainer else 0)
        return self._loader(self.training_set(rows), batch_size=self.batch_size, sampler=sampler)

    def val_dataloader(self) -> DataLoader:
        return self._evaluation_loader(self.rows("val"))

    def test_dataloader(self) -> DataLoader:
        return self._evaluation_loader(self.rows("test"))

    def predict_dataloader(self) -> DataLoader:
        return self.test_dataloader()

    def on_after_batch_transfer(self, batch: dict[str, Any], dataloader_idx: int) -> dict[str, Any]:
        # Inputs may travel in the cache's float16, and widen on the device.
        return {**batch, "inputs": batch["inputs"].float()}

    @property
    def on_gpu(self) -> bool:
        return self.trainer is not None and self.trainer.strategy.root_device.type == "cuda"

    @property
    def _ranks(self) -> tuple[int, int]:
        """How many there are, and which this is."""
        return (self.trainer.world_size, self.trainer.global_rank) if self.trainer else (1, 0)

    def _evaluation_loader(self, rows: list[int]) -> DataLoader:
        sampler = WholeBatchSampler(len(rows), self.evaluation_batch_size, *self._ranks)
        return self._loader(self.evaluation_set(rows), batch_size=self.evaluation_batch_size, sampler=sampler)

    def _loader(self, dataset: Dataset, **options: Any) -> DataLoader:
        workers = min(4, usable_cores() - 1) * self.on_gpu if self.num_workers is None else self.num_workers
        return DataLoader(
            dataset,
            num_workers=workers,
            persistent_workers=workers > 0,
            pin_memory=self.on_gpu,
            collate_fn=collate,
            generator=torch.Generator().manual_seed(self.seed),
            **options,
        )
