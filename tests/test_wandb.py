"""What reaches wandb, read back from its offline logs and from a stand-in server."""

import inspect
import json
import os
import shutil
import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import pytest
import torch
import wandb
from lightning.pytorch.utilities import rank_zero_only

from medshift import models
from medshift.errors import InputError
from medshift.layout import RunId, StudyFolder
from medshift.metrics.scores import score_columns
from medshift.metrics.summary import paired_differences, summarise
from medshift.metrics.torchmetric import ClassificationMetrics
from medshift.report.wandb_summary import log_summary
from medshift.study.dashboard import MONITORS, build_dashboard
from medshift.study.experiment import load_experiment
from medshift.study.plan import Plan
from medshift.tables import write_table
from medshift.tracking import Wandb
from medshift.training.commands import complete_run, lightning_command
from medshift.training.tracking import wandb_logger
from medshift.yamlfiles import write_yaml
from tests.wandb_server import ENTITY, Server, read_records, values

LABELS = {"protocol": "lococv", "arm": "1ch", "fold": "A", "seed": 0, "synthetic": False}


@pytest.fixture(scope="module")
def listening():
    with Server() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def server(listening, tmp_path, monkeypatch):
    """The only server and key that wandb knows, with a home folder of its own."""
    wandb.teardown()
    for name in [name for name in os.environ if name.startswith(("WANDB_", "XDG_", "NETRC"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("WANDB_BASE_URL", listening.url)
    monkeypatch.setenv("WANDB_API_KEY", "k" * 40)
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    listening.forget()
    yield listening
    wandb.teardown()


@pytest.fixture(scope="module")
def resumed(download, tmp_path_factory):
    """A run's folder as a kill in its last epoch leaves it, then finished, then tested."""
    study = StudyFolder(tmp_path_factory.mktemp("private study"))
    plan = Plan.make(load_experiment(str(download / "tiny.yaml")), download / "manifest.csv", study.path)
    plan.write_tables(study)
    first = study.run(run := RunId("lococv", "1ch", "NACT", 0))
    killed = study.run(run._replace(arm="killed"))
    write_yaml(plan.config(run, study), first.config)

    def stop_in_the_last_epoch(task, batch, index):
        if task.current_epoch == 2:
            shutil.copytree(first.path, killed.path, symlinks=True)
            raise InputError("Stopped")

    with pytest.MonkeyPatch.context() as patch, pytest.raises(InputError, match="Stopped"):
        patch.setattr(models.Segmentation, "on_train_batch_start", stop_in_the_last_epoch)
        complete_run(first.config, test=False)
    complete_run(killed.config, test=False)
    lightning_command("test", ["--config", str(killed.config)])
    return killed


def records(folder, kind):
    found = [record for log in folder.glob("wandb/offline-*/*.wandb") for record in read_records(log)]
    return [getattr(record, kind) for record in found if record.HasField(kind)]


def stored(folder):
    """All that a sync can send."""
    paths = [*folder.glob("wandb/offline-*/*.wandb"), *folder.glob("wandb/offline-*/files/**/*.*")]
    return b"".join(path.read_bytes() for path in paths)


def summary_tables(study):
    paths = study.glob("wandb/latest-run/files/media/table/*.json")
    tables = {path.name.rpartition("_summary_")[0]: json.loads(path.read_text()) for path in paths}
    assert set(tables) <= {key for record in records(study, "summary") for key in values(record.update)}
    return {key: pd.DataFrame(**table) for key, table in tables.items()}


def sync(folder):
    wandb.teardown()  # or the command would use this process's service, and its working directory
    subprocess.run([sys.executable, "-m", "wandb", "sync", "wandb"], cwd=folder, check=True, timeout=60)


def save_results(folder, name, *assignments, role="test", **marks):
    """A study whose second arm is better, in two centers of which one has only one class."""
    experiment = load_experiment(name, assignments=assignments)
    cases = pd.DataFrame({"center_id": [*"A" * 8, *"B" * 4], "case_id": [f"secret_{n}" for n in range(12)]})
    cases = cases.assign(patient_id=cases["case_id"], fold=cases["center_id"], seed=0)
    positive, tables = np.arange(12) < 4, []
    for skill, arm in enumerate(experiment.arms):
        noise = np.random.default_rng(skill).uniform(0, 0.5, 12)
        if name == "lococv":
            rows = cases.assign(dice=noise + 0.2 * skill, hd95_mm=noise * 50)
        else:
            odds, cutoff = noise - 0.25 + 0.2 * skill * positive, 0.0 if name == "mammography" else None
            scores = score_columns(np.column_stack([-odds, odds]), ["benign", "malignant"], cutoff)
            rows = cases.assign(label=np.where(positive, "malignant", "benign"), exposure="seen").join(scores)
        tables.append(rows.assign(protocol=next(iter(experiment.protocols)), arm=arm))
    cases = pd.concat(tables, ignore_index=True)
    description = {"format_version": 1, "experiment": experiment.model_dump(), "runs": []}
    write_yaml(description, folder / "study.yaml")
    for file, table in {"summary": summarise(cases), "differences": paired_differences(cases)}.items():
        write_table(table.assign(role=role, **marks), folder / f"{file}.csv")
    return cases


def saved_panels(server):
    (view,) = server.views.values()
    sections = json.loads(view["spec"])["section"]["panelBankConfig"]["sections"]
    return [(panel["viewType"], panel["config"]) for section in sections for panel in section["panels"]]


def test_offline_logs_hold_the_metrics_and_tags_and_no_case_or_path(resumed, download):
    runs = records(resumed.path, "run")
    assert len({run.run_id for run in runs}) == 1 and {run.run_group for run in runs} == {"tiny"}
    assert list(runs[0].tags) == ["arm:1ch", "fold:NACT", "seed:0", "synthetic"]
    config = values(runs[0].config.update)
    assert (config["model.lr"], config["data.patch"], config["arm"]) == (0.01, [16, 16, 16], "1ch")
    logged = {key for row in records(resumed.path, "history") for key in values(row.item)}
    assert {"train/loss", "train/lr", "val/dice", "val/dice/DUKE"} <= logged
    cases = pd.read_csv(download / "manifest.csv")["case_id"]
    for private in (*cases, download.name, "private study", str(download.parent), ".csv", ".nii", ".ckpt"):
        assert private.encode() not in stored(resumed.path)


def test_a_killed_run_syncs_as_one_run_with_every_epoch_once(resumed, server):
    sync(resumed.path)
    (run,) = server.runs
    rows, history = pd.DataFrame(server.lines(run, "history.jsonl")), pd.read_csv(resumed.history)
    assert rows["_step"].tolist() == list(range(len(rows)))
    for name in ("train/loss", "train/lr", "val/dice"):
        curve = rows.dropna(subset=name)
        assert curve["epoch"].tolist() == [1, 2, 3]
        assert curve[name].tolist() == pytest.approx(history[name].tolist())
    (final,) = server.lines(run, "summary.json")
    assert final["test/dice/NACT"] == pytest.approx(pd.read_csv(resumed.cases("test"))["dice"].mean())
    assert "validate/dice" in final and "test/dice" not in rows
    assert b"private study" not in b"".join(server.received)


def test_a_run_goes_on_online_until_its_folder_is_set_aside(tmp_path, server):
    for epoch in range(3):
        if epoch == 2:
            (tmp_path / "run").rename(tmp_path / "aside")
        logger = wandb_logger(Wandb("online"), tmp_path / "run", "name", LABELS, {})
        logger.log_metrics({"epoch": epoch, "train/loss": 1.0})
        wandb.finish()
    epochs = [[row["epoch"] for row in server.lines(run, "history.jsonl")] for run in server.runs]
    assert epochs == [[1, 2], [3]]
    assert tmp_path.name.encode() not in b"".join(server.received)


def test_settings_that_could_name_a_file_or_case_stay_behind(tmp_path):
    kept = {"model.network.backbone": "resnet18.a1_in1k", "data.class_path": "mine.Data", "data.margin": 3}
    private = {
        "model.network.weights": "secret",
        "model.encoder.backbone": "local-dir:secret/net",
        "model.loss.weight": {"secret": 2.0},
        "trainer.callbacks": [{"class_path": "Saver", "init_args": {"file": "secret.pt"}}],
        "data.crop": "secret.csv",
        "data.exclude": [7654321],
    }
    logger = wandb_logger(Wandb(), tmp_path, "name", LABELS, kept | private)
    logger.log_hyperparams({"manifest": "secret.csv"})
    logger.log_metrics({"epoch": 0, "train/loss": 1.0})
    logger.finalize("success")
    assert kept.items() <= values(records(tmp_path, "run")[0].config.update).items()
    assert b"secret" not in stored(tmp_path) and b"7654321" not in stored(tmp_path)


def test_only_folds_and_seeds_of_the_same_settings_share_a_curve(tmp_path):
    def curve(**changes):
        settings = {"model.lr": 1, "data.fold": "A", "seed_everything": 0, "cohort.split": "a"} | changes
        logger = wandb_logger(Wandb(), tmp_path, "name", LABELS, settings)
        name = logger.experiment.config["curve"]
        logger.finalize("success")
        return name

    other_run = curve(**{"data.fold": "B", "seed_everything": 1, "cohort.split": "b"})
    assert other_run == curve() != curve(**{"model.lr": 2})


def test_other_ranks_write_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(rank_zero_only, "rank", 1)
    logger = wandb_logger(Wandb(), tmp_path, "name", LABELS, {})
    logger.experiment.log({"train/loss": 1.0})
    logger.log_metrics({"epoch": 0, "train/loss": 1.0})
    logger.finalize("success")
    assert not list(tmp_path.iterdir())


def test_the_summary_is_one_run_that_follows_the_results(tmp_path, server):
    save_results(study := tmp_path / "private", "lococv", role="val", synthetic=True, leaky=True)
    log_summary(study)
    (run,) = records(study, "run")
    assert run.display_name == "summary (synthetic) (leaky) (validation only)" and run.run_group == "lococv"
    assert summary_tables(study)["summary_lococv_dice"]["label"].str.endswith("(validation only)").all()
    log_summary(study)
    assert len(records(study, "run")) == 1

    cases = save_results(study, "lococv")
    log_summary(study)
    tables, means = summary_tables(study), cases.groupby(["center_id", "arm"])["dice"].mean()
    bars = pd.concat([tables["summary_lococv_dice"], tables["differences_lococv_dice"]]).set_index("label")
    assert bars.at["B: 1ch", "value"] == pytest.approx(means["B", "1ch"])
    assert bars.at["A: 3ch minus 1ch", "value"] == pytest.approx(means["A", "3ch"] - means["A", "1ch"])
    assert len(tables["summary"]) == len(pd.read_csv(study / "summary.csv"))
    assert b"secret" not in stored(study) and b"private" not in stored(study)
    assert not server.received and not [path for path in (tmp_path / "home").rglob("*") if path.is_file()]

    sync(study.rename(tmp_path / "moved"))
    (run,) = server.runs.values()
    assert (run["displayName"], run["tags"]) == ("summary", ["summary"])
    assert any(b"A: 3ch minus 1ch" in body for body in server.received)


def test_a_summary_that_is_off_or_fails_costs_nothing_and_is_tried_again(tmp_path, server, monkeypatch):
    save_results(tmp_path, "lococv", "wandb.mode=off")
    log_summary(tmp_path)
    assert not (tmp_path / "wandb").exists()
    save_results(tmp_path, "lococv", "wandb={mode: online, project: mine, group: pilot}")
    warnings = []
    with monkeypatch.context() as patch:
        patch.delenv("WANDB_API_KEY")
        patch.setattr("medshift.report.wandb_summary.logger.warning", warnings.append)
        log_summary(tmp_path)
    assert "wandb login" in warnings[0] and not server.received
    log_summary(tmp_path)
    assert [(run["project"], run["groupName"]) for run in server.runs.values()] == [("mine", "pilot")]


@pytest.mark.parametrize("name", ["lococv", "mammography", "breakhis"])
def test_every_panel_names_what_is_logged(name, resumed, tmp_path, server):
    save_results(tmp_path, name)
    log_summary(tmp_path)
    tables, config = summary_tables(tmp_path), values(records(resumed.path, "run")[0].config.update)
    logged = {key for row in records(resumed.path, "history") for key in values(row.item)}
    if name != "lococv":
        cases = pd.DataFrame({"center_id": ["A", "A"]})
        metrics = ClassificationMetrics(cases=cases, threshold=0.5 if name == "mammography" else None)
        metrics.update(*map(torch.tensor, ([0, 1], [[1.0, 0.0], [0.0, 1.0]], [0, 1])))
        logged = {"epoch", "train/loss", *(f"val/{measure}" for measure in metrics.compute())}
    build_dashboard(name, [], None, ENTITY, dry_run=False)
    panels = saved_panels(server)
    assert {kind for kind, _ in panels} == {"Run History Line Plot", "Vega2", "Weave"}
    for kind, panel in panels:
        if kind == "Vega2":
            fields = {field["name"]: field for field in panel["userQuery"]["queryFields"][0]["fields"]}
            bars = tables[fields["summaryTable"]["args"][0]["value"]]
            assert set(panel["fieldSettings"].values()) <= set(bars) and bars["label"].is_unique
        elif kind == "Weave":
            assert panel["panel2Config"]["exp"]["fromOp"]["inputs"]["key"]["val"] in tables
        else:
            assert {panel["xAxis"], *panel["metrics"]} <= logged
            assert panel["groupBy"].removesuffix(".value") in config


def test_the_dashboard_is_updated_in_place(cli, server):
    cli("dashboard", "--entity", ENTITY, "--project", "mine")
    assert server.views["1"]["displayName"] == "1ch against 3ch"
    assert "HD95 (mm) by held-out center" in json.dumps(saved_panels(server))
    cli("dashboard", "--entity", ENTITY, "--project", "mine", "--set", "arms={only: {}}")
    (view,) = server.views.values()
    assert (view["displayName"], view["projectName"]) == ("only", "mine")
    assert "differences" not in view["spec"]
    assert '"value": "lococv"' in json.dumps(json.loads(view["spec"])["section"]["runSets"][0]["filters"])


def test_the_dashboard_says_what_it_lacks_and_a_dry_run_needs_nothing(cli, server, monkeypatch):
    assert "--entity" in cli("dashboard", status=2)
    with monkeypatch.context() as patch:
        patch.delenv("WANDB_API_KEY")
        assert "wandb login" in cli("dashboard", "--entity", ENTITY, status=2)
    assert "val/dice" in cli("dashboard", "--entity", ENTITY, "--dry-run")
    assert not server.received
    assert "other/medshift" in cli("dashboard", "--entity", "other", status=2)


def test_the_dashboard_knows_what_each_task_monitors(cli):
    for name, monitor in MONITORS.items():
        option = inspect.signature(task := getattr(models, name)).parameters.get("monitor")
        assert monitor == (option.default if option else task.monitor)
    own = "model.class_path=medshift.models.fusion.Fusion"
    assert "val/balanced_accuracy" in cli("dashboard", "mammography", "--set", own, "--dry-run")
    assert "mine.Task" in cli("dashboard", "--set", "model.class_path=mine.Task", "--dry-run", status=2)


def test_the_summary_and_dashboard_load_no_torch():
    modules = "medshift.report.wandb_summary, medshift.study.dashboard"
    code = f"import sys, {modules}; sys.exit(bool({{'torch', 'wandb'}} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
