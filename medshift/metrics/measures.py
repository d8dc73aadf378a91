"""What each measure in a results table means."""

from collections.abc import Iterable
from typing import NamedTuple


class Measure(NamedTuple):
    label: str
    higher_is_better: bool = True
    decimals: int = 3


MEASURES = {
    "dice": Measure("Dice"),
    "hd95_mm": Measure("HD95 (mm)", higher_is_better=False, decimals=1),
    "hd95_detected_mm": Measure("HD95, detected (mm)", higher_is_better=False, decimals=1),
    "iou": Measure("IoU"),
    "sensitivity": Measure("Sensitivity"),
    "specificity": Measure("Specificity", decimals=5),
    "precision": Measure("Precision"),
    "empty_prediction": Measure("Empty rate", higher_is_better=False),
    "auc": Measure("AUC"),
    "tpr": Measure("TPR"),
    "tnr": Measure("TNR"),
    "acc": Measure("ACC"),
    "tpr_oracle": Measure("TPR, oracle"),
    "tnr_oracle": Measure("TNR, oracle"),
    "acc_oracle": Measure("ACC, oracle"),
    "balanced_accuracy": Measure("Balanced accuracy"),
    "accuracy": Measure("Accuracy"),
}


def higher_is_better(measure: str) -> bool:
    return measure not in MEASURES or MEASURES[measure].higher_is_better


def measures_in(columns: Iterable[str]) -> list[str]:
    present = set(columns)
    return [name for name in MEASURES if name in present]
