"""One table of a robot's log, loaded, converted to SI and repaired."""

import fnmatch
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import PurePath

import numpy as np

from torquefit.errors import InputError
from torquefit.logs import repairs
from torquefit.logs.binding import Binding
from torquefit.logs.clock import (
    forward_clock,
    report_gaps,
    row_order,
    steady_clock,
    times_through,
    usual_step,
)
from torquefit.logs.foreign import blank_rows, foreign_rows
from torquefit.logs.joints import Joints
from torquefit.logs.lines import cured
from torquefit.logs.recording import DERIVATIVES, Finding, Journal
from torquefit.logs.repairs import decoded, find_encoding
from torquefit.logs.selectors import find
from torquefit.logs.table import LogTable
from torquefit.logs.timebase import Timebase, seconds
from torquefit.logs.units import dimension, to_si
from torquefit.logs.vocabulary import POSITIONS, SPEEDS, TORQUES
from torquefit.numerics.arrays import JointRows, RowMask, RowValues
from torquefit.robot.setup.log import LogSetup, Stretch

_MEASURED = (*POSITIONS, *TORQUES, *SPEEDS)
_PULSE = 0.04  # s. With rows this far apart, a real acceleration may last for only three of them.
_KNOCK = 0.05  # rad or m. No impact moves a joint further than this and back within three rows.
_ENCODINGS = {
    "wrap": "jumps by {:g} where it changes sign: a signed number was read as unsigned",
    "sign_bit": "has {:g} added where it is negative: it is a magnitude with a sign bit",
}


@dataclass(frozen=True)
class Part:
    """Channels that share a clock.

    `channels` holds each quantity's joints and its (rows, len(joints)) values. `time` is repaired
    and counts from `origin_of(stamps)`; `stamps` is as logged, in s. Values that are `held` stay
    in force until the next row. `starts` are the rows that begin a later run. If the rows
    were sorted by time, `order` has the place of each in the file.
    """

    time: RowValues
    stamps: RowValues
    channels: dict[str, tuple[tuple[str, ...], np.ndarray]]
    usable: RowMask
    findings: tuple[Finding, ...]
    held: bool = False
    starts: tuple[int, ...] = ()
    order: np.ndarray | None = None


def _dimensions(quantity: str, sliding: bool | None) -> tuple[str, ...]:
    if quantity in ("current", "temperature", "voltage"):
        return (quantity,)
    if quantity in (*TORQUES, "ref_tau"):
        pair = ("torque", "force")
        sliding = None if quantity == "motor_tau" else sliding
    else:
        name = quantity.rpartition("_")[2]
        order = DERIVATIVES.index(name) if name in DERIVATIVES else 0
        pair = (f"angle{order}", f"length{order}")
        sliding = False if quantity.startswith("shaft") else sliding
    return pair if sliding is None else (pair[sliding],)


