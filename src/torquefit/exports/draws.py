"""Values to randomise a simulation with: draws from a fit's posterior, none of them dangerous.

Where the logs hardly determine a value, its error would reach from nothing to twice itself. A
policy learns nothing from a robot without a motor, so such an error is cut down. The correlations
stay, since they keep what the logs do determine.
"""

from dataclasses import replace
from itertools import islice

import numpy as np

from torquefit.estimation.parameters import ParameterSet
from torquefit.estimation.posterior import Posterior
from torquefit.exports.drives import Drives, ServoDrives, TorqueDrives, Values
from torquefit.identify.structured.sampling import draw_models
from torquefit.models.servo import DECLARED, UNLIMITED
from torquefit.storage.model_file import ModelFile

WEAR = 0.1
WORN = ("damping", "friction", "coulomb", "memory")
"""Warmth and wear change these by about that share, however well a fit knows them."""
_WIDEST, _REACH = 0.15, 2.0
"""The largest standard error as a share of its value, and in such errors the furthest draw."""
FURTHEST = _WIDEST * _REACH


def drawn_values(stored: ModelFile, drives: Drives, count: int) -> tuple[Values, Values]:
    """The fitted values by name, and `count` draws of each. Without a posterior they are alike.

    A servo model's `mass` is the share by which each joint's link is heavier than described. A
    torque model's `inertia` has each link's ten parameters.
    """
    if isinstance(drives, ServoDrives):
        fitted = drives.values | {"mass": drives.model.servos.mass}
        return fitted, servo_draws(fitted, drives.model.joints, stored.posterior, count)
    model, posterior = drives.model, stored.posterior
    fitted = drives.values | {"inertia": model.loaded_inertia}
    parameters = ParameterSet.of(model)
    posterior = posterior and posterior.conditional(parameters.names)
    if posterior is None or not posterior.names:
        return fitted, {key: x[None] for key, x in fitted.items()}
    own = [parameters.names.index(name) for name in posterior.names]
    sizes = parameters.having("friction", "rotor", "mass")[own] & (parameters.lower[own] == 0)
    covariance = _narrowed(posterior, np.where(sizes, parameters.values[own], np.inf))
    models = list(
        islice(
            draw_models(model, replace(posterior, covariance=covariance), np.random.default_rng(0)),
            count,
        )
    )
    values = [TorqueDrives(x).values | {"inertia": x.loaded_inertia} for x in models]
    return fitted, {
        key: np.array([each.get(key, x) for each in values]) for key, x in fitted.items()
    }


def servo_draws(
    fitted: Values, joints: tuple[str, ...], posterior: Posterior | None, count: int
) -> Values:
    """(count, n) for each of the servos' `fitted` values, or those for another simulator."""
    places = {f"{x}.{key}": (key, i) for key in fitted for i, x in enumerate(joints)}
    places = {name: (key, i) for name, (key, i) in places.items() if fitted[key][i] < UNLIMITED}
    draws = {key: np.tile(x, (count, 1)) for key, x in fitted.items()}
    posterior = posterior and posterior.only(places)
    if posterior is None or not posterior.names:
        return draws
    values = np.array([fitted[key][i] for key, i in map(places.__getitem__, posterior.names)])
    keys = [places[name][0] for name in posterior.names]
    # An offset has no size to compare with, and a delay may well differ by all of itself.
    free = np.array([DECLARED[key].signed or key == "delay" for key in keys])
    sizes = np.where(np.equal(keys, "mass"), 1 + values, np.where(free, np.inf, values))
    covariance = _narrowed(posterior, sizes)
    reach = _REACH * np.where(sizes < np.inf, _WIDEST * sizes, np.sqrt(covariance.diagonal()))
    lower = np.fmax(values - reach, np.where(np.equal(keys, "delay"), 0.0, posterior.lower))
    upper = np.fmin(values + reach, posterior.upper)
    about = replace(posterior, values=values, covariance=covariance, lower=lower, upper=upper)
    drawn = np.array(list(islice(about.draws(np.random.default_rng(0)), count)))
    for name, column in zip(posterior.names, drawn.T, strict=True):
        draws[places[name][0]][:, places[name][1]] = column
    return draws


def _narrowed(posterior: Posterior, sizes: np.ndarray) -> np.ndarray:
    """The covariance, with no error above its share of `sizes`."""
    factor = np.minimum(_WIDEST * np.abs(sizes) / np.maximum(posterior.errors, 1e-300), 1.0)
    return posterior.covariance * np.outer(factor, factor)
