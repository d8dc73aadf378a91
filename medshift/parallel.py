"""Per-case work on all cores, with every bad case reported at once."""

import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from rich.progress import track

from medshift.console import console
from medshift.errors import InputError

Item = TypeVar("Item")
# Each thread holds one decoded scan, so memory bounds their number before cores do.
_MOST_THREADS = 16


def usable_cores() -> int:
    """The cores that this process may use, which under a scheduler are fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def problems_in(work: Callable[[Item], object], items: Mapping[str, Item], description: str) -> list[str]:
    """Do `work` on each named item in threads, and return "name: message" for each `InputError`."""

    def attempt(name: str) -> str | None:
        try:
            work(items[name])
        except InputError as error:
            return f"{name}: {error}"
        return None

    # The spare one covers waiting for the disk, and the last few items when each is large.
    pool = ThreadPoolExecutor(min(usable_cores() + 1, _MOST_THREADS))
    try:
        outcomes = pool.map(attempt, items)
        shown = track(
            outcomes,
            description,
            len(items),
            console=console,
            transient=True,
            disable=not console.is_terminal,
        )
        return [problem for problem in shown if problem]
    finally:
        pool.shutdown(cancel_futures=True)
