"""Whether the controls in a splits table match their folds. Only then is their difference a shift penalty."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import pandas as pd

from medshift.cohorts.draws import for_seed, seeds_in
from medshift.cohorts.groups import groups
from medshift.cohorts.manifest import held_out_domains
from medshift.cohorts.shift import CONTROLS, SHIFT, lacks_controls, with_controls
from medshift.errors import counted, some

Roles = defaultdict[str, set[str]]  # one run's cases, by role


class Pairs:
    """Each shift fold beside its controls, for the seeds that the table names and those that will run."""

    def __init__(self, splits: pd.DataFrame, manifest: pd.DataFrame, seeds: Iterable[int] = ()) -> None:
        rows = splits[
            splits["protocol"].isin([] if lacks_controls(SHIFT, splits) else with_controls([SHIFT]))
        ]
        self._manifest = manifest
        self._patient = dict(zip(manifest["case_id"], groups(manifest), strict=True))
        self._runs: dict[tuple[str, str], dict[str, Roles]] = {}
        for seed in sorted({*seeds_in(rows), *map(str, seeds)} - {""}, key=int) or [""]:
            self._runs |= {(fold, seed): {} for fold in rows["fold"].unique()}
            for (fold, protocol, role), ids in for_seed(rows, seed).groupby(["fold", "protocol", "role"]):
                self._runs[fold, seed].setdefault(protocol, defaultdict(set))[role] = set(ids["case_id"])

    @property
    def k(self) -> int:
        """How many local patients a control trains on. It is one number if there are no problems."""
        return min(self._by_donor_count())

    @property
    def redrawn(self) -> bool:
        """Whether every seed of a fold has a first control with training cases of its own."""
        draws = {(fold, frozenset(runs[CONTROLS[0]]["train"])) for (fold, _), runs in self._runs.items()}
        return len(draws) == len(self._runs)

    def problems(self, by: str | None = None) -> list[str]:
        """With `by`, the donors must also come from the domain that is tested."""
        domains = {}
        if by:
            domains = dict(zip(self._manifest["case_id"], held_out_domains(self._manifest, by), strict=True))
        found = []
        tests: dict[str, set[frozenset[str]]] = defaultdict(set)
        for (fold, seed), runs in self._runs.items():
            found += [f"{_name(fold, seed)}: {problem}" for problem in self._mismatches(runs, domains)]
            tests[fold] |= {frozenset(runs[SHIFT]["test"])} if SHIFT in runs else set()
        if moving := [fold for fold, sets in tests.items() if len(sets) > 1]:
            found.append(f"{SHIFT} fold {some(moving)} tests other cases in other seeds. Keep them fixed.")
        if len(counts := self._by_donor_count()) > 1:
            listed = "; ".join(f"{k} in {some(names, 2)}" for k, names in sorted(counts.items()))
            found.append(f"controls differ in k, their number of local patients ({listed}). Give all one k.")
        return found

    def _mismatches(self, runs: dict[str, Roles], domains: dict[str, str]) -> Iterator[str]:
        controls = {name: runs[name] for name in CONTROLS if name in runs}
        if absent := [name for name in (SHIFT, CONTROLS[0]) if name not in runs]:
            yield (
                f"it has no {' or '.join(absent)} rows. `medshift split --protocol {SHIFT} --seeds N...` "
                "writes them."
            )
            return
        fold = runs[SHIFT]
        scored = [case for control in controls.values() for case in control["test"]]
        if sorted(scored) != sorted(fold["test"]):
            odd = (set(scored) ^ fold["test"]) or {case for case in scored if scored.count(case) > 1}
            yield f"its controls must score each of its test cases once, and no other. Correct {_few(odd)}."
        size = len(self._patients(fold["train"]))
        local = {domains.get(case) for case in fold["test"]}
        for name, control in controls.items():
            if odd := control["val"] ^ fold["val"]:
                yield f"{name} must have the fold's validation cases. Correct {_few(odd)}."
            if len(trained := self._patients(control["train"])) != size:
                yield (
                    f"{name} trains on {counted(len(trained), 'patient')} and the fold on {size}. "
                    "Make them equal."
                )
            if odd := {case for case in fold["train"] - control["train"] if self._patient[case] in trained}:
                yield f"{name} keeps only some of a training patient's cases. Add {_few(odd)}."
            if not (donated := control["train"] - fold["train"]):
                yield f"{name} trains on no local patient. Replace some training patients with local ones."
            if odd := {case for case in donated if domains.get(case) not in local}:
                yield f"{name} adds {_few(odd)}, which the tested center does not have. Add only local cases."

    def _by_donor_count(self) -> dict[int, list[str]]:
        counts = defaultdict(list)
        for (fold, seed), runs in self._runs.items():
            for name in [name for name in CONTROLS if name in runs and SHIFT in runs]:
                donors = self._patients(runs[name]["train"] - runs[SHIFT]["train"])
                counts[len(donors)].append(_name(fold, seed, name))
        return counts

    def _patients(self, cases: set[str]) -> set[str]:
        return {self._patient[case] for case in cases}


def inherited_centers(manifest: pd.DataFrame, control: pd.Series, fold: pd.Series) -> pd.Series:
    """`center_id`, with each donor in the center of a patient whom it replaces. The roles are by row.

    As a center of their own, k donors would fill a far larger share of balanced batches than of the patients.
    """
    patients, centers = groups(manifest), manifest["center_id"]
    given, replaced = (control == "train") & (fold != "train"), (fold == "train") & (control != "train")
    places = centers[replaced].groupby(patients).first()
    return centers.mask(given, patients.map(dict(zip(sorted(set(patients[given])), places, strict=False))))


def _name(fold: str, seed: str, protocol: str = SHIFT) -> str:
    return f"{protocol} fold {fold}" + f", seed {seed}" * bool(seed)


def _few(cases: set[str]) -> str:
    return some(sorted(cases), 5)
