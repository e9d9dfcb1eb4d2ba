"""Fitting the black-box baselines to arrays, survey 3.2.1."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
from jax import Array

from torquefit.errors import InputError, unknown
from torquefit.estimation.descent import TrainingSet, descend, mean_rms
from torquefit.estimation.folds import FOLDS, split
from torquefit.estimation.gaussian_process.regression import regress
from torquefit.models.structured.baseline import Baseline
from torquefit.models.structured.gp import GPKernel
from torquefit.models.structured.samples import checked_rows
from torquefit.models.structured.scales import Scales
from torquefit.numerics.network import MLP
from torquefit.numerics.precision import float64

KINDS, METHODS = ("inverse", "forward", "transition"), ("gp", "network")


@float64
def fit_baseline(
    kind: Literal["inverse", "forward", "transition"],
    method: Literal["gp", "network"],
    *,
    q: Any,
    qd: Any,
    tau: Any,
    qdd: Any = None,
    next_q: Any = None,
    next_qd: Any = None,
    periodic: bool = True,
    seed: int = 0,
) -> Baseline:
    """Learn dynamics with no mechanics from (rows, n) samples, given in the order of time.

    "inverse" maps (q, q̇, q̈) to τ and "forward" (q, q̇, τ) to q̈; both need `qdd`. "transition"
    maps (q, q̇, τ) to `next_q` and `next_qd`, which are one fixed time step later. The result's
    `predict` takes those three arguments, and returns the mean and a GP's standard deviation.
    `periodic` gives positions as sines and cosines, survey (83).
    """
    for name, value, choices in (("kind", kind, KINDS), ("method", method, METHODS)):
        if value not in choices:
            raise unknown(name, value, choices)
    extra = {"next_q": next_q, "next_qd": next_qd} if kind == "transition" else {"qdd": qdd}
    if any(value is None for value in extra.values()):
        raise InputError(f"{kind} dynamics need {' and '.join(extra)}. Give them as (rows, n).")
    q, qd, tau, *rest = checked_rows(10, q=q, qd=qd, tau=tau, **extra)
    drive, target = (rest[0], tau) if kind == "inverse" else (tau, np.hstack(rest))
    if kind == "transition":
        target = target - np.hstack([q, qd])
    size = np.where(target.std(axis=0) > 0, target.std(axis=0), 1.0)
    scales = Scales.of(q, qd, rest[-1], tau, periodic)
    model = Baseline(kind, scales, target.mean(axis=0), size)
    x, y = np.asarray(model.inputs(q, qd, drive)), (target - model.centre) / size
    width = x.shape[1]
    if method == "gp":
        start = GPKernel(np.ones(1), np.full((1, width), 1 / np.sqrt(width)), np.full(width, 0.1))
        return replace(
            model, processes=tuple(regress(start, x, c, 256, prior_spread=1.0) for c in y.T)
        )
    network = MLP.random(np.random.default_rng(seed), (width, 48, 48, y.shape[1]), last_scale=0.0)
    (fold,) = split([np.arange(len(q))], [q], [np.ones(len(q), bool)]).folds
    samples = TrainingSet(_loss, (x, y), fold)
    descent = descend(samples, network, None, FOLDS // 2, steps=2000, seed=seed)
    return replace(model, network=descent.final)


def _loss(network: MLP, _: None, batch: Any) -> Array:
    return mean_rms(network(batch[0]) - batch[1])
