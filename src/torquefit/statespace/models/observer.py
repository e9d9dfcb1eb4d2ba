"""An extended Kalman filter on a state-space network, for prediction from measured outputs."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from torquefit.codegen import native
from torquefit.statespace.models.core import StateSpace
from torquefit.statespace.models.rollout import chunks
from torquefit.statespace.models.series import Series, Windows
from torquefit.statespace.models.start import Prior

Belief = tuple[Array, Array]
"""The state and its covariance."""


def first_belief(prior: Prior) -> Belief:
    return jnp.asarray(prior.mean), jnp.asarray(prior.root @ prior.root.T)


def propagate(
    model: StateSpace, prior: Prior, drift: ArrayLike, belief: Belief, drive: tuple[Any, Any, Any]
) -> Belief:
    """One step on. The covariance gains `drift` times that of the prior for each second."""
    state, covariance = belief
    moved, pull = jax.vjp(lambda x: model.advance(x, *drive), state)
    (slope,) = jax.vmap(pull)(jnp.eye(len(state)))
    return moved, slope @ covariance @ slope.T + drift * drive[2] * first_belief(prior)[1]


def correct(
    model: StateSpace, prior: Prior, belief: Belief, inputs: Array, measured: Array
) -> Belief:
    """Take in the outputs one by one, which needs no matrix inverse. NaN means not measured."""
    before, covariance = belief
    errors = measured - model.output(before, inputs)
    slopes, state = jax.jacrev(model.output)(before, inputs), before
    for error, slope, noise in zip(errors, slopes, prior.noise, strict=True):
        known = ~jnp.isnan(error)
        lever = covariance @ slope
        gain = jnp.where(known, lever / (slope @ lever + noise**2), 0.0)
        state = state + gain * jnp.where(known, error - slope @ (state - before), 0.0)
        covariance = covariance - jnp.outer(gain, lever)
    return state, (covariance + covariance.T) / 2


def _row(shared: Any, belief: Belief, row: Any) -> tuple[Belief, Array]:
    (model, prior, drift), (fresh, *drive, measured) = shared, row
    belief = jax.tree.map(lambda a, b: jnp.where(fresh > 0, a, b), first_belief(prior), belief)
    output = model.output(belief[0], drive[0])
    belief = correct(model, prior, belief, drive[0], measured)
    return propagate(model, prior, drift, belief, tuple(drive)), output


_run = native.scan_rows(_row)


def observe(
    model: StateSpace, prior: Prior, drift: float, series: Series, windows: Windows
) -> np.ndarray:
    """The outputs at `windows.rows`, each predicted from the measurements before it."""
    belief, outputs = (np.zeros(model.states), np.eye(model.states)), []
    for chunk in chunks(series, windows):
        rows = (chunk.fresh, *chunk.drive, series.outputs[chunk.rows])
        belief, predicted = _run((model, prior, drift), belief, rows)
        outputs.append(predicted[: chunk.used])
    return np.concatenate(outputs)
