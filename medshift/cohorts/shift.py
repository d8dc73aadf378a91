"""The shift protocol: LoCoCV folds, and controls in which k local patients replace k training patients.

A control has its fold's name and a protocol of its own, so no center's name can be taken for one.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import pandas as pd
from pydantic import BaseModel, ConfigDict, PositiveInt

from medshift.cohorts.draws import for_seed, seeds_in
from medshift.cohorts.manifest import held_out_domains
from medshift.cohorts.pools import pools_of, proportional_counts, shuffled, strata_of, take
from medshift.cohorts.protocols import Share, held_out_folds
from medshift.errors import counted, refuse
from medshift.options import explained

SHIFT = "shift"
CONTROLS = ("shift_control1", "shift_control2")  # only a fold whose test cases are halved has the second
# What every protocol's folds go through, given the cases and the function that draws them.
Finish = Callable[[pd.DataFrame, Callable[[pd.DataFrame], pd.DataFrame]], pd.DataFrame]


def with_controls(protocols: Iterable[str]) -> list[str]:
    """The names that these protocols' rows have in the splits."""
    return [name for protocol in protocols for name in (protocol, *CONTROLS * (protocol == SHIFT))]


def lacks_controls(protocol: str, splits: pd.DataFrame) -> bool:
    """Without any control, `shift` is only the name that a user gave to splits of their own."""
    return protocol == SHIFT and not splits["protocol"].isin(CONTROLS).any()


def first_draw(splits: pd.DataFrame) -> pd.DataFrame:
    """With only the first seed of the shift protocol, whose seeds together would overstate every size."""
    redrawn = splits["protocol"].isin(with_controls([SHIFT]))
    return pd.concat([splits[~redrawn], for_seed(splits[redrawn], seeds_in(splits[redrawn])[0])])


class _Fold(NamedTuple):
    """A held-out fold's cases in each role, and its domain's cases that it does not test."""

    name: str
    train: pd.DataFrame
    val: pd.DataFrame
    test: pd.DataFrame
    spare: pd.DataFrame

    @property
    def most_donors(self) -> int:
        return max(_patients(self.spare), _patients(self.test) // 2)

    @property
    def local_patients(self) -> int:
        return _patients(self.spare) + _patients(self.test)


class Shift(BaseModel):
    """The options of `lococv`, and `k`: by default the most patients that every domain can give."""

    model_config = ConfigDict(extra="forbid")

    by: str = "center_id"
    val_share: Share = 0.15
    seed: int = 0
    balance: bool = True
    min_test: PositiveInt = 10
    k: PositiveInt | None = None

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Shift":
        with explained(f"protocols.{SHIFT}", list(cls.model_fields)):
            return cls.model_validate({key: value for key, value in options.items() if key != "within"})

    def splits(self, cases: pd.DataFrame, seeds: Sequence[int], finish: Finish) -> pd.DataFrame:
        cases = cases.assign(**{self.by: held_out_domains(cases, self.by)})
        # Seed 0 settles k whichever seeds are asked for, so that adding one changes no other's rows.
        drawn = {seed: list(self._folds(cases, seed, finish)) for seed in {0, *seeds}}
        k = self.k or max(_largest_k(drawn[0]), 1)
        tables = []
        for seed in sorted(set(seeds)):
            refuse(f"The {SHIFT} protocol", list(_shortfalls(drawn[seed], k)))
            for fold in drawn[seed]:
                runs = [(fold.train, fold.test), *self._controls(fold, k, self._draw(seed))]
                for protocol, (train, test) in zip(with_controls([SHIFT]), runs, strict=False):
                    tables += [
                        rows[["case_id"]].assign(protocol=protocol, fold=fold.name, role=role, seed=str(seed))
                        for role, rows in {"train": train, "val": fold.val, "test": test}.items()
                    ]
        return pd.concat(tables)

    def _draw(self, seed: int) -> int:
        """Training seeds are under 2^32. Seed 0 draws the folds that `lococv` does."""
        return self.seed + seed * 2**32

    def _folds(self, cases: pd.DataFrame, seed: int, finish: Finish) -> Iterator[_Fold]:
        options = self.model_dump(exclude={"k"})
        drawn = finish(cases, partial(held_out_folds, protocol=SHIFT, draw=self._draw(seed), **options))
        for name, rows in drawn.groupby("fold"):
            train, val, test = (
                cases[cases["case_id"].isin(rows["case_id"][rows["role"] == role])]
                for role in ("train", "val", "test")
            )
            alike = test[[self.by, *rows.filter(["within"])]].iloc[0]
            local = cases[(cases[alike.index] == alike).all(axis=1)]
            yield _Fold(name, train, val, test, local[~local["patient_id"].isin(test["patient_id"])])

    def _controls(self, fold: _Fold, k: int, draw: int) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
        """Each control's training and test cases."""
        pools = pools_of(fold.train, self.by, draw)
        _, staying = take(pools, proportional_counts(pools, k))
        kept = _of(fold.train, [patient for pool in staying.values() for patient in pool])
        sides = [(fold.spare, fold.test)]
        if _patients(fold.spare) < k:
            # Dealt anew for each seed: a half of k patients would otherwise always give the same donors.
            dealt = [patient for stratum in strata_of(fold.test, draw) for patient in stratum]
            first, second = _of(fold.test, dealt[::2]), _of(fold.test, dealt[1::2])
            sides = [(first, second), (second, first)]
        for givers, test in sides:
            yield pd.concat([kept, _of(givers, shuffled(givers, draw)[:k])]), test


def _largest_k(folds: Sequence[_Fold]) -> int:
    return min(min(fold.most_donors, _patients(fold.train)) for fold in folds)


def _shortfalls(folds: Sequence[_Fold], k: int) -> Iterator[str]:
    most = _largest_k(folds)
    lower = f", or --set protocols.{SHIFT}.k={most}" * (most > 0)
    short = [fold for fold in folds if fold.most_donors < k]
    # A center of 2k patients falls short only while a smaller one holds the test size down.
    for fold in [fold for fold in short if fold.local_patients < 2 * k] or short:
        yield (
            f"{fold.name} has {counted(fold.local_patients, 'patient')}, too few for a control with k = {k}: "
            f"it needs {2 * k}. Add cases, leave it untested with --set "
            f"protocols.{SHIFT}.min_test={max(2 * k, fold.local_patients + 1)}{lower}."
        )
    for fold in folds:
        if not short and (size := _patients(fold.train)) < k:
            yield (
                f"fold {fold.name} trains on {counted(size, 'patient')}, and needs {k} for a control to "
                f"replace. Add cases from other centers{lower}."
            )


def _of(cases: pd.DataFrame, patients: Sequence[str]) -> pd.DataFrame:
    return cases[cases["patient_id"].isin(patients)]


def _patients(cases: pd.DataFrame) -> int:
    return cases["patient_id"].nunique()
