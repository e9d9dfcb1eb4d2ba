"""Adam on minibatches, in single precision, on JAX's default device.

A state-space network trains on windows drawn at random, and a discrete-time model on its forecasts.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

import equinox as eqx
import jax
import numpy as np

from torquefit.errors import InputError
from torquefit.estimation.adam import Minibatches, adam_steps, warm_cosine
from torquefit.estimation.training import cast
from torquefit.numerics.arrays import Array, Float
from torquefit.numerics.network import MLP
from torquefit.statespace.models.certificate import proves
from torquefit.statespace.models.core import AffineNetwork
from torquefit.statespace.models.lagged import LaggedModel
from torquefit.statespace.models.recursive import RecursiveModel
from torquefit.statespace.models.rollout import rollout
from torquefit.statespace.models.series import Series, Windows
from torquefit.statespace.models.start import Encoder
from torquefit.statespace.models.system import Member
from torquefit.statespace.training.linear import regress
from torquefit.statespace.training.networks import fit_encoder
from torquefit.statespace.training.objective import (
    OutputLoss,
    Simulation,
    Trainable,
    constraints,
    feasible_start,
)
from torquefit.statespace.training.parameters import Parameters
from torquefit.statespace.training.run import State
from torquefit.statespace.training.settings import Settings
from torquefit.statespace.training.task import Task

STEPS_PER_CALL = 10
CHECKS = 20

MAX_STARTS = 20_000
SHORT_SHARE = 0.3
"""The share of the steps that train on short windows, whose errors have fewer local minima."""

MAX_FORECAST = 64
JITTER = 0.25
"""A row is evenly spaced if its step is within this share of the usual one."""


class BatchLoss(Protocol):
    """A pytree, so that its static fields key the compilation."""

    def __call__(self, tree: Any, batch: Any, /) -> Array: ...

    def admits(self, tree: Any, /) -> Array | bool:
        """Whether a step may end at `tree`."""


@dataclass(frozen=True)
class Adam:
    """`steps` steps under a cosine schedule. Those that are not finite are skipped.

    Attributes:
        draw: (random numbers, how many batches, share of the run done) to stacked batches.
        build: From the trained tree to the model; None if it breaks a constraint.
        shrink: Decoupled decay of each parameter, per unit of learning rate.
        decay: The weight of each parameter's square in the loss.
    """

    parameters: Parameters
    objective: BatchLoss
    draw: Callable[[np.random.Generator, int, float], Any]
    build: Callable[[Any], Member | None]
    steps: int
    rate: float
    shrink: np.ndarray
    decay: np.ndarray
    seed: int

    @property
    def _calls(self) -> int:
        return -(-self.steps // STEPS_PER_CALL)

    @property
    def checks(self) -> int:
        return min(self._calls, max(CHECKS, self._calls // 25))

    def begin(self) -> State:
        vector = self.parameters.initial.astype(np.float32)
        return {"vector": vector, "moments": np.zeros((2, len(vector)), np.float32)}

    def member(self, state: State) -> Member | None:
        return self.build(self.parameters.tree(state["vector"].astype(float)))

    def advance(self, state: State, check: int) -> State | None:
        free, moments = self.parameters.free(state["vector"]), state["moments"]
        # Python's numbers become arrays, so that another value needs no other compilation.
        fixed = (self.objective, self.parameters.frozen), self.shrink, self.decay
        shared, shrink, decay = cast(jax.tree.map(np.asarray, fixed), np.float32)
        for call in range(*(self._calls * c // self.checks for c in (check, check + 1))):
            counts = call * STEPS_PER_CALL + np.arange(STEPS_PER_CALL, dtype=np.int32)
            done = (counts + 1) / self.steps
            rates = self.rate * warm_cosine(done)
            rng = np.random.default_rng([self.seed, call])
            batches = self.draw(rng, STEPS_PER_CALL, call / self._calls)
            steps = cast(Minibatches(batches, counts, rates * (done <= 1)), np.float32)
            with jax.enable_x64(False):
                free, moments = adam_steps(
                    _loss, free, moments, shared, steps, shrink, decay=decay, admits=_admits
                )
        vector = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(free)])
        return {"vector": vector, "moments": np.asarray(moments)}


def _loss(free: Any, shared: tuple[BatchLoss, Any], batch: Any) -> Array:
    return shared[0](eqx.combine(free, shared[1]), batch)


def _admits(free: Any, shared: tuple[BatchLoss, Any]) -> Array | bool:
    return shared[0].admits(eqx.combine(free, shared[1]))


def plan(task: Task, settings: Settings) -> list[tuple[int, int]]:
    """(steps in a window, windows in a batch), for `SHORT_SHARE` of training and the rest."""
    longest = int(task.series.records.lengths.max()) - 1
    if settings.horizon is not None or settings.initial_state == "known":
        horizon = min(settings.horizon or 4096, longest)
        return [(horizon, settings.batch or int(np.clip(4096 // horizon, 4, 256)))] * 2
    short = int(np.clip(3 * task.pace, 24, 256))
    horizons = [min(steps, max(longest // 4, 2)) for steps in (short, min(6 * short, 1024))]
    return [(horizons[0], settings.batch or 32), (horizons[1], settings.batch or 16)]


class WindowSampler:
    """The rows at which a window may begin, with what the encoder reads there."""

    def __init__(self, series: Series, encoder: Encoder, anchored: bool) -> None:
        self.series, records = series, series.records
        known = ~np.isnan(series.outputs).all(axis=1)
        rows = records.firsts if anchored else np.flatnonzero(known)
        rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), MAX_STARTS)).astype(int)]
        owners = np.searchsorted(records.firsts, rows, side="right") - 1
        self.rows, self.lasts = rows, (records.firsts + records.lengths - 1)[owners]
        if not anchored:
            reach = int(np.ceil((encoder.lag - 1) * encoder.spacing / series.step))
            seen = np.concatenate([[0], np.cumsum(known)])
            seen = seen[rows + 1] - seen[np.maximum(rows - reach, records.firsts[owners])]
            clear = seen >= np.median(seen)  # Not just after a held-out stretch.
            self.rows, self.lasts = rows[clear], self.lasts[clear]
        self.features = encoder.features(series, self.rows)

    def batches(self, chosen: np.ndarray, horizon: int) -> tuple[np.ndarray, ...]:
        """The windows `chosen` (batches, windows). Rows past a record's end count for nothing."""
        wanted = self.rows[chosen][:, None] + np.arange(horizon + 1)[:, None]
        rows = np.minimum(wanted, self.lasts[chosen][:, None])
        measured = np.where((wanted == rows)[..., None], self.series.outputs[rows], np.nan)
        steps = self.series.steps[rows][..., None]
        return self.features[chosen], self.series.inputs[rows], measured, steps


