"""The one way in for logs: any format or data in memory, to a `Recording` or to named columns."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np

from torquefit.errors import InputError, notice
from torquefit.files import PathLike
from torquefit.guard import note_input
from torquefit.logs.clock import forward_clock, report_gaps, row_order
from torquefit.logs.companions import bound_tables, with_time_file
from torquefit.logs.contents import Contents, find_contents, unread_commands
from torquefit.logs.files import log_files
from torquefit.logs.formats.detect import open_tables
from torquefit.logs.joints import Joints
from torquefit.logs.lines import Lacking, block
from torquefit.logs.link_side import link_side, origins
from torquefit.logs.merge import merge
from torquefit.logs.part import Part, load_part
from torquefit.logs.recording import Finding, Journal, Recording, Signals
from torquefit.logs.remedies import working_keys
from torquefit.logs.repairs import ABSURD
from torquefit.logs.reshape import unflattened
from torquefit.logs.selectors import find, lookup
from torquefit.logs.table import LogTable
from torquefit.logs.timebase import Timebase, find_timebase, no_time, seconds
from torquefit.logs.units import FACTORS, dimension, to_si
from torquefit.logs.vocabulary import POSITIONS, QUANTITIES, TORQUES
from torquefit.logs.write import joint_columns
from torquefit.robot.description import Robot
from torquefit.robot.left_out import of_unread, refuse
from torquefit.robot.setup.log import LogSetup
from torquefit.robot.setup.root import Setup


class DataFrameLike(Protocol):
    """A pandas or polars data frame."""

    @property
    def columns(self) -> Iterable[object]:
        """Its column names."""


LogSource: TypeAlias = (
    PathLike | Recording | Signals | Mapping[str, Any] | DataFrameLike | np.ndarray
)

_ROWS_APART = 0.1  # Of a log's rows. A file that differs by more was sampled at another rate.


def announce(findings: Iterable[Finding]) -> None:
    """Tell the user of each finding in one line."""
    for finding in findings:
        notice(f"{finding.source}: {finding.evidence}. {finding.fix}")


def read_recording(
    source: LogSource,
    robot: Robot | None,
    setup: Setup,
    *,
    need: tuple[str, ...] = ("q", "tau"),
    joints: tuple[str, ...] | None = None,
    free_run: bool = False,
    touched: bool = False,
) -> Recording:
    """A robot's log in SI units on the link side, with one row per data row of `source`.

    Args:
        need: The channels that every joint must have. Others are read if they are there.
        joints: Exactly these, in this order. By default, those of the robot's free joints that
            the log holds.
        free_run: Repair the commands without a look at the positions.
        touched: Contacts are sought, so spikes of torque and speed are evidence, and stay.
    """
    if isinstance(source, Recording):
        recording = _subset(source, robot, setup, need, joints)
    else:
        known = replace(Joints.of(robot, setup, joints), touched=touched)
        recording = read_with_contents(source, known, setup, need, free_run)[0]
        announce(recording.findings)
    if robot is not None:
        refuse(of_unread(robot, setup, recording.joints, recording.unread, recording.source))
        check_loops(robot, setup, recording)
    return recording


def check_loops(robot: Robot, setup: Setup, recording: Recording) -> None:
    """Refuse a log with postures that the robot's closed chains cannot take."""
    if robot.looped & {*recording.joints}:
        from torquefit.mechanics.loops import check_closed  # It imports JAX, which is slow.
        from torquefit.mechanics.tree import build_tree

        closure = build_tree(robot, setup, recording.joints).closure
        check_closed(closure, recording.q, recording.source)


def read_runs(
    source: LogSource,
    robot: Robot | None,
    setup: Setup,
    *,
    need: tuple[str, ...] = ("q", "ref"),
    joints: tuple[str, ...] | None = None,
    free_run: bool = False,
) -> list[Recording]:
    """Like `read_recording`, with one recording for each episode of a data set."""
    return read_recording(source, robot, setup, need=need, joints=joints, free_run=free_run).runs()


def logged_channels(source: LogSource, robot: Robot | None, setup: Setup) -> set[str]:
    """Which of "q", "tau" and "ref" a log holds or has in a file beside it, by its headers."""
    if isinstance(source, Recording):
        return {"q", "tau", "ref"} & source.channels.keys()
    try:
        tables = bound_tables(source, Joints.of(robot, setup, None), setup.log, ())
    except Lacking:
        read_recording(source, robot, setup, need=("q",))  # It fails, and names a remedy.
        raise
    logged = {quantity for _, binding in tables for quantity in binding.columns}
    logged |= {"tau"} if tables[0][1].settings.torque_file else set()
    kinds = {"q": POSITIONS, "tau": TORQUES, "ref": ("ref",)}
    return {channel for channel, quantities in kinds.items() if logged & {*quantities}}


