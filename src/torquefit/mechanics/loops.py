"""Closed chains: the equations c(x) = 0 that tie passive joints to driven ones, and their solution.

x holds the n driven joints and then the m passive ones.
"""

from dataclasses import replace
from types import ModuleType
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from torquefit.codegen import native
from torquefit.errors import InputError
from torquefit.mechanics.joints import joint_motion
from torquefit.numerics.arrays import (
    Array,
    Float,
    JointRows,
    JointVector,
    Pose,
    Rotation,
    RowMask,
    Scalar,
    Vector3,
)
from torquefit.numerics.stored import stored

STEPS, REFINEMENTS = 10, 4
"""Newton iterations on the way from the described posture, and at its end."""
NEAR_SINGULAR, _PLANNED = 0.05, 0.15
"""The least leverage at all and in a planned motion, as a share of that in the described posture.
For a four-bar that is drawn square, it is the sine of the transmission angle."""
GAP = 1e-4
"""How far a loop may stay open, as a share of its size. Descriptions round their lengths."""


@stored("branch")
class Branch(eqx.Module):
    """The k joints from the link where a loop forks out to one of its ends, as in a `Tree`."""

    coordinates: tuple[int, ...] = eqx.field(static=True)
    sliding: tuple[bool, ...] = eqx.field(static=True)
    multiplier: Float[Array, " k"]
    offset: Float[Array, " k"]
    placement: Float[Array, "k 4 4"]
    axis: Float[Array, "k 3"]
    end: Pose

    def pose(self, x: Array, xp: ModuleType) -> tuple[Rotation, Vector3]:
        """Of the end, in the link of the fork."""
        rotation, origin = self.end[:3, :3], self.end[:3, 3]
        for i in reversed(range(len(self.coordinates))):
            position = self.multiplier[i] * x[self.coordinates[i]] + self.offset[i]
            turn, shift = joint_motion(self.axis[i], self.sliding[i], position, xp)
            fixed = self.placement[i]
            rotation = fixed[:3, :3] @ (turn @ rotation)
            origin = fixed[:3, :3] @ (turn @ origin + shift) + fixed[:3, 3]
        return rotation, origin


@stored("meeting")
class Meeting(eqx.Module):
    """Two branches end at one point, and with `weld` in one orientation. `size` is in m."""

    branches: tuple[Branch, Branch]
    weld: bool = eqx.field(static=True)
    size: Scalar

    def error(self, x: Array, xp: ModuleType) -> Array:
        """The gap over `size`, and for a weld the sine of the twist times its axis."""
        (first, here), (second, there) = (branch.pose(x, xp) for branch in self.branches)
        gap = (here - there) / self.size
        if not self.weld:
            return gap
        twist = first @ second.T
        return xp.concatenate(
            [gap, (twist - twist.T)[np.array([2, 0, 1]), np.array([1, 2, 0])] / 2]
        )


@stored("linkage")
class Linkage(eqx.Module):
    """l₀ = Σ polynomialₖ l₁ᵏ, where lᵢ = weightsᵢ · x + constantᵢ + the lengths of spansᵢ.

    A span is the straight line between the ends of two branches.
    """

    weights: Float[Array, "2 coordinates"]
    constants: Float[Array, "2"]
    spans: tuple[tuple[tuple[Branch, Branch], ...], ...]
    polynomial: Float[Array, " order"]

    def error(self, x: Array, xp: ModuleType) -> Array:
        """(1,) the left side less the right."""
        first, second = (
            self.weights[side] @ x
            + self.constants[side]
            + sum(xp.linalg.norm(a.pose(x, xp)[1] - b.pose(x, xp)[1]) for a, b in self.spans[side])
            for side in (0, 1)
        )
        return xp.stack([first - sum(a * second**k for k, a in enumerate(self.polynomial))])


@stored("closure")
class Closure(eqx.Module):
    """All loops of a robot. Their equations may be redundant, as those of a planar linkage are.

    Attributes:
        passive: The names of the m joints that follow.
        drivers: For each of them, the driven joints that move it.
        home: x in the described assembly.
        leverage: (m,) there, how much of each passive joint's column of ∂c/∂x those before it
            cannot give. One of these vanishes in a singular posture.
        periodic: (n,) 1 for a joint that may turn on and on, as a crank does.
        armature: (m,) inertia on the passive joints themselves, in kg·m².
        limits: (2, m) the passive joints' lowest and highest positions.
        margin: The least leverage that is accepted, as a share of `leverage`.
        limited: Whether postures beyond the `limits` are refused too.
    """

    passive: tuple[str, ...] = eqx.field(static=True)
    drivers: tuple[tuple[int, ...], ...] = eqx.field(static=True)
    equations: tuple[Meeting | Linkage, ...]
    home: Float[Array, " coordinates"]
    leverage: Float[Array, " m"]
    periodic: JointVector
    armature: Float[Array, " m"]
    limits: Float[Array, "2 m"]
    margin: float = eqx.field(static=True, default=NEAR_SINGULAR)
    limited: bool = eqx.field(static=True, default=False)

    def for_planning(self) -> "Closure":
        """The same with the room that a planned motion should keep."""
        return replace(self, margin=_PLANNED, limited=True)

    def error(self, x: Array) -> Array:
        """c(x), (equations,)."""
        return jnp.concatenate([equation.error(x, jnp) for equation in self.equations])

    def positions(self, q: JointVector) -> Float[Array, " m"]:
        """The passive joints, or NaN where `q` cannot be reached on the described assembly."""
        return _positions(self, q)

    def ratios(self, x: Array) -> Float[Array, "m n"]:
        """G = ∂ passive / ∂ driven = −(∂c/∂ passive)⁺ ∂c/∂ driven."""
        reaches = [np.isin(range(len(self.periodic)), own) for own in self.drivers]
        by_driven = _jacobian(self, x)[:, : len(self.periodic)]
        return jnp.where(np.array(reaches), _cancelling(self, x, by_driven), 0.0)

    def drift(self, x: Array, rates: Array) -> Float[Array, " m"]:
        """Ġ q̇: the passive joints' acceleration while the driven ones keep their speeds."""
        slope = lambda x: jax.jvp(self.error, (x,), (rates,))[1]  # noqa: E731
        return _cancelling(self, x, jax.jvp(slope, (x,), (rates,))[1])


