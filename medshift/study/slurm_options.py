"""The file given to `--slurm`: what a study's jobs ask of the cluster."""

import math
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator
from pydantic_core import PydanticCustomError

from medshift.options import explained
from medshift.yamlfiles import read_yaml

# A job is requeued up to 150 s before its limit, so a shorter one would never get started.
_LEAST_MINUTES = 5
# YAML 1.1 reads 1:00:00 as this number, so from here on a number may not be the minutes that it seems.
_AMBIGUOUS_MINUTES = 3600
_SET_BY = {
    **{key: f"the key {key}" for key in ("partition", "time", "account", "qos", "constraint")},
    **dict.fromkeys(("gpus", "gpus-per-node", "gpus-per-task"), "the keys gpus and gpu_type"),
    **dict.fromkeys(("cpus-per-task", "cpus-per-gpu"), "the key cpus"),
    **dict.fromkeys(("nodes", "ntasks", "ntasks-per-node"), "trainer.num_nodes and trainer.devices"),
    "mem": "the key memory",
    **dict.fromkeys(
        (
            *("array", "chdir", "clusters", "dependency", "error", "hold", "job-name", "kill-on-invalid-dep"),
            *("no-requeue", "open-mode", "output", "parsable", "requeue", "signal", "wait", "wrap"),
        ),
        "medshift",
    ),
}


def _fault(message: str) -> PydanticCustomError:
    return PydanticCustomError("slurm", "{message}", {"message": message})


def _minutes(value: object) -> int:
    """Any of Slurm's forms of a time limit, rounded up to minutes as Slurm does."""
    cure = 'Write "HOURS:MINUTES:SECONDS" or "DAYS-HOURS", in quotes, such as "12:00:00"'
    match = re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", str(value).strip())
    if not match:
        raise _fault(f"{value} is not a time limit. {cure}")
    if isinstance(value, int) and value >= _AMBIGUOUS_MINUTES:
        raise _fault(f"{value} may be minutes, or a time that YAML read as seconds. {cure}")
    parts = [int(part) for part in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    seconds = 86400 * int(match[1] or 0) + sum(part * unit for part, unit in zip(parts, units, strict=False))
    if (minutes := math.ceil(seconds / 60)) < _LEAST_MINUTES:
        raise _fault(f"Slurm reads {value} as {minutes} min, and a job needs {_LEAST_MINUTES}. {cure}")
    return minutes


def _memory(value: object) -> str:
    if not (match := re.fullmatch(r"(\d+) ?([KMGT])(?:I?B)?|0", str(value).strip().upper())):
        raise _fault(f"{value} is not a whole number with a unit. Write it as 32G or 500M")
    return match.expand(r"\1\2") or "0"


def _name(value: object) -> str:
    if not isinstance(value, str):  # YAML would have turned the account 007 into 7
        raise _fault(f"YAML read this as {value}, not as text. Put it in quotes")
    if not re.fullmatch(r"[^\\\n\r]+", value.strip()):
        raise _fault("Write one line of text, with no backslash")
    return value.strip()


def _flag(value: object) -> str:
    name = str(value).removeprefix("--").replace("_", "-")
    if not re.fullmatch(r"[a-z][a-z-]+", name):
        raise _fault("Write the long name of an sbatch option, such as mail-type")
    if name in _SET_BY:
        raise _fault(f"This is set by {_SET_BY[name]}. Remove it from sbatch")
    return name


Name = Annotated[str, BeforeValidator(_name)]
Count = Annotated[int, Field(ge=1)]
FlagValue = Annotated[
    str | int | bool, BeforeValidator(lambda value: value if isinstance(value, int) else _name(value))
]


class Resources(BaseModel):
    """What one kind of job asks for. Whatever is None is left to the cluster's defaults."""

    model_config = ConfigDict(extra="forbid")

    time: Annotated[int, BeforeValidator(_minutes)]
    partition: Name | None = None
    cpus: Count | None = None
    memory: Annotated[str, BeforeValidator(_memory)] | None = None
    account: Name | None = None
    qos: Name | None = None
    constraint: Name | None = None
    setup: Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v or [])] = []
    sbatch: Annotated[
        dict[Annotated[str, BeforeValidator(_flag)], FlagValue], BeforeValidator(lambda v: v or {})
    ] = {}

    @field_validator("sbatch")
    @classmethod
    def _no_gpus_in_gres(cls, flags: dict[str, object]) -> dict[str, object]:
        if re.search(r"\bgpu\b", str(flags.get("gres"))):
            raise _fault(f"GPUs are set by {_SET_BY['gpus']}. Remove them from gres")
        return flags


class RunResources(Resources):
    gpus: Annotated[int, Field(ge=0)] | None = None
    gpu_type: Name | None = None
    runs_at_once: Count | None = None
    max_timeouts: Annotated[int, Field(ge=0)] = 3


class Options(BaseModel):
    path: Path
    runs: RunResources
    cache: Resources
    report: Resources


def read_options(path: Path) -> Options:
    """The top level describes a run. `cache` and `report` take it over, without GPUs, and may change it."""
    content = read_yaml(path)
    changes = {job: content.pop(job, None) or {} for job in ("cache", "report")}
    with explained(str(path), [*RunResources.model_fields, *changes]):
        runs = RunResources.model_validate(content)
    inherited = {key: value for key, value in content.items() if key in Resources.model_fields}
    others: dict[str, Any] = {
        job: inherited | change if isinstance(change, dict) else change for job, change in changes.items()
    }
    with explained(str(path), list(Resources.model_fields)):
        return Options(path=path, runs=runs, **others)
