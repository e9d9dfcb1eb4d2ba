"""The actuator network: joint torque from a history of position errors and speeds, survey 3.4.2."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from torquefit.logs.motion import Motion
from torquefit.models.base import TorqueModel
from torquefit.models.physical import PhysicalModel
from torquefit.models.structured.scales import Scales
from torquefit.numerics.arrays import Array, Float, JointVector, Scalar, State
from torquefit.numerics.network import MLP
from torquefit.numerics.stored import stored

SIGNALS = 3  # A joint's position error, speed and direction.


@stored("actuator")
class ActuatorModel(TorqueModel):
    """τⱼ = rigidⱼ + sizeⱼ · networksⱼ(history of joint j's position error, speed and direction).

    The history is the present value and its low-passes with the time constants `lags`, in s. They
    mean the same at every sampling rate, which delayed samples would not. The state holds the
    rigid model's state, the low-passes, and whether they have been started.

    Attributes:
        error: (n,) the typical ref − q; None if the logs had no reference to read.
        rigid: The mechanics that the drives move, if there is a description.
        additive: Whether the rigid model's torque is added. If not, the network gives the whole
            torque, and `rigid` serves only to turn it into acceleration.
        core: (n, 2) adds a stiffness times the scaled error, less a damping times the scaled speed.
        bound: (n,) on the networks' torque. With a positive `core`, the loop then stays bounded.
    """

    names: tuple[str, ...] = eqx.field(static=True)
    scales: Scales
    networks: tuple[MLP, ...]
    size: JointVector
    lags: Float[Array, " lags"]
    error: JointVector | None = None
    rigid: PhysicalModel | None = None
    additive: bool = eqx.field(static=True, default=False)
    core: Float[Array, "n 2"] | None = None
    bound: JointVector | None = None

    @property
    def joints(self) -> tuple[str, ...]:
        return self.names

    @property
    def inputs(self) -> tuple[str, ...]:
        motion = self.rigid.inputs if self.rigid else super().inputs
        return motion if self.error is None else (*motion, "ref")

    @property
    def physical(self) -> PhysicalModel | None:
        return self.rigid

    @property
    def typical_pose(self) -> Any:
        return self.scales.centre

    def initial_state(self) -> Any:
        rigid = self.rigid.initial_state() if self.rigid else np.zeros(0)
        return np.concatenate([rigid, np.zeros(self._memory)])

    def step(self, state: State, motion: Motion, dt: Scalar) -> tuple[Array, Array]:
        state, base, history = self.observe(state, motion, dt)
        return state, base + self.learned(history)

    def observe(self, state: State, motion: Motion, dt: Scalar) -> tuple[Array, Array, Array]:
        """The new state, the torque that the networks add to, and their inputs, (n, inputs)."""
        count = len(self.names)
        rigid_state, past, started = state[: -self._memory], state[-self._memory : -1], state[-1]
        base = jnp.zeros(count)
        if self.rigid:
            rigid_state, torque = self.rigid.step(rigid_state, motion, dt)
            base = torque if self.additive else base
        error = jnp.zeros(count) if self.error is None else (motion.ref - motion.q) / self.error
        now = jnp.stack([error, motion.qd / self.scales.speed, self.scales.direction(motion.qd)])
        kept = started * jnp.exp(-dt / self.lags)[:, None, None]
        past = now + kept * (past.reshape(-1, SIGNALS, count) - now)
        history = jnp.concatenate([now[None], now - past]).reshape(-1, count).T
        return jnp.concatenate([rigid_state, past.ravel(), jnp.ones(1)]), base, history

    def learned(self, history: Float[Array, "n inputs"]) -> Array:
        """The networks' torque, (n,)."""
        outputs = [network(row) for network, row in zip(self.networks, history, strict=True)]
        torque = self.size * jnp.concatenate(outputs)
        if self.bound is not None:
            torque = self.bound * jnp.tanh(torque / self.bound)
        if self.core is not None:
            torque += self.core[:, 0] * history[:, 0] - self.core[:, 1] * history[:, 1]
        return torque

    def details(self, state: State, motion: Motion, dt: Scalar) -> dict[str, Array]:
        return {"learned": self.learned(self.observe(state, motion, dt)[2])}

    def acceleration(
        self, state: State, motion: Motion, tau: JointVector, iterations: int = 3
    ) -> Array:
        if self.rigid and not self.additive:
            return self.rigid.acceleration(state[: -self._memory], motion, tau, iterations)
        return super().acceleration(state, motion, tau, iterations)

    @property
    def _memory(self) -> int:
        return len(self.lags) * SIGNALS * len(self.names) + 1
