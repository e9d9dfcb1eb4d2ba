"""Adam: the compiled steps that every kind of training takes, and their learning rate."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

Loss = Callable[[Any, Any, Any], Array]
"""`loss(parameters, shared, batch)`: the mean loss of the rows in `batch`."""

_CLIP, _ADAM = optax.clip_by_global_norm(1.0), optax.scale_by_adam(b2=0.99)
_WARM_UP, _LAST_RATE = 0.04, 0.02
"""The share of the steps over which the rate rises, and the share of its peak at which it ends."""


class Minibatches(NamedTuple):
    """Along the first axis, each step's batch, the number of steps before it, and its rate."""

    batches: Any
    counts: np.ndarray
    rates: np.ndarray


def warm_cosine(done: np.ndarray) -> np.ndarray:
    """The share of the largest learning rate, when the share `done` of the steps is taken."""
    cosine = (1 + _LAST_RATE) / 2 + (1 - _LAST_RATE) / 2 * np.cos(np.pi * done)
    return np.minimum(done / _WARM_UP, 1) * cosine


@eqx.filter_jit
def adam_steps(
    loss: Loss,
    parameters: Any,
    moments: Any,
    shared: Any,
    steps: Minibatches,
    shrink: Any,
    *,
    data: Any = None,
    decay: Any = 0.0,
    admits: Callable[[Any, Any], Array | bool] = lambda parameters, shared: True,
) -> tuple[Any, Any]:
    """The parameters and their `moments`, (2, P), after AdamW's `steps`.

    Each gradient is clipped to unit length. A step is skipped if it is not finite, or unless
    `admits(parameters, shared)` where it would end.

    Args:
        parameters: A pytree, whose P floating-point numbers are trained.
        shrink: Decoupled weight decay per unit of learning rate; one number or (P,).
        data: If it is given, the batches are indices of its rows.
        decay: The weight of each parameter's square in the loss; one number or (P,).
    """
    trained, rest = eqx.partition(parameters, eqx.is_inexact_array)
    # One flat vector: a loop's cost on the CPU grows with the number of arrays that it carries.
    start, unravel = ravel_pytree(trained)

    def step(carry: tuple[Array, Array], row: Minibatches) -> tuple[tuple[Array, Array], None]:
        (flat, moments), (batch, count, rate) = carry, row
        batch = batch if data is None else jax.tree.map(lambda column: column[batch], data)
        slopes = jax.grad(lambda each: loss(eqx.combine(each, rest), shared, batch))(unravel(flat))
        slope = ravel_pytree(slopes)[0] + 2 * decay * flat
        finite = jnp.isfinite(slope @ slope)
        slope, _ = _CLIP.update(jnp.where(finite, slope, 0), optax.EmptyState())
        direction, after = _ADAM.update(slope, optax.ScaleByAdamState(count, *moments))
        moved = flat - rate * (direction + shrink * flat)
        taken = finite & admits(eqx.combine(unravel(moved), rest), shared)
        return (jnp.where(taken, moved, flat), jnp.stack([after.mu, after.nu])), None

    (flat, moments), _ = jax.lax.scan(step, (start, moments), steps)
    return eqx.combine(unravel(flat), rest), moments
