"""Implicit constraints and the motion they allow, survey (35) to (48) and (64) to (66)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

RANK_TOLERANCE = 1e-9
"""A row that differs from the others by less than this share of the whole is redundant."""


@dataclass(frozen=True)
class Constraint:
    """position(q, t) = 0, which is holonomic, and velocity(q, q̇, t) = 0, which need not be.

    Each is a JAX function that returns a scalar or a vector, or None. Rows may be redundant.

    Attributes:
        recovery: Baumgarte's rate ω in 1/s. A violation decays as c̈ + 2ω ċ + ω² c = 0 in
            position, or as ċ + ω c = 0 in velocity. At 0 it is left alone.
    """

    position: Callable[[Any, Any], Any] | None = None
    velocity: Callable[[Any, Any, Any], Any] | None = None
    recovery: float = 0.0

    def position_error(self, q: Any, t: Any) -> Array:
        """c(q, t), (holonomic rows,)."""
        return jnp.zeros(0) if self.position is None else _vector(self.position(q, t))

    def velocity_error(self, q: Any, qd: Any, t: Any) -> Array:
        """ċ(q, t) followed by c(q, q̇, t), (rows,)."""
        rate = jax.jvp(self.position_error, (q, t), (qd, jnp.ones_like(t)))[1]
        if self.velocity is None:
            return rate
        return jnp.concatenate([rate, _vector(self.velocity(q, qd, t))])

    def equation(self, q: Any, qd: Any, t: Any) -> tuple[Array, Array]:
        """A, (rows, n), and b, (rows,), of A q̈ = b: the time derivative of `velocity_error`."""
        matrix = jax.jacfwd(self.velocity_error, 1)(q, qd, t)
        error, drift = jax.jvp(
            lambda q, t: self.velocity_error(q, qd, t), (q, t), (qd, jnp.ones_like(t))
        )
        offset = self.position_error(q, t)
        pull = error.at[: len(offset)].add(error[: len(offset)] + self.recovery * offset)
        return matrix, -drift - self.recovery * pull

    def project(self, mass: Any, q: Any, qd: Any, t: Any, iterations: int = 3) -> tuple[Any, Any]:
        """A nearby state that meets the constraint: Newton steps of least length in M's metric."""

        def settle(error: Callable[[Any], Array], start: Any) -> Array:
            def newton(_: Any, x: Array) -> Array:
                return x - weighted_inverse(mass, jax.jacfwd(error)(x)) @ error(x)

            return jax.lax.fori_loop(0, iterations, newton, start)

        q = settle(lambda q: self.position_error(q, t), q)
        return q, settle(lambda qd: self.velocity_error(q, qd, t), qd)


def weighted_inverse(mass: Any, matrix: Any) -> Array:
    """M⁻¹ Aᵀ (A M⁻¹ Aᵀ)⁺, (n, rows).

    Computed as L⁻ᵀ (A L⁻ᵀ)⁺ with M = L Lᵀ, which does not square A's condition number.
    """
    root = jnp.linalg.inv(jnp.linalg.cholesky(mass)).T
    scaled = matrix @ root
    return root @ pseudo_inverse(scaled, jnp.linalg.norm(scaled))


def pseudo_inverse(matrix: Any, size: Any) -> Array:
    """The Moore-Penrose inverse, with the rank judged against `size`.

    Greville's recursion adds one row at a time. Unlike an SVD, it compiles to C.
    """
    inverse = jnp.zeros((matrix.shape[1], 0))
    for count, row in enumerate(matrix):
        shares = row @ inverse
        shares += (row - shares @ matrix[:count]) @ inverse  # Once more, for the rounding.
        new = row - shares @ matrix[:count]
        free = new @ new > (RANK_TOLERANCE * size) ** 2
        column = jnp.where(free, new, inverse @ shares)
        column /= jnp.where(free, new @ new, 1 + shares @ shares)
        inverse = jnp.column_stack([inverse - jnp.outer(column, shares), column])
    return inverse


def response(mass: Any, matrix: Any, target: Any) -> tuple[Array, Array]:
    """M⁻¹ P, (n, n), and M⁻¹ Q_b, (n,), of the constrained motion q̈ = M⁻¹ (P Q + Q_b), (48)."""
    inverse = weighted_inverse(mass, matrix)
    return (np.eye(len(mass)) - inverse @ matrix) @ jnp.linalg.inv(mass), inverse @ target


def multipliers(mass: Any, matrix: Any, target: Any, force: Any) -> Array:
    """λ of the ideal constraint force Aᵀ λ, (44) and (47); the shortest, if rows are redundant."""
    inverse = weighted_inverse(mass, matrix)
    return inverse.T @ (mass @ (inverse @ target) - force)


def invariant_residual(matrix: Any, error: Any, directions: Any) -> Array:
    """ε̃ = (N J)⁺ N ε with N = I − A⁺A, (66): a force error freed of the constraint's reaction.

    `error` is (n,), and may hold any reaction Aᵀ λ. The columns of `directions`, J, (n, k), are
    the forces along which the error is expressed.
    """
    free = np.eye(len(error)) - pseudo_inverse(matrix, jnp.linalg.norm(matrix)) @ matrix
    # N J is rounding alone where J lies along the reaction, so its rank is judged against J.
    return pseudo_inverse(free @ directions, jnp.linalg.norm(directions)) @ free @ error


def _vector(value: Any) -> Array:
    return jnp.ravel(jnp.asarray(value, float))
