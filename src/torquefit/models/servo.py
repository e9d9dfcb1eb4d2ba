"""A robot whose joints are position servos: from the commanded position to the torque."""

from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from torquefit.mechanics.rigid_body import gravity_torque
from torquefit.mechanics.terms import Declaration, coefficient, declarations, shape
from torquefit.models.physical import PhysicalModel
from torquefit.numerics.arrays import Array, Float, JointBatch, JointVector, Scalar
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


class Command(NamedTuple):
    """What the servos are sent: a position, a speed and a feed-forward torque."""

    position: Any
    speed: Any = 0.0
    torque: Any = 0.0


class Earlier(NamedTuple):
    """The position that is commanded for the first `share` of a step, where a delay ends within it.

    A ramp that were given the step's mean command would start too early.
    """

    position: Any
    share: Any


class ServoState(NamedTuple):
    """What the servos remember.

    Attributes:
        target: The ramped command, with its `target_speed`.
        play: The output's place within the backlash.
        integral: The integrator's torque.
        speed: The joint's at the start of the last step, and the same `filtered`.
    """

    target: JointVector
    target_speed: JointVector
    play: JointVector
    integral: JointVector
    speed: JointVector
    filtered: JointVector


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

    The whole `Command` is late by `delay`. A target r follows its position, no faster than
    `target_speed` and `target_acceleration` allow. With the encoder's reading q, its speed ω after
    a low-pass of the time constant `speed_filter`, the gain g and the voltage v:

        e = r + command_offset − q,  less the `dead_band` on either side
        I = ∫ ki e dt,  within ± integral_limit
        u = g v (kp e + I + kd (speed − ω) + feedforward ṙ) + torque,  within ± v · stall_torque
        τ = enabled · (u / (1 + |u| / droop_torque) − back_emf q̇),  within ± torque_limit
        τ = L + armature q̈ + damping q̇ + f

    In the direction of the motion τ also stays below the motor's torque-speed line,
    saturation_torque · (v − |q̇| / no_load_speed), and ends with it. The commanded torque includes
    the share `gravity_compensation` of the description's gravity torque. At the start of a run the
    integrator holds the share `preload` of what keeps the joint still.

    L is the links' load. Dry friction f holds a joint at rest while it can, and otherwise is

        (friction + load_friction |L| + drive_friction |τ| + unpowered_friction (1 − enabled))
        · (1 + friction_cos cos q + friction_sin sin q) · (1 + stiction exp(−|q̇| / stiction_speed))
        + drag q̇²

    against the motion. With `creep` = 1 it gives way slowly under any load, as MuJoCo's does.
    The encoder is on the output, which can be `backlash` to either side of the motor. `zero` is
    the description's angle at which it reads 0. `mass` is the share by which the link that the
    joint moves is heavier than described, and `spring` that by which its spring is stiffer.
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
    ki: JointVector = coefficient("Nm/(rad s)", 1.0, "ki")
    integral_limit: JointVector = shape("Nm", "integral_limit", default=UNLIMITED)
    preload: JointVector = coefficient("", 1.0, "preload")
    gravity_compensation: JointVector = coefficient("", 1.0, "gravity_compensation")
    saturation_torque: JointVector = shape("Nm", "torque_speed", default=UNLIMITED)
    no_load_speed: JointVector = shape("rad/s", "torque_speed", default=UNLIMITED)
    speed_filter: JointVector = coefficient("s", 1.0, "speed_filter")
    unpowered_friction: JointVector = coefficient("Nm", 1.0, "unpowered_friction")
    friction_cos: JointVector = coefficient("", 1.0, "angle_friction", **_SHIFTS)
    friction_sin: JointVector = coefficient("", 1.0, "angle_friction", **_SHIFTS)
    drag: JointVector = coefficient("Nm s²/rad²", 1.0, "drag")
    droop_torque: JointVector = shape("Nm", "droop", default=UNLIMITED)
    spring: JointVector = coefficient("", 1.0, "spring", **_SHIFTS)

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
        """The state after the position `command` has long been held, with an empty integrator."""
        return ServoState(command, *[0 * command] * (len(ServoState._fields) - 1))

    def reading(self, state: ServoState, q: JointVector) -> JointVector:
        """The encoders, when the motors are at the description's angles `q`."""
        return q - self.zero + state.play

    def step(
        self,
        state: ServoState,
        command: Command,
        q: JointVector,
        qd: JointVector,
        load: JointVector,
        conditions: Conditions,
        dt: Scalar,
        before: Earlier | None = None,
    ) -> tuple[ServoState, Effort]:
        """The state after `dt` seconds of the delayed `command`, and the effort meanwhile."""
        target, target_speed, middle = state.target, state.target_speed, 0.0
        parts = [Earlier(command.position, 1.0)]
        for position, share in (
            [before, Earlier(command.position, 1 - before.share)] if before else parts
        ):
            top = jnp.minimum(self.target_speed, abs(target_speed) + self.target_acceleration * dt)
            target, target_speed, behind = self._ramp(target, target_speed, position, share * dt)
            if before:  # A ramp that arrives within this part has taken its time at the top speed.
                moving = jnp.minimum(abs(target_speed) / top, 1.0)
                behind = jnp.maximum(behind, abs(target_speed) * share * dt * moving / 2)
            middle += share * (target - behind * jnp.sign(target_speed))
        speed = (target - state.target) / dt
        error = middle + self.command_offset - self.reading(state, q) - dt / 2 * qd
        error -= jnp.clip(error, -self.dead_band, self.dead_band)
        integral = state.integral + dt * self.ki * error
        integral = conditions.enabled * jnp.clip(
            integral, -self.integral_limit, self.integral_limit
        )
        # The low-pass by the midpoint rule: within a step it passes this share of a change.
        passed = dt / (2 * self.speed_filter + dt)
        filtered = state.filtered + passed * (state.speed + qd - 2 * state.filtered)
        seen = filtered + passed * (qd - filtered)

        gain = conditions.gain * conditions.voltage
        drive = self.kp * error + (state.integral + integral) / 2 + self.feedforward * speed
        drive = gain * (drive + self.kd * (command.speed - seen)) + command.torque
        damping = gain * (self.kp * dt / 2 + self.kd * passed)
        drive, damping = _limited(drive, damping, conditions.voltage * self.stall_torque)
        share = self.droop_torque / (self.droop_torque + jnp.abs(drive))
        drive, damping = share * drive, share**2 * damping
        torque, damping = self._within_motor(
            drive - self.back_emf * qd, damping + self.back_emf, qd, conditions.voltage
        )
        torque, damping = conditions.enabled * torque, conditions.enabled * damping

        friction = self.dry_friction(q + dt / 2 * qd, qd, load, torque, conditions.enabled)
        play = state.play - dt * (qd + load / (self.kp * _SETTLING))
        play = jnp.clip(play, -self.backlash, self.backlash)
        after = ServoState(target, target_speed, play, integral, qd, filtered)
        return after, Effort(torque, damping, friction)

    def dry_friction(
        self, q: JointBatch, qd: JointBatch, load: JointBatch, torque: JointBatch, enabled: Any
    ) -> JointBatch:
        """The most torque that it can oppose, under the links' `load` and the motor's `torque`."""
        size = self.friction + self.load_friction * jnp.abs(load)
        size += self.drive_friction * jnp.abs(torque) + self.unpowered_friction * (1 - enabled)
        size *= jnp.maximum(1 + self.friction_cos * jnp.cos(q) + self.friction_sin * jnp.sin(q), 0)
        size *= 1 + self.stiction * jnp.exp(-jnp.abs(qd) / self.stiction_speed)
        return size + self.drag * qd**2

    def _within_motor(
        self, torque: JointVector, damping: JointVector, qd: JointVector, voltage: Any
    ) -> tuple[JointVector, JointVector]:
        """`_limited` by the current, and by the torque-speed line."""
        slope = self.saturation_torque / self.no_load_speed
        line = voltage * self.saturation_torque - slope * qd * jnp.sign(torque)
        limit = jnp.clip(line, 1 / UNLIMITED, self.torque_limit)
        limited, damping = _limited(torque, damping, limit)
        return limited, damping + jnp.where((limit == line) & (jnp.abs(torque) > line), slope, 0.0)

    def _ramp(
        self, target: JointVector, speed: JointVector, position: JointVector, dt: Any
    ) -> tuple[JointVector, JointVector, JointVector]:
        """The target and its speed after `dt`, and how far its mean meanwhile is behind.

        It moves at the highest speed from which it can still stop, √(2 a d) for a short step.
        """
        change, distance = self.target_acceleration * dt, position - target
        braking = (
            jnp.sqrt(2 * self.target_acceleration * abs(distance) + change**2 / 4) - change / 2
        )
        wanted = jnp.minimum(jnp.minimum(braking, abs(distance) * (1 / dt)), self.target_speed)
        speed = jnp.clip(jnp.sign(distance) * wanted, speed - change, speed + change)
        target = target + dt * speed
        # A ramp is half-way in mid-step; a target that has caught up was there all the time.
        return target, speed, jnp.minimum(abs(position - target), abs(dt / 2 * speed))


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
        commands: Those of "ref_qd" and "ref_tau" that the logs had.
        timed_ramp: Whether a replay gives the ramp its `Earlier` command. The values in files of
            version 2 were fitted without that, and predict as they did.
        ranges: Each joint that was logged beyond its described range, with the range that it has.
        copies: Pairs of a joint that was not logged, and one whose servo is identical.
        reduced: By simulator, "mujoco" or "isaac", servos fitted with only the terms that it has.
    """

    described: PhysicalModel
    servos: Servos
    step: float = eqx.field(static=True)
    gain: JointVector
    voltage: JointVector
    reduced: dict[str, Servos] = eqx.field(default_factory=dict)
    learned: LearnedTorque | None = None
    commands: tuple[str, ...] = eqx.field(static=True, default=())
    timed_ramp: bool = eqx.field(static=True, default=False)
    ranges: tuple[tuple[str, float, float], ...] = eqx.field(static=True, default=())
    copies: tuple[tuple[str, str], ...] = eqx.field(static=True, default=())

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
        command: Command,
        q: JointVector,
        qd: JointVector,
        load: JointVector,
        conditions: Conditions,
        dt: Scalar,
        before: Earlier | None = None,
    ) -> tuple[ServoState, Effort]:
        """`Servos.step`, with the gravity compensation and the learned torque."""
        carried = self.servos.gravity_compensation * self.weight(q + dt / 2 * qd)
        command = command._replace(torque=command.torque + carried)
        after, effort = self.servos.step(state, command, q, qd, load, conditions, dt, before)
        if self.learned is None:
            return after, effort
        reading = self.servos.reading(state, q)
        learned = self.learned(jnp.stack([after.target - reading, qd, load, reading]))
        return after, effort._replace(torque=effort.torque + conditions.enabled * learned)

    def weight(self, q: JointVector) -> JointVector:
        """The gravity torque that a controller knows: the description's, without a payload."""
        links = self.described
        return gravity_torque(links.tree, links.inertia, links.gravity, q)

    def mechanics(self) -> PhysicalModel:
        """The links with their fitted masses and springs, and the armature, without friction."""
        links, size = self.described, len(self.joints)
        scale = 1 + self.servos.mass[np.array(links.tree.coordinates)]
        return replace(
            links,
            inertia=links.inertia * scale[:, None],
            spring=links.spring * (1 + self.servos.spring),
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
