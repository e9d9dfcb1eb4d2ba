"""Gauss-Newton on the contact-free residual, with the contacts and the weights found along."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath

import numpy as np

from torquefit.estimation.folds import split
from torquefit.estimation.misfit import Misfit, misfit_of
from torquefit.estimation.normal import Normal
from torquefit.estimation.posterior import Posterior, posterior_of
from torquefit.identify.legged.balance import WINDOW, Balance, WalkEquations, windows
from torquefit.identify.legged.space import LeggedSpace
from torquefit.identify.legged.walks import Walk
from torquefit.mechanics.joints import FREE_VELOCITIES
from torquefit.progress import Progress

BASE_OUTPUTS = tuple(
    f"the trunk's {kind} in {axis}" for kind in ("force", "moment") for axis in "xyz"
)
_PASSES = 6
_OUTLYING = 2.0
"""A window that is off by more than so many times the usual counts less, as a scuffed foot's."""
_FINEST = 1e-4
"""Of the robot's weight. No equation's noise counts as smaller, or it would rule all."""
_SEEN = 1e-3
"""An equation of which the projection keeps less is taken up by unknown forces."""
_STRIDE = 2.0
"""s. What repeats sooner is a gait, and not a path that is walked again."""

Slopes = Callable[[WalkEquations, np.ndarray], Iterator[tuple[slice, np.ndarray]]]


@dataclass(frozen=True)
class Projected:
    """The residual r and its slopes, averaged over each window of all walks.

    Attributes:
        kept: (k,) the mean share of each equation's noise that is in r.
        motion: (windows, 4, n) the joints' positions, speeds, accelerations and torques.
    """

    residual: np.ndarray
    slopes: np.ndarray
    kept: np.ndarray
    fold: np.ndarray
    motion: np.ndarray

    def normal(self, values: np.ndarray, columns: np.ndarray) -> Normal:
        """For the parameters `columns`, about `values`."""
        tables = ((columns, table) for table in self.slopes.swapaxes(0, 1))
        return Normal.of(values, tables, self.residual, self.fold)

    def misfit(self, step: np.ndarray, balance: Balance) -> Misfit:
        """Of the equations themselves, after a `step` of the parameters."""
        left = (self.residual - self.slopes @ step) / np.sqrt(np.maximum(self.kept, _SEEN))
        padded = np.pad(self.motion, ((0, 0), (0, 0), (FREE_VELOCITIES, 0))).swapaxes(0, 1)
        words = ("its position", "its speed", "its acceleration", "its load")
        signals = dict(zip(words, padded, strict=True))
        outputs = (*BASE_OUTPUTS, *balance.model.joints)
        found = misfit_of(
            outputs, left, signals, balance.size, direction=np.sign(padded[1]), step=WINDOW / 2
        )
        size = np.where(self.kept < _SEEN, np.sqrt(balance.variance()), found.size)
        return replace(found, size=np.maximum(size, _FINEST * balance.size))


@dataclass(frozen=True)
class LeggedFit:
    """The values that explain `walks`, and the equations about them."""

    balance: Balance
    walks: Sequence[Walk]
    folds: Sequence[np.ndarray]
    space: LeggedSpace
    values: np.ndarray
    variance: np.ndarray
    normal: Normal
    misfit: Misfit

    def solved(self, without: int | None) -> np.ndarray:
        """The values without one fold, or with all."""
        if without is None:
            return self.values
        return self.space.minimum(self.normal, self.misfit.weights, self.values, without)

    def held_out(self) -> tuple[int, list[Walk], str]:
        """The last fold but one, as logs tend to end at rest: its number, its rows and its name."""
        chosen, walks, words = max(len(self.normal.counts) - 2, 0), [], []
        for walk, fold in zip(self.walks, self.folds, strict=True):
            part = replace(walk, use=walk.use & (fold == chosen))
            if len(middles := windows(part)[1]):
                start, stop = walk.time[middles[[0, -1]]] - walk.time[0]
                span = f"{start:.1f} s to {stop:.1f} s of " * bool((fold != chosen).any())
                gaps = np.diff(walk.time[middles]).max(initial=0) > 5 * WINDOW
                span = "stretches from " * bool(span and gaps) + span
                walks.append(part)
                words.append(span + PurePath(walk.source).name)
        return chosen, walks, " and ".join(words)

    def posterior(self) -> Posterior:
        """The values' errors."""
        return posterior_of(self.space, self.values, self.normal, self.misfit.weights, self.misfit)


