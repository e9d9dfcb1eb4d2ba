"""The convex program behind every physical fit: least squares with consistent inertias.

    minimise  ½ δᵀ G δ − bᵀ δ  +  ½ Σ (θᵢ − centreᵢ)² / spreadᵢ²  +  Σ strengthₖ · D(Jₖ ‖ J⁰ₖ)
    over      lower ≤ θ ≤ upper,  δ = θ − (the point of linearisation)

Jₖ is body k's pseudo-inertia, and D(J ‖ J⁰) = tr(J⁰⁻¹ J) − log det(J⁰⁻¹ J) − 4 is the
log-determinant divergence from its reference. D does not depend on frames or units, and grows
without bound as J nears the edge of what a real body can be. So the one term holds a body near
its description and keeps it consistent. Cross-validation solves some hundred such programs that
differ little, which Newton's method does in milliseconds each from a warm start.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from torquefit.estimation.arrowhead import Arrowhead, Elimination
from torquefit.estimation.linear import bounded_step
from torquefit.robot.inertia import TO_PSEUDO, pseudo_inertia

_BASIS = TO_PSEUDO.reshape(10, 4, 4)
_MAX_STEPS = 40
_SETTLED = 1e-3
"""The solution is found when a step would gain less than this share of the weakest strength."""
_PATIENCE, _SHORT = 2, 0.05
"""Newton's method is jammed once so many steps were cut to less than this share."""
_SOFTENING = 10.0
_PRIMAL_SHARE, _DUAL_SHARE = 0.7, 0.9
"""A step takes a body, and its multiplier, at most so much of the way to the edge."""


