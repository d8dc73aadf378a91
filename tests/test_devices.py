"""Several ranks, several jobs and a GPU give the answers that one CPU process gives."""

import json
import os
import subprocess
import sys

import pandas as pd
import pytest
import torch
from sklearn.metrics import log_loss

from medshift.errors import InputError
from medshift.study.devices import job_environments
from medshift.yamlfiles import read_yaml
from tests.tasks import TASKS

pytestmark = pytest.mark.xdist_group("ranks")
FOLDS = {"five": 5, "one": 1}


def on_ranks(ranks, commands, folder):
    (path := folder / f"{ranks}.json").write_text(json.dumps([[*map(str, words)] for words in commands]))
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    done = subprocess.run(
        [*launcher, "--nproc-per-node", str(ranks), "-m", "tests.ranks", path],
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert done.returncode == 0, done.stderr[-4000:]


def scoring(config, fold, ranks, command="test"):
    """The checkpoint that two ranks trained, into a folder of its own."""
    weights, output = config.parent / "checkpoints/best.ckpt", config.parent / f"{fold}{ranks}"
    return [
        command,
        "--config",
        config,
        "--ckpt_path",
        weights,
        "--data.fold",
        fold,
        "--trainer.devices",
        ranks,
        "--trainer.default_root_dir",
        output,
    ]


@pytest.fixture(scope="module")
def scored(configs, tmp_path_factory):
    for ranks in (2, 3):
        commands = [
            ["fit", "--config", config, "--trainer.devices", 2] for config in configs.values() if ranks == 2
        ]
        commands += [scoring(config, fold, ranks) for config in configs.values() for fold in FOLDS]
        commands += [scoring(configs["fusion"], "one", ranks, "predict")]
        on_ranks(ranks, commands, tmp_path_factory.mktemp("commands"))
    return configs


@pytest.mark.parametrize("task", TASKS)
def test_one_two_and_three_ranks_give_the_same_cases(cli, scored, task):
    folder = scored[task].parent
    record = read_yaml(folder / "run.yaml")
    assert (record["trained"], record["ranks"], record["effective_batch_size"]) == (
        True,
        2,
        2 if task == "segmentation" else 4,
    )
    for fold, size in FOLDS.items():
        cli(*scoring(scored[task], fold, 1))
        written = [
            {
                path.name: path.read_bytes()
                for path in (folder / f"{fold}{ranks}").rglob("*")
                if path.name == "cases.csv" or path.suffix == ".gz"
            }
            for ranks in (1, 2, 3)
        ]
        assert written[0] == written[1] == written[2] and written[0]["cases.csv"].count(b"\n") == 1 + size
        assert len(written[0]) == 1 + size * (task == "segmentation")


@pytest.mark.parametrize("task", TASKS)
def test_validation_on_two_ranks_counts_each_of_three_cases_once(cli, scored, task):
    cli(*scoring(scored[task], "five", 1, "validate"))
    (path,) = (scored[task].parent / "five1").rglob("val_cases.csv")
    cases, history = pd.read_csv(path), pd.read_csv(scored[task].with_name("history.csv")).set_index("epoch")
    best = history.loc[read_yaml(scored[task].with_name("run.yaml"))["best_epoch"]]
    if task == "segmentation":
        assert best["val/dice"] == pytest.approx(cases["dice"].mean(), abs=1e-6)
    else:
        assert best["val/log_loss"] == pytest.approx(log_loss(cases["label"], cases["score"]), abs=1e-5)


def test_predicting_one_case_on_three_ranks_gives_one_row(scored):
    (path,) = (scored["fusion"].parent / "one3").rglob("predictions.csv")
    assert pd.read_csv(path)["score"].tolist() == pd.read_csv(path.with_name("cases.csv"))["score"].tolist()


def test_jobs_get_their_own_gpus_among_those_visible(monkeypatch):
    monkeypatch.setattr(os, "environ", {"CUDA_VISIBLE_DEVICES": "3,1,GPU-ab,7", "SLURM_NTASKS": "1"})
    environments = job_environments(jobs=2, devices=2, gpus=4)
    assert [env["CUDA_VISIBLE_DEVICES"] for env in environments] == ["3,1", "GPU-ab,7"]
    assert not any("SLURM_NTASKS" in env for env in environments)
    with pytest.raises(InputError, match="needs 5 GPUs, and 4 can be seen"):
        job_environments(jobs=5, devices=1, gpus=4)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("precision", ["16-mixed", "bf16-mixed"])
@pytest.mark.parametrize("task", TASKS)
def test_a_gpu_trains_in_mixed_precision_and_scores_as_the_cpu_does(cli, configs, tmp_path, task, precision):
    options = ["--config", configs[task], "--trainer.default_root_dir", tmp_path]
    on_gpu = ["--trainer.accelerator", "gpu", "--trainer.precision", precision]
    cli("fit", *options, *on_gpu), cli("test", *options, *on_gpu), cli("test", *options)
    assert read_yaml(tmp_path / "run.yaml")["device"] == torch.cuda.get_device_name()
    gpu, cpu = (pd.read_csv(next(tmp_path.glob(place))) for place in ("cases.csv", "variants/*/cases.csv"))
    column = "dice" if task == "segmentation" else "score"
    assert gpu[column].tolist() == pytest.approx(cpu[column].tolist(), abs=0.02)
