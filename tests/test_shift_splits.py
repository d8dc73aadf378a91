"""The shift protocol's splits, and the checks on a user's."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from medshift.cohorts.controls import Pairs
from medshift.cohorts.groups import JOINED
from medshift.cohorts.manifest import checked_cohort
from medshift.cohorts.notes import cohort_notes
from medshift.cohorts.splits import fold_roles, make_splits, split_sizes
from medshift.errors import InputError
from tests.helpers import cohort

SIZES = {"A": 16, "B": 24, "C": 20}
SEEDS = [0, 1, 2]


def shift(manifest, seeds=SEEDS, **options):
    return make_splits(manifest, {"shift": options}, seeds)


def patients(splits, manifest):
    """Each run's patients, by fold, seed, protocol and role."""
    rows = splits.merge(manifest)
    return dict(rows.groupby(["fold", "seed", "protocol", "role"])["patient_id"].agg(frozenset))


@settings(max_examples=12)
@given(
    sizes=st.lists(st.integers(4, 14), min_size=2, max_size=3),
    balance=st.booleans(),
    labels=st.randoms(use_true_random=False),
    seed=st.integers(0, 99),
)
def test_a_control_differs_from_its_fold_only_by_k_local_patients(sizes, balance, labels, seed):
    manifest = cohort(dict(zip("ABC", sizes, strict=False)), cases_each=2)
    manifest["label"] = [labels.choice(["benign", "benign", "malignant"]) for _ in manifest.index]
    splits = shift(manifest, [0], min_test=4, balance=balance, seed=seed)
    found = patients(splits, manifest)
    k = min(min(sizes) // 2, *(len(found[fold, "0", "shift", "train"]) for fold in splits["fold"].unique()))
    for fold, size in zip("ABC", sizes, strict=False):
        train, val, test = (found[fold, "0", "shift", role] for role in ("train", "val", "test"))
        names = set(splits["protocol"][splits["fold"] == fold]) - {"shift"}
        assert len(names) == (1 if size - len(test) >= k else 2)
        assert sorted(p for name in names for p in found[fold, "0", name, "test"]) == sorted(test)
        for name in names:
            trained = found[fold, "0", name, "train"]
            donors = {patient for patient in trained if patient.startswith(fold)}
            assert len(trained) == len(train) and len(donors) == k and trained - donors <= train
            assert found[fold, "0", name, "val"] == val
            assert not donors & found[fold, "0", name, "test"]
            assert donors <= test if len(names) == 2 else not donors & test
    assert (splits.merge(manifest).groupby(["protocol", "fold", "role", "patient_id"]).size() == 2).all()
    assert Pairs(splits, manifest).problems("center_id") == []


def test_seeds_redraw_training_cases_and_donors_and_the_first_is_lococv():
    manifest = cohort({"A": 16, "B": 40, "C": 20})
    splits = shift(manifest)
    found = patients(splits, manifest)
    for fold in SIZES:
        assert len({found[fold, str(seed), "shift", "test"] for seed in SEEDS}) == 1
        assert len({found[fold, str(seed), "shift", "train"] for seed in SEEDS}) == 3
        trained = [found[fold, str(seed), "shift_control1", "train"] for seed in SEEDS]
        assert len({frozenset(p for p in ids if p.startswith(fold)) for ids in trained}) == 3
        plain = fold_roles(make_splits(manifest, {"lococv": {}}), "lococv", fold, 0)
        assert fold_roles(splits, "shift", fold, 0).equals(plain)
    alone = shift(manifest.iloc[::-1], [2])
    assert alone.equals(splits[splits["seed"] == "2"].reset_index(drop=True))
    assert set(split_sizes(splits, manifest, {})["train"]) == {31}


def test_halves_hold_each_class_evenly():
    manifest = cohort({"A": 12, "B": 12}).assign(label=(["malignant"] * 2 + ["benign"] * 10) * 2)
    rows = shift(manifest).merge(manifest).query("protocol != 'shift' and role == 'test'")
    assert (
        rows.query("label == 'malignant'").groupby(["protocol", "fold", "seed"]).size().tolist() == [1] * 12
    )


def test_another_column_within_magnifications_and_joined_patients():
    manifest = cohort({"A": 24}, cases_each=2).assign(
        maker=["GE"] * 24 + ["Philips"] * 24, zoom=["40X", "100X"] * 24
    )
    manifest[JOINED] = manifest["patient_id"].map({"A1": "A0"}).fillna("")
    splits = shift(manifest, by="maker", within="zoom")
    rows = splits.merge(manifest)
    assert (rows["fold"].str.split("-").str[0] == rows["zoom"]).all()
    local = rows[(rows["fold"].str.split("-").str[1] == rows["maker"]) & (rows["role"] == "train")]
    donors = local.replace({"patient_id": {"A1": "A0"}}).groupby(["protocol", "fold", "seed"])["patient_id"]
    assert donors.nunique().tolist() == [5] * 24  # half of GE's 11
    twins = rows[rows["patient_id"].isin(["A0", "A1"])].groupby(["protocol", "fold", "seed"])
    assert (twins["role"].nunique() == 1).all() and (twins.size() == 2).all()


@pytest.mark.parametrize(
    ("sizes", "options", "message"),
    [
        (SIZES, {"k": 9}, r"1 problem:\s+- A has 16 patients, .* k = 9: it needs 18\..*shift.k=8"),
        ({"A": 1, "B": 9, "C": 9}, {"min_test": 1}, r"A has 1 patient, .* it needs 2\."),
        ({"A": 30, "B": 4}, {"k": 5}, r"fold A trains on 3 patients, and needs 5"),
        ({"A": 4, "B": 4}, {}, "protocols.shift.min_test"),
        (SIZES, {"k": 0}, "k: Input should be greater than 0"),
        (SIZES, {"donors": 3}, "donors is not a known key"),
    ],
)
def test_what_cannot_give_a_control_is_named(sizes, options, message):
    with pytest.raises(InputError, match=message):
        shift(cohort(sizes), **options)


def test_a_center_that_is_left_untested_is_named_with_the_size_it_needs():
    cases = checked_cohort(cohort({**SIZES, "D": 5}), "a manifest")
    notes = " ".join(cohort_notes(cases, shift(cases.manifest), {"shift": {}}))
    assert "D (5 patients) only trains" in notes and "needs 10 patients" in notes and "k = 8 " in notes


def edited(drop=None, add=None):
    """Splits with one row of fold B and seed 1 dropped, or added from the cases that its run leaves out."""
    manifest = cohort({**SIZES, "B": 30, "D": 40})
    splits = shift(manifest)
    run = splits.merge(manifest).query("fold == 'B' and seed == '1'")
    for query in drop or ():
        splits = splits.drop(run.query(query).index[0])
    for protocol, role, center in add or ():
        free = manifest[~manifest["case_id"].isin(run["case_id"]) & (manifest["center_id"] == center)]
        splits.loc[splits.index.max() + 1] = [protocol, "B", free["case_id"].iloc[0], role, "1"]
    return Pairs(splits, manifest)


CONTROL = "protocol == 'shift_control1' and role == "
FOREIGN, DONOR = f"{CONTROL}'train' and center_id != 'B'", f"{CONTROL}'train' and center_id == 'B'"


@pytest.mark.parametrize(
    ("drop", "add", "message"),
    [
        ([FOREIGN], [], "seed 1: shift_control1 trains on 55 patients and the fold on 56"),
        ([f"{CONTROL}'val'"], [], "must have the fold's validation cases"),
        ([f"{CONTROL}'test'"], [], "must score each of its test cases once"),
        ([], [("shift_control1", "test", "B")], "must score each of its test cases once"),
        ([FOREIGN], [("shift_control1", "train", "B")], "9 in shift_control1 fold B, seed 1"),
        ([DONOR], [("shift_control1", "train", "D")], "which the tested center does not have"),
        ([], [("shift", "test", "B"), ("shift_control1", "test", "B")], "tests other cases in other seeds"),
    ],
)
def test_an_edit_that_unmatches_a_control_is_its_one_problem(drop, add, message):
    [problem] = edited(drop, add).problems("center_id")
    assert message in problem


def test_a_matched_edit_passes_and_a_missing_seed_or_control_does_not():
    assert edited([DONOR], [("shift_control1", "train", "B")]).problems("center_id") == []
    splits = shift(manifest := cohort(SIZES), [0])
    assert "seed 4: it has no shift or" in Pairs(splits, manifest, [0, 4]).problems()[0]
    assert (
        "no shift_control1 rows"
        in Pairs(splits.query("protocol != 'shift_control1'"), manifest).problems()[0]
    )
    fixed = Pairs(splits.drop(columns="seed"), manifest, [0, 4])
    assert fixed.problems() == [] and not fixed.redrawn
