"""A run's checkpoints, written so that it can be killed at any moment and go on as if it had not been."""

import io
import math
import pickle
import random
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins import TorchCheckpointIO

from medshift.errors import InputError
from medshift.files import atomic
from medshift.layout import RunFolder
from medshift.metrics.results import write_results
from medshift.models import Task

DAMAGE = (RuntimeError, KeyError, EOFError, OSError, pickle.UnpicklingError)


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own goes through the temporary folder, which may be small and on another disk."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        content = io.BytesIO()  # torch would turn a full disk into an error that does not say so
        torch.save(checkpoint, content)
        with atomic(Path(path)) as partial:
            partial.write_bytes(content.getbuffer())


class Checkpoints(Checkpoint):
    """An epoch is finished once `last.ckpt` holds it. `best.ckpt` and `history.csv` follow from that file.

    `ModelCheckpoint` forgets its best score when the folder moves, and its `last.ckpt` can lag.
    """

    def __init__(self, folder: RunFolder, task: Task, marks: list[str], seed: int) -> None:
        self.folder, self.marks, self.seed = folder, marks, seed
        self.monitor, self.tie_breaker = f"val/{task.monitor}", f"val/{task.tie_breaker}"
        self.history: list[dict[str, float]] = []
        self.stopped = False  # early, by the task or a callback
        self._validated = False

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history, "stopped": self.stopped}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history, self.stopped = state_dict["history"], state_dict.get("stopped", False)

    @property
    def best(self) -> dict[str, float]:
        """The first epoch with the highest validation score, and among those the lowest tie-breaker."""
        return max(
            self.history, key=lambda row: (row.get(self.monitor, -math.inf), -row.get(self.tie_breaker, 0))
        )

    def recover(self, trainer: Trainer) -> None:
        """Write whatever a kill kept from following `last.ckpt`."""
        try:
            saved = torch.load(self.folder.last, "cpu", weights_only=True)
        except DAMAGE as error:
            raise InputError(
                f"{self.folder.last} is damaged ({error!r}). Delete {self.folder.path} to train it anew."
            ) from None
        self.load_state_dict(saved["callbacks"][self.state_key])
        self._follow_last(trainer)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Dropout and the like then depend on nothing that a resumed run lacks.
        entropy = [self.seed, trainer.current_epoch, trainer.global_rank]
        seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
        for library in (torch.manual_seed, np.random.seed, random.seed):
            library(seed)
        if trainer.current_epoch + 1 == trainer.max_epochs and trainer.check_val_every_n_epoch:
            trainer.check_val_every_n_epoch = 1  # or the last epochs could never be chosen

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._validated = not trainer.sanity_checking

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        logged = trainer.callback_metrics
        if self._validated and self.monitor not in logged:
            raise InputError(f"{self.monitor} is undefined. Validate on cases of more than one class.")
        names = ["train/lr", "train/loss", *[self.monitor, self.tie_breaker] * self._validated]
        self.history.append(
            {
                "epoch": trainer.current_epoch + 1,
                **{name: float(logged[name]) for name in names if name in logged},
            }
        )
        self.stopped = trainer.should_stop and len(self.history) >= (trainer.min_epochs or 0)
        self._validated = False
        trainer.save_checkpoint(self.folder.last, weights_only=False)
        self._follow_last(trainer)
        trainer.strategy.barrier()

    def _follow_last(self, trainer: Trainer) -> None:
        if not trainer.is_global_zero:
            return
        if self.best is self.history[-1] and self.monitor in self.best:
            with atomic(self.folder.best) as partial:
                shutil.copyfile(self.folder.last, partial)
        write_results(pd.DataFrame(self.history), self.folder.history, self.marks)
