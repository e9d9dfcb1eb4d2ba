"""A robot whose joints are position servos: from the commanded position to the torque."""

from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from torquefit.mechanics.terms import Declaration, coefficient, declarations, shape
from torquefit.models.physical import PhysicalModel
from torquefit.numerics.arrays import Array, Float, JointVector, Scalar
from torquefit.numerics.stored import stored

UNLIMITED = 1e9
"""Stands for a limit that is never reached. It is finite, so that arithmetic on it stays so."""
_SETTLING = 0.01
"""In s. Within the backlash, a link falls at the speed load / (kp · this)."""
_SHIFTS: dict[str, Any] = {"signed": True}


class Conditions(NamedTuple):
    """Each servo's gain and supply voltage over the usual ones, and 1 or 0 for torque on or off."""

    gain: Any = 1.0
    voltage: Any = 1.0
    enabled: Any = 1.0


class ServoState(NamedTuple):
    """The ramped target with its speed, and the output's place within the backlash."""

    target: JointVector
    target_speed: JointVector
    play: JointVector


class Effort(NamedTuple):
    """What the servos do to their joints during one step.

    Attributes:
        torque: The motor's, if the speed stays as it is.
        damping: By how much that torque falls for each rad/s that the speed rises.
        friction: The most torque that dry friction can oppose.
    """

    torque: JointVector
    damping: JointVector
    friction: JointVector


@stored("servos")
class Servos(eqx.Module):
    """Position servos on the link side. Every field is (n,), in Nm, rad and s.

    The command is late by `delay`. A target r follows it, no faster than `target_speed` and
    `target_acceleration` allow. With the encoder's reading q, the gain g and the voltage v:

        e = r + command_offset − q,  less the `dead_band` on either side
        u = g v (kp e − kd q̇ + feedforward ṙ),  within ± v · stall_torque
        τ = enabled · (u − back_emf q̇),  within ± torque_limit
        τ = L + armature q̈ + damping q̇ + f

    L is the links' load. Dry friction f holds a joint at rest while it can, and otherwise is

        (friction + load_friction |L| + drive_friction |τ|)
        · (1 + stiction exp(−|q̇| / stiction_speed))

    against the motion. With `creep` = 1 it gives way slowly under any load, as MuJoCo's does.
    The encoder is on the output, which can be `backlash` to either side of the motor. `zero` is
    the description's angle at which it reads 0. `mass` is the share by which the link that the
    joint moves is heavier than described.
    """

    kp: JointVector = shape("Nm/rad", default=1.0)
    kd: JointVector = coefficient("Nm s/rad", 1.0, "kd")
    armature: JointVector = coefficient("kg m²", 1.0)
    damping: JointVector = coefficient("Nm s/rad", 1.0)
    friction: JointVector = coefficient("Nm", 1.0)
    delay: JointVector = coefficient("s", 1.0)
    target_speed: JointVector = shape("rad/s", "target_speed", default=UNLIMITED)
    target_acceleration: JointVector = shape("rad/s²", "target_acceleration", default=UNLIMITED)
    feedforward: JointVector = coefficient("Nm s/rad", 1.0, "feedforward")
    dead_band: JointVector = coefficient("rad", 1.0, "dead_band")
    command_offset: JointVector = coefficient("rad", 0.02, "command_offset", **_SHIFTS)
    stall_torque: JointVector = shape("Nm", "voltage_limit", default=UNLIMITED)
    back_emf: JointVector = coefficient("Nm s/rad", 1.0, "back_emf")
    torque_limit: JointVector = shape("Nm", "torque_limit", default=UNLIMITED)
    load_friction: JointVector = coefficient("", 1.0, "load_friction")
    drive_friction: JointVector = coefficient("", 1.0, "drive_friction")
    stiction: JointVector = coefficient("", 1.0, "stiction")
    stiction_speed: JointVector = shape("rad/s", "stiction", default=0.1)
    creep: JointVector = coefficient("", 1.0, "creep")
    backlash: JointVector = coefficient("rad", 1.0, "backlash")
    zero: JointVector = coefficient("rad", 0.05, "zero", **_SHIFTS)
    mass: JointVector = coefficient("", 0.2, "mass", **_SHIFTS)

    @classmethod
    def of(cls, joints: int, **values: Any) -> "Servos":
        """Servos with the given numbers or (n,) arrays, and no other terms."""
        fields = {key: field.default for key, field in cls.__dataclass_fields__.items()} | values
        return cls(**{key: np.zeros(joints) + value for key, value in fields.items()})

    @property
    def values(self) -> Float[Array, "keys n"]:
        """All fields, in the order of `KEYS`. `Servos(*values)` is the inverse."""
        return np.array([getattr(self, key) for key in KEYS])

    def start(self, command: JointVector) -> ServoState:
        """The state after `command` has long been held."""
        return ServoState(command, 0 * command, 0 * command)

    def reading(self, state: ServoState, q: JointVector) -> JointVector:
        """The encoders, when the motors are at the description's angles `q`."""
        return q - self.zero + state.play

    def step(
        self,
        state: ServoState,
        command: JointVector,
        q: JointVector,
        qd: JointVector,
        load: JointVector,
        conditions: Conditions,
        dt: Scalar,
    ) -> tuple[ServoState, Effort]:
        """The state after `dt` seconds of the delayed `command`, and the effort meanwhile."""
        speed = self._ramp_speed(command - state.target, state.target_speed, dt)
        target = state.target + dt * speed
        # A ramp is half-way in mid-step; a target that has caught up was there all the time.
        middle = target - jnp.minimum(
            jnp.abs(command - target), jnp.abs(dt / 2 * speed)
        ) * jnp.sign(speed)
        error = middle + self.command_offset - self.reading(state, q) - dt / 2 * qd
        error -= jnp.clip(error, -self.dead_band, self.dead_band)
        gain = conditions.gain * conditions.voltage
        drive = gain * (self.kp * error - self.kd * qd + self.feedforward * speed)
        damping = gain * (self.kp * dt / 2 + self.kd)
        drive, damping = _limited(drive, damping, conditions.voltage * self.stall_torque)
        torque, damping = _limited(
            drive - self.back_emf * qd, damping + self.back_emf, self.torque_limit
        )
        torque, damping = conditions.enabled * torque, conditions.enabled * damping

        friction = self.friction + self.load_friction * jnp.abs(load)
        friction += self.drive_friction * jnp.abs(torque)
        friction *= 1 + self.stiction * jnp.exp(-jnp.abs(qd) / self.stiction_speed)
        play = state.play - dt * (qd + load / (self.kp * _SETTLING))
        play = jnp.clip(play, -self.backlash, self.backlash)
        return ServoState(target, speed, play), Effort(torque, damping, friction)

    def _ramp_speed(self, distance: JointVector, speed: JointVector, dt: Scalar) -> JointVector:
        """The highest speed from which the target can still stop, √(2 a d) for a short step."""
        change, left = self.target_acceleration * dt, jnp.abs(distance)
        braking = jnp.sqrt(2 * self.target_acceleration * left + change**2 / 4) - change / 2
        wanted = jnp.minimum(jnp.minimum(braking, left * (1 / dt)), self.target_speed)
        return jnp.clip(jnp.sign(distance) * wanted, speed - change, speed + change)


