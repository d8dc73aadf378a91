import math

import nibabel
import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from monai.metrics import compute_dice, compute_hausdorff_distance
from scipy import ndimage
from sklearn import metrics

from medshift.errors import InputError
from medshift.metrics import hd95, segmentation_measures
from tests.helpers import blobs

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
SPACINGS = st.tuples(*[st.floats(0.3, 5)] * 3)


def assert_equals_monai(prediction, reference, spacing):
    pair = [torch.from_numpy(mask.copy())[None, None] for mask in (prediction, reference)]
    distance = compute_hausdorff_distance(*pair, include_background=True, percentile=95, spacing=spacing)
    measures = segmentation_measures(prediction, reference, spacing)
    assert measures["hd95_mm"] == measures["hd95_detected_mm"] == pytest.approx(distance.item(), abs=1e-4)
    assert measures["dice"] == pytest.approx(compute_dice(*pair).item(), abs=1e-4)


@given(st.tuples(*[st.integers(1, 24)] * 3), SPACINGS, st.integers(0, 999))
def test_dice_and_hd95_equal_monai(shape, spacing, seed):
    prediction, reference = blobs(shape, seed, 0.5), np.asfortranarray(blobs(shape, seed + 1))
    assume(prediction.any() and reference.any())
    assert_equals_monai(prediction, reference, spacing)


def test_dice_and_hd95_equal_monai_on_real_masks(samples):
    paths = [*samples.glob("mama_mia/*_mask.nii.gz"), *samples.glob("other_mri/*seg*")]
    assert len(paths) == 5
    for path in paths:
        reference = np.asarray(nibabel.load(path).dataobj) > 0
        prediction = np.roll(ndimage.binary_dilation(reference), 2, axis=1)
        assert_equals_monai(prediction, reference, (2.0, 0.7, 0.8))
        prediction[:8, :40, :40] = True
        assert_equals_monai(prediction, reference, (2.0, 0.7, 0.8))


@given(st.integers(0, 999))
def test_overlap_measures_equal_scikit_learn(seed):
    prediction, reference = blobs((9, 9, 9), seed, 0), blobs((9, 9, 9), seed + 1, 0)
    labels = reference.ravel(), prediction.ravel()
    expected = {
        "dice": metrics.f1_score(*labels),
        "iou": metrics.jaccard_score(*labels),
        "sensitivity": metrics.recall_score(*labels),
        "specificity": metrics.recall_score(*labels, pos_label=False),
        "precision": metrics.precision_score(*labels),
        "empty_prediction": 0,
    }
    measures = segmentation_measures(prediction, reference, (1, 1, 1))
    assert {name: measures[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("predicted", "present", "expected"),
    [
        (0, 1, {"dice": 0, "hd95_mm": 500, "sensitivity": 0, "precision": math.nan, "empty_prediction": 1}),
        (1, 0, {"dice": 0, "hd95_mm": 500, "sensitivity": math.nan, "precision": 0, "empty_prediction": 0}),
        (0, 0, {"dice": 1, "iou": 1, "hd95_mm": 0, "specificity": 1, "empty_prediction": 1}),
    ],
)
def test_empty_masks(predicted, present, expected):
    mask = blobs((9, 9, 9), 0)
    measures = segmentation_measures(mask & bool(predicted), mask & bool(present), (1, 1, 1), miss_mm=500)
    assert {name: measures[name] for name in expected} == pytest.approx(expected, nan_ok=True)
    assert math.isnan(measures["hd95_detected_mm"])


def test_a_miss_costs_the_volumes_diagonal_by_default():
    assert hd95(np.zeros((3, 2, 6), bool), np.ones((3, 2, 6), bool), (1, 2, 2)) == 13


@pytest.mark.parametrize(
    ("prediction", "spacing", "message"),
    [
        (np.full((2, 2, 2), 0.3), (1, 1, 1), "must be boolean"),
        (np.ones((1, 2, 2), bool), (1, 1, 1), "different shapes"),
        (np.ones((2, 2, 2), bool), (1, 1), "3 positive numbers"),
    ],
)
def test_misuse_is_refused(prediction, spacing, message):
    with pytest.raises(InputError, match=message):
        hd95(prediction, np.ones((2, 2, 2), bool), spacing)
