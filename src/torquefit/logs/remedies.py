"""Keys under `[log]` that make a refused log readable, guessed and tried. They are only shown."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from torquefit.errors import InputError
from torquefit.logs.files import COMPANIONS
from torquefit.logs.formats.detect import open_tables
from torquefit.logs.joints import Joints
from torquefit.logs.lines import Keys, Lacking, merged, with_keys
from torquefit.logs.reshape import as_rows
from torquefit.logs.table import LogTable
from torquefit.robot.setup.root import Setup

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
_TRIALS = 12  # Readings of the log: one for each key that a log can lack, and some that fail.
_SMOOTHER = 0.5  # Of its path as one column: a flattened matrix is far smoother in rows.


def working_keys(
    source: object, known: Joints, setup: Setup, error: Lacking, read: Callable[[Setup], object]
) -> Keys | None:
    """Keys with which `read` succeeds, where it failed with `error`. Each answers one error."""
    trials = iter(range(_TRIALS))

    def extend(keys: Keys, failure: Lacking) -> Keys | None:
        current = with_keys(setup, {"log": keys})
        for proposal, _ in zip(_proposals(source, known, current, failure), trials, strict=False):
            if (longer := merged(keys, proposal)) == keys:
                continue
            try:
                read(with_keys(setup, {"log": longer}))
            except Lacking as following:
                if found := extend(longer, following):
                    return found
            except InputError:
                continue
            else:
                return longer
        return None

    with suppress(InputError):
        if keys := extend({}, error):
            # Commands beside the log are worth having, even where they were not asked for.
            for rule in _siblings(source, "ref") if not setup.log.command_file else ():
                with suppress(InputError):
                    read(with_keys(setup, {"log": (longer := {COMPANIONS["ref"]: rule, **keys})}))
                    return {"log": longer}
            return {"log": keys}
    return None


def _proposals(source: object, known: Joints, setup: Setup, error: Lacking) -> Iterator[Keys]:
    if error.keys:
        yield error.keys
    if not error.what:
        return
    table, count = open_tables(source, setup.log, known.names)[0], known.usual_count
    if error.what == "q" and len(table.names) == 1 and count > 1:
        values = table.load([0]).values[:, 0]
        if not len(values) % count:
            rows = as_rows(values, count)
            paths = [np.nansum(np.abs(np.diff(each, axis=0))) for each in (rows, values)]
            if paths[0] < _SMOOTHER * paths[1] or not np.shares_memory(rows[0], values[1:2]):
                yield {"width": count}
        return
    if error.what in COMPANIONS:
        yield from ({COMPANIONS[error.what]: rule} for rule in _siblings(source, error.what))
    guesses = guess_columns(table, count) if table.unnamed else guess_by_name(table, count)
    if error.what == "time":
        yield from ({"time": name} for name in guesses.get("time", ())[:1])
    elif error.what == "q" or not table.unnamed:  # Nothing tells which numbers are the torque.
        yield from ({"columns": {error.what: name}} for name in guesses.get(error.what, ())[:1])


def _siblings(source: object, channel: str) -> Iterator[str | Keys]:
    """Rules for the files beside `source` whose name says that they hold `channel`."""
    if not isinstance(source, str | os.PathLike) or not (path := Path(source)).is_file():
        return
    own = re.findall(r"[^\W\d_]+|\d+", path.stem)
    for file in sorted(path.parent.iterdir()):
        words = re.findall(r"[^\W\d_]+|\d+", file.stem)
        new, old = [w for w in words if w not in own], [w for w in own if w not in words]
        if file.suffix != path.suffix or not new or any(map(str.isdigit, new + old)):
            continue
        if not all(re.match(HINTS[channel], word.casefold()) for word in new[:1]):
            continue
        if len(old) == 1 and path.name.replace(old[0], new[0]) == file.name and len(own) > 1:
            yield {"replace": old[0], "by": new[0]}
        else:
            yield file.name.replace(path.stem, "{stem}") if path.stem in file.stem else file.name


def _unlikeliness(name: str, quantity: str) -> tuple[bool, int, int]:
    """A command is no measurement, and a longer name is likelier a derived signal."""
    commanded = quantity != "ref" and bool(re.search(HINTS["ref"], name))
    return commanded, -len(re.findall(_MEASURED, name)), len(name)


def guess_by_name(table: LogTable, count: int) -> dict[str, list[str | int]]:
    """Candidates for `time` and for each quantity of `count` joints, the likeliest first."""
    groups = {stem: each for stem, each in table.groups.items() if len(each) == count}
    guesses: dict[str, list[str | int]] = {}
    for quantity, hint in HINTS.items():
        pool = table.names if quantity == "time" else groups
        names = [name for name in pool if re.search(hint, name.lower())]
        guesses[quantity] = [*sorted(names, key=lambda name: _unlikeliness(name, quantity))]
    return {key: each for key, each in guesses.items() if each}


def guess_columns(table: LogTable, count: int) -> dict[str, list[str | int]]:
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
