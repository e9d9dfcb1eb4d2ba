"""The preset with locally weighted regression on the physical model's residual, survey 3.3."""

from typing import Annotated

import jax
import numpy as np

from torquefit.estimation.folds import evenly
from torquefit.estimation.options import between
from torquefit.identify.problem import Fitted, Problem
from torquefit.identify.rows import Rows
from torquefit.identify.structured.residuals import Residuals
from torquefit.models.structured.lwpr import LocalResidual, ReceptiveField, blend, learn_rows
from torquefit.models.structured.residual import OWN
from torquefit.tables import Table

SAMPLES = 4000
"""Each pass takes this many rows, repeating those of a short log and thinning a long one."""


def lwpr(
    problem: Problem,
    *,
    fields: Annotated[int, between(1, 500)] = 48,
    projections: Annotated[int, between(1, 8)] = 3,
    reach: Annotated[float, between(0.01, 100)] = 1.0,
    forgetting: Annotated[float, between(0.9, 1)] = 0.9995,
    periodic: bool = True,
) -> Fitted:
    """Local linear models that keep learning, one sample at a time, through `parts.online`.

    Args:
        fields: The most receptive fields for a joint.
        projections: The most directions in which a field has a slope.
        reach: A new field's size in its joint's own inputs, in typical sizes of them.
        forgetting: The share of its past that a fully active field keeps at each sample.
        periodic: Give revolute joints' positions as sines and cosines.
    """
    data = Residuals.of(Rows.of(problem, periodic))
    held, rng = data.rows.held, np.random.default_rng(problem.seed)
    count, size = data.inputs.shape[1:]
    # A joint's own inputs place a field, and so does the pose, the less the more joints there are.
    rates = np.repeat([0.7, 4 / count, 0.1], [OWN, 2 * count, size - OWN - 2 * count]) / reach
    start = ReceptiveField.unused(np.tile(rates, (count, 1)), fields, projections)

    def learn(state: ReceptiveField, rows: np.ndarray) -> ReceptiveField:
        order = np.resize(rng.permutation(evenly(np.flatnonzero(rows), SAMPLES)), SAMPLES)
        return learn_rows(state, data.inputs[order], data.target[order], forgetting)

    def predict(state: ReceptiveField, rows: np.ndarray) -> np.ndarray:
        return np.asarray(jax.lax.map(lambda x: blend(state, x), data.inputs[rows]))

    problem.progress("Fitting local models", 0.0)
    tuning = data.rows.fold == problem.tuning_fold
    offered = predict(learn(start, ~tuning), tuning)
    agreement = np.sum(offered * data.unseen[tuning], axis=0)
    trust = np.clip(agreement / (np.sum(offered**2, axis=0) + 1e-12), 0, 1)
    problem.progress("Fitting local models", 0.5)
    first, local = learn(start, ~held), np.full(data.target.shape, np.nan)
    local[held] = predict(first, held)
    final = jax.tree.map(np.asarray, learn(first, np.ones_like(held)))
    problem.progress("Fitting local models", 1.0)
    table = Table(
        "Local models",
        ("Joint", "Fields", "Trust"),
        list(zip(problem.joints, (final.weight > 0).sum(axis=1), trust, strict=True)),
        "Trust is the share of the local models' torque that held up on a training fold.",
    )
    model = LocalResidual(data.base, data.rows.scales, final, trust, np.asarray(forgetting))
    return Fitted(model, data.out_of_fold(trust * local), tables=(table,))
