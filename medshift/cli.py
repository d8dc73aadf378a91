"""The `medshift` command: arguments to calls. Each command imports only what it needs."""

import errno
import os
import signal
import sys
import threading
from collections.abc import Sequence
from typing import Any

from medshift.arguments import LIGHTNING_COMMANDS, command_parser
from medshift.errors import BAD_INPUT_STATUS, InputError
from medshift.startup import importing

_INTERRUPTED_STATUS = 130


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    if argv and argv[0] in LIGHTNING_COMMANDS:
        arguments: dict[str, Any] = {"command": argv[0], "args": argv[1:]}
    else:
        arguments = vars(command_parser().parse_args(argv))
    if arguments["command"] == "fork-runs":
        from medshift.study.forking import fork_runs

        return main(fork_runs(arguments["modules"]))

    with importing():
        from medshift.console import show_messages

    show_messages()
    resume = f"The same command{' without --redo' * bool(arguments.get('redo'))} goes on from here."
    try:
        return _call(arguments.pop("command"), arguments)
    except (InputError, OSError, FloatingPointError) as error:
        print(f"medshift: {error}", file=sys.stderr)
        disk_is_full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        if disk_is_full:
            print(f"medshift: free some space. {resume}", file=sys.stderr)
        return 1 if disk_is_full or isinstance(error, FloatingPointError) else BAD_INPUT_STATUS
    except (KeyboardInterrupt, SystemExit) as stop:
        # Lightning turns Ctrl-C into status 1, and SIGTERM into a SystemExit of its own with status 0.
        if type(stop) is SystemExit and not isinstance(stop.__context__, KeyboardInterrupt):
            raise
        print(f"medshift: interrupted. {resume}", file=sys.stderr)
        return _INTERRUPTED_STATUS


def _call(command: str, arguments: dict[str, Any]) -> int:
    match command:
        case "run" | "prepare":
            from medshift.study.request import Request
            from medshift.study.runner import run_study

            signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the current run stops too
            return run_study(Request(**arguments, prepare_only=command == "prepare"))
        case "finish-study":
            from medshift.study.runner import finish_study

            return finish_study(**arguments)
        case "status":
            from medshift.study.status import show_status

            show_status(**arguments)
        case "dashboard":
            from medshift.study.dashboard import build_dashboard

            build_dashboard(**arguments)
        case "manifest" | "check" | "split":
            with importing():
                from medshift.commands import check_cohort, write_manifest, write_splits

            calls: dict[str, Any] = {"manifest": write_manifest, "check": check_cohort, "split": write_splits}
            calls[command](**arguments)
        case "report":
            from medshift.report import write_report

            write_report(**arguments)
        case "phantom":
            from medshift.phantoms import write_phantom

            write_phantom(**arguments)
        case "complete-run":
            if sys.flags.safe_path:
                os.environ["PYTHONSAFEPATH"] = "1"  # for the other ranks, which Lightning starts without -P
            if arguments.pop("while_input_is_open"):
                threading.Thread(target=_exit_when_input_closes, daemon=True).start()
            with importing():
                from medshift.training.commands import complete_run

            complete_run(**arguments)
        case _:
            with importing():
                from medshift.training.commands import lightning_command

            lightning_command(command, **arguments)
    return 0


def _exit_when_input_closes() -> None:
    """A run can be resumed from any moment, and must not outlive the study that started it."""
    while os.read(0, 1):
        pass
    os._exit(_INTERRUPTED_STATUS)
