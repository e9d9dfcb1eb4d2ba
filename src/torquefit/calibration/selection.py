"""The whole calibration: the geometry, the effects beyond it that pay, outliers and error bars."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.cluster.vq import vq

from torquefit.calibration.poses import Poses
from torquefit.calibration.priors import geometric_space, spread_out, with_terms
from torquefit.calibration.registration import register
from torquefit.calibration.scores import chunks
from torquefit.calibration.solve import OUTLIER, Distances, Estimate, solve, weights_of
from torquefit.estimation.folds import evenly
from torquefit.estimation.linear import FoldSums, in_pieces
from torquefit.models.calibrated import TERMS, CalibratedKinematics
from torquefit.progress import Progress, silent


class Effect(NamedTuple):
    """Blocks of parameters that are tried together.

    Attributes:
        price: The share of the cross-validated error that they must remove.
        certainty: By how many standard errors between the folds they must remove it.
    """

    blocks: tuple[str, ...]
    price: float
    certainty: float


EFFECTS = {
    "compliance": Effect(("compliance",), 0.0, 0.0),
    "tool mass": Effect(("tool_mass",), 0.0, 1.0),
    "bending": Effect(("bending",), 0.0, 1.0),
    "backlash": Effect(("backlash",), 0.01, 2.0),
    "temperature": Effect(("expansion", "drift"), 0.01, 2.0),
    "gear ratio": Effect(("ratio",), 0.05, 2.0),
    "gear error": Effect(("harmonics",), 0.05, 2.0),
    "learned": Effect(("learned",), 0.1, 2.0),
}
"""In the order in which they are tried. Every robot sags, and the loads say how it does so in any
other pose. Free functions of the angles can imitate anything where the robot was measured and be
wrong elsewhere, so they pay more."""
BEFORE, GEOMETRY = "base and markers", "geometry"
FOLDS = 10
_HIDING = 0.1
"""An effect that removes this share of the error may have hidden others."""
_CHOOSING_ROWS = 3000
"""Effects are chosen on this many rows at most. The final fit uses all."""


class Trial(NamedTuple):
    """The mean cross-validated distance, in m, without and with an effect."""

    without: float
    including: float
    used: bool


@dataclass(frozen=True)
class Calibration:
    """What the training poses gave.

    Attributes:
        rungs: The model with "base and markers" alone, with "geometry", and with each effect.
        outliers: (rows,) the poses that were kept out.
        deviations: (P,) the standard errors of `estimate.x`.
    """

    estimate: Estimate
    rungs: dict[str, CalibratedKinematics]
    trials: dict[str, Trial]
    outliers: np.ndarray
    deviations: np.ndarray

    @property
    def model(self) -> CalibratedKinematics:
        """The calibrated model."""
        return list(self.rungs.values())[-1]


def fit_geometry(model: CalibratedKinematics, poses: Poses, distances: Distances = ()) -> Estimate:
    """The base, the markers and the joints' placements, from no guess at all."""
    space = geometric_space(register(model, poses)[0], poses)
    return solve(Estimate.start(space, poses, distances).freeing("geometry"), poses)


def calibrate_poses(
    model: CalibratedKinematics,
    poses: Poses,
    distances: Distances = (),
    effects: Sequence[str] = tuple(EFFECTS),
    progress: Progress = silent,
) -> Calibration:
    """Calibrate `model`, with those of the `effects` that predict unseen regions better."""
    progress("Fitting the geometry", 0.0)
    geometry = fit_geometry(model, poses, distances)
    inliers = np.flatnonzero(~_outliers(geometry, poses))
    sample = poses.rows(evenly(inliers, _CHOOSING_ROWS))
    estimate = geometry.within(with_terms(geometry.space, sample))
    folds, trials, steps = folds_of(sample), dict[str, Trial](), {GEOMETRY: geometry}
    waiting, errors = list(effects), _cross_validate(estimate, sample, folds)[1]
    # A large effect can hide a smaller one that was tried before it, so those get another turn.
    while waiting:
        name = waiting.pop(0)
        progress("Choosing the effects", len(trials) / len(effects))
        trial = estimate.freeing(*EFFECTS[name].blocks)
        sagging = estimate.model.terms.keys() & {"compliance", "bending"}
        if trial.free.sum() == estimate.free.sum() or (name == "tool mass" and not sagging):
            continue
        trial, after, _ = _cross_validate(trial, sample, folds)
        trials[name] = Trial(
            errors.mean(), after.mean(), _pays(EFFECTS[name], errors, after, folds)
        )
        if trials[name].used:
            estimate = steps[name] = solve(trial, sample)
            errors = _cross_validate(estimate, sample, folds)[1]
            if trials[name].including < (1 - _HIDING) * trials[name].without:
                waiting = [each for each in effects if each not in steps]

    progress("Fitting all poses", 0.0)
    outliers = _outliers(estimate, poses)
    kept, last = poses.rows(~outliers), list(steps)[-1]
    steps |= {name: solve(steps[name], kept) for name in dict.fromkeys([GEOMETRY, last])}
    described = solve(Estimate.start(geometry.space, kept), kept)
    rungs = {BEFORE: described.model}
    rungs |= {name: _bounded(step.model, sample) for name, step in steps.items()}
    return Calibration(steps[last], rungs, trials, outliers, _deviations(steps[last], kept))


