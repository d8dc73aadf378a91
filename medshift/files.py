"""Writing files safely, naming them safely, and telling when they have changed."""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

SYNTHETIC_MARKER = "SYNTHETIC.txt"
_UNSAFE = re.compile(r'[\x00-\x1f/\\:*?"<>|%]|^\.|[. ]$')
_LONGEST_NAME_BYTES = 150
_END_BYTES = 4096


@contextmanager
def atomic(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` only if the block succeeds.

    A `durable` file is on the disk by then, so that a node's crash cannot leave it empty.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex[:12]}.{path.name}")
    try:
        yield partial
        if durable:
            with partial.open("ab") as file:
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove_partial_files(folder: Path) -> None:
    """Delete what `atomic` left when its process was killed. Nothing else may be writing there."""
    for path in folder.glob(f".{'[0-9a-f]' * 12}.*"):
        path.unlink()


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


def safe_name(text: str) -> str:
    """One path component for any text. Ordinary names are unchanged, and different texts stay different."""
    name = _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", text)
    if len(name.encode()) > _LONGEST_NAME_BYTES:
        return f"{name.encode()[: _LONGEST_NAME_BYTES - 20].decode(errors='ignore')}~{digest(text)[:12]}"
    return name


def portable_path(path: Path, start: Path, root: Path) -> str:
    """`path` relative to `start` if it lies under `root` (and so moves with it), otherwise absolute."""
    return Path(os.path.relpath(path, start)).as_posix() if path.is_relative_to(root) else str(path)


def digest(*parts: object) -> str:
    """A short hash of JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


def file_signature(path: str | Path) -> str:
    """A value that changes with the file's contents, without reading all of them.

    A gzip file ends in a checksum of its contents, so its signature survives copying. Any other file's
    signature includes its modification time.
    """
    with Path(path).open("rb") as file:
        status = os.fstat(file.fileno())
        head = file.read(_END_BYTES)
        file.seek(max(0, status.st_size - _END_BYTES))
        ends = hashlib.sha256(head + file.read()).hexdigest()
    return digest(status.st_size, ends, None if str(path).lower().endswith(".gz") else status.st_mtime_ns)
