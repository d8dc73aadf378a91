"""Saved studies, regrouped into sections whose results can be compared."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from medshift.cohorts.manifest import POOLED, held_out_domains
from medshift.cohorts.shift import CONTROLS, SHIFT, lacks_controls
from medshift.cohorts.splits import held_out_column, result_marks
from medshift.layout import RunFolder, RunId
from medshift.metrics.grouping import RUN_COLUMNS
from medshift.metrics.penalty import shift_penalty
from medshift.metrics.set_summary import GROUPINGS
from medshift.metrics.summary import paired_differences, summarise
from medshift.report.saved import Study

_WHOLE = {"level": "case", **dict.fromkeys(GROUPINGS, POOLED)}


@dataclass
class Section:
    """One protocol on one cohort, with each arm's label mapped to its study and its name there."""

    name: str
    protocol: str
    role: str
    arms: dict[str, tuple[Study, str]]

    @property
    def study(self) -> Study:
        return next(iter(self.arms.values()))[0]

    @property
    def studies(self) -> list[Study]:
        return list(dict.fromkeys(study for study, _ in self.arms.values()))

    @property
    def synthetic(self) -> bool:
        return self.study.description["synthetic"]

    @property
    def marks(self) -> list[str]:
        return result_marks(self.study.manifest, self.protocol)

    @property
    def caveats(self) -> list[str]:
        """What must be said wherever one of the section's results appears."""
        said = {
            "Synthetic data": self.synthetic,
            "Leaky split": "leaky" in self.marks,
            "Validation cases, not test cases": self.role == "val",
            "Unfinished study": bool(self.missing_runs),
        }
        return [caveat for caveat, applies in said.items() if applies]

    @cached_property
    def missing_runs(self) -> list[RunId]:
        done = runs_in(self.saved_cases(self.role))
        planned = [
            run._replace(protocol=self.name, arm=label)
            for label, (study, arm) in self.arms.items()
            for run in study.runs
            if (run.protocol, run.arm) == (self.protocol, arm)
        ]
        return [run for run in planned if run not in done] + [
            run for control in self.controls for run in control.missing_runs
        ]

    @cached_property
    def controls(self) -> list["Section"]:
        """The shift protocol's controls. They enter `penalties`, and none of the other figures."""
        planned = {run.protocol for study in self.studies for run in study.runs if self.protocol == SHIFT}
        prefix = self.name.removesuffix(SHIFT)
        return [Section(prefix + name, name, self.role, self.arms) for name in CONTROLS if name in planned]

    @cached_property
    def penalties(self) -> pd.DataFrame:
        """Each arm's shift penalty, by the values of the column that its study holds out."""
        tables = []
        if self.controls and self.role == "test":
            parts = [part.saved_cases(self.role) for part in [self, *self.controls]]
            for label, rows in pd.concat([part for part in parts if len(part)]).groupby("arm", sort=False):
                study = self.arms[label][0]
                domains = held_out_domains(
                    study.manifest.set_index("case_id", drop=False), study.shift_column
                )
                rows = rows.assign(center_id=rows["case_id"].map(domains))
                found = shift_penalty(
                    rows[rows["protocol"] == self.name], rows[rows["protocol"] != self.name]
                )
                names = {"protocol": self.name, "arm": label, "k": study.pairs.k, "by": study.shift_column}
                tables += [found.assign(**names)[[*names, *found]]] * bool(len(found))
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()

    @cached_property
    def kind(self) -> str:
        """The protocol, or nothing if a user's own splits only share its name."""
        return "" if any(lacks_controls(self.protocol, s.splits) for s in self.studies) else self.protocol

    def fold_label(self, fold: str) -> str:
        return f"{fold} ({self.protocol})" if self.protocol in CONTROLS else fold

    @cached_property
    def domain(self) -> str:
        """The manifest column that results are shown by: the one held out, if there is one."""
        columns = {held_out_column(self.kind, s.experiment["protocols"][self.protocol]) for s in self.studies}
        return (columns.pop() if len(columns) == 1 else None) or "center_id"

    def saved_cases(self, role: str) -> pd.DataFrame:
        tables = []
        for label, (study, arm) in self.arms.items():
            cases = study.cases[role]
            rows = cases[(cases["protocol"] == self.protocol) & (cases["arm"] == arm)]
            tables += [rows.assign(protocol=self.name, arm=label)] * bool(len(rows))
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=RUN_COLUMNS)

    @cached_property
    def cases(self) -> pd.DataFrame:
        """The reported cases, with `domain` in the place of `center_id`."""
        cases = self.saved_cases(self.role)
        if self.domain == "center_id":
            return cases
        return cases.assign(
            center_id=cases["case_id"].map(self.study.manifest.set_index("case_id")[self.domain])
        )

    @cached_property
    def summary(self) -> pd.DataFrame:
        return summarise(self.cases)

    @cached_property
    def differences(self) -> pd.DataFrame:
        return paired_differences(self.cases)

    @property
    def scored_arms(self) -> list[str]:
        return list(self.cases["arm"].unique())

    @property
    def centers(self) -> list[str]:
        return sorted(set(self.cases["center_id"]))

    @property
    def center_label(self) -> str:
        noun = "center" if self.domain == "center_id" else self.domain
        held_out = self.role == "test" and held_out_column(self.kind, {})
        return f"Held-out {noun}" if held_out else noun.capitalize()

    def figures(self, arm: str, center: str, metric: str, **scope: str) -> dict[str, Any]:
        """One row of the summary, pooled over folds. It is empty if the arm has no such cases."""
        return self._pooled.get((arm, center, metric, *(_WHOLE | scope).values()), {})

    def run_folders(self, label: str) -> dict[RunId, RunFolder]:
        study, arm = self.arms[label]
        return {
            run: study.folder.run(run)
            for run in study.runs
            if (run.protocol, run.arm) == (self.protocol, arm)
        }

    @cached_property
    def _pooled(self) -> dict[tuple[str, ...], dict[str, Any]]:
        rows = self.summary[self.summary["fold"] == POOLED]
        rows = rows.assign(**{column: whole for column, whole in _WHOLE.items() if column not in rows})
        return rows.set_index(["arm", "center_id", "metric", *_WHOLE]).to_dict("index")


def runs_in(cases: pd.DataFrame) -> set[RunId]:
    return {RunId(*run) for run in cases[RUN_COLUMNS].drop_duplicates().itertuples(index=False)}


def sections_of(studies: Sequence[Study], role: str) -> list[Section]:
    """Studies of one cohort share a section for each protocol. A name gains its study's only in a clash."""
    groups: dict[tuple[str, str], list[tuple[Study, str]]] = {}
    for study in studies:
        for protocol, arm in dict.fromkeys((run.protocol, run.arm) for run in study.runs):
            if protocol not in CONTROLS:
                groups.setdefault((protocol, study.description["cohort"]), []).append((study, arm))
    protocols = Counter(protocol for protocol, _ in groups)
    sections = []
    for (protocol, _), members in groups.items():
        arms = Counter(arm for _, arm in members)
        labelled = {arm if arms[arm] == 1 else f"{study.name}: {arm}": (study, arm) for study, arm in members}
        name = protocol if protocols[protocol] == 1 else f"{members[0][0].name}: {protocol}"
        sections.append(Section(name, protocol, role, labelled))
    return sections
