"""Suggestions for a log whose columns torquefit cannot bind. They are shown, never applied."""

import re

import numpy as np

from torquefit.logs.table import Table

HINTS = {
    "q": r"pos|angle|theta|phi|enc|(^|[._])q($|[._])",
    "qd": r"vel|speed|omega|(^|[._])(qd|dq)($|[._])",
    "tau": r"torq|(?<![a-z])tor|tau|trq|effort|moment|force",
    "current": r"cur|(?<![a-z])amp",
    "ref": r"ref|cmd|command|control|goal|target|action|setpoint|des",
    "time": r"time|zeit|stamp|^t$",
}
"""Patterns in the names of columns and files that suggest each quantity."""
_MEASURED = r"meas|act|real|rec"


def _unlikeliness(name: str, quantity: str) -> tuple[bool, int, int]:
    """A command is no measurement, and a longer name is likelier a derived signal."""
    commanded = quantity != "ref" and bool(re.search(HINTS["ref"], name))
    return commanded, -len(re.findall(_MEASURED, name)), len(name)


def guess_by_name(table: Table, count: int) -> dict[str, list[str | int]]:
    """Candidates for `time` and for each quantity of `count` joints, the likeliest first."""
    groups = {stem: each for stem, each in table.groups.items() if len(each) == count}
    guesses: dict[str, list[str | int]] = {}
    for quantity, hint in HINTS.items():
        pool = table.names if quantity == "time" else groups
        names = [name for name in pool if re.search(hint, name.lower())]
        guesses[quantity] = [*sorted(names, key=lambda name: _unlikeliness(name, quantity))]
    return {key: each for key, each in guesses.items() if each}


def guess_columns(table: Table, count: int) -> dict[str, list[str | int]]:
    """Like `guess_by_name`; where the names say nothing, the values are loaded and looked at."""
    guesses = guess_by_name(table, count)
    if "q" not in guesses and len(table.groups) <= 1 and count < len(table.names) <= 200:
        guesses |= _from_values(table.load(range(len(table.names))).values[:5000], count)
    return {key: each for key, each in guesses.items() if each}


def _from_values(values: np.ndarray, count: int) -> dict[str, list[str | int]]:
    """Time only rises; positions follow it; velocities, if they come next, are their rates."""
    timed = int(np.mean(np.diff(values[:, 0]) > 0) > 0.99) if len(values) > 2 else 0
    starts = list(range(timed, values.shape[1] - count + 1, count))
    ranges: list[str | int] = [f"{start + 1}-{start + count}" for start in starts]
    guesses = {"time": [1] * timed, "q": ranges[:1], "tau": ranges[1:]}
    if len(starts) > 2 and len(values) > 10:
        rate = np.nan_to_num(np.gradient(values[:, timed : timed + count], axis=0))
        speed = np.nan_to_num(values[:, starts[1] : starts[1] + count])
        if np.vdot(rate, speed) > 0.8 * np.linalg.norm(rate) * np.linalg.norm(speed):
            guesses |= {"qd": ranges[1:2], "tau": ranges[2:]}
    return guesses  # type: ignore[return-value]
