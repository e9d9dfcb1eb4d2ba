"""The simulated robot: one integration step of (4.1a) and (4.1b), rigid, elastic or mixed."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from torquefit.control.sides import Sides, present
from torquefit.logs.motion import Motion
from torquefit.mechanics.rigid_body import solve_inertia
from torquefit.numerics.integrators import rk_step

# Speeds are taken at 9/16 of the new, 6/16 of the present and 1/16 of the last one. That is the
# middle of the step to second order, and of all such blends it damps a stiff pole the fastest.
_BLEND = 9 / 16
_MAX_ITERATIONS = 25
# Newton's remainder is the square of its last step, here in units of a curve's own width.
_TOLERANCE = 0.02

External = Callable[[Any], Any]
"""The joint torques that the world applies at q."""


class PlantState(NamedTuple):
    """The link's motion by joint and the gearbox's twist θ − K q by drive, each (n,).

    `qdd`, `twist_acceleration` and `spring`, a torque, are those of the last step.
    """

    q: Any
    qd: Any
    qdd: Any
    twist: Any
    twist_rate: Any
    twist_acceleration: Any
    spring: Any
    link_memory: Any
    motor_memory: Any


class Plant(eqx.Module):
    """Forward dynamics of any model that has them. All methods are pure.

    "implicit" is a second-order midpoint rule that solves for friction and springs by Newton's
    method, so neither limits its step. "rk4" is exact to fourth order, but needs
    step · d friction / d speed below 2.8 times the inertia.
    """

    sides: Sides
    integrator: str = eqx.field(static=True, default="implicit")

    def start(self, q: Any, qd: Any, twist: Any = None) -> PlantState:
        """The state at (q, q̇), with the gearboxes twisted as given, or not at all."""
        rest, elasticity = np.zeros(self.sides.size), self.sides.elasticity
        twist = rest if twist is None else twist
        spring = rest if elasticity is None or twist is rest else elasticity.torque(twist)
        memory = self.sides.link_memory(), self.sides.motor_memory()
        return PlantState(q, qd, rest, twist, rest, rest, spring, *memory)

    def motor_position(self, state: PlantState) -> Any:
        """K⁻¹ θ: where the motors would put rigid joints."""
        return state.q + self.sides.uncoupling @ (state.twist * self.sides.elastic)

    def step(
        self, state: PlantState, tau: Any, dt: Any, external: External | None = None
    ) -> PlantState:
        """The state after `dt` seconds under the constant link-side motor torque `tau`."""
        advance = self._implicit if self.integrator == "implicit" else self._runge_kutta
        return advance(state, tau, dt, external or (lambda q: 0.0))

    def _implicit(self, state: PlantState, tau: Any, dt: Any, external: External) -> PlantState:
        q = state.q + dt / 2 * state.qd
        mass, push = self.sides.link_mass(q), external(q)

        def iterate(carry: tuple[PlantState, Any, Any]) -> tuple[PlantState, Any, Any]:
            return *self._improve(state, carry[0], q, mass, tau, push, dt), carry[2] + 1

        def unfinished(carry: tuple[PlantState, Any, Any]) -> Any:
            return (carry[1] > _TOLERANCE) & (carry[2] < _MAX_ITERATIONS)

        new = jax.lax.while_loop(unfinished, iterate, (state, jnp.asarray(np.inf), 0))[0]
        return new._replace(
            q=state.q + dt * (state.qd + dt / 2 * new.qdd),
            qd=state.qd + dt * new.qdd,
            twist=state.twist + dt * (state.twist_rate + dt / 2 * new.twist_acceleration),
            twist_rate=state.twist_rate + dt * new.twist_acceleration,
        )

    def _runge_kutta(self, state: PlantState, tau: Any, dt: Any, external: External) -> PlantState:
        sides, elasticity, rest = self.sides, self.sides.elasticity, np.zeros(self.sides.size)

        @jax.jit
        def slope(x: Array) -> Array:
            spring = elasticity.torque(x[2]) if elasticity else rest
            now = state._replace(q=x[0], qd=x[1], twist=x[2], twist_rate=x[3], spring=spring)
            mass, push = sides.link_mass(now.q), external(now.q)

            def improve(_: Any, guess: PlantState) -> PlantState:
                return self._improve(now, guess, now.q, mass, tau, push, 0.0)[0]

            if sides.plain:
                new = improve(0, now._replace(qdd=rest, twist_acceleration=rest))
            else:
                new = jax.lax.fori_loop(0, 4, improve, now)
            return jnp.stack([now.qd, new.qdd, now.twist_rate, new.twist_acceleration])

        before = jnp.stack([state.q, state.qd, state.twist, state.twist_rate])
        after = rk_step(lambda _, x: slope(x), before, dt)
        mean = (after - before) / dt
        motion = Motion((before[0] + after[0]) / 2, mean[0], mean[1])
        load, drives = sides.load(*motion[:3]), mean[:2] @ sides.coupling.T + mean[2:]
        return PlantState(
            *(after[0], after[1], mean[1], after[2], after[3], mean[3], state.spring),
            sides.link(state.link_memory, motion, load, dt).memory,
            sides.motor(state.motor_memory, motion, drives[0], drives[1], load, dt).memory,
        )

    def _improve(
        self, old: PlantState, guess: PlantState, q: Any, mass: Any, tau: Any, push: Any, dt: Any
    ) -> tuple[PlantState, Array]:
        """One Newton step on the accelerations of the step from `old`, and its relative size."""
        sides, elasticity, elastic = self.sides, self.sides.elasticity, self.sides.elastic
        coupling, pull, explicit = sides.coupling, _BLEND * dt, isinstance(dt, float) and not dt

        def midway(speed: Any, last: Any, new: Any) -> Any:
            return speed + pull * new + (dt / 2 - pull) * last

        twisting = guess.twist_acceleration * elastic
        motion = Motion(q, midway(old.qd, old.qdd, guess.qdd), guess.qdd)
        twist_rate = midway(old.twist_rate, old.twist_acceleration, twisting) * elastic
        link_speed = coupling @ motion.qd
        speed, rate = link_speed + twist_rate, coupling @ guess.qdd + twisting
        load = sides.load(*motion[:3])
        link = sides.link(old.link_memory, motion, load, dt)
        motor = sides.motor(old.motor_memory, motion, speed, rate, load, dt)
        passed = tau @ sides.uncoupling - motor.torque
        inertia = sides.rotor + pull * jnp.maximum(motor.slope, 0.0)

        # The motors' equations are diagonal, so they are eliminated: a drive passes `weight` of
        # its inertia and of its surplus torque on to the link, and a rigid one all of both.
        weight: Any = np.ones(sides.size)
        if elasticity:
            twist = old.twist + dt / 2 * (old.twist_rate + dt / 2 * twisting)
            spring, stiffness = elasticity.tangent(twist, guess.spring)
            grip = dt * dt / 4 * stiffness + pull * elasticity.damping
            surplus = passed - spring - elasticity.damping * twist_rate
            weight = jnp.where(elastic, grip / (inertia + grip), 1.0)
            passed -= jnp.where(elastic, (1 - weight) * surplus, 0.0)
        drives = weight * inertia + pull * jnp.maximum(link.slope, 0.0)
        matrix = mass + coupling.T @ (drives[:, None] * coupling)
        link_change = coupling @ solve_inertia(matrix, passed @ coupling + push - link.torque)
        motor_change, spring_after = link_change, guess.spring
        if elasticity:
            motor_change = jnp.where(elastic, (surplus + grip * link_change) / (inertia + grip), 0)
            spring_after = spring + dt * dt / 4 * stiffness * (motor_change - link_change)

        size = jnp.zeros(())
        if not explicit:
            width = 1 / sides.sharpness(dt)
            rubbed = ~elastic | (sides.share > 0) if present(sides.share) else ~elastic
            shift, sizes = _guarded(link_speed, pull * link_change, width)
            link_change = jnp.where(rubbed, shift / pull, link_change)
            size = jnp.max(jnp.where(rubbed, sizes, 0.0))
            if elasticity:
                shift, sizes = _guarded(speed, pull * motor_change, width)
                motor_change, knee = shift / pull, 2 / elasticity.inverse_sharpness
                shift, strains = _guarded(guess.spring, spring_after - guess.spring, knee)
                spring_after = guess.spring + shift
                size = jnp.maximum(size, jnp.max(jnp.maximum(sizes, strains) * elastic))
        better = guess._replace(
            qdd=guess.qdd + sides.uncoupling @ link_change,
            twist_acceleration=jnp.where(elastic, twisting + motor_change - link_change, 0.0),
            spring=spring_after,
            link_memory=link.memory,
            motor_memory=motor.memory,
        )
        return better, size


def _guarded(value: Any, change: Any, width: Any) -> tuple[Array, Array]:
    """A Newton step on a curve like tanh(value / width), and its size beside the curve's bend.

    From the flat part the step overshoots and would swing from side to side for ever. From zero
    it approaches the root from one side, so a step that would cross zero stops just beyond,
    where a Dahl state has the slope of the new direction.
    """
    crosses = (value * (value + change) < 0) & (jnp.abs(value) > width / 2)
    stopped = -value - 1e-6 * width * jnp.sign(value)
    return jnp.where(crosses, stopped, change), jnp.abs(change) / (width + jnp.abs(value) / 4)
