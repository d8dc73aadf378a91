"""Timing medshift and a peer in turn, with the memory that each takes."""

import ctypes
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

Row = dict[str, str]
MEDSHIFT = [sys.executable, "-m", "medshift"]


class Cost(NamedTuple):
    seconds: float
    memory: float  # bytes at the peak


def compare(
    work: str,
    ours: Callable[[], object],
    peer: Callable[[], object],
    repeats: int,
    target: float | None = None,
    peer_name: str = "MONAI",
) -> Row:
    """Two calls, which must each have run once already, so that imports and compiling are left out."""
    memory = [_added_memory(call) for call in (ours, peer)]
    turns = [[Cost(_seconds(ours), memory[0]), Cost(_seconds(peer), memory[1])] for _ in range(repeats)]
    return row(work, *zip(*turns, strict=True), peer_name, f"{target}x" if target else "")


def row(work: str, ours: Sequence[Cost], peer: Sequence[Cost], peer_name: str, target: str) -> Row:
    """Medians with their ranges. A ratio is taken within each turn, so a slow spell hits both sides."""
    ratios = [theirs.seconds / own.seconds for own, theirs in zip(ours, peer, strict=False)]
    return {
        "Work": work,
        "Beside": peer_name,
        "medshift": _duration(ours),
        "Peer": _duration(peer),
        "Ratio": _spread(ratios, "x"),
        "Target": target,
        "Peak MB": " / ".join(f"{max(c.memory for c in side) / 1e6:.0f}" for side in (ours, peer) if side),
    }


def command(*words: object) -> Cost:
    """A command from start to end. Memory is that of all its processes, less the files that they map."""
    start, peak = time.perf_counter(), 0
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen([*map(str, words)], stdout=log, stderr=log) as process,
    ):
        while process.poll() is None:
            with suppress(psutil.Error):
                first = psutil.Process(process.pid)
                held = [part.memory_info() for part in [first, *first.children(recursive=True)]]
                peak = max(peak, sum(part.rss - getattr(part, "shared", 0) for part in held))
            time.sleep(min(0.01 + (time.perf_counter() - start) / 100, 0.2))
        if process.returncode:
            log.seek(0)
            sys.exit(f"{words} failed:\n{log.read().decode()[-3000:]}")
    return Cost(time.perf_counter() - start, peak)


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _added_memory(call: Callable[[], object]) -> float:
    """What a call adds to this process at its peak. Only Linux tells."""
    if sys.platform != "linux":
        return float("nan")
    ctypes.CDLL(None).malloc_trim(0)  # or memory that was freed earlier would be reused unseen
    Path("/proc/self/clear_refs").write_text("5")
    before = psutil.Process().memory_info().rss
    call()
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) - before


def _duration(costs: Sequence[Cost]) -> str:
    if all(cost.seconds < 1 for cost in costs):
        return _spread([1e3 * cost.seconds for cost in costs], " ms")
    return _spread([cost.seconds for cost in costs], " s")


def _spread(values: Sequence[float], unit: str) -> str:
    if not values:
        return ""
    middle = statistics.median(values)
    decimals = 2 if middle < 10 else 1 if middle < 100 else 0
    ends = f" ({min(values):.{decimals}f}-{max(values):.{decimals}f})"
    return f"{middle:.{decimals}f}{unit}" + ends * (len(values) > 1)
