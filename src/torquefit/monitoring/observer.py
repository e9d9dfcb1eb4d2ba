"""A causal momentum observer for any torque model, with thresholds. It is no safety function.

With the momentum p = M(q) q̇ and all other terms of the model in h, a contact torque τ_c obeys
ṗ − Ṁ q̇ + h = τ + τ_c. The observer (De Luca and Mattone, 2003) follows it at the rate K:

    r = K (p − p₀ − ∫ (τ + Ṁ q̇ − h + r) dt),        so that        ṙ = K (τ_c − r).

Over one step, Δp − Ṁ q̇ Δt = M Δq̇ with M at the step's middle. So the balance of momentum is one
call of the model with Δq̇ / Δt, and needs neither M nor h on its own. These differences add up to
the speed again in r, so that no acceleration is measured and none is differentiated into r.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from torquefit.logs.motion import Motion
from torquefit.models.base import TorqueModel
from torquefit.numerics.arrays import Array, Float, JointVector, Scalar

RESPONSE = 0.010
"""1 / K in s."""
_JOLT = 0.020
"""In s. A change of the model's torque within this time may be a speed that was stamped early."""
STEADY = 0.1
"""In s. The low-pass of the test for slow contacts, which can afford to average."""
BASELINE = 0.3
"""In s. A model's error moves more slowly than this with the pose, and a contact faster."""
_LINGERING = 10
"""The baseline follows so many times more slowly while the pose stays, and during an alarm."""
_MOST_NOVEL = 3.0
"""The largest factor on the thresholds of a joint that is brisker than in training."""
SETTLING, _FEWEST_STEPS = 0.15, 4
"""No alarm is raised for so many seconds, and steps, after a start."""

CAUSES = ("constant", "speed", "load", "swing", "reversal", "standstill")
"""What a threshold grows with: 1, |q̇|, the model's torque, its recent change, the nearness of a
reversal, and being below the creep speed."""


class Thresholds(NamedTuple):
    """θ = novelty · weights · causes + jolt + still · (dry + dry_share · load), in Nm or N.

    Attributes:
        sudden: The weights of the `CAUSES` for the change of r from its baseline.
        steady: Those for r itself, averaged.
        smoothing: In s. Two low-passes of this time on all signals alike keep noise out of the
            model's nonlinear terms.
        creep: The speed below which a joint counts as still.
        briskest: The largest speed and acceleration in training. The novelty is how far a joint
            exceeds them, and at least 1.
        dry, dry_share: The friction that a still joint can hold, which no model can know.
    """

    sudden: Float[Array, "causes n"]
    steady: Float[Array, "causes n"]
    smoothing: Scalar
    creep: JointVector
    briskest: Float[Array, "2 n"]
    dry: JointVector
    dry_share: JointVector


class Smoothed(NamedTuple):
    """q, q̇ and τ after each low-pass, (2, 3, n), and q̈ and its two derivatives, (3, n) or empty."""

    signals: Array
    higher: Array
    started: Array


class Residual(NamedTuple):
    """r with its two averages, what the causes remember, and the seconds since the start."""

    contact: Array
    steady: Array
    baseline: Array
    expected: Array
    lagging: Array
    usual: Array
    swing: Array
    heading: Array
    reversal: Array
    departure: Array
    speed: Array
    still: Array
    age: Array


class Evidence(NamedTuple):
    """What one step leaves to be judged: the two tested sizes, and the terms of `Thresholds`."""

    sudden: Array
    steady: Array
    causes: Array
    jolt: Array
    pace: Array
    armed: Array


def _gain(dt: Scalar, time: Scalar) -> Scalar:
    """Of a first-order low-pass by the implicit Euler rule, which is stable at any step."""
    return dt / (time + dt)


def extras(model: TorqueModel) -> tuple[str, ...]:
    """What the model reads besides the motion."""
    return tuple(name for name in ("temperature", "ref") if name in model.inputs)


def start_smoothing(joints: int, higher: bool) -> Smoothed:
    """The state before the first sample."""
    return Smoothed(np.zeros((2, 3, joints)), np.zeros((3 * higher, joints)), np.zeros(()))


def midpoint(
    state: Smoothed, smoothing: Scalar, q: Array, qd: Array, tau: Array, dt: Scalar
) -> tuple[Smoothed, tuple[Motion, Array, Array]]:
    """The motion and the torque in the middle of the past step, and its length: 0 at a start."""
    dt = jnp.where(state.started > 0, jnp.maximum(dt, 0.0), 0.0)
    now, running = jnp.stack([q, qd, tau]), dt > 0
    first, before = jnp.where(running, state.signals, now)
    first += _gain(dt, smoothing) * (now - first)
    rates = (first - before) * (1 / (smoothing + dt))
    middle, qdd = before + rates * (dt / 2), rates[1]
    motion, higher = Motion(middle[0], middle[1], qdd), state.higher
    if len(higher):
        levels, rate = [], qdd
        for level in higher:
            rate = jnp.where(running, (rate - level) / (2 * RESPONSE + dt), 0.0)
            levels.append(jnp.where(running, level + dt * rate, 0.0))
        higher = jnp.stack(levels)
        motion = motion._replace(qddd=higher[1], qdddd=higher[2])
    return Smoothed(jnp.stack([first, before + rates * dt]), higher, jnp.ones(())), (
        motion,
        middle[2],
        dt,
    )


def start_residual(joints: int) -> Residual:
    """The state before the first sample."""
    return Residual(*np.zeros((len(Residual._fields), joints)))._replace(age=np.zeros(()))


