"""Fitting the continuous-time ensemble, thesis 6.2.2."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from torquefit.estimation.options import Ensemble, Hidden, Iterations
from torquefit.estimation.training import cast, in_batches, take, train
from torquefit.identify.hybrid import schedule
from torquefit.identify.hybrid.region import fit_region
from torquefit.identify.problem import Fitted, Problem
from torquefit.identify.rows import Rows
from torquefit.logs.motion import Motion
from torquefit.models.hybrid.history import History
from torquefit.models.hybrid.interval import Interval
from torquefit.models.hybrid.network import Features, JointNetwork, Scaling
from torquefit.models.hybrid.neural import HEADS, NeuralModel, neural_features, relax
from torquefit.models.hybrid.region import operating_point
from torquefit.tables import Table

WINDOW = 4
"""Rows per training sequence, and the torque state's longest time constant in rows."""
ONE_STEP_WEIGHT = 0.2
SPARSITY = 0.01
"""The price of using an input. On a short log, most inputs explain the torque only by chance."""


class _Table(NamedTuple):
    """Scaled rows. `end` is the row after the last that a window from each row may reach."""

    features: Features
    tau: Any
    elapsed: Any
    end: Any


def fit_neural(
    problem: Problem,
    *,
    ensemble: Ensemble = 5,
    hidden: Hidden = (24, 24),
    shared_hidden: Hidden = (64, 64),
    iterations: Iterations | None = None,
) -> Fitted:
    """Train each member without one fold, which stops it early and then tests it.

    The check fold stops nothing: its members train for as long as the others did, or to the end.

    Args:
        ensemble: The number of members.
        hidden: The hidden layers of a joint's network.
        shared_hidden: Those of the network across joints.
        iterations: Training steps per member (default: by the number of rows).
    """
    rows = Rows.of(problem)
    motion, mean = rows.motion, rows.tau.mean(axis=0)
    history = History.of(motion.qd, motion.qdd)
    higher = np.maximum([motion.qddd.std(0), motion.qdddd.std(0)], history.acceleration / 10)

    def observe(memory: Any, now: Motion, dt: Any) -> tuple[Array, Features]:
        memory = history.advance(memory, now.qd, now.qdd, dt)
        return memory, neural_features(history, higher, memory, now)

    raw = rows.scan(observe, history.initial_state(), np.float32)
    scaling, longest = Scaling.of(raw), np.array(WINDOW * np.median(rows.dt[rows.dt > 0]))
    table = _Table(
        features=cast(scaling, np.float32)(raw),
        tau=(rows.tau - mean) / problem.scale,
        elapsed=rows.dt / longest,
        end=np.searchsorted(rows.stretch, rows.stretch, side="right"),
    )
    table = jax.tree.map(jnp.asarray, cast(table, np.float32))

    folds = np.resize(sorted(rows.folds, key=lambda fold: fold != problem.check_fold), ensemble)
    networks: list[JointNetwork] = []
    total, count = np.zeros(rows.tau.shape), np.zeros((len(rows.dt), 1))
    stops: list[int] = []
    for number, fold in sorted(enumerate(folds), key=lambda pair: pair[1] == problem.check_fold):
        ranked = fold == problem.check_fold
        rng = np.random.default_rng([problem.seed, number])
        start = JointNetwork.random(rng, take(raw, 0), HEADS, hidden, shared_hidden)
        trained = train(
            _loss,
            cast(start, np.float32),
            np.arange(len(rows.dt)),
            shared=table,
            rows=rows.outside(fold),
            held_out=None if ranked else rows.inside(fold),
            stop=int(np.median(stops)) if ranked and stops else None,
            steps=iterations or schedule.step_count(len(rows.dt)),
            batch=schedule.BATCH // WINDOW,
            seed=int(rng.integers(2**31)),
            progress=schedule.progress_of(problem, len(networks), ensemble),
            stage="Training the neural ensemble",
            **schedule.OPTIMISER,
        )
        network = trained.parameters
        stops += [] if ranked else [trained.steps]
        networks.append(cast(network, float))
        held = rows.fold == fold
        total[held] += np.asarray(_free_run(network, table))[held]
        count[held] += 1

    predicted = mean + problem.scale * total / np.where(count > 0, count, np.nan)
    checked = count[:, 0] > 0
    error = (predicted - rows.tau)[checked]
    interval = Interval.calibrated(error, motion.qd[checked], history.speed)
    region, _ = fit_region(np.asarray(operating_point(motion)), rows)
    model = NeuralModel(
        names=problem.joints,
        history=history,
        higher=higher,
        scaling=scaling,
        members=tuple(networks),
        mean=mean,
        spread=problem.scale,
        longest=longest,
        region=cast(region, float),
        interval=interval,
    )
    return _described(model, rows, predicted)


def _described(model: NeuralModel, rows: Rows, predicted: np.ndarray) -> Fitted:
    note = "It has no physical part to fade to: do not use it beyond the poses and speeds logged."
    widths = {
        "interval_at_rest": model.interval.resting,
        "interval_in_motion": model.interval.moving,
    }
    table = Table(
        "Neural model: half-width of the 90% interval",
        ("Joint", "At rest [Nm]", "In motion [Nm]"),
        list(zip(model.joints, *widths.values(), strict=True)),
        "From the errors of single members on the folds that they did not train on.",
    )
    details = {
        key: dict(zip(model.joints, row.tolist(), strict=True)) for key, row in widths.items()
    }
    return Fitted(model, rows.by_run(predicted), (note,), (table,), details)


def _loss(network: JointNetwork, table: _Table, first: Array) -> Array:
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

    def cost(predicted: Array, rows: slice) -> Array:
        # The unit of `robust` is a typical error, about a fifth of the torque's spread.
        return jnp.mean(valid[rows, :, None] * schedule.robust(5 * (predicted - window.tau[rows])))

    errors = cost(jnp.stack(free), slice(None)) + ONE_STEP_WEIGHT * cost(one_step, slice(1, None))
    return errors + SPARSITY * _input_weight(network)


def _input_weight(network: JointNetwork) -> Array:
    """The group lasso: the sum over the inputs of the length of their weights, per joint."""
    first = [each.weights[0] for each in (network.own, network.shared) if each]
    lengths = sum(jnp.sqrt(jnp.sum(weights**2, axis=-2) + 1e-8).sum() for weights in first)
    return (lengths + jnp.abs(network.linear).sum()) / len(network.linear)


@eqx.filter_jit
def _free_run(network: JointNetwork, table: _Table) -> Array:
    """One member's scaled torque at every row."""

    def advance(state: tuple[Array, Array], row: Any) -> tuple[tuple[Array, Array], Array]:
        heads, elapsed = row
        torque = relax(heads, *state, elapsed, elapsed > 0)
        return (torque, heads[:, 0]), torque

    heads = in_batches(network, table.features)
    start = jnp.zeros_like(table.tau[0])
    return jax.lax.scan(advance, (start, start), (heads, table.elapsed))[1]
