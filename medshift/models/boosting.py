"""TopOC-1: gradient-boosted trees on persistence vectors alone."""

from typing import Any, Literal

import numpy as np
import torch
from torch.nn import functional

from medshift.datamodules import CohortDataModule, HistologyDataModule
from medshift.errors import InputError, require
from medshift.models.classification import Classifier, Monitor
from medshift.models.task import Batch


class Boosting(Classifier):
    """XGBoost, fitted in one step on all training cases. The checkpoint holds the booster as JSON.

    Args:
        trees: Boosting rounds.
        depth: The depth of a tree.
        rate: The learning rate.
        row_share: The share of cases that each tree sees.
        column_share: The share of values that each tree sees.
        top_features: Keep this many values, by their gain on the training cases, and fit again.
        monitor: The validation measure that is recorded.
        threshold: With null, the likeliest class is predicted. `youden` takes one from the validation cases.
    """

    def __init__(
        self,
        trees: int = 300,
        depth: int = 5,
        rate: float = 0.05,
        row_share: float = 0.9,
        column_share: float = 0.9,
        top_features: int | None = None,
        monitor: Monitor = "balanced_accuracy",
        threshold: Literal["youden"] | float | None = None,
    ) -> None:
        super().__init__(monitor, threshold)
        rules = {
            "trees, depth and top_features must be 1 or more": min(trees, depth) > 0
            and (top_features is None or top_features > 0),
            "rate, row_share and column_share must be above 0 and at most 1": all(
                0 < share <= 1 for share in (rate, row_share, column_share)
            ),
        }
        require("model", rules)
        self.trees, self.top_features = trees, top_features
        self.options = {
            "max_depth": depth,
            "eta": rate,
            "subsample": row_share,
            "colsample_bytree": column_share,
        }
        self.automatic_optimization = False
        self.unused = torch.nn.Parameter(torch.zeros(1))  # DDP refuses a module without one
        self.booster: Any = None
        self.columns: list[int] = []

    def attach(self, data: CohortDataModule) -> None:
        if not (isinstance(data, HistologyDataModule) and data.topology):
            raise InputError("Boosting needs a HistologyDataModule with a topology.")

    def try_batch(self, batch: Batch) -> None:
        """Any vectors will do."""

    def configure_optimizers(self) -> None:
        return None

    def training_step(self, batch: Batch, batch_idx: int) -> None:  # type: ignore[override]
        """The first step takes every training case, and is the only one needed."""
        if batch_idx:
            return
        if not isinstance(self.data, HistologyDataModule):
            raise InputError("Boosting takes its training cases from a HistologyDataModule. Pass one to fit.")
        rows = self.data.rows("train")
        vectors, target = self.data.vectors(rows), self.data.targets[rows]
        self.columns = list(range(vectors.shape[1]))
        self._fit(vectors, target)
        if self.top_features and self.top_features < len(self.columns):
            gains = self.booster.get_score(importance_type="gain")
            self.columns = sorted(
                sorted(self.columns, key=lambda c: -gains.get(f"f{c}", 0))[: self.top_features]
            )
            self._fit(vectors, target)
        loss = functional.cross_entropy(self(torch.from_numpy(vectors)), torch.from_numpy(target))
        self.log("train/loss", loss.item(), on_step=False, on_epoch=True, batch_size=len(rows))
        self.trainer.should_stop = True

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        if not self.trainer.sanity_checking:  # which comes before there are any trees
            super().validation_step(batch, batch_idx)

    def forward(self, vectors: torch.Tensor) -> torch.Tensor:
        if self.booster is None:
            raise InputError("The trees are not fitted. Fit them, or load a checkpoint.")
        margins = self.booster.inplace_predict(vectors.cpu().numpy()[:, self.columns], predict_type="margin")
        return torch.from_numpy(margins if margins.ndim == 2 else np.column_stack([0 * margins, margins]))

    def logits(self, batch: Batch) -> torch.Tensor:
        return self(batch["vectors"])

    def get_extra_state(self) -> dict[str, Any]:
        booster = None if self.booster is None else self.booster.save_raw("json").decode()
        return {**super().get_extra_state(), "booster": booster, "columns": self.columns}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        import xgboost

        super().set_extra_state(state)
        self.booster = state["booster"] and xgboost.Booster(model_file=bytearray(state["booster"], "utf-8"))
        self.columns = state["columns"]

    def _fit(self, vectors: np.ndarray, target: np.ndarray) -> None:
        import xgboost  # only this arm pays for the import

        classes = len(self.classes)
        objective = (
            {"objective": "multi:softprob", "num_class": classes}
            if classes > 2
            else {"objective": "binary:logistic"}
        )
        options = {**self.options, **objective, "seed": self.data.seed}
        self.booster = xgboost.train(options, xgboost.DMatrix(vectors[:, self.columns], target), self.trees)
