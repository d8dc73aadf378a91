"""Saving what a model predicts. Other ranks send theirs to the first, which alone writes."""

from typing import Any

import pandas as pd
import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from medshift.datamodules import CohortDataModule
from medshift.layout import RunFolder
from medshift.metrics.results import write_results


class Predictions(Callback):
    """A file for each case in `test` and `predict`, or predictions.csv from a task that gives tables."""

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
        by_rank = [(batch["index"].tolist(), outputs)] * trainer.world_size
        if trainer.world_size > 1:
            torch.distributed.all_gather_object(by_rank, by_rank[0])
        for rows, predicted in by_rank if trainer.is_global_zero else ():
            if isinstance(predicted, pd.DataFrame):
                self.tables.append(predicted)
            else:
                for row, prediction in zip(rows, predicted, strict=True):
                    self.data.save_prediction(row, prediction, self.folder)

    def on_predict_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.tables:
            table = pd.concat(self.tables).drop_duplicates("case_id").sort_values("case_id")
            write_results(table, self.folder.scores, self.marks)
