"""The share of a cached training epoch that the model spends waiting for its batches."""

import time
from collections.abc import Iterator
from pathlib import Path

from lightning.pytorch import Callback, Trainer

from benchmarks.timing import Row
from medshift.datamodules import MammographyDataModule
from medshift.models import Classification
from medshift.networks import SingleView
from medshift.phantoms.mammography import write_mammography
from medshift.training.precision import best_precision

SIZES = {"cbis_ddsm": 30, "cmmd": 30, "tommy": 30}


class Clock(Callback):
    """Counts all time between steps as waiting: reading, batching, the transfer and the augmentation."""

    def on_train_epoch_start(self, *_):
        self.waiting = 0.0
        self.began = self.stepped = time.perf_counter()

    def on_train_batch_start(self, *_):
        self.waiting += time.perf_counter() - self.stepped

    def on_train_batch_end(self, trainer, module, outputs, *_):
        outputs["loss"].item()  # a GPU must finish its step before the clock is read
        self.stepped = time.perf_counter()


def measure(folder: Path) -> Iterator[Row]:
    """The second epoch at full size, with the cheapest network, which makes waiting count most."""
    write_mammography(folder, 0, SIZES)
    data = MammographyDataModule(manifest=folder, protocols={"random": {}}, cache_dir=folder / "cache")
    trainer = Trainer(
        devices=1,
        max_epochs=2,
        precision=best_precision("auto"),
        limit_val_batches=0,
        callbacks=[clock := Clock()],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(Classification(SingleView(2, 2, weights="random")), data)
    seconds = clock.stepped - clock.began
    yield {
        "Work": "Waiting for data in a cached epoch of 512x512 mammograms",
        "medshift": f"{clock.waiting / seconds:.1%} of {seconds:.0f} s",
        "Target": "under 10%",
    }
