"""Gaussian-process regression, exact on few rows and sparse on many.

With inducing points Z and K_ZZ = L Lᵀ, the features φ(x) = L⁻¹ k(Z, x) turn a GP into Bayesian
linear regression with a unit prior. That is the posterior of Titsias's variational GP, and the
exact one when Z holds every row. Rows enter only through sums, so memory does not grow with them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from torquefit.estimation.folds import evenly
from torquefit.estimation.gaussian_process.likelihood import maximise_likelihood, noisy_kernel
from torquefit.estimation.linear import FoldSums, in_pieces
from torquefit.estimation.options import Points, checked
from torquefit.models.structured.gp import GaussianProcess, GPKernel
from torquefit.models.structured.samples import checked_rows
from torquefit.numerics.precision import float64

LIKELIHOOD_ROWS = 400
"""Hyperparameters are trained on this many rows, evenly spaced."""
CANDIDATES = 3000
"""Inducing points are chosen among this many rows."""
CHUNK = 4096
"""The rows whose features are held in memory at once."""


@dataclass(frozen=True)
class Basis:
    """The features of `kernel` on `points`, (M, D).

    Attributes:
        whitening: L⁻ᵀ, (M, M).
        missed: The mean prior variance that the points cannot carry. It counts as noise.
    """

    kernel: GPKernel
    points: np.ndarray
    whitening: np.ndarray
    missed: float

    @classmethod
    def of(cls, kernel: GPKernel, x: np.ndarray, limit: int, tolerance: float = 1e-6) -> "Basis":
        """With at most `limit` points among the rows of `x`."""
        x = x[evenly(np.arange(len(x)), max(CANDIDATES, limit))]
        chosen, root, left = pivoted_cholesky(
            kernel.diagonal(x), lambda row: kernel(x[row], x, np), limit, tolerance
        )
        whitening = solve_triangular(root, np.eye(len(chosen)), lower=True).T
        return cls(kernel, x[chosen], whitening, float(left.mean()))

    def features(self, x: np.ndarray) -> np.ndarray:
        """φ, (rows, M)."""
        return self.kernel(x, self.points, np) @ self.whitening

    def sums(self, x: np.ndarray, y: np.ndarray, fold: np.ndarray, folds: int) -> FoldSums:
        """The sums of [φ, y] in each fold."""
        sums = FoldSums.empty(folds, len(self.points))
        for each, rows in in_pieces(fold, CHUNK):
            sums.add(each, np.column_stack([self.features(x[rows]), y[rows]]))
        return sums

    def posterior(self, information: np.ndarray, noise: float) -> GaussianProcess:
        """From the sum of [φ, y]ᵀ [φ, y], divided by the variance that each row counts with."""
        weights, reduction = posterior(self.whitening, information)
        return GaussianProcess(self.kernel, self.points, weights, reduction, np.asarray(noise))


def posterior(whitening: np.ndarray, information: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A `GaussianProcess`'s weights and reduction, from [φ, y]ᵀ [φ, y] over the noise variance."""
    identity = np.eye(len(whitening))
    covariance = np.linalg.inv(identity + information[:-1, :-1])
    weights = whitening @ (covariance @ information[:-1, -1])
    return weights, whitening @ (identity - covariance) @ whitening.T


def pivoted_cholesky(
    variance: np.ndarray, column: Callable[[int], np.ndarray], limit: int, tolerance: float
) -> tuple[list[int], np.ndarray, np.ndarray]:
    """Pick rows one by one, each the least determined by those before.

    Returns their indices, the Cholesky factor of their covariance, and every row's remaining
    variance. Stops at `limit`, or when none keeps more than `tolerance` of the largest variance.
    """
    left, chosen = np.array(variance), list[int]()
    factor = np.zeros((min(limit, len(left)), len(left)))
    for index in range(len(factor)):
        row = int(left.argmax())
        if index and left[row] <= tolerance * variance.max():
            break
        factor[index] = (column(row) - factor[:index, row] @ factor[:index]) / np.sqrt(left[row])
        left = np.maximum(left - factor[index] ** 2, 0.0)
        chosen.append(row)
    return chosen, np.tril(factor[: len(chosen), chosen].T), left


def train_kernel(
    start: GPKernel, x: np.ndarray, y: np.ndarray, **options: Any
) -> tuple[GPKernel, float]:
    """The kernel and the noise variance. `start` is for targets of unit size."""
    rows = evenly(np.arange(len(x)), LIKELIHOOD_ROWS)
    size = max(float(np.sqrt(np.mean(y**2))), 1e-9)
    kernel, noise = maximise_likelihood(
        noisy_kernel, (start, np.array(0.05)), x[rows], y[rows] / size, **options
    )
    return GPKernel(kernel.variances * size**2, kernel.rates, kernel.slopes * size), noise * size**2


def regress(
    start: GPKernel, x: np.ndarray, y: np.ndarray, points: int, **options: Any
) -> GaussianProcess:
    """The posterior, after training the kernel from `start`."""
    kernel, noise = train_kernel(start, x, y, **options)
    basis = Basis.of(kernel, x, points, 1e-10)
    total = basis.sums(x, y, np.zeros(len(y), int), 1).total()
    return basis.posterior(total / (noise + basis.missed), noise)


@dataclass(frozen=True, eq=False)
class Regression:
    """What `fit_gp` learned: a GP on the inputs less their mean, which spares rounding."""

    _centre: np.ndarray
    _process: GaussianProcess

    @property
    def length_scales(self) -> np.ndarray:
        """(D,) in the units of the inputs; infinite for one that was constant."""
        with np.errstate(divide="ignore"):
            return 1 / self._process.kernel.rates[0]

    @property
    def variance(self) -> float:
        """The prior variance of the function."""
        return float(self._process.kernel.variances[0])

    @property
    def noise(self) -> float:
        """The variance of a measurement about the function."""
        return float(self._process.noise)

    def predict(self, x: Any) -> tuple[np.ndarray, np.ndarray]:
        """The function's mean and standard deviation, each (rows,), at `x` as in `fit_gp`."""
        (x,) = checked_rows(1, len(self._centre), x=_columns(x))
        return self._process.predict(x - self._centre)


@float64
def fit_gp(x: Any, y: Any, *, points: int = 400) -> Regression:
    """A zero-mean GP with a squared-exponential kernel and a length scale for each input.

    `x` is (rows, D), or (rows,) for one input, and `y` (rows,). The length scales, the variance
    and the noise maximise the marginal likelihood. It is exact up to `points` rows, and sparse
    beyond.
    """
    points = checked("points", points, Points)
    (x,) = checked_rows(2, x=_columns(x))
    y = checked_rows(2, 1, x=x[:, :1], y=_columns(y))[1][:, 0]
    spread = np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), np.inf)
    rates, centre = 1 / (spread * np.sqrt(x.shape[1])), x.mean(axis=0)
    start = GPKernel(np.ones(1), rates[None], np.zeros(x.shape[1]))
    return Regression(centre, regress(start, x - centre, y, points, iterations=100))


def _columns(values: Any) -> Any:
    return np.reshape(values, (-1, 1)) if np.ndim(values) < 2 else values
