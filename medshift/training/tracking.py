"""A run's wandb logger, which passes on only settings and aggregates."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import WandbLogger
from lightning.pytorch.loggers.logger import rank_zero_experiment
from lightning.pytorch.utilities import rank_zero_only

from medshift.files import digest
from medshift.tracking import CURVE, EPOCH, RunLog, Wandb

_LIBRARIES = ("medshift.", "monai.", "torch.", "lightning.")
# Any other text could be a file's name or a case ID.
_NAMED_CHOICES = {
    *("act", "backbone", "channels", "crop", "monitor", "norm"),
    *("precision", "threshold", "topology"),
}
_VARY_IN_ARM = ("seed_everything", "data.fold", "cohort.split")


class RunLogger(WandbLogger):
    """Plots against the epoch as `history.csv` counts it, and keeps final scores off the curves."""

    def __init__(self, log: RunLog) -> None:
        super().__init__(save_dir=log.logs.parent, project=log.options.project)
        self._log = log

    @property
    @rank_zero_experiment
    def experiment(self) -> Any:
        return self._log.run

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        row = dict(metrics)
        if any(name.startswith(("validate/", "test/")) for name in row):
            row.pop(EPOCH, None)
        elif EPOCH in row:
            row[EPOCH] += 1
        self._log.add(row)

    def log_hyperparams(self, params: Any) -> None:
        """A class's saved arguments can hold paths."""

    @rank_zero_only
    def finalize(self, status: str) -> None:
        # The log is whole before the run counts as trained or tested, after which nothing would repair it.
        if self._log.offline:
            self._log.close(failed=status == "failed")


def wandb_logger(
    options: Wandb, folder: Path, name: str, labels: dict[str, Any], settings: dict[str, Any]
) -> WandbLogger:
    """Nothing is written until rank zero uses it."""
    marks = [label for label, value in labels.items() if value is True]
    tags = [*(f"{label}:{labels[label]}" for label in ("arm", "fold", "seed")), *marks]
    # The dashboard averages runs with the same curve, so other data or settings must give another.
    version = digest({key: value for key, value in settings.items() if key not in _VARY_IN_ARM})[:6]
    curve = " ".join([f"{labels['protocol']}/{labels['arm']}", *(f"({mark})" for mark in marks), version])
    config = {key: value for key, value in settings.items() if _shareable(key, settings)}
    return RunLogger(RunLog(options, folder, name, "run", tags, {**config, **labels, CURVE: curve}))


def _shareable(key: str, settings: dict[str, Any]) -> bool:
    """Single numbers and class names, and a library's lists of numbers and named choices."""
    section, _, option = key.rpartition(".")
    value = settings[key]
    if option == "class_path" or _is_number(value):
        return True
    if not settings.get(f"{section}.class_path", _LIBRARIES[0]).startswith(_LIBRARIES):
        return False
    if option in _NAMED_CHOICES:
        return not re.search(r"[/\\]", str(value))
    return value in ("imagenet", "random") or (isinstance(value, list) and all(map(_is_number, value)))


def _is_number(value: Any) -> bool:
    return value is None or isinstance(value, int | float)
