"""What a simulated run comes to, as tables and as the content of metrics.json.

It is gathered in memory that does not grow with the run's length.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from torquefit.control.design import Design
from torquefit.control.monitor import CHECKS, Fault
from torquefit.simulation.loop import ClosedLoop
from torquefit.tables import Table

TRACE_POINTS = 2000
SETTLED, HOLD = 1e-4, 2.0
"""The tool has settled within this many m (a joint, rad). That is watched for so many s."""

_FEEDFORWARDS = {
    "none": "is feedback alone",
    "rigid": "adds the model's torque for rigid gearboxes",
    "flat": "adds the model's torque for elastic gearboxes",
}


class Traces(NamedTuple):
    """For plots: each point is the largest value of its stretch, with its sign."""

    time: np.ndarray
    error: np.ndarray
    tool_error: np.ndarray
    tau: np.ndarray
    feedback: np.ndarray


@dataclass(frozen=True)
class Errors:
    """The RMS, mean size and largest size of a signal over all position cycles."""

    rms: np.ndarray
    mean: np.ndarray
    max: np.ndarray


@dataclass(frozen=True)
class Ending:
    """Why a run ended at `time`, before its trajectory did."""

    diverged: bool
    time: float
    joint: str
    cause: str

    def __str__(self) -> str:
        if self.diverged:
            return f"{self.joint} diverged at {self.time:.4g} s. Likely cause: {self.cause}."
        return f"The monitor stopped the run at {self.time:.4g} s: {self.cause} on {self.joint}."


@dataclass(frozen=True)
class Performance:
    """One controller on one trajectory. SI units.

    Attributes:
        joint: Of the reference minus the true position of the links, (n,).
        tool: Of the tool's distance from its reference; NaN without a geometry.
        feedback: Of the torque that is not feed-forward, (n,).
        limited: (n,) the share of the cycles in which a limit cut the torque.
        faults: The monitor's, during the run.
        foreseen: Those on the trajectory alone, before the run.
        settling: The seconds from the reference's last stop until the robot has `SETTLED`. It is
            infinite if that takes most of `HOLD`, and NaN if it was not measured.
    """

    joint: Errors
    tool: Errors
    feedback: Errors
    limited: np.ndarray
    faults: tuple[Fault, ...]
    ending: Ending | None
    traces: Traces
    foreseen: tuple[Fault, ...] = ()
    settling: float = np.nan

    @property
    def error(self) -> float:
        """The tool's RMS error in mm; without a tool that moves, the joints' mean one in mrad."""
        return 1e3 * float(self.tool.rms if self.tool.rms > 0 else self.joint.rms.mean())


class Tally:
    """Sums and thinned traces of consecutive blocks, each a multiple of `stride` rows long."""

    def __init__(self, stride: int) -> None:
        self._stride, self.rows = stride, 0
        self._sums: dict[str, np.ndarray] = {}
        self._traces: list[Traces] = []

    def add(self, block: Traces, limited: np.ndarray) -> None:
        """Take every cycle of a block."""
        self.rows += len(block.time)
        for name, values in (*zip(block._fields[1:], block[1:], strict=True), ("limited", limited)):
            sizes = np.abs(values.T, order="C", dtype=float)
            new = np.array([(sizes**2).sum(-1), sizes.sum(-1), sizes.max(-1, initial=0.0)])
            old = self._sums.get(name, 0 * new)
            self._sums[name] = np.array([*(old[:2] + new[:2]), np.maximum(old[2], new[2])])
        self._traces.append(Traces(block.time[:: self._stride], *map(self._peaks, block[1:])))

    def errors(self, name: str) -> Errors:
        """Of one of the traces' signals, or of "limited"."""
        squares, sizes, largest = self._sums[name]
        rows = self.rows or np.nan
        return Errors(np.sqrt(squares / rows), sizes / rows, largest)

    def traces(self) -> Traces:
        """All blocks joined."""
        return Traces(*map(np.concatenate, zip(*self._traces, strict=True)))

    def _peaks(self, values: np.ndarray) -> np.ndarray:
        starts = np.arange(0, len(values), self._stride)
        high, low = np.maximum.reduceat(values, starts), np.minimum.reduceat(values, starts)
        return np.where(high > -low, high, low)


def metrics_of(
    joints: Sequence[str],
    tool: str,
    designs: Mapping[str, Design],
    outcomes: Mapping[str, Performance],
    best: str,
) -> dict[str, Any]:
    """SI units, except where a key says mm. Lists run over the joints."""
    controllers = {}
    for name, outcome in outcomes.items():
        design = designs[name]
        controllers[name] = {
            "tool_error_mm": {key: 1e3 * value for key, value in asdict(outcome.tool).items()},
            "joint_error": asdict(outcome.joint),
            "feedback_torque": asdict(outcome.feedback),
            "settling_time": outcome.settling,
            "share_at_limit": outcome.limited,
            "gains": design.controller.cascade.gains._asdict(),
            "link_filter": _link_filter(design),
            "margins": design.margins and asdict(design.margins),
            "foreseen_faults": [asdict(fault) for fault in outcome.foreseen],
            "faults": [asdict(fault) for fault in outcome.faults],
            "ended_early": outcome.ending and asdict(outcome.ending),
        }
    facts = {"simulated": True, "joints": joints, "tool": tool or None, "best": best}
    return facts | {"controllers": controllers}


