"""A description as a table, and what is wrong with it, before any log is looked at."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal

import numpy as np

from torquefit.logs.recording import Finding
from torquefit.robot.description import Robot
from torquefit.robot.inertia import is_consistent, to_central
from torquefit.robot.left_out import Gap
from torquefit.robot.setup.root import Setup
from torquefit.tables import Table

_REFIT = "Put in the values from CAD: the fit keeps near them where the data says little."


def robot_table(robot: Robot, setup: Setup) -> Table:
    """One row per movable joint, with the mass of the body that it carries."""
    masses = dict.fromkeys(robot.joints, 0.0)
    carriers: dict[str, str | None] = {}
    for name, joint in robot.joints.items():
        carrier = carriers[joint.child] = name if joint.moves else carriers.get(joint.parent)
        if carrier and (inertia := robot.links[joint.child].inertia) is not None:
            masses[carrier] += inertia[0]
    rows = []
    for name in robot.movable:
        joint, drive = robot.joints[name], setup.joint(name)
        kind = joint.kind if drive.lock is None else f"locked at {drive.lock:g}"
        limits = (joint.lower, joint.upper, joint.velocity, joint.effort)
        rows.append((name, kind, *limits, masses[name], drive.gear))
    header = ("joint", "type", "lower", "upper", "speed", "torque", "mass", "gear")
    note = f"SI units; – is unknown. Root link {robot.root}, tip {robot.tip(robot.movable)}."
    if passive := [j.part_of or j.name for j in robot.joints.values() if j.passive]:
        note += f" Closed chains move {', '.join(dict.fromkeys(passive))}."
    soft = [
        "{} {:.3g} to {:.3g}".format(joint.name, *np.clip([joint.lower, joint.upper], *joint.soft))
        for joint in robot.joints.values()
        if joint.soft[0] > joint.lower or joint.soft[1] < joint.upper
    ]
    note += f" Motions keep to the soft limits: {', '.join(soft)}." if soft else ""
    laws = {name: robot.leader(x) for name, x in robot.joints.items() if x.mimic}
    coupled = [
        f"{name} = {x.multiplier:g} × {x.joint}" + f" {x.offset:+g}" * bool(x.offset)
        for name, x in laws.items()
    ]
    note += f" These joints follow others: {', '.join(coupled)}." if coupled else ""
    return Table(f"Robot {robot.name} ({robot.source})", header, rows, note)


def drive_table(robot: Robot) -> Table | None:
    """What the description says of each joint's drive; None if it says nothing."""
    rows = []
    for name in robot.movable:
        drive = robot.joints[name].drive
        own = drive.actuator
        gains = (own.kp, own.kd) if own and own.kind == "position" else (None, None)
        values = (drive.armature, drive.damping, drive.friction, own and own.delay)
        rows.append((name, own and own.kind, *gains, *values))
    header = ("joint", "actuator", "kp", "kd", "armature", "damping", "friction", "delay")
    said = any(any(row[1:]) for row in rows)
    return Table("Drives as described", header, rows, "SI units, link side.") if said else None


def as_finding(gap: Gap) -> Finding:
    """A gap that matters is a warning: a fit would refuse it."""
    level: Literal["warning", "note"] = "warning" if gap.matters else "note"
    return Finding(gap.kind, level, gap.source, gap.cause, gap.remedy, gap.joints)


def _moving_links(robot: Robot) -> dict[str, str]:
    """Each link that can move, with the last joint that moves it."""
    moved: dict[str, str] = {}
    for joint in robot.joints.values():
        if joint.kind != "fixed" or joint.parent in moved:
            moved[joint.child] = joint.name if joint.kind != "fixed" else moved[joint.parent]
    return moved


def _round(value: float) -> bool:
    return value > 0 and abs(np.log10(value) - round(np.log10(value))) < 1e-6


def placeholders(robot: Robot) -> dict[str, str]:
    """The links whose inertial values nobody measured, each with the sign of it."""
    moved = _moving_links(robot)
    bodies = {
        name: to_central(inertia)
        for name in moved
        if (inertia := robot.links[name].inertia) is not None and inertia[0] > 0
    }
    reach = sum(float(np.linalg.norm(joint.origin[:3, 3])) for joint in robot.joints.values())
    masses = Counter(mass for mass, _, _ in bodies.values())
    total = sum(mass * count for mass, count in masses.items())
    signs = {}
    for name, (mass, centre, tensor) in bodies.items():
        moments = np.linalg.eigvalsh(tensor)
        sphere = np.ptp(moments) < 1e-9 * abs(moments[-1])
        if mass < 1e-3 * total and moments[-1] < 1e-3:
            continue  # A frame that was given a token mass to please a simulator.
        if reach and moments[-1] > mass * max(reach, 2 * float(np.linalg.norm(centre)), 0.3) ** 2:
            signs[name] = "an inertia too large for its mass and the robot's size"
        elif sphere and _round(moments[0]):
            signs[name] = "round numbers, equal about all axes"
        elif masses[mass] > max(2, len(bodies) / 2) and _round(mass) and not centre.any():
            signs[name] = "the same round mass as the others, at its origin"
    for name in robot.movable:
        below = {robot.joints[name].child}
        for joint in robot.joints.values():
            below |= {joint.child} if joint.parent in below else set()
        if not below & bodies.keys():
            signs[robot.joints[name].child] = "no mass"
    return signs


def check_description(robot: Robot) -> Iterator[Finding]:
    """Placeholder or impossible inertias, and links that are used but not declared."""
    moved = _moving_links(robot)

    def finding(kind: str, links: list[str], what: str, fix: str) -> Finding:
        joints = tuple(dict.fromkeys(moved[link] for link in links))
        evidence = f"{', '.join(links)} {'have' if len(links) > 1 else 'has'} {what}"
        return Finding(kind, "warning", robot.source, evidence, fix, joints)

    signs = placeholders(robot)
    for sign in dict.fromkeys(signs.values()):
        links = [link for link in signs if signs[link] == sign]
        yield finding("placeholder-inertia", links, f"placeholder inertial values: {sign}", _REFIT)
    impossible = [
        name
        for name in moved
        if (inertia := robot.links[name].inertia) is not None and not is_consistent(inertia)
    ]
    if impossible:
        what = (
            "an impossible inertia: a principal moment is negative, exceeds the sum of the other "
            "two, or has no mass behind it"
        )
        fix = "Check the units and the order of ixx ... izz. The fit gives a possible one."
        yield finding("impossible-inertia", impossible, what, fix)
    tied = tuple(name for name, joint in robot.joints.items() if joint.mimic)
    if tied and robot.document.format == "mjcf":
        evidence = f"equalities tie {', '.join(tied)} to other joints, so the model lacks them"
        fix = "Their masses and drives count with the joints that they follow."
        yield Finding("left-out-followers", "note", robot.source, evidence, fix, tied)
    for link in robot.undeclared:
        evidence = f"a joint uses the link {link!r}, which is never declared"
        fix = f'It is taken as the fixed world. Other tools will need <link name="{link}"/>.'
        yield Finding("undeclared-link", "repaired", robot.source, evidence, fix)
