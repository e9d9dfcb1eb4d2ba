"""The robust fit of a calibration's parameters, which also learns the noise and their sizes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
from scipy.special import chdtri

from torquefit.calibration.poses import Poses
from torquefit.calibration.priors import reach_of
from torquefit.calibration.scores import centres, chunks, marker_frames, numbered, turns_between
from torquefit.calibration.space import Space
from torquefit.estimation.levenberg_marquardt import (
    LeastSquares,
    levenberg_marquardt,
    normal_equations,
)
from torquefit.estimation.linear import bounded_step, solve_positive
from torquefit.models.calibrated import CalibratedKinematics

Distances = Sequence[tuple[str, str, float]]

OUTLIER = 7.0
"""A row is an outlier if its error is longer than so many deviations of one coordinate. Noise
reaches 5 once in 65,000 positions, and real errors have longer tails."""
_HALF_WEIGHT = 5.0
"""The same length at which a row counts half. It costs 2% of the efficiency under normal noise."""
_FINEST = 1e-7
"""No instrument is finer than this, in m and rad; simulated poses may be."""
_ISOTROPY = 30
"""The belief that noise is alike in all directions counts as so many rows."""
_TAILS, _TRUST = 4.0, 1.0
"""A parameter counts its pool's size as so many examples, and a pool the expected size as so many.
So one wrong length neither loosens all others nor is held back by them."""
_GAUGE = 1e-5
"""A known distance, and a size that nothing measures, hold to this share of the reach."""
_ROUNDS, _SETTLED = 30, 0.5
"""The most linearisations, and the fall of the squared errors in deviations that ends them."""


@dataclass(frozen=True)
class Equations:
    """Σ w JᵀJ and Σ w Jᵀr over the free parameters at `x`, with their bounds."""

    gram: np.ndarray
    gradient: np.ndarray
    x: np.ndarray
    lower: np.ndarray

    def solution(self, spread: np.ndarray) -> np.ndarray:
        """The most probable values under a prior of this `spread` about zero."""
        hessian, pull = self.gram + np.diag(spread**-2), self.gradient + self.x / spread**2
        return self.x + bounded_step(hessian, pull, self.lower - self.x, np.inf + self.x)

    def covariance(self, spread: np.ndarray) -> np.ndarray:
        """Of those values, bounds aside."""
        return solve_positive(self.gram + np.diag(spread**-2), np.eye(len(spread)))


@dataclass(frozen=True)
class Estimate:
    """The values `x`, (P,), of which those in `free` are fitted under a prior of `spread`.

    Attributes:
        whitening: (k, k) from an error, of position or of the full pose, to deviations of noise.
        freedom: How many parameters the data determines.
    """

    space: Space
    distances: Distances
    x: np.ndarray
    free: np.ndarray
    spread: np.ndarray
    whitening: np.ndarray
    freedom: float = 0.0

    @classmethod
    def start(cls, space: Space, poses: Poses, distances: Distances = ()) -> "Estimate":
        """The unchanged model, with the base, the markers and the points free."""
        spread = space.flat("spread")
        x, places = 0 * spread, centres(marker_frames(space.start, poses).position, poses.point)
        x[space.slices["points"]] = np.ravel([places[label] for label in space.points])
        free = space.fitted(("base", "markers", "points"))
        return cls(space, distances, x, free, spread, np.eye(6 if poses.oriented.any() else 3))

    @cached_property
    def model(self) -> CalibratedKinematics:
        """The model at `x`."""
        return self.space.model(self.x)

    def within(self, space: Space) -> "Estimate":
        """The same estimate in a space with further blocks."""
        spread, added = space.flat("spread"), (0, len(space.flat("spread")) - len(self.x))
        spread[: len(self.x)] = self.spread
        x, free = np.pad(self.x, added), np.pad(self.free, added)
        return replace(self, space=space, x=x, free=free, spread=spread)

    def freeing(self, *blocks: str) -> "Estimate":
        """With these blocks free as well."""
        return replace(self, free=self.free | self.space.fitted(blocks))

    def errors(self, poses: Poses) -> np.ndarray:
        """(rows, k) predicted less measured, in m and rad; NaN for an orientation that is not."""
        frames, wanted = marker_frames(self.model, poses), poses.position.copy()
        labelled = poses.point != ""
        index = numbered(self.space.points, poses.point[labelled], "point")
        wanted[labelled] = self.space.part("points", self.x)[index]
        if len(self.whitening) == 3:
            return frames.position - wanted
        return np.hstack([frames.position - wanted, turns_between(frames.rotation, poses.rotation)])

    def residual(self, errors: np.ndarray) -> np.ndarray:
        """The `errors` in deviations of the noise."""
        return np.nan_to_num(errors) @ self.whitening.T

    def jacobian(self, poses: Poses) -> np.ndarray:
        """(rows, k, free) of `residual`."""
        jacobian = self.space.jacobian(self.x, poses, self.free)[:, : len(self.whitening)]
        jacobian[~poses.oriented, 3:] = 0
        return self.whitening @ jacobian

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
            space.part("points", row)[ends] = np.outer(
                [1, -1], gap / (np.linalg.norm(gap) + _FINEST)
            )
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

    def learning_sizes(self, equations: Equations, iterations: int = 6) -> "Estimate":
        """With the spreads that make the data most probable, by MacKay's fixed point.

        A pool's size s² is the mean of θ² over its parameters, each counted by the share γ of it
        that the data determines. Each parameter's own is (ν s² + θ²) / (ν + γ), a Student prior.
        """
        expected, spread = self.space.flat("spread")[self.free], self.spread[self.free]
        names, pool = np.unique(self.space.flat("pool")[self.free], return_inverse=True)
        size = np.exp(np.bincount(pool, 2 * np.log(spread / expected)) / np.bincount(pool))
        for _ in range(iterations):
            own, squares = (spread / expected) ** 2, (equations.solution(spread) / expected) ** 2
            shares = (1 - equations.covariance(spread).diagonal() / spread**2).clip(0, 1)
            size = _TRUST + np.bincount(pool, squares / own) * size
            size /= _TRUST + np.bincount(pool, shares)
            own = (_TAILS * size[pool] + squares) / (_TAILS + shares)
            spread = expected * np.where(names[pool] == "", 1.0, np.sqrt(own))
        spreads = self.spread.copy()
        spreads[self.free] = spread
        return replace(self, spread=spreads, freedom=float(shares.sum()))


def weights_of(residual: np.ndarray) -> np.ndarray:
    """(rows,) how much each row counts, by Cauchy's loss."""
    return 1 / (1 + np.square(residual).sum(axis=1) / _HALF_WEIGHT**2)


