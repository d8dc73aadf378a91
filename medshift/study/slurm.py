"""`medshift run --slurm`: the cache job, then arrays of runs, then the report."""

import logging
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

import submitit
from submitit.core.utils import FailedJobError, FailedSubmissionError

from medshift.errors import InputError, counted, some
from medshift.files import digest
from medshift.layout import RunId, StudyFolder
from medshift.study.devices import Ranks
from medshift.study.forking import medshift_command
from medshift.study.launch import run_command
from medshift.study.slurm_job import Requeued, execute
from medshift.study.slurm_options import Options, Resources, read_options

__all__ = ["may_have_jobs", "read_options", "refuse_if_queued", "submit"]

logger = logging.getLogger(__name__)
_KINDS = ("cache", "runs", "report")
_COMMANDS = ("sbatch", "srun", "squeue", "scontrol", "scancel")
_CLUSTER_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")
_ONE_TASK = Ranks(nodes=1, devices=1)


def submit(
    options: Options,
    set_up: Callable[[], object],
    study: StudyFolder,
    runs: Mapping[RunId, Ranks],
    test: bool,
) -> None:
    """Submit all of a study's jobs, or none."""
    if unusable := re.search(r"[%\\\n\r]", str(study.path)):
        raise InputError(
            f"Slurm cannot write logs under {study.path}, which has {unusable[0]!r} in it. "
            "Give another --output."
        )
    # Every element of an array has the same size, so arms of different sizes get an array each.
    arrays = {ranks: [run for run in runs if runs[run] == ranks] for ranks in runs.values()}
    gpus = {ranks: _gpus(options, ranks, members[0]) for ranks, members in arrays.items()}
    refuse_if_queued(study)

    with _all_or_none(options, study) as jobs:
        # Held, so that nothing starts before everything is accepted.
        cache = jobs.add("cache", options.cache, [set_up], {"hold": True})
        lines = [f"  {cache}: the cache"]
        ended: list[str] = []
        for ranks, members in arrays.items():
            folders = map(study.run, members)
            work = [partial(execute, run_command(folder, test), folder.log) for folder in folders]
            # Slurm limits each array by itself, so under a limit they take turns.
            after = [f"afterok:{cache}", *(ended if options.runs.runs_at_once else [])]
            array = jobs.add("runs", options.runs, work, {"dependency": ",".join(after)}, ranks, gpus[ranks])
            ended.append(f"afterany:{array}")
            lines.append(f"  {array}: {counted(len(members), 'run')}: {some(members, 4)}")
        command = [*medshift_command(), "finish-study", str(study.path)]
        finish = partial(execute, command + ["--no-test"] * (not test))
        report = jobs.add(
            "report", options.report, [finish], {"dependency": ",".join([f"afterok:{cache}", *ended])}
        )
        _slurm("scontrol", "release", cache)
    logger.info("\n".join(["Submitted to Slurm:", *lines, f"  {report}: the report"]))
    logger.info(
        f"`medshift status {shlex.quote(str(study.path))}` follows them, and `scancel {' '.join(jobs.ids)}` "
        f"stops them. Their files are in {jobs.folder}."
    )


def may_have_jobs(study: StudyFolder) -> bool:
    return study.jobs.is_dir() and all(map(shutil.which, _COMMANDS))


def refuse_if_queued(study: StudyFolder) -> None:
    """Stop if Slurm is not there, or still has jobs of this study."""
    if missing := [command for command in _COMMANDS if not shutil.which(command)]:
        raise InputError(
            f"--slurm needs {some(missing)} on the PATH. Run it on the cluster's login node, or leave it out."
        )
    names = ",".join(_job_name(study, kind) for kind in _KINDS)
    listed = _slurm("squeue", "--all", "--noheader", f"--name={names}", "--format=%F %j")
    if queued := dict(line.split() for line in listed.splitlines()):
        raise InputError(
            f"Slurm still has jobs of {study.path}: {some(f'{job} ({queued[job]})' for job in queued)}. "
            f"Wait for them, or stop them with `scancel {' '.join(queued)}`."
        )


def _job_name(study: StudyFolder, kind: str) -> str:
    """The name carries the folder's hash, so the queue itself says which jobs are a study's."""
    return f"{kind}-medshift-{digest(str(study.path.resolve()))[:8]}"


def _gpus(options: Options, ranks: Ranks, run: RunId) -> str:
    """The GPUs of one node, as `--gres` takes them."""
    gpus = options.runs.gpus
    if gpus == 0:
        return ""
    if gpus not in (None, ranks.devices):
        raise InputError(
            f"{options.path} has gpus: {gpus}, but the arm {run.arm} trains on {ranks.devices} a node. "
            f"Remove gpus, or add --set trainer.devices={gpus}."
        )
    return ":".join(filter(None, ["gpu", options.runs.gpu_type, str(ranks.devices)]))


class _Jobs:
    """The jobs submitted so far."""

    def __init__(self, options: Options, study: StudyFolder) -> None:
        self.options, self.study, self.folder = options, study, study.jobs
        self.ids: list[str] = []

    def add(
        self,
        kind: str,
        resources: Resources,
        work: Sequence[Callable[[], object]],
        flags: Mapping[str, object],
        ranks: Ranks = _ONE_TASK,
        gpus: str = "",
    ) -> str:
        """Submit a job, or an array if there are several pieces of work, and return its ID."""
        extra = {key: value for key, value in resources.sbatch.items() if value is not False}
        executor = submitit.SlurmExecutor(self.folder, max_num_timeout=self.options.runs.max_timeouts)
        executor.update_parameters(
            **resources.model_dump(include={"time", "partition", "account", "qos", "constraint"}),
            job_name=_job_name(self.study, kind),
            nodes=ranks.nodes,
            ntasks_per_node=ranks.devices,
            cpus_per_task=resources.cpus,
            mem=resources.memory,
            gres=",".join(filter(None, [gpus, str(extra.pop("gres", ""))])) or None,
            array_parallelism=self.options.runs.runs_at_once or len(work),
            setup=["set -e", *resources.setup],
            wckey=None,
            stderr_to_stdout=True,
            # Some releases of srun do not inherit the job's CPUs.
            srun_args=["--kill-on-bad-exit=1", *[f"--cpus-per-task={resources.cpus}"] * bool(resources.cpus)],
            additional_parameters={**extra, **flags, "requeue": True, "kill-on-invalid-dep": "yes"},
        )
        try:
            first, *_ = executor.map_array(Requeued(), work)
        except (FailedJobError, FailedSubmissionError) as error:
            raise InputError(
                f"Slurm refused the {kind} job, so nothing is queued. Check {self.options.path}.\n{error}"
            ) from None
        self.ids.append(first.job_id.partition("_")[0])
        return self.ids[-1]


@contextmanager
def _all_or_none(options: Options, study: StudyFolder) -> Iterator[_Jobs]:
    jobs = _Jobs(options, study)
    cluster = {name: os.environ[name] for name in _CLUSTER_VARIABLES if name in os.environ}
    # Variables of an enclosing allocation, and SBATCH_ ones, would override the file.
    with submitit.helpers.clean_env():
        os.environ.update(cluster)
        try:
            yield jobs
        except BaseException:
            if jobs.ids:
                _slurm("scancel", *jobs.ids)
            raise


def _slurm(*command: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise InputError(f"`{shlex.join(command)}` failed: {done.stderr.strip()}")
    return done.stdout
