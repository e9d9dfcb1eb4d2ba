"""The one place that decides whether what is left out of a description or a log changes a result.

The readers list what they do not take over as `Robot.omissions`. To model one of those, stop
listing it. Each function here returns `Gap`s: `inspect` shows them, and the others `refuse`.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import dropwhile
from typing import Literal

import numpy as np

from torquefit.errors import InputError, notice
from torquefit.robot.description import Joint, Robot
from torquefit.robot.load import active_joints
from torquefit.robot.setup.per_joint import per_joint
from torquefit.robot.setup.root import Setup, load_setup
from torquefit.robot.statics import Statics

Use = Literal["poses", "fit", "torque"]
"""What a command takes from a description: its kinematics, a fit's start, or its own torque."""
_SPOILED: dict[Use, tuple[str, ...]] = {
    "poses": ("loop", "geometry"),
    "fit": ("loop", "geometry", "force"),
    "torque": ("loop", "geometry", "force", "value"),
}
NEGLIGIBLE = 0.02
"""Of the robot's largest torque. The jaw of a small servo arm makes 1%, and fingers far less."""
_CARRIED = 0.3
"""Of the robot's weight on its feet. Wrong masses of hanging legs can pose as about 0.1."""
_PLAY = 0.1
"""In rad. A hinge that cannot leave zero by more is a gear's play, which the logs take in."""
_POSTURES = 12


@dataclass(frozen=True)
class Gap:
    """Something that the model lacks. If it `matters`, the result would be wrong."""

    kind: str
    source: str
    cause: str
    remedy: str
    joints: tuple[str, ...]
    matters: bool


def refuse(gaps: Iterable[Gap]) -> None:
    """Raise for the first gap that matters, or else tell the user of each."""
    gaps = list(gaps)
    for gap in sorted(gaps, key=lambda each: not each.matters):
        if gap.matters:
            raise InputError(f"{gap.source}: {gap.cause}. {gap.remedy}")
        notice(f"{gap.source}: {gap.cause}. {gap.remedy}")


def of_description(robot: Robot, setup: Setup, joints: Sequence[str], use: Use) -> Iterator[Gap]:
    """What the file holds and the model of `joints` lacks."""
    following = robot.looped if robot.looped & {*joints} else set()
    for each in robot.omissions:
        acted = {robot.leader(robot.joints[name]).joint for name in each.joints}
        if each.key and all(_states(setup, each.key, name) for name in acted & {*joints}):
            continue
        matters = each.kind in _SPOILED[use] and not acted.isdisjoint({*joints, *following})
        cause = f"{each.what} is not modelled"
        remedy = (
            f"{each.remedy}." if matters or each.kind == "note" else "That changes nothing here."
        )
        yield Gap(f"left-out-{each.kind}", robot.source, cause, remedy, each.joints, matters)
    for joint in robot.joints.values():
        if joint.moves or joint.kind == "fixed":
            continue
        if setup.base is not None and joint.child == robot.trunk:
            continue
        base = not any(each.moves for each in robot.chain(joint.parent)) and joint.kind != "ball"
        above = (robot.chain(robot.joints[name].child) for name in joints)
        carries = any(each is joint for chain in above for each in chain)
        matters = not base and (
            carries or (use != "poses" and effect(robot, setup, joints, [joint.name]) > NEGLIGIBLE)
        )
        cause = f"the {joint.kind} joint {joint.name} is held as in a fixture, in the file's pose"
        remedy = "Record the logs that way." if base else "It carries too little to matter."
        if matters:
            remedy = "Make it fixed if it stands still, or else replace it by hinges and slides."
        yield Gap("held-joint", robot.source, cause, remedy, (joint.name,), matters)


def _states(setup: Setup, key: str, joint: str) -> bool:
    if key == "coupling":
        return bool(setup.coupling and joint in setup.coupling.joints)
    if key == "gravity_compensation":
        return setup.servo.gravity_compensation is not None
    return getattr(setup.joint(joint), key) is not None


def require_fixed_base(robot: Robot, setup: Setup) -> None:
    """For the commands that would take a robot on its feet as bolted down."""
    if setup.base is not None:
        raise InputError(
            f"{robot.source}: with [base] this robot's trunk floats, which only fit, predict, "
            "inspect and dynamics allow for. For the robot in a fixture, give its description "
            "without [base]; the one that a fit has written has the fitted values."
        )


