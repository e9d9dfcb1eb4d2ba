"""Prediction intervals from errors on held-out folds."""

from typing import Any

import equinox as eqx
import numpy as np

from torquefit.numerics.stored import stored

LEVEL = 0.9
RESTING = 0.03
"""The fraction of a joint's typical speed below which it counts as resting."""


@stored("torque_interval")
class Interval(eqx.Module):
    """Half the width of a 90% interval: at rest and in motion, blended by the joint's speed.

    Friction at rest depends on a past that no log shows in full, so errors there differ from
    those in motion. All fields are (n,).
    """

    resting: Any
    moving: Any
    speed: Any

    @classmethod
    def calibrated(cls, error: np.ndarray, qd: np.ndarray, typical: np.ndarray) -> "Interval":
        """The interval that covers `LEVEL` of each joint's held-out `error`, (rows, n)."""
        size, speed = np.abs(error), RESTING * typical
        overall = np.quantile(size, LEVEL, axis=0)

        def quantile(chosen: np.ndarray) -> np.ndarray:
            columns = zip(size.T, chosen.T, overall, strict=True)
            return np.array(
                [np.quantile(e[rows], LEVEL) if rows.sum() >= 50 else q for e, rows, q in columns]
            )

        shape = cls(quantile(np.abs(qd) < speed), quantile(np.abs(qd) >= speed), speed)
        factor = np.quantile(size / np.maximum(shape.half_width(qd), 1e-300), LEVEL, axis=0)
        return cls(factor * shape.resting, factor * shape.moving, speed)

    def half_width(self, qd: Any) -> Any:
        """(..., n) in Nm."""
        return self.moving + (self.resting - self.moving) / (1 + (qd / self.speed) ** 2)
