"""Gauss-Newton steps and cross-validation on the normal equations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from torquefit.estimation.convex import Prior, solve
from torquefit.estimation.misfit import redundancy
from torquefit.estimation.normal import Normal
from torquefit.estimation.runs import Run, sampled
from torquefit.identify.physical.linearise import Linearisation


@dataclass(frozen=True)
class Estimate:
    """A solution, with what it takes to solve the same problem on other folds or terms.

    Attributes:
        normal: The equations, linearised near `values`.
        scale: (n,) the spread of each joint's torque.
        redundancy: (n,) how many neighbouring rows are worth one independent measurement.
        weights: (n,) 1 / (residual variance · redundancy).
    """

    values: np.ndarray
    prior: Prior
    normal: Normal
    scale: np.ndarray
    redundancy: np.ndarray
    weights: np.ndarray

    def solved(self, without: int | None = None, **changes: np.ndarray) -> "Estimate":
        """The solution of the linearised problem, with `changes` to the prior for this solve."""
        gram, slope = self.normal.arrowhead(self.weights, without)
        prior = replace(self.prior, **changes)
        return replace(self, values=solve(gram, slope, self.normal.values, prior, self.values))

    @property
    def floor(self) -> np.ndarray:
        """(n,) the least residual variance that counts."""
        return (_FINEST * self.scale) ** 2

    def reweighted(self) -> "Estimate":
        """With each joint weighted by the residual that the present values leave."""
        variance = np.maximum(self.normal.variance(self.values), self.floor)
        return replace(self, weights=1 / (variance * self.redundancy))

    def restricted(self, dropped: np.ndarray) -> "Estimate":
        """With the parameters in `dropped`, (P,), fixed at zero."""
        prior = replace(self.prior, free=self.prior.free & ~dropped)
        return replace(self, values=np.where(dropped, 0.0, self.values), prior=prior)

    def by_fold(self, **changes: np.ndarray) -> list[np.ndarray]:
        """For each fold, the values fitted without it."""
        return [self.solved(fold, **changes).values for fold in range(len(self.normal.counts))]

    def fold_errors(self, by_fold: Sequence[np.ndarray]) -> np.ndarray:
        """(folds, n) each fold's share of the squared NRMSE, under the fit that did not see it."""
        squares = [self.normal.squares(values)[fold] for fold, values in enumerate(by_fold)]
        return np.array(squares) / self.normal.rows / self.scale**2


_FINEST = 1e-4
"""No joint's residual counts as smaller than this share of its torque, or one would rule all."""


def mean_nrmse(fold_errors: np.ndarray) -> float:
    """The mean over joints of the out-of-fold NRMSE."""
    return float(np.sqrt(fold_errors.sum(axis=0)).mean())


def linear_only(linearisation: Linearisation, estimate: Estimate) -> np.ndarray:
    """(P,) the free parameters that the torque is linear in."""
    return estimate.prior.free & linearisation.parameters.linear


def least_squares(
    linearisation: Linearisation,
    runs: Sequence[Run],
    prior: Prior,
    start: np.ndarray,
    scale: np.ndarray,
) -> Estimate:
    """Weighted, consistent least squares on the linear parameters, in one pass over the rows.

    Until the residual is known, a twentieth of a second counts as one independent measurement.
    """
    rate = 1 / np.median(runs[0].dt[1:])
    rows = np.full(len(scale), max(1.0, rate / 20))
    normal = linearisation.normal(start, runs)
    estimate = Estimate(start, prior, normal, scale, rows, 1 / (rows * (0.2 * scale) ** 2))
    linear = linear_only(linearisation, estimate)
    return estimate.solved(free=linear).reweighted().solved(free=linear).reweighted()


def refine(
    linearisation: Linearisation,
    runs: Sequence[Run],
    estimate: Estimate,
    passes: int,
    progress: Callable[[float], None] = lambda fraction: None,
) -> Estimate:
    """Gauss-Newton on all free parameters, each step a convex program.

    A friction shape may change by a factor of exp(reach) per step. Its reach halves when it turns
    back, so one that overshoots settles while the others keep their pace. In long logs the shapes
    are found on a sample of the rows, and the coefficients then on all.
    """
    parameters = linearisation.parameters
    shapes = parameters.shapes & estimate.prior.free
    reach, heading = np.full(shapes.sum(), 0.8), np.zeros(shapes.sum())
    sample = sampled(runs)
    estimate = replace(estimate, normal=linearisation.normal(estimate.values, sample))
    for done in range(passes):
        progress(done / passes)
        prior, before = estimate.prior, estimate.values
        lower, upper = prior.lower.copy(), prior.upper.copy()
        lower[shapes] = np.maximum(lower[shapes], before[shapes] * np.exp(-reach))
        upper[shapes] = np.minimum(upper[shapes], before[shapes] * np.exp(reach))
        # This damping leaves a shape alone when the data has nothing to say about it.
        centre, spread = (
            np.where(shapes, before, prior.centre),
            np.where(shapes, before, prior.spread),
        )
        values = estimate.solved(lower=lower, upper=upper, centre=centre, spread=spread).values
        move = np.log(values[shapes] / before[shapes])
        reach = np.where(
            move * heading < 0, np.maximum(np.minimum(reach, np.abs(move)), 0.02) / 2, reach
        )
        heading, variance = move, estimate.normal.variance()
        normal = linearisation.normal(values, sample)
        estimate = replace(estimate, values=values, normal=normal).reweighted()
        change = np.abs(normal.variance() - variance)
        if np.all(change < 2e-3 * variance + estimate.floor):
            break
    if sample is not runs:
        estimate = replace(
            estimate, normal=linearisation.normal(estimate.values, runs)
        ).reweighted()
    return estimate.solved(free=linear_only(linearisation, estimate))


def with_redundancy(
    linearisation: Linearisation, runs: Sequence[Run], estimate: Estimate
) -> Estimate:
    """The estimate with weights that allow for how long its residuals stay alike."""
    residuals = [
        ((run.tau - linearisation.predict(estimate.values, run)) * run.weights)[run.use]
        for run in runs
    ]
    return replace(estimate, redundancy=redundancy(np.concatenate(residuals))).reweighted()
