"""Physical models drawn from a fit's uncertainty, for randomised simulation, survey 3.4.2."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import ndtr, ndtri

from torquefit.estimation.parameters import ParameterSet
from torquefit.models.physical import PhysicalModel
from torquefit.robot.inertia import pseudo_inertia

SWEEPS, WARM_UP = 3, 10
"""Sweeps over all directions between two draws, and draws discarded at the start."""


def draw_models(
    model: PhysicalModel,
    names: Sequence[str],
    covariance: np.ndarray,
    rng: np.random.Generator,
) -> Iterator[PhysicalModel]:
    """Draws from N(the model's values, covariance), cut off where physics forbids.

    Repairing plain draws would undo the correlations that keep the torque right, and rejecting
    them would reject nearly all. So this is a Gibbs sampler: along a line, consistent inertias
    and non-negative coefficients leave one interval, on which the normal is drawn exactly.
    """
    parameters = ParameterSet.of(model)
    index = np.array([parameters.names.index(name) for name in names])
    deviation = np.sqrt(np.maximum(np.diag(covariance), 1e-300))
    variances, axes = np.linalg.eigh(covariance / np.outer(deviation, deviation))
    root = np.zeros((len(parameters.values), len(index)))
    root[index] = deviation[:, None] * axes * np.sqrt(np.maximum(variances, 0.0))
    bodies = np.flatnonzero(parameters.having("inertia", "payload")).reshape(-1, 10)
    solid = np.linalg.eigvalsh(pseudo_inertia(parameters.values[bodies]))[:, 0] > 0
    bodies = bodies[solid & root[bodies].any(axis=(1, 2))]
    lower = np.minimum(parameters.lower, parameters.values)
    # The principal axes mix a correlated normal; the others lead single parameters off a bound.
    leading = root[index] / deviation[:, None]
    lines = np.vstack([np.eye(len(index)), leading[leading.any(axis=1)]])
    lines /= np.linalg.norm(lines, axis=1, keepdims=True)

    position, values, drawn = np.zeros(len(index)), parameters.values.copy(), 0
    while True:
        for line in lines[rng.permutation(np.tile(np.arange(len(lines)), SWEEPS))]:
            change, here = root @ line, position @ line
            first, last = ndtr(here + _interval(values, change, lower, bodies))
            step = ndtri(rng.uniform(first, last)) - here if first < last else 0.0
            position, values = position + step * line, values + step * change
        drawn += 1
        if drawn > WARM_UP:
            yield parameters.apply(model, values)


def _interval(
    values: np.ndarray, change: np.ndarray, lower: np.ndarray, bodies: np.ndarray
) -> np.ndarray:
    """The least and greatest t for which values + t · change is physical."""
    inverse = np.linalg.inv(np.linalg.cholesky(pseudo_inertia(values[bodies])))
    growth = np.linalg.eigvalsh(inverse @ pseudo_inertia(change[bodies]) @ inverse.mT)
    # Each limit reads 1 + t · rate > 0.
    rates = np.concatenate([growth.ravel(), change / np.maximum(values - lower, 1e-300)])
    return -0.999 / np.array([rates.max(initial=1e-300), rates.min(initial=-1e-300)])
