"""A problem's usable rows as plain arrays, and what the presets share in using them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from torquefit.errors import InputError
from torquefit.identify.problem import Problem
from torquefit.logs.motion import Motion
from torquefit.models.physical import PhysicalModel
from torquefit.models.structured.scales import Scales
from torquefit.numerics import native

_WINDOW = 6


@dataclass(frozen=True)
class Rows:
    """The usable rows of all runs, joined: `motion` and `tau` (rows, n), and `fold` (rows,).

    Attributes:
        inertia: (n,) a rough diagonal of M, and `viscous` and `coulomb` a rough friction, from
            each joint's own signals. Learned terms start from them.
    """

    problem: Problem
    motion: Motion
    tau: np.ndarray
    fold: np.ndarray
    scales: Scales
    inertia: np.ndarray
    viscous: np.ndarray
    coulomb: np.ndarray

    @classmethod
    def of(cls, problem: Problem, periodic: bool = True) -> "Rows":
        """Neither the scales nor the rough values read an acceleration."""
        runs = problem.runs
        motion = jax.tree.map(lambda *fields: problem.stack(fields), *(r.motion for r in runs))
        tau, fold = problem.stack([r.tau for r in runs]), problem.stack([r.fold for r in runs])
        robot = problem.robot
        turning = [not robot or robot.joints[j].kind != "prismatic" for j in problem.joints]
        q, qd, change, mean_tau = _window_means(problem)
        scales = Scales.of(motion.q, motion.qd, change, tau, np.array(turning) & periodic)
        return cls(problem, motion, tau, fold, scales, *_rough(scales, q, qd, change, mean_tau))

    @property
    def held(self) -> np.ndarray:
        """(rows,) whether each row is in the fold on which the families are compared."""
        return self.fold == self.problem.check_fold

    def scan(self, body: Callable[[Any, Motion, Any], tuple[Any, Any]], state: Any) -> Any:
        """The outputs of `body(state, motion, dt) -> (state, outputs)`, run through every log."""
        run_log = native.scan_rows(lambda _, state, row: body(state, *row))
        outputs = [run_log(None, state, (run.motion, run.dt))[1] for run in self.problem.runs]
        return jax.tree.map(lambda *columns: self.problem.stack(columns), *outputs)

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
        fitted = self.problem.physical
        assert fitted.model.physical is not None
        return fitted.model.physical, self.problem.stack(fitted.out_of_fold)


def evenly(indices: np.ndarray, count: int) -> np.ndarray:
    """At most `count` of `indices`, evenly spaced."""
    return indices[np.linspace(0, len(indices) - 1, min(count, len(indices))).round().astype(int)]


def require(name: str, value: float, lowest: float, highest: float) -> None:
    """Refuse an option outside its range."""
    if not lowest <= value <= highest:
        raise InputError(f"{name} is {value}. Give a value from {lowest} to {highest}.")


def _window_means(problem: Problem) -> list[np.ndarray]:
    """Over short stretches: the mean q and q̇, the change of q̇ per second, and the mean τ."""
    means: list[list[np.ndarray]] = [[], [], [], []]
    for run in problem.runs:
        index = np.arange(len(run.time) // _WINDOW * _WINDOW).reshape(-1, _WINDOW)
        index = index[run.use[index].all(axis=1)]
        q, qd, time = run.motion.q[index], run.motion.qd[index], run.time[index]
        change = (qd[:, -1] - qd[:, 0]) / (time[:, -1:] - time[:, :1])
        values = (q.mean(axis=1), qd.mean(axis=1), change, run.tau[index].mean(axis=1))
        for column, value in zip(means, values, strict=True):
            column.append(value)
    if sum(map(len, means[0])) < 5:
        raise InputError("The logs have too few usable rows for this model. Record for longer.")
    return [np.concatenate(column) for column in means]


def _rough(scales: Scales, q: Any, qd: Any, change: Any, tau: Any) -> np.ndarray:
    """(3, n): each joint's inertia, viscous and Coulomb friction, all positive."""
    own = np.stack([change / scales.acceleration, qd / scales.speed, np.sign(qd)])
    pose = np.column_stack([np.sin(q), np.cos(q), np.ones(len(q))])
    shares = [
        np.linalg.lstsq(np.column_stack([own[..., j].T, pose]), column, rcond=1e-3)[0][:3]
        for j, column in enumerate((tau / scales.torque).T)
    ]
    units = scales.torque / np.stack([scales.acceleration, scales.speed, np.ones(len(shares))])
    return np.clip(np.transpose(shares), 0.03, 1.0) * units
