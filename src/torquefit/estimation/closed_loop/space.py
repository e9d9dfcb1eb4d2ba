"""The parameters of a simulated loop, in coordinates in which a step of 1 is a large change."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from torquefit.estimation.parameters import ParameterSet
from torquefit.estimation.prior import Sizes, shape_limits, spreads
from torquefit.estimation.space import Space
from torquefit.models.physical import PhysicalModel
from torquefit.robot import inertia
from torquefit.robot.setup.root import FitSetup

THESIS_FRICTION = ("offset", "viscous", "coulomb", "degressive", "degressive_sharpness")
_WEAKEST_BODY = 1e-3  # Of the heaviest: the scale of a body that is described as massless.


def loop_space(
    model: PhysicalModel,
    parameters: ParameterSet,
    free: np.ndarray,
    sizes: Sizes,
    bounds: Mapping[str, tuple[float, float]],
    further: Mapping[str, tuple] | None = None,
) -> Space:
    """The user's `bounds` hold; the default ones give way to a starting value beyond them.

    `further` gives (scale, lower, upper) for each key that is not the model's. A scale of NaN
    stands for a search by factors.
    """
    values, scale = parameters.values, spreads(parameters, sizes)
    lower, upper = shape_limits(parameters, sizes)
    scale[~parameters.linear & (lower > 0)] = np.nan
    bodies = np.flatnonzero(parameters.having("inertia", "payload")).reshape(-1, 10)
    scale[bodies] = _body_scales(model, values[bodies])
    for key, settings in (further or {}).items():
        chosen = parameters.having(key)
        scale[chosen], lower[chosen], upper[chosen] = settings
    by_factors = np.isnan(scale)
    inside = np.where(by_factors & (values <= 0), lower, values)
    space = Space.of(
        parameters,
        free=free,
        lower=np.minimum(lower, inside),
        upper=np.maximum(upper, inside),
        scale=np.where(by_factors | ~np.isfinite(scale) | (scale == 0), 1.0, scale),
        floor=np.where(by_factors, 0.0, np.nan),
        spread=1.0,
    ).restricted(FitSetup(bounds=dict(bounds)))
    # No factor leads away from zero.
    lower = np.where(by_factors & (space.lower <= 0), np.minimum(lower, space.upper), space.lower)
    values = np.where(space.free, space.values.clip(lower, space.upper), space.values)
    return replace(space.at(values), lower=lower, centre=values)


def joints_of(model: PhysicalModel, parameters: ParameterSet) -> np.ndarray:
    """(P,) the joint whose signals each parameter affects most."""
    joints, bodies = parameters.index.copy(), parameters.having("inertia", "payload")
    joints[bodies] = [model.tree.drivers(body)[-1] for body in joints[bodies]]
    return joints


def friction_in_use(parameters: ParameterSet) -> np.ndarray:
    """(P,) the five per joint of the thesis's (4.20), and each further coefficient that is set."""
    coefficients = parameters.having("friction") & parameters.linear
    coefficients &= ~parameters.having("viscous_temperature", "coulomb_temperature")
    return parameters.having(*THESIS_FRICTION) | (coefficients & (parameters.values != 0))


def _body_scales(model: PhysicalModel, bodies: np.ndarray) -> np.ndarray:
    """(bodies, 10) from each one's mass and the robot's size. The payload's mass may be unknown."""
    length = max(np.linalg.norm(model.tree.placement[:, :3, 3], axis=1).mean(), 0.1)
    mass = np.maximum(bodies[:, 0], _WEAKEST_BODY * bodies[:, 0].max() + 1e-6)
    mass[-1] = max(mass[-1], 0.1 * bodies[:, 0].sum())
    powers = np.array([unit.count("m") + unit.count("²") for unit in inertia.UNITS])
    return mass[:, None] * (length / 2) ** powers
