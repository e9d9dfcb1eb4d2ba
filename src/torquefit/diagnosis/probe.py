"""A small linear model around the description, cheap enough to refit for every suspicion.

    τⱼ = gainⱼ · (s · description + springs + payload)ⱼ + rotor, friction and offset of joint j

The scale s and the payload's mass and first moments are shared by all joints. A reading of the
log costs Σⱼ log(rms of joint j's residual), so each joint counts alike whatever its unit, and a
saving of 0.7 halves one joint's residual.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np

from torquefit.codegen import native
from torquefit.diagnosis.sample import LAGS, Sample
from torquefit.mechanics.kinematics import body_poses
from torquefit.mechanics.rigid_body import inverse_dynamics
from torquefit.models.nominal import nominal_model
from torquefit.numerics.arrays import JointMatrix, JointRows, JointVector, Vector3
from torquefit.robot.description import Robot
from torquefit.robot.setup.root import Setup

_SCALES = (0.6, 1.8)  # How far the description's masses may be off as a whole.
_HEAVIEST = 1.0  # Of the arm's mass. Without a bound, a payload could stand for any torque scale.
_PRESLIDING = (3e-4, 3e-3)  # rad. Friction that builds up over such a travel looks like a delay.
_FLOOR = 0.03  # Of a torque's spread: else a noiseless log shows large savings in what is tiny.
_CONSTANT = 1e-9  # Nm: the filter's rounding.


@dataclass(frozen=True)
class Hypothesis:
    """One way to read a log, each array (n,).

    The joints stand at unmix · (factor · q[order]) + offset. Joint j's torque is in column
    `torques`, `lag` places later, at `gain` times its true size. With `per_drive`, torques and
    friction belong to the mixed angles, as those of coupled drives do. The torque may include the
    description's weight and its springs or not; the joints in `springs` have an unstated one.
    """

    order: np.ndarray
    factor: JointVector
    offset: JointVector
    torques: np.ndarray
    gain: JointVector
    lag: np.ndarray
    gravity: Vector3
    unmix: JointMatrix
    per_drive: bool = False
    with_gravity: bool = True
    with_springs: bool = True
    springs: tuple[int, ...] = ()


@dataclass(frozen=True)
class ProbeFit:
    """Per joint: the residual's rms, the torque's spread, and the mean friction along the motion.

    `rigid` is (rows, n), the part of the torque that the joints share.
    """

    rms: JointVector
    spread: JointVector
    friction: JointVector
    rigid: JointRows

    @property
    def cost(self) -> float:
        """Σ log rms."""
        return float(np.log(self.rms).sum())


def _stacked(columns: Sequence[np.ndarray]) -> np.ndarray:
    """k arrays of (rows, n) as one regression per joint, (n, rows, k)."""
    return np.array([column.T for column in columns]).transpose(1, 2, 0)


def _solve(gram: np.ndarray, right: np.ndarray) -> np.ndarray:
    """A column that is only rounding, such as gravity about a vertical axis, gets no weight."""
    ridge = 1e-9 * gram.diagonal(axis1=-2, axis2=-1) + 1e-14
    return np.linalg.solve(gram + ridge[..., None] * np.eye(gram.shape[-1]), right)


class ProbeRegression:
    """The model for one reading of the positions; torques and gains can still be varied."""

    def __init__(
        self, sample: Sample, shared: list[np.ndarray], own: list[np.ndarray], heaviest: float
    ) -> None:
        self._sample, self._heaviest = sample, heaviest
        degressive = np.sign(sample.qd) * np.sqrt(np.abs(sample.qd))
        # At rest, friction may hold its last value, let go of it, or do anything between.
        friction = [sample.direction, sample.direction * sample.moves, sample.qd, degressive]
        self._own = _stacked([*friction, sample.qdd, np.ones_like(sample.q), *own])
        across = self._own.transpose(0, 2, 1)
        self._inverse = _solve(across @ self._own, np.eye(across.shape[1])) @ across
        # A torque that never changes was not measured, and must not bend what the joints share.
        measured = np.ptp(sample.later[len(LAGS) // 2], axis=0) > _CONSTANT
        self._shared = _stacked(shared) * measured[:, None, None]
        self.described = shared[0] + shared[1]
        self._rest = self.unexplained(self._shared)
        self._gram = self._rest.transpose(0, 2, 1) @ self._rest / len(sample.q)

    def torque(self, reading: Hypothesis) -> np.ndarray:
        """The logged torque of each joint under `reading`, (rows, n)."""
        return self._sample.torque(reading.lag)[:, reading.torques]

    def columns(self, joint: int) -> np.ndarray:
        """All that can explain one joint's torque, (rows, k)."""
        return np.hstack([self._own[joint], self._shared[joint]])

    def unexplained(self, targets: np.ndarray) -> np.ndarray:
        """What each joint's own terms leave of (n, rows, m) targets."""
        return targets - self._own @ (self._inverse @ targets)

    def fit(self, reading: Hypothesis, *, gains: bool = False) -> tuple[ProbeFit, np.ndarray]:
        """The best fit, and its gains: those of `reading`, or with `gains` the best near them."""
        tau = self.torque(reading)
        rest = self.unexplained(tau.T[:, :, None])[..., 0]
        cross = (rest[:, None, :] @ self._rest)[:, 0] / len(tau)
        spread = tau.std(0) + 1e-9
        power = np.mean(rest**2, axis=1) + (_FLOOR * spread) ** 2
        gain, variance = reading.gain, power
        for _ in range(12 if gains else 4):  # Reweighting minimises the sum of logarithms.
            gram = (self._gram.T @ (gain**2 / variance)).T
            weights = _weights(gram, gain / variance @ cross, gains, self._heaviest)
            size, agreement = self._gram @ weights @ weights, cross @ weights
            if gains:
                best = (agreement + 1e-4 * variance * gain) / (size + 1e-4 * variance)
                gain = np.where(best * gain > 0, best, gain)  # Signs are another suspect's.
            variance = np.maximum(power - 2 * gain * agreement + gain**2 * size, 1e-24)
        rigid = (self._shared @ weights).T * gain
        terms = self._inverse[:, :4] @ (tau - rigid).T[:, :, None]
        friction = (self._own[:, :, :4] @ terms)[..., 0].T * self._sample.direction
        along = friction.mean(0) * np.sign(gain)
        # Friction cannot drive a joint, so what it would have to supply stays unexplained.
        return ProbeFit(np.sqrt(variance + np.minimum(along, 0) ** 2), spread, along, rigid), gain


