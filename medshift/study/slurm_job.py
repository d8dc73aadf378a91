"""What a Slurm job does once it is on its node."""

import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from submitit.helpers import Checkpointable
from submitit.slurm.slurm import SlurmJobEnvironment

from medshift.console import show_messages
from medshift.errors import BAD_INPUT_STATUS, InputError


class Requeued(Checkpointable):
    """Does work that can resume. submitit requeues such a job when Slurm warns of its time limit."""

    def __call__(self, work: Callable[[], object]) -> None:
        show_messages()
        terminated = threading.Event()
        signal.signal(signal.SIGTERM, lambda *_: terminated.set())
        try:
            work()
        except InputError as error:
            print(f"medshift: {error}", file=sys.stderr)
            raise SystemExit(BAD_INPUT_STATUS) from None
        except (Exception, SystemExit):
            # Pre-emption with a grace time sends SIGTERM first, which stops the work's processes. A job that
            # ended now could count as failed, so it waits for Slurm to end it and requeue it.
            while terminated.is_set():
                signal.pause()
            raise


def execute(command: Sequence[str], log: Path | None = None) -> None:
    """Run a command in a fresh process, and fail if it fails. Without a log, it writes to the job's own."""
    if log:
        print(f"The output is in {log}")
    with log.open("ab") if log else open(sys.stdout.fileno(), "ab", closefd=False) as output:
        status = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            preexec_fn=_ignore_warning,
        ).returncode
    if status:
        raise SystemExit(status if status > 0 else 128 - status)


def _ignore_warning() -> None:
    # The warning reaches every process. A rank that died of it would fail the job before it was requeued.
    signal.signal(signal.Signals[f"SIG{SlurmJobEnvironment.USR_SIG}"], signal.SIG_IGN)
