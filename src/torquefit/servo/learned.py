"""A small, bounded network on top of the fitted servos."""

from dataclasses import replace

import numpy as np

from torquefit.estimation.parameters import Parameter, ParameterSet
from torquefit.estimation.space import Space
from torquefit.models.servo import KEYS, LearnedTorque, ServoModel
from torquefit.servo.objective import Data, FreeRun
from torquefit.servo.replay import Replay
from torquefit.servo.space import BY_LOG, SENSOR, Parts
from torquefit.servo.steps import held, mean_lag, poses, usable_only

_UNITS = 16
_BOUND = 0.5
"""The network gives at most this share of a servo's usual torque, kp times its mean error."""
_SPREAD = 0.3
"""Of an output weight before the fit: all units together then just reach the bound."""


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
    data, alone = replace(data, replay=Replay(learner)), np.eye(len(lag), dtype=bool)
    rest = np.zeros((len(SENSOR), len(lag))), np.zeros((len(BY_LOG), len(data.logs)))
    values = Parts(learner.values, *rest).flat
    entries = [Parameter("", "", "", index % len(lag), "") for index in range(len(values))]
    free = np.isin(np.arange(len(values)) // len(lag) - len(KEYS), range(_UNITS))
    start = Space.of(ParameterSet(tuple(entries), values), free=free, lower=-np.inf, spread=_SPREAD)

    def on(rows: np.ndarray) -> Data:
        return replace(data, measured=np.where(rows[:, None], data.measured, np.nan))

    def fitted(rows: np.ndarray, space: Space) -> Space:
        return FreeRun(on(rows), space, alone, alone).solved(5)[0].space

    # Every fourth of twenty stretches is left out.
    judged = np.arange(len(data.measured)) * 20 // len(data.measured) % 4 == 2
    trial, check = fitted(~judged, start), on(judged)
    better = check.level(check.error(trial.values)) < check.level(check.error(values))
    if not better.any():
        return model
    weights = fitted(np.ones_like(judged), trial).values[free].reshape(_UNITS, -1) * better
    return replace(learner, learned=replace(network, weights=weights))
