"""Levenberg-Marquardt: the one driver, and the usual problem for it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from torquefit.estimation.linear import bounded_step
from torquefit.numerics.arrays import Array, Float

_LEAST_DAMPING = 1e-14
_CURVATURE_SHARE = 1e-2
"""Of a parameter's own curvature in its damping, so that stiff ones are held back as well."""


class Quadratic(NamedTuple):
    """The problem near one point.

    Attributes:
        step: From each group's damping, (groups,), to the step that minimises the local model.
        cost: From a point and its residual to each group's cost, (groups,) or one number. It is
            part of the local model because weights may be chosen anew at each point.
    """

    step: Callable[[np.ndarray], np.ndarray]
    cost: Callable[[np.ndarray, np.ndarray], np.ndarray | float]


class Minimum(NamedTuple):
    """Where the search ended. `costs`, (iterations, 2), is the cost before and after each."""

    x: np.ndarray
    residual: np.ndarray
    damping: np.ndarray
    costs: np.ndarray


class Minimisation(Protocol):
    """What `levenberg_marquardt` minimises."""

    def residual(self, x: np.ndarray, /) -> np.ndarray:
        """An array of any shape; only the problem itself reads it."""

    def linearise(self, x: np.ndarray, residual: np.ndarray, /) -> Quadratic:
        """The local model. It is called once in each iteration."""


def levenberg_marquardt(
    problem: Minimisation,
    x: np.ndarray,
    iterations: int,
    *,
    tolerance: float = 0.0,
    damping: float = 1e-4,
    factors: tuple[float, float] = (0.2, 10.0),
    tries: int = 6,
    groups: np.ndarray | None = None,
    progress: Callable[[float], None] = lambda _: None,
) -> Minimum:
    """Take damped Gauss-Newton steps from `x`, and keep those that lower the cost.

    Args:
        tolerance: The search ends when an iteration lowers the cost by no more than this.
        factors: Multiply the damping after a step that is kept, and after one that is not.
        tries: The most steps that are tried with one Jacobian.
        groups: The group of each parameter, if groups hardly affect each other's costs. Each then
            has its own damping and judges its own step, and one residual serves them all.
    """
    groups = np.zeros(len(x), int) if groups is None else groups
    residual, dampings, history = problem.residual(x), np.array([damping]), []
    for count in range(iterations):
        progress(count / iterations)
        local = problem.linearise(x, residual)
        costs = np.atleast_1d(local.cost(x, residual))
        before, pending = costs.sum(), np.isin(np.arange(len(costs)), groups)
        for _ in range(tries):
            dampings = np.resize(dampings, len(costs))
            try:
                step = np.where(pending[groups], local.step(dampings), 0.0)
            except (np.linalg.LinAlgError, ValueError):  # Singular or not finite: damp it more.
                dampings = dampings * factors[1]
                continue
            trial = problem.residual(x + step)
            better = pending & (local.cost(x + step, trial) < costs)
            factor = np.where(better, factors[0], np.where(pending, factors[1], 1.0))
            dampings = np.maximum(dampings * factor, _LEAST_DAMPING)
            if better.any():
                x = x + step * better[groups]
                residual = trial if (better == pending).all() else problem.residual(x)
                costs = np.atleast_1d(local.cost(x, residual))
            pending &= ~better
            # Once most groups have moved, a fresh Jacobian serves the rest better.
            if pending.mean() < 0.5:
                break
        history.append((before, costs.sum()))
        if not before - costs.sum() > tolerance:
            break
    return Minimum(x, residual, dampings, np.reshape(history, (-1, 2)))


def damped_step(
    gram: Float[Array, "p p"],
    gradient: Float[Array, " p"],
    damping: np.ndarray,
    lowest: Float[Array, " p"],
    highest: Float[Array, " p"],
) -> Float[Array, " p"]:
    """argmin ½ sᵀ (G + λ (I + diag G / 100)) s + gᵀ s over lowest ≤ s ≤ highest.

    λ is one number or one for each parameter. The parameters should be scaled to about 1.
    """
    added = damping * (1 + _CURVATURE_SHARE * gram.diagonal())
    return bounded_step(gram + np.diag(added), gradient, lowest, highest)


@dataclass(frozen=True)
class LeastSquares:
    """Σᵢ ‖rᵢ‖² + Σ ((x − centre) / spread)² over lower ≤ x ≤ upper.

    Attributes:
        residual: From x to r, (rows, k), in units of its noise.
        normal: From x and r to Σ JᵀJ and Σ Jᵀr.
    """

    residual: Callable[[np.ndarray], np.ndarray]
    normal: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
    centre: np.ndarray | float = 0.0
    spread: np.ndarray | float = np.inf
    lower: np.ndarray | float = -np.inf
    upper: np.ndarray | float = np.inf

    def cost(self, x: Float[Array, " p"], residual: Float[Array, "rows k"]) -> float:
        """The objective."""
        return float(np.square(residual).sum() + np.square((x - self.centre) / self.spread).sum())

    def linearise(self, x: Float[Array, " p"], residual: Float[Array, "rows k"]) -> Quadratic:
        """The Gauss-Newton model, with the prior."""
        gram, gradient = self.normal(x, residual)
        precision = np.ones(len(x)) / np.square(self.spread)
        gram, gradient = gram + np.diag(precision), gradient + precision * (x - self.centre)
        return Quadratic(
            lambda damping: damped_step(gram, gradient, damping, self.lower - x, self.upper - x),
            self.cost,
        )
