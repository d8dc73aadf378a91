"""The cached arrays against MONAI's transforms."""

import ast

import nibabel
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai import transforms
from scipy import ndimage
from scipy.spatial.transform import Rotation

from medshift.imaging.cache import ArrayCache
from medshift.imaging.grid import Grid, working_grid
from medshift.imaging.intensity import outer_percentiles, percentiles, scale_by_percentiles
from medshift.imaging.resample import resample
from medshift.imaging.volumes import CachedVolume, Source
from medshift.models.restoring import sampled_mask
from tests.helpers import blobs, save_nifti

PAPER_SPACING = (2.0, 0.8, 0.8)
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def cached(folder, image, mask, spacing):
    volume = CachedVolume({"img_path": image, "mask_path": mask}, image, spacing, (1, 99), ArrayCache(folder))
    volume.check_headers()
    for column in volume.files:
        volume.fill(column)
    return volume


def assert_equals_monai(folder, image, mask, spacing=PAPER_SPACING):
    keys = ["image", "mask"]
    expected = transforms.Compose(
        [
            transforms.LoadImaged(keys, ensure_channel_first=True),
            transforms.Orientationd(keys, "RAS", labels=None),
            transforms.Spacingd(keys, spacing, mode=["bilinear", "nearest"]),
            transforms.ScaleIntensityRangePercentilesd("image", 1, 99, 0, 1, clip=True),
        ]
    )({"image": image, "mask": mask})
    volume = cached(folder, image, mask, spacing)
    np.testing.assert_allclose(volume.array("img_path"), expected["image"][0], atol=1e-3)
    np.testing.assert_allclose(volume.grid.affine, expected["image"].affine, atol=1e-3)
    # Midway between two voxels, rounding noise decides which is nearest.
    differing = np.argwhere(volume.array("mask_path") != expected["mask"][0].numpy())
    positions = nibabel.affines.apply_affine(volume.grid.indices_in(volume.source_grid), differing)
    assert np.isclose(positions % 1, 0.5, atol=1e-4).any(axis=1).all()
    np.testing.assert_array_equal(volume.source_mask(), nibabel.load(mask).get_fdata())


def noisy_case(folder, shape, affine):
    """White noise, so that the smallest shift of the grid shows."""
    noise = np.random.default_rng(0).integers(0, 1000, shape, "i2")
    image = save_nifti(folder / "image.nii.gz", noise, affine)
    return image, save_nifti(folder / "mask.nii.gz", (noise > 600).astype("u1"), affine)


@given(
    st.permutations(range(3)),
    st.tuples(*[st.sampled_from([-1, 1])] * 3),
    st.tuples(*[st.sampled_from([0.39, 0.703125, 0.8004, 1.0, 2.0, 2.2, 3.1])] * 3),
    st.sampled_from([0, 0, 1, 17]),
    st.sampled_from([0, 0, 1e-6, -1e-4, 0.02]),
)
def test_any_orientation_spacing_rotation_and_shear(tmp_path_factory, order, signs, mm, degrees, shear):
    folder = tmp_path_factory.mktemp("case")
    axes = np.eye(3)[:, order] @ (np.diag(signs) + shear * np.eye(3, k=1)) * mm
    rotation = Rotation.from_euler("xz", [degrees, -degrees / 2], degrees=True).as_matrix()
    affine = nibabel.affines.from_matvec(rotation @ axes, [-101.3, 47.9, 12.1])
    assert_equals_monai(folder, *noisy_case(folder, (23, 31, 19), affine))


@pytest.mark.parametrize("sform_scale", [1, 2])
def test_differing_qform_and_sform(tmp_path, sform_scale):
    for path in (paths := noisy_case(tmp_path, (20, 21, 22), np.diag([0.7, 0.9, 1.3, 1]))):
        loaded = nibabel.load(path)
        image = nibabel.Nifti1Image(np.asarray(loaded.dataobj), None, loaded.header)
        image.header.set_qform(loaded.affine, code=1)
        image.header.set_sform(loaded.affine * [-sform_scale, 1, 1, 1], code=2)
        image.to_filename(path)
    assert_equals_monai(tmp_path, *paths)


@pytest.mark.parametrize(
    ("image", "mask", "spacing"),
    [
        ("other_mri/t2", "other_mri/t2_seg-manual", PAPER_SPACING),
        ("other_mri/t2s", "other_mri/t2s_gmseg_manual", PAPER_SPACING),
        ("lgg/TCGA_CS_4941/flair", "lgg/TCGA_CS_4941/mask", (2.5, 2.5, 5.0)),
    ],
)
def test_real_scans(samples, tmp_path, image, mask, spacing):
    assert_equals_monai(tmp_path, samples / f"{image}.nii.gz", samples / f"{mask}.nii.gz", spacing)


