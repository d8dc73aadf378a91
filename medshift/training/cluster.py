"""A run's process among others: its ranks, its scheduler, and the command that started it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from lightning.pytorch.plugins.environments import ClusterEnvironment, SLURMEnvironment

from medshift.files import remove_partial_files
from medshift.layout import RunFolder
from medshift.locks import holding


def cluster_plugins(given: list[object]) -> list[object]:
    """Lightning's own requeueing would save a checkpoint in mid-epoch, and resume from that one."""
    chosen = any(isinstance(plugin, ClusterEnvironment) for plugin in given)
    return (
        given if chosen or not SLURMEnvironment.detect() else [*given, SLURMEnvironment(auto_requeue=False)]
    )


@contextmanager
def working_in(folder: RunFolder, patience: float) -> Iterator[None]:
    """Hold the folder, on behalf of all ranks, and clear away what a killed process left half written."""
    if any(
        int(os.environ.get(name, 0))
        for name in ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID" * SLURMEnvironment.detect())
    ):
        yield
        return
    with holding(folder.path, patience):
        for place in (folder.path, folder.best.parent, folder.predictions):
            remove_partial_files(place)
        yield
