"""The patients that a run's weights have met, kept beside them so that none is ever scored as a test case."""

from pathlib import Path

import pandas as pd

from medshift.cohorts.manifest import ID_COLUMNS
from medshift.cohorts.protocols import LEAKY
from medshift.datamodules import CohortDataModule
from medshift.errors import InputError, some
from medshift.tables import read_table, write_table

_NAME = "trained_on.csv"


def record_exposure(data: CohortDataModule, checkpoint: Path) -> None:
    write_table(data.cases[ID_COLUMNS][data.roles.isin(["train", "val"])], checkpoint.with_name(_NAME))


def refuse_exposed(data: CohortDataModule, checkpoint: Path) -> None:
    if not (path := checkpoint.with_name(_NAME)).exists():
        return
    # Another hospital may well reuse an ID.
    keys = ["center_id", "case_id" if data.protocol in LEAKY else "patient_id"]
    tested = data.cases.loc[data.rows("test")]
    if len(met := pd.merge(tested, read_table(path, keys)[keys].drop_duplicates())["case_id"]):
        raise InputError(
            f"{checkpoint} was trained or validated on the patients of the test cases {some(met)}. "
            "Test it on its own fold, or fit this one first."
        )
