"""The report's frame: which files are written, and what every task's sections share."""

import logging
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path
from types import ModuleType

import jinja2
import matplotlib
import pandas as pd

from medshift.cohorts.notes import cohort_notes
from medshift.console import print_table
from medshift.errors import InputError, some
from medshift.files import safe_name, write_text
from medshift.layout import DIFFERENCES, PENALTY, SUMMARY, StudyFolder, cases_name
from medshift.metrics.results import MARKS
from medshift.metrics.scores import is_classification
from medshift.metrics.summary import paired_differences, summarise
from medshift.report import classification, plots, segmentation, tables
from medshift.report.items import Plot, Table
from medshift.report.penalty import Penalty, why_absent
from medshift.report.saved import Study, load_studies
from medshift.report.studies import Section, sections_of
from medshift.tables import write_table

logger = logging.getLogger(__name__)

_TITLES = {
    "lococv": "Each center held out in turn",
    "shift": "Each center held out in turn, beside a control",
    "random": "Random split by patient",
    "seen_unseen": "Seen and unseen domains",
    "kfold": "Cross-validation by patient",
    "by_image": "Split by image, which is leaky",
    "kfold_by_image": "Cross-validation by image, which is leaky",
}


def write_report(folders: Sequence[Path], output: Path | None = None, test: bool = True) -> Path:
    """Write the result tables, figures and report.html for one or more studies, and print the headline.

    Without `test`, or before any run is tested, the report is on validation cases.
    """
    studies = load_studies(folders)
    output = _output_folder(studies, output)
    role = "test" if test and any(len(study.cases["test"]) for study in studies) else "val"
    planned = sections_of(studies, role)
    sections = [section for section in planned if len(section.saved_cases(role))]
    if not sections:
        raise InputError(f"No run has finished in {some(folders)}. Run the study first.")
    _write_result_tables(planned, sections, output)
    penalties = [penalty for section in sections for penalty in _penalty(section)]
    with matplotlib.rc_context(plots.STYLE):
        leads = [(p.section, p.sentence(), _saved(p.plot(), p.section, output)) for p in penalties]
        blocks = [(s, [_saved(item, s, output) for item in _items(s, sections)]) for s in sections]
    missing = [run for section in planned for run in section.missing_runs]
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("medshift.report", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = pages.get_template("report.html.j2").render(
        studies=studies,
        leads=leads,
        blocks=blocks,
        missing=missing,
        titles=_TITLES,
        version=metadata.version("medshift"),
    )
    write_text(output / "report.html", page)
    for section in sections:
        task = _task(section)
        for table in [*task.headline(section), *task.comparisons(section, _beside(section, sections))]:
            _print(table, section)
        logger.info("\n".join([task.interval_method(section), *task.notes(section), *why_absent(section)]))
    for penalty in penalties:
        _print(penalty.table(), penalty.section)
        logger.info("\n".join([penalty.sentence(), *penalty.notes()]))
    if missing:
        logger.warning(f"Not finished, so not in the report: {some(missing)}.")
    logger.info(f"Report: {output / 'report.html'}")
    return output / "report.html"


def _print(table: Table, section: Section) -> None:
    print_table(table.cells, " | ".join([section.name, table.title, *map(str.upper, section.caveats)]))


def _output_folder(studies: Sequence[Study], output: Path | None) -> Path:
    first = studies[0].folder.path
    if output is None:
        output = first if len(studies) == 1 else first.parent / safe_name("+".join(s.name for s in studies))
    if StudyFolder(output).description.exists() and (len(studies) > 1 or output.resolve() != first):
        raise InputError(
            f"{output} is a study, and this report would replace its results. Give another --output."
        )
    ours = StudyFolder(output).description.exists() or (output / "report.html").exists()
    if not ours and (taken := [path.name for path in StudyFolder(output).results if path.exists()]):
        raise InputError(
            f"{output} holds {some(taken)}, which a report would replace. Give another --output."
        )
    return output


def _task(section: Section) -> ModuleType:
    """It has `headline`, `lead_measures`, `comparisons`, `notes`, `details`, `pictures` and
    `interval_method`."""
    return classification if is_classification(section.cases) else segmentation


def _penalty(section: Section) -> list[Penalty]:
    return [] if section.penalties.empty else [Penalty(section, _task(section).lead_measures(section))]


def _beside(section: Section, sections: Sequence[Section]) -> list[Section]:
    """The other sections on the same cohort."""
    cohort = section.study.description["cohort"]
    return [
        other for other in sections if other is not section and other.study.description["cohort"] == cohort
    ]


def _write_result_tables(planned: Sequence[Section], sections: Sequence[Section], output: Path) -> None:
    scored = [part for section in planned for part in [section, *section.controls]]
    results = {cases_name(role): [(s, s.saved_cases(role)) for s in scored] for role in ("test", "val")}
    results |= {SUMMARY: [], DIFFERENCES: [], PENALTY: [(s, s.penalties) for s in sections]}
    (output / PENALTY).unlink(missing_ok=True)  # it would outlast a report that has none
    for section in sections:
        summary, differences = section.summary, section.differences
        if section.domain != "center_id":  # the files go by center even where the page does not
            cases = section.saved_cases(section.role)
            summary, differences = summarise(cases), paired_differences(cases)
        results[SUMMARY].append((section, summary.assign(role=section.role)))
        results[DIFFERENCES].append((section, differences.assign(role=section.role)))
    marks = [mark for mark in MARKS if any(mark in section.marks for section in planned)]
    for name, parts in results.items():
        if filled := [
            part.assign(**{mark: mark in s.marks for mark in marks}) for s, part in parts if len(part)
        ]:
            write_table(pd.concat(filled), output / name)


def _saved(item: Table | Plot | str, section: Section, output: Path) -> Table | Plot | str:
    if not isinstance(item, str):
        folder = output / ("tables" if isinstance(item, Table) else "figures")
        item.save(folder / safe_name(f"{section.name}_{item.name}"), section.caveats)
    return item


def _items(section: Section, sections: Sequence[Section]) -> Iterator[Table | Plot | str]:
    task = _task(section)
    yield from why_absent(section)
    for penalty in _penalty(section):
        yield penalty.table()
        yield from penalty.notes()
    yield from task.headline(section)
    yield from task.comparisons(section, _beside(section, sections))
    yield from task.notes(section)
    yield from task.details(section)
    try:
        yield from task.pictures(section)
    except InputError as error:
        logger.warning(note := f"The pictures of cases are left out: {error}")
        yield note
    yield from plots.learning_curves(section)
    yield tables.sizes(section)
    yield from dict.fromkeys(
        note
        for study in section.studies
        for note in cohort_notes(
            study.cohort, study.splits, {section.protocol: study.experiment["protocols"][section.protocol]}
        )
    )
    yield from tables.runs(section)