def adam_for(
    task: Task,
    fold: int | None,
    start: RecursiveModel,
    settings: Settings,
    shrink: float,
    seed: int,
) -> Adam:
    """The optimiser that trains `start`, an encoder and a stability witness together."""
    assert settings.iterations is not None
    series, system, unknowns = task.training(fold), start.system, None
    if settings.stability != "none":
        system, unknowns = feasible_start(system, settings.stability, series.step)
    encoder = fit_encoder(task, fold, start, settings, np.random.default_rng(seed))
    if start.known is not None:
        encoder = replace(encoder, map=AffineNetwork(0 * encoder.map.matrix, start.known))
    pool, stages = (
        WindowSampler(series, encoder, settings.initial_state == "known"),
        plan(task, settings),
    )
    sample = np.linspace(0, len(pool.rows) - 1, min(16, len(pool.rows))).astype(int)
    lengths = np.minimum(pool.lasts - pool.rows, min(stages[1][0], 256))[sample] + 1
    windows = Windows(pool.rows[sample], lengths)

    def draw(rng: np.random.Generator, count: int, done: float) -> Any:
        horizon, batch = stages[done >= SHORT_SHARE]
        return pool.batches(rng.integers(len(pool.rows), size=(count, batch)), horizon)

    def build(trainable: Trainable) -> RecursiveModel | None:
        witness = jax.tree.map(np.asarray, trainable.unknowns and trainable.unknowns.witness())
        if witness and not proves(trainable.system, witness, series.step):
            return None
        if (
            settings.stability == "weak"
            and not constraints(trainable.system, None, series.step) < 0
        ):
            return None
        with np.errstate(all="ignore"):
            starts = np.asarray(trainable.encoder(pool.features[sample]))
            states, outputs = rollout(trainable.system, series, windows, starts)
        prior = start.prior.refitted(states, outputs - series.outputs[windows.rows], task.warmup)
        kept = settings.initial_state in ("encoder", "derivatives")
        trained = replace(encoder, map=trainable.encoder) if kept else None
        return RecursiveModel(trainable.system, prior, trained, start.known, witness=witness)

    def trained(path: str) -> bool:
        if "log_time_scale" in path:
            return settings.normalization == "trained"
        return start.known is None or not path.startswith(".encoder")

    parameters = Parameters(Trainable(system, encoder.map, unknowns), trained)
    weights = parameters.each(lambda path: "unknowns" not in path and "log_time" not in path)
    fixed = settings.weight_decay is not None
    objective = Simulation(
        OutputLoss(task.outputs, not fixed, settings.loss, settings.quantile),
        series.step,
        settings.constraint,
        adjoint=settings.adjoint,
        barrier=None if settings.stability == "none" else settings.barrier,
    )
    networks = parameters.each(lambda path: ".system" in path and ".network" in path)
    return Adam(
        *(parameters, objective, draw, build, settings.iterations, settings.learning_rate or 1e-2),
        shrink=networks * (0.0 if fixed else shrink),
        decay=weights * (settings.weight_decay or 0.0),
        seed=seed,
    )


