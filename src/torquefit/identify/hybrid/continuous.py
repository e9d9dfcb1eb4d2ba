"""Fitting the family `continuous`, by backpropagation through its Runge-Kutta steps.

Friction remembers for longer than a window of training lasts. So each window starts from the
state that a run through the whole log had there, and those states are renewed as training goes on.
"""

from typing import Annotated, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from torquefit.estimation.options import Ensemble, Hidden, Iterations, between
from torquefit.estimation.training import cast, in_batches, take
from torquefit.identify.hybrid import schedule
from torquefit.identify.hybrid.ensemble import ONE_STEP_WEIGHT, EnsembleFit, cost, input_penalty
from torquefit.identify.problem import Fitted, Problem
from torquefit.models.hybrid.continuous import (
    ContinuousModel,
    ContinuousNetwork,
    Forcing,
    StepInput,
    sample_of,
)
from torquefit.models.hybrid.network import Scaling
from torquefit.numerics.arrays import Array, Float, Int, JointRows

WINDOW, WINDOWS = 12, 40
"""The rows through which a gradient flows, and the windows in a batch."""
SCORED = 2
"""Neighbouring rows say much the same, so only one in so many of a window is scored."""
STRETCH = 256
"""States are renewed in stretches of so many rows, side by side. Each goes on from the state that
the stretch before it reached at the last renewal."""
FORGETTING = 8
"""One window in so many starts without its friction states, as a log does. The few starts of the
training logs would otherwise be all that the network knows about an unknown past."""

Runs = Float[Array, "steps runs n states"]


class _Table(NamedTuple):
    """Scaled rows, with the `states` after each. A window may not reach the row `end`."""

    samples: StepInput
    tau: JointRows
    end: Int[Array, " rows"]
    states: Float[Array, "rows n states"]


def fit_continuous(
    problem: Problem,
    *,
    ensemble: Ensemble = 5,
    augmented: Annotated[int, between(1, 32)] = 8,
    hidden: Hidden = (24, 24),
    shared_hidden: Hidden = (64, 64),
    iterations: Iterations | None = None,
    mechanics: bool | None = None,
) -> Fitted:
    """The thesis's continuous-time ensemble, with `augmented` learned states for each joint.

    The other options are those of `fit_neural`.
    """
    fit = EnsembleFit.of(problem, mechanics)
    rows, history = fit.rows, fit.history.without_filters()
    raw = rows.scan(
        lambda _, now, dt: (None, sample_of(history, fit.higher, now, dt)), None, np.float32
    )
    scaling, like = Scaling.of(raw.features), take(raw.features, 0)
    samples = raw._replace(features=cast(scaling, np.float32)(raw.features), dt=rows.dt)
    table = _Table(samples, fit.target, fit.ends, np.zeros((*rows.tau.shape, 1 + augmented)))
    table = jax.tree.map(jnp.asarray, cast(table, np.float32))

    def random(rng: np.random.Generator) -> ContinuousNetwork:
        return ContinuousNetwork.random(rng, like, augmented, fit.step, (hidden, shared_hidden))

    members, predicted = fit.members(
        ensemble,
        random,
        _loss,
        lambda network: _free_run(network, table),
        shared=_renewed(cast(random(np.random.default_rng(0)), np.float32), table),
        refresh=_renewed,
        steps=iterations or schedule.step_count(len(rows.dt)),
        batch=WINDOWS,
        stage="Training the continuous-time ensemble",
    )
    return fit.fitted(ContinuousModel, predicted, history=history, scaling=scaling, members=members)


def _run(network: ContinuousNetwork, start: Float[Array, "runs n states"], drives: Forcing) -> Runs:
    """The states after each of the `drives`, (steps, runs, …)."""

    def advance(states: Array, drive: Forcing) -> tuple[Array, Array]:
        return (jax.vmap(network.advance)(states, drive),) * 2

    return jax.lax.scan(advance, start, drives)[1]


def _loss(network: ContinuousNetwork, table: _Table, first: Int[Array, " windows"]) -> Array:
    """The error of free runs from the rows `first`, and of one step from each window's last row."""
    wanted = first + jnp.arange(1, WINDOW + 1)[:, None]
    valid = wanted < table.end[first]
    window = take(table._replace(states=None), jnp.where(valid, wanted, first))
    flat = jax.tree.map(lambda x: x.reshape(valid.size, *x.shape[2:]), window.samples)
    drives = jax.tree.map(
        lambda x: x.reshape(*valid.shape, *x.shape[1:]), jax.vmap(network.drive)(flat)
    )
    lost = (first % FORGETTING == 0)[:, None, None] & network.held_at_rest
    states = _run(network, jnp.where(lost, 0.0, table.states[first]), drives)
    scored = slice(SCORED - 2, None, SCORED)
    parts = take((states, window.samples, drives), scored)
    outputs = jax.vmap(network.torque)(*jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), parts))
    errors = outputs.reshape(window.tau[scored].shape) - window.tau[scored]

    sample, drive = take((window.samples, drives), -1)
    stepped = jax.vmap(network.advance)(states[-2].at[..., 0].add(-errors[-1]), drive)
    one_step = jax.vmap(network.torque)(stepped, sample, drive) - window.tau[-1]
    loss = cost(errors, valid[scored]) + ONE_STEP_WEIGHT * cost(one_step, valid[-1])
    return loss + input_penalty(network.readout)


def _followed(network: ContinuousNetwork, table: _Table, stretch: int) -> tuple[Array, Forcing]:
    """The states after each row, by runs of `stretch` rows; and the rows' drives."""
    count = len(table.tau)
    drives = in_batches(network.drive, table.samples)
    index = np.resize(np.arange(count), (-(-count // stretch), stretch)).T

    def advance(states: Array, rows: Array) -> tuple[Array, Array]:
        drive, fresh = take(drives, rows), table.samples.dt[rows, None, None] == 0
        moved = jax.vmap(network.advance)(states, drive)
        return (jnp.where(fresh, jax.vmap(network.start)(drive), moved),) * 2

    states = jax.lax.scan(advance, table.states[index[0] - 1], index)[1]
    return states.swapaxes(0, 1).reshape(-1, *states.shape[2:])[:count], drives


@eqx.filter_jit
def _states(network: ContinuousNetwork, table: _Table) -> Float[Array, "rows n states"]:
    return _followed(network, table, STRETCH)[0]


def _renewed(network: ContinuousNetwork, table: _Table) -> _Table:
    return table._replace(states=_states(network, table))


@eqx.filter_jit
def _free_run(network: ContinuousNetwork, table: _Table) -> JointRows:
    """One member's scaled torque at every row."""
    states, drives = _followed(network, table, len(table.tau))
    return in_batches(lambda row: network.torque(*row), (states, table.samples, drives))
