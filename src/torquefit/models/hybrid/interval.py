"""Prediction intervals from errors on held-out folds."""

import equinox as eqx
import numpy as np

from torquefit.models.hybrid.region import Region
from torquefit.numerics.arrays import Array, Bool, JointBatch, JointRows, JointVector
from torquefit.numerics.stored import stored

LEVEL = 0.9
RESTING = 0.03
"""The fraction of a joint's typical speed below which it counts as resting."""
FEWEST_ROWS = 50
"""Fewer errors, at rest or in motion, give no quantile of their own."""
_TOO_FEW = 0.75
"""An interval that covers less than this has failed; the shortfall is no longer luck."""


def coverage_warning(coverage: float, what: str) -> str:
    """A sentence if the interval covers too small a share of `what`, else nothing."""
    if not coverage < _TOO_FEW:
        return ""
    return (
        f"The {LEVEL:.0%} interval covers only {coverage:.0%} of {what}, so the conditions differ "
        "from the training logs', as with another payload or temperature. Do not rely on it there."
    )


@stored("torque_interval")
class Interval(eqx.Module):
    """Half the width of a 90% interval: at rest and in motion, blended by the joint's speed.

    Friction at rest depends on a past that no log shows in full, so errors there differ from
    those in motion. Outside its `region`, if it has one, the interval widens with the distance.
    `posterior_share` is how much of the variance that the parameters leave is added to it, and
    `warming` the share by which friction may differ on another day, if the folds could not show it.
    """

    resting: JointVector
    moving: JointVector
    speed: JointVector
    region: Region | None = None
    posterior_share: JointVector | float = 1.0
    warming: float = 0.0

    @classmethod
    def calibrated(cls, error: JointRows, qd: JointRows, typical: JointVector) -> "Interval":
        """The interval that covers `LEVEL` of each joint's held-out `error`."""
        size, speed = np.abs(error), RESTING * typical
        overall = np.quantile(size, LEVEL, axis=0)

        def quantile(chosen: Bool[Array, "rows n"]) -> JointVector:
            columns = zip(size.T, chosen.T, overall, strict=True)
            return np.array(
                [np.quantile(e[k], LEVEL) if k.sum() >= FEWEST_ROWS else q for e, k, q in columns]
            )

        shape = cls(quantile(np.abs(qd) < speed), quantile(np.abs(qd) >= speed), speed)
        factor = np.quantile(size / np.maximum(shape.half_width(qd), 1e-300), LEVEL, axis=0)
        return cls(factor * shape.resting, factor * shape.moving, speed)

    def half_width(self, qd: JointBatch) -> JointBatch:
        """moving + (resting − moving) / (1 + (q̇ / speed)²), in Nm."""
        return self.moving + (self.resting - self.moving) / (1 + (qd / self.speed) ** 2)
