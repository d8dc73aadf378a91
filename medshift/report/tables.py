"""Tables that suit any task. Each takes the measures to show."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from medshift.cohorts.manifest import POOLED
from medshift.cohorts.shift import first_draw
from medshift.cohorts.splits import ROLES, split_sizes
from medshift.metrics.measures import MEASURES
from medshift.report import cells
from medshift.report.items import Table
from medshift.report.studies import Section
from medshift.yamlfiles import read_yaml

# Another source's figures, by arm, center and measure.
Published = Mapping[tuple[str, str, str], cells.Figures]


class Column(NamedTuple):
    measure: str
    show: Callable[[cells.Figures, str], str]
    label: str = ""

    @property
    def heading(self) -> str:
        return self.label or MEASURES[self.measure].label


Layout = Callable[[Section, Sequence[Column], Published], pd.DataFrame]


def by_center_and_arm(section: Section, columns: Sequence[Column]) -> pd.DataFrame:
    """A row for each center and arm, then the pooled cases, the mean over centers and the worst center."""
    rows = []
    groups = [(center, center, "") for center in [*section.centers, POOLED]]
    if len(section.centers) > 1:
        groups += [("Mean of centers", POOLED, "_center_mean"), ("Worst center", POOLED, "_worst_center")]
    for name, center, suffix in groups:
        for arm in section.scored_arms:
            if not (lead := section.figures(arm, center, columns[0].measure + suffix)):
                continue
            worst = lead["worst_center_id"] if suffix == "_worst_center" else None
            shown = {
                column.heading: column.show(
                    section.figures(arm, worst, column.measure)
                    if worst
                    else section.figures(arm, center, column.measure + suffix),
                    column.measure,
                )
                for column in columns
            }
            label = f"Worst: {worst}" if worst else name
            rows.append({section.center_label: label, "Arm": arm, **shown, "n": str(lead["n"])})
    return pd.DataFrame(rows)


def arms_side_by_side(section: Section, columns: Sequence[Column], published: Published) -> pd.DataFrame:
    """A row for each center and a column for each measure and arm, with any published row beneath ours."""
    rows = []
    for center in [*section.centers, POOLED]:
        sizes = [section.figures(arm, center, columns[0].measure).get("n", 0) for arm in section.scored_arms]
        ours, theirs = {}, {}
        for column in columns:
            for arm, size in zip(section.scored_arms, sizes, strict=True):
                heading, key = f"{column.heading}, {arm}", (arm, center, column.measure)
                ours[heading] = _counted_cell(column, section.figures(*key), size)
                theirs[heading] = column.show(published.get(key, {}), column.measure)
        count = " / ".join(map(str, sizes if len(set(sizes)) > 1 else sizes[:1]))
        rows.append({section.center_label: center, **ours, "n": count})
        if any(theirs.values()):
            size = next(figures["n"] for (_, place, _), figures in published.items() if place == center)
            rows.append({section.center_label: f"{center}, published", **theirs, "n": str(size)})
    return pd.DataFrame(rows)


def pooled_by_arm(section: Section, columns: Sequence[Column], published: Published) -> pd.DataFrame:
    rows = []
    for arm in section.scored_arms:
        size = section.figures(arm, POOLED, columns[0].measure)["n"]
        ours = {c.heading: _counted_cell(c, section.figures(arm, POOLED, c.measure), size) for c in columns}
        rows.append({"Arm": arm, **ours, "n": str(size)})
        if lead := published.get((arm, POOLED, columns[0].measure)):
            theirs = {
                c.heading: c.show(published.get((arm, POOLED, c.measure), {}), c.measure) for c in columns
            }
            rows.append({"Arm": f"{arm}, published", **theirs, "n": str(lead["n"])})
    return pd.DataFrame(rows)


def differences(section: Section, measures: Sequence[str]) -> Iterator[Table]:
    rows = []
    for (arm, baseline), pair in section.differences.groupby(["arm", "baseline"], sort=False):
        figures = pair.set_index(["center_id", "metric"]).to_dict("index")
        for center in [*sorted(set(pair["center_id"]) - {POOLED}), POOLED]:
            row = {"Difference": f"{arm} minus {baseline}", section.center_label: center}
            for measure in measures:
                label = MEASURES[measure].label
                row[label] = cells.mean_interval(figures[center, measure], measure)
                row[f"p, {label}"] = cells.p_value(figures[center, measure]["p_holm"])
            rows.append({**row, "n": str(figures[center, measures[0]]["n"])})
    if rows:
        caption = (
            f"Mean difference on the same cases [95% interval]. {interval_method(section)} "
            "Each p is from a paired t-test, Holm-corrected over its column."
        )
        yield Table("differences", "Paired differences", caption, pd.DataFrame(rows))


def sizes(section: Section) -> Table:
    rows = []
    for study, part in itertools.product(section.studies, [section, *section.controls]):
        splits = first_draw(study.splits)
        if (splits := splits[splits["protocol"] == part.protocol]).empty:
            continue
        centers = splits["case_id"].map(study.manifest.set_index("case_id")[section.domain])
        counts = splits.groupby(["fold", "role", centers.rename("center")])["case_id"].nunique()
        for fold in split_sizes(splits, study.manifest, study.experiment["protocols"]).to_dict("records"):
            row = {"Study": study.name} if len(section.studies) > 1 else {}
            row["Fold"] = part.fold_label(fold["fold"])
            for role, heading in zip(ROLES, ["Training", "Validation", "Test"], strict=True):
                parts = ", ".join(f"{name} {size}" for name, size in counts[fold["fold"], role].items())
                row[heading] = f"{fold[role]} ({parts})"
            rows.append({**row, "Unused": str(fold["unused"])})
    caption = "Cases in each role." + " No patient is on two sides." * ("leaky" not in section.marks)
    caption += " These are the first seed's; each seed draws its own." * bool(section.controls)
    return Table("sizes", "Split sizes", caption, pd.DataFrame(rows))


def runs(section: Section) -> Iterator[Table]:
    rows = [
        {
            "Arm": label,
            "Fold": part.fold_label(run.fold),
            "Seed": str(run.seed),
            "Best epoch": str(record["best_epoch"]),
            "Device": record["device"],
            "Precision": record["precision"],
        }
        for label in section.arms
        for part in [section, *section.controls]
        for run, folder in part.run_folders(label).items()
        if folder.record.exists() and (record := read_yaml(folder.record))["trained"]
    ]
    if rows:
        yield Table("runs", "Runs", "Validation cases alone chose each checkpoint.", pd.DataFrame(rows))


def gap(unseen: Section, mixed: Section, measure: str) -> Iterator[Table]:
    """The pooled result with centers mixed, beside that with the center held out."""
    rows = []
    for arm in [arm for arm in unseen.scored_arms if arm in mixed.scored_arms]:
        held_out, random = (section.figures(arm, POOLED, measure) for section in (unseen, mixed))
        rows.append(
            {
                "Arm": arm,
                "Random split": f"{cells.mean_interval(random, measure)}, n = {random['n']}",
                "Center held out": f"{cells.mean_interval(held_out, measure)}, n = {held_out['n']}",
                "Gap": cells.number(random["value"] - held_out["value"], measure),
            }
        )
    if rows:
        caption = (
            f"Pooled {MEASURES[measure].label} [95% interval]. The two protocols train on different numbers "
            "of cases and test different ones, so the gap is unpaired and is not domain shift alone."
        )
        yield Table("gap", "Random split against held-out center", caption, pd.DataFrame(rows))


def interval_method(section: Section) -> str:
    seeds = set(section.summary["n_seeds"]) - {0}
    if min(seeds) > 1:
        return "Cases are averaged over seeds, and intervals cover both patients and training noise."
    if max(seeds) > 1:
        return "Intervals include training noise only where every run has several seeds."
    return "Intervals resample patients within center. With one seed, they leave out training noise."


def _counted_cell(column: Column, figures: cells.Figures, size: int) -> str:
    """A cell, with its own count if the measure is undefined for some of the row's cases."""
    own = figures.get("n", size)
    return f"{column.show(figures, column.measure)}{f' (n = {own})' * (own != size)}".strip()
