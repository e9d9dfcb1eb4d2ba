"""Training a state-space network with Adam, on windows drawn at random."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from torquefit.statespace.models.certificate import proves
from torquefit.statespace.models.core import AffineNetwork
from torquefit.statespace.models.recursive import RecursiveModel
from torquefit.statespace.models.rollout import rollout
from torquefit.statespace.models.series import Series, Windows
from torquefit.statespace.models.start import Encoder
from torquefit.statespace.training.adam import Adam
from torquefit.statespace.training.networks import fit_encoder
from torquefit.statespace.training.objective import (
    OutputLoss,
    Simulation,
    Trainable,
    constraints,
    feasible_start,
)
from torquefit.statespace.training.parameters import Parameters
from torquefit.statespace.training.settings import Settings
from torquefit.statespace.training.task import Task

MAX_STARTS = 20_000
SHORT_SHARE = 0.3
"""The share of the steps that train on short windows, whose errors have fewer local minima."""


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
