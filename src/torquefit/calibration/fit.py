"""The whole calibration: the geometry, the effects beyond it, outliers and the posterior."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from torquefit.calibration.effects import (
    EFFECTS,
    MANY,
    EffectTrial,
    Selection,
    play_covariance,
    select_effects,
)
from torquefit.calibration.misfit import pooled, pose_misfit
from torquefit.calibration.poses import Poses
from torquefit.calibration.priors import geometric_unknowns
from torquefit.calibration.registration import register
from torquefit.calibration.scores import distances
from torquefit.calibration.solve import Distances, KinematicEstimate, solve
from torquefit.estimation.folds import evenly, regions
from torquefit.estimation.posterior import Posterior, posterior_of
from torquefit.models.calibrated import TERMS, CalibratedKinematics
from torquefit.progress import Progress, silent

BEFORE, GEOMETRY = "base and markers", "geometry"
"""The first two stages."""
_CHOOSING_ROWS = 3000
"""Effects are chosen on this many rows at most. The final fit uses all."""


@dataclass(frozen=True)
class KinematicFit:
    """What the training poses gave.

    Attributes:
        stages: The model with "base and markers" alone, with "geometry", and with each effect.
        outliers: (rows,) the poses that were kept out; `kept` are the others.
    """

    estimate: KinematicEstimate
    selection: Selection
    stages: dict[str, CalibratedKinematics]
    outliers: np.ndarray
    kept: Poses

    @property
    def model(self) -> CalibratedKinematics:
        """The calibrated model."""
        return list(self.stages.values())[-1]

    @cached_property
    def trials(self) -> dict[str, EffectTrial]:
        """What each effect that the poses can show buys."""
        poses = self.selection.poses
        return self.selection.trials(regions(poses.q, poses.point))

    @cached_property
    def posterior(self) -> Posterior:
        """Of all that was fitted, and of the effects that were left out but may be there."""
        estimate, poses = self.estimate, self.kept
        space, expected = estimate.space, estimate.unknowns.space.spread
        doubt = np.zeros(len(expected))
        for name in self.selection.members.keys() - {*self.selection.used, *MANY}:
            doubt[estimate.residual.among(EFFECTS[name].groups)] = EFFECTS[name].chance
        doubt *= expected > 0
        wider = replace(estimate, space=replace(space, free=space.free | (doubt > 0)))
        normal = wider.normal(poses, regions(poses.q, poses.point))
        before, after = (distances(x, poses).mean() for x in (self.stages[BEFORE], self.model))
        misfit = pose_misfit(estimate, poses, before / max(after, np.finfo(float).eps))
        prior = replace(space.at(0 * expected), spread=np.where(space.free, space.spread, expected))
        play = play_covariance(estimate, poses) if poses.sorted.any() else 0.0
        found = posterior_of(
            prior, space.values, normal, np.ones(1), pooled(misfit), doubt=doubt, further=play
        )
        # Sizes that were learned to be small are themselves what the poses have shown.
        places = {name: index for index, name in enumerate(space.parameters.names)}
        known = (np.maximum(expected, space.spread) * space.free)[[*map(places.get, found.names)]]
        return replace(found, before=np.diag(known**2), misfit=misfit)


def fit_geometry(
    model: CalibratedKinematics, poses: Poses, known: Distances = (), held: Sequence[str] = ()
) -> KinematicEstimate:
    """The base, the markers and the joints' placements, from no guess at all."""
    unknowns = geometric_unknowns(register(model, poses)[0], poses, held)
    return solve(KinematicEstimate.start(unknowns, poses, known).freeing("geometry"), poses)


def calibrate_poses(
    model: CalibratedKinematics,
    poses: Poses,
    known: Distances = (),
    effects: Sequence[str] = tuple(EFFECTS),
    progress: Progress = silent,
    held: Sequence[str] = (),
) -> KinematicFit:
    """Calibrate all but the `held` geometry, with those `effects` that the poses support."""
    progress("Fitting the geometry", 0.0)
    geometry = fit_geometry(model, poses, known, held)
    sample = poses.rows(evenly(np.flatnonzero(~geometry.outliers(poses)), _CHOOSING_ROWS))
    noise = geometry.noise.with_joints(geometry.model, sample)
    progress("Choosing the effects", 0.0)
    selection = select_effects(solve(replace(geometry, noise=noise), sample), sample, effects)
    used = selection.used
    estimate = solve(selection.estimate(used), sample)

    progress("Fitting all poses", 0.0)
    outliers = estimate.outliers(poses)
    kept = poses.rows(~outliers)
    # A description holds no more than the geometry, so that is fitted to the distances as they are.
    steps = {
        BEFORE: solve(KinematicEstimate.start(geometry.unknowns, kept), kept),
        GEOMETRY: solve(geometry, kept) if outliers.any() else geometry,
        **{name: selection.estimate(used[: i + 1]) for i, name in enumerate(used[:-1])},
    }
    estimate = steps[used[-1] if used else GEOMETRY] = solve(estimate, kept)
    stages = {name: _bounded(step.model, sample) for name, step in steps.items()}
    return KinematicFit(estimate, selection, stages, outliers, kept)


def _bounded(model: CalibratedKinematics, poses: Poses) -> CalibratedKinematics:
    """With the learned term held to what it gives on `poses`, or without its bumps."""
    if "learned" not in model.terms:
        return replace(model, centres=model.centres[:0])
    amplitudes = TERMS["learned"](model.strain(poses.q), np)[0]
    return replace(
        model, bound=np.abs((amplitudes * model.terms["learned"]).sum(axis=2)).max(axis=0)
    )
