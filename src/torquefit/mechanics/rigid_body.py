"""Rigid-body dynamics, M(q) q̈ + C(q, q̇) q̇ + g(q) = τ, all from one Newton-Euler recursion.

Functions take one sample. `inertia` is (B, 10) as in `robot.inertia`, `gravity` is (3,) in the
root link's frame, and joint vectors are (n,), all in SI units.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from torquefit.mechanics.kinematics import body_poses, cross, local_poses
from torquefit.mechanics.tree import BASE, Tree
from torquefit.robot.inertia import TENSOR


def inverse_dynamics(tree: Tree, inertia: Any, gravity: Any, q: Any, qd: Any, qdd: Any) -> Array:
    """τ = M q̈ + C q̇ + g. Gravity enters as an upward acceleration of the base."""
    poses = local_poses(tree, q)
    motions = {BASE: (jnp.zeros(3), jnp.zeros(3), -jnp.asarray(gravity))}
    forces, moments = [], []
    for body, (rotation, lever) in enumerate(poses):
        spin, spin_rate, acceleration = motions[tree.parents[body]]
        acceleration = (acceleration + _turning(spin, spin_rate, lever)) @ rotation
        spin, spin_rate = spin @ rotation, spin_rate @ rotation
        axis = tree.axis[body] * tree.multiplier[body]
        speed, push = (axis * rate[tree.coordinates[body]] for rate in (qd, qdd))
        if tree.sliding[body]:
            acceleration = acceleration + push + 2 * cross(spin, speed)
        else:
            spin, spin_rate = spin + speed, spin_rate + push + cross(spin, speed)
        motions[body] = (spin, spin_rate, acceleration)
        force, moment = _wrench(inertia[body], *motions[body])
        forces.append(force)
        moments.append(moment)

    torques = [jnp.zeros(())] * len(tree.joints)
    for body, parent in reversed(list(enumerate(tree.parents))):
        effort = forces[body] if tree.sliding[body] else moments[body]
        torques[tree.coordinates[body]] += effort @ (tree.axis[body] * tree.multiplier[body])
        if parent != BASE:
            rotation, lever = poses[body]
            force = rotation @ forces[body]
            forces[parent] += force
            moments[parent] += rotation @ moments[body] + cross(lever, force)
    return jnp.stack(torques)


@jax.jit
def _turning(spin: Any, spin_rate: Any, lever: Any) -> Array:
    """ω̇ × r + ω × (ω × r): what turning adds to the acceleration of a point at r."""
    return cross(spin_rate, lever) + cross(spin, cross(spin, lever))


@jax.jit
def _wrench(parameters: Any, spin: Any, spin_rate: Any, acceleration: Any) -> tuple[Array, Array]:
    """Newton's and Euler's equations about the body's origin, with h = m c."""
    mass, first_moment, tensor = parameters[0], parameters[1:4], parameters[TENSOR]
    force = mass * acceleration + _turning(spin, spin_rate, first_moment)
    moment = tensor @ spin_rate + cross(spin, tensor @ spin) + cross(first_moment, acceleration)
    return force, moment


def gravity_torque(tree: Tree, inertia: Any, gravity: Any, q: Any) -> Array:
    """g(q), the torque that holds the robot still."""
    rest = jnp.zeros(len(tree.joints))
    return inverse_dynamics(tree, inertia, gravity, q, rest, rest)


def mass_matrix(tree: Tree, inertia: Any, q: Any) -> Array:
    """M(q), (n, n): column j is the torque for a unit q̈ⱼ, at rest and without gravity."""
    rest = jnp.zeros(len(tree.joints))
    columns = jax.vmap(lambda qdd: inverse_dynamics(tree, inertia, jnp.zeros(3), q, rest, qdd))(
        jnp.eye(len(rest))
    )
    # Mirroring makes M exactly symmetric, and lets the C compiler drop the other half.
    return jnp.where(jnp.tri(len(rest), dtype=bool), columns, columns.T)


def forward_dynamics(tree: Tree, inertia: Any, gravity: Any, q: Any, qd: Any, tau: Any) -> Array:
    """q̈ = M⁻¹ (τ − C q̇ − g)."""
    bias = inverse_dynamics(tree, inertia, gravity, q, qd, jnp.zeros(len(tree.joints)))
    return solve_inertia(mass_matrix(tree, inertia, q), tau - bias)


def solve_inertia(mass: Any, torque: Any) -> Array:
    """M⁻¹ τ for a positive definite M."""
    return jax.scipy.linalg.cho_solve((jnp.linalg.cholesky(mass), True), torque)


def regressor(tree: Tree, gravity: Any, q: Any, qd: Any, qdd: Any) -> Array:
    """Y in τ = Y · inertia.ravel(), (n, 10 B)."""
    torque = lambda inertia: inverse_dynamics(tree, inertia, gravity, q, qd, qdd)  # noqa: E731
    return jax.jacrev(torque)(jnp.zeros((len(tree.bodies), 10))).reshape(len(tree.joints), -1)


def kinetic_energy(tree: Tree, inertia: Any, q: Any, qd: Any) -> Array:
    """½ q̇ᵀ M q̇, in J."""
    return qd @ inverse_dynamics(tree, inertia, jnp.zeros(3), q, jnp.zeros(len(qd)), qd) / 2


def potential_energy(tree: Tree, inertia: Any, gravity: Any, q: Any) -> Array:
    """−Σ gᵀ (m p + R h) over the moving bodies, in J; zero at the root link's origin."""
    first_moments = [
        inertia[body][0] * origin + rotation @ inertia[body][1:4]
        for body, (rotation, origin) in enumerate(body_poses(tree, q))
    ]
    return -jnp.stack(first_moments).sum(axis=0) @ gravity
