"""Finding drives that turn with two joints, as in many wrists, where the setup states none.

A drive's friction and rotor inertia follow its own speed, (K q̇)ᵢ, and act on every joint that
turns it. So the part of the torque that no link masses could explain shows K.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy.linalg import orth

from torquefit.estimation.runs import Run
from torquefit.identify.physical.linearise import Linearisation
from torquefit.identify.physical.start import first_estimate, starting_model
from torquefit.identify.problem import Problem
from torquefit.logs.motion import Motion
from torquefit.mechanics.tree import Tree

_ROWS = 1000
_RATIOS = np.array([1 / 4, 1 / 2, 1, 2])
_FINER = 2 ** np.array([x for x in np.linspace(-0.6, 0.6, 49) if abs(x) > 0.06])
"""Factors on the best of `_RATIOS`. One within 3% of such a plain ratio is taken to be it."""
_PROMISING, _CONVINCING = 0.5, 0.7
"""The product of two joints' errors must fall to this: in the search, and in the whole model."""


def find_coupling(problem: Problem) -> np.ndarray | None:
    """K, (n, n), if some other than the identity explains the torque much better."""
    model = starting_model(problem)
    drives, coupling = _Drives(problem, Linearisation(model)), np.eye(len(problem.joints))
    pairs = list(_neighbours(model.tree))
    while pairs:
        share, found, pair = min((drives.best(coupling, p) for p in pairs), key=lambda x: x[0])
        if not share < _PROMISING:
            break
        coupling = found
        pairs.remove(pair)
    involved = _involved(coupling)
    if not len(involved) or abs(np.linalg.det(coupling)) < 0.1:
        return None
    before, after = (first_estimate(replace(problem, coupling=k))[1] for k in (None, coupling))
    with np.errstate(invalid="ignore"):  # A constant torque leaves no error, and proves nothing.
        shares = after.normal.variance(after.values) / before.normal.variance(before.values)
    return coupling if np.sqrt(shares[involved].prod()) < _CONVINCING else None


def coupling_notes(problem: Problem) -> list[str]:
    """What was found, if anything, as the setup file would state it."""
    if problem.coupling is None:
        return []
    involved = _involved(problem.coupling)
    names = ", ".join(f'"{problem.joints[index]}"' for index in involved)
    matrix = problem.coupling[np.ix_(involved, involved)].round(3).tolist()
    return [
        f"Friction and rotor torques show coupled drives, so the model uses joints = [{names}], "
        f"matrix = {matrix}. State the true ratios, or the identity, under [coupling] in the "
        "setup file."
    ]


def _involved(coupling: np.ndarray) -> np.ndarray:
    changed = coupling != np.eye(len(coupling))
    return np.flatnonzero(changed.any(axis=0) | changed.any(axis=1))


def _neighbours(tree: Tree) -> Iterator[list[int]]:
    """Pairs of revolute joints on one chain, with at most one joint between them."""
    own = [tree.coordinates.index(index) for index in range(len(tree.joints))]
    for first, second in combinations(np.flatnonzero(~tree.prismatic).tolist(), 2):
        if own[first] in tree.support(own[second])[-3:]:
            yield [first, second]


class _Drives:
    """Least squares on a few rows, joint by joint: any links, and the simplest drives."""

    def __init__(self, problem: Problem, linearisation: Linearisation) -> None:
        rows = problem.stack([np.stack([*run.motion[:3], run.tau], 1) for run in problem.runs])
        q, self._qd, self._qdd, tau = rows[:: 1 + len(rows) // _ROWS].transpose(1, 0, 2)
        zeros, parameters = np.zeros(len(q)), linearisation.parameters
        run = Run(zeros, zeros, Motion(q, self._qd, self._qdd), tau, zeros == 0, zeros.astype(int))
        empty = np.where(~parameters.linear | parameters.having("gains"), parameters.values, 0.0)
        of_links = parameters.having("inertia", "offset")
        pairs = zip(linearisation.jacobians(empty, run), linearisation.columns, strict=True)
        self._links = [orth(table[:, of_links[columns]], rcond=1e-7) for table, columns in pairs]
        self._torque = [self._beyond_links(j, column) for j, column in enumerate(tau.T)]

    def best(self, coupling: np.ndarray, pair: list[int]) -> tuple[float, np.ndarray, list[int]]:
        """The share of the pair's error that the best change of K leaves, that K, and the pair.

        Either the outer drive also turns with the inner joint, or the two form a differential.
        """

        def changed(ratio: float, back: float = 0.0) -> tuple[float, np.ndarray, list[int]]:
            trial = coupling.copy()
            trial[pair[1], pair[0]], trial[pair[0], pair[1]] = ratio, back
            return self._error(trial, pair) / present, trial, pair

        present = self._error(coupling, pair)
        options = {ratio: changed(ratio) for ratio in (*_RATIOS, *-_RATIOS)}
        ratio = min(options, key=lambda ratio: options[ratio][0])
        finer = map(changed, ratio * _FINER) if options[ratio][0] < 0.9 else ()
        return min([options[ratio], *finer, changed(1, -1)], key=lambda option: option[0])

    def _error(self, coupling: np.ndarray, joints: list[int]) -> float:
        """The product of the joints' residuals."""
        product = 1.0
        for joint in joints:
            acting = coupling[coupling[:, joint] != 0].T
            speed = self._qd @ acting
            direction = np.tanh(20 * speed / (speed.std(axis=0) + 1e-12))
            terms = self._beyond_links(joint, np.hstack([direction, speed, self._qdd @ acting]))
            torque = self._torque[joint]
            product *= np.std(torque - terms @ np.linalg.lstsq(terms, torque)[0]) + 1e-12
        return float(product)

    def _beyond_links(self, joint: int, values: np.ndarray) -> np.ndarray:
        return values - self._links[joint] @ (self._links[joint].T @ values)
