"""Preprocessing a case, and loading a training patch."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from monai import transforms
from monai.data import PersistentDataset

from benchmarks.scans import CHANNELS, write_case
from benchmarks.timing import compare
from medshift.datamodules import MamaMiaDataModule
from medshift.datamodules.batches import collate
from medshift.datamodules.patches import read_patch

SPACING, PATCH = (2.0, 0.8, 0.8), (128, 128, 128)
KEYS = ["image", "mask"]


def measure(folder: Path, geometry: str) -> Iterator[dict[str, str]]:
    files = write_case(folder, geometry)
    case = {"image": [files[column] for column in CHANNELS], "mask": files["mask_path"]}
    steps = [
        transforms.LoadImaged(KEYS, ensure_channel_first=True),
        transforms.Orientationd(KEYS, "RAS", labels=None),
        transforms.Spacingd(KEYS, SPACING, mode=["bilinear", "nearest"]),
        transforms.ScaleIntensityRangePercentilesd("image", 1, 99, 0, 1, clip=True, channel_wise=True),
    ]

    def preprocess() -> MamaMiaDataModule:
        """From the manifest to the written cache. MONAI's side writes nothing."""
        shutil.rmtree(folder / "cache", ignore_errors=True)
        data = MamaMiaDataModule(
            manifest=folder / "manifest.csv", channels=CHANNELS, cache_dir=folder / "cache"
        )
        data.prepare_data()
        return data

    data, expected = preprocess(), transforms.Compose(steps)(case)
    arrays = [data.volume(0).array(column) for column in CHANNELS]
    np.testing.assert_allclose(arrays, expected["image"], atol=1e-3)
    np.testing.assert_array_equal(data.volume(0).array("mask_path"), expected["mask"][0])
    del expected
    yield compare(f"Preprocess a case, {geometry}", preprocess, lambda: transforms.Compose(steps)(case), 5)

    # MONAI caches its padding and the voxels to sample from, and a byte a voxel for the mask.
    cached = [
        transforms.SpatialPadd(KEYS, PATCH),
        transforms.CastToTyped("mask", np.uint8),
        transforms.ClassesToIndicesd("mask", "_indices", num_classes=2, max_samples_per_class=10_000),
    ]
    crop = transforms.RandCropByLabelClassesd(KEYS, "mask", PATCH, num_classes=2, indices_key="mask_indices")
    persistent = PersistentDataset([case], transforms.Compose([*steps, *cached, crop]), folder / "persistent")
    patches, epochs = data.training_set([0]), iter(range(10**6))

    def load_patch() -> object:
        """As far as the float32 batch that the network takes."""
        return data.on_after_batch_transfer(collate([patches[next(epochs), 0]]), 0)

    persistent[0], load_patch()
    theirs = persistent[0][0]["image"]
    # Its cache drops the scan's affine, so what is left is the crop's offset in the padded volume.
    start = theirs.affine.numpy()[:3, 3].astype(int) - np.subtract(PATCH, arrays[0].shape).clip(0) // 2
    np.testing.assert_allclose(read_patch(arrays, start, PATCH), theirs, atol=1e-3)
    yield compare(f"Load a 3x128^3 patch, {geometry}", load_patch, lambda: persistent[0], 30)