def read_with_contents(
    source: LogSource, known: Joints, setup: Setup, need: tuple[str, ...], free_run: bool = False
) -> tuple[Recording, Contents]:
    """A log and its columns, with nothing announced. An error ends with the keys that cure it."""
    reread = partial(_reread, source, known, need, free_run)
    try:
        found = find_contents(source, known, setup, need)
        return replace(load_recording(found, known, setup, need, free_run), reread=reread), found
    except Lacking as error:
        keys = working_keys(source, known, setup, error, reread)
        if keys is None:
            raise Lacking(str(error), error.what) from None
        tried = (
            "These lines in a setup file (--setup) were tried, and read it; check that they are "
            "true of it:"
        )
        message = str(error).partition(" `torquefit inspect")[0]
        raise Lacking(f"{message}\n{tried}\n\n{block(keys)}", error.what, keys["log"]) from None


def _reread(
    source: LogSource, known: Joints, need: tuple[str, ...], free_run: bool, setup: Setup
) -> Recording:
    return load_recording(find_contents(source, known, setup, need), known, setup, need, free_run)


def load_recording(
    found: Contents, known: Joints, setup: Setup, need: tuple[str, ...], free_run: bool = False
) -> Recording:
    """Load, repair and merge the columns that were `found`."""
    reported = tuple(each for each in QUANTITIES if "tau" in need or each not in TORQUES)
    parts: list[Part] = []
    for table, binding in found.tables:
        base = find_timebase(table, binding.settings, binding.used)
        if base is None and not parts:
            raise no_time(table)
        part = load_part(table, binding, base or Timebase(None), known, reported, free_run)
        if parts and (base is None or base.column is None):
            rows, own = len(parts[0].time), len(part.time)
            # At a stated rate, two files that were closed a moment apart still line up.
            if own != rows and (base is None or abs(own - rows) > _ROWS_APART * rows):
                raise InputError(
                    f"{table.source}: has {own} rows and no time column, but {found.source} has "
                    f"{rows} rows. Give both the same rows, or a time column each."
                )
            if own == rows:  # Row for row beside the positions.
                part = replace(part, stamps=parts[0].stamps)
                if (order := parts[0].order) is not None:
                    for _, values in part.channels.values():
                        values[:] = values[order]
            else:  # Its own clock starts at zero, but its first row belongs to their first.
                elapsed = part.time - part.time[0]
                part = replace(
                    part, time=parts[0].time[0] + elapsed, stamps=parts[0].stamps[0] + elapsed
                )
        parts.append(part)
    first, (table, binding) = parts[0], found.tables[0]
    raw = merge(found.source, first, parts, found.joints)
    with np.errstate(all="ignore"):
        channels = link_side(first.time, raw, found.logged, found.joints, setup, binding.settings)
    for channel in need:
        for joint, column in zip(found.joints, channels[channel].T, strict=True):
            if np.isnan(column[0]) and np.isnan(column).all():
                raise InputError(
                    f"{found.source}: {channel}_{joint} is empty in every row. Fill it, or hold "
                    f"the joint with lock = 0 under [joints.{joint}] in a setup file (--setup)."
                )
    findings = tuple(
        dict.fromkeys(
            (
                *found.assumptions("tau" in need),
                *(unread_commands(found) if "ref" in need else ()),
                *(finding for part in parts for finding in part.findings),
            )
        )
    )
    return Recording(
        *(found.source, first.time, found.joints, channels, first.usable, findings, first.stamps),
        facts=table.facts,
        starts=first.starts,
        episodes=table.episodes,
        origins=origins(found.logged, found.joints),
        unread=_unread(found.unread, known, setup),
    )


def _unread(found: Contents | None, known: Joints, setup: Setup) -> dict[str, np.ndarray]:
    """Columns that nothing needs must not make the log unreadable."""
    if found is None:
        return {}
    try:
        other = load_recording(found, known, setup, ("q",))
    except InputError:
        return {}
    return dict(zip(other.joints, other.q[other.usable].T, strict=True))


