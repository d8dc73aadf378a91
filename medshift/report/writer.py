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
from medshift.layout import DIFFERENCES, SUMMARY, StudyFolder, cases_name
from medshift.metrics.results import MARKS
from medshift.metrics.scores import is_classification
from medshift.metrics.summary import paired_differences, summarise
from medshift.report import classification, plots, segmentation, tables
from medshift.report.items import Plot, Table
from medshift.report.studies import Section, Study, load_studies, sections_of
from medshift.tables import write_table

logger = logging.getLogger(__name__)

_TITLES = {
    "lococv": "Each center held out in turn",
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
    with matplotlib.rc_context(plots.STYLE):
        blocks = [(section, list(_saved_items(section, sections, output))) for section in sections]
    missing = [run for section in planned for run in section.missing_runs]
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("medshift.report", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = pages.get_template("report.html.j2").render(
        studies=studies, blocks=blocks, missing=missing, titles=_TITLES, version=metadata.version("medshift")
    )
    write_text(output / "report.html", page)
    for section in sections:
        task = _task(section)
        for table in [*task.headline(section), *task.comparisons(section, _beside(section, sections))]:
            print_table(
                table.cells, " | ".join([section.name, table.title, *map(str.upper, section.caveats)])
            )
        logger.info("\n".join([task.interval_method(section), *task.notes(section)]))
    if missing:
        logger.warning(f"Not finished, so not in the report: {some(missing)}.")
    logger.info(f"Report: {output / 'report.html'}")
    return output / "report.html"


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
    """It has `headline`, `comparisons`, `notes`, `details`, `pictures` and `interval_method`."""
    return classification if is_classification(section.cases) else segmentation


def _beside(section: Section, sections: Sequence[Section]) -> list[Section]:
    """The other sections on the same cohort."""
    cohort = section.study.description["cohort"]
    return [
        other for other in sections if other is not section and other.study.description["cohort"] == cohort
    ]


def _write_result_tables(planned: Sequence[Section], sections: Sequence[Section], output: Path) -> None:
    results = {cases_name(role): [(s, s.saved_cases(role)) for s in planned] for role in ("test", "val")}
    results |= {SUMMARY: [], DIFFERENCES: []}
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


def _saved_items(section: Section, sections: Sequence[Section], output: Path) -> Iterator[Table | Plot | str]:
    for item in _items(section, sections):
        if not isinstance(item, str):
            folder = output / ("tables" if isinstance(item, Table) else "figures")
            item.save(folder / safe_name(f"{section.name}_{item.name}"), section.caveats)
        yield item


def _items(section: Section, sections: Sequence[Section]) -> Iterator[Table | Plot | str]:
    task = _task(section)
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
