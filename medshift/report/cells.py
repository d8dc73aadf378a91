"""One row of a summary as the text of a table cell. Undefined is blank."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from medshift.metrics.measures import MEASURES

Figures = Mapping[str, Any]


def number(value: float | None, measure: str) -> str:
    return "" if value is None or pd.isna(value) else f"{value:z.{MEASURES[measure].decimals}f}"


def mean(figures: Figures, measure: str) -> str:
    return number(figures.get("value"), measure)


def median(figures: Figures, measure: str) -> str:
    return number(figures.get("median"), measure)


def mean_interval(figures: Figures, measure: str) -> str:
    low, high = number(figures.get("ci_low"), measure), number(figures.get("ci_high"), measure)
    return mean(figures, measure) + f" [{low}, {high}]" * bool(low)


def mean_sd(figures: Figures, measure: str) -> str:
    sd = number(figures.get("sd"), measure)
    return mean(figures, measure) + f" ± {sd}" * bool(sd)


def mean_sd_median(figures: Figures, measure: str) -> str:
    middle = median(figures, measure)
    return mean_sd(figures, measure) + f" ({middle})" * bool(middle)


def p_value(value: float | None) -> str:
    return "" if value is None or pd.isna(value) else "<0.001" if value < 0.001 else f"{value:.3f}"
