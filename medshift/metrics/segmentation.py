"""Per-case measures of a predicted mask against a reference mask. Undefined is NaN."""

import math
from collections.abc import Sequence

import numpy as np

from medshift.errors import InputError

OVERLAP_MEASURES = ("dice", "iou", "sensitivity", "specificity", "precision", "empty_prediction")
DISTANCE_MEASURES = ("hd95_mm", "hd95_detected_mm")


def segmentation_measures(
    prediction: np.ndarray, reference: np.ndarray, spacing: Sequence[float], miss_mm: float | None = None
) -> dict[str, float]:
    """Every measure of one case. `hd95_detected_mm` is undefined when either mask is empty."""
    distance = hd95(prediction, reference, spacing, miss_mm)
    detected = distance if prediction.any() and reference.any() else math.nan
    return {**overlap_measures(prediction, reference), "hd95_mm": distance, "hd95_detected_mm": detected}


def overlap_measures(prediction: np.ndarray, reference: np.ndarray) -> dict[str, float]:
    """Dice 2TP/(2TP+FP+FN), IoU TP/(TP+FP+FN), sensitivity, specificity, precision, and emptiness.

    Two empty masks have Dice and IoU 1. Any other ratio with nothing to count is undefined.
    """
    prediction, reference = _boolean_pair(prediction, reference)
    predicted, actual = np.count_nonzero(prediction), np.count_nonzero(reference)
    both = np.count_nonzero(prediction & reference)
    either = predicted + actual - both
    return {
        "dice": _ratio(2 * both, predicted + actual, empty=1.0),
        "iou": _ratio(both, either, empty=1.0),
        "sensitivity": _ratio(both, actual),
        "specificity": _ratio(reference.size - either, reference.size - actual),
        "precision": _ratio(both, predicted),
        "empty_prediction": float(predicted == 0),
    }


def hd95(
    prediction: np.ndarray, reference: np.ndarray, spacing: Sequence[float], miss_mm: float | None = None
) -> float:
    """The larger of the two directed 95th-percentile distances between edge voxels, as in MONAI.

    Args:
        prediction: A boolean array, 2D or 3D.
        reference: A boolean array of the same shape.
        spacing: Millimetres between voxels along each axis, in the arrays' order.
        miss_mm: The result when exactly one mask is empty; by default the volume's diagonal. Two empty
            masks give 0.
    """
    from medshift.imaging.intensity import percentiles  # both load numba, which a report does not need
    from medshift.metrics.surfaces import distances, surface

    prediction, reference = _boolean_pair(prediction, reference)
    if not 1 <= reference.ndim <= 3:
        raise InputError(f"Masks must have up to 3 axes, not the shape {reference.shape}. Pass one case.")
    steps = np.asarray(spacing, dtype=float)
    if steps.shape != (reference.ndim,) or not (steps > 0).all():
        raise InputError(f"spacing must be {reference.ndim} positive numbers, not {spacing}.")
    first, second = surface(prediction, steps), surface(reference, steps)
    if first and second:
        return max(percentiles(distances(*pair), [95])[0] for pair in ((first, second), (second, first)))
    if first or second:
        return float(np.linalg.norm(steps * reference.shape)) if miss_mm is None else miss_mm
    return 0.0


def _boolean_pair(prediction: np.ndarray, reference: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    prediction, reference = np.asarray(prediction), np.asarray(reference)
    if prediction.shape != reference.shape:
        raise InputError(f"The masks have different shapes, {prediction.shape} and {reference.shape}.")
    if prediction.dtype != bool or reference.dtype != bool:
        raise InputError(
            f"Masks must be boolean, not {prediction.dtype} and {reference.dtype}. Pass `mask > 0`."
        )
    return prediction, reference


def _ratio(part: np.integer, whole: np.integer, empty: float = math.nan) -> float:
    return float(part / whole) if whole else empty
