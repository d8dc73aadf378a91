"""Timing two implementations in turn."""

import statistics
import time
from collections.abc import Callable


def compare(
    work: str, ours: Callable[[], object], peer: Callable[[], object], repeats: int, peer_name: str = "MONAI"
) -> dict[str, str]:
    """One row of the table. Both must have run once already, so that imports and compiling are left out."""
    seconds: dict[str, list[float]] = {"medshift": [], "Peer": []}
    for _ in range(repeats):
        for name, call in {"medshift": ours, "Peer": peer}.items():
            start = time.perf_counter()
            call()
            seconds[name].append(time.perf_counter() - start)
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    cells = {
        f"{name}, ms": f"{1e3 * medians[name]:.1f} ({1e3 * min(times):.1f} to {1e3 * max(times):.1f})"
        for name, times in seconds.items()
    }
    return {
        "Work": work,
        "Peer": peer_name,
        **cells,
        "Ratio": f"{medians['Peer'] / medians['medshift']:.1f}x",
    }