@dataclass(frozen=True)
class Prior:
    """What is believed before the data: the terms of the program without G and b.

    Attributes:
        free: (P,) the parameters that may change.
        centre, spread, lower, upper: (P,).
        bodies: (K, 10) the indices of each body's parameters.
        reference: (K, 10) the parameters of J⁰.
        slack: (K, 10) added to a body's parameters to give J. It is zero unless some of them
            are fixed at values on the edge, such as the inertia of a point mass.
        strength: (K,).
    """

    free: np.ndarray
    centre: np.ndarray
    spread: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    bodies: np.ndarray
    reference: np.ndarray
    slack: np.ndarray
    strength: np.ndarray

    def cost(self, values: np.ndarray) -> float:
        """The prior's terms; infinite where a body is not consistent."""
        pseudo = pseudo_inertia(values[self.bodies] + self.slack)
        try:
            diagonal = np.linalg.cholesky(pseudo).diagonal(0, 1, 2)
        except np.linalg.LinAlgError:
            return np.inf
        trace = (self._inverse_reference * pseudo).sum(axis=(1, 2))
        divergence = trace - 2 * np.log(diagonal).sum(axis=1)
        distance = ((values - self.centre) / self.spread)[self.free]
        return float(self.strength @ divergence + distance @ distance / 2)

    def derivatives(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient, (P,), and the Hessian, (P, P), of `cost`."""
        gradient, changes, _ = self.expansion(values)
        hessian = np.diag(self.spread**-2.0)
        hessian[self.bodies[:, :, None], self.bodies[:, None, :]] += _bending(changes, self.dual)
        return gradient, hessian

    def expansion(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The gradient of `cost`, (P,); L⁻¹ E L⁻ᵀ, (K, 10, 16), for the change E of J by each
        parameter; and the Cholesky factor L of J, (K, 4, 4).
        """
        factor = np.linalg.cholesky(pseudo_inertia(values[self.bodies] + self.slack))
        whiten = np.linalg.inv(factor)
        pull = self._inverse_reference - whiten.mT @ whiten
        gradient = (values - self.centre) / self.spread**2
        gradient[self.bodies] += self.strength[:, None] * (pull.reshape(-1, 16) @ TO_PSEUDO.T)
        changes = (whiten[:, None] @ _BASIS @ whiten.mT[:, None]).reshape(-1, 10, 16)
        return gradient, changes, factor

    @cached_property
    def dual(self) -> np.ndarray:
        """(K, 4, 4) Lᵀ Z L for the multiplier Z = strength · J⁻¹ that holds at a minimum."""
        return self.strength[:, None, None] * np.eye(4)

    @cached_property
    def _inverse_reference(self) -> np.ndarray:
        return np.linalg.inv(pseudo_inertia(self.reference))


def solve(
    gram: Arrowhead | np.ndarray,
    slope: np.ndarray,
    about: np.ndarray,
    prior: Prior,
    start: np.ndarray,
) -> np.ndarray:
    """The minimiser, (P,), from a feasible `start`. Fixed values stay.

    Where the data pulls hard against a weak prior, Newton steps jam at the edge of consistency.
    The program is then solved with ever less firm priors, as an interior-point method would.
    """
    if not prior.free.any():
        return start
    gram = gram if isinstance(gram, Arrowhead) else Arrowhead.of(gram)
    weakest = float(np.min(prior.strength, initial=1.0))
    values, gain = _newton(gram, slope, about, prior, start, _SETTLED * weakest, _PATIENCE)
    if not gain:
        return values
    values, floor = start, max(gain / max(prior.bodies.size, 1), _SOFTENING * weakest)
    while floor > weakest:
        firmer = replace(prior, strength=np.maximum(prior.strength, floor))
        values, floor = _newton(gram, slope, about, firmer, values, floor)[0], floor / _SOFTENING
    return _newton(gram, slope, about, prior, values, _SETTLED * weakest)[0]


def _newton(
    gram: Arrowhead,
    slope: np.ndarray,
    about: np.ndarray,
    prior: Prior,
    values: np.ndarray,
    tolerance: float,
    patience: int = _MAX_STEPS,
) -> tuple[np.ndarray, float]:
    """Primal-dual steps, in which each body's multiplier Z is an unknown too.

    Returns the last iterate and 0, once a step promises less than `tolerance`. If `patience` steps
    are cut short before that, it returns what the last one promised.
    """
    belief = prior.cost(values)
    quadratic, multiplier = gram.plus_diagonal(prior.spread**-2.0), None
    elimination, bodies = Elimination(quadratic), np.searchsorted(gram.shared, prior.bodies)
    for _ in range(_MAX_STEPS):
        pull = gram @ (values - about) - slope
        room = (np.where(prior.free, bound - values, 0.0) for bound in (prior.lower, prior.upper))
        try:
            gradient, changes, factor = prior.expansion(values)
            dual = prior.dual if multiplier is None else factor.mT @ multiplier @ factor
            hessian = elimination.matrix = replace(quadratic, corner=quadratic.corner.copy())
            hessian.corner[bodies[:, :, None], bodies[:, None, :]] += _bending(changes, dual)
            step = bounded_step(hessian, gradient + pull, next(room), next(room), elimination.solve)
            change = (step[prior.bodies][:, None] @ changes).reshape(-1, 4, 4)
            length = float(_reach(change, _PRIMAL_SHARE).min(initial=1.0))
            multiplier = _next_multiplier(dual, prior.dual, change, factor)
        except np.linalg.LinAlgError:  # A body has shrunk to nothing, to within rounding.
            return values, 0.0
        # Differences of the quadratic are formed directly: its value is too large to subtract.
        descent, linear, curvature = (gradient + pull) @ step, pull @ step, step @ (gram @ step)
        while length > 1e-9:
            trial = np.clip(values + length * step, prior.lower, prior.upper)
            trial = np.where(prior.free, trial, values)
            after = prior.cost(trial)
            if length * (linear + length * curvature / 2) + after - belief <= length * descent / 10:
                values, belief = trial, after
                break
            length /= 2
        if length <= 1e-9 or -descent < tolerance:
            return values, 0.0
        patience -= length < _SHORT
        if patience <= 0:
            break
    return values, float(-descent)


def _bending(changes: np.ndarray, dual: np.ndarray) -> np.ndarray:
    """(K, 10, 10) each body's Hessian, tr(Eₐ J⁻¹ E_b Z), from `Prior.expansion` and Lᵀ Z L."""
    return (changes.reshape(-1, 10, 4, 4) @ dual[:, None]).reshape(-1, 10, 16) @ changes.mT


def _reach(change: np.ndarray, share: float) -> np.ndarray:
    """(K,) the longest t ≤ 1 at which 1 + t · change has gone at most `share` of the way to 0."""
    return share / np.maximum(-np.linalg.eigvalsh(change)[:, 0], share)


def _next_multiplier(
    dual: np.ndarray, target: np.ndarray, change: np.ndarray, factor: np.ndarray
) -> np.ndarray:
    """Z after a Newton step on Z J = strength, (K, 4, 4), as far as it stays positive definite.

    `dual` is Lᵀ Z L, `target` the strength times 1, and `change` the step L⁻¹ ΔJ L⁻ᵀ.
    """
    product = dual @ change
    step = target - dual - (product + product.mT) / 2
    own, whiten = np.linalg.inv([np.linalg.cholesky(dual), factor])
    length = _reach(own @ step @ own.mT, _DUAL_SHARE)
    return whiten.mT @ (dual + length[:, None, None] * step) @ whiten
