"""Shift studies through the command line: reports of invented results, and real training."""

import html
import os
import re

import numpy as np
import pandas as pd
import pytest

from medshift.cohorts.manifest import read_manifest, write_manifest
from medshift.cohorts.splits import make_splits
from medshift.datamodules import MamaMiaDataModule
from medshift.metrics.scores import score_columns
from medshift.report.penalty import Penalty
from medshift.report.saved import load_studies
from medshift.report.studies import sections_of
from medshift.tables import write_table
from tests.helpers import cohort
from tests.test_report import save_study

SIZES = {"A": 12, "<b>shift_control1": 20}


def save_shift(folder, *assignments, **columns):
    """Controls gain 0.2 in every measure."""
    cases = save_study(folder, SIZES, "shift", assignments, **columns)
    cases.loc[cases["protocol"] != "shift", "dice":] += 0.2
    write_table(cases, folder / "cases.csv")
    return cases


def dice(folder, name="shift_penalty"):
    return pd.read_csv(folder / f"{name}.csv").query("metric == 'dice'").set_index(["arm", "center_id"])


def test_the_report_opens_with_the_penalty_and_keeps_controls_out_of_all_else(cli, tmp_path):
    cases = save_shift(tmp_path, synthetic="True")
    printed = cli("report", tmp_path)
    means = cases.groupby(["arm", cases["protocol"] != "shift"])["dice"].mean()
    found = dice(tmp_path).loc["3ch", "ALL"]
    assert found[["held_out", "control", "k", "n", "n_seeds", "synthetic"]].tolist() == pytest.approx(
        [*means["3ch"], 6, 24, 3, True]
    )
    top = (tmp_path / "report.html").read_text().partition("<h2>")[0]
    sentence = html.unescape(re.search('"lead">(.*)</p>', top)[1])
    assert sentence in printed and top.count("<img") == 1 and "<b>shift" not in top
    overall = f"{np.diff(means['3ch'])[0]:.3f} [{found['ci_low']:.3f}, {found['ci_high']:.3f}]"
    assert f"{overall} overall for 3ch with k = 6 (<b>shift_control1 0." in sentence
    assert sentence.startswith("Synthetic data") and "both patients and training noise" in sentence

    for name in ("summary", "differences"):
        assert set(pd.read_csv(tmp_path / f"{name}.csv")["protocol"]) == {"shift"}
    pooled = dice(tmp_path, "summary").query("fold == 'ALL'")["value"]
    assert pooled["3ch", "ALL"] == pytest.approx(means["3ch", False])
    assert len(pd.read_csv(tmp_path / "cases.csv")) == len(cases)


def test_two_studies_keep_their_own_k_and_a_missing_control_shows(cli, tmp_path):
    save_shift(tmp_path / "a", "seeds=[0]", "arms={x: {}}")
    cases = save_shift(tmp_path / "b", "seeds=[0]", "arms={x: {}}", "protocols.shift.k=3")
    write_table(cases.query("protocol != 'shift_control2'"), tmp_path / "b/cases.csv")
    printed = cli("report", tmp_path / "a", tmp_path / "b")
    found = dice(tmp_path / "a+b")
    assert found.xs("ALL", level=1)[["k", "n"]].to_numpy().tolist() == [[6, 24], [3, 12]]
    assert "Unfinished study: the shift" in printed and "shift_control2/b: x/A/seed0" in printed
    assert "one seed, so they leave out training noise" in printed

    splits = pd.read_csv(tmp_path / "a/splits.csv")
    splits.drop(splits.query("protocol != 'shift' and role == 'train'").index[0]).to_csv(
        tmp_path / "a/splits.csv", index=False
    )
    assert "Make them equal" in cli("report", tmp_path / "a", status=2)


def test_a_classifiers_penalty_goes_by_the_held_out_column_and_leaves_out_training_noise(tmp_path):
    columns = {"maker": ["GE"] * 16 + ["Philips"] * 16, "label": ["benign", "malignant"] * 16}
    cases = save_study(tmp_path, SIZES, "shift", ["protocols.shift.by=maker", "arms={x: {}}"], **columns)
    cases = cases.loc[:, :"center_id"].merge(read_manifest(tmp_path / "in.csv")[["case_id", "label"]])
    right = (cases["protocol"] != "shift") * np.where(cases["label"] == "malignant", 1.0, -1.0)
    scores = score_columns(np.outer(right, [-1, 1]), ["benign", "malignant"], cutoff=0.0)
    write_table(cases.join(scores), tmp_path / "cases.csv")
    [section] = sections_of(load_studies([tmp_path]), "test")
    half = "0.500 [0.500, 0.500]"  # from all ties to a perfect ranking
    sentence = Penalty(section, ["auc"]).sentence()
    assert f"{half} overall for x with k = 8 (GE {half}, Philips {half})" in sentence
    assert sentence.endswith("resample patients and leave out training noise.")


def tiny(download, output, *options):
    changes = ["protocols={shift: {min_test: 3}}", "seeds=[0]", "trainer.max_epochs=1"]
    settings = [word for change in changes for word in ("--set", change)]
    return ["run", download / "tiny.yaml", "--output", output, "--arm", "1ch", *settings, *options]


