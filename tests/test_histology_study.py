"""The histology DataModules, tasks and studies, on phantoms and with random weights."""

import numpy as np
import pandas as pd
import pytest
import torch
import xgboost
from lightning.pytorch import Trainer
from sklearn.metrics import balanced_accuracy_score
from sklearn.preprocessing import StandardScaler

from medshift.cli import main
from medshift.datamodules import BreakHisDataModule, UbcOceanDataModule
from medshift.files import SYNTHETIC_MARKER
from medshift.models import Boosting, Fusion
from medshift.networks import TopoCNN
from medshift.phantoms.breakhis import write_breakhis
from medshift.phantoms.ubc_ocean import write_ubc_ocean, write_ubc_ocean_tiles
from medshift.study.experiment import load_experiment
from medshift.topology import Vectoriser

pytestmark = pytest.mark.xdist_group("histology")
SMALL = [
    "data.size=[32, 32]",
    "model.network.backbone=resnet10t",
    "model.network.weights=random",
    "trainer.max_epochs=2",
]
PROTOCOLS = {"random": {"test_share": 0.3, "val_share": 0.2}}


def arguments(experiment, data, output, *settings):
    assignments = [word for setting in [*SMALL, *settings] for word in ("--set", setting)]
    return ["run", experiment, "--data", str(data), "--output", str(output), *assignments]


def fitted(model, data, tmp_path, epochs=1, accelerator="cpu"):
    options = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = Trainer(
        accelerator=accelerator, devices=1, max_epochs=epochs, default_root_dir=tmp_path, **options
    )
    trainer.fit(model, data)
    trainer.test(model, data, verbose=False)
    return trainer


@pytest.fixture(scope="module")
def breakhis(tmp_path_factory):
    folder = tmp_path_factory.mktemp("breakhis")
    (folder / SYNTHETIC_MARKER).touch()
    write_breakhis(folder, 0, patients=20, images=2)
    for number, path in enumerate(sorted(folder.rglob("*.png"))):
        if "-100-" not in path.name and not ("-400-" in path.name and number < 8):
            path.unlink()
    return folder


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


def test_all_arms_give_the_same_table_and_a_small_magnification_stops_nothing(breakhis, tmp_path):
    assert main(arguments("breakhis", breakhis, tmp_path)) == 0
    tables = [
        pd.read_csv(tmp_path / f"random/{arm}/100X/seed0/cases.csv") for arm in ("topology", "cnn", "fusion")
    ]
    assert len({(*table, *table["case_id"]) for table in tables}) == 1 and "leaky" not in tables[0]
    summary = pd.read_csv(tmp_path / "summary.csv").query(
        "fold == center_id == 'ALL' and magnification == '100X'"
    )
    ours = summary.query("metric == 'balanced_accuracy' and level == 'case'")["value"]
    assert ours.tolist() == pytest.approx(
        [balanced_accuracy_score(t["label"], t["predicted"]) for t in tables]
    )
    page = (tmp_path / "report.html").read_text()
    for words in (
        "400X (2 cases, 1 patient) has too few",
        "fusion minus topology",
        "By patient or slide",
        "Mean Betti curves",
        "persistence diagrams",
        "Confusion",
    ):
        assert words in page


def test_a_leaky_split_says_so_in_every_output(cli, tmp_path):
    write_ubc_ocean_tiles(tiles := tmp_path / "tiles", 0, tiles=24)
    printed = cli(*arguments("ubc_ocean_paper", tiles, output := tmp_path / "study"), "--arm", "topology")
    assert "LEAKY SPLIT" in printed and "cannot be checked" in printed
    cases = pd.read_csv(output / "cases.csv")
    assert cases["case_id"].str.startswith("test_").all() and "p_HGSC" in cases
    assert all(
        pd.read_csv(path)["leaky"].all() for path in [*output.rglob("*cases.csv"), output / "summary.csv"]
    )
    assert all(
        "Leaky split" in path.read_text() for path in [*output.glob("tables/*"), output / "report.html"]
    )
    assert "leaky: true" in (output / "study.yaml").read_text()
    assert b"leaky" in next(output.rglob("*.wandb")).read_bytes()


def test_slides_are_tiled_once_and_split_by_slide(cli, tmp_path):
    write_ubc_ocean(slides := tmp_path / "slides", 0, slides=15, microarrays=5)
    command = arguments("ubc_ocean_tma", slides, output := tmp_path / "study", "tiling.size=64")
    assert "not tiled yet" in cli(*command, "--dry-run") and not output.exists()
    cli(*command, "--arm", "topology", "--wandb", "off")
    rows = pd.read_csv(output / "splits.csv").merge(pd.read_csv(output / "manifest.csv"))
    assert rows.groupby("slide_id")["role"].nunique().max() == 1 and len(rows) > 100
    assert set(rows["role"][rows["center_id"] == "TMA"]) == {"test"}
    summary = pd.read_csv(output / "summary.csv").query("level == 'patient' and center_id == 'TMA'")
    assert set(summary["n"]) == {5}
    assert "0.00 GB of cache" in cli(*command, "--dry-run")