def admitted(robot: Robot, setup: Setup, use: Use) -> Setup:
    """Refuse a robot whose free joints cannot be modelled, but hold a gripper's light linkage.

    Returns:
        `setup` with the locks of those linkages.
    """
    if held := light_linkages(robot, setup):
        notice(f"{robot.source}: the light linkage of {', '.join(held)} is held at zero.")
        setup = load_setup({"joints": {name: {"lock": 0.0} for name in held}}, setup)
    refuse(of_description(robot, setup, active_joints(robot, setup), use))
    return setup


def light_linkages(robot: Robot, setup: Setup) -> list[str]:
    """The free joints in loops, if they move too little mass to matter to the others."""
    loops = (robot.looped, *(each.joints for each in robot.omissions if each.kind == "loop"))
    tied = {robot.leader(robot.joints[name]).joint for joints in loops for name in joints}
    inside = [name for name in active_joints(robot, setup) if name in tied]
    rest = [name for name in active_joints(robot, setup) if name not in tied]
    if not (inside and rest):
        return []
    loads = np.abs(Statics(robot, setup, [*inside, *rest]).loads({})).max(axis=0)
    light = loads[: len(inside)].max() <= NEGLIGIBLE * loads.max()
    return inside if light and effect(robot, setup, rest, inside) <= NEGLIGIBLE else []


def effect(
    robot: Robot,
    setup: Setup,
    joints: Sequence[str],
    held: Sequence[str],
    positions: Mapping[str, np.ndarray] | None = None,
) -> float:
    """How much the loads of `joints` change if those `held` are at `positions`, or anywhere.

    It is the largest change of a root-mean-square load, over the largest load in the same unit.
    A hinge between two of `joints` turns the axes beyond it, so its angle counts too, however
    little is described there.
    """
    statics, rng = Statics(robot, setup, joints), np.random.default_rng(0)
    locks = setup.locks()

    def anywhere(name: str) -> float:
        if positions and name in positions:
            return rng.choice(positions[name])
        joint = robot.joints[name]
        span = 0.5 if joint.kind == "prismatic" else np.pi
        return rng.uniform(*np.clip([-span, span], joint.lower, joint.upper))

    postures = [locks | {name: anywhere(name) for name in joints} for _ in range(_POSTURES)]
    assumed = np.array([statics.loads(each) for each in postures])
    drawn = [{name: anywhere(name) for name in held} for _ in postures]
    true = np.array([statics.loads(a | b) for a, b in zip(postures, drawn, strict=True)])
    size, change = (np.sqrt((x**2).sum(axis=1).mean(axis=0)) for x in (assumed, true - assumed))
    sliding = np.array([robot.joints[name].kind == "prismatic" for name in joints])
    largest = np.array([size[sliding == each].max() for each in sliding])
    turns = (
        np.mean([2 * abs(np.sin((each[name] - locks.get(name, 0.0)) / 2)) for each in drawn])
        for name in _hinges_between(robot, joints) & {*held}
    )
    return float(max([*change / np.maximum(largest, np.finfo(float).tiny), *turns]))


def _hinges_between(robot: Robot, joints: Sequence[str]) -> set[str]:
    """Those that have one of `joints` above them, and one below."""
    found = set()
    for name in joints:
        chain = dropwhile(lambda x: x.name not in joints, robot.chain(robot.joints[name].child))
        found |= {each.name for each in chain if each.moves and each.kind != "prismatic"}
    return found


def _is_play(joint: Joint) -> bool:
    return joint.kind == "revolute" and max(-joint.lower, joint.upper) <= _PLAY


def of_absent(robot: Robot, setup: Setup, joints: Sequence[str], source: str) -> Iterator[Gap]:
    """The joints that are neither among `joints` nor locked, and so would be taken at zero."""
    absent = [x for x in robot.movable if x not in joints and setup.joint(x).lock is None]
    if not absent:
        return
    cause, remedy = f"it has no columns for {', '.join(absent)}", "They are held at zero."
    linked = [x for x in absent if x in robot.looped and robot.looped & {*joints}]
    free = [x for x in absent if not _is_play(robot.joints[x])]
    if matters := bool(linked) or effect(robot, setup, joints, free) > NEGLIGIBLE:
        absent = [x for x in free if effect(robot, setup, joints, [x]) > NEGLIGIBLE / 2] or free
        absent = linked or absent
        cause = f"it has no columns for {', '.join(absent)}, whose position changes the torques"
        remedy = (
            "Log it too or, if it stood still, say where in a setup file (--setup), as in "
            f"[joints.{absent[0]}] lock = 0.0."
        )
    yield Gap("not-logged", source, cause, remedy, tuple(absent), matters)