def closes(closure: Closure, q: JointRows) -> RowMask:
    """Which postures are on the described assembly, and clear of singular ones."""
    solve = native.kept(
        ("closure", closure), lambda: native.map_rows(lambda _, x: closure.positions(x))
    )
    return np.isfinite(solve(None, q)).all(axis=1)


def following(
    closure: Closure, q: JointRows, qd: JointRows, qdd: JointRows
) -> tuple[Float[Array, "rows m"], Float[Array, "rows m n"], Float[Array, "rows m"]]:
    """For each row the passive joints' positions, G, and their accelerations."""

    def follow(_: None, row: tuple[Array, ...]) -> tuple[Array, ...]:
        passive = closure.positions(row[0])
        x = jnp.concatenate([row[0], passive])
        ratios = closure.ratios(x)
        drift = closure.drift(x, jnp.concatenate([row[1], ratios @ row[1]]))
        return passive, ratios, ratios @ row[2] + drift

    return native.kept(("following", closure), lambda: native.map_rows(follow))(None, (q, qd, qdd))


def check_closed(closure: Closure | None, q: JointRows, source: str) -> None:
    """Refuse the rows of `q` at which the loops do not close. Rows with a NaN pass."""
    if closure and (open_ := ~closes(closure, q) & np.isfinite(q).all(axis=1)).any():
        row = int(open_.argmax())
        limits = " takes a passive joint beyond its limits," * closure.limited
        raise InputError(
            f"{source}: at q = {np.round(q[row], 4).tolist()} (row {row + 1}, of {open_.sum()} "
            f"such) the closed chain is near a singular posture,{limits} or cannot be reached from "
            "the described one. Check the joints' units, signs and zeros, and keep clear of there."
        )


@jax.jit
def _jacobian(closure: Closure, x: Array) -> Array:
    return jax.jacfwd(closure.error)(x)


def _orthogonalised(closure: Closure, x: Array) -> tuple[Array, Array]:
    """L and Q, (m, equations), with (∂c/∂ passive)ᵀ = L Q and orthonormal rows in Q."""
    rows = _jacobian(closure, x)[:, len(closure.periodic) :].T
    factor = jnp.linalg.cholesky(rows @ rows.T)
    return factor, jax.scipy.linalg.solve_triangular(factor, rows, lower=True)


def _cancelling(closure: Closure, x: Array, error: Array) -> Array:
    """The change of the passive joints that takes away a small `error`."""
    factor, directions = _orthogonalised(closure, x)
    return -jax.scipy.linalg.solve_triangular(factor.T, directions @ error, lower=False)


@jax.custom_jvp
@jax.jit
def _positions(closure: Closure, q: Array) -> Array:
    """Move the driven joints from home to `q` in a straight line, and let the others follow.

    Small steps keep Newton's method on one assembly. Two assemblies meet only in a singular
    posture, and a row of Q turns over when the way passes through one. Each iteration also goes
    along the tangent to the next point: a secant would carry the last error over, and grow it.
    """
    start, passive = jnp.split(closure.home, [len(q)])
    turns = closure.periodic * jnp.floor((q - start) / (2 * np.pi) + 0.5)
    way = q - start - 2 * np.pi * turns

    def opening(x: Array) -> Array:
        """What one step of the driven joints alone adds to c."""
        return jax.jvp(closure.error, (x,), (jnp.concatenate([way / STEPS, 0 * passive]),))[1]

    def newton(count: Array, carry: Any) -> Any:
        passive, before, regular, _, _ = carry
        x = jnp.concatenate([start + way * jnp.minimum((count + 1) / STEPS, 1.0), passive])
        (factor, directions), error = _orthogonalised(closure, x), closure.error(x)
        regular = jnp.minimum(regular, jnp.min(jnp.sum(directions * before, axis=1)))
        ahead = error + opening(x) * (count + 1 < STEPS)
        step = jax.scipy.linalg.solve_triangular(factor.T, directions @ ahead, lower=False)
        leverage = jnp.min(jnp.diagonal(factor) / closure.leverage)
        return passive - step, directions, regular, leverage, error @ error

    directions = _orthogonalised(closure, closure.home)[1]
    first = passive + _cancelling(closure, closure.home, opening(closure.home))
    carry = (first, directions, *jnp.ones(3, first.dtype))
    passive, *_, regular, leverage, gap = jax.lax.fori_loop(0, STEPS + REFINEMENTS, newton, carry)
    sound = (regular > 0) & (leverage > closure.margin) & (gap < GAP**2)
    if closure.limited:
        sound &= jnp.all((closure.limits[0] <= passive) & (passive <= closure.limits[1]))
    return jnp.where(sound, passive, jnp.nan)


@_positions.defjvp
def _positions_change(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """By the implicit function theorem, so that no derivative passes through the iterations."""
    passive = _positions(*primals)
    opened = lambda closure, q: closure.error(jnp.concatenate([q, passive]))  # noqa: E731
    x = jnp.concatenate([primals[1], passive])
    return passive, _cancelling(primals[0], x, jax.jvp(opened, primals, tangents)[1])