def projected(
    balance: Balance,
    walks: Sequence[Walk],
    folds: Sequence[np.ndarray],
    values: np.ndarray,
    variance: np.ndarray,
    slopes: Slopes,
    swinging: bool = True,
) -> Projected:
    """One pass over the walks. Unless feet may be `swinging`, each is taken to bear some force."""
    parts = []
    for walk, fold in zip(walks, folds, strict=True):
        rows, (mean, middle) = balance.rows(values, walk), windows(walk)
        down = np.full(rows.jacobians.shape[:2], not walk.held)
        down = balance.widened(walk, balance.contacts(rows)) if swinging else down
        projection, forces = balance.solved(rows, down, variance, balance.sticking(values, walk))
        table = sum(
            mean[:, part] @ (projection[part] @ each).reshape(len(each), -1)
            for part, each in slopes(rows, forces)
        )
        residual = mean @ np.einsum("rij,rj->ri", projection, rows.imbalance)
        motion = np.stack([walk.q, walk.qd, walk.qdd, rows.torque[:, FREE_VELOCITIES:]], axis=1)
        kept = mean @ projection.diagonal(0, 1, 2)
        parts.append(
            (residual, np.reshape(table, (*kept.shape, -1)), kept, fold[middle], motion[middle])
        )
    residual, table, kept, fold, motion = map(np.concatenate, zip(*parts, strict=True))
    size = np.sqrt(np.sum(residual**2 / variance, axis=1) / np.maximum(kept.sum(axis=1), _SEEN))
    weight = np.minimum(1, _OUTLYING * np.median(size) / np.maximum(size, 1e-300))[:, None] ** 0.5
    return Projected(residual * weight, table * weight[..., None], kept.mean(axis=0), fold, motion)


def fit_walks(
    balance: Balance, walks: Sequence[Walk], space: LeggedSpace, progress: Progress
) -> LeggedFit:
    """The first pass needs no contacts, and gives a model that is good enough to find them.

    Once the values have settled, one pass each decides on the friction's memory, on how closely
    the bodies keep to their description, and on how closely like drives keep to each other.
    """
    times, paths, counted = zip(*((walk.time, walk.q, walk.use) for walk in walks), strict=True)
    folds = split(times, paths, counted, shortest_period=walks[0].rows_in(_STRIDE)).folds
    values, variance = space.start, balance.variance()
    memory, whole = space.free & balance.parameters.having("memory") & (values == 0), space
    space = space.without(memory)
    sensors = balance.sensors[space.free[balance.sensors]]
    columns = np.concatenate([balance.linear, sensors])
    for count in range(_PASSES):
        progress("Fitting", count / _PASSES)

        def slopes(rows: WalkEquations, forces: np.ndarray, at: np.ndarray = values) -> Iterator:
            return balance.slopes(at, rows, forces, sensors)

        found = projected(balance, walks, folds, values, variance, slopes, swinging=count > 0)
        normal, about = found.normal(values, columns), values
        for again in (False, True):
            weights = found.misfit((values - about)[columns], balance).weights
            if again and count == 2 and memory.any():
                space = whole if whole.evidence(memory, normal, weights) > 0 else space
            if again and count == 3:
                space = space.cross_validated(normal, weights, values)
            if again and count == 4:
                space = space.pooled(normal, weights, values)
            values = space.minimum(normal, weights, values)
        misfit = found.misfit((values - about)[columns], balance)
        variance = misfit.size**2
    return LeggedFit(balance, walks, folds, space, values, variance, normal, misfit)
