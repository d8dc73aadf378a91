"""Uncertainty of a mean over cases that are grouped in patients and centers, and repeated over seeds."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import optimize, special

_DRAWS = 5000


@dataclass
class Stratum:
    """One center's values of one measure."""

    values: np.ndarray  # cases by seeds, NaN where undefined, with no empty row
    patients: np.ndarray  # each case's patient, numbered from 0
    models: object  # equal for centers that the same trained models scored

    @cached_property
    def case_means(self) -> np.ndarray:
        return np.nanmean(self.values, axis=1)

    @property
    def n_patients(self) -> int:
        return int(self.patients.max()) + 1

    @property
    def n_seeds(self) -> int:
        return self.values.shape[1]

    def patient_table(self) -> np.ndarray:
        """Deviations from the mean, patients by seeds. A patient with more cases weighs more."""
        means = self.case_means
        table = np.zeros((self.n_patients, self.n_seeds))
        np.add.at(
            table, self.patients, np.where(np.isnan(self.values), means[:, None], self.values) - means.mean()
        )
        return table * self.n_patients / len(means)


@dataclass
class Mean:
    """The mean over all cases of some centers, or with `over_centers` the mean of the centers' means."""

    strata: Sequence[Stratum]
    over_centers: bool = False

    @cached_property
    def value(self) -> float:
        return float(self._weights @ [stratum.case_means.mean() for stratum in self.strata])

    @property
    def n_seeds(self) -> int:
        return min(stratum.n_seeds for stratum in self.strata)

    def interval(self) -> tuple[float, float]:
        """The 95% interval: a bootstrap of patients within center, or with several seeds a t interval."""
        if not self._has_spread:
            return math.nan, math.nan
        if self.n_seeds == 1:
            return self._bootstrap()
        return self.value - self._half_width(0.05), self.value + self._half_width(0.05)

    def p_value(self) -> float:
        """Two-sided, against a mean of 0: the level at which the t interval just reaches 0.

        With one seed and one center this is the paired t-test.
        """
        if not self._has_spread or (self.value and np.isclose(self._half_width(0.05), 0, atol=1e-12)):
            return math.nan
        if self.value == 0:
            return 1.0
        smallest = -30.0
        if self._half_width(10**smallest) <= abs(self.value):
            return 10**smallest
        return 10 ** optimize.brentq(lambda power: self._half_width(10**power) - abs(self.value), smallest, 0)

    @property
    def _has_spread(self) -> bool:
        several = [stratum.n_patients > 1 for stratum in self.strata]
        return all(several) if self.over_centers else any(several)

    @cached_property
    def _weights(self) -> np.ndarray:
        sizes = np.array([1 if self.over_centers else len(stratum.values) for stratum in self.strata])
        return sizes / sizes.sum()

    def _half_width(self, level: float) -> float:
        terms = [special.stdtrit(df, level / 2) ** 2 * variance for variance, df in self._variances if df]
        return math.sqrt(sum(terms))

    @cached_property
    def _variances(self) -> list[tuple[float, int]]:
        """The patient term P and the seed term max(R - E, 0), each with its degrees of freedom.

        P, R and E are the patient, seed and residual mean squares of a center's table, over its size.
        Centers scored by the same models move together from seed to seed, so they form one seed term.
        """
        patient_term, patient_df = 0.0, 0
        seed_means: dict[object, np.ndarray] = {}
        residuals: dict[object, float] = defaultdict(float)
        for weight, stratum in zip(self._weights, self.strata, strict=True):
            table = weight * stratum.patient_table()
            n, seeds = table.shape
            models = (stratum.models, seeds)
            seed_means[models] = seed_means.get(models, 0) + table.mean(axis=0)
            if n > 1:
                patient_term += table.mean(axis=1).var(ddof=1) / n
                patient_df += n - 1
            if n > 1 and seeds > 1:
                residual = table - table.mean(axis=0) - table.mean(axis=1, keepdims=True)
                residuals[models] += (residual**2).sum() / ((n - 1) * (seeds - 1)) / table.size
        repeated = {models: means for models, means in seed_means.items() if len(means) > 1}
        seed_term = sum(
            max(means.var(ddof=1) / len(means) - residuals[models], 0) for models, means in repeated.items()
        )
        return [(patient_term, patient_df), (seed_term, sum(len(means) - 1 for means in repeated.values()))]

    def _bootstrap(self) -> tuple[float, float]:
        generator = np.random.default_rng(0)
        totals, counts = np.zeros((2, len(self.strata), _DRAWS))
        for row, stratum in enumerate(self.strata):
            drawn = generator.integers(stratum.n_patients, size=(_DRAWS, stratum.n_patients))
            totals[row] = np.bincount(stratum.patients, stratum.case_means)[drawn].sum(axis=1)
            counts[row] = np.bincount(stratum.patients)[drawn].sum(axis=1)
        means = (
            (totals / counts).mean(axis=0) if self.over_centers else totals.sum(axis=0) / counts.sum(axis=0)
        )
        low, high = np.percentile(means, [2.5, 97.5])
        return float(low), float(high)


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's step-down correction. Undefined values stay so and are not counted."""
    tested = np.count_nonzero(~np.isnan(p_values))
    order = np.argsort(p_values)[:tested]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(tested, 0, -1)).clip(max=1)
    return adjusted
