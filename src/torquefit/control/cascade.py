"""The feedback cascade, thesis (4.31) to (4.33)."""

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from torquefit.numerics.arrays import Array, Float, JointVector, Scalar

_SETTLED = 10.0
"""An integrator is taken to have run for this many seconds before a motion begins."""


class Gains(NamedTuple):
    """(n,) each: K_P in 1/s, K_V in Nm·s/rad on the link side, and 1 / integral time in 1/s."""

    position: JointVector
    velocity: JointVector
    integral: JointVector

    @classmethod
    def of(cls, inertia: JointVector, bandwidth: JointVector | float) -> "Gains":
        """A velocity loop of `bandwidth` Hz on `inertia`, under a position loop five times slower.

        The pair has the damping ratio ½ √5, which leaves room for the joints' coupling.
        """
        crossover = 2 * np.pi * bandwidth * np.ones(len(inertia))
        return cls(crossover / 5, crossover * inertia, np.zeros(len(inertia)))


class Notch(NamedTuple):
    """(s² + depth · width · ω s + ω²) / (s² + width · ω s + ω²), (n,) each; depth 1 is none."""

    frequency: np.ndarray
    width: np.ndarray
    depth: np.ndarray

    def coefficients(self, step: float) -> tuple[np.ndarray, np.ndarray]:
        """b and a, (3, n), by Tustin's rule, which is warped so that the centre stays put."""
        warp = np.tan(np.pi * self.frequency * step)

        def polynomial(width: np.ndarray) -> np.ndarray:
            ends = 1 + warp**2
            return np.array([ends + width * warp, 2 * warp**2 - 2, ends - width * warp])

        below = polynomial(self.width)
        return polynomial(self.depth * self.width) / below[0], below / below[0]


class CascadeState(NamedTuple):
    """The integrator, the notch's two delays, and the last torque, which is valid once started."""

    integral: JointVector
    notch: Float[Array, "2 n"] | None
    torque: JointVector
    started: Scalar


class Cascade(eqx.Module):
    """A P position loop over a P or PI velocity loop. SI, link side, by joint.

        speed command = θ̇_R + K_P (reference − position)
        τ = τ_FF + notch(K_V (e + integral · ∫ e dt)),    e = speed command − θ̇

    Attributes:
        step: The velocity cycle in s.
        torque_limit: (n,) in Nm; None or infinite for none.
        rate_limit: (n,) in Nm/s.
    """

    gains: Gains
    step: Scalar
    notch: Notch | None = None
    torque_limit: JointVector | None = None
    rate_limit: JointVector | None = None

    def start(self, integral: JointVector | float = 0.0) -> CascadeState:
        """The state at rest, with the integrator holding the torque `integral`."""
        held, notch = np.zeros(len(self.gains.position)) + integral, None
        if self.notch:
            b, a = self.notch.coefficients(self.step)
            notch = np.array([b[1] - a[1] + b[2] - a[2], b[2] - a[2]]) * held
        return CascadeState(held, notch, np.zeros(len(held)), np.zeros(()))

    def holding(self, torque: JointVector) -> tuple[CascadeState, Array]:
        """The state in which the feedback has long given `torque`, and the speed error it takes."""
        gains = self.gains
        held = torque * -jnp.expm1(-_SETTLED * gains.integral)
        return self.start(held), (torque - held) / jnp.where(gains.velocity > 0, gains.velocity, 1)

    def speed_command(
        self, reference: JointVector, reference_speed: JointVector, position: JointVector
    ) -> Array:
        """The position loop, (4.31), with the reference speed added."""
        return reference_speed + self.gains.position * (reference - position)

    def torque(
        self, state: CascadeState, command: Any, speed: Any, feedforward: Any, inertia: Any = None
    ) -> tuple[CascadeState, Array, Array]:
        """The velocity loop: the new state, the limited torque, and the torque that it wanted.

        With an `inertia` matrix the loop commands an acceleration, as exact linearisation does.
        """
        proportional = self.gains.velocity * (command - speed)
        integral = state.integral + self.step * self.gains.integral * proportional
        feedback, notch = proportional + integral, None
        if self.notch and state.notch is not None:
            b, a = self.notch.coefficients(self.step)
            raw, feedback = feedback, b[0] * feedback + state.notch[0]
            delayed = b[1:] * raw - a[1:] * feedback
            notch = jnp.stack([delayed[0] + state.notch[1], delayed[1]])
        torque = wanted = feedforward + (feedback if inertia is None else inertia @ feedback)
        if self.rate_limit is not None:
            reach = self.step * self.rate_limit
            slewed = jnp.clip(torque, state.torque - reach, state.torque + reach)
            torque = jnp.where(state.started > 0, slewed, torque)
        if self.torque_limit is not None:
            torque = jnp.clip(torque, -self.torque_limit, self.torque_limit)
        # Against windup, the integrator stands still while it would push further into a limit.
        integral = jnp.where((wanted - torque) * proportional > 0, state.integral, integral)
        return CascadeState(integral, notch, torque, jnp.ones(())), torque, wanted
