"""A small, bounded network on top of the fitted servos."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from torquefit.models.servo import KEYS, LearnedTorque, ServoModel
from torquefit.numerics.arrays import Array, Float
from torquefit.servo.objective import Data, FreeRun
from torquefit.servo.replay import Replay
from torquefit.servo.steps import held, mean_lag, poses, usable_only

_UNITS = 16
_BOUND = 0.5
"""The network gives at most this share of a servo's usual torque, kp times its mean error."""
_SPREAD = 0.3
"""Of an output weight before the fit: all units together then just reach the bound."""


@dataclass(frozen=True)
class _Weights:
    """The output weights as a `Space`. They follow the servos' `values`, which stay."""

    values: Float[Array, "rows n"]

    @property
    def start(self) -> np.ndarray:
        return self.values[len(KEYS) :].ravel()

    @property
    def box(self) -> tuple[np.ndarray, np.ndarray]:
        return np.full(self.start.size, -np.inf), np.full(self.start.size, np.inf)

    @property
    def prior(self) -> tuple[np.ndarray, np.ndarray]:
        return 0 * self.start, np.eye(self.start.size) / _SPREAD**2

    @property
    def members(self) -> np.ndarray:
        return np.eye(self.values.size)[-self.start.size :].reshape(-1, *self.values.shape)

    def decode(self, x: np.ndarray) -> np.ndarray:
        return np.vstack([self.values[: len(KEYS)], x.reshape(_UNITS, -1)])


def with_learned_torque(model: ServoModel, data: Data, loads: np.ndarray, seed: int) -> ServoModel:
    """`model` with the network, if that lowers the error on stretches that it was not fitted to.

    Its hidden layer is random, and its output weights are fitted to the free runs. `loads`, (n,),
    is the usual size of the links' torque.
    """
    runs, rng = data.steps.runs, np.random.default_rng(seed)
    q, lag = poses(runs), mean_lag(runs)
    slopes = [np.gradient(usable_only(run, held(run.q)), run.time, axis=0) for run in runs]
    speed = np.nanstd(np.concatenate(slopes), axis=0)
    bound = _BOUND * model.servos.kp * lag
    network = LearnedTorque(
        centre=np.stack([0 * lag, 0 * lag, 0 * lag, q.mean(axis=0)]),
        scale=np.stack([2 * lag, speed, loads + bound, q.std(axis=0)]) + 1e-6,
        hidden=rng.normal(size=(_UNITS, 5)) / np.sqrt(2),
        weights=np.zeros((_UNITS, len(lag))),
        bound=bound,
    )
    learner = replace(model, learned=network)
    replay, start = Replay(learner), _Weights(learner.values)
    alone = np.eye(len(lag), dtype=bool)

    def fitted(rows: np.ndarray, space: Any) -> Any:
        part = Data(replay, data.steps, np.where(rows[:, None], data.measured, np.nan))
        return FreeRun(part, space, alone, alone).solved(5)[0].space

    # Every fourth of twenty stretches is left out.
    judged = np.arange(len(data.measured)) * 20 // len(data.measured) % 4 == 2
    trial = fitted(~judged, start)
    check = Data(replay, data.steps, np.where(judged[:, None], data.measured, np.nan))
    before, after = (check.error(each.values) for each in (start, trial))
    better = check.typical(after, before) < check.typical(before, before)
    if not better.any():
        return model
    weights = fitted(np.ones_like(judged), trial).values[len(KEYS) :] * better
    return replace(learner, learned=replace(network, weights=weights))
