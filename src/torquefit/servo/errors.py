"""Standard errors of the servos' values, and which of them positions cannot determine."""

from dataclasses import replace
from itertools import compress

import numpy as np

from torquefit.estimation.free_runs import Estimate, block_covariance, block_edges
from torquefit.estimation.linear import bounded_step
from torquefit.models.servo import DECLARED, KEYS, UNLIMITED, Servos
from torquefit.numerics.arrays import JointVector
from torquefit.servo.search import Solution
from torquefit.servo.space import KP, Space
from torquefit.servo.steps import mean_lag

_MASSES, _UNBOUNDED = 0.15, 1e3
"""The share by which a description's masses may all be off, and a stand-in for no bound."""
_LOADED = 0.02
"""A joint's weight gives its torques a size if it takes this share of the servo's usual torque."""
_NUDGE = 1e-6
_INTEGRATION = 0.01
"""The share of a value that the simulation's own step leaves open."""
_CYCLE = 0.0005
"""In s. The servo's own cycle is unknown, and a damping torque that is late looks like inertia."""


def estimates(solution: Solution, weights: JointVector) -> list[Estimate]:
    """Of each fitted value. `weights` is the usual size of each joint's gravity torque.

    The links' masses count as uncertain even where they were kept as described, because they are
    what gives a torque its size. That servos are alike is a guess, and narrows no error bar.
    """
    space, data = solution.problem.space, solution.problem.data
    if not space.free.any():
        return []
    known = replace(space.known, alike=np.arange(len(space.known.twin)))
    wider = replace(space, known=known, free=space.free | known.rows("mass"))
    problem, x = replace(solution.problem, space=wider), wider.start
    edges = block_edges(data.scored.any(axis=1), data.independent)
    (grams, gradients), (centre, precision) = problem.normal(x, solution.error, edges), wider.prior
    # The step that is left, as to masses that were kept as described, counts as an error too.
    pull = gradients.sum(axis=0) + precision @ (x - centre)
    left = bounded_step(grams.sum(axis=0) + precision, pull, *(bound - x for bound in wider.box))
    covariance = block_covariance(grams, gradients, precision) + np.outer(left, left)
    after = _variances(wider, x, covariance)
    # A value that is surely near zero is determined, though not to within a factor.
    usual = np.asarray(np.where(wider.coefficients, np.maximum(x, centre), x))
    before = _variances(wider, usual, np.linalg.inv(precision))
    values, stated = solution.values.ravel(), known.stated.ravel().copy()
    stated[(stated >= UNLIMITED) | (np.repeat(KEYS, len(known.twin)) == "kp") & (stated == 0)] = (
        np.nan
    )
    servos = Servos(*solution.values)
    late = {"armature": servos.kd + servos.damping, "damping": servos.kp / 2, "delay": 1.0}
    timing = _CYCLE * np.array([late.get(key, 0.0) + 0 * servos.kp for key in KEYS]).ravel()
    after += (_INTEGRATION * values) ** 2 + timing**2
    after += _scale_variances(solution, weights).ravel()
    rows = zip(known.parameters.entries, stated, values, before, after, strict=True)
    return [Estimate.of(*row) for row in compress(rows, space.free.ravel())]


def _scale_variances(solution: Solution, weights: JointVector) -> np.ndarray:
    """What a fitted kp leaves open of all its joint's torques, (keys, n).

    Finite differences blur this flat direction of the errors, so it is stated outright.
    """
    space, values, runs = solution.problem.space, solution.values, solution.problem.data.steps.runs
    loaded = weights > _LOADED * values[KP] * mean_lag(runs)
    twin = space.known.twin
    share = np.where(np.isin(twin, twin[loaded]), _MASSES, _UNBOUNDED) * space.free[KP]
    torques = [[kind.unit.startswith(("Nm", "kg"))] for kind in DECLARED.values()]
    return np.square(np.where(torques, share * values, 0.0))


def _variances(space: Space, x: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Of all the values, to first order, if x has this `covariance`."""
    steps = np.diag(np.where(x + _NUDGE < space.box[1], _NUDGE, -_NUDGE))
    slopes = np.array([(space.decode(x + s) - space.decode(x)).ravel() / s.sum() for s in steps])
    return np.sum(slopes * (covariance @ slopes), axis=0)