def of_unread(
    robot: Robot, setup: Setup, joints: Sequence[str], logged: Mapping[str, np.ndarray], source: str
) -> Iterator[Gap]:
    """The joints that the model holds, and whose `logged` positions are elsewhere."""
    for name, positions in logged.items():
        positions = positions[np.isfinite(positions)]
        if len(positions) and effect(robot, setup, joints, [name], {name: positions}) > NEGLIGIBLE:
            cause = (
                f"{name} is logged between {positions.min():.4g} and {positions.max():.4g}, but "
                f"the model holds it at {setup.joint(name).lock or 0.0:g}"
            )
            remedy = f"Fit a model that has this joint, or the right lock under [joints.{name}]."
            yield Gap("not-held", source, cause, remedy, (name,), True)


def _limbs(robot: Robot, joints: Sequence[str]) -> int:
    """How many begin at the root. Those that loops join, as a delta's, are one."""

    def first(link: str) -> set[str]:
        return {*[joint.name for joint in robot.chain(link) if joint.moves][:1]}

    limbs = [first(robot.joints[name].child) for name in joints]
    groups: list[set[str]] = []
    for own in (*limbs, *(first(a) | first(b) for a, b in (loop.links for loop in robot.loops))):
        groups = [g for g in groups if not g & own] + [own.union(*(g for g in groups if g & own))]
    return sum(any(group & own for own in limbs) for group in groups)


def of_support(
    robot: Robot,
    setup: Setup,
    joints: Sequence[str],
    channels: Mapping[str, np.ndarray],
    source: str,
) -> Iterator[Gap]:
    """Whether a log is of a robot on its feet, where the model has it hanging in a fixture.

    Inertia and friction average out over a log. So its mean torque is that of the hanging limbs,
    less that of the share of the robot's weight which the feet carry.
    """
    if setup.base is not None:
        return
    servo = "tau" not in channels or np.isnan(channels["tau"]).all()
    if not np.any(setup.gravity) or (servo and "ref" not in channels):
        return
    q = channels["q"]
    torque = channels["ref"] - q if servo else channels["tau"]
    rows = np.flatnonzero(np.isfinite(q + torque).all(axis=1))
    statics, hanging, standing = Statics(robot, setup, joints), [], []
    locks = setup.locks()
    floats = any(joint.kind == "floating" for joint in robot.joints.values())
    if not floats and _limbs(robot, joints) < 2:
        return
    weight = sum(mass[3, 3] for mass in statics.masses.values())
    for row in np.random.default_rng(0).choice(rows, _POSTURES) if len(rows) else ():
        posture = locks | dict(zip(joints, q[row], strict=True))
        poses = statics.poses(posture)
        feet = statics.feet(poses)
        if len(feet) >= (1 if floats else 2):
            hanging.append(statics.loads(posture)[0])
            standing.append(
                -weight * np.mean([statics.lifting(poses, *x) for x in feet.items()], 0)
            )
    if len(standing) < _POSTURES / 2:
        return
    mean, free, loaded = torque[rows].mean(axis=0), np.mean(hanging, 0), np.mean(standing, 0)
    if servo and np.isfinite(kp := per_joint(setup.servo.kp, joints)).all():
        mean = kp * mean
    elif servo:  # Without the gain, only the direction in which the joints give way is known.
        steady = np.linalg.norm(mean) > np.linalg.norm(torque[rows].std(axis=0)) / 3
        mean *= steady * np.linalg.norm(free + loaded) / (np.linalg.norm(mean) or 1.0)
    share = (mean - free) @ loaded / (loaded @ loaded or 1.0)
    explained = share**2 * (loaded @ loaded) > np.sum((mean - free) ** 2) / 3
    if share > _CARRIED and explained:
        cause = "the legs carry the robot's weight, but the model has its trunk held in a fixture"
        remedy = (
            "Add [base] to a setup file (--setup) to fit the torques of a robot on its feet, or "
            "record with the trunk held and the feet in the air."
        )
        yield Gap("on-its-feet", source, cause, remedy, tuple(joints), True)
