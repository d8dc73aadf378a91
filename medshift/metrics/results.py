"""cases.csv and val_cases.csv: one row a case and run."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from medshift.cohorts.manifest import ID_COLUMNS
from medshift.errors import InputError
from medshift.metrics.grouping import RUN_COLUMNS
from medshift.metrics.measures import measures_in
from medshift.metrics.scores import numeric_columns
from medshift.tables import read_table, write_table

MARKS = ["synthetic", "leaky"]


def write_results(table: pd.DataFrame, path: Path, marks: Sequence[str]) -> None:
    """Write any table of results. One that is synthetic or leaky says so on every row."""
    write_table(table.assign(**dict.fromkeys(marks, True)), path)


def read_cases(path: Path) -> pd.DataFrame:
    table = read_table(path, RUN_COLUMNS + ID_COLUMNS, exact_names=True).drop(columns=MARKS, errors="ignore")
    try:
        numbers = {
            name: [float(cell or np.nan) for cell in table[name]]
            for name in measures_in(table) + numeric_columns(table)
        }
        return table.assign(seed=table["seed"].astype(int), **numbers)
    except ValueError as error:
        raise InputError(f"{path} has been changed ({error}). Delete it and run the study again.") from None
