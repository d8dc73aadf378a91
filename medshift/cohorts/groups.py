"""The group that a split keeps together: the patient, joined to others across identical pixels."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import pandas as pd

from medshift.errors import counted, some

JOINED = "same_pixels_as"
# An image that more patients than this share is filler, and says nothing about who they are.
_MOST_PATIENTS = 10


def groups(manifest: pd.DataFrame) -> pd.Series:
    """Each case's group, named after the first of its patients."""
    return _joined(manifest, [])


def identical_cases(
    manifest: pd.DataFrame, columns: Sequence[str], digests: Mapping[str, str]
) -> list[pd.DataFrame]:
    """Each set of cases whose files have one digest. `digests` is by path, and may lack some."""
    uses = manifest.melt(["case_id", "patient_id"], list(columns), value_name="file")
    uses = uses.assign(pixels=uses["file"].map(digests)).dropna().drop_duplicates(["case_id", "pixels"])
    repeated = uses[uses["pixels"].duplicated(keep=False)].sort_values("case_id").groupby("pixels")
    return [cases for _, cases in sorted({tuple(cases["case_id"]): cases for _, cases in repeated}.items())]


def join_identical(manifest: pd.DataFrame, identical: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """The manifest, with `same_pixels_as` naming the group of each patient who is joined to another."""
    joined = _joined(manifest, [list(cases["patient_id"]) for cases in identical if not is_filler(cases)])
    if joined.equals(groups(manifest)):
        return manifest
    return manifest.assign(**{JOINED: joined.where(joined != manifest["patient_id"], "")})


def parted(identical: Sequence[pd.DataFrame], roles: pd.Series) -> list[str]:
    """The sets that these roles, by `case_id`, put on two sides."""
    return [
        f"{some(cases['case_id'])} have identical pixels and different roles. Split with `medshift split`, "
        "which keeps them together."
        for cases in identical
        if roles[cases["case_id"]].nunique() > 1 and not is_filler(cases)
    ]


def is_filler(cases: pd.DataFrame) -> bool:
    return cases["patient_id"].nunique() > _MOST_PATIENTS


def identical_notes(identical: Sequence[pd.DataFrame]) -> Iterator[str]:
    for cases in identical:
        outcome = (
            f"With {counted(cases['patient_id'].nunique(), 'patient')} it is filler, so they are not joined."
            if is_filler(cases)
            else "Splits by patient keep them on one side."
        )
        yield f"Identical pixels: {some(cases['case_id'])} ({some(cases['file'], 2)}). {outcome}"


def joined_notes(manifest: pd.DataFrame) -> Iterator[str]:
    patients = manifest["patient_id"].groupby(groups(manifest)).unique() if JOINED in manifest else []
    if joined := [" = ".join(sorted(ids)) for ids in patients if len(ids) > 1]:
        yield f"Patients with identical pixels are kept on one side of each split by patient: {some(joined)}."


def _joined(manifest: pd.DataFrame, links: Iterable[Sequence[str]]) -> pd.Series:
    listed = manifest.reindex(columns=["patient_id", JOINED], fill_value="")
    members: dict[str, frozenset[str]] = {}
    for link in [*listed[listed[JOINED] != ""].to_numpy().tolist(), *links]:
        group = frozenset(link).union(*(members.get(patient, ()) for patient in link))
        members.update(dict.fromkeys(group, group))
    names = {patient: min(group) for patient, group in members.items()}
    return manifest["patient_id"].map(lambda patient: names.get(patient, patient))
