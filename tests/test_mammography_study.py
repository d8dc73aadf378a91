"""The mammography DataModules, task and study, on phantoms and with random weights."""

import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from lightning.pytorch import Trainer
from sklearn.metrics import roc_auc_score, roc_curve

from medshift import datamodules
from medshift.cli import main
from medshift.datamodules.batches import DomainSampler
from medshift.errors import InputError
from medshift.files import SYNTHETIC_MARKER
from medshift.models import Classification
from medshift.phantoms.mammography import write_mammography

pytestmark = pytest.mark.xdist_group("mammography")
SMALL = ["data.size=[64, 32]", "model.network.backbone=resnet10t", "trainer.max_epochs=2"]
RANDOM = "model.network.weights=random"
PROTOCOLS = {"seen_unseen": {"unseen": ["INbreast", "TOMMY2"], "val_share": 0.3}}


def arguments(data, output, *settings):
    assignments = [word for setting in [*SMALL, *settings] for word in ("--set", setting)]
    return [
        "run",
        "mammography",
        "--data",
        str(data),
        "--output",
        str(output),
        "--wandb",
        "off",
        *assignments,
    ]


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    folder = tmp_path_factory.mktemp("four downloads")
    (folder / SYNTHETIC_MARKER).touch()
    write_mammography(folder, 0, {"cbis_ddsm": 24, "cmmd": 24, "inbreast": 12, "tommy": 32})
    assert main(["manifest", "mammography", str(folder), "--output", str(folder / "manifest.csv")]) == 0
    return folder


@pytest.fixture(scope="module")
def finished(downloads, tmp_path_factory):
    """A study in which two patients of different domains turn out to share an image."""
    output, manifest = tmp_path_factory.mktemp("study"), pd.read_csv(downloads / "manifest.csv", dtype=str)
    trained = manifest.index[manifest["official_split"] == "train"][0]
    unseen = manifest.index[manifest["center_id"] == "INbreast"][0]
    shutil.copy(downloads / manifest.loc[unseen, "mlo_path"], downloads / "copy")
    manifest.loc[trained, "cc_path"] = "copy"
    manifest.to_csv(downloads / "with copy.csv", index=False)
    shutil.copy(downloads / "manifest.left_out.csv", downloads / "with copy.left_out.csv")
    assert main(arguments(downloads / "with copy.csv", output, RANDOM)) == 0
    return output


def test_every_figure_follows_from_the_saved_scores_and_the_validation_threshold(finished):
    cases, val, summary = (
        pd.read_csv(finished / f"{name}.csv") for name in ("cases", "val_cases", "summary")
    )
    assert set(val["center_id"]) == {"CBIS", "CMMD", "TOMMY1"}
    assert set(cases["center_id"][cases["exposure"] == "unseen"]) == {"INbreast", "TOMMY2"}
    figures = summary.query("fold == 'ALL' and exposure == 'ALL'").set_index(["arm", "center_id", "metric"])[
        "value"
    ]
    for arm in ("single_view", "multi_view", "mammodg_style"):
        tuned = val[val["arm"] == arm]
        fpr, tpr, thresholds = roc_curve(
            tuned["label"] == "malignant", tuned["score"], drop_intermediate=False
        )
        threshold = thresholds[(tpr - fpr).round(12).argmax()]
        history = pd.read_csv(finished / f"seen_unseen/{arm}/mixed/seed0/history.csv")
        local = [
            roc_auc_score(rows["label"], rows["logit"])
            for _, rows in tuned.groupby("center_id")
            if rows["label"].nunique() > 1
        ]
        assert history["val/auc_center_mean"].max() == pytest.approx(np.mean(local))
        for center, rows in cases[cases["arm"] == arm].groupby("center_id"):
            positive = rows["label"] == "malignant"
            assert rows["threshold"].tolist() == pytest.approx([min(threshold, 1)] * len(rows))
            assert figures[arm, center, "acc"] == pytest.approx(
                ((rows["score"] >= threshold) == positive).mean()
            )
            if positive.nunique() > 1:
                assert figures[arm, center, "auc"] == pytest.approx(roc_auc_score(positive, rows["score"]))


def test_identical_pixels_stay_on_one_side_even_without_the_cache(cli, finished, downloads, tmp_path):
    manifest, splits = pd.read_csv(finished / "manifest.csv"), pd.read_csv(finished / "splits.csv")
    assert splits.merge(manifest[manifest["cc_path"].str.endswith("copy")])["role"].tolist() == ["test"]
    moved = shutil.copytree(finished, tmp_path / "moved", ignore=shutil.ignore_patterns("cache"))
    assert "0 runs to do" in cli(*arguments(downloads / "with copy.csv", moved, RANDOM))
    assert (moved / "cases.csv").read_text() == (finished / "cases.csv").read_text()


def test_the_report_counts_what_is_left_out_and_labels_the_oracle(finished):
    page = (finished / "report.html").read_text()
    for words in (
        "one view: 2",
        "a proxy",
        "same source as TOMMY1",
        "oracle",
        "Unseen, average",
        "identical pixels",
    ):
        assert words in page
    figures = {path.stem.removeprefix("seen_unseen_") for path in finished.glob("figures/*.pdf")}
    assert figures == {"auc", "roc", "calibration", "contact_sheet", "learning_curves"}


