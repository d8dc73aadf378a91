"""The splits in data_manifests/ are what a study makes of each real tree."""

from pathlib import Path

import pandas as pd

from tests.histology_trees import build_breakhis
from tests.mammography_trees import build_cbis, build_cmmd

SHIPPED = Path(__file__).parents[1] / "data_manifests"


def regenerated(cli, folder, dataset, protocol, experiment):
    if not (manifest := folder / "manifest.csv").exists():
        cli("manifest", dataset, folder, "--output", manifest)
    cli(
        "split",
        manifest,
        "--protocol",
        protocol,
        "--experiment",
        experiment,
        "--output",
        folder / "splits.csv",
    )
    return pd.read_csv(folder / "splits.csv")


def test_cbis_and_cmmd(cli, samples, tmp_path):
    build_cbis(samples, tmp_path / "cbis", "kaggle"), build_cmmd(samples, tmp_path / "cmmd")
    splits = regenerated(cli, tmp_path, "mammography", "seen_unseen", "mammography")
    assert splits.equals(pd.read_csv(SHIPPED / "cbis_cmmd_seen_unseen.csv"))
    assert splits["case_id"][splits["role"] == "test"].str.startswith("CBIS").sum() == 292
    for twins in ("D1-0202|D2-0284", "D1-0808|D1-1292"):
        assert splits["role"][splits["case_id"].str.contains(twins)].nunique() == 1


def test_breakhis(cli, samples, tmp_path):
    build_breakhis(samples, tmp_path)
    splits = regenerated(cli, tmp_path, "breakhis", "random", "breakhis")
    assert splits.equals(pd.read_csv(SHIPPED / "breakhis_random.csv"))
    papers = regenerated(cli, tmp_path, "breakhis", "by_image", "breakhis_paper")
    assert (papers["role"] == "test").value_counts().to_dict() == {False: 5536, True: 2373}
