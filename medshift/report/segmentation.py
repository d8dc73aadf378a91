"""What the report shows for a segmentation study."""

from collections.abc import Iterator, Sequence

from medshift.errors import some
from medshift.report import cells, mama_mia, plots, tables
from medshift.report.items import Plot, Table
from medshift.report.overlays import overlays
from medshift.report.studies import Section
from medshift.report.tables import Column

interval_method = tables.interval_method
_MISS_RULE = "Where exactly one mask is empty, HD95 is the cohort's largest volume diagonal."


def headline(section: Section) -> Iterator[Table]:
    """The tables that open the section, and that the terminal shows."""
    columns = [
        Column("dice", cells.mean_interval, "Dice [95% CI]"),
        Column("hd95_mm", cells.median, "Median HD95 (mm)"),
        Column("empty_prediction", cells.mean, "Empty"),
    ]
    caption = (
        "Mean Dice, median HD95 and the share of empty predictions. ALL pools the cases. "
        f"{tables.interval_method(section)} {_MISS_RULE}"
    )
    yield Table("results", "Results", caption, tables.by_center_and_arm(section, columns))
    yield from tables.differences(section, lead_measures(section))


def lead_measures(section: Section) -> list[str]:
    return ["dice", "hd95_mm"]


def comparisons(section: Section, others: Sequence[Section]) -> Iterator[Table]:
    for other in others:
        if (section.protocol, other.protocol, section.role) == ("lococv", "random", "test"):
            yield from tables.gap(section, other, "dice")


def details(section: Section) -> Iterator[Table | Plot]:
    yield plots.means_by_center(section, "dice")
    yield from plots.paired_difference(section, "dice")
    yield plots.boxes_by_center(section, "hd95_mm", _MISS_RULE)
    yield plots.distribution(section, "dice")
    yield from _paper_tables(section)


def pictures(section: Section) -> Iterator[Plot]:
    if section.role == "test":
        yield from overlays(section)


def notes(section: Section) -> Iterator[str]:
    cases = section.cases
    if "sensitivity" in cases and len(empty := cases["case_id"][cases["sensitivity"].isna()].unique()):
        yield f"The reference mask of {some(empty)} is empty. An empty prediction scores Dice 1 there."


def _paper_tables(section: Section) -> Iterator[Table]:
    published = mama_mia.published(section)

    def table(name: str, title: str, caption: str, layout: tables.Layout, columns: list[Column]) -> Table:
        shown = layout(section, columns, published)
        cited = bool(published) and shown.iloc[:, 0].str.endswith(", published").any()
        return Table(name, title, caption + (mama_mia.departures(section) if cited else ""), shown)

    yield table(
        "dice_hd95",
        "Dice and HD95 by center",
        "Mean ± SD over cases. Detected HD95 leaves out cases with an empty mask, so read it beside the "
        "empty rate; a cell gives its own n where that is smaller.",
        tables.arms_side_by_side,
        [Column("dice", cells.mean_sd), Column("hd95_detected_mm", cells.mean_sd)],
    )
    yield table(
        "overlap",
        "Overlap and detection by center",
        "Means over cases. Sensitivity is recall. Precision is undefined for an empty prediction.",
        tables.arms_side_by_side,
        [Column(measure, cells.mean) for measure in ("iou", "sensitivity", "precision", "specificity")],
    )
    yield table(
        "overall",
        "All centers pooled",
        f"Mean ± SD (median) over cases. {_MISS_RULE}",
        tables.pooled_by_arm,
        [
            Column(name, cells.mean_sd_median)
            for name in ("dice", "iou", "sensitivity", "precision", "hd95_mm")
        ],
    )
