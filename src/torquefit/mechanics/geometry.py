"""Small changes to where each joint sits, as parameters."""

from dataclasses import replace

import jax
import jax.numpy as jnp

from torquefit.mechanics.kinematics import cross
from torquefit.mechanics.terms import FORMATS, Declaration
from torquefit.mechanics.tree import Tree
from torquefit.numerics.arrays import Array, Float, Pose

_SHIFT = Declaration("m", 0.02, signed=True, linear=False, formats=FORMATS)
_TILT = Declaration("rad", 0.02, signed=True, linear=False, absolute=True, formats=FORMATS)
GEOMETRY = dict.fromkeys(("x", "y", "z"), _SHIFT) | dict.fromkeys(("rx", "ry", "rz"), _TILT)
"""Each body's displacement in its own frame. A shift's typical size is the mean link length."""


def displaced(tree: Tree, changes: Float[Array, "bodies 6"]) -> Tree:
    """The tree with each joint's origin moved by `changes`, in m and rad."""
    return replace(tree, placement=tree.placement @ jax.vmap(small_motion)(changes))


def small_motion(change: Float[Array, "6"]) -> Pose:
    """The pose with the shift change[:3] and the rotation R = (1 − S)⁻¹ (1 + S).

    S = [change[3:] / 2]ₓ. This is Cayley's map: an exact rotation, with no singularity at zero.
    """
    half = change[3:] / 2
    skew = jax.vmap(cross, (None, 0), 1)(half, jnp.eye(3))
    rotation = jnp.eye(3) + 2 * (skew + skew @ skew) / (1 + half @ half)
    return jnp.eye(4).at[:3, :3].set(rotation).at[:3, 3].set(change[:3])
