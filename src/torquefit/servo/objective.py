"""The error of a free run, as the residual of a least-squares problem."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

import numpy as np

from torquefit.estimation.differences import jacobians
from torquefit.estimation.levenberg_marquardt import Quadratic, damped_step, levenberg_marquardt
from torquefit.estimation.misfit import redundancy
from torquefit.estimation.normal import Normal
from torquefit.estimation.space import Space
from torquefit.numerics.arrays import Array, Bool, Float, JointRows
from torquefit.servo.replay import Replay
from torquefit.servo.space import OF_LINKS, Parts
from torquefit.servo.steps import Steps, held, moves

Errors = Float[Array, "rows k"]
"""Simulated less measured: of the n positions, and then of the n torques if they are used."""

DIFFERENCE = 0.02
"""Of a coordinate: wide enough to see across the kinks of sticking friction."""
_FINEST, _LOST = 2e-5, 1e4
"""In rad or Nm: no smaller error means anything, and a run that diverges is this far off."""
_TOLERANCE = 1e-3
"""The search ends once a step lowers the errors by a smaller share than this, and gains less
than 1 in log-likelihood."""
_DAMPINGS = (1e-3, 0.03, 0.3, 2.0, 10.0, 50.0, 400.0, 1e9)
_BATCH_BYTES = 2**27


@dataclass(frozen=True)
class Data:
    """Runs to simulate, and what was measured at their picked rows; NaN where it is not scored.

    `logs` names all that the space knows, of which the runs may be a sample. If `is_corrected`,
    the measurements hold the error of the simulation's step, which so cancels.
    """

    replay: Replay
    steps: Steps
    measured: Errors
    logs: Sequence[str]
    is_corrected: bool = False

    @property
    def joints(self) -> int:
        """n."""
        return len(self.replay.model.joints)

    @cached_property
    def scored(self) -> Bool[Array, "rows k"]:
        """The cells that count."""
        return ~np.isnan(self.measured)

    @cached_property
    def counts(self) -> np.ndarray:
        """(k,) how many they are."""
        return np.maximum(self.scored.sum(axis=0), 1)

    @cached_property
    def joint_of(self) -> np.ndarray:
        """(k,) the joint of each output."""
        return np.arange(self.measured.shape[1]) % self.joints

    @cached_property
    def log_of(self) -> np.ndarray:
        """(rows,) the log of each row."""
        runs = self.steps.runs
        return np.repeat(self._log_of_run, [*map(len, runs)])[self.steps.picked]

    @cached_property
    def time(self) -> np.ndarray:
        """(rows,) in s, on one clock for all runs."""
        return np.cumsum(self.steps.rows.dt)[self.steps.index]

    @cached_property
    def excited(self) -> Bool[Array, " n"]:
        """The joints whose command moves."""
        return moves(self.steps.runs) | ~moves(self.steps.runs).any()

    def parts(self, values: np.ndarray) -> Parts:
        """`Parts.of` for these joints and logs."""
        return Parts.of(values, self.joints, len(self.logs))

    def signals(self, candidates: Float[Array, "runs p"]) -> Iterator[tuple[JointRows, JointRows]]:
        """For each candidate, the positions and the torques at the start of each step."""
        size = 8 * max(1, _BATCH_BYTES // (128 * len(self.steps.rows.dt) * self.joints))
        for _, group in groupby(map(self.parts, candidates), lambda parts: parts.logs.tobytes()):
            models, _, logs = zip(*group, strict=True)
            for first in range(0, len(models), size):
                batch = np.array(models[first : first + size])
                own = logs[0].T[self._log_of_run]
                yield from zip(*self.replay.signals(batch, self.steps, own), strict=True)

    def errors(self, candidates: Float[Array, "runs p"]) -> Iterator[Errors]:
        """For each candidate; zero where nothing is scored."""
        index = self.steps.index
        for values, (q, torque) in zip(candidates, self.signals(candidates), strict=True):
            outputs = q[index]
            if self.measured.shape[1] > self.joints:
                # A row stands between two steps, whose torques are each a mean.
                torque = (torque[index] + torque[np.maximum(index - 1, 0)]) / 2
                gain, *rest = self.parts(values).sensor
                added = sum(each * signal for each, signal in zip(rest, self._sensed, strict=True))
                outputs = np.hstack([outputs, (1 + gain) * torque + added])
            yield self.error_of(outputs)

    def error(self, values: Float[Array, " p"]) -> Errors:
        """`errors` of one candidate."""
        return next(self.errors(values[None]))

    def error_of(self, outputs: Errors) -> Errors:
        """`outputs` at the picked rows, less the measured ones."""
        error = np.where(self.scored, outputs - self.measured, 0.0)
        return np.fmax(np.fmin(error, _LOST, out=error), -_LOST, out=error)

    def level(self, error: Errors) -> Float[Array, " k"]:
        """Each output's mean error."""
        return np.abs(error).sum(axis=0) / self.counts + _FINEST

    def variance(self, residual: Errors) -> Float[Array, " k"]:
        """Each output's mean square."""
        return np.square(residual).sum(axis=0) / self.counts + _FINEST**2

    def independent(self, residual: Errors) -> Float[Array, " k"]:
        """How many measurements each output's rows are worth.

        A torque is computed from the position, and so is worth no more.
        """
        count = self.counts / redundancy(residual[self.scored.any(axis=1)])
        return np.minimum(count, count[self.joint_of])

    def positions_only(self) -> "Data":
        """Without the torques."""
        return replace(self, measured=self.measured[:, : self.joints])

    @cached_property
    def _log_of_run(self) -> np.ndarray:
        return np.array([self.logs.index(run.source) for run in self.steps.runs])

    @cached_property
    def _sensed(self) -> list[np.ndarray]:
        """What the coefficients of `SENSOR` after the gain multiply."""
        q, torque = np.hsplit(np.nan_to_num(held(self.measured)), 2)
        speed, rate = (np.gradient(each, self.time, axis=0) for each in (q, torque))
        signals = [np.ones_like(q), -rate, speed, np.gradient(speed, self.time, axis=0)]
        # The leap from one run to the next is no rate.
        ends = np.quantile(np.abs(signals), 0.99, axis=1)
        return [each.clip(-end, end) for each, end in zip(signals, ends, strict=True)]


