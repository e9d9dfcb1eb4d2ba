"""An ensemble of networks on a fixed bank of filters, each followed by a first-order lag."""

import math
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from torquefit.logs.motion import Motion
from torquefit.models.base import TorqueModel
from torquefit.models.hybrid.history import History
from torquefit.models.hybrid.interval import Interval
from torquefit.models.hybrid.network import Features, JointNetwork, Scaling
from torquefit.models.hybrid.region import Region, operating_point
from torquefit.numerics.arrays import Array, Bool, Float, JointVector, Scalar, State
from torquefit.numerics.stored import stored

HEADS = 3
FASTEST = 10.0
"""The largest log(λ T − 1). The lag is then gone, and the exponential cannot overflow."""


def neural_features(
    history: History, higher: Float[Array, "2 n"], memory: Float[Array, "n filters"], motion: Motion
) -> Features:
    """Features of q and its four derivatives. `higher` scales the last two."""
    jerk_and_snap = jnp.arcsinh(jnp.stack([motion.qddd, motion.qdddd]) / higher).T
    speed, acceleration = motion.qd / history.speed, motion.qdd / history.acceleration
    return Features(
        jnp.hstack([history.features(memory, motion.q, motion.qd, motion.qdd), jerk_and_snap]),
        jnp.concatenate([jnp.sin(motion.q), jnp.cos(motion.q), motion.q, speed, acceleration]),
    )


def relax(
    heads: Float[Array, "*batch 3"],
    torque: Float[Array, " *batch"] | float,
    direct: Float[Array, " *batch"] | float,
    elapsed: Float[Array, "..."] | float,
    started: Scalar | Bool[Array, ""],
) -> Float[Array, " *batch"]:
    """One step of  dτ/dt = dh/dt + λ (h + g − τ),  exact while g and λ are held.

    `heads` are the network's h, g and log(λ T − 1) at the new sample, and `elapsed` is
    dt / T. `torque` and `direct` are τ and h at the previous one. λ > 1 / T makes every two
    solutions converge. Where `started` is 0, τ starts at its equilibrium.
    """
    h, g, speed = (heads[..., index] for index in range(HEADS))
    kept = started * jnp.exp(-elapsed * (1 + jnp.exp(jnp.minimum(speed, FASTEST))))
    return h + g + kept * (torque - direct - g)


class _State(NamedTuple):
    started: Scalar
    torque: Float[Array, "members n"]
    direct: Float[Array, "members n"]
    memory: Float[Array, "n filters"]


@stored("neural")
class NeuralModel(TorqueModel):
    """Torque from motion alone, without a description: the mean of several `relax` equations.

    The state holds each member's τ and h, in units of `spread` about `mean`, and the `History`.

    Attributes:
        higher: Typical third and fourth derivatives.
        longest: T, the longest time constant of the torque state, in s.
        region: Only widens the interval: there is no other model to fade to.
    """

    names: tuple[str, ...] = eqx.field(static=True)
    history: History
    higher: Float[Array, "2 n"]
    scaling: Scaling
    members: tuple[JointNetwork, ...]
    mean: JointVector
    spread: JointVector
    longest: Scalar
    region: Region
    interval: Interval

    @property
    def joints(self) -> tuple[str, ...]:
        return self.names

    @property
    def inputs(self) -> tuple[str, ...]:
        return ("q", "qd", "qdd", "qddd", "qdddd")

    @property
    def typical_pose(self) -> JointVector:
        return self.region.typical_pose(len(self.joints))

    def initial_state(self) -> State:
        return np.zeros(sum(map(math.prod, self._shapes())))

    def step(self, state: State, motion: Motion, dt: Scalar) -> tuple[State, JointVector]:
        return self._step(self._unpack(state), motion, dt)

    def step_measured(
        self, state: State, motion: Motion, dt: Scalar, previous_tau: JointVector
    ) -> tuple[State, JointVector]:
        """The thesis's one-step mode: `step` from the torque measured at the previous sample.

        A joint whose measurement is NaN runs on from its own state.
        """
        old = self._unpack(state)
        measured = (previous_tau - self.mean) / self.spread
        torque = jnp.where(jnp.isnan(measured), old.torque, measured)
        return self._step(old._replace(torque=torque), motion, dt)

    def details(self, state: State, motion: Motion, dt: Scalar) -> dict[str, JointVector]:
        """The members' standard deviation, and the 90% interval."""
        state, tau = self.step(state, motion, dt)
        half = self.interval.half_width(motion.qd) * self.region.novelty(operating_point(motion))
        deviation = self.spread * jnp.std(self._unpack(state).torque, axis=0)
        return {"std": deviation, "lower": tau - half, "upper": tau + half}

    def _step(self, old: _State, motion: Motion, dt: Scalar) -> tuple[State, JointVector]:
        memory = self.history.advance(old.memory, motion.qd, motion.qdd, dt)
        features = self.scaling(neural_features(self.history, self.higher, memory, motion))
        heads = jnp.stack([member(features) for member in self.members])
        torque = relax(heads, old.torque, old.direct, dt / self.longest, old.started)
        new = _State(jnp.ones(()), torque, heads[..., 0], memory)
        state = jnp.concatenate([jnp.ravel(part) for part in new])
        return state, self.mean + self.spread * jnp.mean(torque, axis=0)

    def _shapes(self) -> list[tuple[int, ...]]:
        each = (len(self.members), len(self.names))
        return [(), each, each, self.history.initial_state().shape]

    def _unpack(self, state: State) -> _State:
        shapes = self._shapes()
        parts = jnp.split(state, np.cumsum([math.prod(shape) for shape in shapes[:-1]]))
        return _State(*map(jnp.reshape, parts, shapes))
