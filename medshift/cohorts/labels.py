"""A classification cohort's labels as class numbers."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from medshift.cohorts.manifest import ambiguous_spellings
from medshift.errors import InputError, refuse, some

LABEL = "label"
BINARY = ["benign", "malignant"]
_BINARY_SPELLINGS = {"benign": 0, "malignant": 1, "0": 0, "1": 1}


def classes_in(labels: pd.Series) -> list[str]:
    """The distinct labels in order. Of two, the second is the positive class."""
    named = labels[labels != ""]
    if named.str.lower().isin(_BINARY_SPELLINGS).all():
        return BINARY
    refuse("The manifest", ambiguous_spellings(named))
    if len(classes := sorted(set(named))) < 3:
        raise InputError(
            f"The labels are {some(classes)}, which does not say what is positive. Use benign and "
            "malignant, or 0 and 1, or list the classes in data.classes with the positive one last."
        )
    return classes


def label_problems(manifest: pd.DataFrame, classes: Sequence[str]) -> list[str]:
    unknown = manifest[_numbers(manifest[LABEL], classes).isna()]
    return [
        f"{some(cases)}: "
        + (f"the label '{label}' is unknown" if label else "there is no label")
        + f". Use one of {some(classes, 20)}, or take the case out of the manifest."
        for label, cases in unknown.groupby(LABEL)["case_id"]
    ]


def class_numbers(manifest: pd.DataFrame, classes: Sequence[str]) -> np.ndarray:
    refuse("The cohort", label_problems(manifest, classes))
    return _numbers(manifest[LABEL], classes).to_numpy(int)


def _numbers(labels: pd.Series, classes: Sequence[str]) -> pd.Series:
    named = {name.lower(): number for number, name in enumerate(classes)}
    return labels.str.lower().map(_BINARY_SPELLINGS if list(classes) == BINARY else named)
