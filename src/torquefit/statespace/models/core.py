"""The continuous-time state-space network. Inputs and outputs are z-scored; time is in seconds."""

from typing import TypeAlias

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from torquefit.numerics.arrays import Array, Float
from torquefit.numerics.integrators import SOLVERS, adaptive_step, rk_step
from torquefit.numerics.network import MLP
from torquefit.numerics.stored import stored

DIVERGED = 1e6
"""A z-scored signal or state beyond this has diverged."""
States: TypeAlias = Float[Array, "*batch states"]
Inputs: TypeAlias = Float[Array, "*batch inputs"]


def between(
    inputs: Inputs, following: Inputs, fraction: Float[Array, "..."] | float, hold: str
) -> Inputs:
    """The input at `fraction` of the way from one row to the next."""
    return inputs + fraction * (following - inputs) if hold == "linear" else inputs


@stored("affine_network")
class AffineNetwork(eqx.Module):
    """v ↦ matrix·v + bias + network(v): a linear core, and what a network adds to it.

    A network with fewer inputs than v reads the first of them. States come first in v, so that
    is how a model is kept affine in its inputs.
    """

    matrix: Float[Array, "rows columns"]
    bias: Float[Array, " rows"]
    network: MLP | None = None

    def __call__(self, values: Float[Array, "*batch columns"]) -> Float[Array, "*batch rows"]:
        core = values @ self.matrix.T + self.bias
        if self.network is None:
            return core
        return core + self.network(values[..., : self.network.weights[0].shape[1]])


@stored("overflow")
class Overflow(eqx.Module):
    """Learned stops for the hidden states, and where the excess goes, as a full tank spills:

    excess = x_hidden − clip(x_hidden, low, high),   x ← x + (spill · excess, −excess)

    Only files of format version 2 have them.
    """

    low: Float[Array, " hidden"]
    high: Float[Array, " hidden"]
    spill: Float[Array, "outputs hidden"]

    def __call__(self, state: States) -> States:
        seen, hidden = jnp.split(state, [len(self.spill)], axis=-1)
        kept = jnp.where(
            hidden > self.high, self.high, jnp.where(hidden < self.low, self.low, hidden)
        )
        return jnp.concatenate([seen + (hidden - kept) @ self.spill.T, kept], axis=-1)


@stored("state_space")
class StateSpace(eqx.Module):
    """τ ∘ dx/dt = f(x, u),  y = h(x, u): thesis (3.12) with the normalisation (5.1).

    With `positions` = m > 0 the first m states are positions, the next m are their velocities,
    and `dynamics` gives the slopes of all but the positions. With `drifting`, it does not see the
    positions either, so they are pure integrators. Without a `readout`, the outputs are the
    first states.
    """

    dynamics: AffineNetwork
    readout: AffineNetwork | None
    log_time_scale: Float[Array, " *scales"]
    """ln(τ / 1 s), for all states or for each. The logarithm keeps a trained τ positive."""
    outputs: int = eqx.field(static=True)
    positions: int = eqx.field(static=True, default=0)
    drifting: bool = eqx.field(static=True, default=False)
    integrator: str = eqx.field(static=True, default="rk4")
    """A name from `TABLEAUX`, or an adaptive method from `SOLVERS`."""
    hold: str = eqx.field(static=True, default="constant")
    """How the input runs from one row to the next: "constant" or "linear"."""
    substeps: int = eqx.field(static=True, default=1)
    rate_bound: float | None = eqx.field(static=True, default=None)
    """Thesis (6.4): no state moves faster than this, in state units per second."""
    constraint: MLP | None = None
    """Thesis (3.4): the algebraic relation that training holds the states to."""
    stops: tuple[tuple[float, float], ...] = eqx.field(static=True, default=())
    """(lowest, highest) for each of the first states: where it stays, as a full tank's level."""
    overflow: Overflow | None = None

    @property
    def states(self) -> int:
        return self.positions + self.dynamics.bias.shape[0]

    @property
    def unseen(self) -> int:
        """How many of the first states `dynamics` does not read."""
        return self.positions if self.drifting else 0

    @property
    def inputs(self) -> int:
        return self.dynamics.matrix.shape[1] - self.states + self.unseen

    @property
    def adaptive(self) -> bool:
        return self.integrator in SOLVERS

    def core(self) -> tuple[Float[Array, "states states"], Float[Array, "states inputs"]]:
        """A and B of the linear core, dx/dt = A x + B u + …, per second."""
        xp = self.dynamics.matrix.__array_namespace__()  # NumPy compiles nothing for a new shape.
        matrix = xp.pad(self.dynamics.matrix, ((0, 0), (self.unseen, 0)))
        kinematics = xp.eye(self.positions, matrix.shape[1], self.positions, dtype=matrix.dtype)
        rates = xp.exp(-self.log_time_scale).reshape(-1, 1) * xp.vstack([kinematics, matrix])
        return rates[:, : self.states], rates[:, self.states :]

    def slope(self, state: States, inputs: Inputs) -> States:
        """dx/dt, per second."""
        value = self.dynamics(jnp.concatenate([state[..., self.unseen :], inputs], axis=-1))
        if self.positions:
            velocities = state[..., self.positions : 2 * self.positions]
            value = jnp.concatenate([velocities, value], axis=-1)
        value = value * jnp.exp(-self.log_time_scale)
        if self.rate_bound is None:
            return value
        return self.rate_bound * jnp.tanh(value / self.rate_bound)

    def output(self, state: States, inputs: Inputs) -> Float[Array, "*batch outputs"]:
        """y = h(x, u)."""
        if self.readout is None:
            return state[..., : self.outputs]
        return self.readout(jnp.concatenate([state, inputs], axis=-1))

    def advance(
        self,
        state: States,
        inputs: Inputs,
        following: Inputs,
        step: Float[Array, "..."] | float,
        adjoint: bool = False,
    ) -> States:
        """The state `step` seconds on, when the input has become `following`.

        With `adjoint`, an adaptive method is differentiated by solving the adjoint equations.
        """
        if self.adaptive:
            drive = (self, inputs, following, step)
            return adaptive_step(_unit_slope, state, drive, self.integrator, adjoint)
        for part in range(self.substeps):

            def slope(stage: float, x: States, part: int = part) -> States:
                fraction = (part + stage) / self.substeps
                return self.slope(x, between(inputs, following, fraction, self.hold))

            state = rk_step(slope, state, step / self.substeps, self.integrator)
        state = state if self.overflow is None else self.overflow(state)
        if not self.stops:
            return state
        low, high = np.array([*self.stops, *[(-np.inf, np.inf)] * self.states])[: self.states].T
        return jnp.where(state > high, high, jnp.where(state < low, low, state)).astype(state.dtype)

    def violation(self, state: States, inputs: Inputs) -> Float[Array, " *batch"]:
        """g(x, u) of thesis (3.4), which is zero on the constraint.

        The network is divided by the length of its gradient, which makes it a first-order
        distance. Unnormalised, (3.5) would be solved by g ≡ 0.
        """
        assert self.constraint is not None
        network = self.constraint
        values = jnp.concatenate([state, inputs], axis=-1)
        gradient = eqx.filter_grad(lambda v: network(v).sum())(values)
        return network(values)[..., 0] / jnp.sqrt(jnp.sum(gradient**2, axis=-1) + 1e-12)


def _unit_slope(fraction: Float[Array, "..."] | float, state: States, drive: tuple) -> States:
    """The slope with respect to the fraction of a step, so that every step spans 0 to 1."""
    model, inputs, following, step = drive
    return step * model.slope(state, between(inputs, following, fraction, model.hold))
