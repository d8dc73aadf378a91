"""Torchmetrics that keep one row a case and aggregate by center and fold."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import torch
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from medshift.cohorts.manifest import POOLED
from medshift.metrics.segmentation import (
    DISTANCE_MEASURES,
    OVERLAP_MEASURES,
    overlap_measures,
    segmentation_measures,
)
from medshift.metrics.summary import RUN_COLUMNS, summarise


class CaseMetrics(Metric):
    """Per-case measures of any task. A case seen twice, as when DDP pads a sampler, counts once.

    Args:
        measures: The names of the values that each case has.
        cases: The table that an `index` is a row number of, with `center_id` and optionally `case_id`,
            `patient_id` and `fold`. Without it, only pooled figures are given.
    """

    full_state_update = False
    is_differentiable = False
    packed_rows: list[torch.Tensor]

    def __init__(self, measures: Sequence[str], cases: pd.DataFrame | None = None) -> None:
        super().__init__()
        self.measures = list(measures)
        self.cases = cases
        # Rows of float64 travel as flat float32 bits: the only kind of state that an empty rank can
        # gather, and that every device can hold.
        self.add_state("packed_rows", default=[], dist_reduce_fx="cat")

    def update(self, index: int, values: Mapping[str, float]) -> None:
        row = np.array([index, *(values[name] for name in self.measures)], np.float64)
        self.packed_rows.append(torch.from_numpy(row.view(np.float32)).to(self.device))

    def compute(self) -> dict[str, torch.Tensor]:
        """Means as `dice`, `dice/<center>` and, over several folds, `dice/fold/<fold>`, where defined."""
        summary = self._summary(self._table(), intervals=False)
        several_folds = summary["fold"].nunique() > 2
        means = {}
        for row in summary[summary["metric"].isin(self.measures)].dropna(subset="value").itertuples():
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

    def _table(self) -> pd.DataFrame:
        packed = dim_zero_cat(self.packed_rows) if len(self.packed_rows) else torch.empty(0)
        rows = np.frombuffer(packed.cpu().numpy().tobytes(), np.float64).reshape(-1, 1 + len(self.measures))
        indices, first = np.unique(rows[:, 0].astype(int), return_index=True)
        cases = pd.DataFrame({"center_id": ""}, indices) if self.cases is None else self.cases.iloc[indices]
        cases = cases.assign(case_id=cases.get("case_id", indices))
        cases = cases.assign(patient_id=cases.get("patient_id", cases["case_id"]))
        named = cases.filter([*RUN_COLUMNS, "case_id", "patient_id", "center_id"]).reset_index(drop=True)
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
