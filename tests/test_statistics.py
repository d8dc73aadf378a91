import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.formula.api import ols
from statsmodels.stats.anova import anova_lm
from statsmodels.stats.multitest import multipletests

from medshift.metrics import paired_differences, summarise
from medshift.metrics.statistics import Mean, Stratum, holm
from tests.helpers import results


def row(summary, center="ALL", metric="dice", fold="ALL"):
    return summary.set_index(["fold", "center_id", "metric"]).loc[fold, center, metric]


def simulate(generator, patients, seeds, run_sd):
    """Values about 0.5 with patient, run and residual noise."""
    effects = generator.normal(0, 0.2, (patients, 1)) + generator.normal(0, run_sd, seeds)
    return 0.5 + effects + generator.normal(0, 0.08, (patients, seeds))


def anova_terms(table):
    """The patient and seed terms of the interval, from statsmodels' mean squares."""
    squares = (
        anova_lm(ols("dice ~ C(case_id) + C(seed)", results({"A": table})).fit())["mean_sq"] / table.size
    )
    return squares.iloc[0], max(squares.iloc[1] - squares.iloc[2], 0)


def test_a_worked_example_averages_seeds_first():
    summary = summarise(results({"A": [[0.1, 0.3], [0.5, 0.7], [0.9, 1.1]], "B": [[0.0, 0.2]]}))
    figures = ["value", "sd", "median", "n", "n_seeds"]
    assert row(summary, "A")[figures].tolist() == pytest.approx([0.6, 0.4, 0.6, 3, 2])
    assert row(summary)[["value", "median", "n"]].tolist() == pytest.approx([0.475, 0.4, 4])
    assert row(summary, metric="dice_center_mean")["value"] == pytest.approx(0.35)
    assert row(summary, metric="dice_worst_center")["worst_center_id"] == "B"
    assert row(summary, "B", fold="B")[["sd", "ci_low", "ci_high"]].isna().all()


def test_the_worst_distance_is_the_largest_and_undefined_is_never_zero():
    values = {"A": [3.0, np.nan, 5.0], "B": [9.0, 11.0], "C": [np.nan]}
    summary = summarise(results(values, measure="hd95_detected_mm"))
    assert row(summary, metric="hd95_detected_mm")[["value", "n"]].tolist() == [7, 4]
    assert row(summary, metric="hd95_detected_mm_worst_center")["value"] == 10
    undefined = row(summary, "C", "hd95_detected_mm")
    assert np.isnan(undefined["value"]) and undefined["n"] == 0


@pytest.mark.parametrize("run_sd", [0, 0.1])
def test_intervals_over_seeds_follow_the_analysis_of_variance(run_sd):
    generator = np.random.default_rng(0)
    tables = {center: simulate(generator, 8, 3, run_sd) for center in "AB"}
    summary, terms = summarise(results(tables)), np.array([anova_terms(table) for table in tables.values()])
    cases = [
        (row(summary, "A"), terms[0], [7, 2]),
        (row(summary), terms.mean(axis=0) / 2, [14, 4]),
        (row(summary, metric="dice_center_mean"), terms.mean(axis=0) / 2, [14, 4]),
    ]
    for figures, variances, df in cases:
        half = np.sqrt(stats.t.ppf(0.975, df) ** 2 @ variances)
        assert [figures["ci_low"], figures["ci_high"]] == pytest.approx(
            figures["value"] + half * np.r_[-1, 1]
        )


@pytest.mark.parametrize("one_model", [False, True])
@pytest.mark.parametrize(("patients", "run_sd"), [(16, 0), (16, 0.06), (64, 0.03), (64, 0.06)])
def test_intervals_cover_the_truth_whether_or_not_centers_share_their_models(patients, run_sd, one_model):
    generator, covered = np.random.default_rng(0), []
    for _ in range(500):
        if one_model:
            tables = np.split(simulate(generator, 3 * patients, 3, run_sd), 3)
        else:
            tables = [simulate(generator, patients, 3, run_sd) for _ in range(3)]
        strata = [Stratum(table, np.arange(patients), one_model or n) for n, table in enumerate(tables)]
        low, high = Mean(strata).interval()
        covered.append(low < 0.5 < high)
    assert 0.90 <= np.mean(covered) <= 0.985


def test_with_one_seed_patients_are_resampled_within_center():
    generator = np.random.default_rng(0)
    values = {"A": generator.normal(0.2, 0.1, 30), "B": generator.normal(0.8, 0.1, 50)}
    expected = stats.bootstrap(
        tuple(values.values()), lambda a, b: np.r_[a, b].mean(), method="percentile", vectorized=False, rng=0
    ).confidence_interval
    cases = results(values)
    assert row(summarise(cases))[["ci_low", "ci_high"]].tolist() == pytest.approx(expected, abs=0.002)


@pytest.mark.parametrize("seeds", [1, 3])
def test_more_scans_of_the_same_patients_do_not_narrow_an_interval(seeds):
    cases = results({"A": simulate(np.random.default_rng(0), 12, seeds, 0.05)})
    doubled = pd.concat([cases, cases.assign(case_id=cases["case_id"] + "again")]).sample(
        frac=1, random_state=0
    )
    first, second = (row(summarise(table))[["ci_low", "ci_high"]].tolist() for table in (cases, doubled))
    assert second == pytest.approx(first)


def test_differences_are_paired_t_tests_with_holms_correction():
    generator = np.random.default_rng(0)
    first = {center: generator.random(15) for center in "AB"}
    second = {center: values + generator.normal(0.03, 0.05, 15) for center, values in first.items()}
    cases = pd.concat([results(first, "1ch"), results(second, "3ch").sample(frac=1, random_state=0)])
    table = paired_differences(cases).set_index("center_id")
    assert table.loc["A", ["arm", "baseline"]].tolist() == ["3ch", "1ch"]
    assert table.at["A", "value"] == pytest.approx((second["A"] - first["A"]).mean())
    assert table.at["A", "p"] == pytest.approx(stats.ttest_rel(second["A"], first["A"]).pvalue)
    assert table["p_holm"].tolist() == pytest.approx(multipletests(table["p"], method="holm")[1])


def test_runs_on_different_cases_are_not_paired():
    cases = pd.concat([results({"A": [1, 2, 3], "B": [1, 2]}), results({"A": [2, 4], "B": [2, 4]}, "b")])
    assert paired_differences(cases).set_index("center_id")["n"].to_dict() == {"ALL": 2, "B": 2}


@given(st.lists(st.floats(0, 1), min_size=1))
def test_holm_equals_statsmodels_and_skips_the_undefined(p_values):
    expected = [*multipletests(p_values, method="holm")[1], np.nan]
    np.testing.assert_allclose(holm(np.array([*p_values, np.nan])), expected)
