"""Error bars that cover the truth, for any weighted least-squares fit with a prior.

The fit minimises ½ Σ w r² + ½ (θ − θ₀)ᵀ Λ (θ − θ₀). With the information A = Σ w JᵀJ and
H = A + Λ, the usual H⁻¹ understates its error in four ways, which this module mends:

- Neighbouring residuals are alike: divide w by their `redundancy`.
- Λ is tuned to predict well, and is not what is known: see `error_covariance`.
- The model lacks effects, which differ between stretches of the logs: see `jackknife`.
- A term that was left out may be there after all: see `omitted_terms`.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from scipy.special import expit

from torquefit.estimation.linear import inverse, solve_positive
from torquefit.numerics.arrays import Array, Float

Matrix = Float[Array, "p p"]

_FEWEST_BLOCKS = 12
"""The variance of fewer means would itself be mostly noise."""
_FROM_DATA, _FROM_PRIOR = 0.1, 0.3
"""The shares of the prior's variance that are left: below the first, above the second."""


def redundancy(residuals: Sequence[np.ndarray]) -> np.ndarray:
    """(k,) how many neighbouring rows are worth one measurement, from each log's (rows, k).

    This is the integrated autocorrelation time: the variance of a mean over b rows is
    redundancy · σ² / b, once b exceeds it. Residuals of real robots are mostly slow model error,
    and counting each row as independent would understate the errors tenfold or more.
    """
    sums = [np.cumsum(each, axis=0) for each in residuals]
    doublings = int(np.log2(max(map(len, sums)) / _FEWEST_BLOCKS))
    spreads = np.array(
        [
            np.concatenate([np.diff(total[::block], axis=0) for total in sums]).var(axis=0) / block
            for block in 2 ** np.arange(max(1, doublings + 1))
        ]
    )
    return np.maximum(spreads.max(axis=0) / np.maximum(spreads[0], np.finfo(float).tiny), 1.0)


def error_covariance(information: Matrix, tuned: Matrix, known: Matrix) -> tuple[Matrix, Matrix]:
    """The two parts of the covariance of θ̂ − θ: from the residuals, and from the prior.

        H⁻¹ A H⁻¹   and   H⁻¹ Λ Σ₀ Λ H⁻¹

    Λ = `tuned` is the precision that the fit used, and Σ₀ = `known` the covariance of θ₀'s true
    error. If Λ = Σ₀⁻¹ they add up to H⁻¹. Where the data says nothing, the second is Σ₀.
    """
    gain = inverse(information + tuned)
    pull = gain @ tuned
    # H⁻¹ A H⁻¹ = H⁻¹ − H⁻¹ Λ H⁻¹ would cancel; a root keeps the product positive.
    scale = np.sqrt((information + tuned).diagonal())
    sizes, axes = np.linalg.eigh(information / np.outer(scale, scale))
    root = gain @ (scale[:, None] * axes * np.sqrt(np.maximum(sizes, 0)))
    return root @ root.T, pull @ known @ pull.T


def jackknife(left_out: Float[Array, "folds p"]) -> Matrix:
    """The covariance that K estimates show, each without one fold: (K − 1)/K Σ dₖ dₖᵀ."""
    apart = left_out - left_out.mean(axis=0)
    return apart.T @ apart * (len(apart) - 1) / len(apart)


def omitted_terms(
    hessian: Matrix,
    cross: Float[Array, "p k"],
    own: Float[Array, " k"],
    pull: Float[Array, " k"],
    spread: Float[Array, " k"],
) -> Matrix:
    """The covariance that k terms add which the fit left out, by averaging over the models.

    Term k would add the column x with `cross` = Σ w Jᵀx, `own` = Σ w xᵀx and `pull` = Σ w xᵀr. It
    is as likely as not to exist, with a coefficient of the standard deviation `spread`. Its
    posterior is then φ ± σ with the odds σ / spread · exp(φ² / 2σ²), and it moves θ by H⁻¹ Jᵀx φ.
    """
    shift = solve_positive(hessian, cross)
    variance = 1 / (np.maximum(own - (cross * shift).sum(axis=0), 0) + spread**-2.0)
    size = variance * pull
    chance = expit(size**2 / variance / 2 + np.log(variance / spread**2) / 2)
    return (shift * (chance * (size**2 + variance))) @ shift.T


def judged(before: float, after: float) -> tuple[float | None, Literal["data", "both", "prior"]]:
    """A value's standard error and its source, from its variance before and after the fit.

    A value that is mostly the prior's gets no standard error: that would only repeat a guess.
    """
    if after > _FROM_PRIOR * before:
        return None, "prior"
    return float(np.sqrt(max(after, 0.0))), "data" if after < _FROM_DATA * before else "both"
