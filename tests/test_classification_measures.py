"""Classification measures against scikit-learn and the benchmark card's recipe."""

import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from sklearn import metrics as sk
from statsmodels.stats.multitest import multipletests

from medshift.metrics import paired_differences, summarise
from medshift.metrics.classification import Roc
from medshift.metrics.estimates import estimate
from medshift.metrics.results import read_cases, write_results
from medshift.metrics.torchmetric import ClassificationMetrics
from tests.helpers import classified

LOGITS = st.sampled_from([-900.0, -60, -50, -1, 0, 0.5, 1, 50, 60, 900])  # ties, and saturated probabilities


def value(summary, metric, column="value", **place):
    place = {"fold": "ALL", "center_id": "ALL", "level": "case", "metric": metric} | place
    place = {name: "ALL" for name in ("exposure", "magnification") if name in summary} | place
    (found,) = summary[(summary[list(place)] == pd.Series(place)).all(axis=1)][column]
    return found


def rates(labels, called):
    (tn, fp), (fn, tp) = sk.confusion_matrix(labels, called, labels=[0, 1])
    return [
        tp / (tp + fn) if tp + fn else np.nan,
        tn / (tn + fp) if tn + fp else np.nan,
        (tp + tn) / len(labels),
    ]


def youden(labels, scores):
    fpr, tpr, thresholds = sk.roc_curve(labels, scores, drop_intermediate=False)
    return thresholds[(tpr - fpr).round(12).argmax()]


@given(st.lists(st.tuples(st.integers(0, 1), LOGITS), min_size=1, max_size=30), LOGITS)
def test_binary_measures_with_ties_and_saturated_scores(pairs, cutoff):
    labels, logits = map(np.array, zip(*pairs, strict=True))
    summary = summarise(classified(labels, logits, cutoff=cutoff), intervals=False)
    np.testing.assert_allclose(
        [value(summary, m) for m in ("tpr", "tnr", "acc")], rates(labels, logits >= cutoff)
    )
    ranked = [value(summary, m) for m in ("auc", "tpr_oracle", "tnr_oracle", "acc_oracle")]
    if len(set(labels)) == 1:
        assert np.isnan(ranked).all()
    else:
        expected = [sk.roc_auc_score(labels, logits), *rates(labels, logits >= youden(labels, logits))]
        np.testing.assert_allclose(ranked, expected)


@given(st.integers(0, 10**6))
def test_a_weight_is_a_repeated_case(seed):
    generator = np.random.default_rng(seed)
    labels, scores, counts = np.arange(20) % 2, generator.integers(6, size=20), generator.integers(1, 4, 20)
    (auc,) = Roc.of(labels == 1, scores, counts[:, None]).auc()
    assert auc == pytest.approx(sk.roc_auc_score(labels.repeat(counts), scores.repeat(counts)))


@given(st.integers(0, 10**6), st.sampled_from([2, 3, 5]), st.booleans())
def test_class_measures_omit_a_class_that_is_absent(seed, classes, last_absent):
    generator = np.random.default_rng(seed)
    present = range(classes - (last_absent and classes > 2))
    labels, logits = np.resize(present, 40), generator.normal(size=(40, classes))
    summary = summarise(classified(labels, logits), intervals=False)
    predicted, probabilities = logits.argmax(axis=1), special.softmax(logits, axis=1)
    each = [1] if classes == 2 else present
    with warnings.catch_warnings(action="ignore"):
        expected = {
            "balanced_accuracy": sk.balanced_accuracy_score(labels, predicted),
            "accuracy": sk.accuracy_score(labels, predicted),
            "auc": np.mean([sk.roc_auc_score(labels == c, probabilities[:, c]) for c in each]),
            "sensitivity": sk.recall_score(labels, predicted, labels=list(each), average="macro"),
            "specificity": np.mean([sk.recall_score(labels != c, predicted != c) for c in each]),
        }
    assert {name: value(summary, name) for name in expected} == pytest.approx(expected)


