"""What all benchmarks share: where the data is, timing, and the table they print."""

import os
import time
from pathlib import Path

from torquefit.tables import Table

DATA = Path(os.environ.get("TORQUEFIT_DATA", Path(__file__).parents[2] / "shared" / "data"))
TEXTBOOK = DATA.parent / "tools" / "textbook.py"
"""Weighted least squares on Pinocchio's regressor: the baseline that comes with the recordings."""
AS_INSTALLED = {"JAX_COMPILATION_CACHE_DIR": "", "PYTHONDONTWRITEBYTECODE": ""}
"""The environment of a timed command: no cache of JAX's, and the bytecode that pip would write."""


def best_seconds(work, repeats=5, clock=time.perf_counter):
    """The shortest of several runs of `work()`, after one that warms it up."""
    work()
    times = []
    for _ in range(repeats):
        start = clock()
        work()
        times.append(clock() - start)
    return min(times)


def print_table(header, rows):
    """Print rows of text and numbers as Markdown."""
    for cells in (header, ["---"] * len(header), *Table("", header, rows).cells()):
        print("| " + " | ".join(cells) + " |", flush=True)
