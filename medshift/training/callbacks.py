"""Callbacks that write a run's checkpoints, learning curve and predictions."""

import math
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from medshift.datamodules import CohortDataModule
from medshift.errors import InputError
from medshift.files import atomic
from medshift.layout import RunFolder
from medshift.metrics.results import write_results
from medshift.models import Task


class Checkpoints(Checkpoint):
    """After each epoch: `best.ckpt` if validation improved, then `last.ckpt` and `history.csv`.

    `ModelCheckpoint` forgets its best score when the folder moves, and its `last.ckpt` can lag.
    """

    def __init__(self, folder: RunFolder, task: Task, marks: list[str]) -> None:
        self.folder, self.marks = folder, marks
        self.monitor, self.tie_breaker = f"val/{task.monitor}", f"val/{task.tie_breaker}"
        self.history: list[dict[str, float]] = []
        self._validated = False

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history = state_dict["history"]

    @property
    def best(self) -> dict[str, float]:
        """The first epoch with the highest validation score, and among those the lowest tie-breaker."""
        return max(
            self.history, key=lambda row: (row.get(self.monitor, -math.inf), -row.get(self.tie_breaker, 0))
        )

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._validated = not trainer.sanity_checking

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        logged = trainer.callback_metrics
        if self._validated and self.monitor not in logged:
            raise InputError(f"{self.monitor} is undefined. Validate on cases of more than one class.")
        names = ["train/lr", "train/loss", *[self.monitor, self.tie_breaker] * self._validated]
        row = {
            "epoch": trainer.current_epoch + 1,
            **{name: float(logged[name]) for name in names if name in logged},
        }
        self.history.append(row)
        if self._validated and self.best is row:
            _save(trainer, self.folder.best, weights_only=True)
        _save(trainer, self.folder.last, weights_only=False)
        self._validated = False
        self.write_history(trainer)

    def write_history(self, trainer: Trainer) -> None:
        if trainer.is_global_zero:
            write_results(pd.DataFrame(self.history), self.folder.history, self.marks)


class Predictions(Callback):
    """Saves what the model predicts: a file for each case, or, if it gives tables, predictions.csv."""

    def __init__(self, folder: RunFolder, data: CohortDataModule, marks: list[str]) -> None:
        self.folder, self.data, self.marks = folder, data, marks
        self.tables: list[pd.DataFrame] = []

    def on_test_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, *_: Any
    ) -> None:
        if outputs:
            self.on_predict_batch_end(trainer, pl_module, outputs["predictions"], batch)

    def on_predict_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, *_: Any
    ) -> None:
        if isinstance(outputs, pd.DataFrame):
            self.tables.append(outputs)
            return
        for row, prediction in zip(batch["index"].tolist(), outputs, strict=True):
            self.data.save_prediction(row, prediction, self.folder)

    def on_predict_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        by_rank = [self.tables] * trainer.world_size
        if trainer.world_size > 1:
            torch.distributed.all_gather_object(by_rank, self.tables)
        if trainer.is_global_zero and (tables := [table for own in by_rank for table in own]):
            table = pd.concat(tables).drop_duplicates("case_id").sort_values("case_id")
            write_results(table, self.folder.scores, self.marks)


def _save(trainer: Trainer, path: Path, weights_only: bool) -> None:
    if trainer.is_global_zero:
        with atomic(path) as partial:
            trainer.save_checkpoint(partial, weights_only=weights_only)
    else:
        trainer.save_checkpoint(path, weights_only=weights_only)  # joins the barrier, and writes nothing