def _weights(gram: np.ndarray, right: np.ndarray, pinned: bool, heaviest: float) -> np.ndarray:
    """Of the shared columns: 1 for the springs, s for the description, then the free ones.

    The first free one is a mass, which is at most `heaviest`.
    """

    def after(*known: float) -> np.ndarray:
        count = len(known)
        rest = _solve(gram[count:, count:], right[count:] - gram[count:, :count] @ known)
        return np.concatenate([known, rest])

    weights = after(1.0, 1.0) if pinned else after(1.0)
    if (scale := min(max(weights[1], _SCALES[0]), _SCALES[1])) != weights[1]:
        weights = after(1.0, scale)
    return weights if weights[2] <= heaviest else after(1.0, scale, heaviest)


class Probe:
    """Builds regressions from the description's dynamics."""

    def __init__(self, robot: Robot, setup: Setup, joints: Sequence[str], trusted: bool) -> None:
        self.model = model = nominal_model(robot, setup, joints)
        self.trusted, self.coupling = trusted, setup.coupling_matrix(joints)
        torques = native.map_rows(
            lambda given, row: (
                inverse_dynamics(model.tree, *given, *row),
                model.spring_torque(row[0]) + model.pin_torque(*row[:2]),
            )
        )
        # A reading of the log at which a loop does not close explains nothing.
        self._torques = lambda *given: [np.nan_to_num(each) for each in torques(*given)]

    def as_logged(self) -> Hypothesis:
        """The reading in which nothing is wrong."""
        index = np.arange(len(self.model.joints))
        ones, gravity = np.ones(len(index)), np.asarray(self.model.gravity)
        return Hypothesis(index, ones, 0 * ones, index, ones, 0 * index, gravity, np.diag(ones))

    def off_axis(self, poses: JointRows) -> JointVector:
        """The sine of the angle from each joint's axis to the centre of the mass that it carries.

        Turning the joint by θ turns the line to that centre by θ times this, so a link that spins
        about its own length hardly moves it. It is the mean over some `poses`, and 1 for a slide.
        """
        tree, inertia = self.model.tree, self.model.loaded_inertia
        carries = np.array(
            [np.isin(range(len(inertia)), tree.support(b)) for b in range(len(inertia))]
        )

        def sines(_: None, q: JointVector) -> jax.Array:
            rotation, origin = map(jnp.stack, zip(*body_poses(tree, q), strict=True))
            moments = inertia[:, :1] * origin + jnp.einsum("bij,bj->bi", rotation, inertia[:, 1:4])
            lever = carries.T @ moments - carries.T @ inertia[:, :1] * origin
            along = jnp.einsum("bi,bij,bj->b", lever, rotation, tree.axis)
            return jnp.sqrt(jnp.maximum(1 - along**2 / ((lever**2).sum(1) + 1e-30), 0))

        mean = native.map_rows(sines)(None, poses).mean(axis=0)
        own = [tree.coordinates.index(joint) for joint in range(len(tree.joints))]
        return np.where(tree.prismatic, 1.0, mean[own])

    def regression(
        self, sample: Sample, reading: Hypothesis, *, loose: bool = False, presliding: bool = False
    ) -> ProbeRegression:
        """`loose` also frees each body's mass and first moments, and gives each joint a spring
        and a gain: whatever a poor description or an unstated counterbalance could do.
        `presliding` lets friction build up gradually after a reversal.
        """
        logged = sample.moved(reading.order, reading.factor)
        moved = logged.mixed(reading.unmix)
        moved = replace(moved, q=moved.q + reading.offset)
        motion, gravity = (moved.q, moved.qd, moved.qdd), reading.gravity
        inertia = self.model.loaded_inertia
        described, springs = self._torques((inertia, gravity * reading.with_gravity), motion)
        units = np.moveaxis(self.model.payload_map, 2, 0)[:4]
        heaviest = _HEAVIEST * inertia[:, 0].sum()
        if loose or not self.trusted:
            every = np.eye(inertia.size).reshape(*inertia.shape, *inertia.shape)
            units = every[:, :4].reshape(-1, *inertia.shape)
            heaviest = np.inf
        free = [self._torques((unit, gravity), motion)[0] for unit in units]
        shared = [springs * reading.with_springs, described * self.trusted, *free]
        if reading.per_drive:
            shared, described = [each @ reading.unmix for each in shared], described @ reading.unmix
            moved = logged
        own = [moved.q, moved.q**2, described] if loose else []
        if reading.springs and not loose:
            where = np.isin(np.arange(len(reading.order)), reading.springs)
            own = [moved.q * where, moved.q**2 * where]
        if presliding:
            own += [moved.direction * np.exp(-moved.travel / each) for each in _PRESLIDING]
        own += [] if reading.per_drive else self._coupled(moved)
        return ProbeRegression(moved, shared, own, heaviest)

    def _coupled(self, sample: Sample) -> list[np.ndarray]:
        """A drive that moves with several joints passes its friction and inertia to each."""
        drives, acts = sample.mixed(self.coupling), self.coupling != 0
        return [
            np.outer(values[:, drive], acts[drive])
            for drive in np.flatnonzero(acts.sum(1) > 1)
            for values in (drives.direction, drives.qd, drives.qdd)
        ]

    def fit(self, sample: Sample, reading: Hypothesis, **freedoms: bool) -> ProbeFit:
        """The fit of one reading."""
        return self.regression(sample, reading, **freedoms).fit(reading)[0]
