"""Where a network has been trained and checked."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from torquefit.logs.motion import Motion
from torquefit.numerics.arrays import Array, Float, JointBatch, JointVector, Scalar
from torquefit.numerics.stored import stored

BOX_MARGIN, DISTANCE_MARGIN = 0.25, 0.5
"""The shares of the box and of the reach, beyond them, over which a network fades out."""
MOST_NOVELTY = 4.0
"""The most by which an interval widens: farther out, no width is backed by evidence."""


def operating_point(motion: Motion, load: JointBatch | None = None) -> Float[Array, "*batch size"]:
    """[q, q̇, q̈] and, where a model knows it, the load, which also tells of a new payload."""
    parts = [motion.q, motion.qd, motion.qdd, *([] if load is None else [load])]
    return jnp.concatenate(parts, axis=-1)


@stored("trust_region")
class Region(eqx.Module):
    """Operating points that are inside the training data's box and near one of its prototypes.

    The box catches any one coordinate that leaves its range. The prototypes catch new
    combinations within it: a log of one trajectory fills the box, yet is only a curve.

    Attributes:
        centre: Of the box; `half_width` is half its size, and the unit of all distances.
        prototypes: Typical training points, in those units.
        reach: The distance from the prototypes up to which held-out data has checked the model.
    """

    centre: Float[Array, " size"]
    half_width: Float[Array, " size"]
    prototypes: Float[Array, "prototypes size"]
    reach: Scalar

    def position(self, point: Float[Array, "*batch size"]) -> Float[Array, "*batch size"]:
        """`point` in units in which the box is [−1, 1]."""
        return (point - self.centre) / self.half_width

    def typical_pose(self, joints: int) -> JointVector:
        """The pose of the prototype that is nearest to standing still."""
        rates = slice(joints, 3 * joints)
        motion = self.prototypes[:, rates] + self.centre[rates] / self.half_width[rates]
        calmest = self.prototypes[np.square(motion).sum(axis=1).argmin()]
        return (self.centre + self.half_width * calmest)[:joints]

    def distance(self, point: Float[Array, "*batch size"]) -> Float[Array, " *batch"]:
        """To the nearest prototype."""
        position = self.position(point)
        offsets = jnp.sum(self.prototypes**2, axis=1) - 2 * (position @ self.prototypes.T)
        return jnp.sqrt(jnp.maximum(jnp.min(offsets, -1) + jnp.sum(position**2, -1), 1e-12))

    def fade(self, point: Float[Array, "*batch size"]) -> Float[Array, " *batch"]:
        """1 inside, falling smoothly to exactly 0 at a margin beyond the box or the reach."""
        beyond_box = (jnp.max(jnp.abs(self.position(point)), axis=-1) - 1) / BOX_MARGIN
        beyond_reach = (self.distance(point) / self.reach - 1) / DISTANCE_MARGIN
        inside = jnp.clip(1 - jnp.maximum(beyond_box, beyond_reach), 0, 1)
        return inside**2 * (3 - 2 * inside)

    def novelty(self, point: Float[Array, "*batch size"]) -> Float[Array, " *batch"]:
        """The distance in units of the reach, from 1 to `MOST_NOVELTY`."""
        return jnp.clip(self.distance(point) / self.reach, 1, MOST_NOVELTY)
