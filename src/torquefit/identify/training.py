"""Minibatch training of any differentiable parameters, with early stopping on held-out rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

from torquefit.progress import Progress, silent

Loss = Callable[[Any, Any, Any], Array]
"""`loss(parameters, shared, batch)`: the mean loss of the rows in `batch`."""

CHUNK = 50
"""Steps per compiled call. It is fixed, so that fits of any length share one compilation."""
CHECKS = 25
MAX_CHECK_BATCHES = 40
_ADAM = optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam(b2=0.99))


@dataclass(frozen=True)
class Trained:
    """The parameters after `steps` steps; `loss` is theirs on the held-out rows, or NaN."""

    parameters: Any
    steps: int
    loss: float


def train(
    loss: Loss,
    parameters: Any,
    data: Any,
    *,
    steps: int,
    shared: Any = None,
    rows: np.ndarray | None = None,
    held_out: np.ndarray | None = None,
    batch: int = 256,
    rate: float = 3e-3,
    decay: float = 0.0,
    stop: int | None = None,
    patience: int = 8,
    seed: int = 0,
    progress: Progress = silent,
    stage: str = "Training",
) -> Trained:
    """AdamW with a warm-up and a cosine schedule. A step that is not finite is skipped.

    Calls with the same `loss` object, shapes and `batch` compile once, so give every fold all of
    `data` and choose with `rows`. The arithmetic has the precision of its arguments: see `cast`.

    Args:
        parameters: A pytree, whose floating-point arrays are trained.
        data: A pytree of arrays that share their first axis.
        steps: The length of the schedule, rounded up to a multiple of `CHUNK`.
        shared: Passed to `loss` as it is, and not trained.
        rows: The indices to train on (default: all).
        held_out: Indices that are only scored. With them, the best parameters seen are returned,
            the initial ones included, and training ends after `patience` checks without a gain.
        decay: Decoupled weight decay, per unit of learning rate.
        stop: End after this many steps of the schedule, to repeat an earlier `Trained.steps`.
    """
    data, rng = jax.tree.map(jnp.asarray, data), np.random.default_rng(seed)
    rows = np.arange(len(jax.tree.leaves(data)[0])) if rows is None else rows
    chunks = math.ceil(steps / CHUNK)
    last = chunks if stop is None else min(chunks, math.ceil(stop / CHUNK))
    done = (np.arange(chunks * CHUNK) + 1) / max(chunks * CHUNK, 1)
    rates = rate * np.minimum(done / 0.03, 1) * (0.505 + 0.495 * np.cos(np.pi * done))
    flat = ravel_pytree(eqx.filter(parameters, eqx.is_inexact_array))[0]
    state = _ADAM.init(flat)

    checked = []
    if held_out is not None and len(held_out):
        count = min(math.ceil(len(held_out) / batch), MAX_CHECK_BATCHES)
        checked = list(np.resize(rng.permutation(held_out), (count, batch)))

    def score(candidate: Any) -> float:
        values = [_evaluate(loss, candidate, shared, data, index) for index in checked]
        return float(np.mean(values)) if values else math.nan

    best, stale = Trained(parameters, 0, score(parameters)), 0
    for chunk in range(1, last + 1):
        batches = rng.choice(rows, (CHUNK, batch))
        pace = rates[(chunk - 1) * CHUNK : chunk * CHUNK].astype(flat.dtype)
        parameters, state = jax.block_until_ready(
            _advance(loss, parameters, state, shared, data, batches, pace, pace * decay)
        )
        progress(stage, chunk / last)
        if chunk == last or chunk % math.ceil(chunks / CHECKS) == 0:
            value = score(parameters)
            if not checked or value < best.loss or math.isnan(best.loss):
                best, stale = Trained(parameters, chunk * CHUNK, value), 0
            elif (stale := stale + 1) >= patience:
                break
    progress(stage, 1.0)
    return best


def cast(tree: Any, dtype: Any) -> Any:
    """`tree` with its floating-point arrays as NumPy arrays of `dtype`."""
    return jax.tree.map(lambda x: np.asarray(x, dtype) if eqx.is_inexact_array(x) else x, tree)


@eqx.filter_jit
def _evaluate(loss: Loss, parameters: Any, shared: Any, data: Any, index: Array) -> Array:
    return loss(parameters, shared, jax.tree.map(lambda column: column[index], data))


@eqx.filter_jit
def _advance(
    loss: Loss, parameters: Any, state: Any, shared: Any, data: Any, *schedule: Array
) -> tuple[Any, Any]:
    """One step per row of `schedule`: the batch's indices, the learning rate and the decay."""
    trained, rest = eqx.partition(parameters, eqx.is_inexact_array)
    # One flat vector: a loop's cost on the CPU grows with the number of arrays that it carries.
    start, unravel = ravel_pytree(trained)

    def step(carry: tuple[Array, Any], row: tuple[Array, ...]) -> tuple[tuple[Array, Any], None]:
        (flat, moments), (index, rate, decay) = carry, row
        batch = jax.tree.map(lambda column: column[index], data)
        slopes = jax.grad(lambda each: loss(eqx.combine(each, rest), shared, batch))(unravel(flat))
        slope = ravel_pytree(slopes)[0]
        finite = jnp.isfinite(slope @ slope)
        direction, moments = _ADAM.update(jnp.where(finite, slope, 0), moments)
        return (jnp.where(finite, flat - rate * direction - decay * flat, flat), moments), None

    (flat, state), _ = jax.lax.scan(step, (start, state), schedule)
    return eqx.combine(unravel(flat), rest), state
