"""Physical models drawn from a fit's uncertainty, for randomised simulation, survey 3.4.2."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from torquefit.estimation.parameters import ParameterSet
from torquefit.estimation.posterior import Posterior
from torquefit.models.physical import PhysicalModel
from torquefit.robot.inertia import pseudo_inertia


def draw_models(
    model: PhysicalModel, posterior: Posterior, rng: np.random.Generator, spread: float = 1.0
) -> Iterator[PhysicalModel]:
    """Draws about the model's values, with consistent inertias and no negative coefficient."""
    parameters = ParameterSet.of(model)
    posterior = posterior.conditional(parameters.names)
    index = np.array([parameters.names.index(name) for name in posterior.names], int)
    values = parameters.values[index]
    posterior = replace(
        posterior, values=values, lower=np.maximum(posterior.lower, parameters.lower[index])
    )
    bodies = np.flatnonzero(parameters.having("inertia", "payload")).reshape(-1, 10)
    solid = np.linalg.eigvalsh(pseudo_inertia(parameters.values[bodies]))[:, 0] > 0
    bodies = bodies[solid & np.isin(bodies, index).any(axis=1)]

    def whole(own: np.ndarray, others: np.ndarray) -> np.ndarray:
        others = others.copy()
        others[index] = own
        return others

    def growth(own: np.ndarray, change: np.ndarray) -> np.ndarray:
        """The rates at which the bodies' pseudo-inertias grow, relative to themselves."""
        now, step = whole(own, parameters.values), whole(change, 0 * parameters.values)
        inverse = np.linalg.inv(np.linalg.cholesky(pseudo_inertia(now[bodies])))
        return np.linalg.eigvalsh(inverse @ pseudo_inertia(step[bodies]) @ inverse.mT).ravel()

    for drawn in posterior.draws(rng, spread, growth):
        yield parameters.apply(model, whole(drawn, parameters.values))
