"""The robust fit of a calibration's parameters, which also learns the noise and their sizes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from torquefit.calibration.noise import Noise
from torquefit.calibration.poses import Poses
from torquefit.calibration.priors import reach_of
from torquefit.calibration.scores import centres, chunks, marker_frames, numbered, turns_between
from torquefit.calibration.space import KinematicSpace
from torquefit.estimation.folds import evenly
from torquefit.estimation.levenberg_marquardt import (
    LeastSquares,
    levenberg_marquardt,
    normal_equations,
)
from torquefit.estimation.linear import bounded_step, solve_positive
from torquefit.models.calibrated import CalibratedKinematics

Distances = Sequence[tuple[str, str, float]]

_HALF_WEIGHT = 5.0
"""A row whose error is so many deviations long counts half. Normal noise hardly feels it."""
_TAILS, _TRUST = 2.0, 1.0
"""A parameter counts its pool's size as so many examples, and a pool the expected size as so many.
So one wrong length neither loosens all others nor is held back by them."""
_GAUGE = 1e-5
"""A known distance, and a size that nothing measures, hold to this share of the reach."""
_NOISE_ROWS = 1500
"""The noise is learned from this many rows at most."""
_ROUNDS, _SETTLED = 30, 0.02
"""The most steps. The last moves the parameters by less than this, as a mean square in errors."""


@dataclass(frozen=True)
class Equations:
    """Σ w JᵀJ and Σ w Jᵀr over the free parameters at `x`, with their bounds."""

    gram: np.ndarray
    gradient: np.ndarray
    x: np.ndarray
    lower: np.ndarray

    def about(self, x: np.ndarray) -> "Equations":
        """The same equations from `x`. A solution is found sooner from one that lies near it."""
        return replace(self, gradient=self.gradient + self.gram @ (x - self.x), x=x)

    def solution(self, spread: np.ndarray) -> np.ndarray:
        """The most probable values under a prior of this `spread` about zero."""
        hessian, pull = self.gram + np.diag(spread**-2), self.gradient + self.x / spread**2
        return self.x + bounded_step(hessian, pull, self.lower - self.x, np.inf + self.x)

    def covariance(self, spread: np.ndarray) -> np.ndarray:
        """Of those values, bounds aside."""
        return solve_positive(self.gram + np.diag(spread**-2), np.eye(len(spread)))


@dataclass(frozen=True)
class KinematicEstimate:
    """The values `x`, (P,), of which those in `free` are fitted under a prior of `spread`.

    Attributes:
        freedom: How many parameters the data determines.
    """

    space: KinematicSpace
    distances: Distances
    x: np.ndarray
    free: np.ndarray
    spread: np.ndarray
    noise: Noise
    freedom: float = 0.0

    @classmethod
    def start(
        cls, space: KinematicSpace, poses: Poses, distances: Distances = ()
    ) -> "KinematicEstimate":
        """The unchanged model, with the base, the markers and the points free."""
        spread = space.flat("spread")
        x, places = 0 * spread, centres(marker_frames(space.start, poses).position, poses.point)
        x[space.slices["points"]] = np.ravel(
            [places.get(label, np.zeros(3)) for label in space.points]
        )
        free = space.fitted(("base", "markers", "points"))
        size = 6 if poses.oriented.any() else 3
        return cls(space, distances, x, free, spread, Noise(size, np.ones(size)))

    @cached_property
    def model(self) -> CalibratedKinematics:
        """The model at `x`."""
        return self.space.model(self.x)

    def within(self, space: KinematicSpace) -> "KinematicEstimate":
        """The same estimate in a space with further blocks."""
        spread, added = space.flat("spread"), (0, len(space.flat("spread")) - len(self.x))
        spread[: len(self.x)] = self.spread
        x, free = np.pad(self.x, added), np.pad(self.free, added)
        return replace(self, space=space, x=x, free=free, spread=spread)

    def freeing(self, *blocks: str) -> "KinematicEstimate":
        """With these blocks free as well."""
        return replace(self, free=self.free | self.space.fitted(blocks))

    def errors(self, poses: Poses) -> np.ndarray:
        """(rows, k) predicted less measured, in m and rad; NaN for an orientation that is not."""
        frames, wanted = marker_frames(self.model, poses), poses.position.copy()
        labelled = poses.point != ""
        index = numbered(self.space.points, poses.point[labelled], "point")
        wanted[labelled] = self.space.part("points", self.x)[index]
        if self.noise.size == 3:
            return frames.position - wanted
        return np.hstack([frames.position - wanted, turns_between(frames.rotation, poses.rotation)])

    def whitening(self, poses: Poses) -> np.ndarray:
        """(rows, k, k) from `errors` to deviations of the noise."""
        return self.noise.whitening(self.noise.sources(self.model, poses))

    def jacobian(self, poses: Poses) -> np.ndarray:
        """(rows, k, free) of `errors`."""
        return self.space.jacobian(self.model, poses, self.free)[:, : self.noise.size]

    def gauge(self, poses: Poses) -> tuple[np.ndarray, np.ndarray]:
        """The residuals, (c,), and the Jacobian, (c, free), of what sets the size of the robot.

        Known distances do. Points alone would agree best on a robot that has shrunk to nothing,
        so then the links together keep their length.
        """
        space, rows, values = self.space, [], []
        places = space.part("points", self.x)
        for first, second, length in self.distances:
            row, ends = 0 * self.x, [space.points.index(label) for label in (first, second)]
            gap = places[ends[0]] - places[ends[1]]
            space.part("points", row)[ends] = np.outer([1, -1], gap / (np.linalg.norm(gap) + 1e-12))
            rows.append(row)
            values.append(np.linalg.norm(gap) - length)
        if not self.distances and not poses.located.any():
            row, placement = 0 * self.x, space.start.tree.placement
            links = np.einsum("bij,bi->bj", placement[:, :3, :3], placement[:, :3, 3])
            space.part("geometry", row)[:, :3] = links / reach_of(space.start, poses)
            rows.append(row)
            values.append(row @ self.x)
        unit = _GAUGE * reach_of(space.start, poses) if rows else 1.0
        return np.array(values) / unit, np.reshape(rows, (-1, len(self.x)))[:, self.free] / unit

    def equations(self, gram: np.ndarray, gradient: np.ndarray, poses: Poses) -> Equations:
        """The sums of some rows, with the `gauge` and the bounds."""
        values, rows = self.gauge(poses)
        lower = np.where(self.space.flat("positive"), 0.0, -np.inf)[self.free]
        return Equations(gram + rows.T @ rows, gradient + values @ rows, self.x[self.free], lower)

    def learning_sizes(self, equations: Equations, iterations: int = 4) -> "KinematicEstimate":
        """With the spreads that make the data most probable, by MacKay's fixed point.

        A pool's size s² is the mean of θ² over its parameters, each counted by the share γ of it
        that the data determines. Each parameter's own is (ν s² + θ²) / (ν + γ), a Student prior.
        """
        expected, spread = self.space.flat("spread")[self.free], self.spread[self.free]
        names, pool = np.unique(self.space.flat("pool")[self.free], return_inverse=True)
        size = np.exp(np.bincount(pool, 2 * np.log(spread / expected)) / np.bincount(pool))
        for _ in range(iterations):
            covariance = equations.covariance(spread)
            values = covariance @ (equations.gram @ equations.x - equations.gradient)
            own, squares = (spread / expected) ** 2, (values.clip(equations.lower) / expected) ** 2
            shares = (1 - covariance.diagonal() / spread**2).clip(0, 1)
            size = _TRUST + np.bincount(pool, squares / own) * size
            size /= _TRUST + np.bincount(pool, shares)
            own = (_TAILS * size[pool] + squares) / (_TAILS + shares)
            spread = expected * np.where(names[pool] == "", 1.0, np.sqrt(own))
        spreads = self.spread.copy()
        spreads[self.free] = spread
        return replace(self, spread=spreads, freedom=float(shares.sum()))


def whitened(whitening: np.ndarray, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The errors in deviations of the noise, and how much each row counts by Cauchy's loss."""
    residual = np.einsum("rij,rj->ri", whitening, np.nan_to_num(errors))
    return residual, 1 / (1 + np.square(residual).sum(axis=1) / _HALF_WEIGHT**2)


