"""The best model that a robot description can hold."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from torquefit.estimation.parameters import ParameterSet
from torquefit.estimation.sliding import sliding_and_resting
from torquefit.identify.physical.estimator import Estimate
from torquefit.identify.physical.fit import solved
from torquefit.identify.physical.plain import without_state
from torquefit.identify.problem import Problem
from torquefit.models.physical import PhysicalModel

_ABSORBING = 1.0
"""The strength that holds bodies which take up what a format lacks: within about their own size."""


def restricted_fit(problem: Problem, description: str, also: Sequence[str] = ()) -> PhysicalModel:
    """The model with only what the format, "urdf" or "mjcf", holds, and the groups `also`.

    Damping and dry friction are those of a plain fit with rotors, so they stay true. The links
    then take up what they can of anything else that the format lacks, but keep their masses.
    """
    solution, estimate = problem.once(solved), problem.once(_plain)
    parameters = solution.linearisation.parameters
    lacking = _beyond(parameters, description) & ~parameters.having(*also)
    prior = estimate.prior
    if estimate.values[lacking].any():
        links = parameters.having("inertia") & ~parameters.having("mass") & prior.free
        held = replace(
            prior,
            free=links | (prior.free & parameters.having("spring") & ~lacking),
            reference=estimate.values[prior.bodies] + prior.slack,
            strength=np.full(len(prior.bodies), _ABSORBING),
        )
        # The weights follow the error that the lacking terms leave.
        estimate = replace(estimate, prior=held).restricted(lacking).reweighted()
        estimate = estimate.solved().reweighted().solved()
    ignored = np.isin(parameters.index, np.flatnonzero(solution.ignored)) & ~lacking
    ignored &= parameters.having("rotor", "viscous", "coulomb")
    values = np.where(ignored, solution.values, estimate.values)
    return replace(solution.model(values), counterbalances=())


def _beyond(parameters: ParameterSet, description: str) -> np.ndarray:
    """(P,) the coefficients that the format has no place for."""
    return parameters.linear & ~parameters.held_by(description) & ~parameters.having("gains")


def _plain(problem: Problem) -> Estimate:
    """The fit with viscous and Coulomb friction alone, on the rows of clear sliding."""
    solution = problem.once(solved)
    linearisation, estimate = solution.linearisation, solution.estimate
    parameters, prior = linearisation.parameters, estimate.prior
    further = parameters.having("friction") & _beyond(parameters, "mjcf")
    further &= ~parameters.having("offset")
    if solution.sliding and not estimate.values[further].any():
        return replace(estimate, prior=replace(prior, free=prior.free & parameters.linear))
    model = linearisation.model_at(estimate.values)
    slid = ParameterSet.of(replace(model, friction=model.friction.sliding())).values
    values = np.append(slid, estimate.values[len(slid) :])
    free = (prior.free & parameters.linear) | parameters.having("sharpness")
    estimate = replace(estimate, values=values, prior=replace(prior, free=free))
    runs = solution.runs
    if not solution.sliding:
        runs = sliding_and_resting(runs, problem.conditioning.cutoff, model.coupling)[0]
    return without_state(linearisation, estimate.restricted(further), runs)
