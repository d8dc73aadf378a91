"""Torchmetrics that keep one row a case and aggregate by center and fold."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import torch
from scipy import special
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from medshift.cohorts.labels import BINARY, LABEL
from medshift.cohorts.manifest import ID_COLUMNS, POOLED
from medshift.errors import InputError
from medshift.metrics.classification import Roc
from medshift.metrics.grouping import RUN_COLUMNS
from medshift.metrics.scores import log_odds, score_columns
from medshift.metrics.segmentation import (
    DISTANCE_MEASURES,
    OVERLAP_MEASURES,
    overlap_measures,
    segmentation_measures,
)
from medshift.metrics.set_summary import GROUPINGS
from medshift.metrics.summary import summarise


class CaseMetrics(Metric):
    """Per-case measures of any task. A case seen twice, as when DDP pads a sampler, counts once.

    Args:
        measures: The names of the values that each case has.
        cases: The table that an `index` is a row number of, with `center_id` and optionally `case_id`,
            `patient_id` and `fold`. Without it, only pooled figures are given.
    """

    full_state_update = False
    is_differentiable = False
    groupings: Sequence[str] = ()  # further columns of `cases` that the table keeps
    packed_rows: list[torch.Tensor]

    def __init__(self, measures: Sequence[str], cases: pd.DataFrame | None = None) -> None:
        super().__init__()
        self.measures = list(measures)
        self.cases = cases
        # Rows of float64 travel as flat float32 bits: the only kind of state that an empty rank can
        # gather, and that every device can hold.
        self.add_state("packed_rows", default=[], dist_reduce_fx="cat")

    def update(self, index: int, values: Mapping[str, float]) -> None:
        self._add(np.array([index, *(values[name] for name in self.measures)]))

    def compute(self) -> dict[str, torch.Tensor]:
        """Means as `dice`, `dice/<center>` and, over several folds, `dice/fold/<fold>`, where defined."""
        summary = self._summary(self._table(), intervals=False)
        several_folds = summary["fold"].nunique() > 2
        means = {}
        for row in self._logged(summary.dropna(subset="value")).itertuples():
            if row.fold == POOLED and row.center_id == POOLED:
                means[row.metric] = row.value
            elif row.fold == POOLED and self.cases is not None:
                means[f"{row.metric}/{row.center_id}"] = row.value
            elif row.center_id == POOLED and several_folds:
                means[f"{row.metric}/fold/{row.fold}"] = row.value
        return {name: torch.tensor(value, device=self.device) for name, value in means.items()}

    def table(self) -> pd.DataFrame:
        """One row a case, from all ranks. Every rank must call it."""
        with self.sync_context():
            return self._table()

    def summary(self) -> pd.DataFrame:
        """The figures of `summary.csv` for these cases. Every rank must call it."""
        return self._summary(self.table(), intervals=True)

    def _add(self, rows: np.ndarray) -> None:
        self.packed_rows.append(torch.from_numpy(rows.astype(float).ravel().view(np.float32)).to(self.device))

    def _logged(self, summary: pd.DataFrame) -> pd.DataFrame:
        """The rows that `compute` gives, with their names in `metric`."""
        return summary[summary["metric"].isin(self.measures)]

    def _table(self) -> pd.DataFrame:
        return self._rows()

    def _rows(self) -> pd.DataFrame:
        packed = dim_zero_cat(self.packed_rows) if len(self.packed_rows) else torch.empty(0)
        rows = np.frombuffer(packed.cpu().numpy().tobytes(), np.float64).reshape(-1, 1 + len(self.measures))
        indices, first = np.unique(rows[:, 0].astype(int), return_index=True)
        cases = pd.DataFrame({"center_id": ""}, indices) if self.cases is None else self.cases.iloc[indices]
        cases = cases.assign(case_id=cases.get("case_id", indices))
        cases = cases.assign(patient_id=cases.get("patient_id", cases["case_id"]))
        named = cases.filter([*RUN_COLUMNS, *ID_COLUMNS, *self.groupings]).reset_index(drop=True)
        return named.join(pd.DataFrame(rows[first, 1:], columns=self.measures))

    def _summary(self, table: pd.DataFrame, intervals: bool) -> pd.DataFrame:
        unnamed = {column: "" for column in RUN_COLUMNS if column not in table}
        return summarise(table.assign(**unnamed), self.measures, intervals)


class SegmentationMetrics(CaseMetrics):
    """Dice, IoU, sensitivity, specificity, precision, the empty rate and, with `distances`, HD95."""

    def __init__(self, cases: pd.DataFrame | None = None, distances: bool = True) -> None:
        super().__init__([*OVERLAP_MEASURES, *(DISTANCE_MEASURES if distances else ())], cases)
        self.distances = distances

    def update(  # type: ignore[override]
        self,
        index: int,
        prediction: np.ndarray | torch.Tensor,
        reference: np.ndarray | torch.Tensor,
        spacing: Sequence[float],
        miss_mm: float | None = None,
    ) -> None:
        """Score one case's boolean masks. The other arguments are those of `medshift.metrics.hd95`."""
        first, second = (
            mask.cpu().numpy() if isinstance(mask, torch.Tensor) else mask for mask in (prediction, reference)
        )
        if self.distances:
            super().update(index, segmentation_measures(first, second, spacing, miss_mm))
        else:
            super().update(index, overlap_measures(first, second))


