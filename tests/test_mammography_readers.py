import logging
import shutil
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from medshift.cohorts.cbis_ddsm import read_cbis_ddsm
from medshift.cohorts.cmmd import read_cmmd
from medshift.cohorts.datasets import read_download
from medshift.cohorts.inbreast import read_inbreast
from medshift.cohorts.mammography import read_mammography
from medshift.cohorts.tommy import read_tommy
from medshift.errors import InputError
from medshift.options import call_with_options
from tests.mammography_trees import CBIS_LAYOUTS, build_cbis, build_cmmd, write_stand_in

CBIS_HEADER = "patient_id,breast density,left or right breast,image view,pathology,image file path\n"
TOMMY_HEADER = "patient_id,side,cc_path,mlo_path,label"


@pytest.fixture
def logged(caplog, monkeypatch):
    """The log, even after a command in this process has sent it to the console."""
    monkeypatch.setattr(logging.getLogger("medshift.cohorts"), "handlers", [caplog.handler])
    return caplog


def usable(table):
    return table[table["left_out"] == ""]


def by_case(table, column):
    return table.set_index("case_id")[column].to_dict()


def touch(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()


def small_cbis(folder):
    findings = {
        "Mass-Training": ["1 LEFT CC BENIGN", "1 LEFT MLO BENIGN", "2 LEFT CC BENIGN", "3 LEFT CC BENIGN"],
        "Mass-Test": ["2 RIGHT CC BENIGN"],
        "Calc-Training": ["1 LEFT CC MALIGNANT", "2 LEFT MLO BENIGN_WITHOUT_CALLBACK"],
        "Calc-Test": ["2 RIGHT CC MALIGNANT"],
    }
    for part_number, (part, rows) in enumerate(findings.items()):
        lines = []
        for index, (number, side, view, pathology) in enumerate(map(str.split, rows)):
            subject, series = f"{part}_P_0000{number}_{side}_{view}", f"1.2.{part_number}.{index}"
            lines.append(f"P_0000{number},2,{side},{view},{pathology},{subject}/1.2.3/{series}/000000.dcm\n")
            touch(folder / "CBIS-DDSM" / subject / "study" / "series" / "1-1.dcm")
            touch(folder / "CBIS-DDSM" / f"{subject}_1" / "study" / "series" / "1-1.dcm")
        name = part.lower().replace("training", "train").replace("-", "_case_description_")
        (folder / f"{name}_set.csv").write_text(CBIS_HEADER + "".join(lines))
    return folder


def small_cmmd(folder):
    images = {
        "D1-0202": ["L MLO", "R CC", "L CC", "R MLO"],
        "D2-0284": ["R CC", "R MLO"],
        "D1-0003": ["L CC"],
    }
    for patient, views in images.items():
        for number, view in enumerate(views, start=1):
            write_stand_in(folder / "CMMD" / patient / "a" / "b" / f"1-{number}.dcm", number, *view.split())
    rows = ["D1-0202 L Benign", "D2-0284 R Malignant", "D1-0003 L Benign", "D1-0004 L Benign"]
    table = pd.DataFrame(map(str.split, rows), columns=["ID1", "LeftRight", "classification"])
    table.to_excel(folder / "CMMD_clinicaldata_revision.xlsx", index=False)
    return folder


def small_inbreast(folder, suffix=".dcm"):
    images = [
        *("aa L CC 200901 3", "aa L MLO 200901 4a", "aa R CC 200901 2", "aa R MLO 200901 3"),
        *("aa R CC 201001 1", "aa R MLO 201001 1"),
        *(
            "bb R CC 200901 5",
            "bb R FB 200901 2",
            "bb R MLO 200901 5",
            "bb R CC 200901 2",
            "bb L MLO 200901 2",
        ),
    ]
    lines = ["Patient ID;Patient age;Laterality;View;Acquisition date;File Name;ACR;Bi-Rads"]
    for number, (patient, side, view, date, birads) in enumerate(map(str.split, images), start=100):
        touch(folder / "AllDICOMs" / f"{number}_{patient}_MG_{side}_{view[:2]}_ANON{suffix}")
        lines.append(f"removed;removed;{side};{view};{date};{number};    ;{birads}")
    (folder / "INbreast.csv").write_text("\r\n".join(lines))
    return folder


def small_tommy(folder, rows=None, header=TOMMY_HEADER):
    for name in ("cc.dcm", "mlo.dcm"):
        touch(folder / "images" / name)
    rows = rows or [f"{number},L,images/cc.dcm,images/mlo.dcm,benign" for number in range(20)]
    (folder / "tommy.csv").write_text("\n".join([header, *rows]))
    return folder


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new, 1))


