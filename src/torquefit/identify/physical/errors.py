"""A physical fit as the estimation core sees it: its misfit, and its posterior."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from torquefit.estimation.bodies import BodySpace
from torquefit.estimation.misfit import Misfit, misfit_of
from torquefit.estimation.parameters import Parameter, ParameterSet
from torquefit.estimation.posterior import Posterior, posterior_of
from torquefit.estimation.prior import Sizes
from torquefit.estimation.runs import Run
from torquefit.identify.physical.estimator import Estimate
from torquefit.identify.physical.linearise import Linearisation, Probe
from torquefit.mechanics.terms import Declaration

PROBES = {
    "drag": "its speed",
    "asymmetry": "its speed",
    "square": "its position",
    "cube": "its position",
    "wear": "its position",
    "saturation": "its torque",
    "sag": "the load on the gears",
    "elasticity": "the change of its torque",
    "drift": "the time",
    "viscous_drift": "the time",
    "dry_drift": "the time",
}
"""Smooth effects that the model lacks, with the signal that each follows. A fit absorbs nearly all
of such an effect, so only a test that knows how much can tell how far it moves the values."""
_PROBE = Declaration("", 0.1, signed=True)
"""Its spread is a share of the joint's torque."""
_BENDING = 1e-3
"""In rad under a typical torque. Only the shape of what it changes counts."""
_DOUBT_OF_TERMS, _DOUBT_OF_PROBES = 0.2, 0.003
"""The probability, beforehand, that a joint has a term that was left out, or one such effect."""


def torque_misfit(linearisation: Linearisation, estimate: Estimate, runs: Sequence[Run]) -> Misfit:
    """The misfit test of the rows that count in `runs`."""
    predicted = [linearisation.predict(estimate.values, run) for run in runs]
    return prediction_misfit(linearisation.model.joints, predicted, runs, estimate.scale)


def prediction_misfit(
    joints: Sequence[str], torques: Sequence[np.ndarray], runs: Sequence[Run], scale: np.ndarray
) -> Misfit:
    """The same for any model's `torques`, which are NaN where it gave none."""
    predicted = np.concatenate(torques)
    q, qd, qdd, tau, weights = (
        np.concatenate(each)
        for each in zip(*((*run.motion[:3], run.tau, run.weights) for run in runs), strict=True)
    )
    signals = {
        "its speed": qd,
        "its position": q,
        "its acceleration": qdd,
        "its torque": np.nan_to_num(predicted),
        "the time": np.arange(len(q)),
    }
    if runs[0].motion.ref is not None:
        signals["its command"] = np.concatenate([run.motion.ref for run in runs]) - q
    for index, joint in enumerate(joints):
        signals |= {f"the position of {joint}": q[:, index], f"the speed of {joint}": qd[:, index]}
    residual = np.where(weights > 0.5, tau - predicted, np.nan)
    step = float(np.median(runs[0].dt[1:]))
    return misfit_of(joints, residual, signals, scale, direction=np.sign(qd), step=step)


def torque_posterior(
    linearisation: Linearisation,
    estimate: Estimate,
    runs: Sequence[Run],
    candidates: np.ndarray,
    rival: np.ndarray | None,
) -> Posterior:
    """The posterior of a fit to `runs`, which could have had the terms among `candidates`, (P,).

    It has the probes too, as far as the logs show them, and some lead of the torques. The truth
    may lie as far as the `rival` values, which rest on other rows.
    """
    own, prior, joints = linearisation.parameters, estimate.prior, linearisation.model.joints
    probes = [
        Parameter(j, key, "probes", i, "", _PROBE) for i, j in enumerate(joints) for key in PROBES
    ]

    def padded(array: np.ndarray, value: float) -> np.ndarray:
        return np.pad(array, (0, len(probes)), constant_values=value)

    # A friction shape is known beforehand to about its own size.
    spread = np.where(own.shapes, estimate.values, prior.spread)
    prior = replace(
        prior,
        free=padded(prior.free, False),
        centre=padded(np.where(own.shapes, estimate.values, prior.centre), 0.0),
        spread=padded(spread, _PROBE.spread),
        lower=padded(prior.lower, -np.inf),
        upper=padded(prior.upper, np.inf),
    )
    space = BodySpace.under(ParameterSet((*own.entries, *probes), padded(own.values, 0.0)), prior)
    doubt = np.maximum(_DOUBT_OF_TERMS * (candidates & own.linear), own.having("timing"))
    apart = space.free * padded(
        estimate.values - (estimate.values if rival is None else rival), 0.0
    )
    normal = linearisation.normal(estimate.values, runs, _probes(linearisation, estimate, runs))
    misfit = torque_misfit(linearisation, estimate, runs)
    misfit = replace(misfit, size=np.maximum(misfit.size, np.sqrt(estimate.floor)))
    return posterior_of(
        *(space, padded(estimate.values, 0.0), normal, misfit.weights, misfit),
        doubt=padded(doubt, _DOUBT_OF_PROBES),
        further=np.outer(apart, apart),
        tuned=True,
    )


def _probes(linearisation: Linearisation, estimate: Estimate, runs: Sequence[Run]) -> list[Probe]:
    """For each run, the columns of `PROBES` at any rows, each about as large as the torque."""
    sizes, total = Sizes.of(runs), sum(len(run.dt) for run in runs)
    middle = np.concatenate([run.motion.q[run.use] for run in runs]).mean(axis=0)
    parameters, values = linearisation.parameters, estimate.values
    links = values * ~(
        parameters.having("rotor", "friction", "ripple", "timing") & parameters.linear
    )

    def of(run: Run, first: int) -> Probe:
        torque, load = (linearisation.predict(x, run) / sizes.torque for x in (values, links))
        bend = np.gradient(np.broadcast_to(run.slope, torque.shape), axis=0)
        bent = replace(run, motion=run.motion._replace(q=run.motion.q - _BENDING * load))
        sag = linearisation.predict(links, bent) / sizes.torque - load
        sag, bend = (each / (each.std(axis=0) + 1e-12) for each in (sag, bend))

        def at(rows: np.ndarray) -> np.ndarray:
            q, v = (run.motion.q[rows] - middle) / sizes.travel, run.motion.qd[rows] / sizes.speed
            time, sign = (2 * (first + rows) / total - 1)[:, None] + 0 * q, np.sign(v)
            by_motion = v * np.abs(v), np.abs(v), q**2, q**3 / 3, q * sign
            by_torque = torque[rows] * np.abs(torque[rows]), sag[rows], bend[rows]
            columns = np.stack([*by_motion, *by_torque, time, time * v, time * sign], axis=2)
            return columns * sizes.torque[:, None]

        return at

    firsts = np.cumsum([0, *(len(run.dt) for run in runs)])
    return [of(run, first) for run, first in zip(runs, firsts.tolist(), strict=False)]
