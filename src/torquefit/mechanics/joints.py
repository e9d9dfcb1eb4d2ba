"""How each kind of joint moves its child."""

from types import ModuleType
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from torquefit.numerics.arrays import Array, Float, Rotation, Vector3

FREE_POSITIONS, FREE_VELOCITIES = 7, 6
"""A free joint's position is x, y, z and the quaternion qx, qy, qz, qw. Its velocity is the linear
and then the angular one, both in the child's axes."""


class Subspace(NamedTuple):
    """S in [v; ω] = S · the joint's velocity, in the child's axes. None stands for zeros.

    Each part is (3,) for a joint with one velocity, and (k, 3) for one with k.
    """

    linear: Float[Array, "*k 3"] | None
    angular: Float[Array, "*k 3"] | None


FREE = Subspace(np.eye(6)[:, :3], np.eye(6)[:, 3:])


def joint_motion(
    axis: Vector3, sliding: bool, position: Float[Array, "*rows"] | float, xp: ModuleType = jnp
) -> tuple[Float[Array, "... 3 3"], Float[Array, "... 3"]]:
    """The rotation and translation of a joint at one `position` or many, computed with `xp`.

    R = a aᵀ + cos q · (1 − a aᵀ) + sin q · [a]ₓ. For an axis along x, y or z each entry has one
    term in this form, so the C compiler is left with no needless arithmetic.
    """
    amount = xp.asarray(position)[..., None]
    if sliding:
        return np.eye(3), axis * amount
    along, angle = axis[:, None] * axis[None, :], amount[..., None]
    return along + xp.cos(angle) * (np.eye(3) - along) + xp.sin(angle) * skew(axis), np.zeros(3)


def free_motion(position: Float[Array, "7"]) -> tuple[Rotation, Vector3]:
    """R = 1 + 2 (w K + K²) / |quaternion|² with K = [x, y, z]ₓ, and the translation."""
    turn, w = skew(position[3:6]), position[6]
    return np.eye(3) + (w * turn + turn @ turn) * (2 / (position[3:] @ position[3:])), position[:3]


def skew(vector: Float[Array, "*rows 3"]) -> Float[Array, "*rows 3 3"]:
    """[v]ₓ, for which [v]ₓ w = v × w."""
    signs = np.array([[0.0, -1, 1], [1, 0, -1], [-1, 1, 0]])
    return vector[..., np.array([[0, 2, 1], [2, 0, 0], [1, 0, 0]])] * signs
