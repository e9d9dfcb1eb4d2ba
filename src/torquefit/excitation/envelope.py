"""All that a designed motion must respect, as a penalty for the search and as a final check."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import jax
import numpy as np

from torquefit.codegen import native
from torquefit.errors import InputError
from torquefit.excitation.information import softened, steady_torque
from torquefit.models.base import TorqueModel
from torquefit.models.physical import PhysicalModel
from torquefit.models.planned import torque_of
from torquefit.motion.collision.clearance import Clearance
from torquefit.motion.restrictions import RATES, Restrictions
from torquefit.motion.trajectory import Trajectory
from torquefit.numerics.arrays import Array, JointRows, JointVector
from torquefit.robot.description import Robot
from torquefit.robot.limits import Limits, joint_limits
from torquefit.robot.setup.root import Setup

# The penalty begins this far inside a limit: it is soft, and it sees only the search's points.
_TORQUE_SHARE, _PADDING = 0.97, 0.015
_LENGTH = 0.2
"""An intrusion of this many metres costs as much as exceeding a limit by its whole size."""
_SAMPLES = 600  # Random states: several for each base parameter of a large arm.
_HOME_WITHIN = 0.7  # Of the half range. Zero further out than this leaves no room to swing.
_HOLDING_SHARE = 0.85  # Of a torque limit. A start that needs more leaves none for the motion.


class Envelope:
    """Joint limits, the torque limits under `model`, and clearance.

    `physical` stands in for the model in the search. `slowdown` is that of the trial copy, whose
    torque can be the larger one where acceleration was offsetting gravity.

    Attributes:
        states: (3, rows, n) random positions, speeds and accelerations within the limits.
        free: (n,) the joints that are not locked. The others stay at their locks.
        home: (n,) the preferred start: zero, or mid-range where zero is near a limit or beyond.
    """

    def __init__(
        self,
        robot: Robot,
        setup: Setup,
        limits: Limits,
        model: TorqueModel,
        physical: PhysicalModel,
        slowdown: float,
    ) -> None:
        self.joints, self.limits, self.slowdown = physical.joints, limits, slowdown
        self.free = np.array([setup.joint(name).lock is None for name in self.joints])
        torque = torque_of(model, setup, self.joints)
        self.restrictions = Restrictions.of(setup, self.joints, limits, torque)
        for joint in itertools.compress(self.joints, self.free & (limits.lower == limits.upper)):
            raise InputError(
                f"setup, at joints.{joint}: lower equals upper, so the joint cannot move. Widen "
                "its range, or hold it with lock."
            )
        self.size = np.stack(
            [(limits.upper - limits.lower) / 2, limits.velocity, limits.acceleration, limits.jerk]
        )
        self._centre = np.zeros_like(self.size)
        self.size[0, ~self.free] = 1.0
        locked = self.restrictions.of_joints()
        self._centre[0] = (locked.lower + locked.upper) / 2
        spread = np.random.default_rng(0).uniform(-1, 1, (3, _SAMPLES, len(self.joints)))
        self.states = self._centre[:3, None] + self.size[:3, None] * spread * self.free
        roomy = self.free & (np.abs(self._centre[0]) <= _HOME_WITHIN * self.size[0])
        self.home = np.where(roomy, 0.0, self._centre[0])
        self.clearance = Clearance(robot, setup, physical.tree, self.states[0], self.home)
        # Links that are never far apart have a smaller margin, and need the rest of their gap.
        margins = np.array(self.clearance.margins)
        padding = np.where(margins < setup.collision.margin, margins / 4, margins)
        self._padding = padding.clip(1e-3, _PADDING)

        self.physical, load = softened(physical, limits.velocity), self.restrictions.load
        steady = lambda jet: load @ steady_torque(self.physical, jet)  # noqa: E731
        self._torque = native.map_rows(lambda _, jet: steady(jet))
        self._torque_gradient = native.map_rows(
            lambda _, row: jax.vjp(steady, row[0])[1](row[1])[0]
        )
        self._loaded, self._most = bool(self.restrictions.torque), self.restrictions.limits.torque
        self._torque_share = np.full(len(load), _TORQUE_SHARE)
        self.unchecked = list(self.clearance.unchecked)
        if torque is None:
            self.unchecked.append("Torque: the description has no masses; give a --model.")
        elif free := list(itertools.compress(self.joints, np.isinf(limits.torque))):
            self.unchecked.append(
                f"The torque of {', '.join(free)}: no limit is known; set torque under "
                "[joints.NAME]."
            )
        if np.isfinite(limits.torque_rate).any():
            self.unchecked.append("The torque rate: friction makes it jump at every reversal.")

    def headroom(self, jets: Sequence[JointRows] | Array) -> JointVector:
        """(n,) the factor on each joint's excursions that takes it to its first kinematic limit."""
        start, tiny = jets[0][0], 1e-300
        factors = [
            (self.limits.upper - start) / ((jets[0] - start).max(axis=0) + tiny),
            (start - self.limits.lower) / ((start - jets[0]).max(axis=0) + tiny),
            *(self.size[order] / (np.abs(jets[order]).max(axis=0) + tiny) for order in (1, 2, 3)),
        ]
        return np.where(self.free, np.min(factors, axis=0), 0.0)

    def penalty(self, jets: np.ndarray) -> tuple[float, np.ndarray]:
        """The mean of all squared excesses over `jets`, (4, rows, n), and its gradient."""
        excess = _beyond((jets - self._centre[:, None]) / self.size[:, None], 1.0)
        total, gradient = np.sum(excess**2), excess / self.size[:, None]
        if len(drives := self.restrictions.matrix[len(self.joints) :]):
            excess, size = self._drive_excess(jets)
            total += np.sum(excess**2)
            gradient += (excess / size) @ drives
        if self._loaded:
            for pace in (1.0, 1 / self.slowdown):
                timing = pace ** np.arange(3)[:, None, None]
                value, slope = self._torque_penalty(jets[:3] * timing)
                total += value
                gradient[:3] += slope * timing
        if self.clearance.gaps:
            room, pullback = self.clearance.room(jets[0], _PADDING)
            intrusion = np.minimum(room - self._padding, 0) / _LENGTH
            total += np.sum(intrusion**2)
            gradient[0] += pullback(intrusion / _LENGTH)
        return float(total) / jets.shape[1], gradient * (2 / jets.shape[1])

    def _drive_excess(self, jets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How far the coupled drives exceed their limits, (4, rows, drives), and in what unit."""
        own, drives = self.restrictions, slice(len(self.joints), None)
        upper = np.stack([own.limits.upper - own.offset, *(vars(own.limits)[x] for x in RATES)])
        lower = np.vstack([own.limits.lower - own.offset, -upper[1:]])
        size = np.vstack([np.abs(own.matrix) @ self.size[0], upper[1:]])[:, None, drives]
        values = jets @ own.matrix[drives].T
        return (values - values.clip(lower[:, None, drives], upper[:, None, drives])) / size, size

    def _torque_penalty(self, jets: np.ndarray) -> tuple[float, np.ndarray]:
        states = jets.swapaxes(0, 1)
        excess = _beyond(self._torque(None, states) / self._most, self._torque_share)
        slope, rows = np.zeros_like(states), excess.any(axis=1)
        if rows.any():
            slope[rows] = self._torque_gradient(None, (states[rows], excess[rows] / self._most))
        return np.sum(excess**2), slope.swapaxes(0, 1)

    def tighten(self, trajectory: Trajectory) -> bool:
        """Lower the search's torque limit wherever the full model exceeds the real one."""
        if not self._loaded:
            return False
        torque = self.restrictions.values(trajectory.time, trajectory.motion)["torque"]
        excess = np.abs(torque).max(axis=0) / self._most - 1
        self._torque_share -= np.where(excess > 0, np.minimum(excess + 0.02, 0.2), 0.0)
        return bool((excess > 0).any())

    def breaches(self, trajectory: Trajectory, *, clearance: bool = True) -> list[str]:
        """Every limit that `trajectory` breaks at any of its rows, under the full model."""
        found = [str(each) for each in self.restrictions.violations(trajectory, 0.0)]
        if clearance and self.clearance.gaps:
            least = self.clearance.least_room(trajectory.motion.q)
            found += [
                self.clearance.intrusion(gap, least[gap])
                for gap in np.flatnonzero(least < 0).tolist()
            ]
        return found

    def start(self, given: np.ndarray | None) -> np.ndarray:
        """`given` if the robot can rest there; without it, the roomy pose nearest to `home`."""
        if given is None:
            inner = (self.states[0] - self._centre[0]) * 0.8 + self._centre[0]
            others = np.vstack([self.home + (inner - self.home) * k for k in (0.1, 0.3, 0.6, 1)])
            distance = np.linalg.norm((others - self.home) / self.size[0], axis=1)
            poses = np.vstack([self.home, others[np.argsort(distance)]])
        else:
            poses = given[None]
        own = self.restrictions
        at, lower, upper = own.positions(poses), own.limits.lower, own.limits.upper
        offset = 1 + np.maximum(lower - at, at - upper) / (np.abs(own.matrix) @ self.size[0])
        offset[(at == lower) & (at == upper)] = 0.0
        load = np.zeros_like(at)
        if self._loaded:
            torque = self._torque(None, np.stack([poses, 0 * poses, 0 * poses], axis=1))
            load = np.abs(torque) / self._most
        room = self.clearance.room(poses, 2 * _PADDING)[0]
        strain = np.hstack([offset - 1, load - 1, -room / _LENGTH])
        roomy = (load < _HOLDING_SHARE).all(axis=1) & (room > self._padding).all(axis=1)
        roomy &= (offset < 1).all(axis=1)
        best = np.argmax(roomy) if roomy.any() else np.argmin(strain.max(axis=1))
        if strain[best].max() < 0:
            return poses[best]
        kind, index = divmod(int(np.argmax(strain[best])), len(own.axes))
        if kind == 0:
            low, high = lower[index], upper[index]
            reason = f"{own.axes[index]} must lie strictly between {low:.4g} and {high:.4g}"
            reason = f"{own.axes[index]} is locked at {low:.4g}" if low == high else reason
        elif kind == 1:
            reason = (
                f"{own.axes[index]} needs a torque of {abs(torque[best, index]):.4g} to hold "
                f"still, and its limit is {self._most[index]:.4g}"
            )
        else:
            gap = int(np.argmin(room[best]))
            reason = self.clearance.intrusion(gap, room[best, gap])
        if given is not None:
            raise InputError(
                f"--start: {reason}. Choose another pose, or change that limit or --reserve."
            )
        raise InputError(
            f"None of {len(poses)} poses tried meets the limits. In the best one, {reason}. Relax "
            "that limit in the setup file, or name a pose that meets it with --start."
        )


def with_reserve(
    limits: Limits, robot: Robot, setup: Setup, joints: Sequence[str], share: float
) -> Limits:
    """`limits` with `share` of each one that the description gives kept free.

    A robot never follows exactly, and its controller stops it at these limits. One that the setup
    file states is the user's choice for this motion, and stays.
    """
    described, half = joint_limits(robot, Setup(), joints), (limits.upper - limits.lower) / 2
    inward = {"lower": half, "upper": -half, "velocity": -limits.velocity, "torque": -limits.torque}
    changes = {}
    for key, size in inward.items():
        unstated = [getattr(setup.joint(name), key) is None for name in joints]
        kept = np.where(unstated & np.isfinite(getattr(described, key)), size, 0.0)
        changes[key] = getattr(limits, key) + share * kept
    return replace(limits, **changes)


def _beyond(share: np.ndarray, limit: JointVector | float) -> np.ndarray:
    return share - np.clip(share, -limit, limit)
