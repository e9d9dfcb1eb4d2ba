"""Where a table's time comes from, and its unit."""

import re
from dataclasses import dataclass

import numpy as np

from torquefit.errors import InputError
from torquefit.logs.lines import Lacking
from torquefit.logs.selectors import find, single
from torquefit.logs.table import STEP_NAMES, Cells, LogTable, fold
from torquefit.logs.units import SECONDS, to_si
from torquefit.logs.vocabulary import TIME_NAMES, without_suffix
from torquefit.robot.setup.log import LogSetup

# Stamps from 1970 show their unit: these bounds are the years 2001 to 2096 in each.
_EPOCHS = {unit: (1e9 / SECONDS[unit], 4e9 / SECONDS[unit]) for unit in ("s", "ms", "us", "ns")}
_SLOWEST = 0.15  # s between the rows of a robot's log.
_PAUSE = 1000  # Steps between episodes.
_SERIAL = (36526, 73051)  # The years 2000 to 2100 as spreadsheets count them.


@dataclass(frozen=True)
class Timebase:
    """A time column with the unit that its name gives, if any, or else a rate in Hz."""

    column: int | None
    unit: str = ""
    rate: float = 1.0

    @property
    def columns(self) -> list[int]:
        """What must be loaded for it."""
        return [] if self.column is None else [self.column]


def find_timebase(table: LogTable, settings: LogSetup, used: set[int]) -> Timebase | None:
    """The named time column, one with a usual name, the given rate, or a stated step."""
    if settings.time is not None and not (table.topic and isinstance(settings.time, int)):
        try:
            index = find(table, settings.time)
        except InputError:
            if "time" not in table.keys and not table.topic:
                raise
        else:
            if index in used:  # The number of another file's time column.
                return Timebase(None, rate=settings.rate) if settings.rate else None
            return Timebase(index, table.unit(index) or without_suffix(table.keys[index])[1])
    # In a MAT file the time sits in the same struct as the signals: rec.time beside rec.q.
    homes = {""} | {table.names[index].rpartition(".")[0] for index in used}
    found: dict[str, list[int]] = {}
    for index, name in enumerate(table.names):
        home, _, last = name.rpartition(".")
        # Given a rate, T is more likely a temperature, and a date says nothing of one row.
        ambiguous = settings.rate and (last == "T" or fold(last) == "date")
        if home in homes and index not in used and not ambiguous:
            found.setdefault(without_suffix(fold(last))[0], []).append(index)
    for name in TIME_NAMES:
        if name in found:
            plain = [index for index in found[name] if table.keys[index] == name]
            index = single(table, plain) if plain else found[name][0]
            return Timebase(index, table.unit(index) or without_suffix(table.keys[index])[1])
    if settings.rate:
        return Timebase(None, rate=settings.rate)
    for index in (table.names.index(name) for name in STEP_NAMES if name in table.names):
        steps = table.load([index]).values
        if np.nanmin(steps) == np.nanmax(steps) > 0:
            place = f"{table.source}, column {table.headers[index]!r}"
            factor = to_si(table.unit(index), ("time",), place)[0]
            return Timebase(None, rate=1 / (factor * np.nanmax(steps)))
    return None


def no_time(table: LogTable) -> InputError:
    """The error for a table that has no time base."""
    return Lacking(
        f"{table.source}: has no time column among {table.summary()}. Name one `time`, or write a "
        'setup file (--setup) with, under [log], time = "name" (or its column number), time_file '
        '= "name", or the sampling rate in Hz, as in rate = 100.',
        "time",
    )


def epoch_unit(stamp: float) -> str | None:
    """The unit in which `stamp` is a date of this century, counted from 1970."""
    return next((unit for unit, (low, high) in _EPOCHS.items() if low < stamp < high), None)


def seconds(
    table: LogTable, base: Timebase, cells: Cells, settings: LogSetup, *, robot: bool
) -> np.ndarray:
    """The stamps in s. The time column, if there is one, is the first of `cells`.

    An episode whose clock starts again goes on after a pause, so that nothing joins it to the last.
    """
    time = _logged(table, base, cells, settings, robot)
    if starts := list(cells.starts):
        steps, shifts = np.diff(time, prepend=time[0]), np.zeros(len(time))
        shifts[starts] = np.fmax(_PAUSE * np.nanmedian(steps) - steps[starts], 0)
        time = time + np.cumsum(shifts)
    return time


def _logged(
    table: LogTable, base: Timebase, cells: Cells, settings: LogSetup, robot: bool
) -> np.ndarray:
    if base.column is None:
        return np.arange(len(cells.values)) / base.rate
    raw = cells.values[:, 0]
    head = raw[:2000][np.isfinite(raw[:2000])]
    place = f"{table.source}, column {table.headers[base.column]!r}"
    if not len(head):
        raise InputError(
            f"{place}: holds no times. Fill it, or remove it and set rate under [log]."
        )
    if base.column in cells.dated:
        return raw
    size = np.median(head)
    epoch = epoch_unit(size)
    step = abs(np.median((head[10:] - head[:-10]) / 10)) if len(head) > 50 else 0.0
    if epoch and robot and step * SECONDS[epoch] > _SLOWEST:
        epoch = None  # A counter that only happens to be as large as a date.
    unit = base.unit or settings.time_unit or (epoch if epoch != "s" else None)
    dated = re.search("date|stamp", table.keys[base.column])
    pace = step or np.ptp(head) / len(head)
    if not unit and _SERIAL[0] < size < _SERIAL[1] and 0 < pace < (5e-4 if dated else 4e-5):
        raise InputError(
            f"{place}: {head[0]:.10g} looks like a spreadsheet's date, counted in days. Put [d] "
            'or [s] in the header, or set time_unit = "d" or "s" under [log] in the setup file.'
        )
    if not unit and robot and step >= 0.999:
        likely = next((each for each in _EPOCHS if step * SECONDS[each] <= _SLOWEST), None)
        raise Lacking(
            f"{place}: advances by {step:g} per row, which is too slow for a robot if it is in s. "
            "Put the unit in the header, as in `time [ms]`, or set time_unit under [log] in the "
            "setup file.",
            # Steps of exactly 1 may as well count the rows.
            keys={"time_unit": likely} if likely and step != 1 else None,
        )
    factor = to_si(unit or "s", ("time",), place)[0]
    if factor == 1:
        return raw
    return raw / round(1 / factor) if factor < 1 else raw * factor
