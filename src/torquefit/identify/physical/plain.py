"""Plain physics first: friction gets a state only if the logs show one away from the reversals."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from torquefit.estimation.runs import Run
from torquefit.identify.physical.estimator import Estimate, linear_only, refine, with_redundancy
from torquefit.identify.physical.lag import without_lag
from torquefit.identify.physical.linearise import Linearisation
from torquefit.identify.physical.solution import Solution

_CLEARLY = 1.1
"""A simpler model loses clearly if it leaves so many times the error at some joint."""
_SLOWLY, _EXPLAINED = 0.2, 0.15
"""Over so many seconds, a model that explains the logs is within this share of the torque."""
_SHARPEST = 1e5
"""In s/rad: as good as the sign of the speed."""
_RESTS, _HOLDS = 0.2, 1.5
"""Friction holds at rest if a joint rests for this share of the time, and letting go of its torque
there leaves so many times the error."""
_PASSES = 8


def plain_estimate(
    linearisation: Linearisation, full: Estimate, sliding: tuple[Run, ...], resting: Sequence[Run]
) -> tuple[Estimate, tuple[Run, ...], float] | None:
    """The estimate without a state, as `without_lag` returns it; None if the logs need `full`."""
    stateless = with_redundancy(linearisation, sliding, without_state(linearisation, full, sliding))
    stateless, runs, lead = without_lag(linearisation, stateless, sliding)
    if _shows_state(linearisation, full, stateless, sliding, resting):
        return None
    stateless = with_redundancy(linearisation, runs, stateless) if lead else stateless
    explains = _explains_sliding(stateless, float(np.median(runs[0].dt[1:])))
    return (stateless, runs, lead) if explains else None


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


def _shows_state(
    linearisation: Linearisation,
    full: Estimate,
    stateless: Estimate,
    sliding: Sequence[Run],
    resting: Sequence[Run],
) -> bool:
    """Whether friction with a state clearly beats that without, in rows that are resolved.

    Those are the rows of clear sliding and of rest. But plain dry friction also sticks at rest, so
    nothing is proven if viscous and Coulomb friction explain the sliding of every joint. All
    joints are judged together: their drives are alike, and most logs let few of them rest.
    """
    parameters = linearisation.parameters
    best = _squares(linearisation, full.values, sliding) + stateless.floor * stateless.normal.rows
    further = parameters.having("friction") & parameters.linear & stateless.prior.free
    plain = stateless.restricted(further & ~parameters.having("viscous", "coulomb", "offset"))
    plain = plain.solved(free=linear_only(linearisation, plain))
    if (plain.normal.squares(plain.values).sum(axis=0) < _CLEARLY**2 * best).all():
        return False
    slid = stateless.normal.squares(stateless.values).sum(axis=0)
    soft = np.where(parameters.having("sharpness"), full.values, stateless.values)
    rested = [_squares(linearisation, values, resting) for values in (soft, full.values)]
    return bool(max(*slid / best, *(slid + rested[0]) / (best + rested[1])) > _CLEARLY**2)


def _explains_sliding(stateless: Estimate, step: float) -> bool:
    """Whether most joints' slow residual is small. Else the reversals are not what limits a fit.

    A mean over `_SLOWLY` seconds has the variance σ² · redundancy · step / `_SLOWLY`.
    """
    share = np.minimum(stateless.redundancy * step / _SLOWLY, 1)
    slow = np.sqrt(stateless.normal.variance(stateless.values) * share)
    return bool(np.median(slow / stateless.scale) < _EXPLAINED)


def with_turnover(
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
        held = _squares(linearisation, values[swapped(holds)], resting)
        holds &= _squares(linearisation, values, resting) > _HOLDS**2 * held
    order = swapped(holds)
    shapes &= parameters.having("presliding") == np.isin(parameters.index, np.arange(joints)[holds])
    begun = replace(full, values=values[order], prior=replace(full.prior, free=shapes))
    turned = refine(linearisation, runs, begun, _PASSES).values if shapes.any() else values
    blurred = parameters.having("sharpness", "presliding") & free
    return replace(solution, later=np.where(blurred, turned, solution.later), order=order)


def _squares(linearisation: Linearisation, values: np.ndarray, runs: Sequence[Run]) -> np.ndarray:
    """(n,) the weighted sum of squared residuals."""
    residuals = (run.weights * (run.tau - linearisation.predict(values, run)) for run in runs)
    return np.sum([np.square(each).sum(axis=0) for each in residuals], axis=0)