@pytest.mark.parametrize("layout", CBIS_LAYOUTS)
def test_the_real_cbis_tree_gives_the_known_counts(samples, tmp_path, layout):
    table = read_cbis_ddsm(build_cbis(samples, tmp_path, layout))
    paired = usable(table)
    assert table["left_out"].value_counts().to_dict() == {"": 1324, "one view": 384}
    assert (paired["label"] == "malignant").sum() == 587
    assert paired["official_split"].value_counts().to_dict() == {"train": 1032, "test": 292}
    assert table.groupby("patient_id")["official_split"].nunique().max() == 1
    metadata = pd.read_csv(samples / "cbis_ddsm" / "metadata.csv", index_col="Series UID")
    subjects = metadata["Subject ID"].to_dict()
    subjects["1.3.6.1.4.1.9590.100.1.2.428282732312404780809096756841821455735"] = "_P_01276_RIGHT_CC"
    for case in paired.itertuples():
        for view, path in {"CC": Path(case.cc_path), "MLO": Path(case.mlo_path)}.items():
            subject = subjects[path.parent.name] if layout == "kaggle" else path.parts[-4]
            side = {"L": "LEFT", "R": "RIGHT"}[case.side]
            assert subject.endswith(f"{case.patient_id.removeprefix('CBIS')}_{side}_{view}")


def test_the_real_cmmd_tree_gives_the_known_counts(samples, tmp_path):
    table = read_cmmd(build_cmmd(samples, tmp_path))
    paired = usable(table)
    assert table["left_out"].value_counts().to_dict() == {"": 1872, "no label": 729}
    assert ((paired["label"] == "malignant").sum(), paired["patient_id"].nunique()) == (1316, 1775)
    twins = paired[paired["same_pixels_as"] != ""]
    assert set(map(frozenset, zip(twins["patient_id"], twins["same_pixels_as"], strict=True))) == {
        frozenset(["CMMD_D1-0202", "CMMD_D2-0284"]),
        frozenset(["CMMD_D1-0808", "CMMD_D1-1292"]),
    }


def test_cbis_pairs_across_tables_and_any_malignant_or_test_row_wins(tmp_path):
    table = read_cbis_ddsm(small_cbis(tmp_path))
    assert table[["case_id", "label", "official_split", "left_out"]].to_numpy().tolist() == [
        ["CBIS_P_00001_L", "malignant", "train", ""],
        ["CBIS_P_00002_L", "benign", "test", ""],
        ["CBIS_P_00002_R", "malignant", "test", "one view"],
        ["CBIS_P_00003_L", "benign", "train", "one view"],
    ]
    assert Path(table["cc_path"][0]).parts[-4] == "Mass-Training_P_00001_LEFT_CC"


def test_a_partial_cbis_download_keeps_its_labels_and_split(tmp_path):
    whole = read_cbis_ddsm(small_cbis(tmp_path))
    for subject in ("Mass-Training_P_00001_LEFT_CC", "Calc-Test_P_00002_RIGHT_CC"):
        shutil.rmtree(tmp_path / "CBIS-DDSM" / subject)
    next((tmp_path / "CBIS-DDSM" / "Calc-Training_P_00002_LEFT_MLO").rglob("*.dcm")).unlink()
    partial = read_cbis_ddsm(tmp_path)
    columns = ["case_id", "label", "official_split"]
    assert partial[columns].equals(whole[columns])
    assert Path(partial["cc_path"][0]).parts[-4] == "Calc-Training_P_00001_LEFT_CC"
    assert partial.loc[1, ["left_out", "left_out_detail"]].tolist() == [
        "not downloaded",
        "Calc-Training_P_00002_LEFT_MLO",
    ]


