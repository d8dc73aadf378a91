"""From what a user gives as data, a download or a manifest, to checked cases."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from medshift.cohorts.mama_mia import read_mama_mia
from medshift.cohorts.manifest import checked_manifest, read_manifest
from medshift.errors import InputError
from medshift.options import call_with_options, choose

READERS: dict[str, Callable[..., pd.DataFrame]] = {"mama_mia": read_mama_mia}


def read_download(dataset: str, root: Path, options: Mapping[str, Any]) -> pd.DataFrame:
    reader = choose(READERS, dataset, "dataset")
    return checked_manifest(call_with_options(reader, root, options, "dataset_options"), root)


def load_cohort(data: Path, dataset: str | None, options: Mapping[str, Any]) -> pd.DataFrame:
    if not data.exists():
        raise InputError(f"{data} does not exist. Give a download's folder or a manifest file.")
    if data.is_dir():
        if dataset is None:
            raise InputError(f"{data} is a folder. Give a manifest file, or name the folder's `dataset`.")
        return read_download(dataset, data, options)
    if options:
        raise InputError(f"dataset_options apply to a download, and {data} is a manifest. Remove them.")
    return read_manifest(data)
