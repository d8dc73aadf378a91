"""A study's summary run in wandb: its tables of aggregates, and their headline figures by center."""

import logging
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import pandas as pd

from medshift.cohorts.manifest import POOLED
from medshift.files import digest, write_text
from medshift.layout import DIFFERENCES, PENALTY, SUMMARY, StudyFolder
from medshift.metrics.grouping import FIGURE_COLUMNS
from medshift.metrics.results import MARKS
from medshift.metrics.set_summary import GROUPINGS
from medshift.tables import read_table
from medshift.tracking import (
    BAR_FIELDS,
    DIFFERENCES_TABLE,
    HEADLINES,
    PENALTY_TABLE,
    SUMMARY_TABLE,
    RunLog,
    chart_key,
    study_options,
)

logger = logging.getLogger(__name__)

_FILES = {SUMMARY_TABLE: SUMMARY, DIFFERENCES_TABLE: DIFFERENCES, PENALTY_TABLE: PENALTY}
_WHOLE = {"level": "case", **dict.fromkeys(["fold", *GROUPINGS], POOLED)}
_CAVEATS = {**{mark: (mark, "True") for mark in MARKS}, "validation only": ("role", "val")}


def log_summary(study: Path) -> None:
    """Bring the study's summary run up to date. A failure is only a warning, as the results are saved."""
    try:
        _update(study)
    except Exception as error:
        logger.warning(f"The results are saved, but wandb has no summary. Run the study again. {error}")


def _update(study: Path) -> None:
    experiment = StudyFolder(study).describe()["experiment"]
    options = study_options(experiment["name"], experiment["wandb"])
    if options.mode in ("off", False):
        return
    tables = {
        key: read_table(study / name, ["protocol", "arm", "center_id", "metric", "value"])
        for key, name in _FILES.items()
        if name == SUMMARY or (study / name).exists()  # one arm has no differences
    }
    caveats = _caveats(tables[SUMMARY_TABLE])
    config = {caveat: caveat in caveats for caveat in _CAVEATS}
    log = RunLog(options, study, _noting("summary", caveats), "summary", ["summary", *caveats], config)
    version = digest(asdict(options), [table.to_csv() for table in tables.values()])
    if (logged := log.logs / "logged.txt").exists() and logged.read_text() == version:
        return
    charts = dict(chart for key, table in tables.items() for chart in _charts(key, table))
    try:
        for key, table in (tables | charts).items():
            _add_table(log, key, table)
    finally:
        log.close()
    write_text(logged, version)


def _charts(key: str, table: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """For each protocol and headline measure, one bar a center and arm, or pair of arms."""
    rows = table[table["metric"].isin({name for names in HEADLINES.values() for name in names})]
    for column in _WHOLE.keys() & set(table):
        rows = rows[rows[column] == _WHOLE[column]]
    for (protocol, measure), bars in rows.groupby(["protocol", "metric"]):
        arms = bars["arm"] + " minus " + bars["baseline"] if "baseline" in bars else bars["arm"]
        arms = arms + ", k = " + bars["k"] if "k" in bars else arms
        labels = [_noting(label, _caveats(bars)) for label in bars["center_id"] + ": " + arms]
        chart = bars.assign(label=labels)[[*BAR_FIELDS.values(), "ci_low", "ci_high", "n"]]
        yield chart_key(key, protocol, measure), chart


def _add_table(log: RunLog, key: str, table: pd.DataFrame) -> None:
    run = log.run
    import wandb

    figures = table.filter([*FIGURE_COLUMNS, "p", "p_holm", "k", "held_out", "control"])
    cells = table.assign(
        **{name: [float(cell) if cell else None for cell in figures[name]] for name in figures}
    )
    rows = cells.astype(object).where(cells.notna(), None).to_numpy().tolist()
    wandb.Table.MAX_ROWS = max(wandb.Table.MAX_ROWS, len(rows))
    shown = wandb.Table(columns=list(table), data=rows)
    # As a file of the run: an artifact is staged by absolute path, and so cannot move with the study.
    shown.bind_to_run(run, key, "summary")
    run.summary[key] = shown


def _caveats(rows: pd.DataFrame) -> list[str]:
    return [name for name, (column, value) in _CAVEATS.items() if value in set(rows.get(column, ()))]


def _noting(text: str, caveats: list[str]) -> str:
    return " ".join([text, *(f"({caveat})" for caveat in caveats)])
