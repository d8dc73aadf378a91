"""Protocols with labels, unseen centers and magnifications, and what they keep together."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from medshift.cohorts.manifest import checked_cohort, read_cohort, write_cohort
from medshift.cohorts.notes import cohort_notes
from medshift.cohorts.splits import make_splits, read_splits, result_marks
from medshift.errors import InputError
from medshift.imaging.identity import pixel_digest
from tests.helpers import cohort, save_nifti


def labelled(sizes, cases_each=1):
    manifest = cohort(sizes, cases_each)
    return manifest.assign(label=np.where(manifest.index // cases_each % 4, "benign", "malignant"))


def roles(manifest, name, **options):
    return make_splits(manifest, {name: options}).merge(manifest)


def notes(manifest, name, **options):
    splits = make_splits(manifest, {name: options})
    return " ".join(cohort_notes(checked_cohort(manifest, "cohort"), splits, {name: options}))


@given(st.integers(0, 99), st.sampled_from(["random", "kfold", "seen_unseen", "lococv"]))
def test_splits_are_stratified_keep_groups_together_and_ignore_row_order(seed, name):
    manifest = labelled({"A": 60, "B": 40}, 2)
    manifest["same_pixels_as"] = manifest["patient_id"].map({"A1": "A2", "A2": "A3"}).fillna("")
    rows = roles(manifest, name, seed=seed)
    assert rows.equals(roles(manifest.sample(frac=1, random_state=seed), name, seed=seed))
    joined = rows["patient_id"].replace({"A2": "A1", "A3": "A1"})
    assert rows.groupby(["fold", joined])["role"].nunique().max() == 1
    patients = rows.assign(patient_id=joined).drop_duplicates(["fold", "patient_id"])
    for _, labels in patients.groupby(["fold", "role"])["label"]:
        assert abs((labels == "malignant").sum() - len(labels) / 4) <= 2


def test_kfold_tests_every_case_once():
    rows = roles(manifest := labelled({"A": 23}, 3), "kfold")
    assert sorted(rows["case_id"][rows["role"] == "test"]) == sorted(manifest["case_id"])
    assert rows["fold"].nunique() == 5


def test_unseen_centers_only_test_and_an_official_split_is_kept():
    manifest = labelled({"A": 50, "B": 20, "C": 10}, 2).assign(official_split="")
    manifest.loc[manifest["center_id"] == "B", "official_split"] = ["Test"] * 3 + ["train"] * 37
    rows = roles(manifest, "seen_unseen", unseen=["c", "D"])
    tested = rows[rows["role"] == "test"].groupby("center_id")["patient_id"].agg(set)
    assert (len(tested["A"]), tested["B"], len(tested["C"])) == (10, {"B0", "B1"}, 10)
    assert set(rows["center_id"][rows["role"] == "val"]) == {"A", "B"} and len(rows) == len(manifest)
    assert "absent from this cohort: D" in notes(manifest, "seen_unseen", unseen=["c", "D"])
    with pytest.raises(InputError, match="Every case is a test case"):
        roles(manifest, "seen_unseen", unseen=["A", "B", "C"])


def test_the_halves_of_one_source_are_held_out_together():
    manifest = labelled({"A": 20, "T1": 20, "T2": 20})
    manifest["parent_center"] = manifest["center_id"].map({"T1": "T", "T2": "T"}).fillna("")
    rows = roles(manifest, "lococv")
    assert set(rows["fold"]) == {"A", "T"}
    assert set(rows.query("fold == 'T' and role != 'test'")["center_id"]) == {"A"}
    assert "T2 is unseen, but is the same source as T1" in notes(manifest, "seen_unseen", unseen=["T2"])


def test_a_magnification_with_too_few_patients_is_named_and_stops_nothing():
    manifest = labelled({"A": 20}, 2).assign(magnification=["40X"] * 36 + ["400X"] * 4)
    assert set(roles(manifest, "random", within="magnification")["fold"]) == {"40X"}
    assert set(roles(manifest, "kfold", within="magnification", k=2)["fold"]) == {"40X-fold1", "40X-fold2"}
    assert "400X (4 cases, 2 patients) has too few" in notes(manifest, "random", within="magnification")


def test_a_patient_has_one_role_at_every_magnification():
    manifest = labelled({"A": 30}, 2).assign(magnification=["40X", "100X"] * 30).drop(index=[0, 7, 12])
    rows = roles(manifest, "random", within="magnification")
    assert rows.groupby("patient_id")["role"].nunique().max() == 1 and rows["fold"].equals(
        rows["magnification"]
    )


def test_validation_gets_a_second_class_and_thin_classes_are_named():
    manifest = cohort({"A": 15}).assign(label=["benign"] * 3 + ["malignant"] * 11 + ["rare"])
    options = {"test_share": 0.3, "val_share": 0.1}
    assert roles(manifest[:14], "random", **options).query("role == 'val'")["label"].nunique() == 2
    assert "The class benign has under two validation patients in mixed" in notes(
        manifest, "random", **options
    )
    assert "The class rare is in no training case of fold" in notes(manifest, "kfold", k=3)


def test_reused_ids_and_a_center_on_one_side_only_are_named():
    manifest = labelled({"A": 20, "B": 8, "C": 8})
    manifest["official_split"] = manifest["center_id"].map({"A": "", "B": "train", "C": "test"})
    said = notes(manifest.replace({"patient_id": {"B1": "A1"}}), "seen_unseen")
    assert "B has no test case" in said and "C has only test cases" in said and "1 patient ID (A1)" in said


def test_splits_of_slides_apply_to_their_tiles(tmp_path):
    tiles = labelled({"A": 8}, 3).assign(slide_id=lambda table: table["patient_id"])
    slides = tiles.drop_duplicates("slide_id").assign(case_id=lambda table: table["slide_id"])
    make_splits(slides, {"random": {}}).to_csv(tmp_path / "splits.csv", index=False)
    assert (
        read_splits(tmp_path / "splits.csv", tiles).to_numpy().tolist()
        == make_splits(tiles, {"random": {}}).to_numpy().tolist()
    )


def test_one_file_for_both_views_is_refused():
    with pytest.raises(InputError, match="A1_0: one file is given for both views"):
        checked_cohort(labelled({"A": 2}).assign(cc_path=["a", "b"], mlo_path=["c", "b"]), "cohort")


def test_only_protocols_marked_leaky_split_a_patient():
    manifest = labelled({"A": 20}, 10)
    for name in ("by_image", "kfold_by_image"):
        assert roles(manifest, name).groupby(["fold", "patient_id"])["role"].nunique().max() == 3
        assert result_marks(manifest, name) == ["leaky"] and "LEAKY" in notes(manifest, name)
    assert result_marks(manifest, "kfold") == []
    assert result_marks(manifest.assign(patient_unknown="True"), "kfold") == ["leaky"]


def test_a_breast_with_one_view_is_left_out_and_stays_counted(tmp_path):
    manifest = labelled({"A": 3}).assign(cc_path=["a", "b", "c"], mlo_path=["d", "", "f"])
    manifest.to_csv(tmp_path / "mine.csv", index=False)
    write_cohort(read_cohort(tmp_path / "mine.csv"), tmp_path / "copy.csv")
    kept, left_out = read_cohort(tmp_path / "copy.csv")
    assert list(kept["case_id"]) == ["A0_0", "A2_0"]
    assert left_out[["case_id", "left_out"]].to_numpy().tolist() == [["A1_0", "one view"]]


def test_digests_ignore_the_number_type_and_blank_images():
    pixels = np.random.default_rng(0).integers(200, size=(300, 400))
    assert pixel_digest(pixels.astype("uint8")) == pixel_digest(pixels.astype("float32")) != ""
    changed = pixels.copy()
    changed[-1, -1] += 1
    assert len({pixel_digest(image) for image in (pixels, changed, pixels.reshape(400, 300))}) == 3
    assert pixel_digest(np.full((300, 400, 3), [250, 240, 245])) == pixel_digest(np.zeros((4, 4))) == ""


@pytest.mark.parametrize("modality", ["volumes", "mammograms", "tiles"])
def test_check_and_split_find_identical_pixels_in_files_that_differ(cli, tmp_path, modality):
    manifest, generator = labelled({"A": 24}), np.random.default_rng(0)
    columns = ["cc_path", "mlo_path"] if modality == "mammograms" else ["img_path"]
    pixels = generator.integers(256, size=(len(columns), 24, 6, 5, 3), dtype=np.uint8)
    pixels[-1, 1:8] = pixels[0, 0]
    for column, images in zip(columns, pixels, strict=True):
        suffixes = ["nii", "nii.gz"] if modality == "volumes" else ["png", "tif"]
        manifest[column] = [f"{column}{row}.{suffixes[row % 2]}" for row in manifest.index]
        for name, image in zip(manifest[column], images, strict=True):
            if modality == "volumes":
                save_nifti(tmp_path / name, image)
            else:
                Image.fromarray(image if modality == "tiles" else image[..., 0]).save(tmp_path / name)
    manifest.to_csv(path := tmp_path / "manifest.csv", index=False)
    assert "Identical pixels: A0_0, A1_0, A2_0" in cli("check", path)
    cli("split", path, "--protocol", "kfold", "--output", tmp_path / "splits.csv")
    copies = pd.read_csv(tmp_path / "splits.csv").merge(manifest[:8])
    assert copies.groupby("fold")["role"].nunique().max() == 1
    make_splits(manifest, {"kfold": {}}).to_csv(tmp_path / "blind.csv", index=False)
    assert "two sides" in cli("check", path, "--splits", tmp_path / "blind.csv", status=2)
