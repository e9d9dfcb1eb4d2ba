"""The physical fit from start to finish."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from torquefit.estimation.prior import START_STRENGTH
from torquefit.estimation.runs import Run, sampled
from torquefit.estimation.sliding import sliding_and_resting
from torquefit.identify.physical.coupling import coupling_notes
from torquefit.identify.physical.errors import Uncertainty
from torquefit.identify.physical.estimator import refine, with_redundancy
from torquefit.identify.physical.evidence import describe
from torquefit.identify.physical.linearise import Linearisation
from torquefit.identify.physical.plain import plain_estimate, with_turnover
from torquefit.identify.physical.plausibility import (
    assumptions,
    warnings,
    with_own_drives,
    without_bad_joints,
)
from torquefit.identify.physical.selection import choose_strength, choose_terms
from torquefit.identify.physical.solution import Solution
from torquefit.identify.physical.start import first_estimate
from torquefit.identify.physical.stiffness import fit_elasticity
from torquefit.identify.problem import Fitted, Problem
from torquefit.models.physical import PhysicalModel

_STAGE = "Fitting the physical model"


def physical(problem: Problem) -> Fitted:
    """The family `physical`."""
    return problem.once(fit_physical)


def solved(problem: Problem, *also_free: str) -> Solution:
    """Least squares, refinement, choice of rows, prior and terms, and refinement again."""

    def between(start: float, stop: float) -> Callable[[float], None]:
        return lambda part: problem.progress(_STAGE, start + part * (stop - start))

    problem.progress(_STAGE, 0.0)
    linearisation, first = first_estimate(problem, *also_free)
    parameters, base = linearisation.parameters, first.prior.strength / START_STRENGTH
    full, whole, ignored = without_bad_joints(linearisation, first, problem.runs)
    full = with_redundancy(linearisation, whole, full)
    full = refine(linearisation, whole, full, 12, between(0.1, 0.5))
    full = with_redundancy(linearisation, whole, full)

    keep = parameters.select(problem.setup.fit.bounds) & (full.prior.upper > 0)
    keep |= parameters.having("spring") & (parameters.values != 0)
    stated = (keep | (~full.prior.free & (full.values != 0))) & parameters.using("state")
    slides, rests = sliding_and_resting(
        whole, problem.conditioning.cutoff, linearisation.model.coupling
    )
    plain = None if stated.any() else plain_estimate(linearisation, full, slides, rests)
    (estimate, runs, lead), sliding = plain or (full, whole, 0.0), plain is not None

    estimate, strength, tool = choose_strength(linearisation, estimate, base, plain=sliding)
    estimate = choose_terms(linearisation, estimate, keep, strict=sliding)
    # A dropped term's shape may have been tuned to imitate another term; it gets its own back.
    unused = parameters.shapes & ~estimate.prior.free & parameters.optional
    estimate = replace(estimate, values=np.where(unused, first.values, estimate.values))
    estimate = refine(linearisation, runs, estimate, 10, between(0.55, 0.85))
    size = len(parameters.values)
    chosen = strength if len(base) else None
    solution = Solution(
        *(linearisation, estimate, runs, chosen, tool, sliding, lead, ignored),
        later=np.full(size, np.nan),
        order=np.arange(size),
    )
    if sliding:
        solution = with_turnover(solution, full, first.values, whole, rests)
    return with_own_drives(solution, full, problem.runs) if ignored.any() else solution


def fit_physical(problem: Problem) -> Fitted:
    """The physical model, its out-of-fold predictions, and what the data says of each value."""
    solution = problem.once(solved)
    linearisation, uncertainty = solution.linearisation, Uncertainty(solution)
    by_fold = [solution.finished(values) for values in solution.by_fold]
    tables, details = describe(problem, solution, uncertainty)
    fitted = Fitted(
        model=solution.model(solution.values),
        out_of_fold=[_out_of_fold(linearisation, run, by_fold) for run in problem.runs],
        notes=(*coupling_notes(problem), *_choices(problem, solution)),
        tables=tables,
        details=details,
        ladder=_ladder(problem, solution),
        assumptions=tuple(assumptions(problem, solution)),
        warnings=tuple(warnings(problem, solution, uncertainty.errors[solution.order])),
    )
    return fit_elasticity(problem, fitted)


def _choices(problem: Problem, solution: Solution) -> Iterator[str]:
    source = "the description" if problem.start is None else "the starting model"
    if solution.strength is None:
        yield "All inertias were fixed."
    else:
        last = "; the last link more loosely, as it seems to carry a tool" * solution.tool
        yield f"Inertias are held near {source} with strength {solution.strength:g}{last}."
    if solution.sliding:
        yield (
            "Friction shows no state of its own, so the values come from the rows in which each "
            "joint clearly slides. Reversals, which the positions blur, set only its sharpness."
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
    """The model refitted with ever fewer terms. A rung that would add nothing is left out."""
    if problem.setup.fit.only:
        return {}
    linearisation, estimate = solution.linearisation, solution.estimate
    parameters, rungs = linearisation.parameters, {}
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
            del rungs[above]
        rungs[name], above = solution.model(solution.finished(estimate.values)), name
    return dict(reversed(rungs.items()))
