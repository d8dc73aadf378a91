"""The summary of a classification table, whose measures belong to sets of cases and not to one."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from medshift.cohorts.manifest import POOLED
from medshift.metrics.estimates import DRAWS, Estimate, estimate
from medshift.metrics.grouping import FIGURE_COLUMNS, by_fold_and_center, in_common_runs
from medshift.metrics.scores import by_patient, has_threshold
from medshift.metrics.statistics import holm

# Columns of cases.csv that the summary groups by, where it has them.
GROUPINGS = ["exposure", "magnification"]


class Place(NamedTuple):
    """One row of the summary, within a protocol and arm."""

    level: str
    exposure: str
    magnification: str
    fold: str
    center_id: str
    metric: str
    worst_center_id: str | None = None


def summarise_sets(cases: pd.DataFrame, intervals: bool) -> pd.DataFrame:
    rows = [
        {"protocol": protocol, "arm": arm, **place._asdict(), **found.figures()}
        for (protocol, arm), results in cases.groupby(["protocol", "arm"], sort=False)
        for place, found in _estimates(results, DRAWS * intervals, by_fold=True).items()
    ]
    keys = ["protocol", "arm", "fold", "center_id", *_groupings(cases), "level", "metric"]
    return pd.DataFrame(rows, columns=[*keys, *FIGURE_COLUMNS, "worst_center_id"])


def set_differences(cases: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for protocol, results in cases.groupby("protocol", sort=False):
        known: dict[bytes, dict[Place, Estimate]] = {}  # an arm is in many pairs
        arms = results.reset_index(drop=True).groupby("arm", sort=False)
        for (baseline, first), (arm, second) in itertools.combinations(arms, 2):
            paired = {side.index.to_numpy().tobytes(): side for side in in_common_runs(first, second)}
            if len(paired) < 2:
                continue
            known |= {key: _estimates(side, DRAWS, False) for key, side in paired.items() if key not in known}
            before, after = (known[key] for key in paired)
            for place in after:
                if place in before and place.worst_center_id is None:
                    gain = after[place] - before[place]
                    names = {"protocol": protocol, "arm": arm, "baseline": baseline, **place._asdict()}
                    rows.append({**names, **gain.figures(), "p": gain.p_value()})
    keys = ["protocol", "arm", "baseline", "center_id", *_groupings(cases), "level", "metric"]
    table = pd.DataFrame(rows, columns=[*keys, *FIGURE_COLUMNS, "p"])
    # The same cases can stand in several rows, such as an only center's and ALL. They are one test.
    table["family"] = table["metric"].map(lambda metric: metric.removesuffix("_center_mean"))
    tests = table[["protocol", "level", "family", "arm", "baseline", "n", "p"]].drop_duplicates()
    families = tests.groupby(["protocol", "level", "family"])["p"]
    tests["p_holm"] = families.transform(lambda p: holm(p.to_numpy(float)))
    return table.merge(tests, how="left").drop(columns="family")


def _groupings(cases: pd.DataFrame) -> list[str]:
    return [column for column in GROUPINGS if column in cases]


def _estimates(results: pd.DataFrame, draws: int, by_fold: bool) -> dict[Place, Estimate]:
    found: dict[Place, Estimate] = {}
    known: dict[object, dict[str, Estimate]] = {}  # a fold, its center and its magnification can coincide
    for scope, rows in _scopes(results.reset_index(drop=True)):
        for fold, center, group in by_fold_and_center(rows):
            if by_fold or fold == POOLED:
                # A patient's row covers fewer cases in a narrower scope, so its scores are in the key.
                if (key := pd.util.hash_pandas_object(group).to_numpy().tobytes()) not in known:
                    known[key] = estimate(group, draws)
                found |= {Place(*scope, fold, center, metric): value for metric, value in known[key].items()}
        for metric in known[next(iter(known))]:
            local = {
                center: value
                for center in sorted(set(rows["center_id"]))
                if (value := found[Place(*scope, POOLED, center, metric)]).n
            }
            if local:
                worst = min(local, key=lambda center: local[center].value)
                found[Place(*scope, POOLED, POOLED, f"{metric}_center_mean")] = Estimate.mean(
                    [*local.values()]
                )
                found[Place(*scope, POOLED, POOLED, f"{metric}_worst_center", worst)] = local[worst]
    return found


def _scopes(results: pd.DataFrame) -> Iterator[tuple[tuple[str, str, str], pd.DataFrame]]:
    """The rows at each level, for all cases and for each exposure and magnification."""
    subsets = {(POOLED, POOLED): results}
    if "exposure" in results:
        subsets |= {(value, POOLED): rows for value, rows in results.groupby("exposure")}
    if "magnification" in results:
        subsets |= {(POOLED, value): rows for value, rows in results.groupby("magnification")}
    for (exposure, magnification), rows in subsets.items():
        yield ("case", exposure, magnification), rows
        if not has_threshold(rows) and (results["patient_id"] != results["case_id"]).any():
            yield ("patient", exposure, magnification), by_patient(rows)