def solve(estimate: KinematicEstimate, poses: Poses) -> KinematicEstimate:
    """Fit the free parameters. The noise and the sizes are learned anew before each step."""
    errors, sources = estimate.errors(poses), estimate.noise.sources(estimate.model, poses)
    sample = evenly(np.arange(len(poses)), _NOISE_ROWS)
    for _ in range(_ROUNDS):
        noise, fitted = estimate.noise, min(estimate.freedom / np.isfinite(errors).sum(), 0.9)
        # Sources that overlap take a few steps to part; the instrument's axes need one.
        for _ in range(1 if len(noise.variances) == noise.size else 4):
            noise = noise.refitted(errors[sample], sources[sample], fitted)
        estimate, errors, gain = _step(
            replace(estimate, noise=noise), poses, errors, noise.whitening(sources)
        )
        if gain < _SETTLED * max(estimate.freedom, 1):
            break
    return estimate


def _step(
    estimate: KinematicEstimate, poses: Poses, errors: np.ndarray, whitening: np.ndarray
) -> tuple[KinematicEstimate, np.ndarray, float]:
    """One step of Levenberg-Marquardt, with the errors after it and the fall of the cost."""
    residual, weights = whitened(whitening, errors)
    gram, gradient = np.zeros((estimate.free.sum(),) * 2), np.zeros(estimate.free.sum())
    for rows in chunks(poses):
        jacobian = whitening[rows] @ estimate.jacobian(poses.rows(rows))
        more = normal_equations(jacobian, residual[rows], weights[rows])
        gram, gradient = gram + more[0], gradient + more[1]
    equations = estimate.equations(gram, gradient, poses)
    estimate = estimate.learning_sizes(equations)
    tried = {equations.x.tobytes(): (estimate, errors)}

    def weighted(values: np.ndarray) -> np.ndarray:
        if values.tobytes() not in tried:
            x = estimate.x.copy()
            x[estimate.free] = values
            trial = replace(estimate, x=x)
            tried[values.tobytes()] = trial, trial.errors(poses)
        trial, found = tried[values.tobytes()]
        rows = whitened(whitening, found)[0] * np.sqrt(weights)[:, None]
        return np.append(rows, trial.gauge(poses)[0])[:, None]

    problem = LeastSquares(
        weighted,
        lambda *_: (equations.gram, equations.gradient),
        spread=estimate.spread[estimate.free],
        lower=equations.lower,
    )
    step = levenberg_marquardt(problem, equations.x, 1, damping=1e-9, factors=(1.0, 100.0), tries=8)
    return *tried[step.x.tobytes()], float(step.costs[0, 0] - step.costs[0, 1])
