"""Rigid-body dynamics, M(q) q̈ + C(q, q̇) q̇ + g(q) = τ, all from one Newton-Euler recursion.

Functions take one sample. `gravity` is in the root link's frame, or the world's if the base floats,
and all is in SI units. With loops, the equations are those of the driven joints.
"""

import jax
import jax.numpy as jnp
import numpy as np

from torquefit.mechanics.kinematics import Configuration, body_poses, cross
from torquefit.mechanics.tree import BASE, Inertias, Tree
from torquefit.numerics.arrays import (
    Array,
    Float,
    JointMatrix,
    Positions,
    Scalar,
    Vector3,
    Velocities,
)
from torquefit.robot.inertia import TENSOR


def inverse_dynamics(
    tree: Tree, inertia: Inertias, gravity: Vector3, q: Positions, qd: Velocities, qdd: Velocities
) -> Velocities:
    """τ = M q̈ + C q̇ + g. Gravity enters as an upward acceleration of the base."""
    at = Configuration(tree, q)
    speeds, gains = at.velocities(qd), at.accelerations(qd, qdd)
    motions = {BASE: (jnp.zeros(3), jnp.zeros(3), -jnp.asarray(gravity))}
    forces, moments = [], []
    for body, (rotation, lever) in enumerate(at.local_poses):
        omega, alpha, acceleration = motions[tree.parents[body]]
        acceleration = (acceleration + _turning(omega, alpha, lever)) @ rotation
        carried, alpha = omega @ rotation, alpha @ rotation
        speed, gain = speeds[tree.coordinates[body]], gains[tree.coordinates[body]]
        omega, (linear, angular) = carried, tree.subspace(body)
        if angular is not None:
            turning = jnp.dot(speed, angular)
            omega, alpha = omega + turning, alpha + jnp.dot(gain, angular) + cross(omega, turning)
        if linear is not None:
            acceleration += jnp.dot(gain, linear) + cross(carried + omega, jnp.dot(speed, linear))
        motions[body] = (omega, alpha, acceleration)
        force, moment = _wrench(inertia[body], *motions[body])
        forces.append(force)
        moments.append(moment)

    efforts = [jnp.zeros(jnp.shape(gain)) for gain in gains]
    for index, armature in enumerate(tree.closure.armature if tree.closure else ()):
        efforts[len(tree.joints) + index] = armature * gains[len(tree.joints) + index]
    for body, parent in reversed(list(enumerate(tree.parents))):
        for part, load in zip(tree.subspace(body), (forces[body], moments[body]), strict=True):
            if part is not None:
                efforts[tree.coordinates[body]] += part @ load
        if parent != BASE:
            rotation, lever = at.local_poses[body]
            force = rotation @ forces[body]
            forces[parent] += force
            moments[parent] += rotation @ moments[body] + cross(lever, force)
    return at.generalised(efforts)


@jax.jit
def _turning(omega: Vector3, alpha: Vector3, lever: Vector3) -> Vector3:
    """ω̇ × r + ω × (ω × r): what turning adds to the acceleration of a point at r."""
    return cross(alpha, lever) + cross(omega, cross(omega, lever))


@jax.jit
def _wrench(
    parameters: Float[Array, "10"], omega: Vector3, alpha: Vector3, acceleration: Vector3
) -> tuple[Vector3, Vector3]:
    """Newton's and Euler's equations about the body's origin, with h = m c."""
    mass, first_moment, tensor = parameters[0], parameters[1:4], parameters[np.array(TENSOR)]
    force = mass * acceleration + _turning(omega, alpha, first_moment)
    moment = tensor @ alpha + cross(omega, tensor @ omega) + cross(first_moment, acceleration)
    return force, moment


def gravity_torque(tree: Tree, inertia: Inertias, gravity: Vector3, q: Positions) -> Velocities:
    """g(q), the torque that holds the robot still."""
    rest = jnp.zeros(tree.velocities)
    return inverse_dynamics(tree, inertia, gravity, q, rest, rest)


def mass_matrix(
    tree: Tree, inertia: Inertias, q: Positions
) -> Float[Array, "velocities velocities"]:
    """M(q): column j is the torque for a unit q̈ⱼ, at rest and without gravity."""
    rest = jnp.zeros(tree.velocities)
    columns = jax.vmap(lambda qdd: inverse_dynamics(tree, inertia, jnp.zeros(3), q, rest, qdd))(
        jnp.eye(len(rest))
    )
    # Mirroring makes M exactly symmetric, and lets the C compiler drop the other half.
    return jnp.where(jnp.tri(len(rest), dtype=bool), columns, columns.T)


def forward_dynamics(
    tree: Tree,
    inertia: Inertias,
    gravity: Vector3,
    q: Positions,
    qd: Velocities,
    tau: Velocities,
) -> Velocities:
    """q̈ = M⁻¹ (τ − C q̇ − g)."""
    bias = inverse_dynamics(tree, inertia, gravity, q, qd, jnp.zeros(tree.velocities))
    return solve_inertia(mass_matrix(tree, inertia, q), tau - bias)


def solve_inertia(mass: JointMatrix, torque: Float[Array, "n ..."]) -> Float[Array, "n ..."]:
    """M⁻¹ τ for a positive definite M."""
    return jax.scipy.linalg.cho_solve((jnp.linalg.cholesky(mass), True), torque)


def regressor(
    tree: Tree, gravity: Vector3, q: Positions, qd: Velocities, qdd: Velocities
) -> Float[Array, "velocities parameters"]:
    """Y in τ = Y · inertia.ravel(), (n, 10 B)."""
    torque = lambda inertia: inverse_dynamics(tree, inertia, gravity, q, qd, qdd)  # noqa: E731
    return jax.jacrev(torque)(jnp.zeros((len(tree.bodies), 10))).reshape(tree.velocities, -1)


def kinetic_energy(tree: Tree, inertia: Inertias, q: Positions, qd: Velocities) -> Scalar:
    """½ q̇ᵀ M q̇, in J."""
    return qd @ inverse_dynamics(tree, inertia, jnp.zeros(3), q, jnp.zeros(len(qd)), qd) / 2


def potential_energy(tree: Tree, inertia: Inertias, gravity: Vector3, q: Positions) -> Scalar:
    """−Σ gᵀ (m p + R h) over the moving bodies, in J; zero at the root link's origin."""
    first_moments = [
        inertia[body][0] * origin + rotation @ inertia[body][1:4]
        for body, (rotation, origin) in enumerate(body_poses(tree, q))
    ]
    return -jnp.stack(first_moments).sum(axis=0) @ gravity
