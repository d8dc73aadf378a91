"""NIfTI files in and out. Arrays have the file's own axis order."""

import itertools
import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from isal import igzip
from isal.igzip_lib import IsalError
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError
from nibabel.wrapstruct import WrapStructError

from medshift.errors import InputError, some
from medshift.files import atomic
from medshift.imaging.grid import Grid

_CHUNK = 2**17  # voxels unzipped at a time, to stay in the processor's cache
_OPENING = 1024
_METRES_AND_MICRONS = (1, 3)  # NIfTI's unit codes
_BAD_HEADER = (HeaderDataError, ImageFileError, WrapStructError)
_DAMAGE: Any = (OSError, EOFError, ValueError, zlib.error, IsalError, *_BAD_HEADER)
_UNUSABLE_TYPE = (KeyError, TypeError)


def read_grid(path: Path) -> Grid:
    """The grid, from the header alone."""
    image = _open(path)
    header, affine = image.header, image.affine
    if header["xyzt_units"] % 8 in _METRES_AND_MICRONS:
        raise InputError(f"{path} gives its spacing in metres or microns. Save it in millimetres.")
    # As in MONAI, an sform that contradicts the header's voxel sizes gives way to the qform.
    if header["qform_code"] and not np.allclose(Grid((), affine).spacing, header.get_zooms()[:3]):
        affine = image.get_qform()
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine) < 4:
        raise InputError(f"{path} has no usable spacing or orientation. Repair its header.")
    return Grid(tuple(int(size) for size in image.shape[:3]), affine)


def check_grid(path: Path, reference: Path, expected: Grid) -> None:
    if not expected.matches(grid := read_grid(path)):
        raise InputError(
            f"{path} ({grid}) and {reference.name} ({expected}) are on different grids. "
            "Resample one onto the other."
        )


def read_image(path: Path) -> np.ndarray:
    """The voxels after `scl_slope` and `scl_inter`, in the file's dtype where those change nothing."""
    voxels = _read_voxels(path)
    lowest, highest = voxels.min(), voxels.max()
    if not np.isfinite([lowest, highest]).all():
        raise InputError(f"{path} holds NaN or infinite voxels. Replace them, with 0 for example.")
    if lowest == highest:
        raise InputError(f"{path} is blank: every voxel is {lowest}. Export or download it again.")
    return voxels


def read_mask(path: Path) -> np.ndarray:
    """A boolean mask from a file that holds 0 and at most one other value."""
    voxels = _read_voxels(path)
    if voxels.dtype.kind == "f":
        voxels = voxels.round(3)  # scaled integer storage leaves noise around 0 and 1
    mask = voxels != 0
    values = np.unique(voxels.T[mask.T])  # transposed, the arrays are read in memory order
    if len(values) > 1 or not (values > 0).all():
        raise InputError(
            f"{path} has the foreground values {some(values, 6)}. "
            "Save the mask with 0 for background and one positive value for tumour."
        )
    return mask


def opening(path: Path) -> tuple[object, ...] | None:
    """The shape, and where and how the first voxels that differ begin. Equal images have equal openings.

    It reads little past the header, which it does not check. A file that cannot be read gives None.
    """
    with suppress(*_DAMAGE, *_UNUSABLE_TYPE), _unzipped(path) as file:
        block = file.read(nibabel.Nifti1Header.sizeof_hdr)
        if not nibabel.Nifti1Header.may_contain_header(block):
            block += file.read(nibabel.Nifti2Header.sizeof_hdr - len(block))
        kind = nibabel.Nifti1Header if len(block) == nibabel.Nifti1Header.sizeof_hdr else nibabel.Nifti2Header
        header = kind(block, check=False)
        dtype, scaling = header.get_data_dtype(), header.get_slope_inter()
        file.seek(max(header.get_data_offset(), header.single_vox_offset))
        for skipped in itertools.count():
            values = _scaled(np.frombuffer(file.read(_OPENING * dtype.itemsize), dtype), *scaling)
            if len(values := values.astype(np.float32)) < _OPENING or (values != values[0]).any():
                return header.get_data_shape()[:3], skipped, hash(values.tobytes())
    return None


def write_mask(mask: np.ndarray, source: Path, path: Path) -> None:
    """Save a mask as uint8 .nii.gz with the shape, sform and qform of the file `source`."""
    like = _open(source)
    image = type(like)(mask.view(np.uint8).reshape(like.shape), None, like.header, dtype=np.uint8)
    image.header.extensions.clear()  # converters put DICOM tags there, patient details among them
    image.header["cal_min"], image.header["cal_max"] = 0, 1
    with atomic(path) as partial:
        partial.write_bytes(igzip.compress(image.to_bytes(), mtime=0))


def _open(path: Path) -> nibabel.Nifti1Image:
    with _reading(path):
        image = nibabel.load(path)
    if not isinstance(image, nibabel.Nifti1Image):
        raise InputError(f"{path} is not a .nii or .nii.gz file. Convert it.")
    if image.ndim < 3 or min(image.shape) < 1 or any(size != 1 for size in image.shape[3:]):
        raise InputError(f"{path} has shape {image.shape}. Save one 3D volume in each file.")
    if image.get_data_dtype().kind not in "iuf":
        raise InputError(f"{path} holds colour or complex voxels. Save it with one number a voxel.")
    return image


def _read_voxels(path: Path) -> np.ndarray:
    proxy = _open(path).dataobj
    assert isinstance(proxy, nibabel.arrayproxy.ArrayProxy)
    voxels = np.empty(math.prod(proxy.shape), proxy.dtype)
    with _reading(path), _unzipped(path) as file:
        file.seek(proxy.offset)
        for start in range(0, len(voxels), _CHUNK):
            if file.readinto(chunk := voxels[start : start + _CHUNK]) < chunk.nbytes:
                raise EOFError("it ends early")
        file.read()  # gzip checks its checksum at the end
    return _scaled(voxels.reshape(proxy.shape[:3], order="F"), proxy.slope, proxy.inter)


def _unzipped(path: Path) -> Any:
    return igzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def _scaled(voxels: np.ndarray, slope: float | None, inter: float | None) -> np.ndarray:
    if slope is not None and (slope, inter) != (1, 0):
        return voxels * np.float64(slope) + inter
    return voxels.astype(voxels.dtype.newbyteorder("="), copy=False)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, PermissionError):
        raise InputError(f"{path} does not exist or may not be read. Supply the file.") from None
    except _DAMAGE as error:
        raise InputError(
            f"{path} is truncated, damaged or not NIfTI ({error}). Copy or download it again."
        ) from None
