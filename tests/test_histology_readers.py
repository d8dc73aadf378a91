import shutil

import numpy as np
import pytest

from medshift.cohorts.breakhis import read_breakhis
from medshift.cohorts.ubc_ocean import CLASSES, read_ubc_ocean
from medshift.errors import InputError
from medshift.imaging.slides import Tiling, tile_slides
from medshift.imaging.tiles import read_tile
from medshift.options import call_with_options
from medshift.phantoms.breakhis import write_breakhis
from medshift.phantoms.ubc_ocean import write_ubc_ocean, write_ubc_ocean_tiles
from tests.histology_trees import build_breakhis

NAME = "SOB_B_A-14-22549AB-40-001.png"
HEADER = "image_id,label,image_width,image_height,is_tma\n"


def put(folder, *names, content=b"readers never open this"):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def test_the_real_breakhis_listing(samples, tmp_path):
    cases = read_breakhis(build_breakhis(samples, tmp_path))
    assert cases["label"].value_counts().to_dict() == {"benign": 2480, "malignant": 5429}
    assert (cases["patient_id"].nunique(), cases["slide_id"].nunique()) == (70, 81)
    magnifications = {"40X": 1995, "100X": 2081, "200X": 2013, "400X": 1820}
    assert cases["magnification"].value_counts().to_dict() == magnifications
    # The reader sees only names, so the authors' folders are an independent check.
    for case in cases.itertuples():
        assert f"/{case.label}/SOB/{case.subtype}/" in case.img_path
        assert f"_{case.slide_id}/{case.magnification}/" in case.img_path
    subtypes = cases.groupby("patient_id")["subtype"].nunique()
    assert set(subtypes.index[subtypes > 1]) == {"13412", "21998", "29960"}


def test_breakhis_copies_in_fold_folders_are_one_case_and_strays_are_ignored(tmp_path, monkeypatch):
    put(tmp_path, f"fold1/train/40X/{NAME}", f"fold2/test/{NAME.lower()}", "Folds.csv", f"fold1/._{NAME}")
    monkeypatch.chdir(tmp_path)
    assert read_breakhis(tmp_path.relative_to(tmp_path)).to_dict("records") == [
        {
            "case_id": "SOB_B_A-14-22549AB-40-001",
            "patient_id": "22549",
            "center_id": "BreakHis",
            "img_path": str(tmp_path / "fold1/train/40X" / NAME),
            "label": "benign",
            "subtype": "adenosis",
            "slide_id": "14-22549AB",
            "magnification": "40X",
        }
    ]


def test_breakhis_follows_linked_folders_once(tmp_path):
    put(tmp_path, f"elsewhere/{NAME}", "root/README.txt")
    (tmp_path / "root/benign").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "root")
    assert len(read_breakhis(tmp_path / "root")) == 1


def test_breakhis_names_every_bad_file_at_once(tmp_path):
    with pytest.raises(InputError, match="no BreakHis images"):
        read_breakhis(tmp_path)
    bad = ["SOB_B_DC-14-2523-40-001.png", "SOB_M_DC-14-2523-50-001.png", "SOB_B_A-14-1-40-001 (1).png"]
    put(tmp_path, f"a/{NAME}", *bad)
    put(tmp_path, f"b/{NAME}", content=b"readers never open THIS")
    (tmp_path / "SOB_B_A-14-1-40-002.png").symlink_to("gone")
    with pytest.raises(InputError, match="5 problems") as error:
        read_breakhis(tmp_path)
    assert all(part in str(error.value) for part in [*bad, "different files", "link to nothing"])


