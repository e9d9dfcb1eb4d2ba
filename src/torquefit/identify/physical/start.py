"""Where a physical fit starts, and what it may change."""

from dataclasses import replace

import numpy as np

from torquefit.errors import InputError
from torquefit.estimation.prior import Sizes, make_prior, shape_limits, starting_shapes
from torquefit.estimation.space import Space
from torquefit.identify.physical.estimator import Estimate, least_squares
from torquefit.identify.physical.linearise import Linearisation
from torquefit.identify.problem import Problem
from torquefit.models.nominal import nominal_model
from torquefit.models.physical import PhysicalModel

_USUAL_LEAD = 0.005
"""In s. Drives, filters and buses skew a torque against a position by so much, or by half a row."""
_LEAST_WARMING = 1.0
"""A joint whose temperature varies by less, in K, cannot show how friction depends on it."""


def starting_model(problem: Problem) -> PhysicalModel:
    """The earlier model where there is one, else the description's."""
    if problem.start is None:
        model = nominal_model(problem.description, problem.setup, problem.joints)
        return model if problem.coupling is None else replace(model, coupling=problem.coupling)
    if problem.start.physical is None:
        raise InputError("--start: that model has no physical part. Start from one that has.")
    return problem.start.physical


def first_estimate(problem: Problem, *also_free: str) -> tuple[Linearisation, Estimate]:
    """Least squares with every term, on the linear parameters that the setup leaves free.

    The payload and the gains are fixed unless `also_free` or the setup's `only` names them:
    ordinary logs cannot tell them from the last link and from the masses.
    """
    runs, settings = problem.runs, problem.setup.fit
    warming = np.zeros(len(problem.joints), bool)
    if runs[0].motion.temperature is not None:
        temperature = problem.stack([run.motion.temperature for run in runs])
        warming = temperature.std(axis=0) > _LEAST_WARMING
    model = starting_model(problem)
    linearisation = Linearisation(replace(model, thermal=model.thermal or bool(warming.any())))
    parameters = linearisation.parameters

    free = ~parameters.having("payload", "gains", "timing") | bool(settings.only)
    if (parameters.select(settings.only) & parameters.having("gains")).any():
        raise InputError(
            "Drive gains need a known payload. State [payload] mass in the setup file, and give "
            "a log recorded with it as --loaded LOG."
        )
    free |= parameters.select(also_free)
    free &= ~parameters.using("temperature") | np.isin(parameters.index, np.flatnonzero(warming))

    if robot := problem.robot:  # Between two joints of one body, an MJCF has no place for a mass.
        solid = [model.tree.frame(x.name)[0] for x in robot.links.values() if not x.frame_only]
        free &= ~parameters.having("inertia") | np.isin(parameters.index, solid)

    ripple = parameters.having("ripple")
    free[ripple] &= _turns_far(problem, model)[parameters.index[ripple]]

    sizes = Sizes.of(runs)
    lower, upper = shape_limits(parameters, sizes)
    space = Space.of(parameters, free=free, lower=lower, upper=upper).restricted(settings)
    values = np.where(space.lower == space.upper, space.values, parameters.values)
    if problem.start is None:
        values = np.where(space.free, starting_shapes(parameters, sizes), values)
    limits = space.lower, space.upper
    prior, start = make_prior(model, replace(parameters, values=values), sizes, space.free, limits)
    step = max(float(np.median(run.dt[1:])) for run in runs)
    spread = np.where(parameters.having("timing"), max(_USUAL_LEAD, step / 2), prior.spread)
    # However little the torque varies, an offset may be all that the start leaves unexplained.
    left = problem.stack([run.tau - linearisation.predict(parameters.values, run) for run in runs])
    offsets = parameters.having("offset")
    spread[offsets] = np.fmax(spread[offsets], abs(left.mean(axis=0)))
    prior = replace(prior, spread=spread)
    return linearisation, least_squares(linearisation, runs, prior, start, sizes.torque)


def _turns_far(problem: Problem, model: PhysicalModel) -> np.ndarray:
    """(n,) which joints cover a whole period of the faster ripple; less could be anything."""
    travel = np.ptp(problem.stack([run.motion.q for run in problem.runs]), axis=0)
    return (travel > np.pi / 2) & ~model.tree.prismatic
