"""From what a user gives as data, a download or a manifest, to checked cases."""

from collections.abc import Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from medshift.cohorts.manifest import Cohort, checked_cohort, read_cohort
from medshift.errors import InputError
from medshift.options import call_with_options, choose

# By name, so that a command imports only the reader that it uses.
READERS = {
    name: f"medshift.cohorts.{name}:read_{name}"
    for name in ("mama_mia", "cbis_ddsm", "cmmd", "inbreast", "tommy", "mammography", "breakhis", "ubc_ocean")
}


def read_download(dataset: str, root: Path, options: Mapping[str, Any]) -> Cohort:
    reader = resolve_name(choose(READERS, dataset, "dataset"))
    return checked_cohort(call_with_options(reader, root, options, "dataset_options"), root)


def load_cohort(data: Path, dataset: str | None, options: Mapping[str, Any]) -> Cohort:
    if not data.exists():
        raise InputError(f"{data} does not exist. Give a download's folder or a manifest file.")
    if data.is_dir():
        if dataset is None:
            raise InputError(f"{data} is a folder. Give a manifest file, or name the folder's `dataset`.")
        return read_download(dataset, data, options)
    if options:
        raise InputError(f"dataset_options apply to a download, and {data} is a manifest. Remove them.")
    return read_cohort(data)