def tables_of(
    joints: Sequence[str],
    loop: ClosedLoop,
    designs: Mapping[str, Design],
    outcomes: Mapping[str, Performance],
) -> tuple[Table, ...]:
    """The comparison, the errors by joint, the gains, and the monitor's faults if any."""
    errors = Table(
        "Joint error, RMS (simulated)",
        ("controller", *joints),
        [(name, *(1e3 * outcome.joint.rms)) for name, outcome in outcomes.items()],
        "In mrad, or mm for a sliding joint; the true link position against the reference.",
    )
    structures = {d.controller.linearising: d for d in designs.values() if d.margins}
    gains = (gains_table(joints, design) for design in structures.values())
    faults = _faults(outcomes)
    return _comparison(loop, outcomes), errors, *gains, *([faults] if faults.rows else [])


def gains_table(joints: Sequence[str], design: Design) -> Table:
    """The gains of a design with feedback, and its margins."""
    margins: Any = design.margins
    gains, linearising = design.controller.cascade.gains, design.controller.linearising
    found = (margins.gain, margins.phase, margins.modulus)
    columns = (
        gains.position,
        gains.velocity,
        *(found if margins.stable else np.nan * np.array(found)),
    )
    note = (
        "Margins: one loop cut at a time, at the worst of the poses with the most uneven inertia."
        if margins.stable
        else "The loop is unstable on the linearised robot, so it has no margins."
    )
    corners = zip(joints, _link_filter(design), strict=True)
    if slow := [f"{joint} {hertz:.2g} Hz" for joint, hertz in corners if np.isfinite(hertz)]:
        note += f" Against hunting, link encoders are read only up to: {', '.join(slow)}."
    unit = "1/s" if linearising else "Nm s/rad"
    return Table(
        "Gains and margins" + (" of exact linearisation" if linearising else ""),
        ("joint", "K_P [1/s]", f"K_V [{unit}]", "gain [dB]", "phase [deg]", "modulus"),
        list(zip(joints, *columns, strict=True)),
        note,
    )


def _link_filter(design: Design) -> np.ndarray:
    """(n,) in Hz, infinite where there is none."""
    corners, joints = design.controller.link_filter, len(design.controller.offset)
    return np.full(joints, np.inf) if corners is None else corners / (2 * np.pi)


def _comparison(loop: ClosedLoop, outcomes: Mapping[str, Performance]) -> Table:
    rows = []
    for name, outcome in outcomes.items():
        ending, remark = outcome.ending, "completed"
        if ending:
            remark = f"{'diverged' if ending.diverged else 'stopped'} at {ending.time:.4g} s"
        elif outcome.limited.max() > 0:
            remark = f"at a torque limit for {100 * outcome.limited.max():.2g}% of the time"
        sizes = (outcome.tool.rms, outcome.tool.max, outcome.joint.max.max())
        settling = f"over {0.75 * HOLD:g}" if outcome.settling == np.inf else outcome.settling
        rows.append((name, *(1e3 * float(size) for size in sizes), settling, remark))
    tool = f"The tool is the origin of {loop.tool}." if loop.tool else "This model has no geometry."
    known = [f"{name} {words}" for name, words in _FEEDFORWARDS.items() if name in outcomes]
    named = "Controllers are named after their feed-forward" + ": " * bool(known)
    return Table(
        "Tracking error (simulated)",
        ("controller", "tool RMS [mm]", "tool max [mm]", "joint max [mrad]", "settles [s]", "run"),
        rows,
        f"{named}{', '.join(known)}. {tool} It has settled once it stays within "
        f"{1e3 * SETTLED:g} mm of its final place, counted from the trajectory's last stop.",
    )


def _faults(outcomes: Mapping[str, Performance]) -> Table:
    rows = []
    for name, outcome in outcomes.items():
        foreseen = {(fault.check, fault.joint) for fault in outcome.foreseen}
        during = {(fault.check, fault.joint) for fault in outcome.faults}
        only_before = [f for f in outcome.foreseen if (f.check, f.joint) not in during]
        for fault in (*outcome.faults, *only_before):
            key = (fault.check, fault.joint)
            when = "both" if key in foreseen & during else "run" if key in during else "trajectory"
            rows.append((name, fault.joint, CHECKS[fault.check], fault.time, fault.duration, when))
    return Table(
        "Monitor",
        ("controller", "joint", "fault", "first at [s]", "for [s]", "found in"),
        rows,
        "The monitor is no certified safety function.",
    )
