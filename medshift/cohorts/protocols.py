"""Protocols: named functions from a manifest to splits (`fold`, `case_id`, `role`).

Sizes count patients. Patients are ordered by a hash of the seed and their ID, so a split depends on
neither the row order nor any library's random generator.
"""

import hashlib
from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import Annotated

import pandas as pd
from pydantic import Field, PositiveInt

from medshift.cohorts.manifest import ambiguous_spellings
from medshift.errors import InputError, refuse, some

Share = Annotated[float, Field(gt=0, lt=1)]
Pools = dict[str, list[str]]


def lococv(
    manifest: pd.DataFrame,
    by: str = "center_id",
    val_share: Share = 0.15,
    seed: int = 0,
    balance: bool = True,
    min_test: PositiveInt = 10,
) -> pd.DataFrame:
    """Hold out each domain (each value of `by`) in turn, as a fold named after it.

    With `balance`, all folds have the largest train, validation and test sizes that each can supply,
    drawn as evenly as possible from the other domains. A domain under `min_test` patients only trains.
    """
    domains = domain_column(manifest, by)
    patients = {name: set(ids) for name, ids in manifest["patient_id"].groupby(domains)}
    if len(patients) < 2:
        raise InputError(
            f"Leaving one center out needs two or more, and every case has {by} {some(patients)}. "
            "Add another center's cases, or use the random protocol."
        )
    held_out = [name for name, ids in patients.items() if len(ids) >= min_test]
    if not held_out:
        raise InputError(
            f"No {by} has the {min_test} patients needed to be held out; the largest has "
            f"{max(map(len, patients.values()))}. Add cases, or --set protocols.lococv.min_test=N."
        )
    sources = {
        name: _pools(manifest[~manifest["patient_id"].isin(patients[name])], by, seed) for name in held_out
    }
    available = {name: sum(map(len, pools.values())) for name, pools in sources.items()}
    if starved := [name for name, count in available.items() if count < 2]:
        raise InputError(
            f"Holding out {some(starved)} leaves under 2 patients to train and validate on. "
            "Add cases from other centers, and check that patient IDs are not reused across centers."
        )
    test_size = min(len(patients[name]) for name in held_out) if balance else None
    folds = []
    for name, pools in sources.items():
        size = min(available.values()) if balance else available[name]
        train, _ = _take(pools, _even_counts(pools, size))
        val, train = _take(train, _proportional_counts(train, min(_share_of(size, val_share), size - 1)))
        # From the far end: tuning on other folds' validation cases then sees as few of these as it can.
        test = {name: _shuffled(patients[name], seed)[::-1][:test_size]}
        folds += [
            _assign(manifest, name, train=train, val=val),
            _assign(manifest[domains == name], name, test=test),
        ]
    return pd.concat(folds)


def random(
    manifest: pd.DataFrame,
    by: str = "center_id",
    val_share: Share = 0.1375,
    test_share: Share = 0.1375,
    seed: int = 0,
    sizes: tuple[PositiveInt, PositiveInt, PositiveInt] | None = None,
) -> pd.DataFrame:
    """One fold, `mixed`, with every value of `by` in each role in proportion to its size.

    `sizes` (train, validation, test) replaces the shares and leaves any other patients unused.
    """
    pools = _pools(manifest, by, seed)
    total = sum(map(len, pools.values()))
    n_val, n_test = _share_of(total, val_share), _share_of(total, test_share)
    n_train, n_val, n_test = sizes or (max(total - n_val - n_test, 1), n_val, n_test)
    if n_train + n_val + n_test > total:
        cure = "Use shares instead: --set protocols.random.sizes=null" if sizes else "Add cases"
        raise InputError(f"{total} patients cannot be split {n_train}/{n_val}/{n_test}. {cure}.")
    roles = {}
    for role, size in {"test": n_test, "val": n_val, "train": n_train}.items():
        roles[role], pools = _take(pools, _proportional_counts(pools, size))
    return _assign(manifest, "mixed", **roles)


PROTOCOLS: dict[str, Callable[..., pd.DataFrame]] = {"lococv": lococv, "random": random}


def domain_column(manifest: pd.DataFrame, by: str) -> pd.Series:
    if by not in manifest:
        raise InputError(f"The manifest has no column {by} to split by. It has {some(manifest, 30)}.")
    if (blank := manifest[by] == "").any():
        raise InputError(f"{by} is empty for {some(manifest['case_id'][blank])}. Fill it in.")
    refuse("The manifest", ambiguous_spellings(manifest[by]))
    return manifest[by]


def _shuffled(patients: Iterable[str], seed: int) -> list[str]:
    return sorted(patients, key=lambda patient: hashlib.sha256(f"{seed}:{patient}".encode()).digest())


def _pools(cases: pd.DataFrame, by: str, seed: int) -> Pools:
    """Each domain's patients in random order. One seen in several domains is in the first by name."""
    homes = domain_column(cases, by).groupby(cases["patient_id"]).min()
    return {name: _shuffled(group.index, seed) for name, group in homes.groupby(homes)}


def _share_of(total: int, share: float) -> int:
    return max(round(total * share), 1)


def _even_counts(pools: Pools, total: int) -> dict[str, int]:
    """Equal counts, except that what a small pool cannot give falls to the larger ones."""
    counts: dict[str, int] = {}
    for name in sorted(pools, key=lambda name: len(pools[name])):
        counts[name] = min(len(pools[name]), (total - sum(counts.values())) // (len(pools) - len(counts)))
    return counts


def _proportional_counts(pools: Pools, total: int) -> dict[str, int]:
    """Counts in proportion to the pools' sizes, rounded by largest remainder."""
    available = sum(map(len, pools.values()))
    exact = {name: Fraction(total * len(pool), available) for name, pool in pools.items()}
    spare = total - sum(map(int, exact.values()))
    rounded_up = sorted(exact, key=lambda name: -(exact[name] % 1))[:spare]
    return {name: int(count) + (name in rounded_up) for name, count in exact.items()}


def _take(pools: Pools, counts: dict[str, int]) -> tuple[Pools, Pools]:
    """The first patients of each pool, and the rest."""
    taken = {name: pool[: counts[name]] for name, pool in pools.items()}
    return taken, {name: pool[counts[name] :] for name, pool in pools.items()}


def _assign(cases: pd.DataFrame, fold: str, **roles: Pools) -> pd.DataFrame:
    role_of = {patient: role for role, pools in roles.items() for pool in pools.values() for patient in pool}
    rows = {"fold": fold, "case_id": cases["case_id"], "role": cases["patient_id"].map(role_of)}
    return pd.DataFrame(rows).dropna()
