"""A folder of NumPy arrays, written atomically and read through memory maps."""

import hashlib
import shutil
from pathlib import Path

import numpy as np
import xxhash

from medshift.errors import InputError
from medshift.files import atomic, digest, file_signature

# Uncompressed, two masks or tiles can share their size, their time, a header and a blank end.
_ALIKE_AT_THE_ENDS = (".nii", ".bmp", ".tif", ".tiff", ".pgm", ".ppm")


class ArrayCache:
    """Arrays by key. A key must cover everything that its array depends on."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def __contains__(self, key: str) -> bool:
        try:
            self[key]
        except (FileNotFoundError, EOFError, ValueError):  # a cut-off copy is rebuilt like a missing one
            return False
        return True

    def __getitem__(self, key: str) -> np.ndarray:
        return np.load(self._path(key), mmap_mode="c")  # copy on write: torch warns of read-only arrays

    def __setitem__(self, key: str, array: np.ndarray) -> None:
        with atomic(self._path(key), durable=False) as partial:
            np.save(partial, array)

    def signature(self, path: str | Path) -> str:
        """What stands for a source file in a key. One that its ends cannot identify is read whole, once."""
        quick = file_signature(path)
        if not str(path).lower().endswith(_ALIKE_AT_THE_ENDS):
            return quick
        path = Path(path).resolve()
        if (key := f"{digest(quick, str(path), path.stat().st_ctime_ns)}.contents") not in self:
            with path.open("rb") as file:
                self[key] = np.array([hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()])
        return str(self[key][0])

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.npy"


def free_bytes(folder: Path) -> int:
    """Free space on the disk where `folder` is or would be."""
    folder = folder.absolute()
    return shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free


def require_space(folder: Path, needed: int) -> None:
    if needed > (free := free_bytes(folder)):
        raise InputError(
            f"The cache needs {needed / 1e9:.2f} GB more, and {folder} has {free / 1e9:.2f} GB free. "
            "Free some space, or choose another disk with --cache."
        )
