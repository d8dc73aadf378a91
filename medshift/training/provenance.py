"""What a run's results came from, beyond its settings: the code, the libraries and the machine."""

import hashlib
import inspect
import platform
import subprocess
import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch
from lightning.pytorch import Trainer

from medshift.datamodules import CohortDataModule
from medshift.training.precision import device_name

# These are told apart by their versions. Any other class is the user's own.
_LIBRARIES = {"medshift", "lightning", "monai", "timm", "torch", "torchmetrics", "torchvision"}
_PACKAGES = sorted(
    {*_LIBRARIES, "gudhi", "nibabel", "numba", "numpy", "pandas", "pillow", "pydicom", "scipy"}
)


def source_hashes(config: dict[str, Any]) -> dict[str, str]:
    """A hash of each file that defines one of the user's classes or their bases, and of local weights."""
    hashes = {}
    for key, value in _pairs(config):
        if key == "class_path" and inspect.isclass(named := resolve_name(value)):
            for module in {base.__module__ for base in named.__mro__}:
                own = module.partition(".")[0] not in _LIBRARIES | sys.stdlib_module_names
                if own and (path := getattr(sys.modules[module], "__file__", None)):
                    hashes[f"source.{module}"] = _file_hash(Path(path))
        elif key == "weights" and isinstance(value, str) and Path(value).expanduser().is_file():
            hashes["source.weights"] = _file_hash(Path(value).expanduser())
    return hashes


def provenance(trainer: Trainer, data: CohortDataModule) -> dict[str, Any]:
    tables = {"manifest": data.manifest, "splits": data.splits}
    return {
        "device": device_name(trainer.strategy.root_device),
        "precision": trainer.precision,
        "ranks": trainer.world_size,
        "threads": torch.get_num_threads(),
        "effective_batch_size": data.batch_size * trainer.world_size * trainer.accumulate_grad_batches,
        "seed": data.seed,
        "sha256": {
            name: _file_hash(Path(path)) for name, path in tables.items() if path and Path(path).is_file()
        },
        "git": {"medshift": _commit(Path(__file__)), "working_directory": _commit(Path.cwd())},
        "versions": {"python": platform.python_version(), **dict(_versions())},
    }


def _pairs(value: Any) -> Iterator[tuple[Any, Any]]:
    for key, item in (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    ):
        yield key, item
        yield from _pairs(item)


def _file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _versions() -> Iterator[tuple[str, str]]:
    for name in [*_PACKAGES, "xgboost", "xgboost-cpu"]:
        yield from ((name, found.version) for found in metadata.distributions(name=name))


def _commit(path: Path) -> str | None:
    """The commit of the repository that tracks `path`, ending in -dirty if its files have changed."""

    def git(*words: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(path if path.is_dir() else path.parent), *words]
        return (
            subprocess.run(command, capture_output=True, check=True).stdout.decode(errors="replace").strip()
        )

    try:
        git("ls-files", "--error-unmatch", str(path))
        return git("rev-parse", "HEAD") + "-dirty" * bool(
            git("status", "--porcelain", "--untracked-files=no")
        )
    except (OSError, subprocess.CalledProcessError):
        return None