def _subset(
    recording: Recording,
    robot: Robot | None,
    setup: Setup,
    need: tuple[str, ...],
    joints: tuple[str, ...] | None,
) -> Recording:
    """With the joints that its file would give. The robot's others are `unread`."""
    known = robot.movable if robot else recording.joints
    free = tuple(name for name in known if name not in setup.locks())
    joints = joints or tuple(name for name in free if name in recording.joints) or free
    if not joints:
        raise InputError(f"{recording.source}: every joint in it is locked. Remove a lock.")
    lacking = [name for name in need if name not in recording.channels]
    lacking += [f"joint {name}" for name in joints if name not in recording.joints]
    if lacking:
        raise InputError(f"{recording.source}: has no {', '.join(lacking)}. Log it as well.")
    logged = zip(recording.joints, recording.q.T, strict=True)
    unread = {**recording.unread, **{x: q[recording.usable] for x, q in logged if x not in joints}}
    recording = replace(recording, unread={x: q for x, q in unread.items() if x in known})
    if joints == recording.joints:
        return recording
    index = [recording.joints.index(name) for name in joints]
    channels = {name: values[:, index] for name, values in recording.channels.items()}
    return replace(recording, joints=joints, channels=channels, reread=None)


def _locate(
    source: LogSource, settings: LogSetup, columns: Sequence[str], optional: Sequence[str]
) -> tuple[LogTable, dict[str, int]]:
    """The table that has `columns`, and the index of each wanted name that it has."""
    if isinstance(source, Recording):
        source = {"time": source.time, **joint_columns(source.channels, source.joints)}
    elif isinstance(source, Signals):
        source = {"time": source.time, **dict(zip(source.names, source.values.T, strict=True))}
    note_input(*log_files(source, Setup(log=settings)))
    opened = open_tables(source, settings, [*columns, *optional])
    tables = [unflattened(table, settings.width) for table in opened]
    table = max(tables, key=lambda each: sum(lookup(each, name) is not None for name in columns))
    for name in columns:
        if lookup(table, name) is None and any(lookup(t, name) is not None for t in tables):
            raise InputError(
                f"{table.source}: {name!r} is on another clock than the other columns. Record "
                "them together, or resample them into one table."
            )
    indices = {name: find(table, name) for name in columns}
    indices |= {name: index for name in optional if (index := lookup(table, name)) is not None}
    return table, indices


def read_signals(
    source: LogSource,
    columns: Sequence[str],
    *,
    setup: Setup | None = None,
    optional: Sequence[str] = (),
) -> Signals:
    """`columns`, then `optional`, of any system's log, in its own units.

    An optional column that is absent is all NaN. Only absurd values are masked: a spike may be
    an input here.
    """
    settings = setup.log if setup else LogSetup()
    table, indices = _locate(source, settings, columns, optional)
    if settings.time_file and isinstance(source, str | os.PathLike):
        table, settings = with_time_file(Path(source), table, settings)
    base = find_timebase(table, settings, set(indices.values()))
    if base is None:
        raise no_time(table)
    cells = table.load([*base.columns, *indices.values()])
    journal = Journal(table.source, cells.places, [*table.findings, *cells.findings])
    stamps = seconds(table, base, cells, settings, robot=False)
    loaded = dict(zip(indices, cells.values[:, len(base.columns) :].T, strict=True))
    names = (*columns, *optional)
    values = np.column_stack([loaded.get(name, np.full(len(stamps), np.nan)) for name in names])
    for name, column in zip(names, values.T, strict=True):
        size = np.abs(column)
        usual = np.median(size[np.isfinite(size)]) if np.isfinite(size).any() else 0.0
        if (absurd := np.flatnonzero(size > ABSURD * max(1.0, usual))).size:
            evidence = f"{name} jumps to {column[absurd[0]]:.3g} on {journal.places(absurd)}"
            journal.repaired("spike", evidence, "The value is masked.")
            column[absurd] = np.nan
    required = values[:, : len(columns)]
    if (order := row_order(stamps, required, journal)) is not None:
        stamps, values, required = stamps[order], values[order], required[order]
    time, masked = forward_clock(stamps, required, journal)
    values[masked] = np.nan
    report_gaps(time, stamps, journal, cells.starts)
    announce(journal.findings)
    return Signals(table.source, time, names, values, tuple(journal.findings), stamps)


def read_columns(
    source: LogSource,
    columns: Sequence[str],
    optional: Sequence[str] = (),
    setup: Setup | None = None,
) -> dict[str, np.ndarray]:
    """Columns of a table that needs no time, in SI where a header has a unit.

    Optional columns that are absent are left out. `setup` settles what the layout leaves open.
    """
    table, indices = _locate(source, setup.log if setup else LogSetup(), columns, optional)
    cells = table.load(list(indices.values()))
    announce(cells.findings)
    converted = {}
    for (name, index), column in zip(indices.items(), cells.values.T, strict=True):
        unit = table.unit(index)
        kinds = [kind] if (kind := dimension(unit)) else list(FACTORS)
        factor, zero = to_si(unit, tuple(kinds), f"{table.source}, column {name!r}")
        converted[name] = factor * column + zero
    return converted