def test_predict_needs_no_labels_and_gives_the_tested_scores(cli, finished, tmp_path):
    moved = shutil.copytree(finished, tmp_path / "moved")
    run = moved / "seen_unseen/single_view/mixed/seed0"
    pd.read_csv(moved / "manifest.csv").drop(columns="label").to_csv(moved / "new.csv", index=False)
    cli("predict", "--config", run / "config.yaml", "--data.manifest", moved / "new.csv")
    (path,) = run.glob("variants/*/predictions.csv")
    columns = ["case_id", "predicted", "score", "threshold", "synthetic"]
    pd.testing.assert_frame_equal(pd.read_csv(path)[columns], pd.read_csv(run / "cases.csv")[columns])


def test_bad_cases_and_absent_weights_stop_the_study_before_training(cli, downloads, tmp_path):
    manifest = pd.read_csv(downloads / "manifest.csv", dtype=str)
    (downloads / "cut.dcm").write_bytes((downloads / manifest["cc_path"][0]).read_bytes()[:2000])
    for column, cell, words in [
        ("label", "maybe", "'maybe' is unknown"),
        ("cc_path", "cut.dcm", "cut.dcm cannot"),
    ]:
        manifest.assign(**{column: [cell, *manifest[column][1:]]}).to_csv(
            bad := downloads / "bad.csv", index=False
        )
        for printed in (cli(*arguments(bad, tmp_path, RANDOM), status=2), cli("check", bad, status=2)):
            assert words in printed and manifest["case_id"][0] in printed
    assert "absent.pth does not exist" in cli(
        *arguments(downloads, tmp_path, "model.network.weights=absent.pth"), status=2
    )
    assert not list(tmp_path.rglob("*.ckpt"))


@pytest.mark.parametrize(
    ("name", "centers"),
    [("CbisDdsm", {"CBIS"}), ("Cmmd", {"CMMD"}), ("Inbreast", {"INbreast"}), ("Tommy", {"TOMMY1", "TOMMY2"})],
)
def test_each_download_has_a_datamodule(downloads, tmp_path, name, centers):
    data = getattr(datamodules, f"{name}DataModule")(manifest=downloads, size=(32, 24), cache_dir=tmp_path)
    data.prepare_data()
    batch = data.on_after_batch_transfer(next(iter(data.test_dataloader())), 0)
    assert set(data.cases["center_id"]) == centers and batch["inputs"].shape == (12, 2, 32, 24)
    assert (batch["inputs"][..., :8].sum((2, 3)) > batch["inputs"][..., -8:].sum((2, 3))).all()
    assert batch["target"].tolist() == (data.cases["label"][:12] == "malignant").tolist()


def test_augmentation_differs_by_epoch_and_agrees_by_seed(downloads, tmp_path):
    def epochs():
        data = datamodules.MammographyDataModule(
            manifest=downloads, protocols=PROTOCOLS, size=(32, 24), cache_dir=tmp_path
        )
        data.prepare_data()
        loader = data.train_dataloader()
        return [
            torch.cat([data.on_after_batch_transfer(batch, 0)["inputs"] for batch in loader])
            for _ in range(2)
        ]

    first, second = epochs()
    assert torch.equal(first, epochs()[0]) and len(torch.cat([first, second]).unique(dim=0)) == 2 * len(first)
    assert (first[..., :8].sum((2, 3)) > first[..., -8:].sum((2, 3))).all()


@given(st.lists(st.integers(1, 40), min_size=1, max_size=4), st.integers(1, 13), st.integers(1, 3))
def test_every_batch_on_every_rank_draws_evenly_from_the_domains(sizes, batch_size, ranks):
    domains = np.repeat(range(len(sizes)), sizes)
    keys = [key for rank in range(ranks) for key in DomainSampler(domains, batch_size, ranks, rank, 0)]
    positions = np.array([position for _, position in keys])
    assert len(set(keys)) == len(keys) >= len(domains)
    assert all(
        np.ptp(np.bincount(batch, minlength=len(sizes))) <= 1
        for batch in domains[positions].reshape(-1, batch_size)
    )
    draws = Counter(positions)
    for domain in range(len(sizes)):
        assert np.ptp([draws[case] for case in np.flatnonzero(domains == domain)]) <= 1


@pytest.mark.parametrize(
    "accelerator",
    ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))],
)
def test_a_users_trainer_and_network_keep_the_validation_threshold(downloads, tmp_path, accelerator):
    data = datamodules.MammographyDataModule(
        manifest=downloads, protocols=PROTOCOLS, size=(8, 8), cache_dir=tmp_path
    )
    model = Classification(torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(128, 2)), lr=0.01)
    trainer = Trainer(
        accelerator=accelerator, devices=1, max_epochs=3, default_root_dir=tmp_path, logger=False
    )
    trainer.fit(model, data)
    chosen = model.cutoff
    (means,) = trainer.test(model, data)
    assert model.cutoff == chosen != 0 and "test/auc_center_mean/unseen" in means
    assert means["test/auc"] == pytest.approx(
        roc_auc_score(model.scored_cases["label"], model.scored_cases["score"])
    )


def test_a_datamodule_refuses_splits_that_part_identical_pixels(finished, downloads, tmp_path):
    manifest, splits = pd.read_csv(downloads / "with copy.csv"), pd.read_csv(finished / "splits.csv")
    patient = manifest["patient_id"][manifest["cc_path"] == "copy"].item()
    splits.loc[splits["case_id"].isin(manifest["case_id"][manifest["patient_id"] == patient]), "role"] = (
        "train"
    )
    splits.to_csv(tmp_path / "splits.csv", index=False)
    data = datamodules.MammographyDataModule(
        manifest=downloads / "with copy.csv", splits=tmp_path / "splits.csv", size=(8, 8), cache_dir=tmp_path
    )
    with pytest.raises(InputError, match="identical pixels and different roles"):
        data.prepare_data()
