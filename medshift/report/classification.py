"""What the report shows for a classification study."""

from collections.abc import Iterator, Sequence

from medshift.cohorts.labels import LABEL
from medshift.cohorts.left_out import VIEWS
from medshift.cohorts.manifest import POOLED
from medshift.cohorts.protocols import LEAKY
from medshift.errors import some
from medshift.metrics.scores import classes_of, has_threshold
from medshift.report import score_plots, set_tables
from medshift.report.items import Plot, Table
from medshift.report.studies import Section

_RATES = ["tpr", "tnr", "acc"]
_CLASS_MEASURES = ["balanced_accuracy", "accuracy", "auc", "sensitivity", "specificity"]
_POOLING = (
    " Average is the mean over centers, and overall pools their cases. Where prevalence differs, overall AUC "
    "rewards recognising the center."
)


def interval_method(section: Section) -> str:
    seeds = " Measures are averaged over seeds." * (section.cases["seed"].nunique() > 1)
    return (
        "Intervals resample patients within center and class, widen where they are few, and leave out "
        f"training noise.{seeds}"
    )


def headline(section: Section) -> Iterator[Table]:
    """The tables that open the section, and that the terminal shows."""
    method = interval_method(section)
    pooling = _POOLING * (len(section.centers) > 1)
    if section.cases["fold"].nunique() > 1:
        pooling += " AUC is averaged over folds; the other measures pool them."
    if has_threshold(section.cases):
        caption = f"Measure [95% interval], at each run's validation threshold.{pooling} {method}"
        yield Table("results", "Results", caption, set_tables.results(section, ["auc", *_RATES]))
    else:
        macro = " The last three are means over each class against the rest." * (
            len(classes_of(section.cases)) > 2
        )
        caption = f"Measure [95% interval], over images.{macro}{pooling} {method}"
        yield Table("results", "Results", caption, set_tables.results(section, _CLASS_MEASURES))
    yield from set_tables.differences(section, lead_measures(section), method)


def lead_measures(section: Section) -> list[str]:
    return ["auc"] if has_threshold(section.cases) else ["balanced_accuracy", "auc"]


def comparisons(section: Section, others: Sequence[Section]) -> Iterator[Table]:
    for other in others:
        if other.protocol in LEAKY and "leaky" not in section.marks:
            yield from set_tables.leakage(section, other, _primary(section))


def details(section: Section) -> Iterator[Table | Plot]:
    if has_threshold(section.cases):
        caption = (
            "The benchmark's thresholds, chosen on the reported cases themselves by Youden's J, so these "
            "rates are optimistic. A center and an average use each center's own; overall uses one"
        ) + (" for each fold, and averages the folds." if section.cases["fold"].nunique() > 1 else ".")
        oracle = set_tables.results(section, [f"{rate}_oracle" for rate in _RATES])
        yield from [Table("oracle", "At the oracle threshold", caption, oracle)] * bool(len(oracle))
    elif "patient" in set(section.summary["level"]):
        caption = (
            "Each has the mean of its images' probabilities in a run. Several runs' results are averaged."
        )
        yield Table(
            "patients",
            "By patient or slide",
            caption,
            set_tables.results(section, _CLASS_MEASURES, "patient"),
        )
    yield from set_tables.by_fold(section, _primary(section))
    yield score_plots.by_group(section, _primary(section))
    if has_threshold(section.cases):
        yield score_plots.roc_curves(section)
        yield score_plots.calibration_curves(section)
    else:
        yield from score_plots.confusion_matrices(section)


def pictures(section: Section) -> Iterator[Plot]:
    # Imported here, as each loads its modality's decoders.
    if set(VIEWS) <= set(section.study.manifest):
        from medshift.report.contact_sheet import contact_sheet

        yield contact_sheet(section)
    elif "img_path" in section.study.manifest:
        from medshift.report.topology_plots import topology_plots

        yield from topology_plots(section)


def notes(section: Section) -> Iterator[str]:
    """Why a measure or an interval is blank, or covers fewer classes."""
    if (section.summary["ci_low"] == section.summary["ci_high"])[section.summary["fold"] == POOLED].any():
        yield "An interval of no width means that the cases leave resampling nothing to vary, not certainty."
    classes, cases = classes_of(section.cases), section.cases
    for column, noun in {"fold": "Fold", "center_id": "Center"}.items():
        for name, rows in cases.groupby(column) if column == "fold" or len(section.centers) > 1 else ():
            patients = rows.groupby(LABEL)["patient_id"].nunique()
            if absent := [label for label in classes if label not in patients]:
                effect = (
                    "its AUC is blank and is in no average"
                    if len(patients) == 1
                    else "its measures omit that"
                )
                yield f"{noun} {name} has no case of {some(absent)}, so {effect}."
            if len(lone := patients.index[patients == 1]):
                yield f"{noun} {name} has one patient of {some(lone)}, too few for intervals of its own."


def _primary(section: Section) -> str:
    return lead_measures(section)[0]
