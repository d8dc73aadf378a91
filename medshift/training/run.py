"""Fitting, scoring and predicting for one run, in one folder."""

import logging
import sys
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from medshift.cohorts.splits import result_marks
from medshift.errors import InputError, some
from medshift.layout import RunFolder, RunId
from medshift.metrics.results import MARKS, write_results
from medshift.training.checkpoints import DAMAGE, AtomicCheckpointIO, Checkpoints
from medshift.training.cluster import cluster_plugins
from medshift.training.exposure import record_exposure, refuse_exposed
from medshift.training.parser import RunParser
from medshift.training.precision import best_precision
from medshift.training.predictions import Predictions
from medshift.training.provenance import provenance
from medshift.training.tracking import wandb_logger
from medshift.yamlfiles import read_yaml, write_yaml

logger = logging.getLogger(__name__)


class Run:
    """A parsed config at work. Its folder's `run.yaml` records the settings that the weights came from."""

    def __init__(self, parsed: RunParser, folder: RunFolder) -> None:
        self.parsed, self.folder = parsed, folder
        self.model, self.data = parsed.model, parsed.datamodule
        self.id = RunId(
            self.data.protocol or "custom", parsed.config.arm, self.data.fold or "custom", self.data.seed
        )
        self.marks = result_marks(self.data.cases, self.data.protocol)
        self.checkpoints = Checkpoints(folder, self.model, self.marks, self.data.seed)
        self.settings = parsed.settings()  # as they were when the classes were imported

    @cached_property
    def trainer(self) -> Trainer:
        options = self.parsed.config_init.trainer
        own = [self.checkpoints, Predictions(self.folder, self.data, self.marks)]
        self.folder.path.mkdir(parents=True, exist_ok=True)
        try:
            return self.parsed.build_trainer(
                default_root_dir=self.folder.path,
                precision=options.precision or best_precision(options.accelerator),
                callbacks=[*_listed(options.callbacks), *own * (not options.fast_dev_run)],
                plugins=[*cluster_plugins(_listed(options.plugins)), AtomicCheckpointIO()],
                logger=[*_listed(options.logger), *self._wandb()] or False,
            )
        except (MisconfigurationException, ValueError) as error:
            raise InputError(f"The trainer cannot be built. Check its settings. {error}") from None

    def fit(self) -> None:
        """Train, going on from the folder's last finished epoch if it has one."""
        if self.folder.trained:
            logger.info(f"{self.folder.path} is already trained. --trainer.default_root_dir DIR trains anew.")
            return
        if self.parsed.config.trainer.fast_dev_run:  # a trial leaves nothing behind
            self.trainer.fit(self.model, datamodule=self.data)
            return
        self._provenance = provenance(self.trainer, self.data)
        self._record(trained=False)
        if self.trainer.is_global_zero:
            record_exposure(self.data, self.folder.best)
        if last := self.folder.last if self.folder.last.exists() else None:
            self.checkpoints.recover(self.trainer)
        if not self.checkpoints.stopped:
            self.trainer.fit(self.model, datamodule=self.data, ckpt_path=last, weights_only=True)
        if not any(self.checkpoints.monitor in epoch for epoch in self.checkpoints.history):
            raise InputError(
                "No epoch was validated, so there is no best checkpoint. Validate at least once."
            )
        self._record(trained=True, best_epoch=self.checkpoints.best["epoch"])

    def score(self, role: str, checkpoint: Path) -> None:
        """Write the role's table, with every one of its cases in it."""
        self._check(checkpoint)
        if role == "test":
            refuse_exposed(self.data, checkpoint)
        self.trainer.limit_val_batches = self.trainer.limit_test_batches = 1.0
        evaluate = self.trainer.test if role == "test" else self.trainer.validate
        evaluate(self.model, datamodule=self.data, ckpt_path=checkpoint, weights_only=True)
        scored = self.model.scored_cases
        if lost := sorted(set(self.data.cases["case_id"][self.data.rows(role)]) - set(scored["case_id"])):
            raise RuntimeError(f"The model did not score {some(lost)}.")
        if self.trainer.is_global_zero:
            columns = list(dict.fromkeys([*RunId._fields, *scored]))
            write_results(scored.assign(**self.id._asdict())[columns], self.folder.cases(role), self.marks)

    def predict(self, checkpoint: Path) -> None:
        self._check(checkpoint)
        self.trainer.predict(
            self.model,
            datamodule=self.data,
            ckpt_path=checkpoint,
            weights_only=True,
            return_predictions=False,
        )

    def close(self) -> None:
        if wandb := sys.modules.get("wandb"):
            wandb.finish()

    def _check(self, checkpoint: Path) -> None:
        if not checkpoint.is_file():
            raise InputError(f"{checkpoint} does not exist. Run `medshift fit` first, or give --ckpt_path.")
        try:
            self.model.load_state_dict(torch.load(checkpoint, "cpu", weights_only=True)["state_dict"])
        except DAMAGE as error:
            raise InputError(
                f"{checkpoint} is damaged or does not fit this model. Use its own config. {error}"
            ) from None

    def _wandb(self) -> list[Logger]:
        options = self.parsed.config_init.wandb
        if options.mode in ("off", False):
            return []
        labels = {**self.id._asdict(), **{mark: mark in self.marks for mark in MARKS}}
        name = " ".join([str(self.id), *(f"({mark})" for mark in self.marks)])
        return [wandb_logger(options, self.folder.path, name, labels, self.settings)]

    def _record(self, **state: Any) -> None:
        if self.trainer.is_global_zero:
            now = self._provenance
            before = read_yaml(self.folder.record) if self.folder.started else {}
            # A run that is resumed elsewhere, or after an upgrade, has more than one history to tell.
            changed = {key: before[key] for key in now if key in before and before[key] != now[key]}
            earlier = before.get("earlier", []) + [changed] * bool(changed)
            write_yaml({**state, **now, "earlier": earlier, "settings": self.settings}, self.folder.record)


def _listed(setting: Any) -> list[Any]:
    """A Trainer option that may be one object, a list, a boolean or nothing, as a list of objects."""
    if setting is None or isinstance(setting, bool):
        return []
    return list(setting) if isinstance(setting, list | tuple) else [setting]
