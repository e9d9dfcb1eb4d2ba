"""An extended Kalman filter on a state-space network, for prediction from measured outputs."""

import jax
import jax.numpy as jnp
import numpy as np

from torquefit.codegen import native
from torquefit.numerics.arrays import Array, Float, Scalar
from torquefit.statespace.models.core import StateSpace
from torquefit.statespace.models.rollout import chunks
from torquefit.statespace.models.series import Series, Windows
from torquefit.statespace.models.start import StatePrior

Belief = tuple[Float[Array, " states"], Float[Array, "states states"]]
"""The state and its covariance."""


def first_belief(prior: StatePrior) -> Belief:
    return jnp.asarray(prior.mean), jnp.asarray(prior.root @ prior.root.T)


def propagate(
    model: StateSpace, prior: StatePrior, drift: Scalar, belief: Belief, drive: tuple
) -> Belief:
    """x ← F(x, u) and P ← J P Jᵀ + drift · h · P₀, with J = ∂F/∂x and the prior's P₀."""
    state, covariance = belief
    moved, pullback = jax.vjp(lambda x: model.advance(x, *drive), state)
    (slope,) = jax.vmap(pullback)(jnp.eye(len(state)))
    return moved, slope @ covariance @ slope.T + drift * drive[2] * first_belief(prior)[1]


def correct(
    model: StateSpace,
    prior: StatePrior,
    belief: Belief,
    inputs: Float[Array, " inputs"],
    measured: Float[Array, " outputs"],
) -> Belief:
    """The Kalman update, output by output, which needs no inverse. NaN means not measured."""
    before, covariance = belief
    errors = measured - model.output(before, inputs)
    slopes, state = jax.jacrev(model.output)(before, inputs), before
    for error, slope, noise in zip(errors, slopes, prior.noise, strict=True):
        known = ~jnp.isnan(error)
        cross = covariance @ slope
        gain = jnp.where(known, cross / (slope @ cross + noise**2), 0.0)
        state = state + gain * jnp.where(known, error - slope @ (state - before), 0.0)
        covariance = covariance - jnp.outer(gain, cross)
    return state, (covariance + covariance.T) / 2


def _row(shared: tuple, belief: Belief, row: tuple) -> tuple[Belief, Float[Array, " outputs"]]:
    (model, prior, drift), (fresh, *drive, measured) = shared, row
    belief = jax.tree.map(lambda a, b: jnp.where(fresh > 0, a, b), first_belief(prior), belief)
    output = model.output(belief[0], drive[0])
    belief = correct(model, prior, belief, drive[0], measured)
    return propagate(model, prior, drift, belief, tuple(drive)), output


_run = native.scan_rows(_row)


def observe(
    model: StateSpace, prior: StatePrior, drift: float, series: Series, windows: Windows
) -> Float[Array, "rows outputs"]:
    """The outputs at `windows.rows`, each predicted from the measurements before it."""
    belief, outputs = (np.zeros(model.states), np.eye(model.states)), []
    for chunk in chunks(series, windows):
        rows = (chunk.fresh, *chunk.drive, series.outputs[chunk.rows])
        belief, predicted = _run((model, prior, drift), belief, rows)
        outputs.append(predicted[: chunk.used])
    return np.concatenate(outputs)
