"""Fitting the family `neural`: networks on a fixed bank of filters."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from torquefit.estimation.options import Ensemble, Hidden, Iterations
from torquefit.estimation.training import cast, in_batches, take
from torquefit.identify.hybrid import schedule
from torquefit.identify.hybrid.ensemble import ONE_STEP_WEIGHT, EnsembleFit, cost, input_penalty
from torquefit.identify.problem import Fitted, Problem
from torquefit.logs.motion import Motion
from torquefit.models.hybrid.ensemble import neural_features
from torquefit.models.hybrid.network import Features, JointNetwork, Scaling
from torquefit.models.hybrid.neural import HEADS, NeuralModel, relax
from torquefit.numerics.arrays import Array, Float, Int, JointRows, RowValues, Scalar

WINDOW = 4
"""Rows per training sequence, and the torque state's longest time constant in rows."""


class _Table(NamedTuple):
    """Scaled rows. `end` is the row after the last that a window from each row may reach."""

    features: Features
    tau: JointRows
    elapsed: RowValues
    end: Int[Array, " rows"]


def fit_neural(
    problem: Problem,
    *,
    ensemble: Ensemble = 5,
    hidden: Hidden = (24, 24),
    shared_hidden: Hidden = (64, 64),
    iterations: Iterations | None = None,
    mechanics: bool | None = None,
) -> Fitted:
    """Train each member without one fold, which stops it early and then tests it.

    Args:
        ensemble: The number of members.
        hidden: The hidden layers of a joint's network.
        shared_hidden: Those of the network across joints.
        iterations: Training steps per member (default: by the number of rows).
        mechanics: Add the networks to a learned Lagrangian (default: on short logs).
    """
    fit = EnsembleFit.of(problem, mechanics)
    rows, history, longest = fit.rows, fit.history, np.array(WINDOW * fit.step)

    def observe(memory: Array, now: Motion, dt: Scalar) -> tuple[Array, Features]:
        memory = history.advance(memory, now.qd, now.qdd, dt)
        return memory, neural_features(history, fit.higher, memory, now)

    raw = rows.scan(observe, history.initial_state(), np.float32)
    scaling = Scaling.of(raw)
    table = _Table(cast(scaling, np.float32)(raw), fit.target, rows.dt / longest, fit.ends)
    table = jax.tree.map(jnp.asarray, cast(table, np.float32))
    members, predicted = fit.members(
        ensemble,
        lambda rng: JointNetwork.random(rng, take(raw, 0), HEADS, hidden, shared_hidden),
        _loss,
        lambda network: _free_run(network, table),
        shared=table,
        steps=iterations or schedule.step_count(len(rows.dt)),
        batch=schedule.BATCH // WINDOW,
        stage="Training the neural ensemble",
    )
    return fit.fitted(
        NeuralModel, predicted, history=history, scaling=scaling, members=members, longest=longest
    )


def _loss(network: JointNetwork, table: _Table, first: Int[Array, " windows"]) -> Float[Array, ""]:
    """The error of free runs through windows from the rows `first`, and of single steps."""
    wanted = first + jnp.arange(WINDOW)[:, None]
    valid = wanted < table.end[first]
    window = take(table, jnp.where(valid, wanted, first))
    heads = jax.vmap(network)(
        jax.tree.map(lambda x: x.reshape(valid.size, *x.shape[2:]), window.features)
    )
    heads = heads.reshape(*valid.shape, *heads.shape[1:])
    direct, elapsed = heads[..., 0], window.elapsed[..., None]
    free = [relax(heads[0], 0.0, 0.0, 0.0, 0.0)]
    for row in range(1, WINDOW):
        free.append(relax(heads[row], free[-1], direct[row - 1], elapsed[row], 1.0))
    one_step = relax(heads[1:], window.tau[:-1], direct[:-1], elapsed[1:], 1.0)
    errors = cost(jnp.stack(free) - window.tau, valid)
    errors += ONE_STEP_WEIGHT * cost(one_step - window.tau[1:], valid[1:])
    return errors + input_penalty(network)


@eqx.filter_jit
def _free_run(network: JointNetwork, table: _Table) -> JointRows:
    """One member's scaled torque at every row."""

    def advance(state: tuple[Array, Array], row: tuple) -> tuple[tuple[Array, Array], Array]:
        heads, elapsed = row
        torque = relax(heads, *state, elapsed, elapsed > 0)
        return (torque, heads[:, 0]), torque

    heads = in_batches(network, table.features)
    start = jnp.zeros_like(table.tau[0])
    return jax.lax.scan(advance, (start, start), (heads, table.elapsed))[1]
