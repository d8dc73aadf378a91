"""A classifier's outputs as columns of cases.csv, and back.

Benign against malignant has `score` and `logit`; other classes have `p_<class>` and `logit_<class>`. A
logit is the log-odds of its probability. Cases are ranked by it, because probabilities saturate at 1.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import special

from medshift.cohorts.labels import BINARY, LABEL


def log_odds(logits: np.ndarray) -> np.ndarray:
    """Each class against the rest, from a network's logits, cases by classes."""
    rest = [special.logsumexp(np.delete(logits, own, axis=1), axis=1) for own in range(logits.shape[1])]
    return logits - np.column_stack(rest)


def score_columns(odds: np.ndarray, classes: Sequence[str], cutoff: float | None = None) -> pd.DataFrame:
    """With a `cutoff`, the second class is predicted from that logit up; without, the likeliest class is."""
    predicted = (odds[:, 1] >= (cutoff or 0.0)).astype(int) if len(classes) == 2 else odds.argmax(axis=1)
    columns = {"predicted": np.array(classes)[predicted]}
    if list(classes) == BINARY:
        columns |= {"score": special.expit(odds[:, 1]), "logit": odds[:, 1]}
    else:
        columns |= {f"p_{name}": special.expit(column) for name, column in zip(classes, odds.T, strict=True)}
        columns |= {f"logit_{name}": column for name, column in zip(classes, odds.T, strict=True)}
    return pd.DataFrame(columns if cutoff is None else {**columns, "threshold": special.expit(cutoff)})


def is_classification(cases: pd.DataFrame) -> bool:
    return "predicted" in cases


def has_threshold(cases: pd.DataFrame) -> bool:
    return "threshold" in cases


def numeric_columns(cases: pd.DataFrame) -> list[str]:
    named = ("score", "logit", "threshold")
    return [column for column in cases if column in named or column.startswith(("p_", "logit_"))]


def classes_of(cases: pd.DataFrame) -> list[str]:
    return [column.removeprefix("logit_") for column in cases if column.startswith("logit_")] or BINARY


def odds_of(cases: pd.DataFrame) -> np.ndarray:
    if "logit" in cases:
        return np.outer(cases["logit"], [-1, 1])
    return cases[[f"logit_{name}" for name in classes_of(cases)]].to_numpy(float)


def by_patient(cases: pd.DataFrame) -> pd.DataFrame:
    """One row for each patient, label and run, from the mean of its cases' probabilities."""
    keys = ["fold", "seed", "patient_id", "center_id", LABEL]
    groups, odds = cases.groupby(keys, sort=False).ngroup().to_numpy(), odds_of(cases)
    sums = np.full((2, groups.max() + 1, odds.shape[1]), -np.inf)
    for side, signed in zip(sums, (odds, -odds), strict=True):
        np.logaddexp.at(side, groups, special.log_expit(signed))
    patients = cases[keys].drop_duplicates()
    scores = score_columns(sums[0] - sums[1], classes_of(cases)).set_index(patients.index)
    return patients.join(scores).assign(case_id=patients["patient_id"] + "\n" + patients[LABEL])
