"""What the families share that predict torque from motion alone, as the mean of some networks."""

import math
from abc import abstractmethod

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from torquefit.logs.motion import Motion
from torquefit.models.base import TorqueModel
from torquefit.models.hybrid.history import History
from torquefit.models.hybrid.interval import Interval
from torquefit.models.hybrid.network import Features, Scaling
from torquefit.models.hybrid.region import Region, operating_point
from torquefit.models.structured.composed import ComposedModel
from torquefit.numerics.arrays import Array, Float, JointVector, Scalar, State

MemberTorques = Float[Array, "members n"]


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


class EnsembleModel(TorqueModel):
    """τ = mechanics + mean + spread · (the mean of the members' outputs), in Nm.

    The state is whether it has started, each member's last output, the last torque of
    `mechanics`, and the family's own parts.

    Attributes:
        higher: Typical third and fourth derivatives.
        region: Only widens the interval: there is no other model to fade to.
        mechanics: A learned Lagrangian with friction, which has no state; or None.
    """

    names: tuple[str, ...] = eqx.field(static=True)
    history: History
    higher: Float[Array, "2 n"]
    scaling: Scaling
    members: eqx.AbstractVar[tuple[eqx.Module, ...]]
    mean: JointVector
    spread: JointVector
    region: Region
    interval: Interval
    mechanics: ComposedModel | None = eqx.field(default=None, kw_only=True)

    @abstractmethod
    def own_shapes(self) -> list[tuple[int, ...]]:
        """The shapes of the family's own parts of the state, which start at 0."""

    @abstractmethod
    def advance(
        self, own: list[Array], started: Scalar, last: MemberTorques, motion: Motion, dt: Scalar
    ) -> tuple[list[Array], MemberTorques]:
        """The new `own` parts and the members' outputs, going on from the outputs `last`."""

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
        started, last, _, *own = self._unpack(state)
        return self._step(own, started, last, motion, dt)

    def step_measured(
        self, state: State, motion: Motion, dt: Scalar, previous_tau: JointVector
    ) -> tuple[State, JointVector]:
        """The thesis's one-step mode: `step` from the torque measured at the previous sample.

        A joint whose measurement is NaN runs on from its own state.
        """
        started, last, mechanical, *own = self._unpack(state)
        measured = (previous_tau - mechanical - self.mean) / self.spread
        return self._step(own, started, jnp.where(jnp.isnan(measured), last, measured), motion, dt)

    def details(self, state: State, motion: Motion, dt: Scalar) -> dict[str, JointVector]:
        """The members' standard deviation, and the 90% interval."""
        state, tau = self.step(state, motion, dt)
        half = self.interval.half_width(motion.qd) * self.region.novelty(operating_point(motion))
        deviation = self.spread * jnp.std(self._unpack(state)[1], axis=0)
        return {"std": deviation, "lower": tau - half, "upper": tau + half}

    def _step(
        self, own: list[Array], started: Scalar, last: MemberTorques, motion: Motion, dt: Scalar
    ) -> tuple[State, JointVector]:
        own, outputs = self.advance(own, started, last, motion, dt)
        mechanical = jnp.zeros(len(self.names))
        if self.mechanics is not None:
            mechanical = self.mechanics.step(np.zeros(0), motion, dt)[1]
        state = jnp.concatenate([jnp.ravel(x) for x in (jnp.ones(()), outputs, mechanical, *own)])
        return state, mechanical + self.mean + self.spread * jnp.mean(outputs, axis=0)

    def _shapes(self) -> list[tuple[int, ...]]:
        count = len(self.names)
        return [(), (len(self.members), count), (count,), *self.own_shapes()]

    def _unpack(self, state: State) -> list[Array]:
        shapes = self._shapes()
        parts = jnp.split(state, np.cumsum([math.prod(shape) for shape in shapes[:-1]]))
        return list(map(jnp.reshape, parts, shapes))
