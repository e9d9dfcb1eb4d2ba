"""The whole calibration: the geometry, the effects beyond it that pay, outliers and error bars."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.cluster.vq import vq

from torquefit.calibration.noise import OUTLIER, joint_effects
from torquefit.calibration.poses import Poses
from torquefit.calibration.priors import (
    FIRST_ORDER,
    geometric_space,
    spread_out,
    with_ripple,
    with_terms,
)
from torquefit.calibration.registration import register
from torquefit.calibration.scores import chunks
from torquefit.calibration.solve import Distances, KinematicEstimate, solve, whitened
from torquefit.estimation.folds import evenly
from torquefit.estimation.linear import FoldSums, in_pieces
from torquefit.estimation.uncertainty import jackknife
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
    "compliance": Effect(("compliance",), -np.inf, -1.0),
    "tool mass": Effect(("tool_mass",), 0.001, 1.0),
    "bending": Effect(("bending",), 0.001, 1.0),
    "backlash": Effect(("backlash",), 0.01, 2.0),
    "temperature": Effect(("expansion", "drift"), 0.01, 2.0),
    "gear ratio": Effect(("ratio",), 0.05, 2.0),
    "gear error": Effect(("harmonics",), 0.05, 2.0),
    "ripple": Effect(("ripple",), 0.02, 2.0),
    "learned": Effect(("learned",), 0.1, 2.0),
}
"""In the order in which they are tried. Every robot sags, and the loads say how it does so in any
other pose, so compliance stays unless it clearly harms. Free functions of the angles can imitate
anything where the robot was measured and be wrong elsewhere, so they pay more. Ripple pays less, as
it fades within a few degrees of the poses."""
BEFORE, GEOMETRY = "base and markers", "geometry"
"""The first two rungs."""
_REGIONS = 10
"""Enough for the spread of a gain between them to mean something."""
_HIDING = 0.1
"""An effect that removes this share of the error may have hidden others."""
_BANDS, _CLEARLY = (8, 16, 24, 32, 48, 64), 3.0
"""The last orders of the bands in which ripple is looked for, and the deviations that show it."""
_CHOOSING_ROWS = 3000
"""Effects are chosen on this many rows at most. The final fit uses all."""


class EffectTrial(NamedTuple):
    """The mean cross-validated distance, in m, without and with an effect."""

    without: float
    including: float
    used: bool


@dataclass(frozen=True)
class KinematicFit:
    """What the training poses gave.

    Attributes:
        rungs: The model with "base and markers" alone, with "geometry", and with each effect.
        outliers: (rows,) the poses that were kept out.
        deviations: (P,) the standard errors of `estimate.x`.
    """

    estimate: KinematicEstimate
    rungs: dict[str, CalibratedKinematics]
    trials: dict[str, EffectTrial]
    outliers: np.ndarray
    deviations: np.ndarray

    @property
    def model(self) -> CalibratedKinematics:
        """The calibrated model."""
        return list(self.rungs.values())[-1]


def fit_geometry(
    model: CalibratedKinematics, poses: Poses, distances: Distances = ()
) -> KinematicEstimate:
    """The base, the markers and the joints' placements, from no guess at all."""
    space = geometric_space(register(model, poses)[0], poses)
    return solve(KinematicEstimate.start(space, poses, distances).freeing("geometry"), poses)