def test_a_cbis_film_in_no_table_is_named(tmp_path, logged):
    touch(small_cbis(tmp_path) / "CBIS-DDSM" / "Mass-Test_P_00009_LEFT_CC" / "1-1.dcm")
    read_cbis_ddsm(tmp_path)
    assert "not used: Mass-Test_P_00009_LEFT_CC." in logged.text


def test_cbis_refuses_a_second_copy_a_missing_table_and_a_folder_without_images(tmp_path):
    touch(small_cbis(tmp_path) / "jpeg" / "1.2.0.0" / "1-001.jpg")
    with pytest.raises(InputError, match="P_00001_LEFT_CC should be one image"):
        read_cbis_ddsm(tmp_path)
    shutil.rmtree(tmp_path / "CBIS-DDSM")
    with pytest.raises(InputError, match="no usable case"):
        read_download("cbis_ddsm", tmp_path, {})
    assert set(read_download("mammography", small_cmmd(tmp_path), {}).manifest["center_id"]) == {"CMMD"}
    (tmp_path / "calc_case_description_test_set.csv").write_text(CBIS_HEADER)
    with pytest.raises(InputError, match="has no rows"):
        read_cbis_ddsm(tmp_path)
    (tmp_path / "calc_case_description_test_set.csv").unlink()
    with pytest.raises(InputError, match="lacks CBIS-DDSM's calc_case_description_test_set"):
        read_cbis_ddsm(tmp_path)


@pytest.mark.parametrize(
    ("build", "name", "old", "new", "message"),
    [
        (
            small_cbis,
            "mass_case_description_train_set.csv",
            "BENIGN",
            "UNSURE",
            "row 2: pathology is 'UNSURE'",
        ),
        (small_cbis, "mass_case_description_train_set.csv", ",MLO,", ",XCCL,", "row 3: image_view is 'XCCL'"),
        (
            small_cbis,
            "calc_case_description_test_set.csv",
            ",RIGHT,",
            ",,",
            "row 2: left_or_right_breast is ''",
        ),
        (small_cbis, "calc_case_description_test_set.csv", "/1.2.3/", "/", "row 2: image file path"),
        (small_inbreast, "INbreast.csv", ";4a", ";7", "row 3: bi_rads is '7'"),
        (small_inbreast, "INbreast.csv", ";200901;", ";;", "row 2: acquisition_date is ''"),
        (small_inbreast, "INbreast.csv", ";101;", ";100;", "100 is repeated, on rows 2, 3"),
        (small_inbreast, "INbreast.csv", ";101;", ";999;", "no row for 101_aa"),
        (small_tommy, "tommy.csv", "benign", "normal", "row 2: label is 'normal'"),
        (small_tommy, "tommy.csv", "1,L", "1,both", "row 3: side is 'both'"),
        (small_tommy, "tommy.csv", "1,L", "0,left", "0 L is repeated, on rows 2, 3"),
        (small_tommy, "tommy.csv", "1,L", ",L", "row 3 has no patient_id"),
        (small_tommy, "tommy.csv", "mlo.dcm", "cc.dcm", "row 2 gives one file for both views"),
    ],
)
def test_a_bad_row_is_named(tmp_path, build, name, old, new, message):
    edit(build(tmp_path) / name, old, new)
    with pytest.raises(InputError, match=message) as error:
        read_mammography(tmp_path)
    assert name in str(error.value)


def test_cmmd_takes_side_and_view_from_headers(tmp_path):
    table = read_cmmd(small_cmmd(tmp_path))
    assert by_case(table, "left_out") == {
        "CMMD_D1-0003_L": "one view",
        "CMMD_D1-0004_L": "not downloaded",
        "CMMD_D1-0202_L": "",
        "CMMD_D1-0202_R": "no label",
        "CMMD_D2-0284_R": "",
    }
    first, second = usable(table).itertuples()
    assert (Path(first.cc_path).name, Path(first.mlo_path).name) == ("1-3.dcm", "1-1.dcm")
    assert (first.stratum, second.stratum, first.same_pixels_as) == ("D1", "D2", second.patient_id)
    shutil.rmtree(tmp_path / "CMMD" / "D2-0284")
    assert set(read_cmmd(tmp_path)["same_pixels_as"]) == {""}


