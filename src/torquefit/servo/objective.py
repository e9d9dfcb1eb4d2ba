"""The error of a free run, as a problem for Levenberg-Marquardt."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from torquefit.estimation.free_runs import MEMORY
from torquefit.estimation.levenberg_marquardt import Quadratic, damped_step, levenberg_marquardt
from torquefit.models.servo import KEYS
from torquefit.numerics.arrays import Array, Bool, Float, JointRows, JointVector
from torquefit.servo.replay import Replay
from torquefit.servo.space import Space
from torquefit.servo.steps import Steps, moves

_DIFFERENCE = 0.02
"""Of a coordinate: wide enough to see across the kinks of sticking friction."""
_ROUNDED, _FAR = 0.7, 4.0
"""In mean errors: the loss is quadratic below the first, and flattens beyond the second."""
_FINEST, _LOST = 2e-5, 10.0
"""In rad: no smaller error means anything, and a run that diverges is this far off."""
_TOLERANCE = 1e-3
"""The search ends once a step lowers the errors by a smaller share than this."""
_BATCH_BYTES = 2**27
_LINKS = [KEYS.index("zero"), KEYS.index("mass")]


@dataclass(frozen=True)
class Data:
    """Runs to simulate, and what was measured at their picked rows; NaN where it is not scored."""

    replay: Replay
    steps: Steps
    measured: JointRows

    @cached_property
    def scored(self) -> Bool[Array, "rows n"]:
        """The cells that count."""
        return ~np.isnan(self.measured)

    @cached_property
    def counts(self) -> np.ndarray:
        """(n,) how many they are."""
        return np.maximum(self.scored.sum(axis=0), 1)

    @cached_property
    def excited(self) -> Bool[Array, " n"]:
        """The joints whose command moves."""
        return moves(self.steps.runs) | ~moves(self.steps.runs).any()

    @cached_property
    def independent(self) -> float:
        """How many independent errors each joint has."""
        return max(float(self.steps.rows.dt.sum() * self.scored.mean()) / MEMORY, 4.0)

    def errors(self, candidates: Float[Array, "runs keys n"]) -> Iterator[np.ndarray]:
        """For each candidate, simulated less measured, (rows, n); zero where it is not scored."""
        size = 4 * max(1, _BATCH_BYTES // (32 * len(self.steps.rows.dt) * len(self.counts)))
        for first in range(0, len(candidates), size):
            for positions in self.replay.positions(candidates[first : first + size], self.steps):
                yield self.misfit(positions[self.steps.index])

    def misfit(self, positions: JointRows) -> JointRows:
        """`positions` at the picked rows, less the measured ones."""
        error = np.where(self.scored, positions - self.measured, 0.0)
        return np.fmax(np.fmin(error, _LOST, out=error), -_LOST, out=error)

    def error(self, values: Float[Array, "keys n"]) -> JointRows:
        """`errors` of one candidate."""
        return next(self.errors(values[None]))

    def level(self, error: JointRows) -> JointVector:
        """Each joint's mean error."""
        return np.abs(error).sum(axis=0) / self.counts + _FINEST

    def typical(self, error: JointRows, usual: JointRows) -> JointVector:
        """Each joint's mean error, without much of what is far above the mean of `usual`."""
        far = _FAR * self.level(usual)
        return self.level(far * np.log1p(np.abs(error) / far))

    def loss(self, error: JointRows, level: JointVector) -> JointVector:
        """Each joint's mean of ρ(error / level), which is about the error's size.

        ρ(s) = c ln(1 + √(s² + δ²) / c) flattens for large errors, so that a stretch in which the
        robot touches something has little pull.
        """
        loss = np.log1p(np.sqrt((error / level) ** 2 + _ROUNDED**2) / _FAR)
        return _FAR * (loss.sum(axis=0) - len(error) * np.log1p(_ROUNDED / _FAR)) / self.counts


