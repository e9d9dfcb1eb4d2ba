"""How good a model is on rows that it has not seen."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from torquefit.errors import InputError
from torquefit.estimation.posterior import Posterior
from torquefit.estimation.runs import Run, make_runs
from torquefit.identify.intervals import with_interval
from torquefit.identify.physical.linearise import Linearisation
from torquefit.logs.conditioning import Conditioning
from torquefit.logs.recording import Recording
from torquefit.models.base import Predictor, TorqueModel
from torquefit.models.hybrid.interval import Interval
from torquefit.models.physical import PhysicalModel
from torquefit.numerics.metrics import rmse, spread

_MOVING = 0.1
"""The robot is in motion while any joint exceeds this share of its root-mean-square speed."""
_IDLE = 0.01
"""A joint with less than this share of the fastest one's speed shows only noise."""


@dataclass(frozen=True)
class Score:
    """Per joint, (n,). Every NRMSE divides by the spread of all held-out torques.

    Attributes:
        predicted: (rows, n) for the scored rows.
        coverage: The share of torques inside the model's 90% interval, if it gives one.
        one_step: The NRMSE when the model is told the previous measured torque, if it can be.
    """

    predicted: np.ndarray
    rmse: np.ndarray
    nrmse: np.ndarray
    in_motion: np.ndarray
    at_rest: np.ndarray
    coverage: np.ndarray | None = None
    one_step: np.ndarray | None = None

    def without_rows(self) -> "Score":
        """The figures alone. A fit keeps a dozen scores, and draws only its own predictions."""
        return replace(self, predicted=np.empty((0, len(self.rmse))))

    def facts(self, joints: Sequence[str]) -> dict[str, Any]:
        """For metrics.json."""
        by_joint = {
            "nrmse": self.nrmse,
            "rmse": self.rmse,
            "nrmse_in_motion": self.in_motion,
            "nrmse_at_rest": self.at_rest,
            "interval_coverage": self.coverage,
            "nrmse_one_step_from_measured_torque": self.one_step,
        }
        facts: dict[str, Any] = {}
        for key, values in by_joint.items():
            if values is not None:
                facts[f"mean_{key}"] = joint_mean(values)
                facts[key] = dict(zip(joints, values, strict=True))
        return facts


def joint_mean(values: np.ndarray) -> float:
    """The mean over the joints that have a value; a constant torque has no NRMSE."""
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else np.nan


class HeldOut:
    """Logs to score on, conditioned as the model's training logs were, and never thinned.

    `lively`, (n,), marks the joints that move in them, and `moving` the rows in which one does.
    """

    def __init__(self, recordings: Sequence[Recording], conditioning: Conditioning) -> None:
        self.recordings = recordings
        self.runs = make_runs(recordings, conditioning, thin=False)
        self.measured = self.stack(lambda run: run.tau)
        if len(self.measured) < 2:
            names = ", ".join(recording.source for recording in recordings)
            raise InputError(f"{names}: no rows are left to score. Leave out less.")
        self.speed = self.stack(lambda run: run.motion.qd)
        typical = np.sqrt(np.square(self.speed).mean(axis=0))
        self.lively = typical >= _IDLE * typical.max()
        self.moving = (np.abs(self.speed) > _MOVING * typical)[:, self.lively].any(axis=1)

    def stack(self, of_run: Callable[[Run], np.ndarray]) -> np.ndarray:
        """The scored rows of an array that each run gives."""
        return np.concatenate([of_run(run)[run.use] for run in self.runs])

    def score(
        self,
        model: TorqueModel,
        interval: Interval | None = None,
        posterior: Posterior | None = None,
    ) -> Score:
        """The errors of `model`, which runs from its initial state through each log."""
        for name in model.inputs:
            if name != "temperature" and getattr(self.runs[0].motion, name) is None:
                raise InputError(f"--validate: this model needs {name}_ columns in every log.")
        predictor = Predictor(model, details=True)
        outputs = [
            with_interval(
                predictor.outputs(r.motion, r.dt), model, interval, posterior, r.motion, r.dt
            )
            for r in self.runs
        ]
        joined = {
            key: np.concatenate(
                [o[key][run.use] for o, run in zip(outputs, self.runs, strict=True)]
            )
            for key in ("tau", "lower", "upper")
        }
        score = self.of(joined["tau"])
        if np.isfinite(joined["lower"]).all():
            inside = (joined["lower"] <= self.measured) & (self.measured <= joined["upper"])
            score = replace(score, coverage=inside.mean(axis=0))
        if hasattr(model, "step_measured"):
            told = self.stack(
                lambda run: predictor.one_step(
                    run.motion, run.dt, np.where(run.use[:, None], run.tau, np.nan)
                )
            )
            score = replace(score, one_step=self.of(told).nrmse)
        return score

    def score_physical(self, models: Mapping[str, PhysicalModel]) -> dict[str, Score]:
        """The same for physical models, through the fit's compiled code instead of their own."""
        scores = {}
        for name, model in models.items():
            passes = Linearisation(model)
            predict = partial(passes.predict, passes.parameters.values)
            scores[name] = self.of(self.stack(predict)).without_rows()
        return scores

    def of(self, predicted: np.ndarray) -> Score:
        """The errors of a prediction for the scored rows."""
        error, scale = rmse(predicted, self.measured), spread(self.measured)
        moving, resting = (
            rmse(predicted[rows], self.measured[rows]) / scale
            for rows in (self.moving, ~self.moving)
        )
        return Score(predicted, error, error / scale, moving, resting)
