"""The splits table: making it, reading a user's, and the checks that both must pass."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from medshift.cohorts.draws import for_seed, seeds_in
from medshift.cohorts.groups import groups
from medshift.cohorts.labels import LABEL
from medshift.cohorts.manifest import (
    POOLED,
    ambiguous_spellings,
    domain_column,
    held_out_domains,
    is_marked,
    is_synthetic,
)
from medshift.cohorts.protocols import LEAKY, ONLY_FOLD, PROTOCOLS
from medshift.cohorts.shift import CONTROLS, SHIFT, Shift, first_draw, lacks_controls, with_controls
from medshift.errors import InputError, refuse, some
from medshift.options import call_with_options, choose
from medshift.tables import read_table

COLUMNS = ["protocol", "fold", "case_id", "role"]
ROLES = ["train", "val", "test"]
_HOLDING_OUT = ("lococv", SHIFT)
Protocols = Mapping[str, Mapping[str, Any]]


def make_splits(manifest: pd.DataFrame, protocols: Protocols, seeds: Sequence[int] = (0,)) -> pd.DataFrame:
    """The splits of each named protocol, given its options. Only `shift` differs by training seed."""
    tables = [_split(manifest, name, options, seeds) for name, options in protocols.items()]
    splits = pd.concat(tables).filter([*COLUMNS, "seed"]).fillna("")
    splits = splits.sort_values(list(splits), ignore_index=True)
    refuse("The split", list(_problems(splits, manifest, protocols)))
    return splits


def _slides_as_tiles(splits: pd.DataFrame, manifest: pd.DataFrame) -> pd.DataFrame:
    """A row that names a slide stands for each of its tiles."""
    if "slide_id" not in manifest:
        return splits
    tiles = (
        manifest.groupby("slide_id")["case_id"].agg(list).drop(manifest["case_id"], errors="ignore").to_dict()
    )
    return splits.assign(case_id=[tiles.get(name, name) for name in splits["case_id"]]).explode("case_id")


def read_splits(path: Path, manifest: pd.DataFrame, protocols: Protocols | None = None) -> pd.DataFrame:
    """A checked splits file. With `protocols`, only theirs, and LoCoCV folds must hold out whole domains."""
    splits = read_table(path, COLUMNS).filter([*COLUMNS, "seed"])
    splits = splits.assign(protocol=splits["protocol"].str.lower(), role=splits["role"].str.lower())
    splits = _slides_as_tiles(splits, manifest)
    problems = list(_row_problems(splits, manifest))
    if absent := [name for name in protocols or () if name not in set(splits["protocol"])]:
        problems.append(
            f"it has no rows for the experiment's protocol {some(absent)}, only for "
            f"{some(splits['protocol'].unique())}. Change its protocol column, or the experiment's protocols."
        )
    refuse(path, problems)
    refuse(path, list(_problems(splits.reset_index(drop=True), manifest, protocols or {})))
    if protocols:
        splits = splits[splits["protocol"].isin(with_controls(protocols))]
    return splits.sort_values(list(splits), ignore_index=True)


def fold_roles(splits: pd.DataFrame, protocol: str | None, fold: str | None, seed: int) -> pd.Series:
    """The role of each case in one run, by `case_id`. A protocol or fold with no rival may be None."""
    for column, name in {"protocol": protocol, "fold": fold}.items():
        groups = dict(iter(splits.groupby(column)))
        if name is None and len(groups) != 1:
            raise InputError(f"The splits hold the {column}s {some(groups)}. Choose one with `{column}`.")
        splits = splits if name is None else choose(groups, name, column)
    roles = for_seed(splits, str(seed)).set_index("case_id")["role"]
    if absent := [role for role in ROLES if role not in set(roles)]:
        raise InputError(f"The splits have no {some(absent)} cases for seed {seed} of fold {fold}. Add them.")
    return roles


def split_sizes(splits: pd.DataFrame, manifest: pd.DataFrame, protocols: Protocols) -> pd.DataFrame:
    """The number of cases in each role of each fold, and of those that it could use but does not."""
    splits = first_draw(splits)
    sizes = splits.groupby(["protocol", "fold", "role"])["case_id"].nunique().unstack("role")[ROLES]
    used = splits.groupby(["protocol", "fold"])["case_id"].nunique()
    usable = pd.Series(len(manifest), used.index)
    for (protocol, fold), ids in splits.groupby(["protocol", "fold"])["case_id"]:
        if (
            within := protocols.get(SHIFT if protocol in CONTROLS else protocol, {}).get("within")
        ) in manifest:
            usable[protocol, fold] = (
                manifest[within].isin(manifest[within][manifest["case_id"].isin(ids)]).sum()
            )
    return sizes.assign(unused=usable - used).rename_axis(columns=None).reset_index()


def held_out_column(protocol: str, options: Mapping[str, Any]) -> str | None:
    """The manifest column whose values the protocol's folds hold out, if they hold any out."""
    return options.get("by", "center_id") if protocol in _HOLDING_OUT else None


