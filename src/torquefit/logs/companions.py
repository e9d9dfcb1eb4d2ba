"""A log's own tables, and those of the files beside it: torques, commands and times."""

import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from torquefit.errors import InputError
from torquefit.logs.binding import Binding, bind
from torquefit.logs.files import COMPANIONS, beside
from torquefit.logs.formats.detect import open_tables
from torquefit.logs.joints import Joints
from torquefit.logs.reshape import unflattened, with_time
from torquefit.logs.selectors import by_number
from torquefit.logs.table import LogTable
from torquefit.logs.timebase import find_timebase, no_time
from torquefit.logs.vocabulary import COMMANDS, POSITIONS, QUANTITIES, TORQUES
from torquefit.robot.setup.log import LogSetup

Bound = tuple[LogTable, Binding]

_HELD_APART = {"tau": TORQUES, "ref": COMMANDS}


def bound_tables(
    source: object, joints: Joints, settings: LogSetup, need: Collection[str]
) -> list[Bound]:
    """The tables of `source`, then those of its torque file and its command file.

    What the setup file puts in another file is read from there alone. Only if there is no such
    file do a log's own columns of that name stand in, as in a native log beside a logger's.
    """
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    apart = [each for each in _HELD_APART if path and getattr(settings, COMPANIONS[each])]
    elsewhere = {quantity for each in apart for quantity in _HELD_APART[each]}
    required = {*POSITIONS, *(QUANTITIES if "tau" in need else need)} - elsewhere
    files = {each: beside(path, getattr(settings, COMPANIONS[each])) for each in apart if path}
    present = [each for each, file in files.items() if file and file.exists()]
    theirs = {quantity for each in present for quantity in _HELD_APART[each]}
    # Column numbers that are meant for another file say nothing of this one, even if it is missing.
    theirs |= {q for q, each in settings.columns.items() if q in elsewhere and by_number(each)}
    own = {quantity: each for quantity, each in settings.columns.items() if quantity not in theirs}
    tables = _opened(source, joints, settings.model_copy(update={"columns": own}), required, "q")
    if path is None or all(_is_free(binding, settings) for _, binding in tables):
        return tables
    if settings.time_file:
        timed = [(*with_time_file(path, table, b.settings), b) for table, b in tables]
        tables = [(table, replace(binding, settings=own)) for table, own, binding in timed]
    for channel in apart:
        quantities, there = _HELD_APART[channel], channel in present
        rest = [each for each in QUANTITIES if each not in quantities]
        if not there and any(
            (held := b.only(quantities).used) and not held & b.only(rest).used for _, b in tables
        ):
            continue
        tables = [(table, binding.only(rest)) for table, binding in tables]
        if channel in need or (channel == "ref" and there):
            tables += _companion(_existing(path, settings, channel), joints, settings, channel)
    return tables


def _is_free(binding: Binding, settings: LogSetup) -> bool:
    """Whether a table is native, and none of the logger's files that the setup describes."""
    return any(getattr(settings, k) != getattr(binding.settings, k) for k in COMPANIONS.values())


def _opened(
    source: object, joints: Joints, settings: LogSetup, required: Collection[str], bare: str
) -> list[Bound]:
    tables = [unflattened(t, settings.width) for t in open_tables(source, settings, joints.names)]
    return [(table, bind(table, joints, settings, required, bare=bare)) for table in tables]


def _existing(path: Path, settings: LogSetup, channel: str) -> Path:
    key = COMPANIONS[channel]
    rule = getattr(settings, key)
    file = beside(path, rule)
    if file is None:
        raise InputError(
            f"{path}: its name lacks {rule.replace!r}, which {key} under [log] replaces. Give the "
            "file of positions."
        )
    if not file.exists() or file.samefile(path):
        problem = "is the log itself" if file.exists() else "does not exist"
        raise InputError(f"{path}: its {key}, {file}, {problem}. Correct {key} under [log].")
    return file


def _companion(file: Path, joints: Joints, settings: LogSetup, channel: str) -> list[Bound]:
    """A file of commands may be laid out as the positions are, and then shares their units."""
    quantities = _HELD_APART[channel]
    alike = POSITIONS if channel == "ref" and "ref" not in settings.columns else ()
    columns = {q: each for q, each in settings.columns.items() if q in (*quantities, *alike)}
    time = None if settings.time_file else settings.time
    own = settings.model_copy(
        update={"columns": columns, "keep": [], "leave_out": [], "time": time}
    )
    tables = []
    for table, binding in _opened(file, joints, own, {*quantities} - {*COMMANDS[1:]}, channel):
        if alike and "ref" not in binding.columns:
            name = next((each for each in POSITIONS if each in binding.columns), "q")
            meant = zip((name, "qd", "tau"), COMMANDS, strict=True)
            binding = binding.read_as(
                {(old, j): new for old, new in meant for j in binding.columns.get(old, ())}
            )
        tables.append((replace(table, held=channel == "ref"), binding.only(quantities)))
    if not any(binding.columns for _, binding in tables):
        raise InputError(
            f"{file}: has no column {channel}_<joint>. It has {tables[0][0].summary()}. Map "
            f"{channel} under [log.columns] in the setup file."
        )
    return tables


def with_time_file(path: Path, table: LogTable, settings: LogSetup) -> tuple[LogTable, LogSetup]:
    """`table` with the times of the file beside `path`, and the settings that point to them."""
    file = beside(path, settings.time_file)
    if not (file and file.exists()) and "time" in table.keys:
        return table, settings
    times = open_tables(_existing(path, settings, "time"), settings)[0]
    base = find_timebase(times, settings, set())
    column = 0 if len(times.headers) == 1 else base.column if base else None
    if column is None:
        raise no_time(times)
    own = settings.model_copy(update={"time": len(table.headers) + 1})
    return with_time(table, times, column), own
