"""The stretches of a log that the setup file keeps or leaves out."""

import fnmatch
from pathlib import PurePath

import numpy as np

from torquefit.logs.selectors import find
from torquefit.logs.table import Table
from torquefit.robot.setup.log import LogSetup, Stretch


def _applies(stretch: Stretch, source: str) -> bool:
    """`run.csv` matches in any folder, and a bag's name matches each of its topics."""
    path = PurePath(source).as_posix()
    patterns = [start + stretch.log + end for start in ("", "*/") for end in ("", " *")]
    return any(fnmatch.fnmatch(path, pattern) for pattern in patterns)


def flag_columns(table: Table, settings: LogSetup) -> list[int]:
    """The columns that stretches are read from, in the order in which `usable_rows` takes them."""
    return [
        find(table, stretch.column)
        for stretch in (*settings.keep, *settings.leave_out)
        if stretch.column is not None and _applies(stretch, table.source)
    ]


def usable_rows(source: str, settings: LogSetup, time: np.ndarray, flags: np.ndarray) -> np.ndarray:
    """(rows,) True inside the kept stretches, or everywhere if none is, and outside the others."""
    columns = iter(flags.T)

    def inside(stretch: Stretch) -> np.ndarray:
        if stretch.time:
            elapsed = time - time[0]
            return (elapsed >= stretch.time[0] - 1e-9) & (elapsed <= stretch.time[1] + 1e-9)
        if stretch.rows:
            numbers = np.arange(1, len(time) + 1)
            return (numbers >= stretch.rows[0]) & (numbers <= stretch.rows[1])
        return np.nan_to_num(next(columns)) != 0

    kept = [inside(stretch) for stretch in settings.keep if _applies(stretch, source)]
    usable = np.logical_or.reduce(kept) if kept else np.ones(len(time), bool)
    for stretch in settings.leave_out:
        if _applies(stretch, source):
            usable &= ~inside(stretch)
    return usable
