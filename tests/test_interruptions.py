"""A run that is stopped at any moment goes on to the result that it would have had."""

import errno
import hashlib
import os
import random
import subprocess
import sys
import time
from importlib import metadata
from pathlib import Path

import pandas as pd
import pytest
import torch
from lightning.pytorch import Callback

from medshift.locks import holding, is_held
from medshift.training import checkpoints
from medshift.yamlfiles import read_yaml
from tests.tasks import TASKS

pytestmark = pytest.mark.xdist_group("interruptions")


class Epochs(Callback):
    """Notes each epoch that begins, beside the number that history.csv held by then."""

    def on_train_epoch_start(self, trainer, _):
        folder = Path(trainer.default_root_dir)
        finished = len(pd.read_csv(folder / "history.csv")) if (folder / "history.csv").exists() else 0
        with (folder / "begun.txt").open("a") as file:
            print(trainer.current_epoch, finished, file=file)


def begun(folder):
    return [tuple(map(int, line.split())) for line in (folder / "begun.txt").read_text().splitlines()]


def assert_same_run(first, second):
    for name in ("best", "last"):
        ours, theirs = (torch.load(run / f"checkpoints/{name}.ckpt")["state_dict"] for run in (first, second))
        assert ours.pop("_extra_state", None) == theirs.pop("_extra_state", None)
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    assert (first / "history.csv").read_text() == (second / "history.csv").read_text()


@pytest.mark.parametrize("task", TASKS)
def test_a_disk_that_fills_between_the_checkpoints_costs_no_epoch(cli, configs, tmp_path, monkeypatch, task):
    def fit(name, status=0):
        options = [
            "--trainer.default_root_dir",
            tmp_path / name,
            "--trainer.callbacks+",
            f"{__name__}.Epochs",
        ]
        return cli("fit", "--config", configs[task], *options, status=status)

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    fit("whole")
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints.shutil, "copyfile", full)
        assert "free some space" in fit("stopped", status=1)
    (litter := tmp_path / "stopped/checkpoints/.0123456789ab.last.ckpt").touch()
    fit("stopped")
    assert_same_run(tmp_path / "whole", tmp_path / "stopped")
    assert begun(tmp_path / "stopped") == begun(tmp_path / "whole") and not litter.exists()


def test_a_damaged_checkpoint_is_named(cli, configs, tmp_path):
    command = ["fit", "--config", configs["boosting"], "--trainer.default_root_dir", tmp_path]
    cli(*command)
    (tmp_path / "checkpoints/best.ckpt").unlink(), (tmp_path / "checkpoints/last.ckpt").write_bytes(b"")
    assert "last.ckpt is damaged" in cli(*command, status=2)


def test_two_commands_never_work_on_one_run(cli, configs, tmp_path):
    with holding(tmp_path):
        printed = cli(
            "fit", "--config", configs["boosting"], "--trainer.default_root_dir", tmp_path, status=2
        )
    assert "Another command is working" in printed and not is_held(tmp_path)


def test_a_run_records_where_it_came_from(cli, configs, tmp_path):
    options = [
        "--trainer.default_root_dir",
        tmp_path,
        "--trainer.accumulate_grad_batches",
        3,
        "--seed_everything",
        7,
    ]
    cli("fit", "--config", configs["segmentation"], *options)
    record = read_yaml(tmp_path / "run.yaml")
    assert (record["seed"], record["effective_batch_size"], record["device"]) == (7, 3, "cpu")
    assert record["versions"]["torch"] == metadata.version("torch") and record["settings"]["model.lr"] == 3e-4
    splits = configs["segmentation"].parents[1] / "mama_mia/splits.csv"
    assert record["sha256"]["splits"] == hashlib.sha256(splits.read_bytes()).hexdigest()
    if (Path(__file__).parents[1] / ".git").exists():
        assert record["git"]["medshift"].startswith(subprocess.getoutput("git rev-parse HEAD"))


