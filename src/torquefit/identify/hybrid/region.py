"""Finding the region in which a network may be trusted."""

from dataclasses import replace
from typing import Any

import equinox as eqx
import numpy as np
from jax import Array
from scipy.cluster.vq import kmeans

from torquefit.estimation.training import in_batches
from torquefit.identify.rows import Rows
from torquefit.models.hybrid.history import SMALLEST_ACCELERATION, SMALLEST_SPEED
from torquefit.models.hybrid.region import Region

PROTOTYPES = 64
SMALLEST_RANGE = (0.05, 5 * SMALLEST_SPEED, 5 * SMALLEST_ACCELERATION)
"""Half-widths of q, q̇ and q̈, so that noise on a joint that stood still does not count as new."""
_SAMPLE = 4000


def fit_region(points: np.ndarray, rows: Rows) -> tuple[Region, np.ndarray]:
    """The region of all `operating_point`s, and each row's fade in a region without its fold.

    The reach is the distance at which held-out folds lay from the others, as the evidence for a
    network goes just that far.
    """
    rng, joints = np.random.default_rng(rows.problem.seed), rows.tau.shape[1]
    smallest = np.concatenate([np.repeat(SMALLEST_RANGE, joints), 0.25 * rows.problem.scale])

    def around(index: np.ndarray) -> Region:
        low, high = np.quantile(points[index], [0.0005, 0.9995], axis=0)
        centre, half = (low + high) / 2, np.maximum((high - low) / 2, smallest[: len(low)])
        centres = _prototypes((points[rng.permutation(index)[:_SAMPLE]] - centre) / half)
        return Region(centre, half, centres, np.ones(()))

    without = {fold: around(rows.outside(fold)) for fold in rows.folds}
    farthest = [
        np.quantile(np.asarray(_survey(region, points)[0])[rows.inside(fold)], 0.99)
        for fold, region in without.items()
    ]
    reach = np.array(max(float(np.median(farthest)), 0.05))
    fade = np.zeros(len(points))
    for fold, region in without.items():
        held = rows.fold == fold
        fade[held] = np.asarray(_survey(replace(region, reach=reach), points)[1])[held]
    return replace(around(rows.outside(None)), reach=reach), fade


def _prototypes(points: np.ndarray) -> np.ndarray:
    """k-means centres, (`PROTOTYPES`, D). Starting far apart, they serve rare points too."""
    chosen, gap = [0], np.full(len(points), np.inf)
    for _ in range(PROTOTYPES - 1):
        gap = np.minimum(gap, np.square(points - points[chosen[-1]]).sum(axis=1))
        chosen.append(int(gap.argmax()))
    return np.resize(kmeans(points, points[chosen], thresh=1e-2)[0], (PROTOTYPES, points.shape[1]))


@eqx.filter_jit
def _survey(region: Region, points: Any) -> tuple[Array, Array]:
    return in_batches(lambda point: (region.distance(point), region.fade(point)), points)
