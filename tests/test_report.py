"""Reports of invented results, saved as a study saves them."""

import re

import numpy as np
import pandas as pd
import pytest

from medshift.cohorts.manifest import write_manifest
from medshift.layout import StudyFolder
from medshift.metrics.measures import MEASURES
from medshift.study.experiment import load_experiment
from medshift.study.plan import Plan
from medshift.tables import write_table

MAMA_MIA = {"DUKE": 291, "ISPY1": 171, "ISPY2": 980, "NACT": 64}
SMALL = {"A": 12, "B": 14}


def save_study(folder, sizes, experiment="lococv", assignments=(), **columns):
    """3ch beats 1ch by 0.1 on average, and the scans are gone."""
    ids = [(f"{center}_{number:03}", center) for center, size in sizes.items() for number in range(size)]
    manifest = pd.DataFrame(ids, columns=["case_id", "center_id"])
    write_manifest(manifest.assign(img_path="/gone.nii", mask_path="/gone.nii", **columns), folder / "in.csv")
    plan = Plan.make(load_experiment(experiment, assignments=assignments), folder / "in.csv", folder)
    plan.write_tables(StudyFolder(folder))
    plan.write_description(StudyFolder(folder), cohort=str(sizes), demo=False)
    tested = plan.splits[plan.splits["role"] == "test"].merge(plan.manifest.iloc[:, :3]).drop(columns="role")
    cases = pd.DataFrame(plan.runs).merge(tested.astype(dict.fromkeys(tested.filter(["seed"]), int)))
    values = np.random.default_rng(0).uniform(0.3, 0.7, (len(cases), len(MEASURES)))
    cases[list(MEASURES)] = values + 0.1 * (cases[["arm"]] == "3ch").to_numpy()
    cases.loc[0, "hd95_detected_mm"] = np.nan
    write_table(cases, folder / "cases.csv")
    return cases


def table(folder, name):
    return pd.read_csv(folder / "tables" / f"{name}.csv", dtype=str, index_col=0)


def test_the_papers_tables_hold_our_figures_with_the_published_ones_beside_them(cli, tmp_path):
    cases = save_study(tmp_path / "lococv", MAMA_MIA)
    mixed = save_study(tmp_path / "random", MAMA_MIA, "random")
    cli("report", tmp_path / "lococv", tmp_path / "random", "--output", paper := tmp_path / "paper")

    by_center = table(paper, "lococv_dice_hd95")
    duke = cases.query("arm == '1ch' and center_id == 'DUKE'")["dice"]
    assert by_center.at["DUKE", "Dice, 1ch"] == f"{duke.mean():.3f} ± {duke.std():.3f}"
    assert by_center.at["DUKE", "HD95, detected (mm), 1ch"].endswith("(n = 63)")
    assert by_center.loc["ALL, published"].tolist()[:2] == ["0.451 ± 0.326", "0.442 ± 0.326"]
    assert table(paper, "random_overlap").at["ISPY2, published", "IoU, 3ch"] == "0.644"
    assert table(paper, "random_overall").at["3ch, published", "Dice"] == "0.695 ± 0.253 (0.798)"
    gap = mixed.query("arm == '3ch'")["dice"].mean() - cases.query("arm == '3ch'")["dice"].mean()
    assert table(paper, "lococv_gap").at["3ch", "Gap"] == f"{gap:z.3f}"

    page = (paper / "report.html").read_text()
    assert "Where we differ" in page and "ISPY1 (171 cases) is merged into ISPY2" in page
    assert "pictures of cases are left out" in page and "Synthetic" not in page
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="(.*?)"', page))
    assert len(list(paper.glob("figures/*.pdf"))) == page.count("<img") == 8
    assert len(list(paper.glob("tables/*.tex"))) == page.count("<table")


def test_synthetic_results_say_so_everywhere_and_stand_beside_nothing_published(cli, tmp_path):
    save_study(tmp_path, MAMA_MIA, synthetic="True")
    assert "SYNTHETIC" in cli("report", tmp_path)
    outputs = [*tmp_path.glob("tables/*"), *(tmp_path / name for name in ("report.html", "summary.csv"))]
    for path in outputs:
        assert "synthetic" in path.read_text().lower() and ", published<" not in path.read_text()


def test_users_text_stays_text(cli, tmp_path):
    names = ["<b>A&B</b>", "=1+1", "50%_$x$", "../[red]x"]
    save_study(tmp_path, dict.fromkeys(names, 10))
    printed = cli("report", tmp_path)
    assert all(name in printed for name in names)
    assert "&lt;b&gt;A&amp;B" in (page := (tmp_path / "report.html").read_text()) and "<b>A" not in page
    assert r"50\%\_\$x\$" in (tmp_path / "tables/lococv_results.tex").read_text()
    assert "'=1+1" in table(tmp_path, "lococv_results").index
    assert set(pd.read_csv(tmp_path / "summary.csv")["center_id"]) == {*names, "ALL"}


@pytest.mark.parametrize(("sizes", "paired"), [(SMALL, True), ({"A": 12, "B": 15}, False)])
def test_two_studies_are_paired_only_on_one_cohort(cli, tmp_path, sizes, paired):
    save_study(tmp_path / "first", SMALL)
    save_study(tmp_path / "second", sizes)
    assert (
        "second: 1ch minus first: 1ch" in cli("report", tmp_path / "first", tmp_path / "second")
    ) == paired
    summary = pd.read_csv(tmp_path / "first+second" / "summary.csv")
    assert summary.query("metric == 'dice' and fold == center_id == 'ALL'")["n"].tolist() == [24] * 4
    options = [tmp_path / "first", tmp_path / "second", "--output", tmp_path / "first"]
    assert "would replace its results" in cli("report", *options, status=2)


def test_several_seeds_and_another_held_out_column(cli, tmp_path):
    changes = ["seeds=[0,1,2]", "protocols.lococv.by=maker"]
    save_study(tmp_path, SMALL, assignments=changes, maker=["GE", "Philips"] * 13)
    printed = cli("report", tmp_path)
    assert "Held-out maker" in printed and "Philips" in printed and "training noise." in printed
    summary = pd.read_csv(tmp_path / "summary.csv").query("metric == 'dice' and fold == 'ALL'")
    assert summary[["center_id", "n", "n_seeds"]][:3].to_numpy().tolist() == [
        ["ALL", 26, 3],
        ["A", 12, 3],
        ["B", 14, 3],
    ]


def test_a_folder_that_is_no_study_is_refused(cli, tmp_path):
    assert "has no study.yaml" in cli("report", tmp_path, status=2)
