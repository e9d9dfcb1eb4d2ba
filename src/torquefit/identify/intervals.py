"""The 90% interval of any torque model.

Its half width has independent parts: what the model left on folds that it did not see, what the
posterior leaves open at this motion, friction's change with warmth, and a share of what has been
restated since the fit.
"""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from torquefit.estimation.posterior import Posterior
from torquefit.estimation.runs import Run
from torquefit.identify.physical.linearise import Linearisation
from torquefit.identify.problem import Fitted, Problem
from torquefit.logs.conditioning import steps
from torquefit.logs.motion import Motion
from torquefit.models.base import TorqueModel
from torquefit.models.hybrid.interval import LEVEL, Interval
from torquefit.models.hybrid.region import operating_point
from torquefit.models.physical import PhysicalModel
from torquefit.numerics.arrays import JointRows, RowValues
from torquefit.tables import thinned

DEVIATIONS = float(ndtri((1 + LEVEL) / 2))
USUAL_MISMATCH = 0.1
"""Of values that no fit has checked. Data sheets and CAD models are seldom better."""
_MOST_OPEN = 0.5
"""On the training motion, the folds have shown the error. There the parameters may add no more than
this share of its variance; their posterior then says how that grows elsewhere."""
_WARMING, _ENOUGH_LOGS = 0.06, 3
"""A gearbox's friction falls by about that share as it warms up, which only several logs show."""
_SAMPLE_ROWS = 5000


def fold_interval(problem: Problem, fitted: Fitted) -> Interval | None:
    """From the out-of-fold errors; None for a family that has none, as the closed loop.

    A model that has learned a part, and keeps no interval itself, also gets its region, as no
    posterior speaks for that part.
    """
    if not len(fitted.out_of_fold):
        return None
    model, runs = fitted.model, problem.runs
    error = problem.stack([run.tau for run in runs]) - problem.stack(fitted.out_of_fold)
    speed = problem.stack([run.motion.qd for run in runs])
    checked = np.isfinite(error).all(axis=1)
    interval = Interval.calibrated(error[checked], speed[checked], speed.std(axis=0) + 1e-9)
    if (posterior := Posterior.from_facts(fitted.details)) and isinstance(
        model.physical, PhysicalModel
    ):
        rows = thinned(len(error), _SAMPLE_ROWS)
        parts = [(run.motion.rows(rows), steps(run.time[rows])) for run in runs]
        usual = np.concatenate([_variance(model.physical, posterior, *x) for x in parts]).mean(
            axis=0
        )
        most = _MOST_OPEN * np.square(error[checked]).mean(axis=0)
        interval = replace(interval, posterior_share=np.minimum(most / (usual + 1e-300), 1.0))
        drifts = posterior.misfit is not None and not posterior.misfit.is_noise
        if drifts and len(runs) < _ENOUGH_LOGS and not model.physical.thermal:
            interval = replace(interval, warming=_WARMING)
    if isinstance(model, PhysicalModel) or hasattr(model, "interval"):
        return interval
    from torquefit.identify.hybrid.region import fit_region
    from torquefit.identify.rows import Rows

    joined = Rows.of(problem)
    return replace(
        interval, region=fit_region(np.asarray(operating_point(joined.motion)), joined)[0]
    )


def with_interval(
    outputs: dict[str, np.ndarray],
    model: TorqueModel,
    interval: Interval | None,
    posterior: Posterior | None,
    motion: Motion,
    dt: RowValues,
    restated: JointRows | float = 0.0,
) -> dict[str, np.ndarray]:
    """The model's `outputs` with "lower" and "upper", which are NaN if nothing is known.

    The `posterior` only widens an `interval`: alone it would leave out the noise and the misfit.
    `restated` is the torque that a payload or a gravity adds which the fit did not see.
    """
    tau, parts = outputs["tau"], []
    if "upper" in outputs:
        parts.append(np.square(outputs["upper"] - tau))
    elif interval is not None:
        novelty = interval.region.novelty(operating_point(motion)) if interval.region else 1.0
        parts.append(np.square(interval.half_width(motion.qd) * np.reshape(novelty, (-1, 1))))
    if interval and posterior and isinstance(model.physical, PhysicalModel):
        variance = _variance(model.physical, posterior, motion, dt)
        parts.append(DEVIATIONS**2 * interval.posterior_share * variance)
        if interval.warming:
            friction = _friction(model.physical, motion, dt)
            parts.append(np.square(DEVIATIONS * interval.warming * friction))
    half = (
        np.sqrt(sum(parts) + np.square(DEVIATIONS * USUAL_MISMATCH * restated)) if parts else np.nan
    )
    return outputs | {"lower": tau - half, "upper": tau + half}


def _variance(
    model: PhysicalModel, posterior: Posterior, motion: Motion, dt: RowValues
) -> JointRows:
    passes = Linearisation(model)
    names = passes.parameters.names
    covariance = posterior.conditional(set(names) - {"torque.lead"}).covariance_of(names)
    return passes.variance(passes.parameters.values, covariance, _run(motion, dt))


def _friction(model: PhysicalModel, motion: Motion, dt: RowValues) -> JointRows:
    passes, run = Linearisation(model), _run(motion, dt)
    parameters = passes.parameters
    losses = parameters.having("friction") & parameters.linear & ~parameters.having("offset")
    return passes.predict(parameters.values, run) - passes.predict(parameters.values * ~losses, run)


def _run(motion: Motion, dt: RowValues) -> Run:
    rows = np.zeros(len(dt), int)
    return Run(dt, dt, motion, np.zeros_like(motion.q), rows == 0, rows)