def calibrate_poses(
    model: CalibratedKinematics,
    poses: Poses,
    distances: Distances = (),
    effects: Sequence[str] = tuple(EFFECTS),
    progress: Progress = silent,
) -> KinematicFit:
    """Calibrate `model`, with those of the `effects` that predict unseen regions better."""
    progress("Fitting the geometry", 0.0)
    geometry = fit_geometry(model, poses, distances)
    inliers = np.flatnonzero(~_outliers(geometry, poses))
    sample = poses.rows(evenly(inliers, _CHOOSING_ROWS))
    noise = geometry.noise.with_joints(geometry.model, sample)
    refined = solve(replace(geometry, noise=noise), sample)
    estimate = refined.within(with_terms(refined.space, sample))
    folds, trials, steps = _regions(sample), dict[str, EffectTrial](), {GEOMETRY: refined}
    waiting, errors = list(effects), _cross_validate(estimate, sample, folds)[1]
    # A large effect can hide a smaller one that was tried before it, so those get another turn.
    while waiting:
        name = waiting.pop(0)
        progress("Choosing the effects", len(trials) / len(effects))
        trial = estimate
        if name == "ripple":
            trial = trial.within(with_ripple(trial.space, _highest_orders(trial, sample)))
        trial = trial.freeing(*EFFECTS[name].blocks)
        sagging = estimate.model.terms.keys() & {"compliance", "bending"}
        if trial.free.sum() == estimate.free.sum() or (name == "tool mass" and not sagging):
            continue
        trial, after, values = _cross_validate(trial, sample, folds, learning=6)
        # A compliance that comes out negative rests at zero, and is then no effect.
        added = values[:, ~estimate.within(trial.space).free[trial.free]].any()
        trials.pop(name, None)
        trials[name] = EffectTrial(
            errors.mean(), after.mean(), bool(added) and _pays(EFFECTS[name], errors, after, folds)
        )
        if trials[name].used:
            estimate = steps[name] = solve(trial, sample)
            errors = _cross_validate(estimate, sample, folds)[1]
            if trials[name].including < (1 - _HIDING) * trials[name].without:
                waiting = [each for each in effects if each not in steps]

    progress("Fitting all poses", 0.0)
    outliers = _outliers(estimate, poses)
    kept, last = poses.rows(~outliers), list(steps)[-1]
    # A description holds no more than the geometry, so that is fitted to the distances as they are.
    steps[GEOMETRY] = solve(geometry, kept) if outliers.any() else geometry
    steps[last] = solve(estimate, kept)
    described = solve(KinematicEstimate.start(geometry.space, kept), kept)
    rungs = {BEFORE: described.model}
    rungs |= {name: _bounded(step.model, sample) for name, step in steps.items()}
    return KinematicFit(steps[last], rungs, trials, outliers, _deviations(steps[last], kept))


def _regions(poses: Poses) -> np.ndarray:
    """(rows,) folds that are regions of joint space, so that each tests a step beyond the others.

    A point's place is known only from its own rows, so those are shared out in their order.
    """
    scaled = poses.q / (poses.q.std(axis=0) + 1e-9)
    means = scaled[spread_out(scaled, _REGIONS)[0]]
    for _ in range(_REGIONS):
        fold = vq(scaled, means)[0]
        means = np.array([scaled[fold == each].mean(axis=0) for each in np.unique(fold)])
    for label in filter(None, np.unique(poses.point)):
        rows = np.flatnonzero(poses.point == label)
        fold[rows] = np.arange(len(rows)) * _REGIONS // len(rows)
    return np.unique(fold, return_inverse=True)[1]


def _outliers(estimate: KinematicEstimate, poses: Poses) -> np.ndarray:
    return (
        np.linalg.norm(whitened(estimate.whitening(poses), estimate.errors(poses))[0], axis=1)
        > OUTLIER
    )


def _cross_validate(
    estimate: KinematicEstimate, poses: Poses, folds: np.ndarray, learning: int = 0
) -> tuple[KinematicEstimate, np.ndarray, np.ndarray]:
    """Solve the linearised problem without each fold, after `learning` updates of the sizes.

    Returns the estimate with the sizes that it learned, each row's distance in m under the fit
    that did not see it, and the free values of those fits, (folds, free).
    """
    errors, whitening = estimate.errors(poses), estimate.whitening(poses)
    (residual, weights), jacobian = whitened(whitening, errors), estimate.jacobian(poses)
    sums = FoldSums.empty(folds.max() + 1, jacobian.shape[2])
    for fold, rows in in_pieces(folds, len(folds)):
        table = np.dstack([whitening[rows] @ jacobian[rows], residual[rows]])
        sums.add(fold, (table * np.sqrt(weights[rows, None, None])).reshape(-1, table.shape[2]))
    whole, *parts = (
        estimate.equations(total[:-1, :-1], total[:-1, -1], poses)
        for total in map(sums.total, [None, *range(len(sums.blocks))])
    )
    estimate = estimate.learning_sizes(whole, learning) if learning else estimate
    spread = estimate.spread[estimate.free]
    start = whole.solution(spread)
    values = np.array([part.about(start).solution(spread) for part in parts])
    moved = errors[:, :3] + (jacobian[:, :3] @ (values - whole.x)[folds, :, None])[..., 0]
    return estimate, np.linalg.norm(moved, axis=1), values