def compressed(error: Errors, level: Float[Array, " k"]) -> Errors:
    """The residual whose square is the pseudo-Huber loss, 2 level² (√(1 + (error / level)²) − 1).

    Beyond the usual `level` that grows with the error's size and not its square, so that a stretch
    in which the robot touches something has little pull.
    """
    return error * np.sqrt(2 / (1 + np.sqrt(1 + np.square(error / level))))


def slope_of(error: Errors, level: Float[Array, " k"]) -> Errors:
    """The derivative of `compressed`."""
    squares = 1 + np.square(error / level)
    return np.sqrt((1 + np.sqrt(squares)) / (2 * squares))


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
    simulator: Callable[[np.ndarray], Errors] | None = None

    def solved(self, iterations: int) -> tuple["FreeRun", Errors]:
        """The problem at its minimum, or after so many iterations, and the errors there."""
        start = self.space.encode(self.space.values)
        found = levenberg_marquardt(self, start, iterations, tolerance=_TOLERANCE, tries=3)
        return replace(self, space=self.space.at(self.space.decode(found.x))), found.residual

    def residual(self, x: Float[Array, " v"]) -> Errors:
        """The errors at `x`."""
        return (self.simulator or self.data.error)(self.space.decode(x))

    def linearise(self, x: Float[Array, " v"], error: Errors) -> Quadratic:
        """The Gauss-Newton model, in a unit of cost that suits `_TOLERANCE`."""
        data, space, level = self.data, self.space, self.data.level(error)
        residual, (lower, upper) = compressed(error, level), space.box
        count = data.independent(residual)
        unit = min(count.sum(), 1 / _TOLERANCE)
        weights = count / (data.counts * data.variance(residual)) / unit
        mean, precision = space.mean, space.precision(space.values) / unit
        shared = shared_values(space)[space.searched]
        joint = space.parameters.index[space.searched] * ~shared
        normal = Normal.of(x, self.jacobians(x, error), -residual, np.zeros(len(error), int))
        gram, slope = normal.system(weights)
        gram, gradient = gram + precision, precision @ (x - mean) - slope

        def costs(x: np.ndarray, error: Errors) -> Float[Array, " n"]:
            """By joint, with the prior of the shared values at the first."""
            squares = weights * np.square(compressed(error, level)).sum(axis=0)
            prior = np.bincount(joint, (x - mean) * (precision @ (x - mean)), data.joints)
            return (np.bincount(data.joint_of, squares) + prior) / 2

        def damped(damping: float, held: np.ndarray | None = None) -> np.ndarray:
            """The step after the shared values have taken the one in `held`."""
            moved, free = (0 * x, True) if held is None else (held * shared, ~shared)
            room = ((lower - x) * free, (upper - x) * free)
            return moved + damped_step(gram, gradient + gram @ moved, np.array(damping), *room)

        def best_by_joint(held: np.ndarray) -> np.ndarray:
            steps = np.array([damped(each, held) for each in _DAMPINGS])
            found = data.errors(np.array([space.decode(x + step) for step in steps]))
            best = np.argmin([costs(x + s, e) for s, e in zip(steps, found, strict=True)], axis=0)
            return steps[best[joint], np.arange(len(x))]

        def attempts() -> Iterator[np.ndarray]:
            # One joint's kink must not hold up the others, and a batch costs as much as one run.
            if self.simulator is None:
                yield best_by_joint(damped(_DAMPINGS[0]))
                yield best_by_joint(0 * x)
            else:
                yield from map(damped, _DAMPINGS[1:4:2])
            yield damped(_DAMPINGS[5])

        steps = attempts()
        return Quadratic(lambda _: next(steps), lambda *point: costs(*point).sum())

    def jacobians(
        self, x: Float[Array, " v"], error: Errors, step: np.ndarray | float = DIFFERENCE
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Of the `compressed` errors, by output."""
        data, space = self.data, self.space
        base = data.error(space.decode(x)) if self.simulator else error
        slope = slope_of(error, data.level(error))

        def changes(steps: np.ndarray) -> Iterator[Errors]:
            moved = np.array([space.decode(x + each) for each in steps])
            return (slope * (each - base) for each in data.errors(moved))

        reach = np.zeros((len(x), data.joints), bool)
        np.logical_or.at(reach, space.slots[space.free], self.reach()[space.free])
        parts, own = None, space.searched
        if (by_log := of_logs(space)[own]).any():
            logs = space.parameters.index[own, None] == np.arange(len(data.logs))
            parts = logs | ~by_log[:, None], data.log_of
        step = np.where(x + step > space.box[1], -step, step)
        return jacobians(changes, step, reach[:, data.joint_of], parts)

    def reach(self) -> Bool[Array, "p n"]:
        """The joints that each parameter affects."""
        parameters, by_log = self.space.parameters, of_logs(self.space)
        joint = np.where(by_log, 0, parameters.index)
        links = parameters.having(*OF_LINKS)[:, None]
        reach = np.where(links, self.linked[joint], self.coupled[joint]) | by_log[:, None]
        # A term that is off is only looked at, for which its own joint is enough.
        alone = parameters.having("logged_torque") | ((self.space.values == 0) & ~links[:, 0])
        return np.where(
            (alone & ~by_log)[:, None], np.eye(len(self.linked), dtype=bool)[joint], reach
        )


def shared_values(space: Space) -> Bool[Array, " p"]:
    """The parameters that act on all joints alike."""
    return of_logs(space) | space.parameters.having("delay")


def of_logs(space: Space) -> Bool[Array, " p"]:
    """The parameters that belong to a log, and not to a joint."""
    return np.array([entry.group.endswith("_by_log") for entry in space.parameters.entries])
