"""What every task shares: the loss check, and scoring case by case."""

from typing import Any

import pandas as pd
import torch
from lightning.pytorch import LightningModule

from medshift.metrics.torchmetric import CaseMetrics

Batch = dict[str, Any]


class Task(LightningModule):
    """Logs `train/loss`, and each measure by center as `val/...` in training, `validate/...` or `test/...`.

    After validating or testing, `scored_cases` holds one row a case.
    """

    monitor: str  # the measure whose highest validation mean picks the checkpoint
    metrics: CaseMetrics
    scored_cases: pd.DataFrame

    def training_loss(self, batch: Batch) -> torch.Tensor:
        raise NotImplementedError

    def new_metrics(self, cases: pd.DataFrame | None, in_training: bool) -> CaseMetrics:
        raise NotImplementedError

    def on_train_epoch_start(self) -> None:
        if self.trainer.optimizers:
            self.log("train/lr", self.trainer.optimizers[0].param_groups[0]["lr"], sync_dist=True)

    def training_step(self, batch: Batch, batch_idx: int) -> torch.Tensor:
        loss = self.training_loss(batch)
        size = len(batch["inputs"])
        self.log(
            "train/loss", loss, on_step=False, on_epoch=True, batch_size=size, sync_dist=True, prog_bar=True
        )
        return loss

    def on_train_epoch_end(self) -> None:
        # Once an epoch, so that a GPU never waits for it, and before any checkpoint is written.
        if not torch.isfinite(self.trainer.callback_metrics["train/loss"]):
            raise FloatingPointError(
                f"The loss was not finite in epoch {self.current_epoch + 1}. "
                "Lower model.lr, or set trainer.precision to 32."
            )

    def on_validation_start(self) -> None:
        cases = getattr(self.trainer.datamodule, "cases", None)  # type: ignore[attr-defined]
        self.metrics = self.new_metrics(cases, self.trainer.state.fn == "fit").to(self.device)

    def on_test_start(self) -> None:
        self.on_validation_start()

    def on_validation_epoch_end(self) -> None:
        stage = "val" if self.trainer.state.fn == "fit" else self.trainer.state.fn.value  # type: ignore[union-attr]
        self.scored_cases = self.metrics.table()
        means = {f"{stage}/{name}": value for name, value in self.metrics.compute().items()}
        # Every rank holds the same means already, and the maximum leaves them exactly as they are.
        self.log_dict(means, sync_dist=True, reduce_fx="max")

    def on_test_epoch_end(self) -> None:
        self.on_validation_epoch_end()
