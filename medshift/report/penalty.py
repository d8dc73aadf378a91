"""The shift penalty as the report states it: a sentence, a figure and a table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from medshift.cohorts.manifest import POOLED
from medshift.errors import some
from medshift.metrics.measures import MEASURES
from medshift.metrics.scores import is_classification
from medshift.report import cells, plots
from medshift.report.items import Plot, Table
from medshift.report.studies import Section

_SIGN = "Positive means that the unseen center is worse off."


@dataclass
class Penalty:
    """A section's penalties in some measures, of which the first leads."""

    section: Section
    measures: Sequence[str]

    def sentence(self) -> str:
        lead, clauses = self.measures[0], []
        for arm, k in self._k.items():
            shown = {
                center: cells.mean_interval(figures, lead) or "undefined"
                for center in self._centers
                if (figures := self._figures(arm, center, lead))
            }
            overall = shown.pop(POOLED)
            local = ", ".join(f"{center} {value}" for center, value in shown.items())
            clauses.append(f"{overall} overall for {arm} with k = {k} ({local})")
        caveats = ", ".join(self.section.caveats).capitalize()
        opening = f"{caveats}: the" if caveats else "The"
        return (
            f"{opening} shift penalty in {MEASURES[lead].label}, what a model "
            "gains at an unseen center when k of its training patients are replaced by local ones, is "
            f"{', and '.join(clauses)}; the 95% intervals {self._noise}."
        )

    def plot(self) -> Plot:
        lead = self.measures[0]
        label = f"Shift penalty in {MEASURES[lead].label}"
        counts = self._rows[self._rows["metric"] == lead].groupby("center_id")["n"].max()
        figure, axes = plots.center_axes(dict(counts[self._centers]), self.section.center_label, label)
        axes.axhline(0, color="0.3", linewidth=0.8)
        for arm, colour, positions in plots.arm_slots(list(self._k), len(self._centers), self.section):
            for center, position in zip(self._centers, positions, strict=True):
                plots.draw_mean(axes, position, self._figures(arm, center, lead), colour)
        plots.legend(figure, self.section, list(self._k), [f"{arm}, k = {k}" for arm, k in self._k.items()])
        return Plot("penalty", label, f"{_SIGN} The 95% intervals {self._noise}.", figure)

    def table(self) -> Table:
        lead, rows = self.measures[0], []
        groups = [(center, center, "") for center in self._centers]
        for name, center, suffix in groups + [("Mean of centers", POOLED, "_center_mean")] * (
            len(groups) > 2
        ):
            for arm, k in self._k.items():
                if not (first := self._figures(arm, center, lead + suffix)):
                    continue
                row = {self.section.center_label: name, "Arm": arm, "k": str(k)}
                for side, column in {"held out": "held_out", "control": "control"}.items():
                    row[f"{MEASURES[lead].label}, {side}"] = cells.number(first[column], lead)
                for measure in self.measures:
                    figures = self._figures(arm, center, measure + suffix)
                    row[f"Penalty, {MEASURES[measure].label}"] = cells.mean_interval(figures, measure)
                rows.append({**row, "n": str(first["n"]), "Seeds": str(first["n_seeds"])})
        caption = (
            "A control has its fold's training size, validation cases and test cases, with k training "
            f"patients replaced by local ones. {_SIGN} The 95% intervals {self._noise}."
        )
        if "auc" in self.measures:
            caption += " Where two controls each score half of a center, both AUCs are means over the halves."
        return Table("penalty", "Shift penalty", caption, pd.DataFrame(rows))

    def notes(self) -> Iterator[str]:
        rows = self._rows[self._rows["metric"] == self.measures[0]]
        if len(blank := rows["center_id"][rows["ci_low"].isna() & (rows["center_id"] != POOLED)].unique()):
            classes = " of each class" * is_classification(self.section.cases)
            yield f"The penalty of {some(blank)} has no interval, which needs two test patients{classes}."
        if rows["n_seeds"].max() > 1 and not all(self.section.arms[arm][0].pairs.redrawn for arm in self._k):
            yield "Some seeds share their training cases and donors, so the penalty's intervals run narrow."

    @property
    def _rows(self) -> pd.DataFrame:
        return self.section.penalties

    @cached_property
    def _k(self) -> dict[str, int]:
        return dict(zip(self._rows["arm"], self._rows["k"], strict=True))

    @cached_property
    def _centers(self) -> list[str]:
        return [*sorted(set(self._rows["center_id"]) - {POOLED}), POOLED]

    @property
    def _noise(self) -> str:
        seeds = self._rows["n_seeds"][self._rows["n"] > 0]
        if is_classification(self.section.cases):
            return "resample patients and leave out training noise"
        if seeds.max() == 1:
            return "rest on one seed, so they leave out training noise"
        if seeds.min() == 1:
            return "leave out training noise wherever a center has only one seed"
        return "cover both patients and training noise"

    def _figures(self, arm: str, center: str, metric: str) -> dict[str, Any]:
        return self._by_place.get((arm, center, metric), {})

    @cached_property
    def _by_place(self) -> dict[tuple[str, ...], dict[str, Any]]:
        return self._rows.set_index(["arm", "center_id", "metric"]).to_dict("index")


def why_absent(section: Section) -> Iterator[str]:
    if section.controls and section.penalties.empty:
        yield "There is no shift penalty yet: it needs a fold and its controls to be tested with one seed."