def load_part(
    table: LogTable,
    binding: Binding,
    base: Timebase,
    joints: Joints,
    reported: tuple[str, ...],
    free_run: bool = False,
) -> Part:
    """Load the bound columns. Faults are reported for the quantities in `reported`.

    For a `free_run`, measured positions only tell whether the stamps jitter.
    """
    settings = binding.settings
    bound = [index for each in binding.columns.values() for index in each.values()]
    cells = table.load([*base.columns, *bound, *_flag_columns(table, settings)])
    journal = Journal(table.source, cells.places, [*table.findings, *cells.findings])
    stamps = seconds(table, base, cells, settings, robot=True)
    values = cells.values[:, len(base.columns) :]
    edges = np.cumsum([0, *map(len, binding.columns.values())]).tolist()
    blocks = {
        name: values[:, a:b] for name, a, b in zip(binding.columns, edges, edges[1:], strict=False)
    }
    signals = values[:, : len(bound)]
    journals = {
        name: journal if name in reported else replace(journal, findings=[]) for name in blocks
    }
    garbled = [
        name
        for name in blocks
        if not convert(table, binding, name, blocks[name], joints, journals[name])
    ]

    measured = next((blocks[each] for each in POSITIONS if each in blocks), None)
    position = signals if measured is None else measured
    if free_run:
        position = blocks.get("ref", np.full((len(stamps), 1), np.nan))
    own: np.ndarray | slice = slice(None)
    checked = measured if settings.repair and measured is not None else signals[:, :0]
    if (foreign := foreign_rows(checked, blocks.get("ref"))).any():
        evidence = (
            f"{foreign.sum()} rows leap to other positions and back, as if a second publisher "
            "wrote them"
        )
        where = journal.places(np.flatnonzero(foreign))
        journal.repaired("foreign-rows", f"{evidence}, on {where}", "These rows are masked.")
        if free_run:
            for name in blocks.keys() & {*POSITIONS}:
                blocks[name][foreign] = np.nan
        else:
            signals[foreign], own = np.nan, np.flatnonzero(~foreign)
            journal = journal.of_rows(own)
            journals = {name: each.of_rows(own) for name, each in journals.items()}
    if (order := row_order(stamps[own], position[own], journal)) is not None:
        stamps[own], values[own] = stamps[own][order], values[own][order]
        every = np.arange(len(stamps))
        every[own] = every[own][order]
        order = every
    slow = len(stamps[own]) > 1 and bool(usual_step(stamps[own]) >= _PULSE)
    for name, block in blocks.items():
        kept = block[own]
        careful = settings.repair and name not in garbled
        # A log to predict from gives the first positions alone, and they are no hole.
        start_only = (
            name in POSITIONS and "ref" in blocks and np.isnan(kept[len(kept) // 2 :]).all()
        )
        faults = replace(journal, findings=[]) if start_only else journals[name]
        _repair(name, kept, tuple(binding.columns[name]), joints, careful, slow, faults)
        if not isinstance(own, slice):
            block[own] = kept

    time, masked = forward_clock(stamps[own], position[own], journal)
    if len(masked):
        signals[np.arange(len(stamps))[own][masked]] = np.nan
    if base.column is not None:
        gaps = report_gaps(time, stamps[own], journal, cells.starts)
        # Commands may be computed by the row and sent unevenly, so only positions show jitter.
        shown = measured is not None and not np.isnan(measured[len(measured) // 2 :]).all()
        position = measured if measured is not None and shown else position
        if _may_steady(settings) and (shown or settings.clock == "steady"):
            time = steady_clock(
                time, position[own], gaps, journal, force=settings.clock == "steady"
            )
    if not isinstance(own, slice):  # Another publisher's stamps mean nothing on this clock.
        time = times_through(own, time, len(stamps))
    usable = _usable_rows(table.source, settings, time, values[:, len(bound) :])
    channels = {name: (tuple(each), blocks[name]) for name, each in binding.columns.items()}
    findings = tuple(journal.findings)
    return Part(time, stamps, channels, usable, findings, table.held, cells.starts, order)


def _may_steady(settings: LogSetup) -> bool:
    return settings.clock == "steady" or (settings.clock == "auto" and settings.repair)


def convert(
    table: LogTable,
    binding: Binding,
    quantity: str,
    block: JointRows,
    joints: Joints,
    journal: Journal,
) -> bool:
    """Decode, scale and convert in place. False if the sign's encoding is not stated."""
    names, sound = tuple(binding.columns[quantity]), True
    stated = [
        (how, binding.stated(how, quantity, j), i)
        for how in _ENCODINGS
        for i, j in enumerate(names)
    ]
    for how, level, index in stated:
        if level:
            block[:, index] = decoded(block[:, index], how, level)
    signed = quantity in (*TORQUES, *SPEEDS) and not any(level for _, level, _ in stated)
    if signed and (found := find_encoding(block)):
        (how, level, hit), sound = found, False
        which = np.compress(hit, names).tolist()
        evidence = f"{quantity} of {', '.join(which)} {_ENCODINGS[how].format(level)}"
        keys = {"log": {how: {quantity: level if level % 1 else int(level)}}}
        journal.findings.append(cured(keys, "unsigned", table.source, evidence, *which))
    for (joint, index), column in zip(binding.columns[quantity].items(), block.T, strict=True):
        scale, unit = binding.stated("scale", quantity, joint), binding.unit(quantity, joint)
        if quantity in ("gain", "enabled") or (scale and not dimension(unit)):
            unit = ""  # Counts and the like, which only the scale explains.
        place = f"{table.source}, column {table.headers[index]!r}"
        logged = binding.followers.get(index, joint)
        try:
            factor, zero = to_si(unit, _dimensions(quantity, joints.sliding(logged)), place)
        except InputError as error:
            remedy = f"For counts, give the SI value of one as {quantity} under [log.scale]."
            raise InputError(f"{error} {remedy * (not dimension(unit))}".strip()) from None
        if law := joints.followers.get(logged):  # q = (q' − offset) / m, and τ = m τ'.
            factor *= law.multiplier if "tau" in quantity else 1 / law.multiplier
            zero = -law.offset / law.multiplier * (quantity in (*POSITIONS, "ref"))
        if (factor := factor * (scale or 1.0), zero) != (1, 0):
            with np.errstate(over="ignore"):
                column *= factor
            column += zero
    return sound


def _repair(
    quantity: str,
    block: JointRows,
    names: tuple[str, ...],
    joints: Joints,
    careful: bool,
    slow: bool,
    journal: Journal,
) -> None:
    """Mask and unwrap in place. Joints that share a fault on the same rows share a finding.

    Unless `careful`, only cells that hold no usable number are masked. A `slow` log has
    few rows in an acceleration.
    """
    faults: dict[tuple[str, str, str], list[str]] = {}

    def found(kind: str, what: str, rows: np.ndarray, fix: str, joint: str) -> None:
        if len(rows):
            faults.setdefault((kind, f"{what} on {journal.places(rows)}", fix), []).append(joint)

    masked, torque = "The value is masked.", quantity in TORQUES
    blank = np.flatnonzero(blank_rows(block)) if careful and torque else np.zeros(0, int)
    with ThreadPoolExecutor(4) as pool:
        screened = list((pool.map if len(block) > 2**18 else map)(repairs.screen, block.T))
    for joint, values, (suspects, plain) in zip(names, block.T, screened, strict=True):
        if not plain or len(blank):
            empty = np.flatnonzero(np.isnan(values))
            found("missing-value", "is empty or NaN", empty, masked, joint)
            found(
                "foreign-rows", "is zero, as if a second publisher wrote it,", blank, masked, joint
            )
            absurd = np.flatnonzero(np.abs(values) >= repairs.ABSURD)
            found("spike", f"jumps to {values[absurd[:1]].sum():.3g}", absurd, masked, joint)
            values[absurd], values[blank] = np.nan, np.nan
            suspects, _ = repairs.screen(values)
        if not careful:
            continue
        if quantity == "shaft_q" or (quantity in (*POSITIONS, "ref") and not joints.sliding(joint)):
            limits = (-np.inf, np.inf) if quantity == "shaft_q" else joints.limits(joint)
            jumps = repairs.unwrap(values, suspects, *limits)
            found("wrapped", "jumps by a full turn", jumps, "The angle is unwrapped.", joint)
            suspects = repairs.screen(values)[0] if len(jumps) else suspects
        if quantity in (POSITIONS if joints.touched else _MEASURED):
            rows = repairs.spikes(values, suspects, steps=torque, pulses=torque and slow)
            if joints.touched and len(rows):
                sound = np.setdiff1d(np.flatnonzero(np.isfinite(values)), rows)
                rows = rows[np.abs(values[rows] - np.interp(rows, sound, values[sound])) > _KNOCK]
            found("spike", f"jumps to {values[rows[:1]].sum():.3g} and back", rows, masked, joint)
            values[rows] = np.nan
    for (kind, what, fix), hit in faults.items():
        journal.repaired(kind, f"{quantity} of {', '.join(hit)} {what}", fix, *hit)


def _applies(stretch: Stretch, source: str) -> bool:
    """`run.csv` matches in any folder, and a bag's name matches each of its topics."""
    path = PurePath(source).as_posix()
    patterns = [start + stretch.log + end for start in ("", "*/") for end in ("", " *")]
    return any(fnmatch.fnmatch(path, pattern) for pattern in patterns)


def _flag_columns(table: LogTable, settings: LogSetup) -> list[int]:
    """The columns that stretches are read from, in the order in which `_usable_rows` takes them."""
    return [
        find(table, stretch.column)
        for stretch in (*settings.keep, *settings.leave_out)
        if stretch.column is not None and _applies(stretch, table.source)
    ]


def _usable_rows(
    source: str, settings: LogSetup, time: np.ndarray, flags: np.ndarray
) -> np.ndarray:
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
