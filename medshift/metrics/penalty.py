"""The shift penalty: what a control that has seen k local patients gains over its held-out fold."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from medshift.cohorts.manifest import ID_COLUMNS, POOLED
from medshift.metrics.estimates import DRAWS, Estimate, estimate
from medshift.metrics.grouping import FIGURE_COLUMNS, in_common_runs
from medshift.metrics.measures import higher_is_better, measures_in
from medshift.metrics.scores import is_classification
from medshift.metrics.statistics import Mean
from medshift.metrics.summary import figures_of, strata_of

_KEYS = ["fold", "seed", *ID_COLUMNS]
# A row's center, its metric, the held-out and the control's mean, and the penalty's figures.
_Row = tuple[str, str, float, float, dict[str, Any]]


def shift_penalty(
    held_out: pd.DataFrame, controls: pd.DataFrame, measures: Sequence[str] | None = None
) -> pd.DataFrame:
    """One arm's penalty by center, for `ALL`, and as `<measure>_center_mean`, from its rows of cases.csv.

    A positive `value` means that the unseen center is worse off, whichever way the measure runs. A fold and
    seed count only once its controls have scored exactly its test cases.
    """
    held_out, controls = (
        rows.sort_values(_KEYS, ignore_index=True) for rows in in_common_runs(held_out, controls)
    )
    if held_out.empty:
        found: Iterator[_Row] = iter(())
    elif is_classification(held_out):
        found = _of_sets(held_out, controls)
    else:
        found = _of_cases(held_out, controls, measures_in(held_out) if measures is None else measures)
    rows = [
        {"center_id": center, "metric": metric, "held_out": unseen, "control": seen, **figures}
        for center, metric, unseen, seen, figures in found
    ]
    return pd.DataFrame(rows, columns=["center_id", "metric", "held_out", "control", *FIGURE_COLUMNS])


def _of_cases(held_out: pd.DataFrame, controls: pd.DataFrame, measures: Sequence[str]) -> Iterator[_Row]:
    signs = pd.Series({measure: 1 if higher_is_better(measure) else -1 for measure in measures})
    gains = (controls[list(measures)] - held_out[list(measures)]) * signs
    # Both sides cover the same cases, also where only one of them is undefined.
    sides = (gains, held_out[list(measures)].where(gains.notna()))
    penalties, unseen = (dict(iter(held_out[_KEYS].join(side).groupby("center_id"))) for side in sides)
    for measure in measures:
        local = {
            center: [strata_of(rows, measure), strata_of(unseen[center], measure)]
            for center, rows in penalties.items()
        }
        whole = [[stratum for pair in local.values() for stratum in pair[side]] for side in (0, 1)]
        places = [(center, measure, pair) for center, pair in local.items()]
        places += [(POOLED, measure, whole), (POOLED, f"{measure}_center_mean", whole)]
        for center, metric, pair in places:
            gain, base = (Mean(strata, over_centers=metric != measure) for strata in pair)
            before = base.value if base.strata else float("nan")
            yield center, metric, before, before + signs[measure] * gain.value, figures_of(gain, True)


def _of_sets(held_out: pd.DataFrame, controls: pd.DataFrame) -> Iterator[_Row]:
    # Two controls' scores are never ranked together, so the held-out model's are ranked in the same halves.
    models = controls.groupby(["fold", "protocol"]).ngroup()
    unseen, seen = (_estimates(rows.assign(fold=models)) for rows in (held_out, controls))
    for place, before in unseen.items():
        yield *place, before.value, seen[place].value, (seen[place] - before).figures()


def _estimates(rows: pd.DataFrame) -> dict[tuple[str, str], Estimate]:
    local = {center: estimate(group, DRAWS) for center, group in rows.groupby("center_id")}
    found: dict[tuple[str, str], Estimate] = {}
    for measure, pooled in estimate(rows, DRAWS).items():
        if measure.endswith("_oracle"):
            continue
        found |= {(center, measure): estimates[measure] for center, estimates in local.items()}
        defined = [estimates[measure] for estimates in local.values() if estimates[measure].n]
        mean = Estimate.mean(defined) if defined else pooled
        # AUC is a mean over models, in which a center with two controls would count twice.
        found[POOLED, measure] = mean if measure == "auc" else pooled
        found[POOLED, f"{measure}_center_mean"] = mean
    return found
