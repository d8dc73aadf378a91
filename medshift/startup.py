"""Starting and ending a process quickly, which a study does once for every run."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# What is alive at exit needs no collecting.
atexit.register(gc.freeze)


@contextmanager
def collector_off() -> Iterator[None]:
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@contextmanager
def importing() -> Iterator[None]:
    """PyTorch and its kin make a million lasting objects, which the collector would walk again and again."""
    known = len(sys.modules)
    with collector_off():
        yield
        if len(sys.modules) > known:  # freezing anything else would only keep garbage
            gc.freeze()
