"""The best model that a robot description can hold."""

from dataclasses import replace

import numpy as np

from torquefit.estimation.parameters import ParameterSet
from torquefit.estimation.sliding import sliding_and_resting
from torquefit.identify.physical.estimator import Estimate
from torquefit.identify.physical.fit import solved
from torquefit.identify.physical.plain import without_state
from torquefit.identify.problem import Problem
from torquefit.models.physical import PhysicalModel
from torquefit.robot import inertia

_ABSORBING = 1.0
"""The strength that holds bodies which take up what a format lacks: within about their own size."""


def restricted_fit(problem: Problem, description: str) -> PhysicalModel:
    """The model with only what the format, "urdf" or "mjcf", holds.

    Damping and dry friction are those of a plain fit with rotors, so they stay true. The links
    then take up what they can of anything else that the format lacks.
    """
    solution, estimate = problem.once(solved), problem.once(_plain)
    parameters = solution.linearisation.parameters
    lacking, prior = _beyond(parameters, description), estimate.prior
    for dropped, standing_in in stand_ins(parameters, lacking):
        if estimate.values[dropped].any():
            held = replace(
                prior,
                free=prior.free & standing_in,
                reference=estimate.values[prior.bodies] + prior.slack,
                strength=np.full(len(prior.bodies), _ABSORBING),
            )
            # The weights follow the error that the lacking terms leave.
            estimate = replace(estimate, prior=held).restricted(dropped).reweighted()
            estimate = estimate.solved().reweighted().solved()
    ignored = np.isin(parameters.index, np.flatnonzero(solution.ignored)) & ~lacking
    ignored &= parameters.having("rotor", "viscous", "coulomb")
    values = np.where(ignored, solution.values, estimate.values)
    return replace(solution.model(values), counterbalances=())


def stand_ins(parameters: ParameterSet, lacking: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """In turn, a part of the `lacking` coefficients and the parameters that may stand in for it.

    Masses never do. For rotors the centres stay too, so that the torque of gravity stays true.
    """
    rotors, links = parameters.having("rotor"), parameters.having("inertia")
    static = (links & ~parameters.having("mass")) | (parameters.having("spring") & ~lacking)
    tensors = links & parameters.having(*inertia.NAMES[4:])
    return [(lacking & ~rotors, static), (lacking & rotors, tensors)]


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
