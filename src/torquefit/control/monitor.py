"""The error monitor of the thesis's section 6.3.3. It is no certified safety function."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from torquefit.control.controller import Reading
from torquefit.control.feedforward import Setpoint
from torquefit.control.flexible_joints import FlexibleJointModel
from torquefit.logs.motion import Motion
from torquefit.numerics.arrays import Array, Float, JointVector, Scalar
from torquefit.robot.limits import Limits
from torquefit.robot.setup.per_joint import per_joint
from torquefit.robot.setup.root import Setup

CHECKS = {
    "not_finite": "a signal is not finite",
    "position": "the position is beyond its limit",
    "speed": "the speed is beyond its limit",
    "torque": "the torque asked for is beyond its limit",
    "torque_rate": "the torque asked for changes faster than its limit",
    "encoders": "the motor's and the link's encoder disagree",
    "models": "the feed-forward and the second model disagree",
    "encoder_jump": "an encoder jumps",
    "reference_jump": "the reference jumps",
    "following": "the joint lags its reference",
}
"""Check number k sets the bit 2ᵏ of a joint's fault word."""

_ENCODERS, _FOLLOWING = 0.02, 0.1  # In rad: well above any sound gearbox's and loop's error.
_UNKNOWN_SPEED, _JITTER = 10.0, 1e-3  # In rad/s and rad: a fast wrist, and a coarse encoder.


class MonitorState(NamedTuple):
    """The last cycle's link encoder, motor encoder, reference and torque, valid once started."""

    last: Float[Array, "4 n"]
    started: Scalar
    memory: Any


class Monitor(eqx.Module):
    """Checks one position cycle's signals. Thresholds are (n,), and infinite where unused.

    Attributes:
        second: The model that the feed-forward torque is compared with, if any.
        offset: What the motor encoders read above the link's without deflection.
    """

    limits: Limits
    encoders: JointVector
    following: JointVector
    models: JointVector
    jump: JointVector
    offset: JointVector
    cycle: float
    second: FlexibleJointModel | None = None

    @classmethod
    def of(
        cls,
        setup: Setup,
        joints: Sequence[str],
        limits: Limits,
        offset: JointVector,
        second: FlexibleJointModel | None,
    ) -> "Monitor":
        """The monitor that `[monitor]` describes. By default a jump is twice the top speed."""
        stated, cycle = setup.monitor, setup.control.position_cycle
        speed = np.where(np.isfinite(limits.velocity), limits.velocity, _UNKNOWN_SPEED)
        jump = per_joint(stated.jump, joints)
        return cls(
            limits=limits,
            encoders=per_joint(stated.encoders, joints, _ENCODERS),
            following=per_joint(stated.following, joints, _FOLLOWING),
            models=per_joint(stated.models, joints, np.inf),
            jump=np.where(np.isnan(jump), 2 * speed * cycle + _JITTER, jump),
            offset=offset,
            cycle=cycle,
            second=second if stated.models else None,
        )

    def start(self) -> MonitorState:
        """The state before the first cycle."""
        memory = self.second.model.initial_state() if self.second else None
        return MonitorState(np.zeros((4, len(self.jump))), np.zeros(()), memory)

    def step(
        self, state: MonitorState, setpoint: Setpoint, reading: Reading, tau: JointVector
    ) -> tuple[MonitorState, Array]:
        """The new state and each joint's fault word, (n,), for the unlimited torque `tau`."""
        limits, motor_q = self.limits, reading.motor_q - self.offset
        now = jnp.stack([reading.link_q, motor_q, setpoint.position, tau])
        change = jnp.where(state.started > 0, jnp.abs(now - state.last), 0.0)
        memory, difference = state.memory, 0.0
        if self.second:
            motion = self.second.completed(Motion(*setpoint[:3]))
            memory, other = self.second.model.step(memory, motion, self.cycle * state.started)
            memory = jnp.where(jnp.isfinite(memory), memory, state.memory)
            difference = setpoint.tau - setpoint.weight * other
        signals = jnp.stack([*now, *setpoint[:3], setpoint.speed, setpoint.tau, reading.motor_qd])
        faults = {
            "not_finite": ~jnp.isfinite(signals).all(axis=0),
            "position": (reading.link_q < limits.lower) | (reading.link_q > limits.upper),
            "speed": jnp.abs(reading.motor_qd) > limits.velocity,
            "torque": jnp.abs(tau) > limits.torque,
            "torque_rate": change[3] > limits.torque_rate * self.cycle,
            "encoders": jnp.abs(motor_q - reading.link_q) > self.encoders,
            "models": jnp.abs(difference) > self.models,
            "encoder_jump": (change[:2] > self.jump).any(axis=0),
            "reference_jump": change[2] > self.jump,
            "following": jnp.abs(setpoint.position - reading.link_q) > self.following,
        }
        word = sum(jnp.where(faults[name], 1 << bit, 0) for bit, name in enumerate(CHECKS))
        last = jnp.where(jnp.isfinite(now), now, state.last)
        return MonitorState(last, jnp.ones(()), memory), jnp.asarray(word)


@dataclass(frozen=True)
class Fault:
    """One check that tripped on one joint: first at `time`, and for `duration` s in all."""

    check: str
    joint: str
    time: float
    duration: float

    def __str__(self) -> str:
        return f"{self.joint} at {self.time:.4g} s: {CHECKS[self.check]}"


class FaultLog:
    """Collects the fault words of a long run in bounded memory."""

    def __init__(self, joints: Sequence[str], cycle: float) -> None:
        self._joints, self._cycle = joints, cycle
        self._found: dict[tuple[str, str], tuple[float, int]] = {}

    def add(self, time: np.ndarray, words: np.ndarray) -> None:
        """Take the words, (rows, n), of the cycles at `time`."""
        for column in np.flatnonzero(words.any(axis=0)).tolist():
            for bit, check in enumerate(CHECKS):
                if len(rows := np.flatnonzero(words[:, column] >> bit & 1)):
                    key = (check, self._joints[column])
                    first, count = self._found.get(key, (float(time[rows[0]]), 0))
                    self._found[key] = (first, count + len(rows))

    def faults(self) -> tuple[Fault, ...]:
        """In the order in which they first tripped."""
        found = (Fault(*key, t, count * self._cycle) for key, (t, count) in self._found.items())
        return tuple(sorted(found, key=lambda fault: fault.time))
