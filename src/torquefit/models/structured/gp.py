"""A Gaussian process with one output, as it is after training."""

from types import ModuleType

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from torquefit.numerics.arrays import Array, Float, RowValues, Scalar
from torquefit.numerics.stored import stored


@stored("kernel")
class GPKernel(eqx.Module):
    """k(x, x′) = Σ_c variances_c · exp(−½ |rates_c ⊙ (x − x′)|²) + (slopes ⊙ x)ᵀ (slopes ⊙ x′).

    Attributes:
        variances: One for each squared-exponential component.
        rates: Inverse length scales; 0 where a component ignores an input.
        slopes: The prior deviations of a linear trend.
    """

    variances: Float[Array, " components"]
    rates: Float[Array, "components inputs"]
    slopes: Float[Array, " inputs"]

    def __call__(
        self,
        left: Float[Array, "*batch inputs"],
        right: Float[Array, "points inputs"],
        xp: ModuleType = jnp,
    ) -> Float[Array, "*batch points"]:
        """k(left, right), computed with `xp`: NumPy or jax.numpy."""
        total = (left * self.slopes**2) @ right.T
        for variance, weights in zip(self.variances, self.rates**2, strict=True):
            lengths = (left**2 @ weights)[..., None] + right**2 @ weights
            total = total + variance * xp.exp((left * weights) @ right.T - lengths / 2)
        return total

    def diagonal(self, x: Float[Array, "*batch inputs"]) -> Float[Array, " *batch"]:
        """k(x, x)."""
        return self.variances.sum() + x**2 @ self.slopes**2


@stored("gaussian_process")
class GaussianProcess(eqx.Module):
    """f(x) ~ N(kᵀ weights, k(x, x) − kᵀ reduction k), where k = kernel(x, points).

    Exact and sparse posteriors both have this form.

    Attributes:
        points: The training inputs, or the inducing points among them.
        noise: The variance of a measurement about f.
    """

    kernel: GPKernel
    points: Float[Array, "points inputs"]
    weights: Float[Array, " points"]
    reduction: Float[Array, "points points"]
    noise: Scalar

    def __call__(
        self, x: Float[Array, "*batch inputs"], xp: ModuleType = jnp
    ) -> Float[Array, " *batch"]:
        """The posterior mean."""
        return self.kernel(x, self.points, xp) @ self.weights

    def variance(
        self, x: Float[Array, "*batch inputs"], xp: ModuleType = jnp
    ) -> Float[Array, " *batch"]:
        """The posterior variance of f, without the noise."""
        near = self.kernel(x, self.points, xp)
        return xp.maximum(self.kernel.diagonal(x) - ((near @ self.reduction) * near).sum(-1), 0.0)

    def predict(self, x: Float[Array, "rows inputs"]) -> tuple[RowValues, RowValues]:
        """The mean and standard deviation of f at each row of `x`."""
        x = np.asarray(x, float)
        return self(x, np), np.sqrt(self.variance(x, np))
