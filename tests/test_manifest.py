import pandas as pd
import pytest

from medshift.cohorts.manifest import read_manifest, write_manifest
from medshift.errors import InputError

CLEAN = "case_id,center_id,img_path\n007,Zürich,scans/a.nii.gz\nNA,B,scans/b.nii.gz\n"


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "manifest.csv").write_bytes(text.encode(encoding))
    return read_manifest(tmp_path / "manifest.csv")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", ",,\n,,,,\n\n"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("case_id,center_id", "Case ID,CENTER_ID"),
        "\ufeff" + CLEAN,
        "Our cohort, 2027\n\n" + CLEAN,
    ],
)
def test_a_manifest_reads_alike_however_it_was_saved(tmp_path, text):
    assert read(tmp_path, text).to_numpy().tolist() == [
        ["007", "007", "Zürich", str(tmp_path / "scans/a.nii.gz")],
        ["NA", "NA", "B", str(tmp_path / "scans/b.nii.gz")],
    ]


def test_a_workbook_reads_like_the_csv(tmp_path):
    rows = [["Cohort"], [], *(line.split(",") for line in CLEAN.splitlines())]
    pd.DataFrame(rows).to_excel(tmp_path / "manifest.xlsx", header=False, index=False)
    assert read_manifest(tmp_path / "manifest.xlsx").equals(read(tmp_path, CLEAN))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "007,B,c.nii.gz\n", "case 007 is repeated, on rows 2, 4"),
        (CLEAN + "8,b,c.nii.gz\n", "center_id is spelt B and b"),
        (CLEAN + "8,,c.nii.gz\n", "row 4 has no center_id"),
        (CLEAN + "8,ALL,c.nii.gz\n", "ALL is reserved"),
        (CLEAN + "8,Leeds, UK,c.nii.gz\n", "row 4 has more cells"),
        (CLEAN.replace("scans/a", '"scans/a'), "row 2 opens a quote"),
        (CLEAN.replace("center_id", "hospital"), "has no column center_id"),
        (CLEAN.replace("img_path", "Case_ID"), "more than one column named case_id"),
        ("case_id,center_id\n", "lists no cases"),
        ("", "has no column case_id"),
    ],
)
def test_a_bad_manifest_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_another_encoding_is_named(tmp_path):
    with pytest.raises(InputError, match="not UTF-8"):
        read(tmp_path, CLEAN, "cp1252")


def test_a_manifest_written_elsewhere_still_finds_its_files(tmp_path):
    manifest = read(tmp_path, CLEAN)
    write_manifest(manifest, tmp_path / "elsewhere" / "copy.csv")
    assert read_manifest(tmp_path / "elsewhere" / "copy.csv").equals(manifest)
