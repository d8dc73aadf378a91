"""How rows of cases.csv are grouped and paired, for any task."""

from collections.abc import Iterator

import pandas as pd

from medshift.cohorts.manifest import POOLED

RUN_COLUMNS = ["protocol", "arm", "fold", "seed"]
FIGURE_COLUMNS = ["value", "sd", "median", "ci_low", "ci_high", "n", "n_seeds"]


def by_fold_and_center(results: pd.DataFrame) -> Iterator[tuple[str, str, pd.DataFrame]]:
    results = results.reset_index(drop=True)
    if results.empty:
        return
    for fold, in_fold in [(POOLED, results), *results.groupby("fold")]:
        for center, group in [(POOLED, in_fold), *in_fold.groupby("center_id")]:
            yield fold, center, group


def in_common_runs(*arms: pd.DataFrame) -> list[pd.DataFrame]:
    """Each arm's rows for the folds and seeds in which all scored exactly the same cases."""
    first, *others = (dict(rows.groupby(["fold", "seed"])["case_id"].agg(frozenset)) for rows in arms)
    runs = [run for run, ids in first.items() if all(other.get(run) == ids for other in others)]
    return [rows[pd.MultiIndex.from_frame(rows[["fold", "seed"]]).isin(runs)] for rows in arms]
