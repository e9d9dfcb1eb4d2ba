"""Hyperparameters of Gaussian processes by marginal likelihood."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from scipy.linalg import lapack
from scipy.optimize import minimize

from torquefit.models.structured.gp import GPKernel

Covariance = Callable[[Any, Any], Array]
"""`covariance(values, data)`: of all the measurements, noise included."""
Mean = Callable[[Any, Any], Array]
"""`mean(values, data)`: their prior mean."""

RANGE = 8.0
"""A hyperparameter stays within a factor of exp(RANGE) of its start."""


def maximise_likelihood(
    covariance: Covariance,
    start: Any,
    data: Any,
    y: np.ndarray,
    *,
    mean: Mean = lambda values, data: jnp.zeros(()),
    prior_spread: float = np.inf,
    iterations: int = 30,
) -> Any:
    """The minimiser of ½ rᵀ K⁻¹ r + ½ ln |K|, r = y − mean, by L-BFGS on their logarithms.

    Args:
        covariance: Compiled once for each function object and shape.
        start: A pytree of positive arrays. An entry of 0 stays 0.
        prior_spread: The deviation of a normal prior on each logarithm, about its start. It
            steadies length scales that the data hardly bear on.
    """
    flat, unravel = ravel_pytree(start)
    initial = np.asarray(flat)

    def objective(logs: np.ndarray) -> tuple[float, np.ndarray]:
        values = initial * np.exp(logs)
        tree = unravel(values)
        centre, matrix = map(np.asarray, _moments(mean, covariance, tree, data))
        residual, (root, failed) = y - centre, lapack.dpotrf(matrix, lower=True)
        if failed or not np.isfinite(residual).all():
            return 1e12, np.zeros(len(logs))
        alpha = lapack.dpotrs(root, residual, lower=True)[0]
        lower = lapack.dpotri(root, lower=True)[0]
        # ∂/∂θ = ½ tr((K⁻¹ − α αᵀ) ∂K/∂θ) − αᵀ ∂mean/∂θ spares differentiating the factorisation.
        weights = lower + np.tril(lower, -1).T - np.outer(alpha, alpha)
        slope = values * np.asarray(_pull_back(mean, covariance, tree, data, -alpha, weights / 2))
        value = (
            residual @ alpha / 2 + np.log(np.diag(root)).sum() + logs @ logs / prior_spread**2 / 2
        )
        return value / len(y), (slope + logs / prior_spread**2) / len(y)

    best = minimize(
        objective,
        np.zeros(len(initial)),
        jac=True,
        method="L-BFGS-B",
        bounds=[(-RANGE, RANGE)] * len(initial),
        options={"maxiter": iterations, "maxfun": 2 * iterations},
    )
    return jax.tree.map(np.asarray, unravel(initial * np.exp(best.x)))


def noisy_kernel(values: tuple[GPKernel, Any], x: Any) -> Array:
    """The covariance of independent noisy measurements of one GP at `x`."""
    kernel, noise = values
    return kernel(x, x) + noise * jnp.eye(len(x))


@jax.jit(static_argnums=(0, 1))
def _moments(mean: Mean, covariance: Covariance, values: Any, data: Any) -> tuple[Array, Array]:
    return mean(values, data), covariance(values, data)


@jax.jit(static_argnums=(0, 1))
def _pull_back(mean: Mean, covariance: Covariance, values: Any, data: Any, *weights: Any) -> Array:
    def weighted(v: Any) -> Array:
        return jnp.sum(mean(v, data) * weights[0]) + jnp.sum(covariance(v, data) * weights[1])

    return ravel_pytree(jax.grad(weighted)(values))[0]
