"""Tables for a classification study, whose rows are magnifications, centers and groups of centers."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pandas as pd

from medshift.cohorts.manifest import POOLED
from medshift.metrics.measures import MEASURES
from medshift.report import cells
from medshift.report.items import Table
from medshift.report.studies import Section

# A classifier's specificity needs no more decimals than its other measures.
_SHOWN_LIKE = "auc"


class Group(NamedTuple):
    label: str
    center: str = POOLED
    suffix: str = ""
    exposure: str = POOLED
    magnification: str = POOLED

    def figures(self, section: Section, arm: str, measure: str, level: str = "case") -> dict[str, Any]:
        return section.figures(arm, self.center, measure + self.suffix, **self._scope(level))

    def rows(self, table: pd.DataFrame, measure: str, level: str) -> pd.DataFrame:
        wanted = {"center_id": self.center, "metric": measure + self.suffix, **self._scope(level)}
        present = table.filter(wanted)
        return table[(present == pd.Series(wanted)[present.columns]).all(axis=1)]

    def _scope(self, level: str) -> dict[str, str]:
        return {"level": level, "exposure": self.exposure, "magnification": self.magnification}


def magnifications(cases: pd.DataFrame) -> list[str]:
    """In numeric order."""
    values = set(cases.get("magnification", []))
    return sorted(values, key=lambda value: (len(re.sub(r"\D", "", value)), value))


def single_groups(section: Section) -> list[Group]:
    """Each magnification and each center, or else the whole."""
    cases, groups = (
        section.cases,
        [Group(value, magnification=value) for value in magnifications(section.cases)],
    )
    if len(section.centers) > 1 or not groups:
        states = cases.groupby("center_id")["exposure"].unique() if _has_both_exposures(section) else {}
        for center in sorted(section.centers, key=lambda center: list(states.get(center, []))):
            groups += [Group(center + "".join(f" ({state})" for state in states.get(center, [])), center)]
    return groups


def all_groups(section: Section) -> list[Group]:
    groups = single_groups(section)
    if len(section.centers) == 1:
        return groups + [Group(POOLED)] * (len(groups) > 1)
    for exposure in ["seen", "unseen"] * _has_both_exposures(section) + [POOLED]:
        name = exposure.capitalize()
        if (
            exposure == POOLED
            or section.cases["center_id"][section.cases["exposure"] == exposure].nunique() > 1
        ):
            groups += [Group(f"{name}, average", POOLED, "_center_mean", exposure)]
        groups += [Group(f"{name}, overall", exposure=exposure)]
    return groups


def results(section: Section, measures: Sequence[str], level: str = "case") -> pd.DataFrame:
    rows = []
    for group in all_groups(section):
        for arm in section.scored_arms:
            found = {
                MEASURES[measure].label: group.figures(section, arm, measure, level) for measure in measures
            }
            if size := max(figures.get("n", 0) for figures in found.values()):
                shown = {label: _counted(figures, size) for label, figures in found.items()}
                rows.append({_heading(section): group.label, "Arm": arm, **shown, "n": str(size)})
    for arm in section.scored_arms if len(section.centers) > 1 else ():
        if lead := section.figures(arm, POOLED, f"{measures[0]}_worst_center", level=level):
            worst = Group(f"Worst: {lead['worst_center_id']}", lead["worst_center_id"])
            shown = {
                MEASURES[m].label: _counted(worst.figures(section, arm, m, level), lead["n"])
                for m in measures
            }
            rows.append({_heading(section): worst.label, "Arm": arm, **shown, "n": str(lead["n"])})
    return pd.DataFrame(rows)


def differences(section: Section, measures: Sequence[str], method: str) -> Iterator[Table]:
    rows = []
    for (arm, baseline), pair in section.differences.groupby(["arm", "baseline"], sort=False):
        for group in all_groups(section):
            row, size = {"Difference": f"{arm} minus {baseline}", _heading(section): group.label}, 0
            for measure in measures:
                figures: cells.Figures = next(iter(group.rows(pair, measure, "case").to_dict("records")), {})
                row[MEASURES[measure].label] = cells.mean_interval(figures, _SHOWN_LIKE)
                row[f"p, {MEASURES[measure].label}"] = cells.p_value(figures.get("p_holm"))
                size = max(size, figures.get("n", 0))
            rows += [{**row, "n": str(size)}] * bool(size)
    if rows:
        caption = (
            f"Difference on the same cases [95% interval]. {method} Each p is from the bootstrap's standard "
            "error, Holm-corrected over all of that measure's comparisons."
        )
        yield Table("differences", "Paired differences", caption, pd.DataFrame(rows))


def by_fold(section: Section, measure: str) -> Iterator[Table]:
    rows = Group(POOLED).rows(section.summary, measure, "case")
    rows = rows[rows["fold"] != POOLED]
    if rows["fold"].nunique() > len(single_groups(section)):
        values = rows.pivot(index="fold", columns="arm", values="value")[section.scored_arms]
        shown = values.map(cells.number, measure=_SHOWN_LIKE).assign(
            n=rows.groupby("fold")["n"].max().astype(str)
        )
        shown = shown.rename_axis(index="Fold", columns=None).reset_index()
        yield Table("folds", f"{MEASURES[measure].label} by fold", "Each fold's own model and cases.", shown)


def leakage(honest: Section, leaky: Section, measure: str) -> Iterator[Table]:
    rows = []
    for group in single_groups(leaky):
        for arm in leaky.scored_arms:
            sides = [group.figures(section, arm, measure) for section in (honest, leaky)]
            if all(side.get("n") for side in sides):
                by_patient, by_image = (f"{cells.mean_interval(s, _SHOWN_LIKE)}, n = {s['n']}" for s in sides)
                gap = cells.number(sides[1]["value"] - sides[0]["value"], _SHOWN_LIKE)
                names = {_heading(leaky): group.label, "Arm": arm}
                rows.append({**names, "By patient": by_patient, "By image (leaky)": by_image, "Gap": gap})
    if rows:
        caption = (
            f"{MEASURES[measure].label} [95% interval]. Split by image, a model meets its test patients in "
            "training. The gap is between different splits, so it is not paired."
        )
        yield Table(f"against_{leaky.protocol}", "By patient against by image", caption, pd.DataFrame(rows))


def _has_both_exposures(section: Section) -> bool:
    return len(set(section.cases.get("exposure", []))) > 1


def _heading(section: Section) -> str:
    if "magnification" in section.cases:
        return "Magnification" if len(section.centers) == 1 else "Group"
    return section.center_label


def _counted(figures: cells.Figures, size: int) -> str:
    """A cell, with its own count if the measure is undefined for some of the row's cases."""
    own = figures.get("n") or size
    return cells.mean_interval(figures, _SHOWN_LIKE) + f" (n = {own})" * (own != size)
