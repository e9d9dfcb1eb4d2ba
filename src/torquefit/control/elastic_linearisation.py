"""Exact linearisation of the elastic-joint robot, thesis (4.30)."""

from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from torquefit.control.cascade import Gains
from torquefit.control.feedforward import Feedforward, Setpoint, filter_lag, link_encoders, shifted
from torquefit.control.flatness import Flatness, FlatnessState
from torquefit.errors import InputError
from torquefit.logs.motion import Motion
from torquefit.mechanics.rigid_body import solve_inertia
from torquefit.numerics.arrays import JointVector, Scalar
from torquefit.robot.setup.control import ControlSetup

_RESONANCE_ANGLE = 0.5
"""In rad. A resonance that turns further before the torque acts is no longer cancelled."""


class LinearisationState(NamedTuple):
    """The last cycle's link encoder and fourth derivative, and the memories of friction."""

    link_q: JointVector
    snap: JointVector
    flatness: FlatnessState


class ElasticLinearisation(eqx.Module):
    """τ = flat(q, q̇, q̈, q⁽³⁾, q_R⁽⁴⁾ + v), which leaves each link a chain of four integrators.

    q̈ and q⁽³⁾ are not differenced from the encoder. They follow from the links' equation and the
    measured deflection Δ, as q̈ = M_L⁻¹ (Kᵀ spring(Δ) − L(q, q̇, 0) − friction) and its time
    derivative. With the cascade's gains per unit of inertia, v makes the error e = q_R − q obey

        (s² + K_V s + K_P K_V)² e = 0.
    """

    flatness: Flatness
    settings: ControlSetup = eqx.field(static=True)

    @classmethod
    def of(cls, feedforward: Feedforward) -> "ElasticLinearisation":
        """Refuses a model that it cannot invert."""
        dynamics, settings = feedforward.dynamics, feedforward.settings
        gears: Any = dynamics.elasticity
        usable = dynamics.elastic & link_encoders(settings, dynamics.model) & (gears.damping == 0)
        if not usable.all():
            raise InputError(
                "--feedforward flat with --feedback linearising needs an elastic joint without "
                "damping, and an entry in control.link_encoders, for every joint. That is not so "
                f"for {', '.join(np.array(dynamics.model.joints)[~usable])}. Lock those joints, "
                "or use --feedforward rigid."
            )
        flatness: Any = feedforward.flatness
        return cls(replace(flatness, frozen=False), settings)

    def instability(self, resonance: float) -> str:
        """Why a model whose fastest `resonance` is this, in rad/s, cannot be linearised; or ""."""
        if resonance * (self.settings.delay + self.settings.position_cycle) <= _RESONANCE_ANGLE:
            return ""
        return (
            f"Exact linearisation has to cancel a resonance at {resonance / 2 / np.pi:.0f} Hz, "
            "which is too fast for this cycle and delay, so the loop is unstable. Shorten "
            "control.position_cycle, or use --feedback model-based."
        )

    def start(self) -> LinearisationState:
        """The state before the first cycle."""
        rest = np.zeros(self.flatness.dynamics.size)
        return LinearisationState(rest, rest, self.flatness.start())

    def step(
        self,
        state: LinearisationState,
        gains: Gains,
        setpoint: Setpoint,
        link_q: JointVector,
        motor: tuple[JointVector, JointVector],
        dt: Scalar,
    ) -> tuple[LinearisationState, JointVector]:
        """The new state and the torque, from the `motor`'s position and speed; `dt` is 0 first."""
        settings, cycle = self.settings, self.settings.position_cycle
        # Both speeds are differences, and so half of their step old.
        link_qd = jnp.where(dt > 0, (link_q - state.link_q) / cycle, motor[1])
        link_qd += dt / 2 * setpoint.qdd
        motor_qd = motor[1] + jnp.minimum(dt, settings.step) / 2 * setpoint.qdd

        def acceleration(*at: JointVector) -> JointVector:
            return self._acceleration(state.flatness.link, *at)

        at = (link_q, link_qd, motor[0])
        qdd = acceleration(*at)
        measured = (
            link_q,
            link_qd,
            *jax.jvp(acceleration, at, (link_qd, qdd, motor_qd)),
            state.snap,
        )
        lead = settings.delay + cycle / 2 + filter_lag(settings)
        ahead = [shifted(measured[order:], lead) for order in range(4)]

        a, b = gains.velocity, gains.position * gains.velocity
        weights = (b * b, 2 * a * b, a * a + 2 * b, 2 * a)
        wanted: Any = (*setpoint[:3], setpoint.qddd, setpoint.qdddd)
        errors = (k * (x - y) for k, x, y in zip(weights, wanted[:4], ahead, strict=True))
        snap = sum(errors) + wanted[4]
        memory, inverse = self.flatness.step(
            state.flatness, Motion(*ahead)._replace(qdddd=snap), dt
        )
        return LinearisationState(link_q, snap, memory), inverse.tau

    def _acceleration(
        self, memory: Any, q: JointVector, qd: JointVector, motor_q: JointVector
    ) -> JointVector:
        dynamics, rest = self.flatness.capped(), np.zeros(len(q))
        gears: Any = dynamics.elasticity
        # The curve that `Flatness` inverts, so that the two agree on the deflection.
        spring = replace(gears, curves=("inverse",) * len(q)).torque(
            dynamics.coupling @ (motor_q - q)
        )
        bias = dynamics.link(memory, Motion(q, qd, rest), dynamics.load(q, qd, rest), 0.0).torque
        return solve_inertia(dynamics.link_mass(q, qd), spring @ dynamics.coupling - bias)