def study_command(download, output, *options):
    return [
        "run",
        str(download / "tiny.yaml"),
        "--data",
        str(download),
        "--output",
        str(output),
        "--fold",
        "NACT",
        "--wandb",
        "off",
        *options,
    ]


def test_an_edited_class_is_refused_and_redo_sets_its_runs_aside(cli, download, tmp_path, monkeypatch):
    (source := tmp_path / "my_loss.py").write_text(
        "import monai, os\n"
        "class Loss(monai.losses.DiceLoss):\n"
        "    def forward(self, logits, target):\n"
        "        assert not (logits.requires_grad and os.path.exists(__file__ + '.bad')), 'a planned fault'\n"
        "        return super().forward(logits.softmax(1)[:, 1:], target)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    command = study_command(
        download,
        output := tmp_path / "study",
        "--set",
        "arms.1ch.model.loss.class_path=my_loss.Loss",
        "--jobs",
        "2",
    )
    cli(*command)
    kept, old = ((output / f"lococv/{arm}/NACT/seed0/cases.csv").read_text() for arm in ("3ch", "1ch"))
    source.write_text(source.read_text() + "# edited\n")
    assert "the file of my_loss changed since lococv/1ch/NACT/seed0" in cli(*command, status=2)

    Path(f"{source}.bad").touch()
    printed = cli(*command, "--redo", "1ch", status=1)
    assert "1 run to do" in printed and "Not finished, so not in the report: lococv/1ch/DUKE" in printed
    assert set(pd.read_csv(output / "cases.csv")["arm"]) == {"3ch"}
    assert (output / "lococv/3ch/NACT/seed0/cases.csv").read_text() == kept
    status = cli("status", output)
    assert "4 not started, 1 failed, 1 done" in status and "a planned fault" in status
    assert not (output / "tables/lococv_differences.csv").exists()
    source.write_text(source.read_text() + "# edited while the run waited\n")
    assert "source.my_loss changed" in cli(
        "complete-run", output / "lococv/1ch/NACT/seed0/config.yaml", status=2
    )
    (aside,) = output.glob("set-aside/*")
    cli("report", aside)
    assert (aside / "cases.csv").read_text() == old


@pytest.mark.skipif(
    not os.environ.get("MEDSHIFT_TEST_KILLS"), reason="takes minutes: set MEDSHIFT_TEST_KILLS=1"
)
def test_a_study_killed_ten_times_equals_one_left_alone(download, tmp_path):
    settings = [
        "trainer.max_epochs=40",
        "model.network.dropout=0.1",
        f"trainer.callbacks=[{{class_path: {__name__}.Epochs}}]",
    ]
    options = [word for setting in settings for word in ("--set", setting)]
    whole, killed = (
        [sys.executable, "-m", "medshift", *study_command(download, tmp_path / name, *options)]
        for name in ("whole", "killed")
    )
    subprocess.run(whole, check=True)
    runs = [Path("lococv", arm, "NACT/seed0") for arm in ("1ch", "3ch")]
    generator = random.Random(0)

    def epochs_begun():
        return sum(
            len(begun(folder))
            for run in runs
            if ((folder := tmp_path / "killed" / run) / "begun.txt").exists()
        )

    for in_training in [False, True, True, False, True, True, True, False, True, True]:
        before = epochs_begun()
        with subprocess.Popen(killed) as study:
            target = before + generator.randint(3, 12)
            while in_training and epochs_begun() < target and study.poll() is None:
                time.sleep(0.01)
            time.sleep(generator.uniform(0, 0.3 if in_training else 12))
            assert study.poll() is None
            study.kill()
        time.sleep(1)
        assert not any(is_held(tmp_path / "killed" / run) for run in runs)  # no orphan trains on
    subprocess.run(killed, check=True)
    for run in runs:
        assert_same_run(tmp_path / "whole" / run, tmp_path / "killed" / run)
        assert all(epoch == finished for epoch, finished in begun(tmp_path / "killed" / run))
    assert epochs_begun() > 80
    assert (tmp_path / "whole/cases.csv").read_text() == (tmp_path / "killed/cases.csv").read_text()