def test_cmmd_lists_every_bad_file_at_once(tmp_path):
    series = small_cmmd(tmp_path) / "CMMD" / "D2-0284" / "a" / "b"
    (series / "empty.dcm").touch()
    write_stand_in(series / "both.dcm", 0, side="B")
    write_stand_in(series / "again.dcm", 0, side="R")
    with pytest.raises(InputError, match="3 problems") as error:
        read_cmmd(tmp_path)
    for part in (
        "empty.dcm: its DICOM header",
        "both.dcm: ImageLaterality is B",
        "again.dcm are both the R CC",
    ):
        assert part in str(error.value)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_cmmd_header_cut_anywhere_is_named(tmp_path):
    file = small_cmmd(tmp_path) / "CMMD" / "D1-0003" / "a" / "b" / "1-1.dcm"
    whole = file.read_bytes()
    for length in range(130, whole.index(b"399162004"), 17):
        file.write_bytes(whole[:length])
        with pytest.raises(InputError, match="D1-0003"):
            read_cmmd(tmp_path)


@pytest.mark.parametrize("suffix", [".dcm", ".png"])
def test_inbreast_has_a_case_for_each_visit_labelled_by_its_higher_view(tmp_path, suffix):
    table = read_inbreast(small_inbreast(tmp_path, suffix))
    assert by_case(usable(table), "label") == {
        "INbreast_aa_200901_L": "malignant",
        "INbreast_aa_200901_R": "benign",
        "INbreast_aa_201001_R": "benign",
        "INbreast_bb_200901_R": "malignant",
    }
    assert by_case(table, "left_out")["INbreast_bb_200901_L"] == "one view"
    assert by_case(table, "cc_path")["INbreast_bb_200901_R"].endswith(f"106_bb_MG_R_CC_ANON{suffix}")
    assert table["patient_id"].nunique() == 2
    assert "proxy" in table["label_source"][0]


def test_the_papers_rule_keeps_breasts_with_exactly_two_images(tmp_path):
    table = read_inbreast(small_inbreast(tmp_path), paper_rule=True)
    assert list(table["left_out"]) == ["", "not in the paper's set", "one view", "not in the paper's set"]


def test_inbreast_prefers_dicom_and_lists_absent_images(tmp_path):
    small_inbreast(small_inbreast(tmp_path), ".png")
    (tmp_path / "AllDICOMs" / "100_aa_MG_L_CC_ANON.dcm").unlink()
    table = read_inbreast(tmp_path)
    assert usable(table)["cc_path"].str.endswith(".dcm").all()
    assert by_case(table, "left_out")["INbreast_100"] == "image not downloaded"


def test_tommy_reads_the_holders_table_under_any_name(tmp_path):
    rows = [
        "007,left,images\\cc.dcm,images/mlo.dcm,1.0,61",
        f"007,R,{tmp_path}/images/cc.dcm,images/mlo.dcm,Benign,61",
        "7,L,images/cc.dcm,,0,50",
        "8,L,images/cc.dcm,images/mlo.dcm,,50",
        "9,L,images/cc.dcm,lost.dcm,0,50",
    ]
    path = (small_tommy(tmp_path, rows, f"{TOMMY_HEADER},age") / "tommy.csv").rename(tmp_path / "ours.csv")
    table = read_tommy(path)
    assert list(table["left_out"]) == ["", "", "one view", "no label", "not downloaded"]
    assert by_case(usable(table), "label") == {"TOMMY_007_L": "malignant", "TOMMY_007_R": "benign"}
    assert set(table["cc_path"]) == {str(tmp_path / "images" / "cc.dcm")}
    assert table["left_out_detail"][4] == str(tmp_path / "lost.dcm")
    assert (table["age"][0], set(table["parent_center"])) == ("61", {"TOMMY"})
    with pytest.raises(InputError, match=r"no tommy\.csv"):
        read_tommy(tmp_path)


