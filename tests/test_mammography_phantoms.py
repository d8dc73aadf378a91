from collections import Counter

import numpy as np
import pydicom
import pytest
from PIL import Image
from scipy import ndimage
from sklearn.metrics import roc_auc_score

from medshift.cohorts.mammography import read_mammography
from medshift.phantoms.cbis_ddsm import write_cbis_ddsm_kaggle
from medshift.phantoms.mammogram import draw_breasts
from medshift.phantoms.mammography import write_mammography, write_mammography_xor

SIZES = {"cbis_ddsm": 12, "cmmd": 12, "inbreast": 12, "tommy": 16}


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mammography")
    write_mammography(folder, 0, SIZES)
    return read_mammography(folder)


def datasets(table):
    return table["center_id"].str.rstrip("12")


def picture(path):
    """From 0 to 1 by the stored range, with dense tissue bright."""
    image = pydicom.dcmread(path)
    values = image.pixel_array / (2**image.BitsStored - 1)
    return 1 - values if image.PhotometricInterpretation == "MONOCHROME1" else values


def test_the_demo_cohort_has_each_domains_size_prevalence_and_gaps(cohort):
    usable = cohort[cohort["left_out"] == ""]
    malignant = (usable["label"] == "malignant").groupby(datasets(usable))
    assert malignant.size().to_dict() == {"CBIS": 12, "CMMD": 12, "INbreast": 12, "TOMMY": 16}
    assert list(malignant.mean()) == pytest.approx([0.44, 0.70, 0.25, 0.35], abs=0.05)
    assert cohort["left_out"].value_counts().to_dict() == {"": 52, "one view": 8, "no label": 5}
    assert datasets(usable[usable["patient_id"].duplicated()]).nunique() == 4
    assert set(cohort["official_split"]) == {"", "train", "test"}


def test_each_dataset_has_its_own_encoding_and_no_two_images_are_alike(cohort):
    usable = cohort[cohort["left_out"] == ""].assign(dataset=datasets)
    files = usable.melt("dataset", ["cc_path", "mlo_path"])
    images = [pydicom.dcmread(path) for path in files["value"]]
    assert {
        (dataset, image.BitsStored, image.PhotometricInterpretation, image.get("VOILUTFunction"))
        for dataset, image in zip(files["dataset"], images, strict=True)
    } == {
        ("CBIS", 16, "MONOCHROME2", None),
        ("CMMD", 8, "MONOCHROME2", "SIGMOID"),
        ("INbreast", 14, "MONOCHROME2", None),
        ("TOMMY", 12, "MONOCHROME1", None),
    }
    assert {image.file_meta.TransferSyntaxUID.is_compressed for image in images} == {True, False}
    assert len({image.pixel_array.tobytes() for image in images}) == len(images)


def test_kaggles_layout_holds_the_same_films_as_tcias(cohort, tmp_path):
    write_cbis_ddsm_kaggle(tmp_path, 0, SIZES["cbis_ddsm"])
    kaggle, tcia = read_mammography(tmp_path), cohort[cohort["center_id"] == "CBIS"]
    columns = ["case_id", "label", "official_split", "left_out"]
    assert kaggle[columns].to_numpy().tolist() == tcia[columns].to_numpy().tolist()
    jpeg = np.asarray(Image.open(kaggle["mlo_path"][0])) / 255
    assert np.abs(jpeg - picture(tcia["mlo_path"].iloc[0])).mean() < 0.01


@pytest.mark.parametrize("seed", [0, 1])
def test_a_seed_gives_the_same_pixels_and_another_seed_others(cohort, tmp_path, seed):
    write_mammography(tmp_path, seed, {"tommy": SIZES["tommy"]})
    first = cohort[datasets(cohort) == "TOMMY"].iloc[0]
    again = read_mammography(tmp_path).iloc[0]
    assert np.array_equal(picture(first["cc_path"]), picture(again["cc_path"])) == (seed == 0)


def test_the_mass_tells_the_classes_apart_but_not_perfectly():
    breasts = draw_breasts(np.random.default_rng(0), 200, 0.5, xor=False)[:200]
    brightest = [ndimage.uniform_filter(breast.pictures["CC"], 11).max() for breast in breasts]
    assert 0.8 < roc_auc_score([breast.malignant for breast in breasts], brightest) < 0.96


def test_the_xor_label_is_one_mark_in_two_views_balanced_in_each_domain(tmp_path):
    write_mammography_xor(tmp_path, 0, SIZES)
    usable = read_mammography(tmp_path).query("left_out == ''")

    def marked(path, center):
        white = 0.2 if center == "INbreast" else 1
        return ndimage.minimum_filter(picture(path), 15).max() > 0.75 * white

    for center, cases in usable.groupby("center_id"):
        marks = [(marked(case.cc_path, center), marked(case.mlo_path, center)) for case in cases.itertuples()]
        assert [cc != mlo for cc, mlo in marks] == list(cases["label"] == "malignant")
        assert list(Counter(marks).values()) == [len(cases) // 4] * 4
