"""Each fault exits 2 before any run starts, and names the case or the key."""

import shutil

import nibabel
import numpy as np
import pandas as pd
import pytest
import torch

from tests.helpers import save_nifti

PHASE = "images/DUKE_002/DUKE_002_0000.nii.gz"
MASK = "segmentations/expert/NACT_03.nii.gz"


class FixedChannels(torch.nn.Module):
    def __init__(self, out_channels: int = 2):
        super().__init__()


@pytest.fixture
def copy(download, tmp_path):
    return shutil.copytree(download, tmp_path / "copy")


@pytest.fixture
def refused(cli, download, tmp_path):
    def run(*options, data=download):
        output = tmp_path / "study"
        printed = cli("run", download / "tiny.yaml", "--data", data, "--output", output, *options, status=2)
        assert not list(output.rglob("log.txt"))
        return printed

    return run


def remove(path):
    path.unlink()


def truncate(path):
    path.write_bytes(path.read_bytes()[:-200])


def shift(path):
    image = nibabel.load(path)
    save_nifti(path, np.asarray(image.dataobj), image.affine + np.eye(4, k=3))


def add_label(path):
    image = nibabel.load(path)
    voxels = np.array(image.dataobj)
    voxels[0, 0, 0] = 2
    save_nifti(path, voxels, image.affine)


@pytest.mark.parametrize(
    ("damage", "file", "message"),
    [
        (remove, PHASE, "does not exist"),
        (truncate, PHASE, "truncated"),
        (shift, MASK, "different grids"),
        (add_label, MASK, "foreground values 1, 2"),
    ],
)
def test_damaged_files(refused, cli, copy, damage, file, message):
    damage(copy / file)
    for printed in (refused(data=copy), cli("check", copy / "manifest.csv", status=2)):
        assert message in printed and file in printed and "1 problem:" in printed


def test_check_lists_every_problem_at_once(cli, copy):
    truncate(copy / PHASE)
    add_label(copy / MASK)
    remove(copy / "images/NACT_01/NACT_01_0001.nii.gz")
    manifest = pd.read_csv(copy / "manifest.csv")
    manifest.loc[0, "img_path"] = manifest.loc[2, "img_path"]
    pd.concat([manifest, manifest[3:4]]).to_csv(copy / "manifest.csv", index=False)
    printed = cli("check", copy / "manifest.csv", status=2)
    assert "5 problems" in printed and "DUKE_004 is repeated" in printed and "list the same file" in printed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--fold", "ISPY1"], "no fold ISPY1. Choose from DUKE, ISPY2, NACT"),
        (["--arm", "2ch"], "no arm 2ch"),
        (["--seed", "-1"], "seeds"),
        (["--set", "trainer.max_epoch=3"], "max_epoch"),
        (["--set", "data.spacings=[1,1,1]"], "spacings"),
        (["--set", "model.network.width=3"], "width"),
        (["--set", "wandb.projects=x"], "projects"),
        (["--set", "model.lr=fast"], "fast"),
        (["--set", "data.spacing=[0,1,1]"], "data.spacing must be three positive numbers"),
        (["--set", "data.patch=[15,16,16]"], "cannot take inputs of shape (1, 15, 16, 16)"),
        (["--set", "arms.1ch.data.channels=[mask_path]"], "other than mask_path"),
        (["--set", f"model.network.class_path={__name__}.FixedChannels"], "no argument in_channels"),
        (["--set", "merge_centers={DUKE: ISPY2, NACT: ISPY2}"], "needs two or more"),
    ],
)
def test_bad_settings(refused, options, message):
    assert message in refused(*options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda table: table.assign(mask_path=table["mask_path"].replace({MASK: MASK.replace("3", "2")})),
            "same file",
        ),
        (
            lambda table: table.drop(columns="patient_id").assign(PatientID=table.index // 2),
            "patientid repeats",
        ),
        (lambda table: table.assign(center_id=["St Mary", "St\xa0Mary", "B"] * 4), "center_id is spelt"),
        (
            lambda table: table.assign(center_id=table["center_id"].replace("ISPY1", "Ispy1")),
            "spells it Ispy1",
        ),
    ],
)
def test_manifests_that_would_leak_or_mislead(refused, copy, change, message):
    change(pd.read_csv(copy / "manifest.csv")).to_csv(copy / "changed.csv", index=False)
    assert message in refused(data=copy / "changed.csv")


@pytest.mark.parametrize(
    ("cells", "message"),
    [({"role": "train"}, "yet trains"), ({"protocol": "lococv."}, "no case has the role")],
)
def test_check_finds_a_leak_or_a_stray_row_in_splits(cli, refused, download, tmp_path, cells, message):
    splits = pd.read_csv(download / "splits.csv")
    splits.loc[splits.query("fold == 'DUKE' and role == 'test'").index[0], list(cells)] = list(cells.values())
    splits.to_csv(path := tmp_path / "splits.csv", index=False)
    assert message in cli("check", download / "manifest.csv", "--splits", path, status=2)
    assert message in refused("--splits", path)


def test_the_papers_four_columns_serve_the_one_channel_arm_only(refused, cli, copy, tmp_path):
    table = pd.read_csv(copy / "manifest.csv")[["case_id", "img_path", "mask_path", "center_id"]]
    table.to_csv(meta := copy / "mama_mia_meta.csv", index=False)
    assert "Arm 3ch: The manifest has no column pre_path, late_path" in refused(data=meta)
    cli("prepare", copy / "tiny.yaml", "--data", meta, "--arm", "1ch", "--cache", tmp_path / "cache")
    assert len(list((tmp_path / "cache").iterdir())) == 12 * 4  # one image, and three forms of the mask


def test_a_users_own_files_are_not_replaced(cli, copy):
    before = (copy / "manifest.csv").read_bytes()
    assert "would replace" in cli("run", copy / "tiny.yaml", "--data", copy, "--output", copy, status=2)
    options = ["--protocol", "random", "--output", copy / "manifest.csv"]
    assert "would replace" in cli("split", copy / "manifest.csv", *options, status=2)
    assert (copy / "manifest.csv").read_bytes() == before
