import shutil
from pathlib import Path

import pandas as pd
import pytest

from medshift.cohorts.datasets import read_download
from medshift.cohorts.manifest import is_synthetic, read_manifest
from medshift.imaging.nifti import read_grid

SHIPPED = Path(__file__).parents[1] / "data_manifests"
REAL_SIZES = {"DUKE": 291, "ISPY1": 171, "ISPY2": 980, "NACT": 64}


def touch_case(root, case_id, phases):
    names = [f"images/{case_id}/{case_id}_{phase:04}" for phase in range(phases)]
    for name in [*names, f"segmentations/expert/{case_id}", f"segmentations/automatic/{case_id}"]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / f"{name}.nii.gz").touch()


def file_names(root, **options):
    manifest = read_download("mama_mia", root, options).manifest.set_index("case_id").filter(like="_path")
    return manifest.map(lambda path: "/".join(Path(path).parts[-2:])).T.to_dict("list")


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "MAMA-MIA"
    touch_case(root, "ISPY1_1001", 3)
    touch_case(root, "DUKE_001", 5)
    table = pd.DataFrame({"patient_id": ["ISPY1_1001", "DUKE_001"], "num_phases": [3, 5]})
    table.to_excel(root / "clinical_and_imaging_info.xlsx", index=False)
    return root


def test_phases_and_expert_masks_are_chosen(root):
    phases = [f"DUKE_001/DUKE_001_000{phase}.nii.gz" for phase in (0, 1, 4)]
    assert file_names(root)["DUKE_001"] == [*phases, "expert/DUKE_001.nii.gz"]
    assert file_names(root, late_phase=2)["DUKE_001"][2] == "DUKE_001/DUKE_001_0002.nii.gz"


def test_a_nested_lower_case_copy_with_flat_masks_and_strays(root):
    for mask in (root / "segmentations/expert").iterdir():
        mask.rename(root / "segmentations" / mask.name)
    (root / "segmentations/expert").rmdir()
    for path in list(root.rglob("*.nii.gz")):
        path.rename(path.with_name(path.name.lower()))
    for stray in ("synapse_metadata_manifest.tsv", "ISPY1_1001/ISPY1_1001.nii.gz", "._DUKE_001"):
        (root / "images" / stray).touch()
    phases = [f"ISPY1_1001/ispy1_1001_000{phase}.nii.gz" for phase in range(3)]
    assert file_names(root.parent)["ISPY1_1001"] == [*phases, "segmentations/ispy1_1001.nii.gz"]


@pytest.mark.parametrize(
    "lost",
    [
        "images/DUKE_001/DUKE_001_0001.nii.gz",
        "images/DUKE_001/DUKE_001_0004.nii.gz",
        "images/ISPY1_1001/ISPY1_1001_0002.nii.gz",
        "segmentations/expert/DUKE_001.nii.gz",
    ],
)
def test_no_other_file_stands_in_for_a_lost_one(root, cli, lost):
    (root / lost).unlink()
    assert lost in cli("manifest", "mama_mia", root, "--output", root / "manifest.csv", status=2)


def test_an_absent_case_is_named(root, cli):
    shutil.rmtree(root / "images/ISPY1_1001")
    assert "left out (1 case): ISPY1_1001" in cli("manifest", "mama_mia", root, "--output", root / "m.csv")


def test_the_real_workbook_gives_the_real_cohort(samples, tmp_path, cli):
    workbook = shutil.copy(samples / "mama_mia/clinical_and_imaging_info.xlsx", tmp_path)
    for case in pd.read_excel(workbook).itertuples():
        touch_case(tmp_path, case.patient_id, case.num_phases)
    cli("manifest", "mama_mia", tmp_path, "--output", tmp_path / "manifest.csv")
    manifest = read_manifest(tmp_path / "manifest.csv")
    assert manifest["center_id"].value_counts().to_dict() == REAL_SIZES
    assert set(manifest["menopause"]) == {"pre", "peri", "post", ""}
    assert "GENESIS_SIGNA" in set(manifest["scanner_model"])
    assert not is_synthetic(manifest)
    for name in ("lococv", "random"):
        options = ["--protocol", name, "--experiment", name, "--output", tmp_path / "splits.csv"]
        cli("split", tmp_path / "manifest.csv", *options)
        assert (tmp_path / "splits.csv").read_text() == (SHIPPED / f"mama_mia_{name}.csv").read_text()
    printed = cli("split", tmp_path / "manifest.csv", "--protocol", "lococv", "--output", tmp_path / "s.csv")
    assert "In fold ISPY1" in printed and "In fold DUKE" not in printed  # the two I-SPY trials share sites


def test_the_shipped_splits_have_the_papers_sizes():
    lococv, random = (pd.read_csv(SHIPPED / f"mama_mia_{name}.csv") for name in ("lococv", "random"))
    assert pd.crosstab(lococv["fold"], lococv["role"]).to_numpy().tolist() == [[64, 302, 53]] * 3
    by_center = pd.crosstab(random["role"], random["case_id"].str[:4])
    assert by_center.sum(axis=1).to_dict() == {"test": 200, "train": 1054, "val": 200}
    expected = by_center.sum(axis=1).to_numpy()[:, None] * [291, 1151, 64] / 1506
    assert abs(by_center - expected).max(axis=1).lt([1, 2, 1]).all()  # training takes both roundings


def test_the_phantom_is_marked_valid_and_differs_by_center(tmp_path, cli):
    cli("phantom", "mama_mia", tmp_path / "phantom")
    assert "not empty" in cli("phantom", "mama_mia", tmp_path / "phantom", status=2)
    cli("manifest", "mama_mia", tmp_path / "phantom", "--output", tmp_path / "m.csv")
    assert "52 synthetic cases" in cli("check", tmp_path / "m.csv")
    scans = read_manifest(tmp_path / "m.csv").groupby("center_id")["img_path"].first()
    assert len({str(read_grid(Path(scan))) for scan in scans}) == 4
