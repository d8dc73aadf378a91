"""Opening the files of a manifest of any modality: checking them, and finding identical pixels."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pandas as pd

from medshift.cohorts.groups import identical_cases
from medshift.cohorts.left_out import VIEWS
from medshift.cohorts.manifest import path_columns
from medshift.errors import InputError
from medshift.imaging.cache import ArrayCache
from medshift.imaging.identity import pixel_digest, pixel_digests

MASK = "mask_path"
SLIDE = "slide_path"


def reference_column(columns: Sequence[str]) -> str:
    """The file whose grid a case is scored on, and which all its other files must share."""
    return "img_path" if "img_path" in columns else columns[0]


def image_columns(manifest: pd.DataFrame) -> list[str]:
    """Where identical pixels mean one patient. Masks can agree by chance; slides are compared as tiles."""
    return [column for column in path_columns(manifest) if column not in (MASK, SLIDE)]


def find_identical(
    manifest: pd.DataFrame, cache: ArrayCache | None, columns: Sequence[str] | None = None
) -> list[pd.DataFrame]:
    """Each set of cases that share an image's pixels."""
    columns = image_columns(manifest) if columns is None else columns
    files = [(column, path) for column in columns for path in manifest[column].tolist() if path]
    unique = _unlike_any_other([path for column, path in files if _is_volume(column, path)])
    readers = {
        path: _reader(column, path) for column, path in files if path not in unique and Path(path).is_file()
    }
    return identical_cases(manifest, columns, pixel_digests(readers, cache))


def check_case(files: Mapping[str, Path], digests: dict[str, str]) -> None:
    """Decode one case's files, by manifest column, note their digests, and report all that is wrong."""
    problems = []
    for column, path in files.items():
        try:
            if found := pixel_digest(_reader(column, str(path))(path)):
                digests[str(path)] = found
            if _is_volume(column, str(path)):
                from medshift.imaging.nifti import check_grid, read_grid

                reference = files[reference_column(list(files))]
                check_grid(path, reference, read_grid(reference))
        except InputError as error:
            problems.append(str(error))
    if problems:
        raise InputError(" ".join(dict.fromkeys(problems)))


def _unlike_any_other(volumes: list[str]) -> set[str]:
    """Those whose first voxels already set them apart, so that they need no decoding."""
    if not volumes:
        return set()
    from medshift.imaging.nifti import opening

    openings = [opening(Path(path)) for path in volumes]
    counts = Counter(openings)
    return {path for path, start in zip(volumes, openings, strict=True) if counts[start] == 1}


def _is_volume(column: str, path: str) -> bool:
    return column == MASK or path.lower().endswith((".nii", ".gz"))


def _reader(column: str, path: str) -> Callable[[Path], np.ndarray]:
    """Looked up by name, so that a cohort loads only its own decoders."""
    if _is_volume(column, path):
        name = "nifti:read_mask" if column == MASK else "nifti:read_image"
    else:
        name = (
            "pictures:read_pixels"
            if column in VIEWS
            else "bands:read_overview"
            if column == SLIDE
            else "tiles:read_tile"
        )
    return resolve_name(f"medshift.imaging.{name}")
