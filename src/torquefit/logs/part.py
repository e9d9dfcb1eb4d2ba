"""One table of a robot's log, loaded, converted to SI and repaired."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from torquefit.logs import repairs
from torquefit.logs.binding import Binding
from torquefit.logs.clock import forward_clock, report_gaps, row_order
from torquefit.logs.jitter import steady_clock
from torquefit.logs.joints import Joints
from torquefit.logs.journal import Journal
from torquefit.logs.recording import DERIVATIVES, Finding
from torquefit.logs.stretches import flag_columns, usable_rows
from torquefit.logs.table import Table
from torquefit.logs.timebase import Timebase, seconds
from torquefit.logs.units import dimension, to_si
from torquefit.logs.vocabulary import POSITIONS, TORQUES
from torquefit.robot.setup.log import LogSetup

_MEASURED = (*POSITIONS, *TORQUES, "qd", "motor_qd")


@dataclass(frozen=True)
class Part:
    """Channels that share a clock.

    `channels` holds each quantity's joints and its (rows, len(joints)) values. `time` is repaired
    and counts from `origin_of(stamps)`; `stamps` is as logged, in s.
    """

    time: np.ndarray
    stamps: np.ndarray
    channels: dict[str, tuple[tuple[str, ...], np.ndarray]]
    usable: np.ndarray
    findings: tuple[Finding, ...]


def _dimensions(quantity: str, sliding: bool | None) -> tuple[str, ...]:
    if quantity in ("current", "temperature"):
        return (quantity,)
    if quantity in TORQUES:
        pair = ("torque", "force")
        sliding = None if quantity == "motor_tau" else sliding
    else:
        name = quantity.rpartition("_")[2]
        order = DERIVATIVES.index(name) if name in DERIVATIVES else 0
        pair = (f"angle{order}", f"length{order}")
    return pair if sliding is None else (pair[sliding],)


def unit_of(table: Table, binding: Binding, quantity: str, joint: str) -> str:
    """A column's unit: from its header, the setup file, or the end of its name."""
    index = binding.columns[quantity][joint]
    given = binding.settings.units.get(quantity, "")  # type: ignore[call-overload]
    given = given.get(joint, "") if isinstance(given, dict) else given
    return table.unit(index) or given or binding.units.get(index, "")


def amperes_as_current(table: Table, binding: Binding) -> Binding:
    """A torque column in A is a current, whatever it is called."""
    columns = {quantity: dict(each) for quantity, each in binding.columns.items()}
    units = dict(binding.units)
    for quantity in ("tau", "motor_tau"):
        for joint, index in binding.columns.get(quantity, {}).items():
            if dimension(unit := unit_of(table, binding, quantity, joint)) == "current":
                columns.setdefault("current", {})[joint] = columns[quantity].pop(joint)
                units[index] = unit
    return replace(binding, columns={q: c for q, c in columns.items() if c}, units=units)


def load_part(
    table: Table, binding: Binding, base: Timebase, joints: Joints, reported: tuple[str, ...]
) -> Part:
    """Load the bound columns. Faults are reported for the quantities in `reported`."""
    settings = binding.settings
    flags = flag_columns(table, settings)
    bound = [index for each in binding.columns.values() for index in each.values()]
    cells = table.load([*base.columns, *bound, *flags])
    journal = Journal(table.source, cells.places, list(cells.findings))
    stamps = seconds(table, base, cells, settings, robot=True)
    values = cells.values[:, len(base.columns) :]
    spans, start = {}, 0
    for quantity, each in binding.columns.items():
        spans[quantity] = slice(start, start + len(each))
        for joint, index in each.items():
            place = f"{table.source}, column {table.headers[index]!r}"
            dimensions = _dimensions(quantity, joints.sliding(joint))
            factor, zero = to_si(unit_of(table, binding, quantity, joint), dimensions, place)
            if (factor, zero) != (1, 0):
                values[:, start] *= factor
                values[:, start] += zero
            start += 1
        start = spans[quantity].stop
    position = next((spans[each] for each in POSITIONS if each in spans), slice(0, start))
    order = row_order(stamps, values[:, position], journal)
    if order is not None:
        stamps, values = stamps[order], np.asfortranarray(values[order])
    for quantity, each in binding.columns.items():
        faults = journal if quantity in reported else Journal(table.source, cells.places)
        _repair(quantity, values[:, spans[quantity]], tuple(each), joints, settings, faults)
    time, masked = forward_clock(stamps, values[:, position], journal)
    values[masked, :start] = np.nan
    if base.column is not None and len(time) > 2:
        gaps = report_gaps(time, stamps, journal)
        moves = any(quantity in spans for quantity in POSITIONS)
        if settings.clock == "steady" or (settings.clock == "auto" and settings.repair and moves):
            force = settings.clock == "steady"
            time = steady_clock(time, values[:, position], gaps, journal, force=force)
    usable = usable_rows(table.source, settings, time, values[:, start:])
    channels = {q: (tuple(each), values[:, spans[q]]) for q, each in binding.columns.items()}
    return Part(time, stamps, channels, usable, tuple(journal.findings))


def _repair(
    quantity: str,
    block: np.ndarray,
    names: tuple[str, ...],
    joints: Joints,
    settings: LogSetup,
    journal: Journal,
) -> None:
    """Mask and unwrap in place. Joints that share a fault on the same rows share a finding."""
    faults: dict[tuple[str, str, str], list[str]] = {}

    def found(kind: str, what: str, rows: np.ndarray, fix: str, joint: str) -> None:
        if len(rows):
            faults.setdefault((kind, f"{what} on {journal.places(rows)}", fix), []).append(joint)

    masked = "The value is masked."
    with ThreadPoolExecutor(4) as pool:
        screened = list((pool.map if len(block) > 2**18 else map)(repairs.screen, block.T))
    for joint, values, (suspects, plain) in zip(names, block.T, screened, strict=True):
        if not plain:
            empty = np.flatnonzero(np.isnan(values))
            found("missing-value", "is empty or NaN", empty, masked, joint)
            absurd = np.flatnonzero(np.abs(values) >= repairs.ABSURD)
            found("spike", f"jumps to {values[absurd[:1]].sum():.3g}", absurd, masked, joint)
            values[absurd] = np.nan
            suspects, _ = repairs.screen(values)
        if not settings.repair:
            continue
        if quantity in (*POSITIONS, "ref") and not joints.sliding(joint):
            jumps = repairs.unwrap(values, suspects, *joints.limits(joint))
            found("wrapped", "jumps by a full turn", jumps, "The angle is unwrapped.", joint)
            suspects = repairs.screen(values)[0] if len(jumps) else suspects
        if quantity in _MEASURED:
            rows = repairs.spikes(values, suspects)
            found("spike", f"jumps to {values[rows[:1]].sum():.3g} and back", rows, masked, joint)
            values[rows] = np.nan
    for (kind, what, fix), hit in faults.items():
        journal.repaired(kind, f"{quantity} of {', '.join(hit)} {what}", fix, *hit)
