"""The search for a motion: a genetic algorithm whose children L-BFGS refines (thesis, 4.2.2)."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize

from torquefit.excitation.envelope import Envelope
from torquefit.motion.fourier import FourierMotion, RestBasis
from torquefit.progress import Progress

Criterion = Callable[[np.ndarray], tuple[float, np.ndarray]]
"""From q to q⃛ over one period, (4, rows, n), to a logarithmic cost and its gradient."""

POINTS_PER_WAVE = 24
"""Of the highest harmonic; a peak between two points is then missed by less than 1%."""
_POPULATION, _PARENTS, _GENERATIONS = 24, 4, 2
_COARSE = ((30.0, 30),)
_FINE = ((30.0, 100), (300.0, 80), (3e3, 80), (3e4, 60))
_FEASIBLE = ((1e3, 40),)
"""Stages of refinement: the weight of the penalty, and the number of evaluations."""


class MotionSearch:
    """Works on coefficients, (basis.size, n), of motions from `start`."""

    def __init__(self, envelope: Envelope, basis: RestBasis, start: np.ndarray) -> None:
        self._envelope, self._basis, self._start = envelope, basis, start
        points = POINTS_PER_WAVE * basis.harmonics
        waves = basis.at(np.arange(points) * basis.period / points)[:4]
        self._waves = waves.reshape(-1, basis.size)
        # In these coordinates each direction uses up the limits alike, which L-BFGS needs.
        gram = np.einsum("dab,dn->nab", waves.swapaxes(1, 2) @ waves / points, envelope.size**-2.0)
        self._from_scaled = np.linalg.inv(np.linalg.cholesky(gram)).swapaxes(1, 2)

    def motion(self, coefficients: np.ndarray) -> FourierMotion:
        """The motion that `coefficients` stand for."""
        return FourierMotion(self._envelope.joints, self._basis, self._start, coefficients)

    def jets(self, coefficients: np.ndarray) -> np.ndarray:
        """q to q⃛ at the search's points, (4, rows, n)."""
        jets = (self._waves @ coefficients).reshape(4, -1, len(self._start))
        jets[0] += self._start
        return jets

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """Random A and B of (6.1), with each joint scaled up to its first kinematic limit."""
        return self._filled(rng.normal(size=(self._basis.size, len(self._start))))

    def settle(self, coefficients: np.ndarray, criterion: Criterion | None = None) -> np.ndarray:
        """A nearby motion within the envelope. Without a criterion this is the thesis's (6.2)."""
        return self._refine(coefficients, criterion, _FINE[-2:] if criterion else _FEASIBLE)[1]

    def best(
        self, criterion: Criterion, rng: np.random.Generator, progress: Progress
    ) -> np.ndarray:
        """Breed roughly refined motions, joint by joint, and refine the best one fully."""
        evaluations = _GENERATIONS * _PARENTS * _COARSE[0][1] + sum(count for _, count in _FINE)
        done = 0

        def counted(jets: np.ndarray) -> tuple[float, np.ndarray]:
            nonlocal done
            done += 1
            progress("Designing the motion", min(done / evaluations, 1.0))
            return criterion(jets)

        def cost(coefficients: np.ndarray) -> float:
            return self._cost(coefficients, criterion, _COARSE[0][0])[0]

        parents: list[tuple[float, np.ndarray]] = []
        for _ in range(_GENERATIONS):
            children = [self._child([c for _, c in parents], rng) for _ in range(_POPULATION)]
            fittest = sorted(children, key=cost)[:_PARENTS]
            parents += [self._refine(child, counted, _COARSE) for child in fittest]
            parents = sorted(parents, key=lambda pair: pair[0])[:_PARENTS]
        return self._refine(parents[0][1], counted, _FINE)[1]

    def _child(self, parents: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
        mutant = self._filled(self._unscaled(rng.normal(size=self._from_scaled.shape[:2])))
        if not parents:
            return mutant
        joints = np.arange(len(self._start))
        crossed = np.array(parents)[rng.integers(len(parents), size=len(joints)), :, joints].T
        return crossed + 0.1 * mutant

    def _filled(self, coefficients: np.ndarray) -> np.ndarray:
        return coefficients * self._envelope.headroom(self.jets(coefficients))

    def _unscaled(self, scaled: np.ndarray) -> np.ndarray:
        return (
            np.einsum("nab,nb->an", self._from_scaled, scaled.reshape(len(self._start), -1))
            * self._envelope.free
        )

    def _cost(
        self, coefficients: np.ndarray, criterion: Criterion | None, weight: float
    ) -> tuple[float, np.ndarray]:
        jets = self.jets(coefficients)
        penalty, slope = self._envelope.penalty(jets)
        cost, slope = weight * penalty, weight * slope
        if criterion:
            # A mean over the motion needs fewer points than a peak does.
            value, gradient = criterion(jets[:, ::2])
            cost += value
            slope[:, ::2] += gradient
        return cost, self._waves.T @ slope.reshape(-1, len(self._start))

    def _refine(
        self,
        coefficients: np.ndarray,
        criterion: Criterion | None,
        stages: tuple[tuple[float, int], ...],
    ) -> tuple[float, np.ndarray]:
        # L-BFGS begins with a step of length 1; this makes that a tenth of the limits.
        unit = 0.1

        def objective(scaled: np.ndarray, weight: float) -> tuple[float, np.ndarray]:
            cost, slope = self._cost(self._unscaled(unit * scaled), criterion, weight)
            return cost, unit * np.einsum(
                "nab,an->nb", self._from_scaled, slope * self._envelope.free
            ).ravel()

        scaled = np.linalg.solve(self._from_scaled, coefficients.T[..., None]).ravel() / unit
        for weight, count in stages:
            options = {"maxfun": count, "maxcor": 20, "ftol": 1e-10, "gtol": 1e-8}
            result = minimize(objective, scaled, (weight,), "L-BFGS-B", jac=True, options=options)
            scaled = result.x
        return float(result.fun), self._unscaled(unit * scaled)
