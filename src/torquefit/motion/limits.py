"""The limits that a motion is planned for."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from torquefit.errors import notice
from torquefit.mechanics.loops import Closure, check_closed, closes
from torquefit.robot.description import Robot
from torquefit.robot.limits import Limits, joint_limits
from torquefit.robot.setup.root import Setup

TURNING_SPEED, SLIDING_SPEED = 1.0, 0.25
"""Assumed in rad/s and m/s where no velocity limit is stated."""
SECONDS_TO_FULL_SPEED, SECONDS_TO_FULL_ACCELERATION = 0.5, 0.1
_SAMPLES, _NARROWING = 2000, 0.95


def planning_limits(
    robot: Robot | None, setup: Setup, joints: Sequence[str], *, bounded: bool = False
) -> Limits:
    """The stated limits, with a cautious velocity, acceleration and jerk where there is none.

    With `bounded`, an unlimited position becomes a range of one turn, or of 1 m. An unknown
    torque limit stays infinite. One notice lists what was assumed.
    """
    limits, assumed = completed_limits(robot, setup, joints, bounded)
    if assumed:
        notice(
            f"Limits assumed where none is stated ({'; '.join(assumed)}). "
            "Give yours under [joints.NAME] in the setup file."
        )
    return limits


def completed_limits(
    robot: Robot | None, setup: Setup, joints: Sequence[str], bounded: bool
) -> tuple[Limits, list[str]]:
    """`planning_limits`, and words for what was assumed."""
    limits = joint_limits(robot, setup, joints)
    sliding = np.array([bool(robot and robot.joints[j].kind == "prismatic") for j in joints])
    assumed = []

    def completed(name: str, default: np.ndarray, rule: str) -> np.ndarray:
        stated = getattr(limits, name)
        lacking = [joint for joint, value in zip(joints, stated, strict=True) if np.isinf(value)]
        if lacking:
            which = "" if len(lacking) == len(joints) else f" of {', '.join(lacking)}"
            assumed.append(f"{name}{which}: {rule}")
        return np.where(np.isinf(stated), default, stated)

    speed = np.where(sliding, SLIDING_SPEED, TURNING_SPEED)
    velocity = completed("velocity", speed, f"{TURNING_SPEED:g} rad/s or {SLIDING_SPEED:g} m/s")
    ramp, rise = SECONDS_TO_FULL_SPEED, SECONDS_TO_FULL_ACCELERATION
    acceleration = completed("acceleration", velocity / ramp, f"full speed in {ramp:g} s")
    jerk = completed("jerk", acceleration / rise, f"full acceleration in {rise:g} s")
    lower, upper = limits.lower, limits.upper
    if bounded:
        span = np.where(sliding, 1.0, 2 * np.pi)
        lower = completed("lower", np.where(np.isinf(upper), -span / 2, upper - span), "−π, −0.5 m")
        upper = completed("upper", lower + span, "one turn or 1 m above lower")
    rates = {"velocity": velocity, "acceleration": acceleration, "jerk": jerk}
    return replace(limits, lower=lower, upper=upper, **rates), assumed


def one_turn(limits: Limits) -> tuple[np.ndarray, np.ndarray]:
    """The ends, (n,) each, of at most 2π of each joint's range, as near to zero as it allows."""
    lower = np.maximum(limits.lower, np.minimum(-np.pi, limits.upper - 2 * np.pi))
    return lower, np.minimum(limits.upper, lower + 2 * np.pi)


def within_loops(limits: Limits, closure: Closure | None, joints: Sequence[str]) -> Limits:
    """`limits` drawn in about the described assembly, until the loops close everywhere in them."""
    if closure is None:
        return limits
    looped = np.isin(range(len(joints)), [joint for own in closure.drivers for joint in own])
    home = closure.home[: len(joints)].clip(limits.lower, limits.upper)
    # Most of these lie on a face, an edge or a corner, where a loop fails first.
    places = np.random.default_rng(0).uniform(-1, 2, (_SAMPLES, len(joints))).clip(0, 1)
    for share in _NARROWING ** np.arange(100):
        ends = np.array([limits.lower, limits.upper])
        lower, upper = np.where(looped, home + share * (ends - home), ends)
        if closes(closure.for_planning(), lower + places * (upper - lower)).all():
            break
    check_closed(closure.for_planning(), home[None], "The joints' limits")
    if share < 1:
        notice(
            f"{', '.join(compress(joints, looped))} use {share:.0%} of their range, so that the "
            "closed chain keeps clear of singular postures and of its passive joints' limits."
        )
    return replace(limits, lower=lower, upper=upper)
