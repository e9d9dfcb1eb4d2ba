"""Learned non-conservative terms: the joint-torque models (69) to (73), and the input matrix.

A loss is what the drive must supply besides the conservative torque, so the survey's
Q_u = Q_desired − loss. It is dissipative if q̇ᵀ loss ≥ 0 at every state.
"""

import equinox as eqx
import jax
import jax.numpy as jnp

from torquefit.mechanics.friction import STATES, Friction
from torquefit.models.structured.energy import triangular
from torquefit.models.structured.scales import CREEP, Scales
from torquefit.numerics.arrays import Array, Float, Int, JointMatrix, JointVector
from torquefit.numerics.network import MLP
from torquefit.numerics.stored import stored

NEWTON_STEPS = 6
"""Newton's method converges quadratically, and a fixed count bounds the run time in C."""


@stored("passive_friction")
class PassiveFriction(eqx.Module):
    """Viscous (69) or Stribeck (70) friction, with tanh for the sign. Dissipative.

    Each `Friction` field that is in use is start · exp(change), and so stays positive.
    """

    start: dict[str, JointVector]
    change: dict[str, JointVector]

    def __call__(self, scales: Scales, q: JointVector, qd: JointVector) -> JointVector:
        values = {name: value * jnp.exp(self.change[name]) for name, value in self.start.items()}
        law = Friction.of(len(qd), sharpness=1 / (CREEP * scales.speed), **values)
        return law.torque(qd, 0.0, jnp.zeros(STATES * len(qd)))


@stored("network_friction")
class NetworkFriction(eqx.Module):
    """sign(q̇) · |network(q, q̇)| joint by joint, (71), in units of `size`. Dissipative."""

    network: MLP
    size: JointVector

    def __call__(self, scales: Scales, q: JointVector, qd: JointVector) -> JointVector:
        return self.size * scales.direction(qd) * jnp.abs(self.network(scales.state(q, qd)))


@stored("network_loss")
class NetworkLoss(eqx.Module):
    """network(q, q̇) in units of `size`, survey (72). It can supply energy."""

    network: MLP
    size: JointVector

    def __call__(self, scales: Scales, q: JointVector, qd: JointVector) -> JointVector:
        return self.size * self.network(scales.state(q, qd))


Loss = PassiveFriction | NetworkFriction | NetworkLoss


@stored("output_residual")
class OutputResidual(eqx.Module):
    """ε_R of (56): size · (network(q, q̇, q̈) + own ⊙ each joint's own inputs).

    The rows of `own` are for a joint's sine, cosine, speed, direction and acceleration.
    """

    network: MLP
    own: Float[Array, "5 n"]
    size: JointVector

    def __call__(
        self, scales: Scales, q: JointVector, qd: JointVector, qdd: JointVector
    ) -> JointVector:
        inputs = jnp.concatenate([scales.state(q, qd), qdd / scales.acceleration])
        return self.size * (self.network(inputs) + (self.own * inputs.reshape(5, -1)).sum(axis=0))


@stored("input_matrix")
class InputMatrix(eqx.Module):
    """Q_u = B(q) τ, survey (68). B = L Uᵀ from two triangular factors, so it has an inverse."""

    network: MLP

    def matrix(self, scales: Scales, q: JointVector) -> JointMatrix:
        """B(q)."""
        lower, upper = (triangular(x, len(q)) for x in self.network(scales.pose(q)).reshape(2, -1))
        return scales.torque[:, None] * (lower @ upper.T) / scales.torque

    def delivered(
        self, scales: Scales, q: JointVector, qd: JointVector, tau: JointVector
    ) -> JointVector:
        """Q_u for the logged torque."""
        return self.matrix(scales, q) @ tau

    def commanded(
        self, scales: Scales, q: JointVector, qd: JointVector, force: JointVector
    ) -> JointVector:
        """The inverse of `delivered`."""
        return jnp.linalg.solve(self.matrix(scales, q), force)


@stored("network_actuation")
class NetworkActuation(eqx.Module):
    """Q_u = τ + network(τ, q, q̇), survey (73). It can supply energy."""

    network: MLP

    def delivered(
        self, scales: Scales, q: JointVector, qd: JointVector, tau: JointVector
    ) -> JointVector:
        """Q_u for the logged torque."""
        inputs = jnp.concatenate([tau / scales.torque, scales.state(q, qd)])
        return tau + scales.torque * self.network(inputs)

    def commanded(
        self, scales: Scales, q: JointVector, qd: JointVector, force: JointVector
    ) -> JointVector:
        """The inverse of `delivered`, by Newton's method from τ = Q_u."""

        def newton(_: Int[Array, ""] | None, tau: JointVector) -> JointVector:
            slope = jax.jacfwd(self.delivered, 3)(scales, q, qd, tau)
            excess = self.delivered(scales, q, qd, tau) - force
            return tau - jnp.linalg.solve(jax.lax.stop_gradient(slope), excess)

        # One more step from the root carries the root's exact gradient, without the loop's.
        root = jax.lax.stop_gradient(jax.lax.fori_loop(0, NEWTON_STEPS, newton, force))
        return newton(None, root)
