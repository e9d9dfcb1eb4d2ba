"""Friction without a state, for a robot whose sliding that explains down to the noise.

Around a reversal a joint sticks and breaks away faster than filtered positions can follow. Terms
with a state imitate that, at the cost of wrong values. But most real drives do have such terms,
and then also show the misfit test something slow or systematic while they slide.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from torquefit.estimation.runs import Run
from torquefit.identify.physical.estimator import Estimate, linear_only, refine
from torquefit.identify.physical.linearise import Linearisation
from torquefit.identify.physical.solution import Solution

_SHARPEST = 1e5
"""In s/rad: as good as the sign of the speed."""
_RESTS, _HOLDS = 0.2, 1.5
"""Friction holds at rest if a joint rests for this share of the time, and letting go of its torque
there leaves so many times the error."""
_PASSES = 8


def without_state(
    linearisation: Linearisation, estimate: Estimate, runs: Sequence[Run]
) -> Estimate:
    """The estimate on `runs`, with friction that has no state and turns with the speed's sign."""
    parameters, prior = linearisation.parameters, estimate.prior
    turnover = parameters.shapes & ~parameters.optional
    sharp = parameters.having("sharpness") & prior.free
    estimate = estimate.restricted(parameters.using("state") & prior.free)
    values = np.where(sharp, np.minimum(prior.upper, _SHARPEST), estimate.values)
    prior = replace(prior, free=estimate.prior.free & ~turnover)
    estimate = replace(
        estimate, values=values, prior=prior, normal=linearisation.normal(values, runs)
    )
    linear = linear_only(linearisation, estimate)
    return estimate.solved(free=linear).reweighted().solved(free=linear).reweighted()


def with_reversals(
    solution: Solution,
    full: Estimate,
    start: np.ndarray,
    runs: Sequence[Run],
    resting: Sequence[Run],
) -> Solution:
    """`solution` with how its dry friction turns over, fitted on all rows; its level stays.

    The shapes begin at `start`, (P,): those of `full` suit terms that are gone.
    """
    linearisation, parameters = solution.linearisation, solution.linearisation.parameters
    free, joints = full.prior.free, len(full.scale)
    shapes = parameters.having("sharpness", "presliding") & free
    values = np.where(shapes, start, solution.estimate.values)
    coulomb, memory = (np.flatnonzero(parameters.having(key)) for key in ("coulomb", "memory"))

    def swapped(holds: np.ndarray) -> np.ndarray:
        order = np.arange(len(values))
        order[coulomb[holds]], order[memory[holds]] = memory[holds], coulomb[holds]
        return order

    rests = sum(run.weights.sum(axis=0) for run in resting) / sum(run.use.sum() for run in runs)
    holds = (rests > _RESTS) & free[memory] & free[coulomb]
    if holds.any():
        held = squares(linearisation, values[swapped(holds)], resting)
        holds &= squares(linearisation, values, resting) > _HOLDS**2 * held
    order = swapped(holds)
    shapes &= parameters.having("presliding") == np.isin(parameters.index, np.arange(joints)[holds])
    begun = replace(full, values=values[order], prior=replace(full.prior, free=shapes))
    turned = refine(linearisation, runs, begun, _PASSES).values if shapes.any() else values
    blurred = parameters.having("sharpness", "presliding") & free
    return replace(solution, later=np.where(blurred, turned, solution.later), order=order)


def squares(linearisation: Linearisation, values: np.ndarray, runs: Sequence[Run]) -> np.ndarray:
    """(n,) the weighted sum of squared residuals."""
    residuals = (run.weights * (run.tau - linearisation.predict(values, run)) for run in runs)
    return np.sum([np.square(each).sum(axis=0) for each in residuals], axis=0)
