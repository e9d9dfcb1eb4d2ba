"""A problem's usable rows as plain arrays, which is how the learned families see it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np

from torquefit.codegen import native
from torquefit.errors import InputError
from torquefit.estimation.training import take
from torquefit.identify.physical.fit import physical
from torquefit.identify.problem import Problem
from torquefit.logs.motion import Motion
from torquefit.models.physical import PhysicalModel
from torquefit.models.structured.scales import Scales

_WINDOW = 6
"""The rows over which a change of speed stands in for the acceleration, to average out noise."""
_PIECE = 50_000
"""The rows that are scanned at once, which bounds the memory."""


@dataclass(frozen=True)
class Rows:
    """The usable rows of all runs, joined: `motion` and `tau` (rows, n), `dt` and `fold` (rows,).

    Attributes:
        dt: The time since the previous row; 0 where a log or a usable stretch begins.
        periodic: Whether `scales` gives revolute joints' positions as sines and cosines.
    """

    problem: Problem
    motion: Motion
    dt: np.ndarray
    tau: np.ndarray
    fold: np.ndarray
    periodic: bool

    @classmethod
    def of(cls, problem: Problem, periodic: bool = True) -> "Rows":
        """Join the runs."""
        runs = [(r.motion, r.dt * np.roll(r.use, 1), r.tau, r.fold) for r in problem.runs]
        motion, dt, tau, fold = jax.tree.map(lambda *fields: problem.stack(fields), *runs)
        return cls(problem, motion, dt, tau, fold, periodic)

    @property
    def folds(self) -> list[int]:
        """The folds that have rows."""
        return np.unique(self.fold).tolist()

    @property
    def held(self) -> np.ndarray:
        """(rows,) whether each row is in the fold on which the families are compared."""
        return self.fold == self.problem.check_fold

    def inside(self, fold: int) -> np.ndarray:
        """The indices of a fold's rows."""
        return np.flatnonzero(self.fold == fold)

    def outside(self, fold: int | None) -> np.ndarray:
        """The indices of all other rows; of all rows for None."""
        return np.arange(len(self.fold)) if fold is None else np.flatnonzero(self.fold != fold)

    @cached_property
    def stretch(self) -> np.ndarray:
        """(rows,) a rising number that neighbours in time share while they are in one fold."""
        return np.cumsum((self.dt == 0) | (np.diff(self.fold, prepend=0) != 0))

    @cached_property
    def window_means(self) -> tuple[np.ndarray, ...]:
        """Over short stretches: the mean q and q̇, the change of q̇ per second, and the mean τ."""
        index = np.arange(len(self.dt) // _WINDOW * _WINDOW).reshape(-1, _WINDOW)
        index = index[self.dt[index[:, 1:]].all(axis=1)]
        if len(index) < 5:
            raise InputError("The logs have too few usable rows for this model. Record for longer.")
        q, qd, tau = self.motion.q[index], self.motion.qd[index], self.tau[index]
        change = (qd[:, -1] - qd[:, 0]) / self.dt[index[:, 1:]].sum(axis=1, keepdims=True)
        return q.mean(axis=1), qd.mean(axis=1), change, tau.mean(axis=1)

    @cached_property
    def scales(self) -> Scales:
        """The signals' typical sizes. They read no acceleration."""
        robot = self.problem.robot
        turning = [not robot or robot.joints[j].kind != "prismatic" for j in self.problem.joints]
        periodic = np.array(turning) & self.periodic
        return Scales.of(self.motion.q, self.motion.qd, self.window_means[2], self.tau, periodic)

    def scan(
        self, body: Callable[[Any, Motion, Any], tuple[Any, Any]], start: Any, dtype: Any = float
    ) -> Any:
        """The outputs of `body(state, motion, dt) -> (state, outputs)` at these rows.

        The state begins each log at `start`, and also runs through the rows that are not usable.
        """
        advance, pieces = native.scan_rows(lambda _, state, row: body(state, *row)), []
        for run in self.problem.runs:
            state = start
            for first in range(0, len(run.dt), _PIECE):
                part = slice(first, first + _PIECE)
                state, outputs = advance(None, state, take((run.motion, run.dt), part))
                outputs = take(outputs, run.use[part])
                pieces.append(jax.tree.map(lambda column: column.astype(dtype), outputs))
        return jax.tree.map(lambda *columns: np.concatenate(columns), *pieces)

    def by_run(self, values: np.ndarray) -> list[np.ndarray]:
        """The inverse of `Problem.stack`, with NaN in the rows that are not usable."""
        runs = self.problem.runs
        spread = [np.full(run.tau.shape, np.nan) for run in runs]
        parts = np.split(values, np.cumsum([run.use.sum() for run in runs])[:-1])
        for target, run, part in zip(spread, runs, parts, strict=True):
            target[run.use] = part
        return spread

    def physical(self) -> tuple[PhysicalModel, np.ndarray]:
        """The fitted physical model, and its out-of-fold torque on these rows."""
        fitted = physical(self.problem)
        assert fitted.model.physical is not None
        return fitted.model.physical, self.problem.stack(fitted.out_of_fold)
