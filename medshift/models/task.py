"""What every task shares: its generalisation method, the loss check, and scoring case by case."""

from typing import Any

import pandas as pd
import torch
from lightning.pytorch import LightningModule

from medshift.datamodules import CohortDataModule
from medshift.errors import InputError, counted, some
from medshift.methods import Method
from medshift.methods.layers import method_loss, named_layers
from medshift.metrics.torchmetric import CaseMetrics

Batch = dict[str, Any]


class Task(LightningModule):
    """Logs `train/loss`, and each measure by center as `val/...` in training, `validate/...` or `test/...`.

    After validating or testing, `scored_cases` holds one row a case.
    """

    monitor: str  # the measure whose highest validation mean picks the checkpoint
    tie_breaker: str | None = None  # among equal epochs, the one where this is lowest
    shape_advice = "Check them against the data section."
    metrics: CaseMetrics
    scored_cases: pd.DataFrame

    def __init__(self, method: Method | None = None) -> None:
        super().__init__()
        self.method = method

    def sample_losses(self, batch: Batch) -> torch.Tensor:
        """One float32 loss a case."""
        raise NotImplementedError

    def training_loss(self, batch: Batch) -> torch.Tensor:
        if self.method is None:
            return self.sample_losses(batch).mean()
        return method_loss(
            self.method, self.method_layers, lambda: self.sample_losses(batch), batch["domain"]
        )

    @property
    def method_layers(self) -> dict[str, torch.nn.Module]:
        patterns = self.method.layers if self.method else []
        return named_layers(self.get_submodule("network"), patterns) if patterns else {}

    def new_metrics(self, cases: pd.DataFrame | None, in_training: bool) -> CaseMetrics:
        raise NotImplementedError

    def attach(self, data: CohortDataModule) -> None:
        """Refuse data that this task cannot take, and tell it what the task needs."""
        if self.method is None:
            return
        if data.balance_domains is None:
            data.balance_domains = True
        needed = self.method.centers_in_batch
        if needed > 1 and not (data.batch_size >= needed and data.balance_domains):
            raise InputError(
                f"{type(self.method).__name__} needs {needed} centers in each batch. Set data.batch_size to "
                f"{needed} or more (it is {data.batch_size}), and do not switch data.balance_domains off."
            )

    def check_fold(self, data: CohortDataModule, roles: pd.Series) -> None:
        """Refuse roles, by row of `data.cases`, under which the task could not train or pick a checkpoint."""
        centers = data.cases["center_id"][roles == "train"].unique()
        if self.method and len(centers) < self.method.centers_in_training:
            raise InputError(
                f"{type(self.method).__name__} needs {self.method.centers_in_training} training centers, and "
                f"there is {counted(len(centers), 'center')} ({some(centers)}). Add centers, or remove "
                "model.method."
            )

    def try_batch(self, batch: Batch) -> None:
        self.eval().training_loss(batch)

    @property
    def data(self) -> Any:
        """The trainer's DataModule, or None."""
        return self.trainer.datamodule  # type: ignore[attr-defined]

    @property
    def may_fuse(self) -> bool:
        """Under float16 a fused optimiser would leave the gradients scaled when they are clipped."""
        return self.trainer.precision != "16-mixed"

    def setup(self, stage: str) -> None:
        if isinstance(self.data, CohortDataModule):
            self.attach(self.data)
            if stage == "fit":  # a user's own Trainer has had no other check
                Task.check_fold(self, self.data, self.data.roles)

    def configure_gradient_clipping(
        self,
        optimizer: torch.optim.Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        # Lightning refuses to clip for any fused optimiser, even where nothing is scaled.
        plugin = self.trainer.precision_plugin
        clip = plugin.clip_grad_by_value if gradient_clip_algorithm == "value" else plugin.clip_grad_by_norm
        if gradient_clip_val:
            clip(optimizer, gradient_clip_val)

    def on_train_epoch_start(self) -> None:
        if self.trainer.optimizers and (groups := self.trainer.optimizers[0].param_groups):
            self.log("train/lr", groups[0]["lr"], sync_dist=True)

    def training_step(self, batch: Batch, batch_idx: int) -> torch.Tensor:
        loss = self.training_loss(batch)
        size = len(batch["target"])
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
        cases = getattr(self.data, "described_cases", None)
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
