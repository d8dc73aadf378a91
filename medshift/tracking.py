"""What a study's runs, its summary and its dashboard share in wandb."""

import json
import os
import shutil
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import TypeAdapter

from medshift.errors import InputError
from medshift.files import write_text
from medshift.options import explained

if TYPE_CHECKING:
    from wandb import Run

# Keys that the dashboard's panels name.
EPOCH, CURVE, SUMMARY_TABLE, DIFFERENCES_TABLE = "epoch", "curve", "summary", "differences"
PENALTY_TABLE = "penalty"
BAR_FIELDS = {"label": "label", "value": "value"}
# The measures that are charted, by the measure that picks the checkpoint.
HEADLINES = {
    "dice": ["dice", "hd95_mm"],
    "auc": ["auc"],
    "auc_center_mean": ["auc"],
    "balanced_accuracy": ["balanced_accuracy", "auc"],
}
_ROWS = "rows.json"
_LONGEST_TAG = 64
_PATIENCE_S = 120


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


def study_options(name: str, section: Mapping[str, Any]) -> Wandb:
    with explained(f"The wandb section of {name}", list(Wandb.__annotations__)):
        return TypeAdapter(Wandb).validate_python({"group": name, **section})


def chart_key(table: str, protocol: str, measure: str) -> str:
    return f"{table}_{protocol}_{measure}"


def silence_crash_reports() -> None:
    """Call it before importing wandb. Offline mode alone leaves them on."""
    os.environ["WANDB_ERROR_REPORTING"] = "false"


def log_in() -> None:
    """Find the user's key without a prompt, which would hang a batch job."""
    silence_crash_reports()
    import wandb

    if not wandb.login(prompt=False, verify=False):
        raise InputError("There is no wandb key. Run `wandb login`, or set WANDB_API_KEY.")


class RunLog:
    """A folder's one wandb run, which goes on each time it is opened.

    An offline log that a kill cuts off loses its last rows, and makes `wandb sync` fail. So its rows are
    also kept in a file, and the next log replaces it.
    """

    def __init__(
        self, options: Wandb, folder: Path, name: str, job_type: str, tags: list[str], config: dict[str, Any]
    ) -> None:
        self.options, self.logs = options, folder.resolve() / "wandb"
        tags = [tag[:_LONGEST_TAG] for tag in tags]
        self._description: dict[str, Any] = {
            "name": name,
            "job_type": job_type,
            "tags": tags,
            "config": config,
        }
        self._run: Run | None = None
        self._rows: list[dict[str, float]] = []

    @property
    def offline(self) -> bool:
        return self.options.mode == "offline"

    @property
    def run(self) -> "Run":
        if self._run is None:
            unsaved = self.logs / _ROWS
            self._run = self._open()
            self._rows = json.loads(unsaved.read_text()) if unsaved.exists() else []
            for row in self._rows:
                self._send(row)
            if not self.offline:
                unsaved.unlink(missing_ok=True)
        return self._run

    def add(self, row: dict[str, float]) -> None:
        """A point of the curves if it has an epoch, and otherwise final figures."""
        self._send(row)
        if self.offline:
            self._rows.append(row)
            write_text(self.logs / _ROWS, json.dumps(self._rows))

    def close(self, failed: bool = False) -> None:
        if (run := self._run) is None:
            return
        self._run, log = None, Path(run.dir).parent
        run.finish(exit_code=int(failed))
        if self.offline:  # one rename marks the log as whole and its rows as saved
            write_text(self.logs / _ROWS, json.dumps(self._rows))
            (self.logs / _ROWS).replace(log / _ROWS)

    def _send(self, row: dict[str, float]) -> None:
        if EPOCH in row:
            self.run.log(row)
        else:
            self.run.summary.update(row)

    def _open(self) -> "Run":
        silence_crash_reports()
        os.environ["WANDB_CACHE_DIR"] = str(self.logs)  # for its own debug log, which holds paths
        import wandb

        if not self.offline:
            log_in()
        if not (identity := self.logs / "id.txt").exists():
            write_text(identity, uuid.uuid4().hex[:12])
        run_id = identity.read_text().strip()
        latest = self._recover(run_id)
        # Console text, paths, the command line and git details can all hold patient IDs.
        private = wandb.Settings(
            console="off",
            disable_code=True,
            disable_git=True,
            disable_job_creation=True,
            save_code=False,
            host="",
            silent=self.offline,
            quiet=True,
            finish_timeout=_PATIENCE_S,
            finish_timeout_raises=self._description["job_type"] == "summary",  # so that it is sent again
            x_disable_meta=True,
            x_disable_machine_info=True,
            x_disable_stats=True,
            x_save_requirements=False,
        )
        run = wandb.init(
            dir=self.logs.parent,
            id=run_id,
            resume="allow",  # offline, this is recorded for `wandb sync`
            mode="offline" if self.offline else "online",
            project=self.options.project,
            entity=self.options.entity,
            group=self.options.group,
            settings=private,
            **self._description,
        )
        run.define_metric("*", step_metric=EPOCH)
        if self.offline:  # `wandb sync` keeps only the last log's final figures
            run.summary.update(latest)
        return run

    def _recover(self, run_id: str) -> dict[str, float]:
        """Remove the offline logs that were cut off, and return each figure's last value in the others."""
        latest: dict[str, float] = {}
        for log in sorted(self.logs.glob(f"offline-run-*-{run_id}*")):
            if (log / _ROWS).exists():
                for row in json.loads((log / _ROWS).read_text()):
                    latest |= row
            else:
                shutil.rmtree(log)
        return latest
