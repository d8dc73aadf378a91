"""Drawing patients from each domain, stratified by class.

Patients are ordered by a hash of the seed and their ID, so a split depends on neither the row order nor
any library's random generator.
"""

import hashlib
import math
from collections import defaultdict
from fractions import Fraction

import pandas as pd

from medshift.cohorts.labels import LABEL
from medshift.cohorts.manifest import domain_column

Pools = dict[str, list[str]]


def strata_of(cases: pd.DataFrame, seed: int) -> list[list[str]]:
    """The patients in random order, in one list for each combination of `label` and `stratum`."""
    kinds: dict[str, set[tuple[str, ...]]] = defaultdict(set)
    for patient, *kind in cases.filter(["patient_id", LABEL, "stratum"]).to_numpy().tolist():
        kinds[patient].add(tuple(cell.lower() for cell in kind))
    strata = defaultdict(list)
    for patient in sorted(kinds, key=lambda patient: _hash(patient, seed)):
        strata[tuple(sorted(kinds[patient]))].append(patient)
    return [strata[kind] for kind in sorted(strata)]


def shuffled(cases: pd.DataFrame, seed: int) -> list[str]:
    """The patients in a random order in which every stretch holds each stratum in proportion."""
    places = {
        patient: ((rank + 0.5) / len(stratum), _hash(patient, seed))
        for stratum in strata_of(cases, seed)
        for rank, patient in enumerate(stratum)
    }
    return sorted(places, key=places.__getitem__)


def by_home(cases: pd.DataFrame, by: str) -> dict[str, pd.DataFrame]:
    """Each domain's cases. A patient seen in several domains is in the first by name."""
    homes = domain_column(cases, by).sort_values().groupby(cases["patient_id"]).transform("first")
    return dict(iter(cases.groupby(homes)))


def pools_of(cases: pd.DataFrame, by: str, seed: int) -> Pools:
    return {name: shuffled(local, seed) for name, local in by_home(cases, by).items()}


def size_of(pools: Pools) -> int:
    return sum(map(len, pools.values()))


def share_of(total: int, share: float) -> int:
    """At least one, with halves rounded up."""
    return max(math.floor(total * Fraction(str(share)) + Fraction(1, 2)), 1)


def even_counts(pools: Pools, total: int) -> dict[str, int]:
    """Equal counts, except that what a small pool cannot give falls to the larger ones."""
    counts: dict[str, int] = {}
    for name in sorted(pools, key=lambda name: len(pools[name])):
        counts[name] = min(len(pools[name]), (total - sum(counts.values())) // (len(pools) - len(counts)))
    return counts


def proportional_counts(pools: Pools, total: int) -> dict[str, int]:
    """Counts in proportion to the pools' sizes, rounded by largest remainder."""
    exact = {name: Fraction(total * len(pool), size_of(pools)) for name, pool in pools.items()}
    spare = total - sum(map(int, exact.values()))
    rounded_up = sorted(exact, key=lambda name: -(exact[name] % 1))[:spare]
    return {name: int(count) + (name in rounded_up) for name, count in exact.items()}


def take(pools: Pools, counts: dict[str, int]) -> tuple[Pools, Pools]:
    """The first patients of each pool, and the rest."""
    taken = {name: pool[: counts[name]] for name, pool in pools.items()}
    return taken, {name: pool[counts[name] :] for name, pool in pools.items()}


def assign(cases: pd.DataFrame, fold: str, **roles: Pools) -> pd.DataFrame:
    role_of = {patient: role for role, pools in roles.items() for pool in pools.values() for patient in pool}
    rows = {"fold": fold, "case_id": cases["case_id"], "role": cases["patient_id"].map(role_of)}
    return pd.DataFrame(rows).dropna()


def _hash(patient: str, seed: int) -> bytes:
    return hashlib.sha256(f"{seed}:{patient}".encode()).digest()
