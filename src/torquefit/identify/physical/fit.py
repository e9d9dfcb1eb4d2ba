"""The physical fit from start to finish."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from torquefit.estimation.misfit import SLOW_SECONDS, Misfit
from torquefit.estimation.prior import START_STRENGTH
from torquefit.estimation.runs import Run, sampled
from torquefit.estimation.sliding import sliding_and_resting
from torquefit.identify.physical.coupling import coupling_notes
from torquefit.identify.physical.errors import torque_misfit
from torquefit.identify.physical.estimator import Estimate, linear_only, refine, with_redundancy
from torquefit.identify.physical.evidence import describe
from torquefit.identify.physical.linearise import Linearisation
from torquefit.identify.physical.outlying_joints import without_bad_joints
from torquefit.identify.physical.plain import squares, with_reversals, without_state
from torquefit.identify.physical.plausibility import assumptions, findings, with_own_drives
from torquefit.identify.physical.ringing import with_ringing
from torquefit.identify.physical.selection import choose_strength, choose_terms
from torquefit.identify.physical.solution import Solution
from torquefit.identify.physical.start import first_estimate
from torquefit.identify.physical.stiffness import fit_elasticity
from torquefit.identify.problem import Fitted, Problem
from torquefit.models.physical import PhysicalModel

_STAGE = "Fitting the physical model"
_RESOLVED = 0.03
"""The misfit test can vouch for a model if noise leaves its slow error below this share."""
_REAL, _SLIGHT = 2 / 3, 1.01
"""A state is real if it explains this share of what the reversals add to the error. An imitation of
blurred sticking explains less. An error that is only so many times another is no different."""


def physical(problem: Problem) -> Fitted:
    """The family `physical`."""
    return problem.once(fit_physical)


def solved(problem: Problem, *also_free: str) -> Solution:
    """Least squares and refinement with all terms, and then the rows, prior and terms to keep."""

    def between(start: float, stop: float) -> Callable[[float], None]:
        return lambda part: problem.progress(_STAGE, start + part * (stop - start))

    problem.progress(_STAGE, 0.0)
    linearisation, first = first_estimate(problem, *also_free)
    parameters, base = linearisation.parameters, first.prior.strength / START_STRENGTH
    full, whole, ignored = without_bad_joints(linearisation, first, problem.runs)
    whole = tuple(linearisation.with_slope(full.values, run) for run in whole)
    whole = _without_held_joints(linearisation, full, whole)
    full = with_redundancy(linearisation, whole, full)
    full = refine(linearisation, whole, full, 12, between(0.1, 0.5))
    full = with_redundancy(linearisation, whole, full)
    keep = parameters.select(problem.setup.fit.bounds) & (full.prior.upper > 0)
    keep |= parameters.having("spring") & (parameters.values != 0)
    slides, rests = sliding_and_resting(
        whole, problem.conditioning.cutoff, linearisation.model.coupling
    )

    def selected(start: Estimate, runs: tuple[Run, ...], misfit: Misfit, sliding: bool) -> Solution:
        estimate, strength, tool = choose_strength(linearisation, start, base, plain=sliding)
        estimate = choose_terms(linearisation, estimate, keep, misfit, sliding)
        left_out = start.prior.free & ~estimate.prior.free
        # A dropped term's shape may have been tuned to imitate another term; it gets its own back.
        values = np.where(left_out & parameters.shapes, first.values, estimate.values)
        estimate = refine(
            linearisation, runs, replace(estimate, values=values), 10, between(0.55, 0.85)
        )
        return Solution(
            *(linearisation, estimate, runs, strength if len(base) else None, tool, sliding),
            *(ignored, left_out, None, np.full(len(values), np.nan), np.arange(len(values))),
        )

    solution = None
    stated = (keep | (~full.prior.free & (full.values != 0))) & parameters.using("state")
    if not stated.any():
        timed = full.prior.free | (parameters.having("timing") & (not problem.setup.fit.only))
        plain = without_state(
            linearisation, replace(full, prior=replace(full.prior, free=timed)), slides
        )
        plain = with_redundancy(linearisation, slides, plain)
        misfit = torque_misfit(linearisation, plain, slides)
        if _is_surely_noise(misfit, slides):
            solution = with_reversals(
                selected(plain, slides, misfit, True), full, first.values, whole, rests
            )
    if solution is None or _state_is_real(solution, full, whole):
        solution = selected(full, whole, torque_misfit(linearisation, full, whole), False)
        resolved = [
            replace(s, weight=np.maximum(s.weights, r.weights))
            for s, r in zip(slides, rests, strict=True)
        ]
        solution = replace(
            solution, rival=_refitted(linearisation, solution.estimate, resolved, keep)
        )
    return with_own_drives(solution, full, problem.runs) if ignored.any() else solution


def _without_held_joints(
    linearisation: Linearisation, estimate: Estimate, runs: Sequence[Run]
) -> tuple[Run, ...]:
    """A drive that never moves holds an unknown part of its friction. Unless an offset is free to
    take that up, its torque would be put down to the links or the payload.
    """
    friction, parameters = linearisation.model.friction.sliding(), linearisation.parameters
    unknown = (friction.coulomb > 0) & ~estimate.prior.free[parameters.having("offset")]
    if not unknown.any():
        return tuple(runs)
    return tuple(replace(run, weight=run.weights * (run.moves | ~unknown)) for run in runs)


def _is_surely_noise(misfit: Misfit, runs: Sequence[Run]) -> bool:
    """Whether the misfit test finds nothing, in logs that are clear enough for that to tell."""
    step = np.median(runs[0].dt[1:])
    slow = misfit.size * np.sqrt(misfit.redundancy * step / SLOW_SECONDS)
    return misfit.is_noise and bool(np.median(slow / misfit.scale) < _RESOLVED)


def _state_is_real(plain: Solution, full: Estimate, runs: Sequence[Run]) -> bool:
    """Whether friction with a state brings the reversals near the noise, where `plain` does not."""
    noise = plain.estimate.normal.variance(plain.estimate.values) + full.floor
    with_state, without = (
        np.mean(
            (squares(plain.linearisation, values, runs) / full.normal.rows + full.floor) / noise
        )
        for values in (full.values, plain.values)
    )
    return bool(without > _SLIGHT**2 * with_state and without - with_state > _REAL * (without - 1))


def _refitted(
    linearisation: Linearisation, estimate: Estimate, runs: Sequence[Run], keep: np.ndarray
) -> np.ndarray:
    """The values from `runs` alone, with those of the estimate's terms that these support."""
    normal = linearisation.normal(estimate.values, sampled(runs))
    estimate = with_redundancy(linearisation, runs, replace(estimate, normal=normal))
    estimate = estimate.solved(free=linear_only(linearisation, estimate))
    misfit = torque_misfit(linearisation, estimate, runs)
    return choose_terms(linearisation, estimate, keep, misfit, plain=True).values