def _highest_orders(estimate: KinematicEstimate, poses: Poses) -> np.ndarray:
    """(bodies,) the end of the highest band in which each joint's errors have more than noise.

    With a the joint's share of each whitened error and h its variance, |Σ a exp(i k q)|² / Σ h has
    a mean and a deviation of 1 under noise. A band's mean has one such value for each order that
    the joint's range can tell apart.
    """
    model, whitening = estimate.model, estimate.whitening(poses)
    effects = whitening @ joint_effects(model, poses)[:, : estimate.noise.size]
    shares = np.einsum("rij,ri->rj", effects, whitened(whitening, estimate.errors(poses))[0])
    angles, variances = model.strain(poses.q).position, np.square(effects).sum(axis=(0, 1))
    highest, turns = np.zeros(len(variances)), np.minimum(np.ptp(angles, axis=0) / (2 * np.pi), 1)
    for below, last in pairwise((FIRST_ORDER - 1, *_BANDS)):
        waves = np.exp(1j * np.arange(below + 1, last + 1)[:, None, None] * angles)
        power = np.mean(np.abs((waves * shares).sum(axis=1)) ** 2, axis=0)
        chance = 1 + _CLEARLY / np.sqrt(np.maximum((last - below) * turns, 1))
        highest[power > chance * variances] = last
    return highest * ~np.array(model.tree.sliding)


def _pays(effect: Effect, before: np.ndarray, after: np.ndarray, folds: np.ndarray) -> bool:
    gain = before - after
    by_fold = np.bincount(folds, gain - gain.mean())
    error = np.sqrt(by_fold @ by_fold * len(by_fold) / max(len(by_fold) - 1, 1)) / len(gain)
    return bool(gain.mean() > max(effect.price * before.mean(), effect.certainty * error))


def _deviations(estimate: KinematicEstimate, poses: Poses) -> np.ndarray:
    """(P,) the larger of the posterior's deviation and the jackknife's over regions.

    The first holds if the errors are independent noise. The second also sees what the model lacks,
    which neighbouring poses share, and which more of them do not average out.
    """
    size = int(estimate.free.sum())
    gram = np.zeros((size, size))
    for rows in chunks(poses):
        part = poses.rows(rows)
        flat = (estimate.whitening(part) @ estimate.jacobian(part)).reshape(-1, size)
        gram += flat.T @ flat
    equations = estimate.equations(gram, np.zeros(size), poses)
    variance = equations.covariance(estimate.spread[estimate.free]).diagonal()
    sample = poses.rows(evenly(np.arange(len(poses)), _CHOOSING_ROWS))
    values = _cross_validate(estimate, sample, _regions(sample))[2]
    deviations = np.zeros(len(estimate.x))
    deviations[estimate.free] = np.sqrt(np.maximum(variance, jackknife(values).diagonal()))
    return deviations


def _bounded(model: CalibratedKinematics, poses: Poses) -> CalibratedKinematics:
    """With the learned term held to what it gives on `poses`, or without its bumps."""
    if "learned" not in model.terms:
        return replace(model, centres=model.centres[:0])
    amplitudes = TERMS["learned"](model.strain(poses.q), np)[0]
    return replace(
        model, bound=np.abs((amplitudes * model.terms["learned"]).sum(axis=2)).max(axis=0)
    )
