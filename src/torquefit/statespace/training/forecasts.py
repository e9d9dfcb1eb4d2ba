"""Training the discrete-time models: the static MLP, NARX and the direct forecasts."""

import equinox as eqx
import numpy as np

from torquefit.errors import InputError
from torquefit.numerics.arrays import Array, Float
from torquefit.numerics.network import MLP
from torquefit.statespace.models.core import AffineNetwork
from torquefit.statespace.models.lagged import LaggedModel
from torquefit.statespace.training.adam import Adam
from torquefit.statespace.training.linear import regress
from torquefit.statespace.training.objective import OutputLoss
from torquefit.statespace.training.parameters import Parameters
from torquefit.statespace.training.settings import Settings
from torquefit.statespace.training.task import Task

MAX_FORECAST = 64
JITTER = 0.25
"""A row is evenly spaced if its step is within this share of the usual one."""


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
