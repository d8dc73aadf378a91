"""Preprocessing a case, and loading a training patch."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from monai import transforms
from monai.data import PersistentDataset

from benchmarks.scans import CHANNELS, GEOMETRIES, write_scans
from benchmarks.stock_mri import KEYS, PATCH, PREPROCESS
from benchmarks.timing import Row, compare
from medshift.datamodules import MamaMiaDataModule
from medshift.datamodules.batches import collate
from medshift.datamodules.patches import read_patch


def measure(folder: Path) -> Iterator[Row]:
    for center, targets in {"DUKE": (10, 20), "NACT": (None, None)}.items():
        (folder / center).mkdir()
        yield from _measure(folder / center, center, *targets)


def _measure(
    folder: Path, center: str, preprocess_target: int | None, patch_target: int | None
) -> Iterator[Row]:
    files = pd.read_csv(write_scans(folder, [center])).iloc[0]
    case = {"image": [files[column] for column in CHANNELS], "mask": files["mask_path"]}
    geometry = "x".join(map(str, GEOMETRIES[center][0]))

    def preprocess() -> MamaMiaDataModule:
        """From the manifest to the written cache. MONAI's side writes nothing."""
        shutil.rmtree(folder / "cache", ignore_errors=True)
        data = MamaMiaDataModule(
            manifest=folder / "manifest.csv", channels=CHANNELS, cache_dir=folder / "cache"
        )
        data.prepare_data()
        return data

    data, expected = preprocess(), transforms.Compose(PREPROCESS)(case)
    arrays = [data.volume(0).array(column) for column in CHANNELS]
    np.testing.assert_allclose(arrays, expected["image"], atol=1e-3)
    np.testing.assert_array_equal(data.volume(0).array("mask_path"), expected["mask"][0])
    del expected
    yield compare(
        f"Preprocess three phases, {geometry}",
        preprocess,
        lambda: transforms.Compose(PREPROCESS)(case),
        5,
        preprocess_target,
    )

    # MONAI caches its padding and the voxels to sample from, and a byte a voxel for the mask.
    cached = [
        transforms.SpatialPadd(KEYS, PATCH),
        transforms.CastToTyped("mask", np.uint8),
        transforms.ClassesToIndicesd("mask", "_indices", num_classes=2, max_samples_per_class=10_000),
    ]
    crop = transforms.RandCropByLabelClassesd(KEYS, "mask", PATCH, num_classes=2, indices_key="mask_indices")
    persistent = PersistentDataset(
        [case], transforms.Compose([*PREPROCESS, *cached, crop]), folder / "persistent"
    )
    patches, epochs = data.training_set([0]), iter(range(10**6))

    def load_patch() -> object:
        """As far as the float32 batch that the network takes."""
        return data.on_after_batch_transfer(collate([patches[next(epochs), 0]]), 0)

    persistent[0], load_patch()
    theirs = persistent[0][0]["image"]
    # Its cache drops the scan's affine, so what is left is the crop's offset in the padded volume.
    start = theirs.affine.numpy()[:3, 3].astype(int) - np.subtract(PATCH, arrays[0].shape).clip(0) // 2
    np.testing.assert_allclose(read_patch(arrays, start, PATCH, np.float32), theirs, atol=1e-3)
    yield compare(f"Load a 3x128^3 patch, {geometry}", load_patch, lambda: persistent[0], 30, patch_target)