def test_average_and_overall_for_seen_unseen_and_all():
    generator = np.random.default_rng(0)
    centers, labels = np.repeat(list("ABCDE"), 30), np.append(np.arange(120) % 2, np.ones(30, int))
    logits = labels + generator.normal(size=150) + np.repeat(np.arange(5), 30)
    exposure = np.where(np.isin(centers, ["A", "B"]), "seen", "unseen")
    summary = summarise(classified(labels, logits, cutoff=2, center_id=centers, exposure=exposure))
    assert np.isnan([value(summary, m, center_id="E") for m in ("auc", "tnr", "tpr_oracle")]).all()
    for group, members in {"seen": "AB", "unseen": "CDE", "ALL": "ABCDE"}.items():
        pooled, local = np.isin(centers, list(members)), [centers == c for c in members.strip("E")]
        for suffix, parts in {"": [pooled], "_center_mean": local}.items():
            aucs = [sk.roc_auc_score(labels[at], logits[at]) for at in parts]
            oracle = [rates(labels[at], logits[at] >= youden(labels[at], logits[at]))[0] for at in parts]
            assert value(summary, f"auc{suffix}", exposure=group) == pytest.approx(np.mean(aucs))
            assert value(summary, f"tpr_oracle{suffix}", exposure=group) == pytest.approx(np.mean(oracle))


def test_scores_of_different_models_are_never_ranked_together():
    labels, logits = np.array([0, 1, 0, 1, 1, 1]), np.array([-3.0, -2, 2, 3, 4, 5])
    one_seed = classified(labels, logits, fold=list("aabbbb"))
    summary = summarise(pd.concat([one_seed, one_seed.assign(seed=1, logit=logits + 100)]))
    assert sk.roc_auc_score(labels, logits) < 1 == value(summary, "auc")
    assert (value(summary, "auc", "n"), value(summary, "auc", "n_seeds")) == (6, 2)
    assert value(summary, "balanced_accuracy") == sk.balanced_accuracy_score(labels, logits >= 0)


def test_a_patients_probabilities_are_the_mean_of_its_images():
    generator = np.random.default_rng(1)
    patients = np.repeat(np.arange(30), 4)
    cases = classified(
        patients % 3,
        3 * generator.normal(size=(120, 3)),
        patient_id=patients.astype(str),
        magnification=["40X", "100X"] * 60,
    )
    summary = summarise(cases, intervals=False)
    for magnification, rows in [("ALL", cases), *cases.groupby("magnification")]:
        means = rows.groupby(["patient_id", "label"])[["p_Class 0", "p_Class 1", "p_Class 2"]].mean()
        labels = [int(label[-1]) for _, label in means.index]
        place = {"level": "patient", "magnification": magnification}
        assert value(summary, "auc", **place) == pytest.approx(
            sk.roc_auc_score(labels, means, multi_class="ovr")
        )
        assert value(summary, "accuracy", **place) == sk.accuracy_score(
            labels, means.to_numpy().argmax(axis=1)
        )
        assert value(summary, "accuracy", "n", **place) == 30


def test_the_interval_has_delongs_width_and_counts_patients_not_images():
    generator = np.random.default_rng(2)
    labels = np.arange(200) % 2
    logits = labels + generator.normal(size=200)
    wins = (logits[labels == 1][:, None] > logits[labels == 0]).astype(float)
    error = np.sqrt(wins.mean(axis=0).var(ddof=1) / 100 + wins.mean(axis=1).var(ddof=1) / 100)
    for copies in (1, 5):
        cases = classified(
            labels.repeat(copies), logits.repeat(copies), patient_id=np.arange(200).repeat(copies).astype(str)
        )
        summary = summarise(cases)
        width = value(summary, "auc", "ci_high") - value(summary, "auc", "ci_low")
        assert width == pytest.approx(2 * 1.96 * error, rel=0.08)


