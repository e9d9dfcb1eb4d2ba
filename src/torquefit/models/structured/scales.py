"""The typical sizes of a robot's signals, which keep every learned function near 1."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from torquefit.numerics.stored import stored

CREEP = 0.03
"""The share of a joint's typical speed over which its direction turns from 0 to nearly 1."""


@stored("scales")
class Scales(eqx.Module):
    """Every array is (n,), in SI units, and every size is positive.

    Attributes:
        periodic: Whether each joint's position enters as its sine and cosine, survey (83).
        centre: The mean position.
        position: The spread about it; `speed`, `acceleration` and `torque` likewise.
    """

    periodic: tuple[bool, ...] = eqx.field(static=True)
    centre: Any
    position: Any
    speed: Any
    acceleration: Any
    torque: Any

    @classmethod
    def of(cls, q: Any, qd: Any, qdd: Any, tau: Any, periodic: Any = True) -> "Scales":
        """From (rows, n) samples."""
        flags = tuple(bool(flag) for flag in np.broadcast_to(periodic, q.shape[1:]))
        torque = np.where(tau.std(axis=0) > 0, tau.std(axis=0), 1.0)
        return cls(flags, q.mean(axis=0), _spread(q), _spread(qd), _spread(qdd), torque)

    def pose(self, q: Any) -> Array:
        """(2 n,): the sines, then the cosines; the scaled position and 0 where not periodic."""
        turning, offset = np.array(self.periodic), q - self.centre
        sine = jnp.where(turning, jnp.sin(offset), offset / self.position)
        return jnp.concatenate([sine, jnp.where(turning, jnp.cos(offset) - 1, 0.0)], axis=-1)

    def direction(self, qd: Any) -> Array:
        """A smooth sign of the speed, (n,): the step that friction makes."""
        return jnp.tanh(qd / (CREEP * self.speed))

    def state(self, q: Any, qd: Any) -> Array:
        """(4 n,): pose, speed and direction."""
        return jnp.concatenate([self.pose(q), qd / self.speed, self.direction(qd)], axis=-1)


def _spread(values: np.ndarray) -> np.ndarray:
    """A joint that hardly moves must not have its noise magnified."""
    deviation = values.std(axis=0)
    return np.maximum(deviation, 0.05 * deviation.max() or 1.0)