def fit_physical(problem: Problem) -> Fitted:
    """The physical model, its out-of-fold predictions, and what the data says of each value."""
    solution = problem.once(solved)
    linearisation = solution.linearisation
    by_fold = [solution.finished(values) for values in solution.by_fold]
    tables, details = describe(problem, solution)
    fitted = Fitted(
        model=solution.model(solution.values),
        out_of_fold=[_out_of_fold(linearisation, run, by_fold) for run in problem.runs],
        notes=(*coupling_notes(problem), *_choices(problem, solution)),
        tables=tables,
        details=details,
        ladder=_ladder(problem, solution),
        assumptions=tuple(assumptions(problem, solution)),
        findings=tuple(findings(problem, solution)),
    )
    return fit_elasticity(problem, with_ringing(problem, fitted))


def _choices(problem: Problem, solution: Solution) -> Iterator[str]:
    source = "the description" if problem.start is None else "the starting model"
    if solution.strength is None:
        yield "All inertias were fixed."
    else:
        last = "; the last link more loosely, as it may carry a tool" * solution.tool
        yield f"Inertias are held near {source} with strength {solution.strength:g}{last}."
    if solution.sliding:
        yield (
            "Friction without a state leaves only noise where the joints clearly slide, so the "
            "values come from those rows. Reversals, which the positions blur, set its sharpness."
        )


def _out_of_fold(
    linearisation: Linearisation, run: Run, by_fold: Sequence[np.ndarray]
) -> np.ndarray:
    torque = np.empty_like(run.tau)
    for fold in np.unique(run.fold):
        rows = run.fold == fold
        torque[rows] = linearisation.predict(by_fold[fold], run)[rows]
    return torque


def _ladder(problem: Problem, solution: Solution) -> dict[str, PhysicalModel]:
    """The model refitted with ever fewer terms. One that would add nothing is left out."""
    if problem.setup.fit.only:
        return {}
    linearisation, estimate = solution.linearisation, solution.estimate
    parameters, models = linearisation.parameters, {}
    losses = parameters.having("friction") & parameters.linear & ~parameters.having("offset")
    lacking = {
        "counterbalance": parameters.having(),
        "memory": parameters.having("pressure", "spring", "ripple"),
        "friction": parameters.using("state"),
        "rigid": losses & ~parameters.using("state"),
    }
    above = None
    for count, (name, dropped) in enumerate(lacking.items()):
        problem.progress(_STAGE, 0.85 + 0.15 * count / len(lacking))
        if estimate.values[dropped].any():
            # Terms that lost to the dropped ones get their chance back.
            free = estimate.prior.free | parameters.having("coulomb")
            free &= parameters.linear | parameters.having("sharpness")
            estimate = replace(estimate, prior=replace(estimate.prior, free=free))
            estimate = refine(
                linearisation, sampled(solution.runs), estimate.restricted(dropped), 2
            )
        elif above is not None:
            del models[above]
        models[name], above = solution.model(solution.finished(estimate.values)), name
    return dict(reversed(models.items()))