def test_real_mama_mia_headers(samples, tmp_path):
    for case in pd.read_csv(samples / "mama_mia/mask_geometry_30.csv").itertuples():
        fields = (case.gt_size_xyz, case.gt_spacing_xyz, case.gt_origin_xyz, case.gt_direction)
        size, mm, origin, direction = map(ast.literal_eval, fields)
        lps = nibabel.affines.from_matvec(np.reshape(direction, (3, 3)) * mm, origin)
        shape = tuple(side // 6 for side in size)
        assert_equals_monai(tmp_path, *noisy_case(tmp_path, shape, np.diag([-1, -1, 1, 1]) @ lps))


@pytest.mark.parametrize("axes", [np.diag([-0.7, 0.7, 1.1]), [[0, 0, -2.2], [-0.7, 0, 0], [0, 0.7, 0]]])
def test_a_mask_returns_to_where_it_came_from(tmp_path, axes):
    affine, mask = nibabel.affines.from_matvec(np.array(axes)), blobs((30, 40, 20), 0)
    image = save_nifti(tmp_path / "image.nii.gz", mask.astype("i2"), affine)
    volume = cached(tmp_path, image, image, (0.3, 0.3, 0.3))
    source = Source(volume.source_grid, volume.grid, 0)
    assert np.array_equal(source.positive(volume.array("img_path").astype("f4") - 0.5), mask)


@given(st.integers(0, 999), st.floats(0.4, 6), st.sampled_from([0, 0.3]), st.integers(0, 3))
def test_both_ways_of_restoring_a_mask_equal_scipy(seed, mm, shear, spots):
    generator = np.random.default_rng(seed)
    axes = np.array([[0, shear, -3.3], [-0.7, 0, 0], [0, 0.9, shear]])
    grid = Grid((19, 14, 35), nibabel.affines.from_matvec(axes))
    working = working_grid(grid, (mm, 1, 2))
    volume = -generator.random(working.shape, np.float32)
    volume[tuple(generator.integers(working.shape, size=(spots, 3)).T)] = 50
    whole = ndimage.affine_transform(
        volume, grid.indices_in(working), output_shape=grid.shape, order=1, mode="nearest"
    )
    source = Source(grid, working, 0)
    assert np.abs(whole[source.positive(volume) != (whole > 0)]).max(initial=0) < 1e-4
    with torch.autocast(DEVICE, torch.bfloat16):
        sampled = sampled_mask(torch.from_numpy(volume).to(DEVICE), source)
    assert np.abs(whole[sampled != (whole > 0)]).max(initial=0) < 1e-3


@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray, lambda array: array[::-1]])
@pytest.mark.parametrize("shape", [(7, 8, 9), (1, 8, 9), (7, 1, 1)])
def test_resampling_equals_scipy_in_any_memory_layout(layout, shape):
    volume = layout(np.random.default_rng(0).random(shape, np.float32))
    matrix = np.array([[0, 0.7, 0, -0.2], [0, 0, -1.3, 8], [0.4, 0, 0, 0.1], [0, 0, 0, 1]])
    expected = ndimage.affine_transform(volume, matrix, output_shape=(20, 12, 6), order=1, mode="nearest")
    np.testing.assert_allclose(resample(volume, matrix, (20, 12, 6)), expected, atol=1e-6)


@given(st.lists(st.integers(-5, 5), min_size=1), st.floats(0, 50), st.floats(50, 100))
def test_percentiles_equal_numpy(values, low, high):
    array = np.array(values, np.float32)
    np.testing.assert_allclose(percentiles(array, [low, high]), np.percentile(array, [low, high]), atol=1e-4)


@given(st.integers(1, 50_000), st.floats(0, 100), st.floats(0, 100), st.sampled_from([0, 1, 6]))
def test_percentiles_from_the_tails_equal_numpy(size, one, other, decimals):
    values = np.random.default_rng(size).normal(size=size).clip(-1).round(decimals).astype(np.float32)
    for levels in ([1, 99], sorted([one, other])):
        expected = np.percentile(values.astype(float), levels)
        np.testing.assert_allclose(outer_percentiles(values, *levels), expected, atol=1e-9)


def test_scaling_rounds_to_float16_as_numpy_does():
    every_half = np.arange(0x3C01, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (every_half[1:] + every_half[:-1]) / 2
    values = np.concatenate([every_half, ties, np.nextafter(ties, 0), np.nextafter(ties, 1)])
    assert np.array_equal(scale_by_percentiles(values, [0, 100]), values.astype(np.float16))
