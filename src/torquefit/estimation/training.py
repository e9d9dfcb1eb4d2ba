"""Minibatch training of any differentiable parameters, with early stopping on held-out rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from torquefit.estimation.adam import Loss, Minibatches, adam_steps, warm_cosine
from torquefit.progress import Progress, silent

CHUNK = 50
"""Steps per compiled call. It is fixed, so that fits of any length share one compilation."""
CHECKS = 25
MAX_CHECK_BATCHES = 40
"""How often in a run the held-out rows are scored, and on how many batches at most."""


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
    refresh: Callable[[Any, Any], Any] = lambda parameters, shared: shared,
    seed: int = 0,
    progress: Progress = silent,
    stage: str = "Training",
) -> Trained:
    """AdamW under `warm_cosine`. A step that is not finite is skipped.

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
        refresh: Brings `shared` up to date with the parameters, before each check.
    """
    data, rng = jax.tree.map(jnp.asarray, data), np.random.default_rng(seed)
    rows = np.arange(len(jax.tree.leaves(data)[0])) if rows is None else rows
    chunks = math.ceil(steps / CHUNK)
    last = chunks if stop is None else min(chunks, math.ceil(stop / CHUNK))
    flat = ravel_pytree(eqx.filter(parameters, eqx.is_inexact_array))[0]
    moments = jnp.zeros((2, len(flat)), flat.dtype)

    checked = []
    if held_out is not None and len(held_out):
        count = min(math.ceil(len(held_out) / batch), MAX_CHECK_BATCHES)
        checked = list(np.resize(rng.permutation(held_out), (count, batch)))

    def score(candidate: Any) -> float:
        values = [_evaluate(loss, candidate, shared, data, index) for index in checked]
        return float(np.mean(values)) if values else math.nan

    best, stale = Trained(parameters, 0, score(parameters)), 0
    for chunk in range(1, last + 1):
        counts = np.arange((chunk - 1) * CHUNK, chunk * CHUNK, dtype=np.int32)
        pace = (rate * warm_cosine((counts + 1) / (chunks * CHUNK))).astype(flat.dtype)
        taken = Minibatches(rng.choice(rows, (CHUNK, batch)), counts, pace)
        parameters, moments = jax.block_until_ready(
            adam_steps(loss, parameters, moments, shared, taken, flat.dtype.type(decay), data=data)
        )
        progress(stage, chunk / last)
        if chunk == last or chunk % math.ceil(chunks / CHECKS) == 0:
            shared = refresh(parameters, shared)
            value = score(parameters)
            if not checked or value < best.loss or math.isnan(best.loss):
                best, stale = Trained(parameters, chunk * CHUNK, value), 0
            elif (stale := stale + 1) >= patience:
                break
    progress(stage, 1.0)
    return best


def in_batches(function: Callable[[Any], Any], data: Any, size: int = 1024) -> Any:
    """`function` of each row, in bounded memory. Padding spares compiling it for a remainder."""
    count = len(jax.tree.leaves(data)[0])
    index = np.resize(np.arange(count), (math.ceil(count / size), size))
    outputs = jax.lax.map(lambda rows: jax.vmap(function)(take(data, rows)), index)
    return jax.tree.map(lambda x: x.reshape(index.size, *x.shape[2:])[:count], outputs)


def take(tree: Any, index: Any) -> Any:
    """Those rows of every array."""
    return jax.tree.map(lambda column: column[index], tree)


def cast(tree: Any, dtype: Any) -> Any:
    """`tree` with its floating-point arrays as NumPy arrays of `dtype`."""
    return jax.tree.map(lambda x: np.asarray(x, dtype) if eqx.is_inexact_array(x) else x, tree)


@eqx.filter_jit
def _evaluate(loss: Loss, parameters: Any, shared: Any, data: Any, index: Array) -> Array:
    return loss(parameters, shared, take(data, index))
