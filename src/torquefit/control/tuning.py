"""Gains from a bandwidth, checked against the margins at poses along the motion."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from torquefit.codegen import native
from torquefit.control.cascade import Gains, Notch
from torquefit.control.feedforward import filter_lag, link_encoders
from torquefit.control.flexible_joints import FlexibleJointModel
from torquefit.control.margins import LinearPlant, Margins, margins
from torquefit.errors import InputError
from torquefit.logs.motion import Motion
from torquefit.numerics.arrays import Array
from torquefit.robot.setup.control import ControlSetup
from torquefit.robot.setup.per_joint import per_joint

BANDWIDTH = 16.0
"""Of the velocity loops by default, in Hz. It gives the thesis's K_P of 20/s."""

_MODULUS = 0.5  # The customary least distance of a loop from −1.
_BACK_OFF, _TRIES = 0.8, 16  # Gains that miss it fall by 2 dB at a time, and by 30 dB at most.
_LAG_ANGLE = 0.5  # The phase, in rad, that the loop's delays may take at its fastest crossover.
# In 1/s. Without it, an undamped wrist that would ring up over minutes would decide every gain.
_DECAY = 0.25
_UNLOADED = 0.1  # A joint whose load falls to this share of its largest may enter its backlash.
_SAG = 0.01  # The error, in rad, at which feedback alone should carry a joint's load.


