"""From one row a case and run to figures by fold and center. Every case is averaged over seeds first."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from medshift.cohorts.manifest import POOLED
from medshift.metrics.grouping import FIGURE_COLUMNS, by_fold_and_center, in_common_runs
from medshift.metrics.measures import higher_is_better, measures_in
from medshift.metrics.scores import is_classification
from medshift.metrics.set_summary import set_differences, summarise_sets
from medshift.metrics.statistics import Mean, Stratum, holm


def summarise(
    cases: pd.DataFrame, measures: Sequence[str] | None = None, intervals: bool = True
) -> pd.DataFrame:
    """Each measure's mean, SD, median, 95% interval and count, for each protocol, arm, fold and center.

    `ALL` as a fold or a center pools cases. Beside the fully pooled row stand `<measure>_center_mean`
    and `<measure>_worst_center`, whose center is in `worst_center_id`. A classification table has all of
    its measures, no SD or median, and the further groupings `level`, `exposure` and `magnification`.
    """
    if is_classification(cases):
        return summarise_sets(cases, intervals)
    measures = measures_in(cases) if measures is None else measures
    rows = []
    for (protocol, arm), results in cases.groupby(["protocol", "arm"], sort=False):
        arm_rows = []
        known: dict[object, dict[str, Any]] = {}  # under LoCoCV a fold and its center are the same cases
        for fold, center, group in by_fold_and_center(results):
            for measure in measures:
                if (key := (measure, group.index.to_numpy().tobytes())) not in known:
                    known[key] = figures_of(Mean(strata_of(group, measure)), intervals)
                arm_rows.append({"fold": fold, "center_id": center, "metric": measure, **known[key]})
        for measure in measures:
            arm_rows += _across_centers(results, measure, arm_rows, intervals)
        rows += [{"protocol": protocol, "arm": arm, **row} for row in arm_rows]
    keys = ["protocol", "arm", "fold", "center_id", "metric"]
    return pd.DataFrame(rows, columns=[*keys, *FIGURE_COLUMNS, "worst_center_id"])


def paired_differences(cases: pd.DataFrame) -> pd.DataFrame:
    """Each later arm minus each earlier one (`baseline`), case by case, by center and pooled.

    Only runs that scored exactly the same cases are paired. `p_holm` corrects over all the rows of one
    protocol and measure.
    """
    if is_classification(cases):
        return set_differences(cases)
    measures = measures_in(cases)
    rows = []
    for protocol, results in cases.groupby("protocol", sort=False):
        for (baseline, first), (arm, second) in itertools.combinations(results.groupby("arm", sort=False), 2):
            for fold, center, group in by_fold_and_center(case_differences(first, second)):
                for measure in measures if fold == POOLED else ():
                    mean = Mean(strata_of(group, measure))
                    names = {"protocol": protocol, "arm": arm, "baseline": baseline, "center_id": center}
                    p_value = mean.p_value() if mean.strata else math.nan
                    rows.append({**names, "metric": measure, **figures_of(mean, True), "p": p_value})
    keys = ["protocol", "arm", "baseline", "center_id", "metric"]
    table = pd.DataFrame(rows, columns=[*keys, *FIGURE_COLUMNS, "p"])
    families = table.groupby(["protocol", "metric"])["p"]
    return table.assign(p_holm=families.transform(lambda p: holm(p.to_numpy(float))))


def case_differences(baseline: pd.DataFrame, arm: pd.DataFrame) -> pd.DataFrame:
    """One arm's rows minus another's, for the folds and seeds in which both scored the same cases."""
    keys = ["fold", "seed", "case_id", "patient_id", "center_id"]
    first, second = (
        rows.set_index(keys)[measures_in(rows)].sort_index() for rows in in_common_runs(baseline, arm)
    )
    return (second - first).reset_index()


def strata_of(group: pd.DataFrame, measure: str) -> list[Stratum]:
    columns = {
        name: group[name].to_numpy() for name in ("center_id", "case_id", "patient_id", "seed", "fold")
    }
    values = group[measure].to_numpy(float)
    strata = []
    for center in np.unique(columns["center_id"][~np.isnan(values)]):
        local = columns["center_id"] == center
        defined = local & ~np.isnan(values)
        seeds = np.unique(columns["seed"][local])
        _, first_rows, case = np.unique(columns["case_id"][defined], return_index=True, return_inverse=True)
        cell = (case, np.searchsorted(seeds, columns["seed"][defined]))
        # A case that several folds scored, as in validation, is averaged over them.
        totals, counts = np.zeros((2, len(first_rows), len(seeds)))
        np.add.at(totals, cell, values[defined])
        np.add.at(counts, cell, 1)
        patients = np.unique(columns["patient_id"][defined][first_rows], return_inverse=True)[1]
        models = (frozenset(columns["fold"][local]), tuple(seeds))
        strata.append(Stratum(totals / np.where(counts, counts, np.nan), patients, models))
    return strata


def figures_of(mean: Mean, intervals: bool) -> dict[str, Any]:
    if not mean.strata:
        return {"n": 0, "n_seeds": 0}
    cases = np.concatenate([stratum.case_means for stratum in mean.strata])
    low, high = mean.interval() if intervals else (math.nan, math.nan)
    figures = {"value": mean.value, "ci_low": low, "ci_high": high, "n": len(cases), "n_seeds": mean.n_seeds}
    if mean.over_centers:
        return figures
    return {**figures, "sd": cases.std(ddof=1) if len(cases) > 1 else math.nan, "median": np.median(cases)}


def _across_centers(
    results: pd.DataFrame, measure: str, rows: list[dict[str, Any]], intervals: bool
) -> list[dict[str, Any]]:
    centers = [
        row
        for row in rows
        if (row["fold"], row["metric"]) == (POOLED, measure) and row["center_id"] != POOLED and row["n"]
    ]
    if not centers:
        return []
    worst = (min if higher_is_better(measure) else max)(centers, key=lambda row: row["value"])
    pooled = {"fold": POOLED, "center_id": POOLED}
    mean = figures_of(Mean(strata_of(results, measure), over_centers=True), intervals)
    return [
        {**mean, **pooled, "metric": f"{measure}_center_mean"},
        {**worst, **pooled, "metric": f"{measure}_worst_center", "worst_center_id": worst["center_id"]},
    ]
