"""Locks on folders. The system releases one when its process dies, so none is ever stale."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from medshift.errors import InputError

LOCK = ".lock"
WAIT = -1


@contextmanager
def holding(folder: Path, patience: float = 2) -> Iterator[None]:
    """Keep other commands out, after waiting some seconds for one that is in, or with `WAIT` for good."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / LOCK).acquire(patience)
    except filelock.Timeout:
        raise InputError(
            f"Another command is working in {folder}. Wait for it, or use another folder."
        ) from None
    with lock:
        yield


def is_held(folder: Path) -> bool:
    if not (folder / LOCK).exists():
        return False
    try:
        with filelock.FileLock(folder / LOCK, timeout=0):
            return False
    except filelock.Timeout:
        return True
    except OSError:  # someone else's folder, which may only be read
        return False
