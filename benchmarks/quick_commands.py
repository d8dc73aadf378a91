"""The commands that should feel instant on a cohort of MAMA-MIA's size."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.scans import write_scans
from benchmarks.timing import MEDSHIFT, Row, command, row
from medshift.study.request import Request
from medshift.study.runner import run_study


def measure(folder: Path) -> Iterator[Row]:
    manifest = write_scans(folder, ["DUKE"] * 291 + ["ISPY2"] * 1151 + ["NACT"] * 64, (24, 24, 12))
    run_study(Request("lococv", manifest, folder / "study", set_up_only=True))
    commands = {
        "--help": [],
        "split": [manifest, "--protocol", "lococv", "--output", folder / "splits.csv"],
        "status": [folder / "study"],
    }
    for name, words in commands.items():
        costs = [command(*MEDSHIFT, name, *words) for _ in range(5)]
        yield row(f"medshift {name}" + ", 1506 small cases" * bool(words), costs, [], "", "1.5 s")
