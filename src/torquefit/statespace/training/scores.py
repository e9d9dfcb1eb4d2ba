"""Free runs of a learned system and its linear baseline on whole logs, and their metrics."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from torquefit.errors import InputError
from torquefit.logs.recording import Signals
from torquefit.numerics.metrics import METRICS, metric, varies
from torquefit.statespace.models.system import LearnedSystem, Prediction, check_steps
from torquefit.statespace.training.prepare import between_gaps
from torquefit.statespace.training.task import Task


@dataclass(frozen=True)
class SimulatedLog:
    """One log, with what the model and the baseline make of its inputs. `warmup` rows are given."""

    log: Signals
    measured: np.ndarray
    prediction: Prediction
    linear: np.ndarray
    warmup: int


def check_scorable(log: Signals, task: Task, discrete: bool) -> None:
    """Refuse, before any training, a log that could not be scored afterwards."""
    pieces, inputs = between_gaps([log]), task.series.inputs.shape[1]
    for index, name in enumerate(log.names):
        first = 0 if index < inputs else task.warmup
        if all(np.isnan(piece.values[first:, index]).all() for piece in pieces):
            after = f" after the {first} rows of the warm-up" if first else ""
            raise InputError(f"{log.source}: {name} has no values{after}. Give a fuller log.")
    for piece in pieces:
        check_steps(piece.time, task.series.step, discrete, log.source)


def free_runs(
    model: LearnedSystem, baseline: LearnedSystem, logs: Sequence[Signals]
) -> list[SimulatedLog]:
    """A run for each log, and a new one after each long gap in time."""
    return [_free_run(model, baseline, piece) for piece in between_gaps(logs)]


def _free_run(model: LearnedSystem, baseline: LearnedSystem, log: Signals) -> SimulatedLog:
    inputs, measured = np.hsplit(log.values, [len(model.inputs.names)])
    network, linear = (
        each.predict(log.time, inputs, measured, warmup=model.warmup, source=log.source)
        for each in (model, baseline)
    )
    return SimulatedLog(log, measured, network, linear.outputs, model.warmup)


def summary(
    runs: Sequence[SimulatedLog], model: LearnedSystem, quantile: float = 0.5
) -> dict[str, Any]:
    """Every metric of each output over all rows past the warm-ups, and the mean NRMSE.

    An output that is constant in these logs has no NRMSE or R², and is left out of the mean.
    """
    measured, predicted, linear = (
        np.concatenate([pick(run)[run.warmup :] for run in runs])
        for pick in (lambda r: r.measured, lambda r: r.prediction.outputs, lambda r: r.linear)
    )
    with np.errstate(all="ignore"):
        values = {name: metric(name, predicted, measured, model.size, quantile) for name in METRICS}
        values |= {f"linear_{n}": metric(n, linear, measured) for n in ("rmse", "nrmse")}
    varying = varies(measured)
    for name in ("nrmse", "linear_nrmse", "r2"):
        values[name] = np.where(varying, values[name], np.nan)
    return {
        "logs": list(dict.fromkeys(run.log.source for run in runs)),
        **{
            name: float(values[name][varying].mean()) if varying.any() else np.nan
            for name in ("nrmse", "linear_nrmse")
        },
        "constant": list(compress(model.outputs.names, ~varying)),
        "outputs": {
            output: {name: float(column[index]) for name, column in values.items()}
            for index, output in enumerate(model.outputs.names)
        },
    }
