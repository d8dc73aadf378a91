"""Callbacks that write a run's checkpoints, learning curve and predictions."""

import math
from pathlib import Path
from typing import Any

import pandas as pd
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from medshift.datamodules import CohortDataModule
from medshift.files import atomic
from medshift.layout import RunFolder
from medshift.metrics.results import write_results


class Checkpoints(Checkpoint):
    """After each epoch: `best.ckpt` if validation improved, then `last.ckpt` and `history.csv`.

    `ModelCheckpoint` forgets its best score when the folder moves, and its `last.ckpt` can lag.
    """

    def __init__(self, folder: RunFolder, monitor: str, synthetic: bool) -> None:
        self.folder, self.monitor, self.synthetic = folder, f"val/{monitor}", synthetic
        self.history: list[dict[str, float]] = []
        self._validated = False

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history = state_dict["history"]

    @property
    def best(self) -> dict[str, float]:
        """The first epoch with the highest validation score."""
        return max(self.history, key=lambda row: row.get(self.monitor, -math.inf))

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._validated = not trainer.sanity_checking

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        names = ["train/lr", "train/loss", *[self.monitor] * self._validated]
        row = {
            "epoch": trainer.current_epoch + 1,
            **{name: float(trainer.callback_metrics[name]) for name in names},
        }
        self.history.append(row)
        if self._validated and self.best is row:
            _save(trainer, self.folder.best, weights_only=True)
        _save(trainer, self.folder.last, weights_only=False)
        self._validated = False
        self.write_history(trainer)

    def write_history(self, trainer: Trainer) -> None:
        if trainer.is_global_zero:
            write_results(pd.DataFrame(self.history), self.folder.history, self.synthetic)


class Predictions(Callback):
    """Saves what the model predicts for each case in `test` and `predict`."""

    def __init__(self, folder: RunFolder, data: CohortDataModule) -> None:
        self.folder, self.data = folder, data

    def on_test_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, *_: Any
    ) -> None:
        self.on_predict_batch_end(trainer, pl_module, outputs["predictions"], batch)

    def on_predict_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, *_: Any
    ) -> None:
        for row, prediction in zip(batch["index"].tolist(), outputs, strict=True):
            self.data.save_prediction(row, prediction, self.folder)


def _save(trainer: Trainer, path: Path, weights_only: bool) -> None:
    if trainer.is_global_zero:
        with atomic(path) as partial:
            trainer.save_checkpoint(partial, weights_only=weights_only)
    else:
        trainer.save_checkpoint(path, weights_only=weights_only)  # joins the barrier, and writes nothing
