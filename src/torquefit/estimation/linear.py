"""Linear least squares: the sums of each fold, and solving them within bounds."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from torquefit.numerics.arrays import Array, Float

_RIDGES = (1e-14, 1e-11, 1e-8, 1e-5, 1e-2)
"""Shares of the diagonal, added in turn until rounding no longer spoils the factorisation."""
_LEAST_PULL = 1e-6
"""A bound lets go of a parameter that is pulled inward by more than so many deviations."""


@dataclass(frozen=True)
class FoldSums:
    """[X y]ᵀ [X y] over the rows of each fold, for the regression y ≈ X w.

    Any choice of folds can then be solved, and any w scored, without another pass over the rows.
    """

    blocks: Float[Array, "folds size size"]

    @classmethod
    def empty(cls, folds: int, columns: int) -> "FoldSums":
        """No rows yet, for an X of so many `columns`."""
        return cls(np.zeros((folds, columns + 1, columns + 1)))

    def add(self, fold: int, table: Float[Array, "rows size"]) -> None:
        """Count further rows of [X y]."""
        self.blocks[fold] += table.T @ table

    def total(self, without: int | Sequence[int] | None = None) -> Float[Array, "size size"]:
        """The sum over all folds but `without`: XᵀX in [:-1, :-1], and Xᵀy in [:-1, -1]."""
        kept = np.isin(range(len(self.blocks)), [] if without is None else without, invert=True)
        return np.tensordot(kept.astype(float), self.blocks, 1)

    def squares(self, weights: Float[Array, " columns"]) -> Float[Array, " folds"]:
        """‖y − X w‖² in each fold."""
        extended = np.append(-weights, 1.0)
        return np.maximum(self.blocks @ extended @ extended, 0.0)


def in_pieces(fold: np.ndarray, most: int) -> Iterator[tuple[int, np.ndarray]]:
    """Each fold with the indices of its rows, at `most` so many at a time."""
    for each in np.unique(fold).tolist():
        rows = np.flatnonzero(fold == each)
        for first in range(0, len(rows), most):
            yield each, rows[first : first + most]


def cholesky(matrix: Float[Array, "p p"], sizes: Float[Array, " p"]) -> Float[Array, "p p"]:
    """The lower factor of a positive definite matrix whose diagonal is rounded as `sizes` are."""
    for ridge in _RIDGES:
        trial = np.array(matrix.T, order="F")
        trial.ravel("K")[:: len(trial) + 1] += ridge * sizes
        factor, failed = lapack.dpotrf(trial, lower=True, overwrite_a=True)
        if not failed:
            return factor
    raise np.linalg.LinAlgError("the normal equations are not positive definite")


def solve_positive(matrix: Float[Array, "p p"], right: np.ndarray) -> np.ndarray:
    """matrix⁻¹ right for a positive definite matrix whose entries span many magnitudes."""
    if not len(matrix):
        return right
    return lapack.dpotrs(cholesky(matrix, matrix.diagonal()), right, lower=True)[0]


def inverse(matrix: Float[Array, "p p"]) -> Float[Array, "p p"]:
    """Of a positive definite matrix, kept symmetric."""
    solved = solve_positive(matrix, np.eye(len(matrix)))
    return (solved + solved.T) / 2


def square_root(matrix: Float[Array, "p p"]) -> Float[Array, "p p"]:
    """R with R Rᵀ = matrix, which may be singular and whose entries span many magnitudes."""
    scale = np.sqrt(np.maximum(matrix.diagonal(), 0))
    safe = np.where(scale > 0, scale, 1.0)
    sizes, axes = np.linalg.eigh(matrix / np.outer(safe, safe))
    return scale[:, None] * axes * np.sqrt(np.maximum(sizes, 0))


def bounded_step(
    hessian: Array,
    gradient: Float[Array, " p"],
    lowest: Float[Array, " p"],
    highest: Float[Array, " p"],
    solve: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None,
) -> Float[Array, " p"]:
    """argmin ½ sᵀ H s + gᵀ s over lowest ≤ s ≤ highest, by active sets from s = 0.

    At first every parameter that would cross a bound is held at once. If that stops lowering the
    cost, they are held one at a time, which cannot cycle but takes a solution for each.
    An H that is not a plain matrix comes with `solve(mask, right)`, as `arrowhead.Elimination`'s.
    """
    step, slope = np.zeros_like(gradient), gradient
    deviation = np.sqrt(np.maximum(hessian.diagonal(), np.finfo(float).tiny))
    held = (lowest >= 0) | (highest <= 0)
    at_once, least = True, np.inf
    for _ in range(8 * len(step)):
        loose = np.flatnonzero(~held)
        if solve is None:
            move = -solve_positive(hessian[loose][:, loose], slope[loose])
        else:
            move = -solve(~held, slope)[loose]
        edge = np.where(move < 0, lowest[loose], highest[loose])
        with np.errstate(divide="ignore", invalid="ignore"):
            room = np.where(move == 0, np.inf, (edge - step[loose]) / move)
        length = 1.0 if at_once else room.min(initial=1.0)
        step[loose] += length * move
        blocked = (room <= length) & (room < 1)
        step[loose[blocked]], held[loose[blocked]] = edge[blocked], True
        slope = gradient + hessian @ step
        if blocked.any():
            continue
        cost = step @ (gradient + slope) / 2
        at_once, least = at_once and cost < least, cost
        inward = held & np.where(slope < 0, step < highest, step > lowest)
        inward &= np.abs(slope) > _LEAST_PULL * deviation
        if not inward.any():
            break
        held &= ~inward
    return step
