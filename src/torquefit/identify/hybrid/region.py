"""Finding the region in which a network may be trusted."""

from dataclasses import replace

import equinox as eqx
import numpy as np
from scipy.cluster.vq import kmeans

from torquefit.estimation.folds import spread_out
from torquefit.estimation.training import in_batches
from torquefit.identify.rows import Rows
from torquefit.models.hybrid.history import SMALLEST_ACCELERATION, SMALLEST_SPEED
from torquefit.models.hybrid.region import Region
from torquefit.numerics.arrays import Array, Float, RowValues

PROTOTYPES = 64
SMALLEST_RANGE = (0.05, 5 * SMALLEST_SPEED, 5 * SMALLEST_ACCELERATION)
"""Half-widths of q, q̇ and q̈, so that noise on a joint that stood still does not count as new."""
_SAMPLE = 4000
_OUTLIERS, _REACHED, _LEAST_REACH = 0.0005, 0.99, 0.05
"""The share of rows left outside each face of the box; of held-out rows within the reach."""


def fit_region(points: Float[Array, "rows size"], rows: Rows) -> tuple[Region, RowValues]:
    """The region of all `operating_point`s, and each row's fade in a region without its fold.

    The reach is the distance at which held-out folds lay from the others, as the evidence for a
    network goes just that far.
    """
    rng, joints = np.random.default_rng(rows.problem.seed), rows.tau.shape[1]
    smallest = np.concatenate([np.repeat(SMALLEST_RANGE, joints), 0.25 * rows.problem.scale])

    def around(index: np.ndarray) -> Region:
        low, high = np.quantile(points[index], [_OUTLIERS, 1 - _OUTLIERS], axis=0)
        centre, half = (low + high) / 2, np.maximum((high - low) / 2, smallest[: len(low)])
        centres = _prototypes((points[rng.permutation(index)[:_SAMPLE]] - centre) / half)
        return Region(centre, half, centres, np.ones(()))

    without = {fold: around(rows.outside(fold)) for fold in rows.folds}
    farthest = [
        np.quantile(
            np.asarray(_distances_and_fades(region, points)[0])[rows.inside(fold)], _REACHED
        )
        for fold, region in without.items()
    ]
    reach = np.array(max(float(np.median(farthest)), _LEAST_REACH))
    fade = np.zeros(len(points))
    for fold, region in without.items():
        held = rows.fold == fold
        fade[held] = np.asarray(_distances_and_fades(replace(region, reach=reach), points)[1])[held]
    return replace(around(rows.outside(None)), reach=reach), fade


def _prototypes(points: Float[Array, "rows size"]) -> np.ndarray:
    """k-means centres, (`PROTOTYPES`, D). Starting far apart, they serve rare points too."""
    chosen = spread_out(points, PROTOTYPES)[0]
    return np.resize(kmeans(points, points[chosen], thresh=1e-2)[0], (PROTOTYPES, points.shape[1]))


@eqx.filter_jit
def _distances_and_fades(
    region: Region, points: Float[Array, "rows size"]
) -> tuple[RowValues, RowValues]:
    return in_batches(lambda point: (region.distance(point), region.fade(point)), points)
