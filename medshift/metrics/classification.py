"""Measures of a set of classified cases. Undefined is NaN.

Each takes `weights`, cases by draws, and gives one value a draw: a column of ones is the plain measure,
and a column of counts is a bootstrap draw.
"""

from typing import NamedTuple

import numpy as np


class Roc(NamedTuple):
    """The counts of cases at or above each threshold, which falls from infinity through every score."""

    thresholds: np.ndarray
    true_positives: np.ndarray  # thresholds by draws
    false_positives: np.ndarray

    @classmethod
    def of(cls, positive: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None) -> "Roc":
        order = np.argsort(-scores)
        ranked = np.ones((len(order), 1)) if weights is None else weights[order]
        last_of_ties = np.flatnonzero(np.append(scores[order][1:] != scores[order][:-1], True))
        counts = np.zeros((2, len(last_of_ties) + 1, ranked.shape[1]))
        counts[0, 1:] = np.cumsum(ranked * positive[order, None], axis=0)[last_of_ties]
        counts[1, 1:] = np.cumsum(ranked, axis=0)[last_of_ties] - counts[0, 1:]
        return cls(np.append(np.inf, scores[order][last_of_ties]), *counts)

    def auc(self) -> np.ndarray:
        """The chance that a positive outscores a negative, with a tie as a half. One class gives NaN."""
        hits, alarms = self.true_positives, self.false_positives
        area = np.einsum("td,td->d", np.diff(alarms, axis=0), hits[1:] + hits[:-1])
        return ratio(area, 2 * hits[-1] * alarms[-1])

    def youden(self) -> np.ndarray:
        """The position of the highest threshold that maximises TPR + TNR."""
        hits, alarms = self.true_positives, self.false_positives
        return (hits * alarms[-1] - alarms * hits[-1]).argmax(axis=0)  # whole numbers, so ties are exact

    def oracle_rates(self) -> dict[str, np.ndarray]:
        """TPR, TNR and ACC at these cases' own Youden threshold, which one class leaves undefined."""
        best, (_, hits, alarms) = self.youden(), self
        found, false = hits[best, np.arange(len(best))], alarms[best, np.arange(len(best))]
        confusion = np.array([[alarms[-1] - false, false], [hits[-1] - found, found]])
        rates = binary_rates(confusion * (hits[-1] * alarms[-1] > 0))
        return {f"{name}_oracle": rate for name, rate in rates.items()}


def confusion_matrix(
    labels: np.ndarray, predicted: np.ndarray, classes: int, weights: np.ndarray
) -> np.ndarray:
    """Counts by true class, predicted class and draw."""
    in_cell = np.arange(classes**2)[:, None] == labels * classes + predicted
    return (in_cell @ weights).reshape(classes, classes, -1)


def binary_rates(confusion: np.ndarray) -> dict[str, np.ndarray]:
    tnr, tpr = _recalls(confusion)
    return {"tpr": tpr, "tnr": tnr, "acc": ratio(np.trace(confusion), confusion.sum(axis=(0, 1)))}


def class_rates(confusion: np.ndarray) -> dict[str, np.ndarray]:
    """Balanced accuracy, accuracy, sensitivity and specificity. A class with no true case is omitted.

    With two classes the last two are those of the second; with more, means over each against the rest.
    """
    recalls, actual, total = _recalls(confusion), confusion.sum(axis=1), confusion.sum(axis=(0, 1))
    alarms = confusion.sum(axis=0) - np.einsum("ccd->cd", confusion)
    specificities = np.where(actual > 0, 1 - ratio(alarms, total - actual), np.nan)
    binary = len(confusion) == 2
    return {
        "balanced_accuracy": defined_mean(recalls),
        "accuracy": ratio(np.trace(confusion), total),
        "sensitivity": recalls[1] if binary else defined_mean(recalls),
        "specificity": recalls[0] if binary else defined_mean(specificities),
    }


def defined_mean(values: np.ndarray | list[np.ndarray]) -> np.ndarray:
    """The mean along the first axis of the values that are defined."""
    return ratio(np.nansum(values, axis=0), (~np.isnan(values)).sum(axis=0))


def ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return part / np.where(whole > 0, whole, np.nan)


def _recalls(confusion: np.ndarray) -> np.ndarray:
    return ratio(np.einsum("ccd->cd", confusion), confusion.sum(axis=1))
