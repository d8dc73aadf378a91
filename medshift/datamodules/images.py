"""Classification of cases whose images are cached whole: what mammograms and tiles share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from torch.utils.data import Dataset

from medshift.cohorts.labels import LABEL, class_numbers, classes_in
from medshift.cohorts.manifest import domain_column
from medshift.datamodules.cohort import CohortDataModule
from medshift.errors import InputError, refuse
from medshift.files import digest
from medshift.imaging.cache import ArrayCache, require_space
from medshift.imaging.identity import remember_pixels
from medshift.parallel import problems_in


@dataclass
class CachedCases(Dataset):
    """Each sample's numbers, and its arrays by their keys in the cache. Several keys are channels."""

    numbers: Sequence[Mapping[str, Any]]
    keys: Sequence[Mapping[str, Sequence[str]]]
    cache: ArrayCache

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, key: tuple[int, int] | int) -> dict[str, Any]:
        position = key[1] if isinstance(key, tuple) else key
        arrays = {
            name: np.concatenate([self.cache[part] for part in parts])
            for name, parts in self.keys[position].items()
        }
        return {**arrays, **self.numbers[position]}


@dataclass(eq=False, kw_only=True)
class ImageDataModule(CohortDataModule):
    """Labelled images. A batch's `target` is a class number.

    Args:
        size: The height and width that the network sees.
        classes: The labels, in the order of the network's outputs. Of two, the second is positive. By
            default benign and malignant (or 0 and 1), or else the manifest's labels in alphabetical order.
    """

    size: tuple[int, int]
    classes: list[str | int] | None = None

    target_column: ClassVar[str] = LABEL

    def __post_init__(self) -> None:
        if len(self.size) != 2 or min(self.size) < 1:
            raise InputError("data.size must be two positive numbers: height and width.")
        if self.classes is not None and not 1 < len(self.classes) == len(
            {str(c).lower() for c in self.classes}
        ):
            raise InputError("data.classes must list two or more different labels.")
        super().__post_init__()
        if "magnification" in self.cases:
            domain_column(self.cases, "magnification")  # results are grouped by it, so none may be blank

    # What a modality supplies.

    @property
    def recipes(self) -> dict[str, tuple[object, int]]:
        """For each array made from a file, by its name in a batch: all that it depends on, and its bytes."""
        raise NotImplementedError

    def decode(self, path: Path) -> tuple[Any, np.ndarray]:
        """The image as `make` takes it, and its pixels."""
        raise NotImplementedError

    def make(self, name: str, image: Any) -> np.ndarray:
        raise NotImplementedError

    # What they share.

    @cached_property
    def class_names(self) -> list[str]:
        if self.classes is None and not self.labelled:
            raise InputError("The manifest has no column label. Add it, or list the classes in data.classes.")
        return [str(name) for name in self.classes or classes_in(self.cases[LABEL])]

    @cached_property
    def targets(self) -> np.ndarray:
        return class_numbers(self.cases, self.class_names)

    def require_labels(self) -> None:
        super().require_labels()
        self.targets  # noqa: B018  (names any unknown label)

    @property
    def num_classes(self) -> int:
        return len(self.class_names)

    @property
    def evaluation_batch_size(self) -> int:
        return self.batch_size

    @property
    def described_cases(self) -> pd.DataFrame:
        """`cases`, with `exposure`: whether training or validation has seen the case's center."""
        seen = self.cases["center_id"].isin(self.cases["center_id"][self.roles.isin(["train", "val"])])
        return self.cases.assign(exposure=np.where(seen, "seen", "unseen")) if seen.any() else self.cases

    def blank_batch(self) -> dict[str, Any]:
        numbers = dict.fromkeys(["target", "domain", "index"], torch.arange(2))
        return {"inputs": torch.zeros(2, *self.input_shape), **numbers}

    def key(self, name: str, path: str) -> str:
        return digest(name, self.recipes[name][0], self.signature(path))

    def missing_from_cache(self, rows: list[int]) -> dict[str, int]:
        return {self.key(name, path): self.recipes[name][1] for _, path, name in self._to_make(rows)}

    def fill_cache(self, rows: list[int]) -> None:
        work: dict[str, tuple[str, list[str]]] = {}
        for file, path, name in self._to_make(rows):
            work.setdefault(file, (path, []))[1].append(name)
        require_space(
            self.cache.folder, sum(self.recipes[name][1] for _, names in work.values() for name in names)
        )
        refuse("The cohort", problems_in(lambda item: self._fill(*item), work, "Filling the cache"))

    def evaluation_set(self, rows: list[int]) -> CachedCases:
        numbers = [
            {"index": row, "domain": int(self.domains[row])}
            | ({"target": int(self.targets[row])} if self.labelled else {})
            for row in rows
        ]
        keys = [
            {name: [self.key(name, path) for path in paths] for name in self.recipes}
            for paths in self.cases.loc[rows, self.input_columns].to_numpy()
        ]
        return CachedCases(numbers, keys, self.cache)

    def training_set(self, rows: list[int]) -> Dataset:
        return self.evaluation_set(rows)

    def _to_make(self, rows: list[int]) -> list[tuple[str, str, str]]:
        """Each array that the cache lacks: its case and column, its file, and its name."""
        self.check_files()
        return [
            (f"{case_id}, {column}", path, name)
            for column in self.input_columns
            for case_id, path in self.cases.loc[rows, ["case_id", column]].to_numpy()
            for name in self.recipes
            if self.key(name, path) not in self.cache
        ]

    def _fill(self, path: str, names: list[str]) -> None:
        image, pixels = self.decode(Path(path))
        remember_pixels(self.cache, path, pixels)
        for name in names:
            self.cache[self.key(name, path)] = self.make(name, image)
