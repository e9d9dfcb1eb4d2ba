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
_MAX_STEPS = 30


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
        gradient, curvature, _ = self.expansion(values)
        hessian = np.diag(self.spread**-2.0)
        hessian[self.bodies[:, :, None], self.bodies[:, None, :]] += curvature
        return gradient, hessian

    def expansion(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The gradient of `cost`, (P,); the Hessian of each body's term, (K, 10, 10); and
        W E Wᵀ, (K, 10, 16), for the change E of J by each parameter, where W J Wᵀ = 1.
        """
        whiten = np.linalg.inv(np.linalg.cholesky(pseudo_inertia(values[self.bodies] + self.slack)))
        pull = self._inverse_reference - whiten.mT @ whiten
        gradient = (values - self.centre) / self.spread**2
        gradient[self.bodies] += self.strength[:, None] * (pull.reshape(-1, 16) @ TO_PSEUDO.T)
        changes = (whiten[:, None] @ _BASIS @ whiten.mT[:, None]).reshape(-1, 10, 16)
        return gradient, self.strength[:, None, None] * (changes @ changes.mT), changes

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
    The program is then solved with a firmer prior first, as an interior-point method would.
    """
    if not prior.free.any():
        return start
    gram = gram if isinstance(gram, Arrowhead) else Arrowhead.of(gram)
    values, settled = _newton(gram, slope, about, prior, start, patience=2)
    if settled:
        return values
    values, weakest = start, np.min(prior.strength, initial=1.0)
    for floor in np.geomspace(max(100 * weakest, 10.0), weakest, 6):
        firmer = replace(prior, strength=np.maximum(prior.strength, floor))
        values = _newton(gram, slope, about, firmer, values, patience=_MAX_STEPS)[0]
    return values


def _newton(
    gram: Arrowhead,
    slope: np.ndarray,
    about: np.ndarray,
    prior: Prior,
    values: np.ndarray,
    patience: int,
) -> tuple[np.ndarray, bool]:
    """The last iterate, and whether it settled before `patience` steps were cut very short."""
    quadratic, belief = gram.plus_diagonal(prior.spread**-2.0), prior.cost(values)
    elimination, bodies = Elimination(quadratic), np.searchsorted(gram.shared, prior.bodies)
    for _ in range(_MAX_STEPS):
        pull = gram @ (values - about) - slope
        room = (np.where(prior.free, bound - values, 0.0) for bound in (prior.lower, prior.upper))
        try:
            gradient, bending, changes = prior.expansion(values)
            hessian = elimination.matrix = replace(quadratic, corner=quadratic.corner.copy())
            hessian.corner[bodies[:, :, None], bodies[:, None, :]] += bending
            step = bounded_step(hessian, gradient + pull, next(room), next(room), elimination.solve)
            # A body stays consistent until an eigenvalue of its whitened change reaches −1.
            change = (step[prior.bodies][:, None] @ changes).reshape(-1, 4, 4)
            length = min(1.0, -0.7 / np.linalg.eigvalsh(change).min(initial=-0.7))
        except np.linalg.LinAlgError:  # A body has shrunk to nothing, to within rounding.
            return values, True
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
        if length <= 1e-9 or -descent < 1e-3 * np.min(prior.strength, initial=1.0):
            return values, True
        patience -= length < 0.05
        if patience <= 0:
            break
    return values, False