def test_the_breakhis_phantom_has_every_subtype_and_follows_its_seed(tmp_path):
    pixels = []
    for name, seed in {"a": 0, "b": 0, "c": 1}.items():
        write_breakhis(tmp_path / name, seed, patients=8, images=1)
        cases = call_with_options(read_breakhis, tmp_path / name, {"labels": "subtype"}, "options")
        pixels.append(read_tile(cases["img_path"][0]))
    assert len(cases) == 32
    assert cases[["label", "patient_id", "magnification"]].nunique().tolist() == [8, 8, 4]
    assert np.array_equal(pixels[0], pixels[1]) and not np.array_equal(pixels[0], pixels[2])
    with pytest.raises(InputError, match="labels"):
        call_with_options(read_breakhis, tmp_path, {"labels": "subtypes"}, "options")


def test_ubc_ocean_slides(tmp_path):
    root = put(tmp_path / "UBC-OCEAN", "train_images/4.png", "train_images/91.PNG", "test_images/41.png")
    (root / "train.csv").write_text(HEADER + "4,HGSC,9,9,False\n66,LGSC,9,9,False\n91,mc,9,9,TRUE\n")
    slides = read_ubc_ocean(tmp_path)
    assert slides.drop(columns="slide_path").to_numpy().tolist() == [
        ["4", "4", "WSI", "HGSC", "20", ""],
        ["66", "66", "WSI", "LGSC", "20", "not downloaded"],
        ["91", "91", "TMA", "MC", "40", ""],
    ]
    assert slides["slide_path"][2] == str(root / "train_images/91.PNG")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("4,CC,9,9,False\n5,Other,9,9,False", r"row 3 \(image 5\) has label 'OTHER'"),
        ("4,CC,9,9,", r"row 2 \(image 4\) has is_tma ''"),
        ("4,CC,9,9,False\n4,EC,9,9,False", "4 is repeated, on rows 2, 3"),
        ("4,CC,9,9,False\n,EC,9,9,False", "row 3 has no image_id"),
        ("5,CC,9,9,False", "no row for 4.png"),
    ],
)
def test_ubc_ocean_refuses_a_bad_table(tmp_path, rows, message):
    (put(tmp_path, "train_images/4.png") / "train.csv").write_text(HEADER + rows)
    with pytest.raises(InputError, match=message):
        read_ubc_ocean(tmp_path)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["notes.txt"], "not one UBC-OCEAN download"),
        (["train.csv", "train_thumbnails/4_thumbnail.png"], "full-size images"),
        (["train_images/4.png"], "put train.csv beside"),
        (["Train_Images/CC/1.png", "Train_Images/Other/1.png"], "Other is not one of the classes"),
        (["Train_Images/CC/Thumbs.db"], "holds no tiles"),
    ],
)
def test_ubc_ocean_refuses_a_bad_tree(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        read_ubc_ocean(put(tmp_path, *files, content=f"{HEADER}4,CC,9,9,False".encode()))


def test_ubc_ocean_tiles_share_names_but_not_ids(tmp_path):
    write_ubc_ocean_tiles(tmp_path, 0, tiles=8)
    shutil.copy(tmp_path / "Train_Images/CC/1.png", tmp_path / "Test_Images/CC/1.png")
    tiles = read_ubc_ocean(tmp_path)
    assert tiles["case_id"].is_unique
    assert tiles["official_split"].value_counts().to_dict() == {"train": 35, "test": 6}
    assert set(tiles["patient_unknown"]) == {"True"}
    assert all(f"/{tile.label}/" in tile.img_path for tile in tiles.itertuples())
    assert sum(np.ptp(read_tile(path)) == 0 for path in tiles["img_path"]) == 5


def test_the_slide_phantom_gives_tiles_of_every_class_at_both_centers(tmp_path):
    write_ubc_ocean(tmp_path, 0, slides=5, microarrays=5)
    tiles = tile_slides(read_ubc_ocean(tmp_path), tmp_path / "tiles", Tiling(size=64))
    counts = tiles.value_counts(["center_id", "label"])
    assert set(counts.index) == {(center, label) for center in ("WSI", "TMA") for label in CLASSES}
    assert counts.between(5, 11).all()
    assert len(list((tmp_path / "train_thumbnails").iterdir())) == 5