def result_marks(manifest: pd.DataFrame, protocol: str | None) -> list[str]:
    """What every result must be labelled. Leaky means that one patient can be on two sides."""
    leaky = protocol in LEAKY or is_marked(manifest, "patient_unknown")
    return ["synthetic"] * is_synthetic(manifest) + ["leaky"] * leaky


def _kept_together(manifest: pd.DataFrame, protocol: str) -> pd.DataFrame:
    """The manifest with, as `patient_id`, whatever the protocol must keep on one side."""
    return manifest.assign(patient_id=manifest["case_id"] if protocol in LEAKY else groups(manifest))


def _split(
    manifest: pd.DataFrame, name: str, options: Mapping[str, Any], seeds: Sequence[int]
) -> pd.DataFrame:
    choose(dict.fromkeys([*PROTOCOLS, SHIFT]), name, "protocol")
    own_options, subject = dict(options), f"protocols.{name}"
    cases, within = _kept_together(manifest, name), own_options.pop("within", None)
    if within is not None:
        if within not in cases:
            raise InputError(f"The manifest has no column {within}. Add it, or --set {subject}.within=null.")
        cases = cases.assign(within=domain_column(cases, str(within)))
    finish = partial(_finished_folds, name=name, within=within)
    if name == SHIFT:
        return Shift.of(options).splits(cases, seeds, finish)
    draw = partial(call_with_options, PROTOCOLS[name], options=own_options, subject=subject)
    return finish(cases, draw).assign(protocol=name)


def _finished_folds(
    cases: pd.DataFrame, draw: Callable[[pd.DataFrame], pd.DataFrame], name: str, within: str | None
) -> pd.DataFrame:
    """With the option `within`, each value of that column has folds of its own, if it can fill them.

    Patients are split once, so that one value's validation patients are never another's test patients.
    """
    if within is None:
        return _validating_two_classes(draw(cases), cases)
    rows = draw(cases.assign(stratum=cases["within"] + "/" + cases.get("stratum", "")))
    rows = _validating_two_classes(rows, cases).merge(cases.filter(["case_id", "within", LABEL]))
    rows["fold"] = (rows["within"] + "-" + rows["fold"]).mask(rows["fold"] == ONLY_FOLD, rows["within"])
    tested = rows[rows["fold"].isin(rows["fold"][rows["role"] == "test"])]
    starved = [fold["within"].iloc[0] for _, fold in tested.groupby("fold") if not _can_train(fold)]
    if (kept := tested[~tested["within"].isin(starved)]).empty:
        raise InputError(
            f"No {within} has enough patients to train and validate on two classes, and test. Add cases, or "
            f"pool them with --set protocols.{name}.within=null."
        )
    return kept


def _validating_two_classes(rows: pd.DataFrame, cases: pd.DataFrame) -> pd.DataFrame:
    """One class cannot choose a checkpoint, so validation takes a spare training patient of another."""
    if LABEL not in cases:
        return rows
    rows = rows.merge(cases[["case_id", "patient_id"]].assign(label=cases[LABEL].str.lower()))
    for _, fold in rows.groupby("fold"):
        val, train = (fold[fold["role"] == role] for role in ("val", "train"))
        spare = train[train.groupby(LABEL)["patient_id"].transform("nunique") > 1]
        spare = spare["patient_id"][~spare[LABEL].isin(val[LABEL])]
        if val[LABEL].nunique() == 1 and len(spare):
            rows.loc[fold.index[fold["patient_id"] == spare.min()], "role"] = "val"
    return rows[["fold", "case_id", "role"]]