@dataclass(frozen=True)
class LinearisedArm:
    """A model at some samples of a motion.

    Attributes:
        link_mass: (rows, n, n) the inertia without the rotors.
        torque: (rows, n) from the model's initial state.
        load: (rows, n) the part of it that passes through the gearboxes, without friction.
        assumed_damping: (n,) a share of critical damping that is added to each gearbox's own.
    """

    dynamics: FlexibleJointModel
    link_mass: np.ndarray
    torque: np.ndarray
    load: np.ndarray
    assumed_damping: np.ndarray | float = 0.0

    @classmethod
    def of(cls, dynamics: FlexibleJointModel, motion: Motion) -> "LinearisedArm":
        """Refuses a model in which some motion has no inertia."""

        def look(_: None, row: Motion) -> tuple[Array, Array, Array]:
            mass, load = dynamics.link_mass(row.q, row.qd), dynamics.load(*row[:3])
            return mass, dynamics.first_torque(row), load @ dynamics.uncoupling

        poses = cls(dynamics, *native.map_rows(look)(None, motion))
        if not np.isfinite(poses.mass).all() or not np.isfinite(poses.torque).all():
            raise InputError("The model is not finite on this motion. Check its units and range.")
        sizes, directions = np.linalg.eigh(poses.mass)
        if sizes[:, 0].min() <= 1e-11 * sizes.max():
            joint = dynamics.model.joints[np.abs(directions[sizes[:, 0].argmin(), :, 0]).argmax()]
            raise InputError(
                f"Joint {joint!r} moves no inertia, so its acceleration is undefined. Give its "
                f"link an <inertial>, or set rotor_inertia or lock under [joints.{joint}]."
            )
        return poses

    @property
    def mass(self) -> np.ndarray:
        """M, (rows, n, n)."""
        return self.link_mass + self._by_joint(self.dynamics.rotor)

    @property
    def inertia(self) -> np.ndarray:
        """(n,) the mean of M's diagonal."""
        return np.diagonal(self.mass.mean(axis=0))

    @property
    def least_inertia(self) -> np.ndarray:
        """(n,) what each motor feels at high frequency, with the other joints free."""
        plants = (self.linear(row, np.zeros(self.dynamics.size, bool)) for row in self.extremes())
        felt = [np.diagonal(p.motor @ np.linalg.solve(p.mass, p.motor.T)) for p in plants]
        return 1 / np.max(felt, axis=0)

    def extremes(self) -> list[int]:
        """The rows whose inertia is farthest from the mean diagonal, above and below, and row 0."""
        scale = np.sqrt(np.outer(self.inertia, self.inertia))
        sizes = np.linalg.eigvalsh(self.mass / scale)
        return sorted({0, int(sizes[:, 0].argmin()), int(sizes[:, -1].argmax())})

    @property
    def unloaded(self) -> np.ndarray:
        """(n,) the joints whose load reverses on this motion, or nearly does."""
        least = np.maximum(self.load.min(axis=0), -self.load.max(axis=0))
        return least <= _UNLOADED * np.abs(self.load).max(axis=0)

    @property
    def resonance(self) -> float:
        """The fastest natural frequency of the free robot, in rad/s."""
        plants = (self.linear(row, np.zeros(self.dynamics.size, bool)) for row in self.extremes())
        squares = (np.linalg.eigvals(np.linalg.solve(p.mass, p.stiffness)) for p in plants)
        return float(np.sqrt(max(each.real.max() for each in squares)))

    def linear(self, row: int, on_link: np.ndarray, slack: bool = False) -> LinearPlant:
        """The plant at one row. The gears are in full contact, but for the unloaded if `slack`."""
        dynamics, size, physical = self.dynamics, self.dynamics.size, self.dynamics.model.physical
        deflections = np.eye(size)[:, dynamics.elastic]
        link = np.eye(size, size + deflections.shape[1])
        deflection = np.hstack([np.zeros((size, size)), deflections])
        motor = link + dynamics.uncoupling @ deflection
        viscous = physical.friction.viscous if physical else np.zeros(size)
        # A link without inertia would make the mass singular; a trace of it changes no margin.
        link_mass = self.link_mass[row] + 1e-6 * self._by_joint(dynamics.rotor)
        mass = link.T @ link_mass @ link + motor.T @ self._by_joint(dynamics.rotor) @ motor
        damping = link.T @ self._by_joint(dynamics.link_friction * viscous) @ link
        damping += motor.T @ self._by_joint((1 - dynamics.link_friction) * viscous) @ motor
        damping += 2 * _DECAY * mass
        stiffness = np.zeros_like(mass)
        if gears := dynamics.elasticity:
            loose = slack * self.unloaded * gears.play * gears.inverse_sharpness / 2
            compliance = 1 / gears.stiffness + loose
            stiffness = deflection.T @ (deflection / compliance[:, None])
            mobility = np.diagonal(deflection @ np.linalg.solve(mass, deflection.T))
            critical = 2 * np.sqrt(gears.stiffness / np.where(gears.elastic, mobility, np.inf))
            dampers = gears.damping + self.assumed_damping * critical
            damping += deflection.T @ (deflection * dampers[:, None])
        sensed = np.where(on_link[:, None], link, motor)
        return LinearPlant(mass, damping, stiffness, motor, sensed, np.eye(size))

    def margins(
        self,
        gains: Gains,
        settings: ControlSetup,
        linearising: bool = False,
        slack: bool = False,
        link_filter: np.ndarray | None = None,
    ) -> Margins:
        """The worst margins over the extreme poses."""
        model = self.dynamics.model
        notch, each = notch_of(settings, model.joints), []
        for row in self.extremes():
            plant = self.linear(row, link_encoders(settings, model), slack)
            plant = plant._replace(link_filter=link_filter)
            plant = plant._replace(mixing=self.mass[row]) if linearising else plant
            each.append(margins(plant, gains, notch, settings))
        return Margins.worst(each)

    def _by_joint(self, by_drive: np.ndarray) -> np.ndarray:
        return self.dynamics.coupling.T @ np.diag(by_drive) @ self.dynamics.coupling


