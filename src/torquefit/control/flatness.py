"""The inverse of the elastic-joint robot, thesis (4.36) to (4.39), by automatic differentiation."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from torquefit.control.flexible_joints import FlexibleJointModel, nonzero
from torquefit.logs.motion import Motion
from torquefit.mechanics.stiffness import with_slope
from torquefit.numerics.arrays import Array, JointVector, Scalar


class MotorReference(NamedTuple):
    """The motors' position, speed and acceleration as K⁻¹ θ_R, and their link-side torque."""

    q: JointVector
    qd: JointVector
    qdd: JointVector
    tau: JointVector


class FlatnessState(NamedTuple):
    """A damped spring's torque with two derivatives, and the memories of friction."""

    spring: tuple[Any, ...]
    capped: Any
    link: Any
    motor: Any


class Flatness(eqx.Module):
    """The links give the gearboxes' torque τ_E, and the stiffness the deflection that carries it:

        θ_R = K q_R + deflection(τ_E(q_R, q̇_R, q̈_R))

    Two time derivatives of θ_R, which take q_R's fourth, complete the motor side.

    Attributes:
        frozen: Hold M, C, g and the springs while differentiating, as the thesis does.
        max_sharpness: The cap, in s/rad, on the slopes of link-side friction. The torque grows
            with their square wherever a joint reverses.
    """

    dynamics: FlexibleJointModel
    frozen: bool = eqx.field(static=True, default=False)
    max_sharpness: float = np.inf

    def start(self) -> FlatnessState:
        """The state before the first sample."""
        elasticity: Any = self.dynamics.elasticity
        spring = np.zeros(self.dynamics.size) if nonzero(elasticity.damping) else None
        link = self.dynamics.link_memory()
        return FlatnessState((spring,) * 3, link, link, self.dynamics.motor_memory())

    def step(
        self, state: FlatnessState, motion: Motion, dt: Scalar
    ) -> tuple[FlatnessState, MotorReference]:
        """The new state and the motors' reference, `dt` after the last sample; 0 for the first."""
        dynamics, capped = self.dynamics, self.capped()
        elasticity: Any = dynamics.elasticity
        load_of = self._frozen_load(motion) if self.frozen else dynamics.load

        def deflection_of(
            last: Any, memory: Any, q: JointVector, qd: JointVector, qdd: JointVector
        ) -> Any:
            load = load_of(q, qd, qdd)
            spring = capped.link(memory, Motion(q, qd, qdd), load, 0.0).torque @ dynamics.uncoupling
            if last is not None:
                # A damper makes the spring lag behind τ_E by damping · compliance.
                lag = elasticity.damping * elasticity.compliance(last)
                follows = jnp.where(dt > 0, dt / jnp.where(dt > 0, dt + lag, 1.0), 1.0)
                spring = last + follows * (spring - last)
            return None if last is None else spring, elasticity.deflection(spring), load

        memories = _memory_with_derivatives(capped, state.capped, motion, dt)
        arguments = [(state.spring[k], memories[k], *motion[k : k + 3]) for k in range(3)]
        springs, deflections, loads = zip(
            *_with_derivatives(deflection_of, *arguments), strict=True
        )
        speed, rate = (dynamics.coupling @ motion[order] + deflections[order] for order in (1, 2))
        link = dynamics.link(state.link, motion, loads[0], dt)
        motor = dynamics.motor(state.motor, motion, speed, rate, loads[0], dt)
        q, qd, qdd = (
            motion[order] + dynamics.uncoupling @ deflections[order] for order in range(3)
        )
        tau = link.torque + motor.torque @ dynamics.coupling
        state = FlatnessState(springs, memories[0], link.memory, motor.memory)
        return state, MotorReference(q, qd, qdd, tau)

    def capped(self) -> FlexibleJointModel:
        """The model with the friction slopes that are differentiated."""
        physical: Any = self.dynamics.model.physical
        friction, cap = physical.friction, self.max_sharpness
        gentler = replace(
            friction.softened(cap),
            # From a reversal at 1 rad/s², this travel takes as long as the capped curves do.
            presliding=friction.presliding.clip(min=cap**-2),
        )
        capped = replace(physical, friction=gentler)
        return FlexibleJointModel(capped, self.dynamics.elasticity, self.dynamics.temperature)

    def _frozen_load(self, at: Motion) -> Callable[[Any, Any, Any], Array]:
        """(4.35). C q̇ is quadratic in q̇, so C times a change of q̇ is half its derivative."""

        def load(_: Any, qd: JointVector, qdd: JointVector) -> Array:
            held = lambda speed: self.dynamics.load(at.q, speed, qdd)  # noqa: E731
            value, change = jax.jvp(held, (jnp.asarray(at.qd),), (qd - at.qd,))
            return value + change / 2

        return load


def _with_derivatives(function: Callable[..., Any], x: Any, rate: Any, second: Any) -> Any:
    """f(x(t)) and its first two time derivatives, from x and its own."""
    (value, slope), (_, curvature) = jax.jvp(
        lambda at, along: jax.jvp(function, at, along), (x, rate), (rate, second)
    )
    return value, slope, curvature


def _memory_with_derivatives(
    dynamics: FlexibleJointModel, memory: Any, motion: Motion, dt: Scalar
) -> Any:
    """The link friction's state after `dt`, and its two time derivatives from its own equation."""
    if memory is None:
        return None, None, None
    physical: Any = dynamics.model.physical

    def rate(state: Any, qd: JointVector) -> Array:
        return with_slope(lambda time: physical.advance(state, qd, time), 0.0)[1]

    memory = physical.advance(memory, motion.qd - motion.qdd * dt / 2, dt)
    return memory, *jax.jvp(rate, (memory, motion.qd), (rate(memory, motion.qd), motion.qdd))
