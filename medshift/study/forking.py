"""A process that imports the libraries once, and forks a fresh one for each run.

It never builds a model, starts a thread or touches a GPU, so no run inherits anything from another.
"""

import importlib
import json
import os
import select
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from medshift.startup import importing
from medshift.tracking import silence_crash_reports

# glibc would hand each large tensor back to the system, and every step would pay to fault it in again.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**27), "MALLOC_TRIM_THRESHOLD_": str(2**30)}


def medshift_command() -> list[str]:
    """`-m` alone would import from the working directory, where a folder of data can shadow a library."""
    imports_from_here = Path.cwd() in [Path(entry).resolve() for entry in sys.path]
    return [sys.executable, *["-P"] * (not imports_from_here), "-m", "medshift"]


class Forker:
    """The study's handle on such a process. Its runs end when the study does, even by `kill -9`."""

    def __init__(self, environment: Mapping[str, str], modules: Sequence[str]) -> None:
        self._environment, self._modules, self._busy = environment, modules, False
        self._process = self._spawn()

    def start(self, arguments: Sequence[str], log: Path) -> None:
        """Run `medshift` with these arguments."""
        if self._process.poll() is not None:
            self.close()
            self._process = self._spawn()
        assert self._process.stdin
        self._process.stdin.write(json.dumps([arguments, str(log)]).encode() + b"\n")
        self._busy = True

    def poll(self) -> int | None:
        """The run's exit status, once it has one."""
        assert self._process.stdout
        if not select.select([self._process.stdout], [], [], 0)[0]:
            return None
        self._busy = False
        return int(self._process.stdout.readline() or self._process.wait() or 1)

    def close(self) -> None:
        with self._process:  # closes its input, on which it stops its run, and waits for that
            if not self._busy:
                self._process.kill()

    def _spawn(self) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [*medshift_command(), "fork-runs", *self._modules],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            # Should a library ask for a GPU as it is imported, this way of asking leaves forks usable.
            env={**_KEEP_FREED_MEMORY, **self._environment, "PYTORCH_NVML_BASED_CUDA_CHECK": "1"},
        )


def fork_runs(modules: Sequence[str]) -> list[str]:
    """Serve a `Forker`. It returns only in a run's own process, with that run's arguments."""
    statuses = os.dup(1)
    os.dup2(2, 1)
    silence_crash_reports()
    with importing(), suppress(Exception):  # a run meets the same fault again, and logs it
        for module in modules if sys.platform == "linux" else ():  # macOS's own libraries forbid forking
            importlib.import_module(module)
    for line in sys.stdin:
        arguments, log = json.loads(line)
        # Every rank shares this pipe as its input, and ends when it closes.
        lifeline, held = os.pipe()
        if not (child := os.fork()):
            output = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
            for source, target in ((lifeline, 0), (output, 1), (output, 2)):
                os.dup2(source, target)
            for unused in (lifeline, held, output, statuses):
                os.close(unused)
            sys.argv[1:] = arguments  # which Lightning repeats for the other ranks
            return arguments
        status = _wait(child)
        os.close(lifeline)
        os.close(held)
        os.write(statuses, b"%d\n" % status)
    sys.exit()


def _wait(child: int) -> int:
    """The child's exit status. The study sends nothing meanwhile, so any event on the input is its end."""
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        if select.select([sys.stdin], [], [], 0.05)[0]:
            os.kill(child, signal.SIGKILL)
    return os.waitstatus_to_exitcode(ended[1])
