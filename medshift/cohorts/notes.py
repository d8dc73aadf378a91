"""Facts about a cohort and its splits that a reader of the results must know."""

from collections.abc import Iterator

import pandas as pd

from medshift.cohorts.splits import Protocols, held_out_column
from medshift.errors import counted, some


def cohort_notes(manifest: pd.DataFrame, splits: pd.DataFrame, protocols: Protocols) -> Iterator[str]:
    if "source_center_id" in manifest:
        moved = manifest[manifest["source_center_id"] != manifest["center_id"]]
        for (source, center), cases in moved.groupby(["source_center_id", "center_id"]):
            yield f"{source} ({counted(len(cases), 'case')}) is merged into {center}."
    for protocol, options in protocols.items():
        roles = splits[splits["protocol"] == protocol]
        if unused := len(manifest) - roles["case_id"].nunique():
            yield f"The {protocol} splits leave {counted(unused, 'case')} of {len(manifest)} unused."
        if by := held_out_column(protocol, options):
            yield from _held_out_notes(manifest, roles, by)


def _held_out_notes(manifest: pd.DataFrame, roles: pd.DataFrame, by: str) -> Iterator[str]:
    cases = manifest.set_index("case_id")
    tested = roles["role"] == "test"
    held_out = set(cases[by][roles["case_id"][tested]])
    for domain, patients in cases.groupby(by)["patient_id"].nunique().items():
        if domain not in held_out:
            yield f"{domain} ({counted(patients, 'patient')}) only trains and validates: it is never tested."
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
