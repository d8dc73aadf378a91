"""Hashes of decoded pixels, by which one image is known under two names."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import xxhash

from medshift.errors import InputError
from medshift.files import digest, file_signature
from medshift.imaging.cache import ArrayCache
from medshift.parallel import problems_in

_CHUNK = 2**16  # converted values stay in the processor's cache


def pixel_digest(pixels: np.ndarray) -> str:
    """Equal for equal values in any number type. A constant image identifies nobody, and gives ""."""
    values = pixels.T.ravel() if pixels.flags.f_contiguous else pixels.ravel()  # NIfTI is column-major
    # Comparing with the value three on also finds a tile of one colour constant.
    if (values[3:_CHUNK] == values[:_CHUNK][:-3]).all() and (values[3:] == values[:-3]).all():
        return ""
    hasher = xxhash.xxh3_128(repr(pixels.shape).encode())
    for start in range(0, len(values), _CHUNK):
        hasher.update(values[start : start + _CHUNK].astype(np.float32).data)
    return hasher.hexdigest()


def remember_pixels(cache: ArrayCache, path: str | Path, pixels: np.ndarray) -> None:
    """Keep the digest of a file that is being decoded anyway."""
    cache[_key(cache, path)] = np.array([pixel_digest(pixels)])


def pixel_digests(
    readers: Mapping[str, Callable[[Path], np.ndarray]], cache: ArrayCache | None
) -> dict[str, str]:
    """The digest of each path that its reader can decode. Whatever uses the others reports them."""
    digests = {}
    if cache:
        for path in readers:
            with suppress(OSError, EOFError, ValueError):
                digests[path] = str(cache[_key(cache, path)][0])

    def decode(copies: list[str]) -> None:
        with suppress(InputError):
            digests.update(dict.fromkeys(copies, pixel_digest(readers[copies[0]](Path(copies[0])))))
            if cache:
                cache[_key(cache, copies[0])] = np.array([digests[copies[0]]])

    work = defaultdict(list)  # a gzip file's signature holds its checksum, so its copies are decoded once
    for path in readers.keys() - digests.keys():
        work[file_signature(path) if path.lower().endswith(".gz") else path].append(path)
    problems_in(decode, work, "Comparing pixels")
    return {path: value for path, value in digests.items() if value}


def _key(cache: ArrayCache, path: str | Path) -> str:
    return f"{digest('pixels', cache.signature(path))}.pixels"
