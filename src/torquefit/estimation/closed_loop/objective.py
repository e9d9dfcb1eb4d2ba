"""The output error of a simulation, thesis (4.21), with a global search and a local refinement."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.stats import qmc

from torquefit.estimation.differences import jacobians
from torquefit.estimation.levenberg_marquardt import Quadratic, damped_step, levenberg_marquardt
from torquefit.estimation.normal import Normal
from torquefit.estimation.space import Space
from torquefit.numerics.threads import thread_count

Simulate = Callable[[np.ndarray], np.ndarray]
"""From all P parameter values to the signals, (signals, rows, n)."""

_DIFFERENCE = 1e-3
"""Wide enough to see across the kinks of sticking friction."""
_CONVERGED = 2e-4
"""The search ends once a step lowers the errors by less than 0.01%."""
_SAMPLES = 32
"""Points drawn over the whole box, of which the best becomes one of the starts."""
_ROUNDS = ((8, 3), (3, 6), (1, 15))
"""How many starts go on, and for how many steps."""
_MOST_THREADS = 8
"""Each holds the signals of a whole simulation in memory."""


@dataclass(frozen=True)
class OutputError:
    """Σₛ λₛ · mean over joints of log MSEₛ, plus λ₄ · mean (x − x_previous)².

    This is (4.21) with each joint's position, speed and torque error divided by its own level at
    the solution. The weights then need no units, and a wrist counts as much as a base.

    Attributes:
        owner: (P,) the joint whose signals each parameter affects most.
        measured: (signals, rows, n), NaN where a cell is not scored.
        weights: (signals,) λ₁ to λ₃.
        resolution: (signals, n) errors below this count as equal.
        tie: λ₄, one number or (V,). The previous values are the `space`'s.
        separately: Take a parameter to affect its own joint alone. One simulation then gives a
            column of the Jacobian for every joint, and each joint judges its own step.
    """

    simulate: Simulate
    space: Space
    owner: np.ndarray
    measured: np.ndarray
    weights: np.ndarray
    resolution: np.ndarray
    tie: float | np.ndarray
    separately: bool = False

    @cached_property
    def start(self) -> np.ndarray:
        """(V,) x at the space's values."""
        return self.space.encode(self.space.values)

    @property
    def joint(self) -> np.ndarray:
        """(V,) the `owner` of each coordinate."""
        return self.owner[self.space.searched]

    def residual(self, x: np.ndarray) -> np.ndarray:
        """Simulated less measured, 0 where not scored. A run that diverges gives huge values."""
        error = np.nan_to_num(self.simulate(self.space.decode(x)), nan=1e30).clip(-1e30, 1e30)
        return np.where(np.isnan(self.measured), 0.0, error - self.measured)

    def costs(self, x: np.ndarray, residual: np.ndarray | None = None) -> np.ndarray:
        """(n,) each joint's share of the objective."""
        variance = self._variance(self.residual(x) if residual is None else residual)
        joints = variance.shape[1]
        moved = np.bincount(self.joint, self.tie * (x - self.start) ** 2, joints)
        return self.weights @ np.log(variance) / joints + moved / len(x)

    def search(
        self,
        rng: np.random.Generator,
        plausible: Callable[[np.ndarray], np.ndarray],
        report: Callable[[float], None],
    ) -> np.ndarray:
        """Refine many starts a little, and ever fewer of them further.

        A stiff drive makes joints nearly independent. One simulation therefore tries a candidate
        for every joint, and each joint's best candidates are combined. `plausible` takes P drawn
        values to some that do not make the loop unstable, which would spoil the other joints' turn.
        """
        space, start, (lower, upper) = self.space, self.start, self.space.box
        lower = np.where(np.isfinite(lower), lower, np.minimum(start, upper) - 0.5)
        upper = np.where(np.isfinite(upper), upper, np.maximum(start, lower) + 0.5)

        def drawn(count: int, varied: np.ndarray) -> np.ndarray:
            shares = qmc.LatinHypercube(len(start), seed=rng).random(count)
            points = np.where(varied, lower + (upper - lower) * shares, start)
            return np.array([space.encode(plausible(space.decode(x))) for x in points])

        # Local minima lie along the gains and the shapes, so some starts differ in those alone.
        bends = ((space.floor == 0) | space.parameters.having("integral_gain"))[space.searched]
        anywhere = self._ranked(drawn(_SAMPLES, np.ones(len(start), bool)))[:1]
        points = np.unique([start, *anywhere, *drawn(_ROUNDS[0][0] - 2, bends)], axis=0)
        done, total = 0, sum(count * steps for count, steps in _ROUNDS)
        for count, steps in _ROUNDS:
            refined = []
            for x in points[:count]:
                report(done / total)
                refined.append(self.refine(x, steps, separately=True))
                done += steps
            points = self._ranked(np.array(refined))
        return min([start, points[0]], key=lambda x: self.costs(x).sum())

    def refine(
        self,
        x: np.ndarray,
        steps: int,
        *,
        separately: bool = False,
        report: Callable[[float], None] = lambda _: None,
    ) -> np.ndarray:
        """Levenberg-Marquardt within the bounds."""
        return levenberg_marquardt(
            replace(self, separately=separately),
            x,
            steps,
            tolerance=_CONVERGED * self.weights.sum(),
            groups=self.joint if separately else None,
            progress=report,
        ).x

    def linearise(self, x: np.ndarray, residual: np.ndarray) -> Quadratic:
        """The Gauss-Newton model at `x`."""
        weights = self.weights[:, None] / (self._variance(residual) * self._counts())
        errors, one_fold = self.outputs(residual), np.zeros(residual.shape[1], int)
        normal = Normal.of(x, self.jacobians(x, residual), errors, one_fold)
        gram, slope = normal.system(weights[self.weights > 0].ravel() / residual.shape[2])
        tie, (lower, upper) = self.tie / len(x), self.space.box
        gram, slope = gram + np.eye(len(x)) * tie, slope + (x - self.start) * tie
        group = self.joint if self.separately else 0
        return Quadratic(
            lambda damping: damped_step(gram, slope, damping[group], lower - x, upper - x),
            self.costs if self.separately else lambda *point: self.costs(*point).sum(),
        )

    def outputs(self, signals: np.ndarray) -> np.ndarray:
        """(rows, k) from (signals, rows, n): those that have a weight, side by side."""
        return np.hstack(list(signals[self.weights > 0]))

    def jacobians(
        self, x: np.ndarray, residual: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Of the `outputs`."""
        reach = (self.joint[:, None] == np.arange(residual.shape[2])) | (not self.separately)
        # A body loads every joint before it, and would spoil their columns in a shared run.
        bodies = self.space.parameters.having("inertia", "payload")[self.space.searched, None]
        step = np.where(x + _DIFFERENCE > self.space.box[1], -_DIFFERENCE, _DIFFERENCE)

        def changes(steps: np.ndarray) -> list[np.ndarray]:
            return _each(lambda each: self.outputs(self.residual(x + each) - residual), steps)

        found = jacobians(changes, step, np.tile(reach | bodies, np.count_nonzero(self.weights)))
        for output, (own, jacobian) in enumerate(found):
            kept = reach[own, output % residual.shape[2]]
            yield own[kept], jacobian[:, kept]

    def _variance(self, residual: np.ndarray) -> np.ndarray:
        return np.sum(residual**2, axis=1) / self._counts() + self.resolution**2

    def _counts(self) -> np.ndarray:
        return np.maximum(np.isfinite(self.measured).sum(axis=1), 1)

    def _ranked(self, points: np.ndarray) -> np.ndarray:
        """`points` with each joint's parameters sorted by that joint's cost."""
        order = np.argsort(_each(self.costs, points), axis=0)
        return np.take_along_axis(points, order[:, self.joint], axis=0)


def _each(function: Callable[..., np.ndarray], items: Iterable[object]) -> list[np.ndarray]:
    """Compiled simulations release the interpreter's lock, so threads run them side by side."""
    with ThreadPoolExecutor(min(thread_count(), _MOST_THREADS)) as pool:
        return list(pool.map(function, items))
