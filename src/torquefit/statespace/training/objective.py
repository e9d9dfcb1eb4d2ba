"""What Adam minimises for a state-space network: the truncated simulation error (5.19)."""

import equinox as eqx
import jax
import jax.numpy as jnp

from torquefit.numerics.arrays import (
    Array,
    Bool,
    Float,
    Scalar,
)
from torquefit.numerics.metrics import metric
from torquefit.statespace.models.core import AffineNetwork, StateSpace
from torquefit.statespace.models.system import Channels
from torquefit.statespace.training.barriers import Unknowns, barrier, constraints, equality_barrier
from torquefit.statespace.training.shooting import counts


class Trainable(eqx.Module):
    """All that is trained together. `encoder` gives a window's first state from its features."""

    system: StateSpace
    encoder: AffineNetwork
    unknowns: Unknowns | None = None


class OutputLoss(eqx.Module):
    """The loss `name` of z-scored outputs, as a mean over the outputs.

    With `relative` it is the logarithm, which keeps the gradient's size and the balance with the
    barriers the same at any accuracy.
    """

    outputs: Channels
    relative: bool = eqx.field(static=True)
    name: str = eqx.field(static=True, default="mse")
    quantile: float = eqx.field(static=True, default=0.5)

    def __call__(
        self, predicted: Float[Array, "*batch outputs"], measured: Float[Array, "*batch outputs"]
    ) -> Scalar:
        limits = self.outputs.scaled(self.outputs.limits)
        measured = jnp.where(counts(predicted, measured, limits), measured, jnp.nan)
        pair = [side.reshape(-1, side.shape[-1]) for side in (predicted, measured)]
        if self.name in ("mape", "smape"):  # Percentages are of the signal, not of its z-score.
            pair = [self.outputs.mean + self.outputs.scale * side for side in pair]
        value = jnp.mean(metric(self.name, pair[0], pair[1], quantile=self.quantile))
        if self.name in ("aic", "bic"):
            return value / len(pair[0])
        value = 1 - value if self.name == "r2" else value
        return jnp.log(value) if self.relative else value


class Simulation(eqx.Module):
    """`fit` along a batch of windows, with the barriers.

    A batch is (features (windows, k), inputs, measured, steps), the last three with the shape
    (rows, windows, ·).
    """

    fit: OutputLoss
    step: float
    constraint: float
    adjoint: bool = eqx.field(static=True, default=False)
    barrier: str | None = eqx.field(static=True, default=None)

    def __call__(self, trainable: Trainable, batch: tuple) -> Float[Array, ""]:
        features, inputs, measured, steps = batch
        system = trainable.system

        def advance(
            state: Float[Array, "windows states"], drive: tuple[Array, Array, Array]
        ) -> tuple[Array, Array]:
            return (system.advance(state, *drive, self.adjoint),) * 2

        network = system.dynamics.network
        if network is not None and len(network.weights) > 2:
            advance = jax.checkpoint(advance)  # Recomputing deep layers beats storing them.
        first = trainable.encoder(features)
        later: Array = jax.lax.scan(advance, first, (inputs[:-1], inputs[1:], steps[:-1]))[1]
        states = jnp.concatenate([first[None], later])
        loss = self.fit(system.output(states, inputs), measured)
        if system.constraint is not None:
            loss += self.constraint * equality_barrier(system.violation(states, inputs))
        if self.barrier is not None:
            loss += barrier(self.barrier, constraints(system, trainable.unknowns, self.step))
        return loss

    def admits(self, trainable: Trainable) -> Bool[Array, ""] | bool:
        if self.barrier not in ("extreme", "log"):
            return True
        return jnp.max(constraints(trainable.system, trainable.unknowns, self.step)) < 0
