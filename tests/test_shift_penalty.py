"""The penalty and its interval, from invented scores on the protocol's real splits."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from medshift.cohorts.splits import make_splits
from medshift.metrics.penalty import shift_penalty
from medshift.metrics.scores import score_columns
from tests.helpers import cohort

DRAWS = 500
TRUE = {"A": 0.02, "B": 0.05, "C": 0.11}


def scored_rows(manifest, seeds=(0, 1, 2)):
    splits = make_splits(manifest, {"shift": {}}, seeds)
    return splits[splits["role"] == "test"].merge(manifest).astype({"seed": int})


def penalty(rows, measures=None):
    held_out = rows["protocol"] == "shift"
    return shift_penalty(rows[held_out], rows[~held_out], measures).set_index(["metric", "center_id"])


def coverage(n, run_sd, draws=DRAWS):
    """The share of draws whose interval holds the truth, by center. A and B halve their test cases."""
    rows = scored_rows(cohort({"A": n, "B": n, "C": 2 * n}))
    rows["control"] = rows["protocol"] != "shift"
    generator = np.random.default_rng([n, round(100 * run_sd)])

    def noise(sd, *shared_by):
        groups = rows.groupby(list(shared_by)).ngroup().to_numpy()
        return generator.normal(0, sd, (groups.max() + 1, draws))[groups]

    scores = (
        (0.6 + rows["control"] * rows["center_id"].map(TRUE)).to_numpy()[:, None]
        + noise(0.2, "case_id")
        + noise(0.05, "case_id", "control")  # some patients gain more than others
        + noise(run_sd, "protocol", "fold", "seed")  # each half's control is a run of its own
        + noise(0.08, "case_id", "protocol", "seed")
    )
    names = [f"draw{number}" for number in range(draws)]  # each draw is a measure of one table
    found = penalty(rows.join(pd.DataFrame(scores, columns=names)), names).loc[names].reset_index()
    truth = found["center_id"].map({**TRUE, "ALL": np.mean([*TRUE.values()])})
    return truth.between(found["ci_low"], found["ci_high"]).groupby(found["center_id"]).mean()


@pytest.mark.parametrize("run_sd", [0, 0.03, 0.06])
@pytest.mark.parametrize("n", [16, 64])
def test_the_interval_covers_the_true_penalty(n, run_sd):
    covered = coverage(n, run_sd)
    overall, one_center = covered["ALL"], covered[list(TRUE)].mean()
    print(f"overall {overall:.3f}, one center {one_center:.3f}")
    assert 0.90 <= overall <= 0.98 and 0.90 <= one_center <= 0.98


def test_a_worked_example_is_positive_where_the_unseen_center_is_worse_off():
    rows = scored_rows(cohort({"A": 10, "B": 20}), [0, 1])
    control, in_a = rows["protocol"] != "shift", rows["center_id"] == "A"
    rows["dice"] = 0.5 + control * np.where(in_a, 0.1, 0.3) + control * rows["seed"] * 0.02
    rows["hd95_mm"] = np.where(control, 4.0, 10.0)
    missed = rows["case_id"] == rows["case_id"][in_a].iloc[0]
    rows["precision"] = np.where(missed, np.where(control, np.nan, 0.0), 0.7)
    found = penalty(rows)
    assert found.loc["dice", "value"].to_dict() == pytest.approx({"A": 0.11, "B": 0.31, "ALL": 0.21})
    # Only seeds vary: their means are 0.02 apart, so the standard error is 0.01, and t(1) is 12.706.
    assert found.at[("dice", "A"), "ci_high"] == pytest.approx(0.11 + 0.12706, abs=1e-5)
    assert found.loc[("hd95_mm", "ALL"), ["held_out", "control", "value", "n"]].tolist() == [10, 4, 6, 20]
    assert found.loc[("precision", "A"), ["held_out", "value", "n"]].tolist() == pytest.approx([0.7, 0, 9])

    unfinished = penalty(rows.query("not (protocol == 'shift_control2' and seed == 1)"))
    assert unfinished.loc["dice", "n_seeds"].to_dict() == {"A": 1, "B": 2, "ALL": 1}
    assert unfinished.at[("dice", "A"), "value"] == pytest.approx(0.1)
    assert "A" not in penalty(rows.query("protocol != 'shift_control2'")).loc["dice"].index


def classified_rows(separation):
    manifest = cohort({"A": 16, "B": 32}).assign(label=["benign", "malignant"] * 24)
    rows = scored_rows(manifest, [0, 1])
    odds = separation(rows) * (rows["label"] == "malignant")
    odds += np.random.default_rng(0).normal(size=48)[pd.factorize(rows["case_id"])[0]]
    odds += 50 * (rows["protocol"] == "shift_control2")  # a model's scale is its own
    return rows.join(score_columns(np.outer(odds, [-1, 1]), ["benign", "malignant"]))


def test_auc_is_ranked_within_each_controls_cases_on_both_sides():
    rows = classified_rows(lambda rows: np.where(rows["protocol"] == "shift", 0.3, 1.5))
    found, held_out = penalty(rows), rows.query("protocol == 'shift'")
    gains = {"A": [], "B": []}
    for (center, _, _), run in rows.query("protocol != 'shift'").groupby(["fold", "seed", "protocol"]):
        same = held_out.merge(run[["case_id", "seed"]])
        after, before = (roc_auc_score(side["label"], side["logit"]) for side in (run, same))
        gains[center].append(after - before)
    expected = {center: np.mean(values) for center, values in gains.items()}
    expected["ALL"] = np.mean([*expected.values()])
    assert found.loc["auc", "value"].to_dict() == pytest.approx(expected)
    assert 0 < found.at[("auc", "ALL"), "ci_low"] < expected["ALL"]

    pooled = rows.groupby([rows["protocol"] != "shift", "seed"])
    accuracy = pooled.apply(lambda side: balanced_accuracy_score(side["label"], side["predicted"]))
    assert found.at[("balanced_accuracy", "ALL"), "value"] == pytest.approx(
        accuracy[True].mean() - accuracy[False].mean()
    )


def test_controls_that_rank_as_the_held_out_model_does_give_no_penalty_in_auc():
    found = penalty(classified_rows(lambda rows: 1.0)).loc["auc", ["value", "ci_low", "ci_high"]]
    assert np.allclose(found, 0)
