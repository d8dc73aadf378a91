import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from medshift.cohorts.manifest import checked_cohort
from medshift.cohorts.notes import cohort_notes
from medshift.cohorts.splits import fold_roles, make_splits, read_splits
from medshift.errors import InputError
from tests.helpers import cohort

SIZES = st.dictionaries(st.sampled_from("ABCDE"), st.integers(10, 40), min_size=2)
LOCOCV = {"lococv": {}}


def counts(splits, manifest, column="center_id"):
    return splits.merge(manifest).groupby(["fold", "role", column]).size()


@given(SIZES, st.integers(1, 3), st.integers(0, 99), st.sampled_from(["lococv", "random"]))
def test_splits_ignore_row_order_and_keep_patients_whole(sizes, cases_each, seed, protocol):
    manifest = cohort(sizes, cases_each)
    manifest.loc[len(manifest) - 1, "patient_id"] = manifest["patient_id"][0]  # seen at two centers
    protocols = {protocol: {"seed": seed}}
    splits = make_splits(manifest, protocols)
    assert splits.equals(make_splits(manifest.sample(frac=1, random_state=seed), protocols))
    assert splits.merge(manifest).groupby(["fold", "patient_id"])["role"].nunique().max() == 1


@given(SIZES, st.integers(1, 2))
def test_lococv_folds_are_equal_as_large_as_possible_and_unseen(sizes, cases_each):
    manifest = cohort(sizes, cases_each)
    rows = make_splits(manifest, LOCOCV).merge(manifest)
    assert ((rows["center_id"] == rows["fold"]) == (rows["role"] == "test")).all()
    patients = rows.groupby(["fold", "role"])["patient_id"].nunique().unstack().drop_duplicates()
    assert len(patients) == 1
    assert patients["test"].item() == min(sizes.values())
    assert (patients["train"] + patients["val"]).item() == sum(sizes.values()) - max(sizes.values())


def test_sources_are_drawn_evenly_and_validation_avoids_other_folds_test_cases():
    manifest = cohort({"A": 291, "B": 1151, "C": 64})
    splits = make_splits(manifest, LOCOCV)
    drawn = counts(splits[splits["role"] != "test"], manifest).groupby(["fold", "center_id"]).sum()
    assert drawn.tolist() == [291, 64, 291, 64, 177, 178]
    validated, tested = (set(splits["case_id"][splits["role"] == role]) for role in ("val", "test"))
    assert {case[0] for case in validated & tested} == {"C"}  # all of whose cases are tested


def test_the_seed_changes_the_split():
    first, second = (make_splits(cohort({"A": 30, "B": 30}), {"random": {"seed": seed}}) for seed in (0, 1))
    assert not first.equals(second)


def test_default_random_shares_leave_no_case_unused():
    splits = make_splits(cohort({"A": 300, "B": 100}), {"random": {}})
    assert splits["role"].value_counts().to_dict() == {"train": 290, "val": 55, "test": 55}


def test_a_small_center_only_trains_and_is_named():
    manifest, protocols = cohort({"A": 20, "B": 12, "C": 6}), {"lococv": {"balance": False}}
    splits = make_splits(manifest, protocols)
    assert splits.groupby("fold").size().to_dict() == {"A": 38, "B": 38}
    assert list(cohort_notes(checked_cohort(manifest, "cohort"), splits, protocols)) == [
        "C (6 patients) only trains and validates: it is never tested."
    ]


@pytest.mark.parametrize(
    ("sizes", "protocols", "message"),
    [
        ({"A": 30}, LOCOCV, "needs two or more"),
        ({"A": 5, "B": 5}, LOCOCV, "min_test"),
        ({"A": 30, "B": 1}, LOCOCV, "leaves under 2 patients"),
        ({"A": 30, "B": 30}, {"lococv": {"by": "scanner"}}, "no column scanner"),
        ({"A": 30, "B": 30}, {"lococv": {"val_shar": 0.2}}, "val_shar is not a known key"),
        ({"A": 30, "B": 30}, {"lococv": {"val_share": 15}}, "less than 1"),
        ({"A": 30, "B": 30}, {"random": {"sizes": [50, 10, 10]}}, "60 patients cannot be split 50/10/10"),
        ({"A": 30, "B": 30}, {"tenfold": {}}, "no protocol tenfold"),
    ],
)
def test_impossible_splits_are_explained(sizes, protocols, message):
    with pytest.raises(InputError, match=message):
        make_splits(cohort(sizes), protocols)


def own_splits(tmp_path, rows, header="case_id,role"):
    lines = [f"protocol,fold,{header}", *(f"lococv,B,{row}" for row in rows.split())]
    (tmp_path / "splits.csv").write_text("\n".join(lines))
    return read_splits(tmp_path / "splits.csv", cohort({"A": 3, "B": 2}, cases_each=2), LOCOCV)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("A0_0,train A0_1,val B0_0,test", "patient A0 is on two sides"),
        ("A0_0,train A0_0,train A1_0,val B0_0,test", "case A0_0 is listed more than once"),
        ("B1_0,train A1_0,val B0_0,test", "tests center_id B, yet trains or validates on .* B1_0"),
        ("A0_0,train B0_0,test", "no case has the role val"),
        ("A0_0,train A9_0,val B0_0,test", r"unknown case_id 'A9_0' \(row 3\)"),
        ("A0_0,train A1_0,dev B0_0,test", "unknown role 'dev'"),
    ],
)
def test_a_users_splits_pass_the_same_checks(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        own_splits(tmp_path, rows)


def test_training_cases_may_differ_by_seed(tmp_path):
    splits = own_splits(tmp_path, "A0_0,Train,0 A2_0,train,1 A1_0,val, B0_0,TEST,", "case_id,role,seed")
    expected = pd.Series({"A1_0": "val", "A2_0": "train", "B0_0": "test"})
    assert fold_roles(splits, None, None, seed=1).to_dict() == expected.to_dict()
    with pytest.raises(InputError, match="no train cases for seed 2"):
        fold_roles(splits, "lococv", "B", seed=2)
    with pytest.raises(InputError, match="no fold C"):
        fold_roles(splits, "lococv", "C", seed=0)