@pytest.mark.parametrize("grid", ["fixed", "per_image"])
@pytest.mark.parametrize("kind", ["betti", "silhouette", "persistence_image"])
def test_trees_and_fusion_learn_each_kind_of_vector(breakhis, cache, tmp_path, kind, grid):
    data = BreakHisDataModule(
        manifest=breakhis,
        protocols=PROTOCOLS,
        cache_dir=cache,
        size=(32, 32),
        topology=Vectoriser(kind, grid, 50),
    )
    torch.manual_seed(0)
    for model in (
        Boosting(trees=30, rate=0.3),
        Fusion(TopoCNN(3, 2, 50, "resnet10t", "random", input_size=(32, 32))),
    ):
        trainer = fitted(model, data, tmp_path, epochs=12)
        batch = next(iter(data.train_dataloader()))
        assert (model.eval().logits(batch).argmax(1) == batch["target"]).float().mean() > 0.8
        assert trainer.current_epoch == (1 if isinstance(model, Boosting) else 12)


def test_trees_equal_xgboosts_own_on_the_top_training_features_and_survive_a_checkpoint(tmp_path):
    write_ubc_ocean_tiles(tmp_path / "tiles", 0, tiles=20)
    data = UbcOceanDataModule(
        manifest=tmp_path / "tiles", protocols=PROTOCOLS, cache_dir=tmp_path, images=False
    )
    fitted(model := Boosting(trees=10, top_features=12), data, tmp_path).save_checkpoint(
        tmp_path / "trees.ckpt"
    )
    train, test = data.rows("train"), data.rows("test")
    reference = xgboost.XGBClassifier(
        n_estimators=10, max_depth=5, learning_rate=0.05, subsample=0.9, colsample_bytree=0.9, random_state=0
    )
    top = np.sort(
        np.argsort(-reference.fit(data.vectors(train), data.targets[train]).feature_importances_)[:12]
    )
    expected = reference.fit(data.vectors(train)[:, top], data.targets[train]).predict_proba(
        data.vectors(test)[:, top]
    )
    np.testing.assert_allclose(model.scored_cases.filter(regex="^p_"), expected, atol=1e-6)
    loaded = Boosting.load_from_checkpoint(tmp_path / "trees.ckpt", weights_only=True)
    np.testing.assert_allclose(loaded(torch.from_numpy(data.vectors(test))).softmax(1), expected, atol=1e-6)


@pytest.mark.parametrize(
    "accelerator",
    ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))],
)
@pytest.mark.parametrize("frozen", [True, False])
def test_fusion_scales_by_training_cases_and_runs_a_frozen_backbone_once(
    breakhis, tmp_path, frozen, accelerator
):
    options = {"manifest": breakhis, "protocols": PROTOCOLS, "cache_dir": tmp_path, "size": (64, 64)}
    data, network = BreakHisDataModule(**options), TopoCNN(3, 2, 400, "resnet10t", "random", frozen, (64, 64))
    before, seen = {name: value.clone() for name, value in network.backbone.state_dict().items()}, []
    network.backbone.register_forward_hook(
        lambda _, inputs, __: seen.append(int(inputs[0].any()) * len(inputs[0]))
    )
    fitted(model := Fusion(network), data, tmp_path, 3, accelerator)
    assert (sum(seen) == len(data.cases)) == frozen
    assert (
        all(torch.equal(value, before[name]) for name, value in network.backbone.state_dict().items())
        == frozen
    )
    scaler = StandardScaler().fit(data.vectors(data.rows("train")).astype(float))
    np.testing.assert_allclose([model.vector_mean, model.vector_sd], [scaler.mean_, scaler.scale_], rtol=1e-5)
    plain = BreakHisDataModule(**options)
    from_pixels = model.eval().logits(plain.on_after_batch_transfer(next(iter(plain.test_dataloader())), 0))
    np.testing.assert_allclose(from_pixels.detach().diff()[:, 0], model.scored_cases["logit"], atol=2e-3)


def test_one_setting_reaches_every_arm_that_has_a_network():
    for name, arms in {"mammography": 3, "breakhis": 2}.items():
        experiment = load_experiment(name, assignments=["model.network.backbone=resnet50"])
        networks = [
            experiment.arm_config(arm)["model"]["init_args"].get("network") for arm in experiment.arms
        ]
        assert [network["init_args"]["backbone"] for network in networks if network] == ["resnet50"] * arms