def folds_of(poses: Poses) -> np.ndarray:
    """(rows,) folds that are regions of joint space, so that each tests a step beyond the others.

    A point's place is known only from its own rows, so those are shared out in their order.
    """
    scaled = poses.q / (poses.q.std(axis=0) + 1e-9)
    means = scaled[spread_out(scaled, FOLDS)[0]]
    for _ in range(FOLDS):
        fold = vq(scaled, means)[0]
        means = np.array([scaled[fold == each].mean(axis=0) for each in np.unique(fold)])
    for label in filter(None, np.unique(poses.point)):
        rows = np.flatnonzero(poses.point == label)
        fold[rows] = np.arange(len(rows)) * FOLDS // len(rows)
    return np.unique(fold, return_inverse=True)[1]


def _outliers(estimate: Estimate, poses: Poses) -> np.ndarray:
    return np.linalg.norm(estimate.residual(estimate.errors(poses)), axis=1) > OUTLIER


def _cross_validate(
    estimate: Estimate, poses: Poses, folds: np.ndarray
) -> tuple[Estimate, np.ndarray, np.ndarray]:
    """Solve the linearised problem without each fold.

    Returns the estimate with the sizes that it learned, each row's distance in m under the fit
    that did not see it, and the free values of those fits, (folds, free).
    """
    errors = estimate.errors(poses)
    residual, jacobian = estimate.residual(errors), estimate.jacobian(poses)
    table = np.dstack([jacobian, residual]) * np.sqrt(weights_of(residual))[:, None, None]
    sums = FoldSums.empty(folds.max() + 1, jacobian.shape[2])
    for fold, rows in in_pieces(folds, len(folds)):
        sums.add(fold, table[rows].reshape(-1, table.shape[2]))
    whole, *parts = (
        estimate.equations(total[:-1, :-1], total[:-1, -1], poses)
        for total in map(sums.total, [None, *range(len(sums.blocks))])
    )
    estimate = estimate.learning_sizes(whole, iterations=12)
    values = np.array([part.solution(estimate.spread[estimate.free]) for part in parts])
    moved = residual[:, :3] + (jacobian[:, :3] @ (values - whole.x)[folds, :, None])[..., 0]
    distances = np.linalg.norm(moved @ np.linalg.inv(estimate.whitening[:3, :3]).T, axis=1)
    return estimate, distances, values


def _pays(effect: Effect, before: np.ndarray, after: np.ndarray, folds: np.ndarray) -> bool:
    gain = before - after
    by_fold = np.bincount(folds, gain - gain.mean())
    error = np.sqrt(by_fold @ by_fold * len(by_fold) / max(len(by_fold) - 1, 1)) / len(gain)
    return bool(gain.mean() > max(effect.price * before.mean(), effect.certainty * error))


def _deviations(estimate: Estimate, poses: Poses) -> np.ndarray:
    """(P,) the larger of the posterior's deviation and the jackknife's over regions.

    The first holds if the errors are independent noise. The second also sees what the model lacks,
    which neighbouring poses share, and which more of them do not average out.
    """
    size = int(estimate.free.sum())
    gram = np.zeros((size, size))
    for rows in chunks(poses):
        flat = estimate.jacobian(poses.rows(rows)).reshape(-1, size)
        gram += flat.T @ flat
    equations = estimate.equations(gram, np.zeros(size), poses)
    variance = equations.covariance(estimate.spread[estimate.free]).diagonal()
    sample = poses.rows(evenly(np.arange(len(poses)), _CHOOSING_ROWS))
    values = _cross_validate(estimate, sample, folds_of(sample))[2]
    deviations = np.zeros(len(estimate.x))
    deviations[estimate.free] = np.sqrt(
        np.maximum(variance, (len(values) - 1) * values.var(axis=0))
    )
    return deviations


def _bounded(model: CalibratedKinematics, poses: Poses) -> CalibratedKinematics:
    """With the learned term held to what it gives on `poses`, or without its bumps."""
    if "learned" not in model.terms:
        return replace(model, centres=model.centres[:0])
    amplitudes = TERMS["learned"](model.strain(poses.q), np)[0]
    return replace(
        model, bound=np.abs((amplitudes * model.terms["learned"]).sum(axis=2)).max(axis=0)
    )