def test_tommy_is_halved_in_the_papers_proportion(tmp_path):
    small_tommy(tmp_path, [f"{number},L,images/cc.dcm,images/mlo.dcm,0" for number in range(4908)])
    assert read_tommy(tmp_path)["center_id"].value_counts().to_dict() == {"TOMMY1": 2406, "TOMMY2": 2502}


@given(st.lists(st.tuples(st.integers(0, 15), st.sampled_from("LR")), min_size=1, unique=True), st.integers())
def test_tommy_halves_keep_patients_whole_whatever_the_row_order(tmp_path_factory, breasts, seed):
    folder = tmp_path_factory.mktemp("tommy")
    rows = [f"{patient},{side},images/cc.dcm,images/mlo.dcm,0" for patient, side in breasts]
    table = read_tommy(small_tommy(folder, rows), seed)
    assert table.equals(read_tommy(small_tommy(folder, sorted(rows)), seed))
    assert table.groupby("patient_id")["center_id"].nunique().max() == 1


def test_tommy_halves_may_be_given_but_not_split_a_patient(tmp_path):
    rows = [f"{breast},images/cc.dcm,images/mlo.dcm,0,tommy2" for breast in ("1,L", "1,R", "2,L")]
    assert set(read_tommy(small_tommy(tmp_path, rows, f"{TOMMY_HEADER},center_id"))["center_id"]) == {
        "TOMMY2"
    }
    edit(tmp_path / "tommy.csv", "tommy2", "TOMMY1")
    with pytest.raises(InputError, match="patient 1 is in both halves, on rows 2, 3"):
        read_tommy(tmp_path)


def test_downloads_are_recognised_by_their_contents_and_joined(tmp_path):
    for name, build in {"a": small_cbis, "b/manifest-1": small_cmmd, "c": small_inbreast}.items():
        build(tmp_path / "data" / name)
    (tmp_path / "data" / "linked").symlink_to(small_tommy(tmp_path / "elsewhere"))
    (tmp_path / "data" / "z").symlink_to(tmp_path / "data" / "a")
    table = read_mammography(tmp_path / "data")
    assert set(table["center_id"]) == {"CBIS", "CMMD", "INbreast", "TOMMY1", "TOMMY2"}
    assert table["case_id"].is_unique
    assert all(isinstance(cell, str) for cell in table.to_numpy().ravel())
    options = {"inbreast_paper_rule": True, "tommy_seed": 1}
    other = call_with_options(read_mammography, tmp_path / "data", options, "dataset_options")
    assert (usable(other)["center_id"] == "INbreast").sum() == 1
    assert list(other["center_id"][-20:]) != list(table["center_id"][-20:])


def test_absent_datasets_are_named(tmp_path, logged):
    with pytest.raises(InputError, match="holds none of CBIS-DDSM"):
        read_mammography(tmp_path)
    assert set(read_mammography(small_cmmd(tmp_path))["center_id"]) == {"CMMD"}
    assert [name in logged.text for name in ("CBIS", "CMMD", "INbreast", "TOMMY")] == [
        True,
        False,
        True,
        True,
    ]


@pytest.mark.parametrize("build", [small_cbis, small_cmmd, small_inbreast, small_tommy])
def test_two_copies_of_a_dataset_are_refused(tmp_path, build):
    shutil.copytree(build(tmp_path / "one"), tmp_path / "two")
    with pytest.raises(InputError, match="two copies"):
        read_mammography(tmp_path)


@pytest.mark.parametrize("build", [small_cbis, small_cmmd, small_inbreast])
def test_images_without_their_table_are_an_error_not_an_absent_dataset(tmp_path, build):
    small_tommy(tmp_path / "tommy")
    for table in build(tmp_path / "other").glob("*.*"):
        table.unlink()
    with pytest.raises(InputError, match="lacks"):
        read_mammography(tmp_path)
