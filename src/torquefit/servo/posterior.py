"""What a servo fit knows of its values, with the terms that it left out in doubt."""

from dataclasses import astuple, replace

import numpy as np

from torquefit.estimation.misfit import Misfit
from torquefit.estimation.normal import Normal
from torquefit.estimation.posterior import Posterior, posterior_of
from torquefit.estimation.space import NONE, Space
from torquefit.numerics.arrays import Array, Float
from torquefit.servo.objective import DIFFERENCE, of_logs
from torquefit.servo.search import ServoSolution
from torquefit.servo.selection import trial_values
from torquefit.servo.space import BY_LOG
from torquefit.servo.terms import CORE, RIVALS, TERMS

_FOLDS = 10
_MASSES = 0.15
"""The share by which a description's masses may all be off, and with them every torque."""
_INTEGRATION = 0.01
"""The share of a value that the simulation's own step leaves open."""
_CYCLE = 0.0005
"""In s. The servo's own cycle is unknown, and a damping torque that is late looks like inertia."""


def servo_posterior(solution: ServoSolution) -> Posterior:
    """Of the fitted values and the links' masses. Its misfit is that of the positions.

    Every term that was left out counts with the chance that it is there after all.
    """
    solution = _with_broad_stiction(solution)
    data, values, space = solution.data, solution.values, _with_omitted(solution)
    doubted = solution.stated.free & ~solution.free & (space.spread < np.inf)
    wider = replace(space, free=solution.free | doubted)
    residual, misfit = np.where(data.scored, solution.residual, np.nan), solution.misfit

    step = np.where(solution.free, DIFFERENCE, 0.5)[wider.searched]
    found = replace(solution.problem, space=wider).jacobians(
        wider.encode(values), solution.error, step
    )
    scored = data.scored.any(axis=1)
    normal = Normal.of(
        space.coordinates(values),
        ((wider.searched[own], jacobian) for own, jacobian in found),
        -residual,
        np.maximum(np.cumsum(scored) - 1, 0) * _FOLDS // scored.sum(),
    )
    plain = solution.residual
    weights = data.independent(plain) / (data.counts * data.variance(plain))
    masses = space.parameters.having("mass")
    posterior = posterior_of(
        space.at(solution.stated.values),
        values,
        normal,
        weights,
        misfit,
        doubt=doubted * np.where(masses, 1.0, 0.5),
        further=_further(solution) + _stand_ins(solution),
    )
    fitted = {space.parameters.names[index] for index in np.flatnonzero(solution.free | masses)}
    of_positions = Misfit(*(column[: data.joints] for column in astuple(misfit)))
    return replace(posterior.only(fitted), misfit=of_positions)


def _with_broad_stiction(solution: ServoSolution) -> ServoSolution:
    """The same motion, with any stiction that is off fading over the logs' usual speed.

    In doubt, it then stands for every bend of the friction curve that a line would hide.
    """
    own, values = solution.stated.parameters.having("stiction_speed"), solution.values.copy()
    usual = np.abs(solution.motion[1]).mean(axis=0) + 1e-6
    values[own] = np.where(solution.servos.stiction == 0, usual, values[own])
    return solution.refitted(0, values)


def _with_omitted(solution: ServoSolution) -> Space:
    """The fit's space, with each coefficient that is off in steps of its usual size."""
    space = solution.problem.space
    off = ~space.free & space.parameters.linear & ~of_logs(space)
    usual = np.zeros(len(off))
    for term in TERMS:
        if (own := solution.fittable(term) & off).any():
            usual[own] = np.abs(trial_values(solution, term) - space.values).T[own][:, 0]
    return replace(
        space,
        floor=np.where(space.free, space.floor, np.nan),
        per=np.where(space.free, space.per, NONE),
        scale=np.where(usual > 0, usual, space.scale),
        spread=np.where(space.free, space.spread, np.where(usual > 0, 1.0, np.inf)),
    )


def _stand_ins(solution: ServoSolution) -> Float[Array, "p p"] | float:
    """Far above the noise, a term may stand in for an effect that the model lacks.

    What such terms have changed in the other values is then in doubt.
    """
    misfit, terms = solution.misfit, solution.free & solution.fittable(*RIVALS, "drag", "dead_band")
    joints = slice(solution.data.joints)
    share = 1 - 2 * np.median(np.square(misfit.noise / (misfit.size + 1e-12))[joints])
    if share <= 0 or not terms.any():
        return 0.0
    change = (solution.without(terms, 3).values - solution.values) * solution.fittable(*CORE)
    return share * np.outer(change, change)


def _further(solution: ServoSolution) -> Float[Array, "p p"]:
    """The covariance from what no residual shows, and from what differs between logs."""
    space, servos, data = solution.problem.space, solution.servos, solution.data
    values, having = space.values * space.free, space.parameters.having
    variance = np.square(_INTEGRATION * values)
    late = {"armature": servos.kd + servos.damping, "damping": servos.kp / 2, "delay": 1.0}
    for key, factor in late.items():
        variance[having(key)] += np.square(_CYCLE * factor)
    spreads = np.square(data.parts(values).logs[:, np.unique(data.log_of)]).mean(axis=1)
    for key, spread in zip(BY_LOG, spreads, strict=True):
        variance += having(key) * spread * (1 if key == "delay" else values**2)
    covariance = np.sqrt(np.outer(variance, variance)) * (space.tie[:, None] == space.tie)
    if not (space.free & having("logged_torque")).any():
        # Finite differences blur this flat direction of the errors, so it is stated outright.
        scaled = np.where(space.per == NONE, having("kp"), space.free[space.per])
        common = _MASSES * np.where(having("mass"), 1 + space.values, values * scaled)
        covariance += np.outer(common, common) * space.free[having("kp")].all()
    return covariance * np.outer(space.free | having("mass"), space.free | having("mass"))
