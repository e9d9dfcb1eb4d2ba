"""The posterior of a Gaussian process on the Lagrangian, survey 3.4.1 and (87)."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from torquefit.logs.motion import Motion
from torquefit.models.corrected import Corrected
from torquefit.models.structured.composed import ComposedModel
from torquefit.models.structured.energy import Conservative, euler_lagrange
from torquefit.models.structured.scales import Scales
from torquefit.numerics.arrays import Array, Float, JointMatrix, JointVector, Scalar, State
from torquefit.numerics.stored import stored


@stored("kernel_lagrangian")
class KernelLagrangian(Conservative):
    """L = ½ q̇ᵀ (Σₘ masses[m] · k_T(q, zₘ)) q̇ − Σₘ heights[m] · k_V(q, zₘ) − biasᵀ q.

    Both kernels are squared exponentials in the pose, with inverse length scales `rates`.
    The sum for the inertia ends with a constant term.

    Attributes:
        points: The poses z. The inertia uses the first of them.
        masses: Symmetric matrices, in kg m².
        bias: The offset of the torque, in Nm.
    """

    rates: Float[Array, "2 n"]
    points: Float[Array, "points n"]
    masses: Float[Array, "masses n n"]
    heights: Float[Array, " points"]
    bias: JointVector

    def kinetic_basis(self, scales: Scales, q: JointVector) -> Float[Array, " masses"]:
        """k_T(q, zₘ), and 1."""
        near = pose_kernel(scales, self.rates[0], q, self.points[: len(self.masses) - 1])
        return jnp.append(near, 1.0)

    def potential_basis(self, scales: Scales, q: JointVector) -> Float[Array, " points"]:
        """k_V(q, zₘ)."""
        return pose_kernel(scales, self.rates[1], q, self.points)

    def mass(self, scales: Scales, q: JointVector, qd: JointVector | None) -> JointMatrix:
        flat = self.masses.reshape(len(self.masses), -1)
        return (self.kinetic_basis(scales, q) @ flat).reshape(len(q), len(q))

    def lagrangian(self, scales: Scales, q: JointVector, qd: JointVector) -> Scalar:
        potential = self.potential_basis(scales, q) @ self.heights + self.bias @ q
        return qd @ self.mass(scales, q, qd) @ qd / 2 - potential

    def operator(
        self, scales: Scales, motion: Motion
    ) -> tuple[Float[Array, "n masses entries"], Float[Array, "n points"]]:
        """The Euler-Lagrange operator on each basis function: the torque for a unit weight.

        The first result is for the lower triangles of `masses`, the second for `heights`.
        """
        q, qd, qdd = motion[:3]

        def torque(level: Scalar, slope: JointVector, shape: JointMatrix) -> JointVector:
            # The operator sees no more of a basis function than its value and its gradient.
            def lagrangian(x: JointVector, v: JointVector) -> Scalar:
                return (level + slope @ (x - q)) * (v @ shape @ v) / 2

            return euler_lagrange(lagrangian, q, qd, qdd)

        unit = np.eye(len(q) + 1)
        by_shape = jax.vmap(torque, (None, None, 0), 1)
        pattern = jax.vmap(by_shape, (0, 0, None), 1)(unit[0], unit[1:].T, symmetric_basis(len(q)))
        slopes = jax.jacfwd(self.kinetic_basis, 1)(scales, q)
        jets = jnp.column_stack([self.kinetic_basis(scales, q), slopes])
        return jets @ pattern, jax.jacfwd(self.potential_basis, 1)(scales, q).T


def pose_kernel(
    scales: Scales, rates: JointVector, q: JointVector, points: Float[Array, "points n"]
) -> Float[Array, " points"]:
    """exp(−½ |rates ⊙ (pose(q) − pose(z))|²)."""
    apart = (scales.pose(q) - scales.pose(points)) * jnp.concatenate([rates, rates])
    return jnp.exp(-jnp.sum(apart**2, axis=-1) / 2)


def symmetric_basis(size: int) -> Float[Array, "entries n n"]:
    """A symmetric matrix of ones and zeros for each lower entry."""
    rows, columns = np.tril_indices(size)
    basis = np.zeros((len(rows), size, size))
    basis[np.arange(len(rows)), rows, columns] = basis[np.arange(len(rows)), columns, rows] = 1
    return basis


def lagrangian_regressor(
    term: KernelLagrangian, scales: Scales, motion: Motion
) -> Float[Array, "n weights"]:
    """The torque per unit of masses, heights, bias, viscous and Coulomb friction."""
    kinetic, potential = term.operator(scales, motion)
    own = (jnp.ones(len(motion.q)), motion.qd, scales.direction(motion.qd))
    return jnp.hstack([kinetic.reshape(len(motion.q), -1), potential, *map(jnp.diag, own)])


@stored("lagrangian_gp")
class LagrangianGP(Corrected):
    """The posterior mean, `base`, with its uncertainty.

    Attributes:
        spread: The posterior covariance of the weights is spread · spreadᵀ.
        noise: The variance of a measured torque about the model, in Nm².
    """

    base: ComposedModel
    spread: Float[Array, "weights rank"]
    noise: JointVector

    def step(self, state: State, motion: Motion, dt: Scalar) -> tuple[State, JointVector]:
        return self.base.step(state, motion, dt)

    def acceleration(
        self, state: State, motion: Motion, tau: JointVector, iterations: int = 3
    ) -> JointVector:
        return self.base.acceleration(state, motion, tau, iterations)

    def details(self, state: State, motion: Motion, dt: Scalar) -> dict[str, JointVector]:
        """ "std": the deviation of a measured torque about the prediction."""
        term: Any = self.base.conservative[0]
        reach = lagrangian_regressor(term, self.base.scales, motion) @ self.spread
        return {"std": jnp.sqrt(jnp.sum(reach**2, axis=1) + self.noise)}
