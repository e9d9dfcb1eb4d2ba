"""Standard errors of the servos' values, and which of them positions cannot determine."""

from dataclasses import replace
from itertools import compress

import numpy as np

from torquefit.estimation.free_runs import Estimate, block_covariance, block_edges
from torquefit.estimation.linear import bounded_step
from torquefit.models.servo import KEYS, UNLIMITED, Servos
from torquefit.servo.search import Solution
from torquefit.servo.space import Space

_NUDGE = 1e-6
_INTEGRATION = 0.01
"""The share of a value that the simulation's own step leaves open."""
_CYCLE = 0.0005
"""In s. The servo's own cycle is unknown, and a damping torque that is late looks like inertia."""


def estimates(solution: Solution) -> list[Estimate]:
    """Of each fitted value.

    The links' masses count as uncertain even where they were kept as described, because they are
    what gives a torque its size. That servos are alike is a guess, and narrows no error bar.
    """
    space, data = solution.problem.space, solution.problem.data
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
    usual: np.ndarray = np.where(wider.coefficients, np.maximum(x, centre), x)
    before = _variances(wider, usual, np.linalg.inv(precision))
    values, stated = solution.values.ravel(), known.stated.ravel().copy()
    stated[(stated >= UNLIMITED) | (np.repeat(KEYS, len(known.twin)) == "kp") & (stated == 0)] = (
        np.nan
    )
    servos = Servos(*solution.values)
    late = {"armature": servos.kd + servos.damping, "damping": servos.kp / 2, "delay": 1.0}
    timing = _CYCLE * np.array([late.get(key, 0.0) + 0 * servos.kp for key in KEYS]).ravel()
    after += (_INTEGRATION * values) ** 2 + timing**2
    rows = zip(known.parameters.entries, stated, values, before, after, strict=True)
    return [Estimate.of(*row) for row in compress(rows, space.free.ravel())]


def _variances(space: Space, x: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Of all the values, to first order, if x has this `covariance`."""
    steps = np.diag(np.where(x + _NUDGE < space.box[1], _NUDGE, -_NUDGE))
    slopes = np.array([(space.decode(x + s) - space.decode(x)).ravel() / s.sum() for s in steps])
    return np.sum(slopes * (covariance @ slopes), axis=0)
