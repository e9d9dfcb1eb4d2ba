"""From limits and a criterion to a trajectory that is checked at the controller's rate."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from torquefit.errors import InputError, notice
from torquefit.excitation.condition import Condition
from torquefit.excitation.envelope import Envelope
from torquefit.excitation.information import LogDetCriterion
from torquefit.excitation.search import Criterion, MotionSearch
from torquefit.motion.fourier import FourierMotion, RestBasis, sampled
from torquefit.motion.trajectory import Trajectory
from torquefit.progress import Progress, silent
from torquefit.robot.description import Robot
from torquefit.robot.limits import joint_limits
from torquefit.robot.setup.root import Setup, load_setup

CRITERIA = ("logdet", "condition", "random", "servo", "sweep")
LONGEST_PERIOD = 30.0  # s. The search's cost grows with the square of the period.
CHECK_RATE = 1000.0  # Hz, at least, in the final check: a controller interpolates a slow file.
_QUICK_RATE = 250.0  # Hz, in the checks between searches, which only steer the next one.
_BRISK = 15.0  # rad/s².
_COMPARED = 15  # Random motions, enough for a steady median.
_RETRIES = 3  # Searches with a tighter torque limit, before the motion is shrunk instead.
_SHRINKS = (1.0, 0.995, 0.99, 0.98, 0.96, 0.93, 0.9, 0.85, 0.8, 0.7, 0.6, 0.5, 0.35, 0.2, 0.1, 0.05)


@dataclass(frozen=True)
class MotionDesign:
    """The periods of a motion, one after the other, and how it compares.

    `value` is a measure that is lower for a better motion: the variance of the predicted
    torque, or the condition number. `typical` is its median over random feasible motions.
    """

    periods: list[FourierMotion]
    value: float
    typical: float
    base_parameters: int

    def trajectory(self, rate: float, slowdown: float = 1.0) -> Trajectory:
        """Sampled at `rate` Hz."""
        return sampled([period.slowed(slowdown) for period in self.periods], rate)


def with_quick_limits(robot: Robot, setup: Setup, joints: Sequence[str], rise: float) -> Setup:
    """`setup` with a brisk acceleration, reached in `rise` seconds, where none is stated.

    Under the cautious defaults of other motions, a quick part would not overcome friction.
    """
    limits = joint_limits(robot, setup, joints)
    usual = [_BRISK / (4 if robot.joints[j].kind == "prismatic" else 1) for j in joints]
    acceleration = np.where(np.isinf(limits.acceleration), usual, limits.acceleration)
    jerk = np.where(np.isinf(limits.jerk), acceleration / rise, limits.jerk)
    if np.isinf(limits.acceleration).any() or np.isinf(limits.jerk).any():
        notice(
            f"Where none is stated, a joint is given {_BRISK:g} rad/s² (a quarter in m/s²), "
            f"reached in {rise:g} s. Give acceleration and jerk under [joints.NAME]."
        )
    stated = zip(joints, acceleration.tolist(), jerk.tolist(), strict=True)
    return load_setup({"joints": {j: {"acceleration": a, "jerk": b} for j, a, b in stated}}, setup)


def design(
    envelope: Envelope,
    start: np.ndarray,
    *,
    criterion: str,
    duration: float,
    rate: float,
    harmonics: int | None = None,
    seed: int = 0,
    earlier: Mapping[str, Any] | None = None,
    bounds: Mapping[str, tuple[float, float]] | None = None,
    progress: Progress = silent,
) -> MotionDesign:
    """A motion within `envelope` by one of `CRITERIA`.

    A duration above `LONGEST_PERIOD` is split into equal periods: a designed one is repeated, and
    random ones all differ. By default the harmonics reach up to 1 Hz, as in the thesis.
    """
    count = math.ceil(duration / LONGEST_PERIOD)
    basis = RestBasis(duration / count, harmonics or max(6, round(duration / count)))
    search, rng = MotionSearch(envelope, basis, start), np.random.default_rng(seed)
    progress("Compiling the dynamics", 0.0)
    information = LogDetCriterion(envelope.physical, envelope.states, duration, earlier)
    measure = information.variance

    def checked(coefficients: np.ndarray, cost: Criterion | None) -> FourierMotion:
        for _ in range(_RETRIES):
            if not envelope.tighten(sampled([search.motion(coefficients)], _QUICK_RATE)):
                break
            coefficients = search.settle(coefficients, cost)
        return feasible(envelope, search.motion(coefficients), rate)

    if criterion == "random":
        periods = []
        for index in range(count):
            progress("Drawing random motions", index / count)
            periods.append(checked(search.settle(search.draw(rng)), None))
    else:
        cost: Criterion = information
        if criterion == "condition":
            cost = condition = Condition(
                envelope.physical, envelope.limits.velocity, bounds or {}, envelope.free
            )
            measure = condition.number
        periods = [checked(search.best(cost, rng, progress), cost)] * count
    others = []
    for index in range(_COMPARED):
        progress("Comparing with random motions", index / _COMPARED)
        others.append(measure(search.jets(search.settle(search.draw(rng)))))
    value = measure(search.jets(periods[0].coefficients))
    return MotionDesign(periods, value, float(np.median(others)), information.rank)


def feasible(envelope: Envelope, motion: FourierMotion, rate: float) -> FourierMotion:
    """`motion`, shrunk towards its start until it and its slowed copy break nothing."""
    rate *= math.ceil(CHECK_RATE / rate)
    headroom = envelope.headroom(sampled([motion], rate).motion)
    # The slack covers peaks between two samples, and rounding where the file is read.
    motion = motion.scaled(np.minimum(1.0, 0.999 * headroom))
    for factor in _SHRINKS:
        shrunk = motion.scaled(factor)
        slow = sampled([shrunk.slowed(envelope.slowdown)], rate / envelope.slowdown)
        found = envelope.breaches(sampled([shrunk], rate))
        found = found or envelope.breaches(slow, clearance=False)
        if not found:
            return shrunk
    raise InputError(
        f"No motion meets the limits: even in a very small one, {found[0]}. Relax that limit in "
        "the setup file, or choose another --start."
    )
