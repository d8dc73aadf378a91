"""Protocols: named functions from a manifest to splits (`fold`, `case_id`, `role`). Sizes count patients."""

from collections.abc import Callable
from typing import Annotated

import pandas as pd
from pydantic import Field, PositiveInt

from medshift.cohorts.manifest import domain_column, held_out_domains
from medshift.cohorts.pools import (
    Pools,
    assign,
    by_home,
    even_counts,
    pools_of,
    proportional_counts,
    share_of,
    shuffled,
    size_of,
    strata_of,
    take,
)
from medshift.errors import InputError, some

Share = Annotated[float, Field(gt=0, lt=1)]
ONLY_FOLD = "mixed"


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
    return held_out_folds(manifest, by, val_share, seed, balance, min_test, protocol="lococv", draw=seed)


def held_out_folds(
    manifest: pd.DataFrame,
    by: str,
    val_share: float,
    seed: int,
    balance: bool,
    min_test: int,
    protocol: str,
    draw: int,
) -> pd.DataFrame:
    """`seed` picks the test patients, and `draw` those who train and validate."""
    manifest = manifest.assign(**{by: held_out_domains(manifest, by)})
    local = dict(iter(manifest.groupby(by)))
    patients = {name: set(cases["patient_id"]) for name, cases in local.items()}
    if len(patients) < 2:
        raise InputError(
            f"Leaving one center out needs two or more, and every case has {by} {some(patients)}. "
            "Add another center's cases, or use the random protocol."
        )
    held_out = [name for name, ids in patients.items() if len(ids) >= min_test]
    if not held_out:
        raise InputError(
            f"No {by} has the {min_test} patients needed to be held out; the largest has "
            f"{max(map(len, patients.values()))}. Add cases, or --set protocols.{protocol}.min_test=N."
        )
    sources = {
        name: pools_of(manifest[~manifest["patient_id"].isin(patients[name])], by, draw) for name in held_out
    }
    if starved := [name for name, pools in sources.items() if size_of(pools) < 2]:
        raise InputError(
            f"Holding out {some(starved)} leaves under 2 patients to train and validate on. "
            "Add cases from other centers, and check that patient IDs are not reused across centers."
        )
    test_size = min(len(patients[name]) for name in held_out) if balance else None
    folds = []
    for name, pools in sources.items():
        size = min(map(size_of, sources.values())) if balance else size_of(pools)
        # From the far end: tuning on other folds' validation cases then sees as few of these as it can.
        test = {name: shuffled(local[name], seed)[::-1][:test_size]}
        folds += [
            assign(manifest, name, **_train_and_val(take(pools, even_counts(pools, size))[0], val_share)),
            assign(local[name], name, test=test),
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
    pools = pools_of(manifest, by, seed)
    total = size_of(pools)
    n_val, n_test = share_of(total, val_share), share_of(total, test_share)
    n_train, n_val, n_test = sizes or (max(total - n_val - n_test, 1), n_val, n_test)
    if n_train + n_val + n_test > total:
        cure = "Use shares instead: --set protocols.random.sizes=null" if sizes else "Add cases"
        raise InputError(f"{total} patients cannot be split {n_train}/{n_val}/{n_test}. {cure}.")
    roles = {}
    for role, size in {"test": n_test, "val": n_val, "train": n_train}.items():
        roles[role], pools = take(pools, proportional_counts(pools, size))
    return assign(manifest, ONLY_FOLD, **roles)


def seen_unseen(
    manifest: pd.DataFrame,
    unseen: tuple[str, ...] = (),
    test_share: Share = 0.2,
    val_share: Share = 0.15,
    seed: int = 0,
) -> pd.DataFrame:
    """One fold, `mixed`, that tests all of the `unseen` centers and a share of each other one.

    A center with an `official_split` keeps it: one test case sends its patient to test.
    """
    official = manifest.get("official_split", pd.Series("", manifest.index)).str.lower()
    if len(odd := manifest["case_id"][~official.isin(["", "train", "test"])]):
        raise InputError(f"official_split is not train, test or empty for {some(odd)}. Correct it.")
    centers = domain_column(manifest, "center_id")
    held_out = centers.str.casefold().isin([name.casefold() for name in unseen])
    tested = manifest["patient_id"].isin(manifest["patient_id"][held_out | (official == "test")])
    pools, decided = pools_of(manifest[~tested], "center_id", seed), set(centers[official != ""])
    counts = {name: 0 if name in decided else share_of(len(pool), test_share) for name, pool in pools.items()}
    test, rest = take(pools, counts)
    if not pools:
        raise InputError(
            f"Every case is a test case, as its center ({some(centers.unique())}) is unseen or its "
            "official_split says so. Add cases to train on, or --set protocols.seen_unseen.unseen=[]."
        )
    roles = _train_and_val(rest, val_share)
    return assign(manifest, ONLY_FOLD, **roles, test={**test, "": list(manifest["patient_id"][tested])})


def kfold(
    manifest: pd.DataFrame,
    k: Annotated[int, Field(ge=2)] = 5,
    by: str = "center_id",
    val_share: Share = 0.15,
    seed: int = 0,
) -> pd.DataFrame:
    """Folds `fold1` to `fold<k>`, which test each patient once. Each class is dealt evenly over them."""
    strata = [stratum for cases in by_home(manifest, by).values() for stratum in strata_of(cases, seed)]
    patients = [patient for stratum in strata for patient in stratum]
    if len(patients) < k:
        raise InputError(f"{len(patients)} patients cannot fill {k} folds. Add cases, or lower k.")
    folds = []
    for number in range(k):
        test = patients[number::k]
        # Each fold shuffles anew, or the same few patients would validate in all of them.
        rest = pools_of(manifest[~manifest["patient_id"].isin(test)], by, seed * k + number)
        folds += [assign(manifest, f"fold{number + 1}", **_train_and_val(rest, val_share), test={"": test})]
    return pd.concat(folds)


def _train_and_val(pools: Pools, val_share: float) -> dict[str, Pools]:
    if (size := size_of(pools)) < 2:
        raise InputError("Under 2 patients are left to train and validate on. Add cases.")
    val, train = take(pools, proportional_counts(pools, min(share_of(size, val_share), size - 1)))
    return {"train": train, "val": val}


# These are given each case as a patient of its own, so a real patient lands on several sides.
LEAKY: dict[str, Callable[..., pd.DataFrame]] = {"by_image": seen_unseen, "kfold_by_image": kfold}
PROTOCOLS = {protocol.__name__: protocol for protocol in (lococv, random, seen_unseen, kfold)} | LEAKY