def test_an_edited_splits_file_is_checked_with_identical_patients_as_one(cli, download, tmp_path):
    manifest = read_manifest(download / "manifest.csv")
    twin = manifest.iloc[[0]].assign(case_id="twin", patient_id="twin")
    for column in twin.filter(like="_path"):
        (copy := tmp_path / f"{column}.nii.gz").write_bytes((download / twin[column].iloc[0]).read_bytes())
        twin[column] = str(copy)
    write_manifest(pd.concat([manifest, twin]), listed := tmp_path / "manifest.csv")
    path = tmp_path / "splits.csv"
    split = ["split", listed, "--output", path, "--set", "min_test=3", "--protocol"]
    assert "only for --protocol shift" in cli(*split, "lococv", "--seeds", 1, status=2)
    assert "k = 2 " in cli(*split, "shift", "--experiment", "shift")
    run = tiny(
        download, tmp_path / "study", "--data", listed, "--splits", path, "--dry-run", "--fold", "DUKE"
    )
    assert "shift_control2/1ch/DUKE/seed2" in cli(*run, "--seed", 2)
    assert "seed 3: it has no shift" in cli(*run, "--seed", 3, status=2)
    splits = pd.read_csv(path)
    splits.drop(splits.query("protocol != 'shift' and fold == 'NACT' and role == 'test'").index[0]).to_csv(
        path, index=False
    )
    for command in (run, ["check", listed, "--splits", path]):
        assert "must score each of its test cases once" in cli(*command, status=2)


def test_a_study_is_tuned_then_tested_then_given_another_seed(cli, download, tmp_path):
    run = tiny(download, tmp_path, "--data", download, "--fold", "NACT", "--wandb", "off")
    assert "no shift penalty yet" in cli(*run, "--no-test")
    assert not (tmp_path / "shift_penalty.csv").exists()
    weights = {path: path.read_bytes() for path in tmp_path.rglob("best.ckpt")}
    cli(*run)
    listed = cli(*run, "--seed", 0, "--seed", 7, "--dry-run")
    assert re.findall(r"/seed(\d) .* (done|to do)", listed) == [("0", "done")] * 3 + [("7", "to do")] * 3
    assert len(weights) == 3 and all(path.read_bytes() == saved for path, saved in weights.items())

    cases = pd.read_csv(tmp_path / "cases.csv")
    assert dice(tmp_path).loc[("1ch", "NACT"), ["k", "n", "n_seeds"]].tolist() == [2, 4, 1]
    for (protocol, seed), rows in cases.groupby(["protocol", "seed"]):
        met = pd.read_csv(tmp_path / protocol / f"1ch/NACT/seed{seed}/checkpoints/trained_on.csv")
        local = set(met["case_id"][met["center_id"] == "NACT"])
        assert len(met) == 8 and local == set(cases["case_id"]) - set(rows["case_id"])


@pytest.mark.skipif(
    not os.environ.get("MEDSHIFT_TEST_SHIFT"), reason="takes minutes: set MEDSHIFT_TEST_SHIFT=1"
)
def test_a_planted_shift_is_found_and_identical_centers_show_none(cli, tmp_path):
    found = {}
    for phantom in ("mama_mia_shifted", "mama_mia_identical"):
        cli("run", "shift", "--set", f"phantom={phantom}", "--output", tmp_path / phantom, "--wandb", "off")
        found[phantom] = dice(tmp_path / phantom).loc["3ch", "ALL"]
    planted, none = found.values()
    assert planted["ci_low"] > 0
    assert none["ci_low"] < 0 < none["ci_high"] and none["ci_high"] - none["ci_low"] < planted["value"]


def test_a_users_own_splits_may_be_named_shift_and_hold_nothing_out(cli, tmp_path):
    rows = [f"shift,A,A_{number:03},{('train', 'val', 'test')[number % 3]}" for number in range(12)]
    (splits := tmp_path / "own.csv").write_text("\n".join(["protocol,fold,case_id,role", *rows]))
    save_study(tmp_path, SIZES, "lococv", ["protocols={shift: {}}", f"splits={splits}"])
    assert "Held-out" not in cli("report", tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "Your own splits (shift)" in page and "penalty" not in page


def test_balanced_batches_draw_a_donor_as_often_as_the_patient_that_it_replaces(tmp_path):
    write_manifest(cohort({"A": 60, "B": 90, "C": 20}).assign(img_path="gone.nii"), tmp_path / "in.csv")
    splits = make_splits(read_manifest(tmp_path / "in.csv"), {"shift": {"balance": False}})
    write_table(splits, tmp_path / "splits.csv")
    files = {"manifest": tmp_path / "in.csv", "splits": tmp_path / "splits.csv", "cache_dir": tmp_path}
    fold, control = (
        MamaMiaDataModule(**files, protocol=name, fold="C", balance_domains=True)
        for name in ("shift", "shift_control1")
    )
    rows = control.rows("train")
    assert sorted(control.domains[rows]) == sorted(fold.domains[fold.rows("train")])
    sampler, centers = control.sampler(rows, 1, 0), control.cases["center_id"][rows].to_numpy()
    drawn = centers[[position for _ in range(20) for _, position in sampler]]
    assert (drawn == "C").mean() == pytest.approx((centers == "C").mean(), abs=0.01)