class ClassificationMetrics(CaseMetrics):
    """Keeps each case's raw logits, and ranks them once, in float64.

    With a threshold it gives AUC, TPR, TNR and ACC, and the last three at the oracle threshold too.
    Without, it gives balanced accuracy, accuracy, AUC, sensitivity and specificity of the likeliest class.

    Args:
        classes: The names of the classes, in the order of the logits. Of two, the second is positive.
        cases: As in `CaseMetrics`. The summary also groups by its `exposure` and `magnification`.
        threshold: The probability from which a case counts as positive.
    """

    groupings = GROUPINGS

    def __init__(
        self,
        classes: Sequence[str] = BINARY,
        cases: pd.DataFrame | None = None,
        threshold: float | None = None,
    ) -> None:
        super().__init__([LABEL, *(f"output {name}" for name in classes)], cases)
        if threshold is not None and len(classes) != 2:
            raise InputError(f"A threshold needs two classes, not {len(classes)}. Set it to null.")
        self.classes = list(classes)
        self.cutoff = None if threshold is None else float(special.logit(threshold))

    def update(self, index: torch.Tensor, logits: torch.Tensor, target: torch.Tensor) -> None:  # type: ignore[override]
        """Add a batch: rows of `cases`, logits of shape `(batch, classes)`, and class numbers."""
        if logits.shape != (len(index), len(self.classes)):
            raise InputError(
                f"Logits must be cases by {len(self.classes)} classes, not {tuple(logits.shape)}."
            )
        self._add(np.column_stack([part.detach().cpu().double() for part in (index, target, logits)]))

    def choose_threshold(self) -> float:
        """Take the Youden threshold of the cases so far, and return its logit. Every rank must call it."""
        labels, odds = self._labels_and_odds()
        if len(set(labels)) < 2:
            raise InputError("Choosing a threshold needs validation cases of both classes. Add some.")
        curve = Roc.of(labels == 1, odds[:, 1])
        self.cutoff, self._computed = float(curve.thresholds[curve.youden()[0]]), None
        return self.cutoff

    def log_loss(self) -> float:
        """The mean cross-entropy. Every rank must call it."""
        labels, odds = self._labels_and_odds()
        return float(-special.log_expit(odds[np.arange(len(labels)), labels]).mean())

    def _labels_and_odds(self) -> tuple[np.ndarray, np.ndarray]:
        with self.sync_context():
            rows = self._rows()
        return rows[LABEL].to_numpy(int), log_odds(rows[self.measures[1:]].to_numpy())

    def _logged(self, summary: pd.DataFrame) -> pd.DataFrame:
        """A level or subgroup joins the name, as in `auc/patient` and `auc_center_mean/unseen`."""
        rows = summary[summary["worst_center_id"].isna()]
        scopes = rows.filter(["level", *GROUPINGS]).to_numpy().tolist()
        parts = [[part for part in scope if part not in ("case", POOLED)] for scope in scopes]
        named = rows.assign(
            metric=["/".join([name, *own]) for name, own in zip(rows["metric"], parts, strict=True)]
        )
        return named[(rows["center_id"] == POOLED) | (named["metric"] == rows["metric"])]

    def _table(self) -> pd.DataFrame:
        rows, outputs = self._rows(), self.measures[1:]
        scores = score_columns(log_odds(rows[outputs].to_numpy()), self.classes, self.cutoff)
        labels = np.array(self.classes)[rows[LABEL].to_numpy(int)]
        return rows.drop(columns=outputs).assign(**{LABEL: labels}).join(scores)
