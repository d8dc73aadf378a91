"""Facts about a cohort and its splits that a reader of the results must know."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from medshift.cohorts.controls import Pairs
from medshift.cohorts.groups import joined_notes
from medshift.cohorts.labels import LABEL
from medshift.cohorts.left_out import left_out_notes
from medshift.cohorts.manifest import Cohort, held_out_domains, is_marked
from medshift.cohorts.protocols import LEAKY
from medshift.cohorts.shift import SHIFT, Shift, first_draw, lacks_controls, with_controls
from medshift.cohorts.splits import Protocols, held_out_column
from medshift.errors import counted, some


def cohort_notes(cohort: Cohort, splits: pd.DataFrame, protocols: Protocols) -> Iterator[str]:
    manifest = cohort.manifest
    yield from left_out_notes(cohort.left_out)
    yield from joined_notes(manifest)
    yield from shared_id_notes(manifest)
    if is_marked(manifest, "patient_unknown"):
        yield (
            "LEAKY: these images do not say which patient or slide they are from. One is almost surely on "
            "several sides, and that cannot be checked."
        )
    if "label_source" in manifest:
        for center, source in manifest.groupby(["center_id", "label_source"]).groups:
            if source not in ("", "pathology"):
                yield f"Source of {center}'s labels: {source}."
    if "source_center_id" in manifest:
        moved = manifest[manifest["source_center_id"] != manifest["center_id"]]
        for (source, center), cases in moved.groupby(["source_center_id", "center_id"]):
            yield f"{source} ({counted(len(cases), 'case')}) is merged into {center}."
    for protocol, options in protocols.items():
        used = splits[splits["protocol"].isin(with_controls([protocol]))]
        roles = first_draw(used).query("protocol == @protocol")
        if unused := len(manifest) - used["case_id"].nunique():
            yield f"The {protocol} splits leave {counted(unused, 'case')} of {len(manifest)} unused."
        if not lacks_controls(protocol, used) and (by := held_out_column(protocol, options)):
            domains = manifest.assign(**{by: held_out_domains(manifest, by)})
            yield from _held_out_notes(domains, roles, by, _fewest_for_control(protocol, options))
        if len(used) > (used["protocol"] == protocol).sum():
            yield (
                f"In each control, k = {Pairs(used, manifest).k} local patients replace as many training "
                "patients. Where a fold has two, each takes them from one half of its test patients and "
                "scores the other half."
            )
        if protocol in LEAKY:
            yield f"LEAKY: {protocol} splits by image, so patients are on several sides."
        if within := options.get("within"):
            yield from _unsplit_notes(manifest, roles, within)
        if protocol == "seen_unseen":
            yield from _unseen_notes(manifest, roles, options.get("unseen", ()))
        if LABEL in manifest:
            yield from _class_notes(manifest, roles)


def shared_id_notes(manifest: pd.DataFrame) -> Iterator[str]:
    centers = manifest.groupby("patient_id")["center_id"].nunique()
    if len(shared := centers.index[centers > 1]):
        yield (
            f"{counted(len(shared), 'patient ID')} ({some(shared, 3)}) in several centers: each is "
            "taken for one patient, who stays on one side. If centers number their own, prefix their IDs."
        )


def _class_notes(manifest: pd.DataFrame, roles: pd.DataFrame) -> Iterator[str]:
    rows = roles.merge(manifest[["case_id", "patient_id", LABEL]])
    patients = rows.groupby(["fold", LABEL, "role"])["patient_id"].nunique().unstack(fill_value=0)
    faults = {
        "is in no training case of {}, so cannot be predicted there": patients["train"] == 0,
        "has under two validation patients in {}, few to choose a checkpoint by": patients["val"] < 2,
    }
    for fault, found in faults.items():
        for label, folds in found[found].reset_index().groupby(LABEL)["fold"]:
            yield f"The class {label} {fault.format(some(folds, 5))}."


def _unsplit_notes(manifest: pd.DataFrame, roles: pd.DataFrame, within: str) -> Iterator[str]:
    for value, cases in manifest.groupby(within):
        if not cases["case_id"].isin(roles["case_id"]).any():
            size = f"{counted(len(cases), 'case')}, {counted(cases['patient_id'].nunique(), 'patient')}"
            yield f"{value} ({size}) has too few patients to split, and has no results."


def _unseen_notes(manifest: pd.DataFrame, roles: pd.DataFrame, unseen: Sequence[str]) -> Iterator[str]:
    centers = manifest["center_id"].str.casefold()
    if absent := [name for name in unseen if name.casefold() not in set(centers)]:
        yield f"Named as unseen, but absent from this cohort: {some(absent)}."
    tested = manifest["case_id"].isin(roles["case_id"][roles["role"] == "test"])
    held_out = tested.groupby(centers).transform("all")
    for center in sorted(set(manifest["center_id"]) - set(manifest["center_id"][tested])):
        yield f"{center} has no test case, and so no result."
    for center in sorted(
        set(manifest["center_id"][held_out & ~centers.isin([n.casefold() for n in unseen])])
    ):
        yield f"{center} has only test cases, so it counts as unseen."
    if not held_out.any():
        yield "No center is unseen, so these results say nothing about a new hospital."
    parents = held_out_domains(manifest, "center_id")
    for center, parent in parents[held_out].groupby(manifest["center_id"]).first().items():
        if seen := sorted(set(manifest["center_id"][~held_out & (parents == parent)])):
            yield f"{center} is unseen, but is the same source as {some(seen)}, not a new hospital."


def _fewest_for_control(protocol: str, options: Mapping[str, Any]) -> int:
    """The patients that a domain needs for a shift penalty of its own, or 0 if the protocol gives none."""
    if protocol != SHIFT:
        return 0
    shift = Shift.of(options)
    return max(shift.min_test, 2 * (shift.k or 1))


def _held_out_notes(manifest: pd.DataFrame, roles: pd.DataFrame, by: str, fewest: int) -> Iterator[str]:
    cases = manifest.set_index("case_id")
    tested = roles["role"] == "test"
    held_out = set(cases[by][roles["case_id"][tested]])
    for domain, patients in cases.groupby(by)["patient_id"].nunique().items():
        if domain not in held_out:
            yield (
                f"{domain} ({counted(patients, 'patient')}) only trains and validates: it is never tested."
                + f" It needs {fewest} patients for a fold and a control." * (patients < fewest)
            )
    if "site" in cases:
        sites = roles["case_id"].map(cases["site"])
        for fold, in_fold in sites.groupby(roles["fold"]):
            test_sites = in_fold[tested[in_fold.index]]
            shared = test_sites[test_sites.isin(in_fold[~tested[in_fold.index]]) & (test_sites != "")]
            if len(shared):
                yield (
                    f"In fold {fold}, {len(shared)} of {len(test_sites)} test cases come from a site that "
                    f"training or validation also has ({some(sorted(set(shared)), 5)}), so it is not unseen."
                )
