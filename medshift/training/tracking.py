"""wandb logging that stays on the machine unless asked, and holds only settings and aggregates."""

import os
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from lightning.pytorch.loggers import WandbLogger


@dataclass
class Wandb:
    """Where a run's curves go.

    Args:
        mode: `offline` writes into the run's folder, for `wandb sync`. Only `online` uses the network.
        project: The wandb project.
        entity: The wandb user or team.
        group: The group that the run is shown in. A study uses its name.
    """

    mode: Literal["offline", "online", "off", False] = "offline"  # YAML 1.1 reads a bare off as false
    project: str = "medshift"
    entity: str | None = None
    group: str | None = None


def wandb_logger(
    options: Wandb, folder: Path, name: str, labels: dict[str, Any], settings: dict[str, Any]
) -> WandbLogger:
    # Offline mode alone leaves wandb's crash reports on.
    os.environ["WANDB_ERROR_REPORTING"] = "false"
    os.environ["WANDB_MODE"] = mode = str(options.mode)
    import wandb

    # Console text, paths, the command line and git details can all hold patient IDs.
    private = wandb.Settings(
        console="off",
        disable_code=True,
        disable_git=True,
        save_code=False,
        host="",
        quiet=True,
        x_disable_meta=True,
        x_disable_machine_info=True,
        x_disable_stats=True,
        x_save_requirements=False,
    )
    shareable = {key: value for key, value in settings.items() if not {"/", "\\"} & set(str(value))}
    return WandbLogger(
        name=name,
        save_dir=folder,
        id=uuid.uuid4().hex[:12],
        project=options.project,
        entity=options.entity,
        group=options.group,
        mode=mode,
        tags=[label for label, value in labels.items() if value is True],
        config={**shareable, **labels},
        settings=private,
    )
