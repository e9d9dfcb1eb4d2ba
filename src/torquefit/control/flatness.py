"""The inverse of the elastic-joint robot, thesis (4.36) to (4.39), by automatic differentiation."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from torquefit.control.sides import Sides, present
from torquefit.logs.motion import Motion


class MotorReference(NamedTuple):
    """The motors' position, speed and acceleration as K⁻¹ θ_R, and their link-side torque."""

    q: Any
    qd: Any
    qdd: Any
    tau: Any


class Flatness(eqx.Module):
    """The link side gives the gearboxes' torque τ_E, and (4.14) gives the twist that carries it:

        θ_R = K q_R + twist(τ_E(q_R, q̇_R, q̈_R))

    Two time derivatives of θ_R, which take q_R's fourth, complete the motor side.

    Attributes:
        frozen: Hold M, C, g and the springs while differentiating, as the thesis does.
        max_sharpness: The cap, in s/rad, on the slopes of link-side friction. The torque grows
            with their square wherever a joint reverses.
    """

    sides: Sides
    frozen: bool = eqx.field(static=True, default=False)
    max_sharpness: float = np.inf

    def start(self) -> Any:
        """The state before the first sample. Lags carry their two time derivatives with them."""
        elasticity: Any = self.sides.elasticity
        spring = np.zeros(self.sides.size) if present(elasticity.damping) else None
        lags = (self.sides.link_memory(), spring)
        return (lags, lags, lags), self.sides.motor_memory()

    def step(self, state: Any, motion: Motion, dt: Any) -> tuple[Any, MotorReference]:
        """The new state and the motors' reference, `dt` after the last sample; 0 for the first."""
        sides, capped = self.sides, self._capped()
        elasticity: Any = sides.elasticity
        load_of = self._frozen_load(motion) if self.frozen else sides.load

        def twist_of(lags: Any, q: Any, qd: Any, qdd: Any) -> Any:
            load = load_of(q, qd, qdd)
            link = capped.link(lags[0], Motion(q, qd, qdd), load, dt)
            spring = link.torque @ sides.uncoupling
            if lags[1] is not None:
                # A damper makes the spring lag behind τ_E by damping · compliance.
                lag = elasticity.damping * elasticity.compliance(lags[1])
                follows = jnp.where(dt > 0, dt / jnp.where(dt > 0, dt + lag, 1.0), 1.0)
                spring = lags[1] + follows * (spring - lags[1])
            lags = (link.memory, None if lags[1] is None else spring)
            return lags, elasticity.twist(spring), load

        arguments = [(lags, *motion[order : order + 3]) for order, lags in enumerate(state[0])]
        lags, twists, loads = zip(*_with_derivatives(twist_of, *arguments), strict=True)
        speed, rate = (sides.coupling @ motion[order] + twists[order] for order in (1, 2))
        link = sides.link(state[0][0][0], motion, loads[0], dt)
        motor = sides.motor(state[1], motion, speed, rate, loads[0], dt)
        q, qd, qdd = (motion[order] + sides.uncoupling @ twists[order] for order in range(3))
        tau = link.torque + motor.torque @ sides.coupling
        return (lags, motor.memory), MotorReference(q, qd, qdd, tau)

    def _capped(self) -> Sides:
        physical: Any = self.sides.model.physical
        friction, cap = physical.friction, self.max_sharpness
        gentler = replace(
            friction,
            sharpness=friction.sharpness.clip(max=cap),
            degressive_sharpness=friction.degressive_sharpness.clip(max=cap),
            # From a reversal at 1 rad/s², this travel takes as long as the capped curves do.
            presliding=friction.presliding.clip(min=cap**-2),
        )
        capped = replace(physical, friction=gentler)
        return Sides(capped, self.sides.elasticity, self.sides.temperature)

    def _frozen_load(self, at: Motion) -> Callable[[Any, Any, Any], Array]:
        """(4.35). C q̇ is quadratic in q̇, so C times a change of q̇ is half its derivative."""

        def load(_: Any, qd: Any, qdd: Any) -> Array:
            held = lambda speed: self.sides.load(at.q, speed, qdd)  # noqa: E731
            value, change = jax.jvp(held, (jnp.asarray(at.qd),), (qd - at.qd,))
            return value + change / 2

        return load


def _with_derivatives(function: Callable[..., Any], x: Any, rate: Any, second: Any) -> Any:
    """f(x(t)) and its first two time derivatives, from x and its own."""
    (value, slope), (_, curvature) = jax.jvp(
        lambda at, along: jax.jvp(function, at, along), (x, rate), (rate, second)
    )
    return value, slope, curvature
