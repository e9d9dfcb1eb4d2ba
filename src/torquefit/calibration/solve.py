"""The robust fit of a calibration's parameters, which also learns the noise and their sizes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from torquefit.calibration.described import link_vectors, reach_of
from torquefit.calibration.noise import OUTLIER, Noise
from torquefit.calibration.poses import Poses
from torquefit.calibration.priors import Unknowns
from torquefit.calibration.residual import PLACEMENTS, PoseResidual
from torquefit.calibration.scores import CHUNK, centres, marker_frames, numbered, turns_between
from torquefit.estimation.folds import evenly
from torquefit.estimation.levenberg_marquardt import LeastSquares, levenberg_marquardt
from torquefit.estimation.linear import FoldSums, in_pieces, inverse
from torquefit.estimation.normal import Normal
from torquefit.estimation.selection import learned_sizes
from torquefit.estimation.space import Space
from torquefit.models.calibrated import CalibratedKinematics, Frame

Distances = Sequence[tuple[str, str, float]]

_HALF_WEIGHT = 5.0
"""A row whose error is so many deviations long counts half. Normal noise hardly feels it."""
_GAUGE = 1e-5
"""A known distance, and a size that nothing measures, hold to this share of the reach."""
_NOISE_ROWS = 1500
"""The noise is learned from this many rows at most."""
_ROUNDS = 30


@dataclass(frozen=True)
class KinematicEstimate:
    """A calibration on its way.

    Attributes:
        space: That of the `unknowns`, with the present values, free parameters and learned sizes.
        freedom: How many parameters the data determines.
    """

    unknowns: Unknowns
    space: Space
    distances: Distances
    noise: Noise
    freedom: float = 0.0

    @classmethod
    def start(
        cls, unknowns: Unknowns, poses: Poses, distances: Distances = ()
    ) -> "KinematicEstimate":
        """The unchanged model, with the base, the markers and the points free."""
        residual, space, _ = unknowns
        x, size = 0 * space.spread, 6 if poses.oriented.any() else 3
        places = centres(marker_frames(residual.start, poses).position, poses.point)
        for label, place in zip(residual.points, residual.part("points", x), strict=True):
            place[:] = places.get(label, 0.0)
        space = replace(space.at(x), free=space.free & residual.among(PLACEMENTS))
        return cls(unknowns, space, distances, Noise(size, np.ones(size)))

    @property
    def residual(self) -> PoseResidual:
        """What the values mean."""
        return self.unknowns.residual

    @cached_property
    def model(self) -> CalibratedKinematics:
        """The model at the present values."""
        return self.residual.model(self.space.values)

    def within(self, unknowns: Unknowns) -> "KinematicEstimate":
        """The same estimate among further unknowns, which are not free yet."""
        old, new = self.space, unknowns.space
        added, spread = (0, len(new.free) - len(old.free)), new.spread.copy()
        spread[: len(old.free)] = old.spread
        space = replace(new.at(np.pad(old.values, added)), free=np.pad(old.free, added))
        return replace(self, unknowns=unknowns, space=replace(space, spread=spread))

    def freeing(self, *groups: str) -> "KinematicEstimate":
        """With these groups free as well."""
        further = self.unknowns.space.free & self.residual.among(groups)
        return replace(self, space=replace(self.space, free=self.space.free | further))

    def at(self, free: np.ndarray, values: np.ndarray) -> "KinematicEstimate":
        """With the `values` of the `free` parameters, (P,), and all others at zero."""
        x = np.zeros(len(free))
        x[free] = values
        return replace(self, space=replace(self.space.at(x), free=free))

    def errors(self, poses: Poses) -> np.ndarray:
        """(rows, k) predicted less measured, in m and rad; NaN for an orientation that is not."""
        frames, wanted = marker_frames(self.model, poses), poses.position.copy()
        labelled = poses.point != ""
        index = numbered(self.residual.points, poses.point[labelled], "point")
        wanted[labelled] = self.residual.part("points", self.space.values)[index]
        if self.noise.size == 3:
            return frames.position - wanted
        return np.hstack([frames.position - wanted, turns_between(frames.rotation, poses.rotation)])

    def whitening(self, poses: Poses) -> np.ndarray:
        """(rows, k, k) from `errors` to deviations of the noise."""
        return self.noise.whitening(self.noise.sources(self.model, poses))

    def outliers(self, poses: Poses) -> np.ndarray:
        """(rows,) whether the noise cannot have given a row's error."""
        deviations = whitened(self.whitening(poses), self.errors(poses))[0]
        return np.linalg.norm(deviations, axis=1) > OUTLIER

    def jacobian(self, poses: Poses) -> np.ndarray:
        """(rows, k, free) of `errors`."""
        return self.residual.jacobian(self.model, poses, self.space.free)[:, : self.noise.size]

    def gauge(self, poses: Poses) -> tuple[np.ndarray, np.ndarray]:
        """The residuals, (c,), and the Jacobian, (c, free), of what sets the size of the robot.

        Known distances do. Points alone would agree best on a robot that has shrunk to nothing,
        so then the links together keep their length.
        """
        residual, start, x, rows, values = (
            self.residual,
            self.residual.start,
            self.space.values,
            [],
            [],
        )
        places = residual.part("points", x)
        for first, second, length in self.distances:
            row, ends = 0 * x, [residual.points.index(label) for label in (first, second)]
            gap = places[ends[0]] - places[ends[1]]
            along = gap / (np.linalg.norm(gap) + 1e-12)
            residual.part("points", row)[ends] = np.outer([1, -1], along)
            rows.append(row)
            values.append(np.linalg.norm(gap) - length)
        if not self.distances and not poses.located.any():
            row, links = 0 * x, Frame.of(start.tree.placement).inverse().turn(link_vectors(start))
            residual.part("geometry", row)[:, :3] = links / reach_of(start, poses)
            rows.append(row)
            values.append(row @ x)
        unit = _GAUGE * reach_of(start, poses) if rows else 1.0
        return np.array(values) / unit, np.reshape(rows, (-1, len(x)))[:, self.space.free] / unit

    def normal(
        self,
        poses: Poses,
        fold: np.ndarray | None = None,
        known: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> Normal:
        """The equations of the free parameters. Their one output is in deviations of the noise.

        The `gauge` comes as a last fold without rows, which is therefore never left out.

        Args:
            known: The `whitening` and the `errors`, if they are at hand.
        """
        whitening, errors = known or (self.whitening(poses), self.errors(poses))
        fold = np.zeros(len(poses), int) if fold is None else fold
        (deviations, weights), columns = (
            whitened(whitening, errors),
            np.flatnonzero(self.space.free),
        )
        sums = FoldSums.empty(fold.max() + 2, len(columns))
        for each, rows in in_pieces(fold, CHUNK):
            jacobian = whitening[rows] @ self.jacobian(poses.rows(rows))
            table = np.dstack([jacobian, -deviations[rows]]) * np.sqrt(weights[rows, None, None])
            sums.add(each, table.reshape(-1, table.shape[2]))
        values, slopes = self.gauge(poses)
        sums.add(-1, np.column_stack([slopes, -values]))
        counts = np.bincount(fold, minlength=len(sums.blocks))[:, None]
        return Normal(self.space.values, [columns], [sums], counts)

    def learning_sizes(self, total: np.ndarray) -> "KinematicEstimate":
        """With spreads that make the data more probable. `total` is the sum of the `normal`."""
        free, gram = self.space.free, total[:-1, :-1]
        expected, pools = self.unknowns.space.spread[free], self.unknowns.pools[free]
        target, spread = gram @ self.space.values[free] + total[:-1, -1], self.space.spread[free]
        for _ in range(4):
            covariance = inverse(gram + np.diag(spread**-2))
            squares = ((covariance @ target).clip(self.space.lower[free]) / expected) ** 2
            shares = (1 - covariance.diagonal() / spread**2).clip(0, 1)
            sizes = learned_sizes(squares, shares, (spread / expected) ** 2, pools)
            spread = expected * np.where(pools == "", 1.0, np.sqrt(sizes))
        spreads = self.space.spread.copy()
        spreads[free] = spread
        return replace(self, space=replace(self.space, spread=spreads), freedom=float(shares.sum()))


def whitened(whitening: np.ndarray, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The errors in deviations of the noise, and how much each row counts by Cauchy's loss."""
    residual = np.einsum("rij,rj->ri", whitening, np.nan_to_num(errors))
    return residual, 1 / (1 + np.square(residual).sum(axis=1) / _HALF_WEIGHT**2)


def solve(estimate: KinematicEstimate, poses: Poses, settled: float = 0.02) -> KinematicEstimate:
    """Fit the free parameters. The noise and the sizes are learned anew before each step.

    The last step moves them by less than `settled`, as a mean square in standard errors.
    """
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
        if gain < settled * max(estimate.freedom, 1):
            break
    return estimate


def _step(
    estimate: KinematicEstimate, poses: Poses, errors: np.ndarray, whitening: np.ndarray
) -> tuple[KinematicEstimate, np.ndarray, float]:
    """One step of Levenberg-Marquardt, with the errors after it and the fall of the cost."""
    total = estimate.normal(poses, known=(whitening, errors)).sums[0].total()
    estimate, weights = estimate.learning_sizes(total), whitened(whitening, errors)[1]
    space, free = estimate.space, estimate.space.free
    tried = {space.values[free].tobytes(): (estimate, errors)}

    def weighted(values: np.ndarray) -> np.ndarray:
        if values.tobytes() not in tried:
            trial = estimate.at(free, values)
            tried[values.tobytes()] = trial, trial.errors(poses)
        trial, found = tried[values.tobytes()]
        rows = whitened(whitening, found)[0] * np.sqrt(weights)[:, None]
        return np.append(rows, trial.gauge(poses)[0])[:, None]

    problem = LeastSquares(
        weighted,
        lambda *_: (total[:-1, :-1], -total[:-1, -1]),
        spread=space.spread[free],
        lower=space.lower[free],
    )
    step = levenberg_marquardt(
        problem, space.values[free], 1, damping=1e-9, factors=(1.0, 100.0), tries=8
    )
    return *tried[step.x.tobytes()], float(step.costs[0, 0] - step.costs[0, 1])
