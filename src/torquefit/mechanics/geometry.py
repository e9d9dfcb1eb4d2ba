"""Small changes to where each joint sits, as parameters."""

from dataclasses import replace
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np

from torquefit.mechanics.joints import skew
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
    """The pose with the shift change[:3] and the rotation `cayley(change[3:])`."""
    return jnp.eye(4).at[:3, :3].set(cayley(change[3:])).at[:3, 3].set(change[:3])


def cayley(turn: Float[Array, "*rows 3"], xp: ModuleType = jnp) -> Float[Array, "*rows 3 3"]:
    """R = (1 − S)⁻¹ (1 + S) with S = [turn / 2]ₓ: an exact rotation, with no singularity at 0."""
    half = skew(turn / 2)
    return (
        np.eye(3) + 2 * (half + half @ half) / (1 + xp.sum(turn**2, axis=-1) / 4)[..., None, None]
    )
