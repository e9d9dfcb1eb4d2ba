"""All training logs as one table, in folds that a network cannot pass by memorising."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np
from scipy.cluster.vq import kmeans, vq
from scipy.spatial import KDTree

from torquefit.identify.problem import Problem
from torquefit.logs.motion import Motion
from torquefit.models.hybrid.guarded import settle
from torquefit.numerics import native

SAME_MOTION = 0.1
"""Rows this close, in standard deviations per coordinate, are one motion driven twice."""
REPEATED_SHARE = 0.25
_SAMPLE = 4000

REGROUPED = (
    "The logs repeat their motion from fold to fold, which would flatter a network. "
    "It was checked on held-out parts of the motion instead."
)

_settle = native.scan_rows(lambda _, settled, row: (settle(settled, *row),) * 2)


@dataclass(frozen=True)
class Rows:
    """The runs of a problem, joined. Fields are as in `Run`.

    Attributes:
        starts: The first row of each run.
        regrouped: `fold` groups rows by their motion, not as the problem does.
    """

    motion: Motion
    dt: np.ndarray
    tau: np.ndarray
    use: np.ndarray
    fold: np.ndarray
    starts: np.ndarray
    regrouped: bool

    @classmethod
    def of(cls, problem: Problem) -> "Rows":
        """Join the runs, and regroup their folds if one motion occurs in several."""
        fields = [(run.motion, run.dt, run.tau, run.use, run.fold) for run in problem.runs]
        motion, dt, tau, use, fold = joined(fields)
        starts = np.cumsum([0, *(len(run.dt) for run in problem.runs[:-1])])
        grouped = _folds_by_motion(motion, use, fold, np.random.default_rng(problem.seed))
        regrouped = grouped is not None
        return cls(motion, dt, tau, use, grouped if regrouped else fold, starts, regrouped)

    @property
    def folds(self) -> list[int]:
        """The folds that have rows."""
        return np.unique(self.fold[self.use]).tolist()

    @cached_property
    def settled(self) -> np.ndarray:
        """(rows, n) from 0 at the start of a run to 1 once the joint has moved."""
        return self.scan(_settle, None, np.zeros(self.tau.shape[1]), (self.motion.qd, self.dt))

    def inside(self, fold: int) -> np.ndarray:
        """The indices of a fold's usable rows."""
        return np.flatnonzero(self.use & (self.fold == fold))

    def outside(self, fold: int | None) -> np.ndarray:
        """The indices of all other usable rows; of all of them for None."""
        return np.flatnonzero(self.use if fold is None else self.use & (self.fold != fold))

    def split(self, values: np.ndarray) -> list[np.ndarray]:
        """One array per run."""
        return np.split(values, self.starts[1:])

    def scan(self, runner: Callable[..., Any], shared: Any, start: Any, columns: Any) -> Any:
        """The outputs of a `native.scan_rows` runner that begins every run at `start`."""
        parts = self.split(np.arange(len(self.dt)))
        return joined([runner(shared, start, take(columns, part))[1] for part in parts])


def joined(trees: Any) -> Any:
    """Pytrees of rows, one after the other."""
    return jax.tree.map(lambda *parts: np.concatenate(parts), *trees)


def take(tree: Any, index: Any) -> Any:
    """Those rows of every array."""
    return jax.tree.map(lambda column: column[index], tree)


def prototypes(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` k-means centres, (count, D). Starting far apart, they serve rare points too."""
    points = points[rng.permutation(len(points))[:_SAMPLE]]
    chosen, gap = [0], np.full(len(points), np.inf)
    for _ in range(count - 1):
        gap = np.minimum(gap, np.square(points - points[chosen[-1]]).sum(axis=1))
        chosen.append(int(gap.argmax()))
    return np.resize(kmeans(points, points[chosen], thresh=1e-2)[0], (count, points.shape[1]))


def _folds_by_motion(
    motion: Motion, use: np.ndarray, fold: np.ndarray, rng: np.random.Generator
) -> np.ndarray | None:
    """Folds that keep every repeat of a motion together; None if `fold` does so already.

    Rows at rest keep their fold: a robot is expected to rest in the same place again.
    """
    speed = np.linalg.norm(motion.qd, axis=1)
    moving = np.flatnonzero(use & (speed > 0.2 * np.sqrt(np.mean(speed[use] ** 2))))
    folds = np.unique(fold[moving])
    if len(folds) < 2 or len(moving) < 20 * len(folds):
        return None
    parts = (motion.q[moving], motion.qd[moving])
    points = np.hstack(
        [x / np.maximum(x.std(axis=0), 0.1 * x.std(axis=0).max() + 1e-9) for x in parts]
    )
    radius, asked = SAME_MOTION * np.sqrt(points.shape[1]), rng.permutation(len(moving))[:500]
    repeats = 0
    for each in folds:
        here = fold[moving] == each
        nearest = KDTree(points[~here]).query(
            points[asked[here[asked]]], distance_upper_bound=radius
        )
        repeats += np.isfinite(nearest[0]).sum()
    if repeats < REPEATED_SHARE * len(asked):
        return None
    grouped = fold.copy()
    grouped[moving] = folds[vq(points, prototypes(points, 2 * len(folds), rng))[0] % len(folds)]
    return grouped
