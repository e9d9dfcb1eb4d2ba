"""The typical sizes of a robot's signals, which keep every learned function near 1."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from torquefit.numerics.arrays import Array, Bool, Float, JointBatch, JointRows, JointVector
from torquefit.numerics.stored import stored

CREEP = 0.03
"""The share of a joint's typical speed over which its direction turns from 0 to nearly 1."""
STILLEST = 0.05
"""No joint's spread counts as less than this share of the largest, lest noise be magnified."""


@stored("scales")
class Scales(eqx.Module):
    """Everything is in SI units, and every size is positive.

    Attributes:
        periodic: Whether each joint's position enters as its sine and cosine, survey (83).
        centre: The mean position.
        position: The spread about it; `speed`, `acceleration` and `torque` likewise.
    """

    periodic: tuple[bool, ...] = eqx.field(static=True)
    centre: JointVector
    position: JointVector
    speed: JointVector
    acceleration: JointVector
    torque: JointVector

    @classmethod
    def of(
        cls,
        q: JointRows,
        qd: JointRows,
        qdd: Float[Array, "_ n"],
        tau: JointRows,
        periodic: bool | Bool[Array, " n"] = True,
    ) -> "Scales":
        """The sizes of these samples."""
        flags = tuple(bool(flag) for flag in np.broadcast_to(periodic, q.shape[1:]))
        torque = np.where(tau.std(axis=0) > 0, tau.std(axis=0), 1.0)
        return cls(flags, q.mean(axis=0), _spread(q), _spread(qd), _spread(qdd), torque)

    def pose(self, q: JointBatch) -> Float[Array, "*batch 2*n"]:
        """The sines, then the cosines; the scaled position and 0 where not periodic."""
        turning, offset = np.array(self.periodic), q - self.centre
        sine = jnp.where(turning, jnp.sin(offset), offset / self.position)
        return jnp.concatenate([sine, jnp.where(turning, jnp.cos(offset) - 1, 0.0)], axis=-1)

    def direction(self, qd: JointBatch) -> JointBatch:
        """A smooth sign of the speed: the step that friction makes."""
        return jnp.tanh(qd / (CREEP * self.speed))

    def state(self, q: JointBatch, qd: JointBatch) -> Float[Array, "*batch 4*n"]:
        """Pose, speed and direction."""
        return jnp.concatenate([self.pose(q), qd / self.speed, self.direction(qd)], axis=-1)


def _spread(values: JointRows) -> JointVector:
    deviation = values.std(axis=0)
    return np.maximum(deviation, STILLEST * deviation.max() or 1.0)