def solve(estimate: Estimate, poses: Poses) -> Estimate:
    """Fit the free parameters. The noise and the sizes are learned anew before each step."""
    errors = estimate.errors(poses)
    for _ in range(_ROUNDS):
        estimate = replace(estimate, whitening=_whitening(errors, estimate.freedom))
        estimate, errors, gain = _step(estimate, poses, errors)
        if gain < _SETTLED:
            break
    return estimate


def _step(
    estimate: Estimate, poses: Poses, errors: np.ndarray
) -> tuple[Estimate, np.ndarray, float]:
    """One step of Levenberg-Marquardt, with the errors after it and the fall of the cost."""
    residual = estimate.residual(errors)
    weights = weights_of(residual)
    sums = [
        normal_equations(estimate.jacobian(poses.rows(rows)), residual[rows], weights[rows])
        for rows in chunks(poses)
    ]
    equations = estimate.equations(*map(sum, zip(*sums, strict=True)), poses)
    estimate, found = estimate.learning_sizes(equations), {equations.x.tobytes(): errors}

    def at(values: np.ndarray) -> Estimate:
        x = estimate.x.copy()
        x[estimate.free] = values
        return replace(estimate, x=x)

    def weighted(values: np.ndarray) -> np.ndarray:
        trial = at(values)
        if values.tobytes() not in found:
            found[values.tobytes()] = trial.errors(poses)
        rows = trial.residual(found[values.tobytes()]) * np.sqrt(weights)[:, None]
        return np.append(rows, trial.gauge(poses)[0])[:, None]

    problem = LeastSquares(
        weighted,
        lambda *_: (equations.gram, equations.gradient),
        spread=estimate.spread[estimate.free],
        lower=equations.lower,
    )
    step = levenberg_marquardt(problem, equations.x, 1, damping=1e-9, factors=(1.0, 100.0), tries=8)
    return at(step.x), found[step.x.tobytes()], float(step.costs[0, 0] - step.costs[0, 1])


def _whitening(errors: np.ndarray, freedom: float) -> np.ndarray:
    """The inverse root of the noise's covariance, for positions and orientations apart.

    A quantile of the errors tells which rows are outliers, and the others give the covariance.
    With few rows a fit could pass through half of them, so the quantile rises from the median.
    """
    fitted = min(freedom / np.isfinite(errors).sum(), 0.9)
    whitening, level = np.zeros((errors.shape[1],) * 2), (1 + fitted) / 2
    for first in range(0, len(whitening), 3):
        part = errors[np.isfinite(errors[:, first]), first : first + 3]
        squares = np.square(part).sum(axis=1)
        variance = np.quantile(squares, level) / _quantile(round(level, 2)) / (1 - fitted)
        part = part[squares <= OUTLIER**2 * variance]
        scatter = part.T @ part / (1 - fitted)
        scatter += _ISOTROPY * np.trace(scatter) / (3 * len(part)) * np.eye(3)
        covariance = scatter / (len(part) + _ISOTROPY) + _FINEST**2 * np.eye(3)
        whitening[first : first + 3, first : first + 3] = np.linalg.inv(
            np.linalg.cholesky(covariance)
        )
    return whitening


@lru_cache
def _quantile(level: float) -> float:
    """Of the squared length of three standard normal numbers."""
    return float(chdtri(3, 1 - level))