def test_intervals_cover_the_truth_when_a_few_patients_have_most_images():
    generator, images = np.random.default_rng(4), [14, 16, 33, 100, 130, *range(20, 50, 2)]
    patients = np.repeat(range(20), images)
    labels, covered = (patients >= 5).astype(int), []
    cases = classified(labels, labels, patient_id=patients.astype(str))
    for _ in range(150):
        logits = (2 * labels - 1) * (
            1 + generator.normal(size=20)[patients] + generator.normal(size=len(labels))
        )
        found = estimate(
            cases.assign(logit=logits, predicted=np.where(logits >= 0, "malignant", "benign")), 200
        )
        truths = {"balanced_accuracy": special.ndtr(2**-0.5), "auc": special.ndtr(1)}
        covered += [
            [found[m].figures()["ci_low"] <= truths[m] <= found[m].figures()["ci_high"] for m in truths]
        ]
    assert np.mean(covered, axis=0).min() >= 0.9


def test_centers_with_one_patient_a_class_still_vary_when_pooled():
    summary = summarise(classified([0, 1, 0, 1], [-1, 1, 1, -1], center_id=list("AABB")))
    assert np.isnan(value(summary, "accuracy", "ci_low", center_id="A"))
    assert value(summary, "accuracy", "ci_low") < 0.5 < value(summary, "accuracy", "ci_high")


def test_one_patient_of_a_class_gives_no_interval():
    summary = summarise(classified([0, 0, 0, 1, 1], [-1, 1, -2, 2, -1], patient_id=list("abcdd")))
    assert value(summary, "sensitivity") == 0.5 and summary["ci_low"].isna().all()


def test_differences_are_paired_and_holm_counts_each_test_once():
    generator = np.random.default_rng(3)
    labels = np.arange(200) % 2
    base = labels + generator.normal(size=200)
    arms = {"a": base, "b": base + 0.15 * labels, "c": base + 0.2 * generator.normal(size=200)}
    cases = pd.concat([classified(labels, logits, cutoff=0, arm=arm) for arm, logits in arms.items()])
    table = paired_differences(cases).query("metric == 'auc' and center_id == 'ALL'")
    aucs = {arm: sk.roc_auc_score(labels, logits) for arm, logits in arms.items()}
    assert table["value"].tolist() == pytest.approx(
        [aucs[r.arm] - aucs[r.baseline] for r in table.itertuples()]
    )
    assert 0 < table["ci_low"].iloc[0] < table["ci_high"].iloc[0] < 0.05  # unpaired, it would be 0.2 wide
    assert table["p_holm"].tolist() == pytest.approx(multipletests(table["p"], method="holm")[1])
    assert paired_differences(cases.iloc[1:]).query("baseline == 'a'").empty


def test_the_torchmetric_counts_a_case_once_and_ranks_saturated_logits():
    cases = pd.DataFrame({"center_id": list("AAAABB")})
    logits, labels = torch.tensor([40.0, 90, 60, 70, -5, 3]), torch.tensor([0, 1, 1, 0, 0, 0])
    metric = ClassificationMetrics(cases=cases, threshold=0.5)
    for index in torch.tensor([[0, 1, 2], [3, 4, 5], [0, 0, 1]]):
        metric.update(index, torch.stack([0 * logits, logits], dim=1)[index].half(), labels[index])
    means = metric.compute()
    assert means["auc/A"] == means["auc_center_mean"] == 0.75 and "auc/B" not in means
    assert means["auc"] == pytest.approx(sk.roc_auc_score(labels, logits)) and means["tnr"] == 0.25
    assert metric.choose_threshold() == youden(labels, logits) and metric.compute()["tnr"] == 0.75


def test_class_names_and_scores_survive_cases_csv(tmp_path):
    cases = classified([0, 1, 2], np.random.default_rng(0).normal(size=(3, 3)))
    write_results(cases, tmp_path / "cases.csv", ["leaky"])
    assert read_cases(tmp_path / "cases.csv").to_dict("list") == cases.to_dict("list")