@dataclass(frozen=True)
class FreeRun:
    """The negative log posterior of the coordinates of `space`.

    Attributes:
        coupled: (n, n) the joints that each one's servo is taken to affect. Coordinates that affect
            different joints share a simulation for their columns of the Jacobian.
        linked: Likewise for a link's mass and zero.
        simulator: Stands in for the replay where the errors themselves are needed. The replay then
            only gives their derivatives.
    """

    data: Data
    space: Space
    coupled: Bool[Array, "n n"]
    linked: Bool[Array, "n n"]
    simulator: Callable[[np.ndarray], np.ndarray] | None = None

    def solved(self, iterations: int) -> tuple["FreeRun", JointRows]:
        """The problem at its minimum, or after so many iterations, and the errors there."""
        weight = self.data.independent * len(self.coupled)
        found = levenberg_marquardt(
            self,
            self.space.start,
            iterations,
            tolerance=_TOLERANCE * weight / 2,
            damping=0.1,
            tries=4,
        )
        space = replace(self.space, values=self.space.decode(found.x))
        return replace(self, space=space), found.residual

    def residual(self, x: Float[Array, " v"]) -> JointRows:
        """The errors at `x`."""
        return (self.simulator or self.data.error)(self.space.decode(x))

    def linearise(self, x: Float[Array, " v"], residual: JointRows) -> Quadratic:
        """The reweighted Gauss-Newton model, with each joint's errors in units of their mean."""
        data, (centre, precision), (lower, upper) = self.data, self.space.prior, self.space.box
        level = data.level(residual)
        grams, gradients = self.normal(x, residual, np.array([0, len(residual)]))
        gram, gradient = grams[0] + precision, gradients[0] + precision @ (x - centre)

        def cost(x: np.ndarray, error: np.ndarray) -> float:
            misfit = data.independent * data.loss(error, level).sum()
            return misfit + (x - centre) @ precision @ (x - centre) / 2

        return Quadratic(lambda d: damped_step(gram, gradient, d, lower - x, upper - x), cost)

    def normal(
        self, x: Float[Array, " v"], residual: JointRows, edges: np.ndarray
    ) -> tuple[Float[Array, "blocks v v"], Float[Array, "blocks v"]]:
        """The loss's curvature and gradient, for the rows between each pair of `edges`."""
        data, space, level = self.data, self.space, self.data.level(residual)
        reach, run = self._runs
        step = np.where(x + _DIFFERENCE > space.box[1], -_DIFFERENCE, _DIFFERENCE)
        moved = np.array([space.decode(x + step * (run == k)) for k in range(run.max() + 1)])
        base = data.error(space.decode(x)) if self.simulator else residual
        changes = np.empty((len(level), len(moved), len(base)), np.float32)
        for k, error in enumerate(data.errors(moved)):
            changes[:, k] = (error - base).T
        size = np.sqrt((residual / level) ** 2 + _ROUNDED**2)
        root = np.sqrt(data.independent / (data.counts * size * (1 + size / _FAR))) / level
        # Reweighting overstates the curvature, most where the loss is straight.
        curvature = _curvature_share(size, data.scored)
        grams, gradients = (
            np.zeros((len(edges) - 1, len(x), len(x))),
            np.zeros((len(edges) - 1, len(x))),
        )
        for joint, own in enumerate(map(np.flatnonzero, reach.T)):
            jacobian = changes[joint, run[own]] * (root[:, joint] / step[own, None])
            weighted = root[:, joint] * residual[:, joint]
            for block, rows in enumerate(map(slice, edges[:-1], edges[1:])):
                part = jacobian[:, rows]
                grams[block][np.ix_(own, own)] += curvature[joint] * part @ part.T
                gradients[block, own] += part @ weighted[rows]
        return grams, gradients

    @cached_property
    def _runs(self) -> tuple[np.ndarray, np.ndarray]:
        """The joints that each coordinate affects, (V, n), and the simulation that tries it."""
        members = self.space.members
        reach = (
            members.sum(axis=1) @ self.coupled + members[:, _LINKS].sum(axis=1) @ self.linked > 0
        )
        run, taken = np.zeros(len(reach), int), np.zeros_like(reach)
        for index, joints in enumerate(reach):
            run[index] = np.argmin((taken & joints).any(axis=1))
            taken[run[index]] |= joints
        return reach, run


def _curvature_share(size: JointRows, scored: np.ndarray) -> JointVector:
    """The mean of ρ″(s) over that of the weights ρ′(s) / s, for `size` = √(s² + δ²)."""
    weight = scored / (size * (1 + size / _FAR))
    bend = 1 - (1 - (_ROUNDED / size) ** 2) * (_FAR + 2 * size) / (_FAR + size)
    return ((weight * bend).sum(axis=0) / (weight.sum(axis=0) + _FINEST)).clip(0.3, 1.0)
