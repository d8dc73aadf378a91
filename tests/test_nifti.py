import gzip

import nibabel
import numpy as np
import pandas as pd
import pytest

from medshift.errors import InputError
from medshift.imaging.cases import find_identical
from medshift.imaging.nifti import read_grid, read_image, read_mask, write_mask
from tests.helpers import blobs, save_nifti

VOXELS = np.random.default_rng(0).integers(0, 120, (9, 10, 11))
MASK = blobs(VOXELS.shape, 0)
AFFINE = np.array([[0, 0, -2.2, 5], [-0.7, 0, 0, 6], [0, 0.7, 0, 7], [0, 0, 0, 1]])


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz"])
@pytest.mark.parametrize("dtype", ["u1", "i1", "<i2", ">i2", "u2", "i4", "i8", "f4", ">f8"])
def test_any_dtype_and_a_singleton_fourth_axis(tmp_path, dtype, suffix):
    header = nibabel.Nifti1Header(endianness=">" if ">" in dtype else "<")
    image = nibabel.Nifti1Image(VOXELS[..., None].astype(dtype), AFFINE, header, dtype=dtype)
    image.to_filename(path := tmp_path / f"a{suffix}")
    assert np.array_equal(read_image(path), VOXELS)
    assert read_grid(path).shape == VOXELS.shape


def test_slope_and_intercept_apply(tmp_path):
    image = nibabel.Nifti2Image(VOXELS.astype("i2"), AFFINE)
    image.header.set_slope_inter(-0.5, 10)
    image.to_filename(tmp_path / "a.nii.gz")
    assert np.array_equal(read_image(tmp_path / "a.nii.gz"), 10 - VOXELS / 2)


def test_a_gzip_file_of_several_members(tmp_path):
    content = nibabel.Nifti1Image(VOXELS.astype("i2"), AFFINE).to_bytes()
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(content[:900]) + gzip.compress(content[900:]))
    assert np.array_equal(read_image(tmp_path / "a.nii.gz"), VOXELS)


@pytest.mark.parametrize("stored", [MASK * np.uint8(255), MASK * np.float32(1), MASK + 1e-6 * VOXELS])
def test_masks_of_255_and_of_floats(tmp_path, stored):
    assert np.array_equal(read_mask(save_nifti(tmp_path / "m.nii.gz", stored)), MASK)


@pytest.mark.parametrize(
    ("read", "voxels", "message"),
    [
        (read_mask, (MASK * (1 + VOXELS % 2)).astype("u1"), "foreground values 1, 2"),
        (read_mask, np.where(MASK, np.nan, 0), "foreground values nan"),
        (read_image, np.where(MASK, np.nan, VOXELS), "NaN"),
        (read_image, np.zeros((4, 4, 4), "i2"), "blank"),
        (read_image, np.ones((4, 4, 4, 3), "i2"), "one 3D volume"),
        (read_image, np.eye(4, dtype="i2"), "one 3D volume"),
    ],
)
def test_unusable_contents_are_named(tmp_path, read, voxels, message):
    with pytest.raises(InputError, match=message):
        read(save_nifti(tmp_path / "a.nii.gz", voxels))


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz"])
@pytest.mark.parametrize("kept", [0, 30, 400, -4])
def test_a_file_cut_anywhere_is_refused(tmp_path, suffix, kept):
    path = save_nifti(tmp_path / f"a{suffix}", VOXELS.astype("i2"))
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match="truncated"):
        read_image(path)


def test_a_saved_mask_keeps_the_sources_shape_and_both_affines_but_not_its_scaling(tmp_path):
    source = nibabel.Nifti1Image(VOXELS[..., None].astype("i2"), AFFINE)
    source.set_qform(AFFINE * [-1, 1, 1, 1], code=1)
    source.header.set_slope_inter(3, 7)
    source.to_filename(tmp_path / "source.nii")
    write_mask(MASK, tmp_path / "source.nii", tmp_path / "mask.nii.gz")
    saved = nibabel.load(tmp_path / "mask.nii.gz")
    assert np.array_equal(saved.get_fdata(), MASK[..., None])
    assert np.allclose(saved.affine, AFFINE)
    assert np.allclose(saved.get_qform(), source.get_qform())


@pytest.mark.parametrize("blank_slices", [0, 9])
def test_one_scan_is_found_in_any_encoding_and_one_that_only_starts_alike_is_not(tmp_path, blank_slices):
    voxels = np.random.default_rng(0).integers(0, 100, (20, 20, 20)).astype(np.int16)
    voxels[..., :blank_slices] = 0
    altered = voxels.copy()
    altered[5, 5, -1] += 1
    scaled = nibabel.Nifti1Image(voxels * 2, np.eye(4))
    scaled.header.set_slope_inter(0.5, 0)
    scaled.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"moves the voxels"))
    images = {
        "a.nii.gz": nibabel.Nifti1Image(voxels, np.eye(4)),
        "b.nii": nibabel.Nifti2Image(voxels.astype(np.float64), np.eye(4)),
        "c.nii": nibabel.Nifti1Image(voxels, np.eye(4), nibabel.Nifti1Header(endianness=">")),
        "d.nii.gz": scaled,
        "e.nii.gz": nibabel.Nifti1Image(altered, np.eye(4)),
        "f.nii.gz": nibabel.Nifti1Image(voxels + 1, np.eye(4)),
    }
    for name, image in images.items():
        image.to_filename(tmp_path / name)
    (tmp_path / "g.nii.gz").write_bytes(b"damaged")
    ids, paths = list("abcdefg"), sorted(map(str, tmp_path.iterdir()))
    (found,) = find_identical(pd.DataFrame({"case_id": ids, "patient_id": ids, "img_path": paths}), None)
    assert list(found["case_id"]) == list("abcd")
