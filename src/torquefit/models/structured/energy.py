"""Learned conservative terms. Each is an energy, so the torque it gives conserves that energy."""

from abc import abstractmethod
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from torquefit.mechanics.rigid_body import solve_inertia
from torquefit.models.structured.scales import Scales
from torquefit.numerics.arrays import Array, Float, JointMatrix, JointVector, Scalar
from torquefit.numerics.network import MLP
from torquefit.numerics.stored import stored

LEAST_ROOT = 0.1
"""The floor under a learned Cholesky factor's diagonal, as a share of its starting value."""


def euler_lagrange(
    lagrangian: Callable[[JointVector, JointVector], Scalar],
    q: JointVector,
    qd: JointVector,
    qdd: JointVector,
) -> JointVector:
    """τ = d/dt ∇_q̇ L − ∇_q L, in Nm: survey (33)."""
    gradients = jax.grad(lagrangian, (0, 1))
    (force, _), (_, momentum_rate) = jax.jvp(gradients, (q, qd), (qd, qdd))
    return momentum_rate - force


def triangular(entries: Float[Array, " entries"], size: int) -> JointMatrix:
    """A lower triangular matrix with a positive diagonal from n(n+1)/2 numbers; I at zero."""
    below = np.tril_indices(size, -1)
    index = np.zeros((size, size), int)
    index[below] = size + np.arange(len(below[0]))
    head = entries[:size]
    diagonal = LEAST_ROOT + (1 - LEAST_ROOT) * (head + jnp.sqrt(1 + head * head))
    return entries[index] * np.tri(size, k=-1) + diagonal * np.eye(size)


class Conservative(eqx.Module):
    """A term of the Lagrangian. `scales` belongs to the whole model and is passed in."""

    @abstractmethod
    def lagrangian(self, scales: Scales, q: JointVector, qd: JointVector) -> Scalar:
        """L, in J."""

    def torque(
        self, scales: Scales, q: JointVector, qd: JointVector, qdd: JointVector
    ) -> JointVector:
        """What this term adds to the inverse dynamics."""
        return euler_lagrange(lambda q, qd: self.lagrangian(scales, q, qd), q, qd, qdd)

    def mass(self, scales: Scales, q: JointVector, qd: JointVector) -> JointMatrix:
        """∇_q̇ ∇_q̇ᵀ L."""
        return jax.hessian(self.lagrangian, 2)(scales, q, qd)

    def energy(self, scales: Scales, q: JointVector, qd: JointVector) -> Scalar:
        """q̇ᵀ ∇_q̇ L − L, in J."""
        value, rate = jax.jvp(lambda qd: self.lagrangian(scales, q, qd), (qd,), (qd,))
        return rate - value


@stored("cholesky_inertia")
class CholeskyInertia(Conservative):
    """T = ½ q̇ᵀ M q̇ with M = root · L(q) L(q)ᵀ · rootᵀ and a network for L, survey (68)."""

    network: MLP
    root: JointMatrix

    def factor(self, scales: Scales, q: JointVector) -> JointMatrix:
        """root · L(q), lower triangular."""
        return self.root @ triangular(self.network(scales.pose(q)), len(self.root))

    def lagrangian(self, scales: Scales, q: JointVector, qd: JointVector) -> Scalar:
        return jnp.sum(jnp.square(qd @ self.factor(scales, q))) / 2

    def mass(self, scales: Scales, q: JointVector, qd: JointVector) -> JointMatrix:
        factor = self.factor(scales, q)
        return factor @ factor.T


@stored("network_potential")
class NetworkPotential(Conservative):
    """V = size · network(reach ⊙ pose(q)) + biasᵀ q, with `size` in J.

    `reach` is smaller for joints with small torques, so that they do not inherit the
    slopes of the large ones. The last term is the offset of a torque sensor, in typical torques.
    """

    network: MLP
    size: Scalar
    reach: Float[Array, " pose"]
    bias: JointVector

    def potential(self, scales: Scales, q: JointVector) -> Scalar:
        """V, in J."""
        learned = self.network(self.reach * scales.pose(q))[0]
        return self.size * learned + (self.bias * scales.torque) @ (q - scales.centre)

    def lagrangian(self, scales: Scales, q: JointVector, qd: JointVector) -> Scalar:
        return -self.potential(scales, q)

    def torque(
        self, scales: Scales, q: JointVector, qd: JointVector, qdd: JointVector
    ) -> JointVector:
        return jax.grad(self.potential, 1)(scales, q)


@stored("convex_lagrangian")
class ConvexLagrangian(Conservative):
    """A Lagrangian of any shape in q that is strictly convex in q̇, for survey (30).

        L = ½ |v|² · floor + size · Σₖ softplus(aₖ(q)ᵀ v / √size + bₖ(q)),   v = rootᵀ q̇

    A network gives a and b. It need not be quadratic or even in q̇, but its Hessian in q̇, which
    (30) inverts, is positive definite. `size` is in J.
    """

    network: MLP
    root: JointMatrix
    size: Scalar

    def lagrangian(self, scales: Scales, q: JointVector, qd: JointVector) -> Scalar:
        speed = qd @ self.root
        units = self.network(scales.pose(q)).reshape(-1, len(speed) + 1)
        level = units[:, :-1] @ speed / jnp.sqrt(self.size) + units[:, -1]
        # Less its tangent at zero, so that the term starts out even in the speed.
        bowl = jnp.logaddexp(level / 2, -level / 2)
        return LEAST_ROOT**2 * speed @ speed / 2 + self.size * bowl.sum()


@stored("hamiltonian")
class Hamiltonian(Conservative):
    """H = ½ pᵀ W(q) p with W = M⁻¹ = root · (L(q) L(q)ᵀ + floor · 1) · rootᵀ.

    A network gives L. Its entries below the diagonal could make L Lᵀ all but singular. With the
    floor, M never exceeds its starting value by more than the factor 1 / floor.

    Logs hold no momentum, so it comes from the first of Hamilton's equations (67), q̇ = ∇_p H,
    and the torque from the second: τ = ṗ + ∇_q H. The potential is a term of its own.
    """

    inverse: CholeskyInertia
    floor: float = eqx.field(static=True, default=0.0)

    def mobility(self, scales: Scales, q: JointVector) -> JointMatrix:
        """W."""
        factor, root = self.inverse.factor(scales, q), self.inverse.root
        return factor @ factor.T + self.floor * root @ root.T

    def hamiltonian(self, scales: Scales, q: JointVector, momentum: JointVector) -> Scalar:
        """H, in J."""
        return momentum @ self.mobility(scales, q) @ momentum / 2

    def momentum(self, scales: Scales, q: JointVector, qd: JointVector) -> JointVector:
        """p = W⁻¹ q̇."""
        return solve_inertia(self.mobility(scales, q), qd)

    def lagrangian(self, scales: Scales, q: JointVector, qd: JointVector) -> Scalar:
        return self.momentum(scales, q, qd) @ qd / 2

    def torque(
        self, scales: Scales, q: JointVector, qd: JointVector, qdd: JointVector
    ) -> JointVector:
        momentum, rate = jax.jvp(lambda q, qd: self.momentum(scales, q, qd), (q, qd), (qd, qdd))
        return rate + jax.grad(self.hamiltonian, 1)(scales, q, momentum)

    def mass(self, scales: Scales, q: JointVector, qd: JointVector) -> JointMatrix:
        return jax.vmap(self.momentum, (None, None, 0))(scales, q, jnp.eye(len(q)))
