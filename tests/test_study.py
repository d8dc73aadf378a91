"""Whole studies, through the command line."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch import Callback
from sklearn.metrics import f1_score

from medshift.cli import main
from medshift.yamlfiles import read_yaml
from tests.helpers import save_nifti

pytestmark = pytest.mark.xdist_group("study")
RUN = "lococv/3ch/NACT/seed0"


def arguments(download, output, *options):
    return ["run", str(download / "tiny.yaml"), "--data", str(download), "--output", str(output), *options]


def contents(folder, pattern="*"):
    return {path: path.read_bytes() for path in folder.rglob(pattern) if path.is_file()}


@pytest.fixture(scope="module")
def finished(download, tmp_path_factory):
    output = tmp_path_factory.mktemp("runs") / "a study"
    assert main(arguments(download, output)) == 0
    return output


@pytest.fixture
def moved(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "moved", symlinks=True)


def test_every_test_case_is_scored_once_a_run_from_its_saved_prediction(finished, download):
    cases, splits = pd.read_csv(finished / "cases.csv"), pd.read_csv(finished / "splits.csv")
    expected = sorted(splits["case_id"][splits["role"] == "test"])
    assert [sorted(arm["case_id"]) for _, arm in cases.groupby("arm")] == [expected] * 2
    assert cases["dice"].max() > 0 and cases["synthetic"].all()
    for case in cases.itertuples():
        saved = nibabel.load(
            finished / f"lococv/{case.arm}/{case.fold}/seed0/predictions/{case.case_id}.nii.gz"
        )
        source = nibabel.load(download / f"segmentations/expert/{case.case_id}.nii.gz")
        assert saved.shape == source.shape and np.array_equal(saved.affine, source.affine)
        assert f1_score(source.get_fdata().ravel(), saved.get_fdata().ravel()) == pytest.approx(case.dice)
    summary = pd.read_csv(finished / "summary.csv").query("metric == 'dice' and fold == center_id == 'ALL'")
    assert summary["value"].tolist() == pytest.approx(cases.groupby("arm")["dice"].mean().tolist())


def test_the_checkpoint_with_the_best_validation_dice_is_the_one_scored(finished):
    histories = list(finished.rglob("history.csv"))
    assert len(histories) == 6
    for path in histories:
        best = pd.read_csv(path).set_index("epoch")["val/dice"]
        assert pd.read_csv(path.with_name("val_cases.csv"))["dice"].mean() == pytest.approx(best.max())
        assert read_yaml(path.with_name("run.yaml"))["best_epoch"] == best.idxmax()


def test_a_moved_study_skips_its_finished_runs(cli, download, moved):
    before = contents(moved / "lococv"), contents(moved, "*cases.csv")
    printed = cli(*arguments(download, moved, "--wandb", "offline"))
    assert "0 runs to do, 6 already done" in printed and "3ch minus 1ch" in printed and "SYNTHETIC" in printed
    after = contents(moved / "lococv"), contents(moved, "*cases.csv")
    assert {path.name for path in after[0] if after[0][path] != before[0][path]} <= {"config.yaml"}
    assert after[1] == before[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--set", "model.lr=0.5"], "model.lr was 0.01 and is now 0.5"),
        (["--set", "model.lr=0.5", "--seed", "1"], "model.lr was 0.01"),
        (["--set", "trainer.callbacks.class_path=LearningRateMonitor"], "trainer.callbacks was None"),
        (["--set", "model.lr=0.5", "--redo", "1ch", "--redo", "3ch", "--fold", "DUKE"], "model.lr was 0.01"),
        (["--set", "protocols.lococv.seed=1"], "split changed"),
        (["--set", "arms={new: {}}"], "holds runs that this study lacks"),
    ],
)
def test_changed_settings_never_mix_with_old_results(cli, download, moved, options, message):
    before = contents(moved)
    assert message in cli(*arguments(download, moved, *options), status=2)
    assert contents(moved) == before


def test_changed_data_never_mix_with_old_results(cli, download, moved, tmp_path):
    copy = shutil.copytree(download, tmp_path / "copy")
    mask = nibabel.load(path := copy / "segmentations/expert/NACT_01.nii.gz")
    save_nifti(path, np.roll(mask.dataobj, 1), mask.affine)
    assert "labels changed" in cli(*arguments(copy, moved), status=2)


def test_a_runs_config_works_by_itself(cli, moved):
    run = moved / RUN
    results = [run / "cases.csv", run / "val_cases.csv", *(run / "predictions").iterdir()]
    before = {path: path.read_bytes() for path in results}
    for path in results:
        path.unlink()
    cli("predict", "--config", run / "config.yaml")
    assert len(list((run / "predictions").iterdir())) == 4
    cli("validate", "--config", run / "config.yaml")
    cli("test", "--config", run / "config.yaml")
    assert "already trained" in cli("fit", "--config", run / "config.yaml")
    assert {path: path.read_bytes() for path in results} == before


def test_other_settings_or_weights_write_beside_the_runs_results(cli, moved):
    run = moved / RUN
    before, config = contents(run), ["--config", run / "config.yaml", "--wandb.mode", "off"]
    cli("test", *config, "--ckpt_path", run / "checkpoints/last.ckpt")
    cli("fit", *config, "--trainer.max_epochs", 1)
    variant = run / "variants/trainer.max_epochs=1"
    cli("test", "--config", variant / "config.yaml")
    assert len(pd.read_csv(variant / "history.csv")) == 1 and len(list(run.glob("variants/*/cases.csv"))) == 2
    assert contents(run).items() >= before.items()
    resumed = ["--ckpt_path", run / "checkpoints/last.ckpt", "--model.lr", 0.5]
    assert "model.lr changed" in cli("fit", *config, *resumed, status=2)
    assert "does not fit" in cli("test", *config, "--data.channels", "[img_path]", status=2)


def test_untrained_weights_are_never_tested(cli, moved):
    shutil.rmtree(moved / RUN / "checkpoints")
    assert "best.ckpt does not exist" in cli("test", "--config", moved / RUN / "config.yaml", status=2)


def test_a_runs_own_results_win_over_the_studys_table(cli, moved):
    before = (moved / "cases.csv").read_text()
    pd.read_csv(moved / "cases.csv").assign(dice=1.0).to_csv(moved / "cases.csv", index=False)
    cli("report", moved)
    assert (moved / "cases.csv").read_text() == before


def test_weights_are_never_tested_on_patients_that_they_met(cli, moved):
    printed = cli("test", "--config", moved / RUN / "config.yaml", "--data.fold", "DUKE", status=2)
    assert "trained or validated on the patients of the test cases DUKE_0" in printed


def test_a_report_never_replaces_a_users_own_table(cli, finished, tmp_path):
    (tmp_path / "cases.csv").write_text("mine")
    assert "would replace" in cli("report", finished, "--output", tmp_path, status=2)


def test_a_terminated_study_stops_its_run_and_testing_that_does_not_finish_it(cli, download, tmp_path):
    options = ["--arm", "3ch", "--fold", "NACT", "--set", "trainer.max_epochs=500", "--wandb", "off"]
    history = tmp_path / RUN / "history.csv"
    with subprocess.Popen(
        [sys.executable, "-m", "medshift", *arguments(download, tmp_path, *options)]
    ) as study:
        while not history.exists() and study.poll() is None:
            time.sleep(0.1)
        study.terminate()
    epochs = history.read_text()
    cli("test", "--config", tmp_path / RUN / "config.yaml")
    assert (study.returncode, history.read_text()) == (130, epochs)
    assert [path.parent.name for path in tmp_path.rglob("cases.csv")] == ["unfinished"]


class CrashOnce(Callback):
    def on_train_batch_end(self, trainer, *_):
        marker = Path(trainer.default_root_dir, "crashed")
        if trainer.current_epoch == 2 and not marker.exists():
            marker.touch()
            raise RuntimeError("a planned crash")


def test_a_crashed_run_resumes_to_the_same_weights_and_is_tested_only_when_asked(
    cli, download, finished, tmp_path
):
    callback = f"trainer.callbacks=[{{class_path: {__name__}.CrashOnce}}]"
    command = arguments(
        download, tmp_path, "--arm", "3ch", "--fold", "NACT", "--set", callback, "--wandb", "off"
    )
    assert "a planned crash" in cli(*command, "--no-test", status=1)
    assert len(pd.read_csv(tmp_path / RUN / "history.csv")) == 2

    assert "VALIDATION CASES" in cli(*command, "--no-test")
    assert not [*tmp_path.rglob("cases.csv"), *tmp_path.rglob("predictions"), *tmp_path.rglob("wandb")]
    assert set(pd.read_csv(tmp_path / "summary.csv")["role"]) == {"val"}

    assert "Not finished, so not in the report: lococv/1ch/DUKE/seed0" in cli(*command)
    ours, expected = (torch.load(study / RUN / "checkpoints/last.ckpt") for study in (tmp_path, finished))
    torch.testing.assert_close(ours["state_dict"], expected["state_dict"], rtol=0, atol=0)
    for name in ("cases.csv", "history.csv"):
        assert (tmp_path / RUN / name).read_text() == (finished / RUN / name).read_text()


@pytest.mark.parametrize(("name", "runs"), [("lococv", 6), ("random", 2)])
def test_a_dry_run_of_the_demo_lists_runs_and_writes_nothing(cli, tmp_path, monkeypatch, name, runs):
    monkeypatch.chdir(tmp_path)
    printed = cli("run", name, "--dry-run")
    assert f"Dry run: {runs} runs" in printed and "Disk needed" in printed
    assert "SYNTHETIC" in printed and "trainer.max_epochs=12" in printed
    assert not list(tmp_path.iterdir())
