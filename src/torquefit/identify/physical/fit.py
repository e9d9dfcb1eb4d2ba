"""The physical fit from start to finish."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from torquefit.estimation.prior import START_STRENGTH
from torquefit.estimation.runs import Run
from torquefit.identify.physical import evidence
from torquefit.identify.physical.coupling import coupling_notes
from torquefit.identify.physical.estimator import Estimate, linear_only, redundancy, refine
from torquefit.identify.physical.linearise import Linearisation
from torquefit.identify.physical.selection import choose_strength, choose_terms, terms_in_use
from torquefit.identify.physical.start import first_estimate
from torquefit.identify.physical.stiffness import fit_elasticity
from torquefit.identify.problem import Fitted, Problem
from torquefit.models.physical import PhysicalModel

_STAGE = "Fitting the physical model"


def physical(problem: Problem) -> Fitted:
    """The family `physical`."""
    return problem.once(fit_physical)


def estimate_physical(problem: Problem, *also_free: str) -> tuple[Linearisation, Estimate, str]:
    """Least squares, refinement, choice of prior and terms, and refinement again.

    Returns the estimate and a sentence on the prior that was chosen.
    """
    runs = problem.runs

    def between(start: float, stop: float) -> Callable[[float], None]:
        return lambda part: problem.progress(_STAGE, start + part * (stop - start))

    problem.progress(_STAGE, 0.0)
    linearisation, estimate = first_estimate(problem, *also_free)
    base = estimate.prior.strength / START_STRENGTH

    def reweighted(current: Estimate) -> Estimate:
        rows = redundancy(linearisation, runs, current.values)
        return replace(current, redundancy=rows).reweighted()

    estimate = reweighted(refine(linearisation, runs, reweighted(estimate), 12, between(0.1, 0.5)))
    parameters = linearisation.parameters
    stated_spring = parameters.having("spring") & (parameters.values != 0)
    keep = parameters.select(problem.setup.fit.bounds) | stated_spring
    estimate, strength, tool = choose_strength(linearisation, estimate, base)
    estimate = choose_terms(linearisation, estimate, keep)
    estimate = refine(linearisation, runs, estimate, 10, between(0.55, 0.85))
    source = "the description" if problem.start is None else "the starting model"
    sentence = f"Inertias are held near {source} with strength {strength:g}"
    sentence += "; the last link more loosely, as it seems to carry a tool." if tool else "."
    return linearisation, estimate, sentence if len(base) else "All inertias were fixed."


def fit_physical(problem: Problem) -> Fitted:
    """The physical model, its out-of-fold predictions, and what the data says of each value."""
    linearisation, estimate, prior_note = estimate_physical(problem)
    by_fold = estimate.by_fold(free=linear_only(linearisation, estimate))
    terms = terms_in_use(linearisation, estimate.values)
    tables, details = evidence.describe(problem, linearisation, estimate, terms)
    fitted = Fitted(
        model=_model(linearisation, estimate.values),
        out_of_fold=[_out_of_fold(linearisation, run, by_fold) for run in problem.runs],
        notes=(*coupling_notes(problem), prior_note),
        tables=tables,
        details=details,
        ladder=_ladder(problem, linearisation, estimate),
    )
    return fit_elasticity(problem, fitted)


def _model(linearisation: Linearisation, values: np.ndarray) -> PhysicalModel:
    """The model at `values`; it asks for a temperature only if it uses one."""
    thermal = linearisation.parameters.using("temperature")
    return replace(linearisation.model_at(values), thermal=bool(values[thermal].any()))


def _out_of_fold(
    linearisation: Linearisation, run: Run, by_fold: Sequence[np.ndarray]
) -> np.ndarray:
    torque = np.empty_like(run.tau)
    for fold in np.unique(run.fold):
        rows = run.fold == fold
        torque[rows] = linearisation.predict(by_fold[fold], run)[rows]
    return torque


def _ladder(
    problem: Problem, linearisation: Linearisation, estimate: Estimate
) -> dict[str, PhysicalModel]:
    """The model refitted with ever fewer terms. A rung that would add nothing is left out."""
    if problem.setup.fit.only:
        return {}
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
            estimate = refine(linearisation, problem.runs, estimate.restricted(dropped), 2)
        elif above is not None:
            del rungs[above]
        rungs[name], above = _model(linearisation, estimate.values), name
    return dict(reversed(rungs.items()))