def _can_train(fold: pd.DataFrame) -> bool:
    classes = (
        fold[LABEL].str.lower().groupby(fold["role"]).nunique().drop("test").min() if LABEL in fold else 2
    )
    return set(fold["role"]) == set(ROLES) and classes > 1


def _row_problems(splits: pd.DataFrame, manifest: pd.DataFrame) -> Iterator[str]:
    if splits.empty:
        yield "it has no rows. Add one for each case of each fold."
    allowed = {
        "protocol": (splits["protocol"] != "", "Name the protocol"),
        "fold": (splits["fold"] != "", "Name the fold"),
        "case_id": (splits["case_id"].isin(manifest["case_id"]), "Use an ID from the manifest"),
        "role": (splits["role"].isin(ROLES), "Use train, val or test"),
    }
    if "seed" in splits:
        allowed["seed"] = (splits["seed"].str.fullmatch(r"|0|[1-9]\d*"), "Use a whole number or nothing")
    for column, (valid, cure) in allowed.items():
        if not valid.all():
            cells = (f"'{cell}' (row {row})" for row, cell in splits[column][~valid].items())
            yield f"unknown {column} {some(cells)}. {cure}."
    yield from ambiguous_spellings(splits["fold"])


def _problems(splits: pd.DataFrame, manifest: pd.DataFrame, protocols: Protocols) -> Iterator[str]:
    if (splits["fold"] == POOLED).any():
        yield f"the fold name {POOLED} is reserved for pooled results. Rename it."
    for (protocol, fold), rows in splits.groupby(["protocol", "fold"]):
        by = held_out_column(protocol, protocols[protocol]) if protocol in protocols else None
        if lacks_controls(protocol, splits):
            by = None
        elif protocol in _HOLDING_OUT and not by:
            by = _column_named_by(
                fold, manifest[manifest["case_id"].isin(rows["case_id"][rows["role"] == "test"])], manifest
            )
        cases = _kept_together(manifest, protocol)[["case_id", "patient_id"]]
        cases = cases.assign(domain=held_out_domains(manifest, by) if by else "")
        for seed in seeds_in(rows):
            name = f"{protocol} fold {fold}" + (f", seed {seed}" if seed else "")
            for problem in _fold_problems(for_seed(rows, seed).merge(cases), cases, by):
                yield f"{name}: {problem}"


def _column_named_by(fold: str, tested: pd.DataFrame, manifest: pd.DataFrame) -> str | None:
    """What a LoCoCV fold holds out, where no experiment says: the narrowest column with its name."""
    named = [
        column for column in manifest if (tested[column] == fold).all() and (manifest[column] != "").all()
    ]
    return min(named, key=lambda column: (manifest[column] == fold).sum(), default=None)


def _fold_problems(rows: pd.DataFrame, cases: pd.DataFrame, by: str | None) -> Iterator[str]:
    if absent := [role for role in ROLES if role not in set(rows["role"])]:
        yield f"no case has the role {some(absent)}. A fold needs train, val and test cases."
    if len(repeated := rows["case_id"][rows["case_id"].duplicated()].unique()):
        yield f"case {some(repeated)} is listed more than once. Give each case one role."
    sides = rows.groupby("patient_id")["role"].nunique()
    if len(torn := sides.index[sides > 1]):
        yield (
            f"patient {some(torn)} is on two sides. Give one role to all of a patient's cases, and to "
            "those with identical pixels."
        )
    if by:
        tested = rows["role"] == "test"
        local_patients = cases["patient_id"][cases["domain"].isin(rows["domain"][tested])]
        if len(leaked := rows["case_id"][~tested & rows["patient_id"].isin(local_patients)]):
            yield (
                f"it tests {by} {some(rows['domain'][tested].unique())}, yet trains or validates on its "
                f"patients' cases {some(leaked)}. Remove them, or check the experiment's merge_centers."
            )
