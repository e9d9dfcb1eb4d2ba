"""Fitting the continuous-time ensemble, thesis 6.2.2."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from torquefit.identify.hybrid import schedule
from torquefit.identify.hybrid.region import fit_region
from torquefit.identify.hybrid.rows import REGROUPED, Rows, take
from torquefit.identify.problem import Fitted, Problem
from torquefit.identify.training import cast, train
from torquefit.models.hybrid.history import History
from torquefit.models.hybrid.interval import Interval
from torquefit.models.hybrid.network import Features, JointNetwork, Scaling
from torquefit.models.hybrid.neural import HEADS, NeuralModel, neural_features, relax
from torquefit.models.hybrid.region import operating_point
from torquefit.numerics import native
from torquefit.tables import Table

WINDOW = 4
"""Rows per training sequence, and the torque state's longest time constant in rows."""
ONE_STEP_WEIGHT = 0.2
MOST_MEMBERS = 50


class _Table(NamedTuple):
    """Scaled rows. `end` is the row after the last that a window from each row may reach."""

    features: Features
    tau: Any
    elapsed: Any
    end: Any


def fit_neural(
    problem: Problem,
    *,
    members: int = 5,
    width: int = 24,
    shared_width: int = 64,
    steps: int | None = None,
) -> Fitted:
    """Train each member without one fold, which stops it early and then tests it.

    Args:
        members: The size of the ensemble.
        width: Units in each of the two hidden layers of a joint's network.
        shared_width: The same for the network across joints.
        steps: Training steps per member (default: by the number of rows).
    """
    schedule.counted("members", members, MOST_MEMBERS)
    schedule.counted("width", width, schedule.MOST_WIDTH)
    schedule.counted("shared_width", shared_width, schedule.MOST_WIDTH)
    rows = Rows.of(problem)
    steps, used = schedule.step_count(steps, rows.use.sum()), rows.motion.rows(rows.use)
    history = History.of(used.qd, used.qdd)
    higher = np.maximum([used.qddd.std(axis=0), used.qdddd.std(axis=0)], history.acceleration / 10)
    columns = (rows.motion._replace(temperature=None, ref=None), rows.dt)
    raw = rows.scan(_features, (history, higher), history.initial_state(), columns)
    scaling, mean = Scaling.of(take(raw, rows.use)), rows.tau[rows.use].mean(axis=0)
    longest = np.array(WINDOW * np.median(rows.dt[rows.dt > 0]))
    table = _Table(scaling(raw), (rows.tau - mean) / problem.scale, rows.dt / longest, _ends(rows))
    table = jax.tree.map(jnp.asarray, cast(table, np.float32))

    folds = np.resize(sorted(rows.folds, key=lambda fold: fold != problem.check_fold), members)
    networks, total, count = [], np.zeros(rows.tau.shape), np.zeros((len(rows.dt), 1))
    for number, fold in enumerate(folds):
        rng = np.random.default_rng([problem.seed, number])
        start = JointNetwork.random(rng, take(raw, 0), HEADS, width, (shared_width,) * 2)
        network = train(
            _loss,
            cast(start, np.float32),
            np.arange(len(rows.dt)),
            shared=table,
            rows=rows.outside(fold),
            held_out=rows.inside(fold),
            steps=steps,
            batch=schedule.BATCH // WINDOW,
            seed=int(rng.integers(2**31)),
            progress=lambda stage, done, n=number: problem.progress(stage, (n + done) / members),
            stage="Training the neural ensemble",
            **schedule.OPTIMISER,
        ).parameters
        networks.append(cast(network, float))
        held = rows.fold == fold
        total[held] += np.asarray(_free_run(network, table, rows.dt > 0))[held]
        count[held] += 1

    predicted = mean + problem.scale * total / np.where(count > 0, count, np.nan)
    checked = rows.use & (count[:, 0] > 0)
    error = (predicted - rows.tau)[checked]
    interval = Interval.calibrated(error, rows.motion.qd[checked], history.speed)
    points = np.asarray(operating_point(rows.motion))
    region, _ = fit_region(points, rows, problem.scale, problem.seed)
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
    notes = (note, REGROUPED) if rows.regrouped else (note,)
    return Fitted(model, rows.split(predicted), notes, (table,), details)


@native.scan_rows
def _features(shared: Any, memory: Any, row: Any) -> tuple[Array, Features]:
    (history, higher), (motion, dt) = shared, row
    memory = history.advance(memory, motion.qd, motion.qdd, dt)
    return memory, neural_features(history, higher, memory, motion)


def _ends(rows: Rows) -> np.ndarray:
    """Windows stop at the end of a run, a fold or a usable stretch."""
    group = np.where(rows.use, rows.fold, -1)
    breaks = np.union1d(np.flatnonzero(np.diff(group)) + 1, [*rows.starts, len(group)])
    return breaks[np.searchsorted(breaks, np.arange(len(group)), side="right")]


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

    return cost(jnp.stack(free), slice(None)) + ONE_STEP_WEIGHT * cost(one_step, slice(1, None))


@eqx.filter_jit
def _free_run(network: JointNetwork, table: _Table, started: Array) -> Array:
    """One member's scaled torque at every row."""

    def advance(state: tuple[Array, Array], row: Any) -> tuple[tuple[Array, Array], Array]:
        heads, elapsed, running = row
        torque = relax(heads, *state, elapsed, running)
        return (torque, heads[:, 0]), torque

    heads = jax.lax.map(network, table.features, batch_size=1024)
    start = jnp.zeros_like(table.tau[0])
    return jax.lax.scan(advance, (start, start), (heads, table.elapsed, started))[1]