def follow(
    state: Residual, creep: JointVector, qd: Array, tau: Array, predicted: Array, dt: Scalar
) -> tuple[Residual, Evidence]:
    """Advance r and the causes by one step, from what `midpoint` and the model gave."""
    age = jnp.where(dt > 0, state.age + jnp.minimum(dt, SETTLING / _FEWEST_STEPS), 0.0)
    armed = age > 0.99 * SETTLING
    fast = jnp.where(state.age * dt > 0, _gain(dt, RESPONSE), 1.0)
    middle, slow = (jnp.where(armed, _gain(dt, time), 1.0) for time in (STEADY, BASELINE))

    contact = state.contact + fast * (predicted - tau - state.contact)
    steady = state.steady + middle * (contact - state.steady)
    baseline = jnp.where(armed, state.baseline, contact)
    expected = state.expected + fast * (predicted - state.expected)
    usual = state.usual + slow * (expected - state.usual)
    lagging = state.lagging + jnp.where(armed, _gain(dt, _JOLT), 1.0) * (expected - state.lagging)
    # Motion changes the model's and the measured torque together, and a contact only one of them.
    change = expected - usual
    shared = jnp.minimum(jnp.abs(change), jnp.abs(change - (contact - baseline)))
    swing = jnp.maximum(shared, (1 - slow) * state.swing)
    direction = jnp.clip(qd / creep, -1.0, 1.0)
    heading = state.heading + slow * (direction - state.heading)
    # What a gearbox held before the start is as unknown as what it holds after a reversal.
    reversal = jnp.maximum(jnp.abs(direction - heading), (1 - slow) * state.reversal)
    reversal = jnp.where(armed, reversal, 1.0)
    # Friction turns over around zero speed, so the time before a reversal counts as well.
    speed = state.speed + middle * (qd - state.speed)
    pace = jnp.abs(jnp.stack([qd, (qd - speed) * (1 / STEADY)]))
    reach = BASELINE * pace[1]
    turning = jnp.maximum(reversal, 2 * (reach - pace[0]) / (reach + creep))

    still = jnp.maximum(1 - jnp.abs(direction), (1 - _gain(dt, 2 * _JOLT)) * state.still)

    # A return to zero is the end of a contact, and no new one. A single sample is none either.
    departure = jnp.minimum(jnp.abs(contact - baseline), jnp.abs(contact))
    sudden = jnp.minimum(departure, state.departure)
    causes = jnp.stack([jnp.ones_like(qd), pace[0], jnp.abs(expected), swing, turning, still])
    kept = (expected, lagging, usual, swing, heading, reversal, departure, speed, still)
    baseline += slow * jnp.maximum(jnp.abs(direction).max(), 1 / _LINGERING) * (contact - baseline)
    after = Residual(contact, steady, baseline, *kept, jnp.minimum(age, SETTLING))
    jolt = jnp.abs(expected - lagging)
    return after, Evidence(sudden, jnp.abs(steady), causes, jolt, pace, armed)


def held_friction(dry: JointVector, share: JointVector, evidence: Evidence) -> Array:
    """What a joint's friction may hold without the model's knowing; 0 while it moves."""
    load, still = (evidence.causes[..., CAUSES.index(name), :] for name in ("load", "standstill"))
    return still * (dry + share * load)


def limits(thresholds: Thresholds, evidence: Evidence) -> tuple[Array, Array]:
    """The thresholds of the sudden and the steady test, for one step or for rows of them."""
    held = held_friction(thresholds.dry, thresholds.dry_share, evidence)
    novelty = (evidence.pace * (1 / thresholds.briskest)).max(axis=-2).clip(1, _MOST_NOVEL)
    sudden, steady = (novelty * (each * evidence.causes).sum(axis=-2) for each in thresholds[:2])
    # A still joint may hold its friction against the direction that the model remembers.
    return sudden + held + evidence.jolt, steady + 2 * held


class Observer(eqx.Module):
    """The contact torque of a robot, and how it stands to its thresholds, sample by sample."""

    model: TorqueModel
    thresholds: Thresholds

    def initial_state(self) -> Any:
        """The state before the first sample."""
        joints = len(self.model.joints)
        smoothed = start_smoothing(joints, "qddd" in self.model.inputs)
        return smoothed, self.model.initial_state(), start_residual(joints)

    def step(
        self,
        state: Any,
        q: Array,
        qd: Array,
        tau: Array,
        dt: Scalar,
        *,
        margin: Scalar,
        **more: Any,
    ) -> tuple[Any, dict[str, Array]]:
        """The new state, with r as `contact`, the sudden test's `threshold`, and the `level`.

        The level is the larger test's size over `margin` times its threshold: above 1 is an alarm.
        A `dt` of 0 starts the filters afresh.
        """
        smoothed, (motion, tau, dt) = midpoint(state[0], self.thresholds.smoothing, q, qd, tau, dt)
        memory, predicted = self.model.step(state[1], motion._replace(**more), dt)
        after, evidence = follow(state[2], self.thresholds.creep, motion.qd, tau, predicted, dt)
        sudden, steady = (margin * limit for limit in limits(self.thresholds, evidence))
        level = jnp.maximum(evidence.sudden / sudden, evidence.steady / steady)
        level = jnp.where(evidence.armed, level, 0.0)
        lingering = state[2].baseline + (after.baseline - state[2].baseline) / _LINGERING
        after = after._replace(baseline=jnp.where(level > 1, lingering, after.baseline))
        outputs = {"contact": after.contact, "threshold": sudden, "level": level}
        return (smoothed, memory, after), outputs
