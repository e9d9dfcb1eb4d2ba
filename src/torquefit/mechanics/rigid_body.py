"""Rigid-body dynamics, M(q) q̈ + C(q, q̇) q̇ + g(q) = τ, all from one Newton-Euler recursion.

Functions take one sample. `gravity` is in the root link's frame, and all is in SI units.
"""

import jax
import jax.numpy as jnp
import numpy as np

from torquefit.mechanics.kinematics import body_poses, cross, local_poses
from torquefit.mechanics.tree import BASE, Inertias, Tree
from torquefit.numerics.arrays import Array, Float, JointMatrix, JointVector, Scalar, Vector3
from torquefit.robot.inertia import TENSOR


def inverse_dynamics(
    tree: Tree,
    inertia: Inertias,
    gravity: Vector3,
    q: JointVector,
    qd: JointVector,
    qdd: JointVector,
) -> JointVector:
    """τ = M q̈ + C q̇ + g. Gravity enters as an upward acceleration of the base."""
    poses = local_poses(tree, q)
    motions = {BASE: (jnp.zeros(3), jnp.zeros(3), -jnp.asarray(gravity))}
    forces, moments = [], []
    for body, (rotation, lever) in enumerate(poses):
        omega, alpha, acceleration = motions[tree.parents[body]]
        acceleration = (acceleration + _turning(omega, alpha, lever)) @ rotation
        omega, alpha = omega @ rotation, alpha @ rotation
        axis = tree.axis[body] * tree.multiplier[body]
        joint_velocity, joint_acceleration = (
            axis * rate[tree.coordinates[body]] for rate in (qd, qdd)
        )
        if tree.sliding[body]:
            acceleration = acceleration + joint_acceleration + 2 * cross(omega, joint_velocity)
        else:
            omega, alpha = (
                omega + joint_velocity,
                alpha + joint_acceleration + cross(omega, joint_velocity),
            )
        motions[body] = (omega, alpha, acceleration)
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


def gravity_torque(tree: Tree, inertia: Inertias, gravity: Vector3, q: JointVector) -> JointVector:
    """g(q), the torque that holds the robot still."""
    rest = jnp.zeros(len(tree.joints))
    return inverse_dynamics(tree, inertia, gravity, q, rest, rest)


def mass_matrix(tree: Tree, inertia: Inertias, q: JointVector) -> JointMatrix:
    """M(q): column j is the torque for a unit q̈ⱼ, at rest and without gravity."""
    rest = jnp.zeros(len(tree.joints))
    columns = jax.vmap(lambda qdd: inverse_dynamics(tree, inertia, jnp.zeros(3), q, rest, qdd))(
        jnp.eye(len(rest))
    )
    # Mirroring makes M exactly symmetric, and lets the C compiler drop the other half.
    return jnp.where(jnp.tri(len(rest), dtype=bool), columns, columns.T)


def forward_dynamics(
    tree: Tree,
    inertia: Inertias,
    gravity: Vector3,
    q: JointVector,
    qd: JointVector,
    tau: JointVector,
) -> JointVector:
    """q̈ = M⁻¹ (τ − C q̇ − g)."""
    bias = inverse_dynamics(tree, inertia, gravity, q, qd, jnp.zeros(len(tree.joints)))
    return solve_inertia(mass_matrix(tree, inertia, q), tau - bias)


def solve_inertia(mass: JointMatrix, torque: Float[Array, "n ..."]) -> Float[Array, "n ..."]:
    """M⁻¹ τ for a positive definite M."""
    return jax.scipy.linalg.cho_solve((jnp.linalg.cholesky(mass), True), torque)


def regressor(
    tree: Tree, gravity: Vector3, q: JointVector, qd: JointVector, qdd: JointVector
) -> Float[Array, "n parameters"]:
    """Y in τ = Y · inertia.ravel(), (n, 10 B)."""
    torque = lambda inertia: inverse_dynamics(tree, inertia, gravity, q, qd, qdd)  # noqa: E731
    return jax.jacrev(torque)(jnp.zeros((len(tree.bodies), 10))).reshape(len(tree.joints), -1)


def kinetic_energy(tree: Tree, inertia: Inertias, q: JointVector, qd: JointVector) -> Scalar:
    """½ q̇ᵀ M q̇, in J."""
    return qd @ inverse_dynamics(tree, inertia, jnp.zeros(3), q, jnp.zeros(len(qd)), qd) / 2


def potential_energy(tree: Tree, inertia: Inertias, gravity: Vector3, q: JointVector) -> Scalar:
    """−Σ gᵀ (m p + R h) over the moving bodies, in J; zero at the root link's origin."""
    first_moments = [
        inertia[body][0] * origin + rotation @ inertia[body][1:4]
        for body, (rotation, origin) in enumerate(body_poses(tree, q))
    ]
    return -jnp.stack(first_moments).sum(axis=0) @ gravity