class Forecast(eqx.Module):
    """The loss of a batch of (past outputs, inputs, coming outputs)."""

    fit: OutputLoss

    def __call__(self, model: LaggedModel, batch: tuple) -> Float[Array, ""]:
        past, inputs, measured = batch
        return self.fit(model.forecast(past, inputs), measured)

    def admits(self, model: LaggedModel) -> bool:
        return True


def adam_for_forecast(
    task: Task, fold: int | None, settings: Settings, shrink: float, seed: int
) -> Adam:
    """The optimiser of a lagged model, whose linear part starts from least squares or zero."""
    assert settings.iterations and settings.hidden and settings.activation
    series, rng, hidden = task.training(fold), np.random.default_rng(seed), settings.hidden
    lag = 0 if settings.model == "mlp" else settings.lag or 1
    horizon = 1 if settings.model in ("mlp", "narx") else settings.horizon or 8
    if horizon > MAX_FORECAST:
        raise InputError(f"--horizon: a direct forecast covers at most {MAX_FORECAST} steps.")
    regular = np.abs(series.steps / series.step - 1) < JITTER
    broken = np.concatenate([[0], np.cumsum(~regular)])
    missing = np.concatenate([[0], np.cumsum(np.isnan(series.outputs).any(axis=1))])
    rows = np.arange(lag, len(series) - horizon + 1)
    rows = rows[
        (broken[rows + horizon - 1] == broken[rows - lag]) & (missing[rows] == missing[rows - lag])
    ]
    whole = rows[missing[rows + horizon] == missing[rows]]
    if len(whole) < 10:
        raise InputError(
            f"--model {settings.model} needs stretches of {lag + horizon} evenly spaced, complete "
            f"rows, and the logs have {len(whole)}. Use the state-space model, which does not."
        )

    def batch(chosen: np.ndarray) -> tuple[np.ndarray, ...]:
        span = chosen[..., None] + np.arange(-lag, horizon)
        return series.outputs[span[..., :lag]], series.inputs[span], series.outputs[span[..., lag:]]

    past, inputs, coming = (
        part.reshape(len(part), -1) for part in batch(whole[:: len(whole) // 20_000 + 1])
    )
    features = np.hstack([past, inputs])

    def affine(width: int, targets: np.ndarray) -> AffineNetwork:
        weights = regress(np.column_stack([features[:, :width], np.ones(len(past))]), targets, 1e-6)
        weights *= settings.start != "random"
        sizes = (width, *hidden, targets.shape[1])
        network = MLP.random(rng, sizes, str(settings.activation), last_scale=0.0, bias_scale=0.5)
        return AffineNetwork(weights[:-1].T, weights[-1], network)

    if settings.model == "multi-model":
        widths = features.shape[1] - series.inputs.shape[1] * np.arange(horizon)[::-1]
        maps = tuple(map(affine, widths, np.hsplit(coming, horizon)))
    else:
        maps = (affine(features.shape[1], coming),)

    def draw(rng: np.random.Generator, count: int, _: float) -> tuple:
        return batch(rng.choice(rows, (count, settings.batch or 256)))

    parameters = Parameters(LaggedModel(maps, lag, horizon), lambda _: True)
    networks, fixed = parameters.each(lambda path: "network" in path), settings.weight_decay
    return Adam(
        parameters,
        Forecast(OutputLoss(task.outputs, fixed is None, settings.loss, settings.quantile)),
        *(draw, lambda model: model, settings.iterations, settings.learning_rate or 3e-3),
        shrink=networks * (shrink if fixed is None else 0.0),
        decay=networks * (fixed or 0.0),
        seed=seed,
    )
