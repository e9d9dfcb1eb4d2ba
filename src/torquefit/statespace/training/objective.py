"""What Adam minimises for a state-space network: the truncated simulation error (5.19)."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from torquefit.numerics.losses import metric
from torquefit.statespace.models.core import AffineNetwork, StateSpace
from torquefit.statespace.models.system import Channels
from torquefit.statespace.training.barriers import Unknowns, barrier, constraints, equality_barrier
from torquefit.statespace.training.shooting import counts


class Trainee(eqx.Module):
    """All that is trained together. `encoder` gives a window's first state from its features."""

    system: StateSpace
    encoder: AffineNetwork
    unknowns: Unknowns | None = None


class Fit(eqx.Module):
    """The loss `name` of z-scored outputs (..., outputs), as a mean over the outputs."""

    outputs: Channels
    name: str = eqx.field(static=True, default="mse")
    quantile: float = eqx.field(static=True, default=0.5)

    def __call__(self, predicted: Array, measured: Array) -> Array:
        limits = self.outputs.scaled(self.outputs.limits)
        measured = jnp.where(counts(predicted, measured, limits), measured, jnp.nan)
        pair = [side.reshape(-1, side.shape[-1]) for side in (predicted, measured)]
        if self.name in ("mape", "smape"):  # Percentages are of the signal, not of its z-score.
            pair = [self.outputs.mean + self.outputs.scale * side for side in pair]
        value = jnp.mean(metric(self.name, pair[0], pair[1], quantile=self.quantile))
        per_row = value / len(pair[0])
        return {"r2": 1 - value, "aic": per_row, "bic": per_row}.get(self.name, value)


class Simulation(eqx.Module):
    """`fit` along a batch of windows, with the barriers.

    A batch is (features (windows, k), inputs, measured, steps), the last three with the shape
    (rows, windows, ·). With `relative`, the logarithm of the fit is taken, which keeps the
    gradient's size and the balance with the barriers the same at any accuracy.
    """

    fit: Fit
    step: float
    constraint: float
    relative: bool = eqx.field(static=True, default=True)
    adjoint: bool = eqx.field(static=True, default=False)
    barrier: str | None = eqx.field(static=True, default=None)

    def __call__(self, trainee: Trainee, batch: tuple[Array, ...]) -> Array:
        features, inputs, measured, steps = batch
        system = trainee.system

        def advance(state: Array, drive: tuple[Array, Array, Array]) -> tuple[Array, Array]:
            return (system.advance(state, *drive, self.adjoint),) * 2

        network = system.dynamics.network
        if network is not None and len(network.weights) > 2:
            advance = jax.checkpoint(advance)  # Recomputing deep layers beats storing them.
        first = trainee.encoder(features)
        _, later = jax.lax.scan(advance, first, (inputs[:-1], inputs[1:], steps[:-1]))
        states = jnp.concatenate([first[None], later])
        loss = self.fit(system.output(states, inputs), measured)
        if self.relative and self.fit.name not in ("aic", "bic"):
            loss = jnp.log(loss)
        if system.constraint is not None:
            loss += self.constraint * equality_barrier(system.violation(states, inputs))
        if self.barrier is not None:
            loss += barrier(self.barrier, constraints(system, trainee.unknowns, self.step))
        return loss

    def admits(self, trainee: Trainee) -> Array | bool:
        if self.barrier not in ("extreme", "log"):
            return True
        return jnp.max(constraints(trainee.system, trainee.unknowns, self.step)) < 0
