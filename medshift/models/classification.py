"""Classifying a case, and what every classifier shares: its scores, its threshold and its measures."""

import math
from typing import Literal

import pandas as pd
import torch
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from scipy import special
from torch.nn import functional

from medshift.cohorts.labels import BINARY
from medshift.cohorts.manifest import ID_COLUMNS
from medshift.datamodules.images import ImageDataModule
from medshift.errors import InputError, require
from medshift.methods import Method
from medshift.metrics.scores import log_odds, score_columns
from medshift.metrics.torchmetric import ClassificationMetrics
from medshift.models.task import Batch, Task

Monitor = Literal["auc_center_mean", "auc", "balanced_accuracy"]


class Classifier(Task):
    """Scores whatever `logits` gives. Its threshold is saved with its weights."""

    metrics: ClassificationMetrics
    tie_breaker = "log_loss"

    def __init__(
        self, monitor: Monitor, threshold: Literal["youden"] | float | None, method: Method | None = None
    ) -> None:
        super().__init__(method)
        rules = {
            "threshold must be youden, null, or between 0 and 1": threshold in ("youden", None)
            or 0 < float(threshold) < 1,
            "monitor balanced_accuracy needs model.threshold: null": monitor != "balanced_accuracy"
            or threshold is None,
        }
        require("model", rules)
        self.monitor, self.threshold = monitor, threshold
        self.chosen_cutoff = 0.0  # the Youden threshold as a logit, once a fit has validated

    def logits(self, batch: Batch) -> torch.Tensor:
        raise NotImplementedError

    @property
    def cutoff(self) -> float | None:
        if self.threshold == "youden":
            return self.chosen_cutoff
        return None if self.threshold is None else float(special.logit(self.threshold))

    @property
    def classes(self) -> list[str]:
        return list(getattr(self.data, "class_names", BINARY))

    def get_extra_state(self) -> dict[str, object]:
        return {"chosen_cutoff": self.chosen_cutoff}

    def set_extra_state(self, state: dict[str, object]) -> None:
        self.chosen_cutoff = float(state["chosen_cutoff"])  # type: ignore[arg-type]

    def check_fold(self, data: ImageDataModule, roles: pd.Series) -> None:  # type: ignore[override]
        super().check_fold(data, roles)
        if self.threshold is not None and data.num_classes != 2:
            raise InputError(
                f"A threshold needs two classes, not {data.num_classes}. Set model.threshold to null."
            )
        labels = pd.Series(data.targets)
        if labels[roles == "train"].nunique() < 2:
            raise InputError(
                "its training cases have only one class. Add cases, or leave it out with --fold."
            )
        validation = labels[roles == "val"]
        cure = "Add cases, or raise the protocol's val_share."
        if validation.nunique() < 2:
            raise InputError(
                f"its validation cases have only one class, so they cannot choose a checkpoint. {cure}"
            )
        if (
            self.monitor == "auc_center_mean"
            and validation.groupby(data.cases["center_id"]).nunique().max() < 2
        ):
            raise InputError(f"no center has both classes in validation, so none gives an AUC. {cure}")

    def new_metrics(self, cases: pd.DataFrame | None, in_training: bool) -> ClassificationMetrics:
        if in_training and cases is not None:  # by center alone, which keeps an epoch's validation quick
            cases = cases[["center_id"]]
        metrics = ClassificationMetrics(self.classes, cases)
        metrics.cutoff = self.cutoff
        return metrics

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        self.metrics.update(batch["index"], self._exact_logits(batch), batch["target"])

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        self.validation_step(batch, batch_idx)

    def predict_step(self, batch: Batch, batch_idx: int) -> pd.DataFrame:
        """The batch's rows of predictions.csv."""
        scores = score_columns(
            log_odds(self._exact_logits(batch).cpu().double().numpy()), self.classes, self.cutoff
        )
        if (cases := getattr(self.data, "cases", None)) is None:
            return scores
        return cases.iloc[batch["index"].tolist()][ID_COLUMNS].reset_index(drop=True).join(scores)

    def on_validation_epoch_end(self) -> None:
        if self.trainer.sanity_checking:  # its few batches may hold one class
            return
        if self.trainer.state.fn == "fit":
            if self.threshold == "youden":
                self.chosen_cutoff = self.metrics.choose_threshold()
            self.log("val/log_loss", self.metrics.log_loss(), sync_dist=True, reduce_fx="max")
        super().on_validation_epoch_end()

    def _exact_logits(self, batch: Batch) -> torch.Tensor:
        with torch.autocast(self.device.type, enabled=False):  # half precision would tie scores
            logits = self.logits(batch)
        if not math.isfinite(logits.float().sum()):
            raise FloatingPointError("The network's output is not finite. Lower model.lr.")
        return logits


class Classification(Classifier):
    """Trains a network with Adam and cross-entropy, or with the network's own `losses(inputs, target)`.

    Args:
        network: Maps `inputs` to one logit a class.
        lr: Adam's rate.
        weight_decay: Adam's weight decay.
        monitor: The validation measure that picks the checkpoint. By default, the mean of the centers' AUCs.
        threshold: `youden` takes it from the validation cases. With null, the likeliest class is predicted.
        method: A generalisation method, or null for plain training.
    """

    def __init__(
        self,
        network: torch.nn.Module,
        lr: float = 5e-4,
        weight_decay: float = 0.0,
        monitor: Monitor = "auc_center_mean",
        threshold: Literal["youden"] | float | None = "youden",
        method: Method | None = None,
    ) -> None:
        super().__init__(monitor, threshold, method)
        if lr <= 0 or weight_decay < 0:
            raise InputError("model.lr must be positive, and model.weight_decay 0 or more.")
        self.network, self.lr, self.weight_decay = network, lr, weight_decay

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.network(inputs)

    def logits(self, batch: Batch) -> torch.Tensor:
        return self(batch["inputs"])

    def sample_losses(self, batch: Batch) -> torch.Tensor:
        if callable(own := getattr(self.network, "losses", None)):
            return own(batch["inputs"], batch["target"])
        return functional.cross_entropy(self.logits(batch).float(), batch["target"], reduction="none")

    def configure_optimizers(self) -> OptimizerLRScheduler:
        trained = [weight for weight in self.parameters() if weight.requires_grad]
        return torch.optim.Adam(trained, self.lr, weight_decay=self.weight_decay, fused=self.may_fuse)
