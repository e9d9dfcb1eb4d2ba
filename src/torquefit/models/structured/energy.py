"""Learned conservative terms. Each is an energy, so the torque it gives conserves that energy."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from torquefit.models.structured.scales import Scales
from torquefit.numerics.network import MLP
from torquefit.numerics.stored import stored

LEAST_ROOT = 0.1
"""The floor under a learned Cholesky factor's diagonal, as a share of its starting value."""


def euler_lagrange(lagrangian: Callable[[Any, Any], Any], q: Any, qd: Any, qdd: Any) -> Array:
    """τ = d/dt ∇_q̇ L − ∇_q L, survey (33), as (n,)."""
    gradients = jax.grad(lagrangian, (0, 1))
    (force, _), (_, momentum_rate) = jax.jvp(gradients, (q, qd), (qd, qdd))
    return momentum_rate - force


def triangular(entries: Any, size: int) -> Array:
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
    def lagrangian(self, scales: Scales, q: Any, qd: Any) -> Array:
        """L, in J."""

    def torque(self, scales: Scales, q: Any, qd: Any, qdd: Any) -> Array:
        """What this term adds to the inverse dynamics, (n,)."""
        return euler_lagrange(lambda q, qd: self.lagrangian(scales, q, qd), q, qd, qdd)

    def mass(self, scales: Scales, q: Any, qd: Any) -> Array:
        """∇_q̇ ∇_q̇ᵀ L, (n, n)."""
        return jax.hessian(self.lagrangian, 2)(scales, q, qd)

    def energy(self, scales: Scales, q: Any, qd: Any) -> Array:
        """q̇ᵀ ∇_q̇ L − L, in J."""
        value, rate = jax.jvp(lambda qd: self.lagrangian(scales, q, qd), (qd,), (qd,))
        return rate - value


@stored("cholesky_inertia")
class CholeskyInertia(Conservative):
    """T = ½ q̇ᵀ M q̇ with M = root · L(q) L(q)ᵀ · rootᵀ and a network for L, survey (68)."""

    network: MLP
    root: Any

    def factor(self, scales: Scales, q: Any) -> Array:
        """root · L(q), (n, n), lower triangular."""
        return self.root @ triangular(self.network(scales.pose(q)), len(self.root))

    def lagrangian(self, scales: Scales, q: Any, qd: Any) -> Array:
        return jnp.sum(jnp.square(qd @ self.factor(scales, q))) / 2

    def mass(self, scales: Scales, q: Any, qd: Any) -> Array:
        factor = self.factor(scales, q)
        return factor @ factor.T


@stored("network_potential")
class NetworkPotential(Conservative):
    """V = size · network(reach ⊙ pose(q)) + biasᵀ q, with `size` in J.

    `reach`, (2 n,), is smaller for joints with small torques, so that they do not inherit the
    slopes of the large ones. The last term is the offset of a torque sensor, in typical torques.
    """

    network: MLP
    size: Any
    reach: Any
    bias: Any

    def potential(self, scales: Scales, q: Any) -> Array:
        """V, in J."""
        learned = self.network(self.reach * scales.pose(q))[0]
        return self.size * learned + (self.bias * scales.torque) @ (q - scales.centre)

    def lagrangian(self, scales: Scales, q: Any, qd: Any) -> Array:
        return -self.potential(scales, q)

    def torque(self, scales: Scales, q: Any, qd: Any, qdd: Any) -> Array:
        return jax.grad(self.potential, 1)(scales, q)


@stored("convex_lagrangian")
class ConvexLagrangian(Conservative):
    """A Lagrangian of any shape in q that is strictly convex in q̇, for survey (30).

        L = ½ |v|² · floor + size · Σₖ softplus(aₖ(q)ᵀ v / √size + bₖ(q)),   v = rootᵀ q̇

    A network gives a and b. It need not be quadratic or even in q̇, but its Hessian in q̇, which
    (30) inverts, is positive definite. `size` is in J.
    """

    network: MLP
    root: Any
    size: Any

    def lagrangian(self, scales: Scales, q: Any, qd: Any) -> Array:
        speed = qd @ self.root
        units = self.network(scales.pose(q)).reshape(-1, len(speed) + 1)
        level = units[:, :-1] @ speed / jnp.sqrt(self.size) + units[:, -1]
        # Less its tangent at zero, so that the term starts out even in the speed.
        bowl = jnp.logaddexp(level / 2, -level / 2)
        return LEAST_ROOT**2 * speed @ speed / 2 + self.size * bowl.sum()


@stored("hamiltonian")
class Hamiltonian(Conservative):
    """H = ½ pᵀ W(q) p with W = M⁻¹ = root · L(q) L(q)ᵀ · rootᵀ, and a network for L.

    Logs hold no momentum, so it comes from the first of Hamilton's equations (67), q̇ = ∇_p H,
    and the torque from the second: τ = ṗ + ∇_q H. The potential is a term of its own.
    """

    inverse: CholeskyInertia

    def hamiltonian(self, scales: Scales, q: Any, momentum: Any) -> Array:
        """H, in J."""
        return self.inverse.lagrangian(scales, q, momentum)

    def momentum(self, scales: Scales, q: Any, qd: Any) -> Array:
        """p, (n,)."""
        return jax.scipy.linalg.cho_solve((self.inverse.factor(scales, q), True), qd)

    def lagrangian(self, scales: Scales, q: Any, qd: Any) -> Array:
        return self.momentum(scales, q, qd) @ qd / 2

    def torque(self, scales: Scales, q: Any, qd: Any, qdd: Any) -> Array:
        momentum, rate = jax.jvp(lambda q, qd: self.momentum(scales, q, qd), (q, qd), (qd, qdd))
        return rate + jax.grad(self.hamiltonian, 1)(scales, q, momentum)

    def mass(self, scales: Scales, q: Any, qd: Any) -> Array:
        return self.momentum(scales, q, jnp.eye(len(q)))
