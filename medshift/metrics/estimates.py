"""Classification measures of one group of rows, each with its bootstrap draws."""

import math
import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from medshift.cohorts.labels import LABEL
from medshift.metrics.classification import Roc, binary_rates, class_rates, confusion_matrix, defined_mean
from medshift.metrics.scores import classes_of, has_threshold, odds_of

DRAWS = 2000
_CELLS_AT_ONCE = 2**19  # cases times draws, which bounds memory
_ONE_CLASS = {"tnr": 0, "specificity": 0, "tpr": 1, "sensitivity": 1}  # binary rates that one class decides


@dataclass
class Estimate:
    values: np.ndarray  # the measure, then its draws; these are NaN where there is no interval
    n: int
    n_seeds: int
    freedom: float  # the degrees of freedom of the draws' spread
    lowest: float = 0.0

    @property
    def value(self) -> float:
        return float(self.values[0])

    @classmethod
    def mean(cls, parts: Sequence["Estimate"]) -> "Estimate":
        values, freedom = np.mean([part.values for part in parts], axis=0), [part.freedom for part in parts]
        return cls(
            values, sum(part.n for part in parts), min(part.n_seeds for part in parts), _joint(freedom)
        )

    def __sub__(self, baseline: "Estimate") -> "Estimate":
        """Paired, as the same patients always get the same draws."""
        return replace(self, values=self.values - baseline.values, lowest=-1.0)

    def figures(self) -> dict[str, Any]:
        """The percentile interval, widened as a t interval is wider than a normal one."""
        ends = np.percentile(self._draws, [2.5, 97.5]) if len(self._draws) else np.full(2, math.nan)
        widening = special.stdtrit(self.freedom, 0.975) / special.ndtri(0.975)
        low, high = (self.value + widening * (ends - self.value)).clip(self.lowest, 1)
        return {"value": self.value, "ci_low": low, "ci_high": high, "n": self.n, "n_seeds": self.n_seeds}

    def p_value(self) -> float:
        """A two-sided t-test against 0, taking the draws' SD as the standard error."""
        if len(self._draws) < 2:
            return math.nan
        if (error := self._draws.std(ddof=1)) < 1e-12:
            return 1.0 if abs(self.value) < 1e-12 else math.nan
        return float(2 * special.stdtr(self.freedom, -abs(self.value) / error))

    @property
    def _draws(self) -> np.ndarray:
        return self.values[1:][~np.isnan(self.values[1:])]


def estimate(rows: pd.DataFrame, draws: int) -> dict[str, Estimate]:
    """Every measure. Those of the scores are made for each run and then averaged, so that different
    models' scores are never ranked together. Those of the predicted class pool a seed's folds."""
    classes, odds, thresholded = classes_of(rows), odds_of(rows), has_threshold(rows)
    labels, predicted = (pd.Index(classes).get_indexer(rows[column]) for column in (LABEL, "predicted"))
    patients, cases, folds, seeds = (
        pd.factorize(rows[column], sort=True)[0] for column in ("patient_id", "case_id", "fold", "seed")
    )
    runs, in_seeds = _members(folds * (seeds.max() + 1) + seeds), _members(seeds)
    # A case that several folds scored, as in validation, is shared between them.
    repeats = seeds * len(rows) + cases
    shares = 1 / np.bincount(repeats)[repeats]

    def measures(weights: np.ndarray) -> dict[str, np.ndarray]:
        found = defaultdict(list)
        for run in runs:
            ranked = [1] if len(classes) == 2 else range(len(classes))
            curves = [Roc.of(labels[run] == number, odds[run, number], weights[run]) for number in ranked]
            found["auc"].append(defined_mean([curve.auc() for curve in curves]))
            for name, rate in curves[0].oracle_rates().items() if thresholded else ():
                found[name].append(rate)
        for seed in in_seeds:
            counts = confusion_matrix(
                labels[seed], predicted[seed], len(classes), weights[seed] * shares[seed, None]
            )
            for name, rate in (binary_rates if thresholded else class_rates)(counts).items():
                found[name].append(rate)
        return {name: defined_mean(values) for name, values in found.items()}

    counts = _patient_counts(rows, patients, labels, draws)
    step = max(_CELLS_AT_ONCE // len(rows), 1)
    parts = [measures(counts[patients, at : at + step].astype(float)) for at in range(0, draws + 1, step)]
    with_two_classes = [run for run in runs if len(set(labels[run])) > 1]
    ranked_cases = len({case for run in with_two_classes for case in cases[run]})
    sizes = _effective_patients(patients, labels)
    estimates = {}
    for name in parts[0]:
        values = np.concatenate([part[name] for part in parts])
        n = ranked_cases if name == "auc" or name.endswith("_oracle") else cases.max() + 1
        one_class = _ONE_CLASS.get(name.removesuffix("_oracle")) if len(classes) == 2 else None
        free = np.array(
            [max(size - 1, 1) for label, size in sizes.items() if one_class in (None, label)] or [1]
        )
        # Drawing n from n understates a variance by (n - 1) / n.
        values = values[0] + (values - values[0]) * math.sqrt((1 / free).sum() / (1 / (free + 1)).sum())
        estimates[name] = Estimate(values, int(n) * (not np.isnan(values[0])), len(in_seeds), _joint(free))
    return estimates


def _effective_patients(patients: np.ndarray, labels: np.ndarray) -> dict[int, float]:
    """Kish's count for each class, which is low where a few patients have most of its cases."""
    sizes = {label: np.bincount(patients[labels == label]) for label in np.unique(labels)}
    return {label: cases.sum() ** 2 / (cases**2).sum() for label, cases in sizes.items()}


def _joint(freedom: Sequence[float] | np.ndarray) -> float:
    """Satterthwaite's degrees of freedom for a sum of means whose patients vary alike."""
    variances = 1 / np.asarray(freedom)
    return float(variances.sum() ** 2 / (variances**3).sum())


def _members(codes: np.ndarray) -> list[np.ndarray]:
    return [np.flatnonzero(codes == code) for code in np.unique(codes)]


def _patient_counts(rows: pd.DataFrame, patients: np.ndarray, labels: np.ndarray, draws: int) -> np.ndarray:
    """How often each patient counts: once, then in each draw within center and class.

    One patient cannot show how a class varies, so then nobody is drawn and there is no interval.
    """
    has_class = np.zeros((patients.max() + 1, labels.max() + 1), bool)
    has_class[patients, labels] = True
    counts = np.zeros((len(has_class), draws + 1), np.int16)
    counts[:, 0] = 1
    if draws and 1 not in has_class.sum(axis=0):
        centers = np.zeros(len(has_class), int)
        np.maximum.at(centers, patients, pd.factorize(rows["center_id"], sort=True)[0])
        # A patient of several classes goes with the rarest. By themselves they would be too few to vary.
        kinds = np.where(has_class, has_class.sum(axis=0), np.inf).argmin(axis=1)
        strata = (centers + 1) * has_class.shape[1] + kinds
        # Nor can a center's only patient of a class vary, so that class is drawn across centers.
        strata = np.where(np.isin(kinds, kinds[np.bincount(strata)[strata] == 1]), kinds, strata)
        # Seeded by the patients: the same in every arm, and independent between centers.
        generator = np.random.default_rng(zlib.crc32(repr(sorted(set(rows["patient_id"]))).encode()))
        for members in _members(strata):
            size = len(members)
            drawn = generator.integers(size, size=(size, draws)) * draws + np.arange(draws)
            counts[members, 1:] = np.bincount(drawn.ravel(), minlength=size * draws).reshape(size, draws)
    return counts
