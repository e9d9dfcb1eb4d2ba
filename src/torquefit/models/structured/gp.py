"""A Gaussian process with one output, as it is after training."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from torquefit.numerics.stored import stored


@stored("kernel")
class Kernel(eqx.Module):
    """k(x, x′) = Σ_c variances_c · exp(−½ |rates_c ⊙ (x − x′)|²) + (slopes ⊙ x)ᵀ (slopes ⊙ x′).

    Attributes:
        variances: (C,), one for each squared-exponential component.
        rates: (C, D) inverse length scales; 0 where a component ignores an input.
        slopes: (D,) the prior deviations of a linear trend.
    """

    variances: Any
    rates: Any
    slopes: Any

    def __call__(self, left: Any, right: Any, xp: Any = jnp) -> Any:
        """(..., D) and (M, D) to (..., M), computed with `xp`."""
        total = (left * self.slopes**2) @ right.T
        for variance, weights in zip(self.variances, self.rates**2, strict=True):
            lengths = (left**2 @ weights)[..., None] + right**2 @ weights
            total = total + variance * xp.exp((left * weights) @ right.T - lengths / 2)
        return total

    def diagonal(self, x: Any) -> Any:
        """k(x, x), (..., D) to (...)."""
        return self.variances.sum() + x**2 @ self.slopes**2


@stored("gaussian_process")
class GaussianProcess(eqx.Module):
    """f(x) ~ N(kᵀ weights, k(x, x) − kᵀ reduction k), where k = kernel(x, points).

    Exact and sparse posteriors both have this form.

    Attributes:
        points: (M, D) the training inputs, or the inducing points among them.
        weights: (M,).
        reduction: (M, M).
        noise: The variance of a measurement about f.
    """

    kernel: Kernel
    points: Any
    weights: Any
    reduction: Any
    noise: Any

    def __call__(self, x: Any, xp: Any = jnp) -> Any:
        """The posterior mean, (..., D) to (...)."""
        return self.kernel(x, self.points, xp) @ self.weights

    def variance(self, x: Any, xp: Any = jnp) -> Array:
        """The posterior variance of f, without the noise."""
        near = self.kernel(x, self.points, xp)
        return xp.maximum(self.kernel.diagonal(x) - ((near @ self.reduction) * near).sum(-1), 0.0)

    def predict(self, x: Any) -> tuple[np.ndarray, np.ndarray]:
        """The mean and standard deviation of f at (rows, D) inputs, each (rows,)."""
        x = np.asarray(x, float)
        return self(x, np), np.sqrt(self.variance(x, np))
