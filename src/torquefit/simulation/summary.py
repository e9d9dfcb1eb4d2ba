"""Simulated runs as tables and as the content of metrics.json."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from torquefit.control.design import Design
from torquefit.control.monitor import CHECKS
from torquefit.simulation.loop import ClosedLoop
from torquefit.simulation.outcome import HOLD, SETTLED, Performance
from torquefit.tables import Table

_FEEDFORWARDS = {
    "none": "is feedback alone",
    "rigid": "adds the model's torque for rigid gearboxes",
    "flat": "adds the model's torque for elastic gearboxes",
}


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