def choose_gains(poses: LinearisedArm, settings: ControlSetup, linearising: bool = False) -> Gains:
    """The stated gains, else those of the stated bandwidth, else the fastest that are safe.

    The default is `BANDWIDTH` on each joint's mean inertia. A light joint with a heavy load gets
    more, none gets more than the delays allow, and all are lowered until the modulus margin holds.
    """
    joints = poses.dynamics.model.joints
    inertia = np.ones(len(joints)) if linearising else poses.inertia
    bandwidth = per_joint(settings.bandwidth, joints)
    position = per_joint(settings.position_gain, joints)
    velocity = per_joint(settings.velocity_gain, joints) * inertia / poses.inertia
    velocity = np.where(np.isnan(velocity), Gains.of(inertia, bandwidth).velocity, velocity)
    integral = 1 / per_joint(settings.integral_time, joints, np.inf)

    usual = Gains.of(inertia, BANDWIDTH)
    fastest = _LAG_ANGLE / (settings.delay + settings.step + filter_lag(settings))
    if linearising:
        wanted = np.minimum(usual.velocity, fastest)
    else:
        holding = np.abs(poses.torque).max(axis=0) / (_SAG * usual.position)
        wanted = np.minimum(np.maximum(usual.velocity, holding), fastest * poses.least_inertia)

    def completed(chosen: np.ndarray) -> Gains:
        chosen = np.where(np.isnan(velocity), chosen, velocity)
        crossover = np.where(np.isnan(velocity), np.minimum(chosen, usual.velocity), chosen)
        # One K_P for all joints, so that their lags match and the tool stays on its path.
        slowest = (crossover / inertia)[chosen > 0].min(initial=np.inf) / (2 * np.pi)
        limit = _LAG_ANGLE / 2 / (settings.delay + settings.position_cycle / 2)
        common = min(Gains.of(inertia, slowest).position[0], limit)
        return Gains(np.where(np.isnan(position), common, position), chosen, integral)

    if not np.isnan(velocity).any():
        return completed(wanted)
    tried = []
    for _ in range(_TRIES):
        gains = completed(wanted)
        found = poses.margins(gains, settings, linearising, link_filter=_stated(settings, poses))
        tried.append((found.modulus.min() if found.stable else 0.0, gains))
        if tried[-1][0] >= _MODULUS:
            break
        wanted = wanted * np.where(found.stable & (found.modulus >= _MODULUS), 1.0, _BACK_OFF)
    return max(tried, key=lambda pair: pair[0])[1]


def choose_link_filter(
    poses: LinearisedArm, gains: Gains, settings: ControlSetup, linearising: bool = False
) -> np.ndarray | None:
    """(n,) in rad/s, the frequency up to which each position loop reads the link; None for all.

    Within its backlash a gearbox has the small stiffness c₀, and a loop on the link alone is stable
    only for K_P K_V < c₀. Where that fails on a joint that may be unloaded, the corner starts at
    twice K_P and is halved until the loop is stable there, and once more as a margin.
    """
    dynamics, stated = poses.dynamics, _stated(settings, poses)
    loose = link_encoders(settings, dynamics.model) & dynamics.elastic & poses.unloaded
    corners = np.full(dynamics.size, np.inf) if stated is None else stated
    free = loose & np.isinf(corners)

    def stable(link_filter: np.ndarray | None) -> bool:
        return poses.margins(gains, settings, linearising, True, link_filter).stable

    if not free.any() or stable(stated):
        return stated
    for halvings in range(_TRIES):
        corner = 2 * gains.position / 2**halvings
        if stable(np.where(free, corner, corners)):
            return np.where(free, corner / 2, corners)
    return stated


def _stated(settings: ControlSetup, poses: LinearisedArm) -> np.ndarray | None:
    if settings.link_filter is None:
        return None
    model = poses.dynamics.model
    corners = 2 * np.pi * per_joint(settings.link_filter, model.joints, np.inf)
    return np.where(link_encoders(settings, model), corners, np.inf)


def notch_of(settings: ControlSetup, joints: Sequence[str]) -> Notch | None:
    """The notch that `[control]` states; by default as wide as its centre, and 20 dB deep."""
    centre, nyquist = per_joint(settings.notch, joints), 0.5 / settings.step
    if np.isnan(centre).all():
        return None
    if (centre >= nyquist).any():
        raise InputError(
            f"setup, at control.notch: must be below {nyquist:g} Hz, half the velocity loop's "
            "rate. Lower it, or shorten velocity_cycle."
        )
    depth = np.where(np.isnan(centre), 1.0, per_joint(settings.notch_depth, joints, 0.1))
    width = per_joint(settings.notch_width, joints, 1.0)
    return Notch(np.where(np.isnan(centre), nyquist / 2, centre), width, depth)
