import shutil
from collections import namedtuple

import nibabel
import numpy as np
import pandas as pd
import pytest
import torch
from monai.transforms import ResizeWithPadOrCrop

from medshift.datamodules import MamaMiaDataModule
from medshift.errors import InputError
from medshift.imaging.volumes import CachedVolume
from tests.helpers import save_nifti

THREE = ["pre_path", "img_path", "late_path"]


def prepared(download, cache, **options):
    files = {"manifest": download / "manifest.csv", "splits": download / "splits.csv", "cache_dir": cache}
    data = MamaMiaDataModule(**{**files, "fold": "NACT", "spacing": (3, 3, 3), "patch": (8, 8, 8), **options})
    data.prepare_data()
    return data


def epochs(data, count):
    loader = data.train_dataloader()
    return [{batch["index"].item(): batch["inputs"].clone() for batch in loader} for _ in range(count)]


def test_epochs_differ_and_runs_with_one_seed_agree_with_any_workers(download, tmp_path):
    first, second = epochs(prepared(download, tmp_path), 2)
    assert all(not torch.equal(first[row], second[row]) for row in first)
    again = epochs(prepared(download, tmp_path, num_workers=2), 2)[1]
    assert list(again) == list(second) and all(torch.equal(again[row], second[row]) for row in second)
    other = epochs(prepared(download, tmp_path, seed=1), 1)[0]
    assert all(not torch.equal(first[row], other[row]) for row in first)


def test_a_third_or_more_of_patches_hold_tumour_and_a_batch_has_its_four_parts(download, tmp_path):
    data = prepared(download, tmp_path, channels=THREE, batch_size=2)
    loader = data.train_dataloader()
    batches = [batch for _ in range(30) for batch in loader]
    assert 1 / 3 <= torch.cat([batch["target"].flatten(1).any(1) for batch in batches]).float().mean() < 1
    shapes = {name: tuple(value.shape) for name, value in batches[0].items()}
    assert shapes == {"inputs": (2, 3, 8, 8, 8), "target": (2, 1, 8, 8, 8), "domain": (2,), "index": (2,)}
    assert {row for batch in batches for row in batch["index"].tolist()} == set(data.rows("train"))


@pytest.mark.parametrize("patch", [(16, 41, 9), (33, 8, 24)])
def test_the_central_crop_equals_monai(download, tmp_path, patch):
    data = prepared(download, tmp_path, crop="center", patch=patch)
    for batch in data.train_dataloader():
        volume = data.volume(batch["index"].item())
        for name, column in {"inputs": "img_path", "target": "mask_path"}.items():
            expected = ResizeWithPadOrCrop(patch)(volume.array(column)[None].astype("f4"))
            assert np.array_equal(batch[name][0], expected)


def test_evaluation_gives_the_untouched_mask_and_one_miss_distance(download, tmp_path):
    data = prepared(download, tmp_path)
    images = [nibabel.load(path) for path in data.cases["mask_path"]]
    largest = max(np.linalg.norm(np.multiply(image.shape, image.header.get_zooms())) for image in images)
    for batch in [*data.val_dataloader(), *data.test_dataloader()]:
        assert np.array_equal(batch["target"][0, 0], images[batch["index"].item()].get_fdata())
        assert batch["source"][0].miss_mm == pytest.approx(largest)


def test_each_file_is_decoded_once_until_it_or_a_setting_changes(download, tmp_path, monkeypatch):
    download = shutil.copytree(download, tmp_path / "copy")
    decoded, fill = [], CachedVolume.fill
    monkeypatch.setattr(
        CachedVolume, "fill", lambda self, column: (decoded.append(column), fill(self, column))
    )

    def newly_decoded(**options):
        decoded.clear()
        prepared(download, tmp_path / "cache", splits=None, **options)
        return pd.Series(decoded).value_counts().to_dict()

    assert newly_decoded() == {"img_path": 12, "mask_path": 12}
    assert newly_decoded(channels=THREE, patch=(16, 16, 16)) == {"pre_path": 12, "late_path": 12}
    assert newly_decoded(percentiles=(2, 98)) == {"img_path": 12}
    assert newly_decoded(spacing=(4, 3, 3)) == {"img_path": 12, "mask_path": 12}
    image = nibabel.load(path := download / "images/NACT_01/NACT_01_0001.nii.gz")
    save_nifti(path, image.get_fdata()[::-1], image.affine)
    assert newly_decoded() == {"img_path": 1}
    for entry in (tmp_path / "cache").iterdir():
        entry.write_bytes(entry.read_bytes()[:-1])
    assert newly_decoded() == {"img_path": 12, "mask_path": 12}


def test_a_full_disk_is_found_before_anything_is_written(download, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(1000))
    with pytest.raises(InputError, match="The cache needs"):
        prepared(download, tmp_path / "cache")
    assert not (tmp_path / "cache").exists()


def test_masks_are_needed_only_to_train_or_score(download, tmp_path):
    cases = prepared(download, tmp_path).cases[["case_id", "center_id", "img_path"]]
    cases.to_csv(tmp_path / "unlabelled.csv", index=False)
    data = prepared(download, tmp_path, manifest=tmp_path / "unlabelled.csv", splits=None)
    assert ["target" in batch for batch in data.predict_dataloader()] == [False] * 12
    with pytest.raises(InputError, match="no column mask_path"):
        data.setup("test")
