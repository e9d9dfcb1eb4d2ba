"""Finding the region in which a network may be trusted."""

from dataclasses import replace

import equinox as eqx
import numpy as np

from torquefit.identify.hybrid.rows import Rows, prototypes
from torquefit.models.hybrid.history import SMALLEST_ACCELERATION, SMALLEST_SPEED
from torquefit.models.hybrid.region import Region

PROTOTYPES = 64
SMALLEST_RANGE = (0.05, 5 * SMALLEST_SPEED, 5 * SMALLEST_ACCELERATION)
"""Half-widths of q, q̇ and q̈, so that noise on a joint that stood still does not count as new."""

_distance, _fade = eqx.filter_jit(Region.distance), eqx.filter_jit(Region.fade)


def fit_region(
    points: np.ndarray, rows: Rows, torque_scale: np.ndarray, seed: int
) -> tuple[Region, np.ndarray]:
    """The region of all `operating_point`s, and each row's fade in a region without its fold.

    The reach is the distance at which held-out folds lay from the others, as the evidence for a
    network goes just that far.
    """
    rng, joints = np.random.default_rng(seed), len(torque_scale)
    smallest = np.concatenate([np.repeat(SMALLEST_RANGE, joints), 0.25 * torque_scale])

    def around(index: np.ndarray) -> Region:
        low, high = np.quantile(points[index], [0.0005, 0.9995], axis=0)
        centre, half = (low + high) / 2, np.maximum((high - low) / 2, smallest[: len(low)])
        centres = prototypes((points[index] - centre) / half, PROTOTYPES, rng)
        return Region(centre, half, centres, np.ones(()))

    without = {fold: around(rows.outside(fold)) for fold in rows.folds}
    farthest = [
        np.quantile(np.asarray(_distance(region, points))[rows.inside(fold)], 0.99)
        for fold, region in without.items()
    ]
    reach = np.array(max(float(np.median(farthest)), 0.05))
    fade = np.zeros(len(points))
    for fold, region in without.items():
        held = rows.fold == fold
        fade[held] = np.asarray(_fade(replace(region, reach=reach), points))[held]
    return replace(around(rows.outside(None)), reach=reach), fade