DECLARED: dict[str, Declaration] = declarations(Servos)
KEYS = tuple(DECLARED)


@stored("servo_network")
class LearnedTorque(eqx.Module):
    """τ = bound · tanh(weights · tanh(hidden · [(x − centre) / scale, 1])), joint by joint.

    x is the position error, the speed, the load and the position.
    """

    centre: Float[Array, "4 n"]
    scale: Float[Array, "4 n"]
    hidden: Float[Array, "units 5"]
    weights: Float[Array, "units n"]
    bound: JointVector

    def __call__(self, x: Float[Array, "4 n"]) -> JointVector:
        units = jnp.tanh(self.hidden[:, :4] @ ((x - self.centre) / self.scale) + self.hidden[:, 4:])
        return self.bound * jnp.tanh((self.weights * units).sum(axis=0))


@stored("servo")
class ServoModel(eqx.Module):
    """Links and the servos that drive them.

    Attributes:
        described: The description's mechanics. Its own rotors and friction are not used.
        step: The longest step of a simulation, in s.
        gain: (n,) the logged gain at which the servos' values hold; NaN if none was logged.
        voltage: Likewise the supply voltage.
        reduced: By simulator, "mujoco" or "isaac", servos fitted with only the terms that it has.
    """

    described: PhysicalModel
    servos: Servos
    step: float = eqx.field(static=True)
    gain: JointVector
    voltage: JointVector
    reduced: dict[str, Servos] = eqx.field(default_factory=dict)
    learned: LearnedTorque | None = None

    @property
    def joints(self) -> tuple[str, ...]:
        """The names of the n joints, in the order of every vector."""
        return self.described.joints

    @property
    def values(self) -> Float[Array, "_ n"]:
        """All that is fitted: `Servos.values`, and then any learned weights."""
        return np.vstack([self.servos.values, *([self.learned.weights] if self.learned else [])])

    def with_values(self, values: Float[Array, "_ n"]) -> "ServoModel":
        """The inverse of `values`."""
        learned = self.learned and replace(self.learned, weights=values[len(KEYS) :])
        return replace(self, servos=Servos(*values[: len(KEYS)]), learned=learned)

    def effort(
        self,
        state: ServoState,
        command: JointVector,
        q: JointVector,
        qd: JointVector,
        load: JointVector,
        conditions: Conditions,
        dt: Scalar,
    ) -> tuple[ServoState, Effort]:
        """`Servos.step`, with the learned torque."""
        after, effort = self.servos.step(state, command, q, qd, load, conditions, dt)
        if self.learned is None:
            return after, effort
        reading = self.servos.reading(state, q)
        learned = self.learned(jnp.stack([after.target - reading, qd, load, reading]))
        return after, effort._replace(torque=effort.torque + conditions.enabled * learned)

    def mechanics(self) -> PhysicalModel:
        """The links with their fitted masses, and the servos' armature, without friction."""
        links, size = self.described, len(self.joints)
        scale = 1 + self.servos.mass[np.array(links.tree.coordinates)]
        return replace(
            links,
            inertia=links.inertia * scale[:, None],
            rotor=self.servos.armature,
            friction=type(links.friction).of(size),
            elasticity=None,
        )


def _limited(
    torque: JointVector, damping: JointVector, limit: JointVector
) -> tuple[JointVector, JointVector]:
    """Beyond the limit the damping fades and does not vanish, or a light joint would chatter."""
    share = limit / jnp.maximum(jnp.abs(torque), limit)
    return share * torque, share**2 * damping
