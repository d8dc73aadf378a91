"""Sharing a machine's GPUs and cores between the runs that train at once."""

import os
from typing import NamedTuple

from medshift.errors import InputError, counted
from medshift.parallel import usable_cores


class Ranks(NamedTuple):
    nodes: int
    devices: int


def job_environments(jobs: int, devices: int, gpus: int) -> list[dict[str, str]]:
    """The environment of each job's processes, given the devices of one run and the GPUs to be shared."""
    # Within an allocation, Lightning would take a run for one task of a job that srun had started.
    inherited = {name: value for name, value in os.environ.items() if name != "SLURM_NTASKS"}
    if jobs == 1:
        return [inherited]
    if gpus and jobs * devices > gpus:
        raise InputError(
            f"--jobs {jobs} needs {counted(jobs * devices, 'GPU')}, and {gpus} can be seen. Lower it."
        )
    threads = {"OMP_NUM_THREADS": str(max(usable_cores() // (jobs * devices), 1))}
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus)))).split(",")
    shares = [",".join(visible[job * devices : (job + 1) * devices]) for job in range(jobs)]
    return [threads | inherited | ({"CUDA_VISIBLE_DEVICES": share} if gpus else {}) for share in shares]
