"""The simulated robot: one integration step of its links and motors, rigid, elastic or mixed."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from torquefit.control.flexible_joints import FlexibleJointModel, nonzero
from torquefit.logs.motion import Motion
from torquefit.mechanics.rigid_body import solve_inertia
from torquefit.numerics.arrays import Array, JointMatrix, JointVector, Scalar
from torquefit.numerics.integrators import rk_step
from torquefit.simulation.sticking import DryFriction

# Speeds are taken at 9/16 of the new, 6/16 of the present and 1/16 of the last one. That is the
# middle of the step to second order, and of all such blends it damps a stiff pole the fastest.
_BLEND = 9 / 16
_MAX_ITERATIONS = 25
# Newton's remainder is the square of its last step, here in units of a curve's own width.
_TOLERANCE = 0.02
# What q̈ adds to friction and to a learned part is small beside M q̈, so a few rounds settle it.
_EXPLICIT_ROUNDS = 4


class Inputs(NamedTuple):
    """What acts on the plant during one step.

    Attributes:
        tau: The motors' torque, on the link side.
        external: From q to the joint torques that the world applies.
        ref: The commanded position in mid-step, for a model that reads the position error.
        damping: By how much `tau` falls for each rad/s that a joint gains within the step.
        dry: Friction that sticks. It and `damping` are for rigid joints and an implicit step.
    """

    tau: JointVector
    external: Callable[[JointVector], Any] = lambda _: 0.0
    ref: JointVector | None = None
    damping: JointVector | None = None
    dry: DryFriction | None = None


class PlantState(NamedTuple):
    """The links' motion by joint, and each gearbox's deflection θ − K q.

    The accelerations and the torques `spring` and `load` are those of the last step.
    """

    q: JointVector
    qd: JointVector
    qdd: JointVector
    deflection: JointVector
    deflection_rate: JointVector
    deflection_acceleration: JointVector
    spring: JointVector
    load: JointVector
    link_memory: Any
    motor_memory: Any


class Plant(eqx.Module):
    """Forward dynamics of any model that has them. All methods are pure and differentiable.

    "implicit" is a second-order midpoint rule that solves for friction and springs by Newton's
    method, so neither limits its step. "linearly-implicit" takes one Newton step from the last
    accelerations: it is of the same order, and `jax.grad` can run it backwards. "rk4" is of fourth
    order, but needs step · d friction / d speed below 2.8 times the inertia.
    """

    dynamics: FlexibleJointModel
    integrator: Literal["implicit", "linearly-implicit", "rk4"] = eqx.field(
        static=True, default="implicit"
    )

    def start(self, q: JointVector, qd: JointVector, deflection: Any = None) -> PlantState:
        """The state at (q, q̇), with the gearboxes deflected as given, or not at all."""
        rest, elasticity = np.zeros(self.dynamics.size), self.dynamics.elasticity
        deflection = rest if deflection is None else deflection
        spring = rest if elasticity is None or deflection is rest else elasticity.torque(deflection)
        memory = self.dynamics.link_memory(), self.dynamics.motor_memory()
        return PlantState(q, qd, rest, deflection, rest, rest, spring, rest, *memory)

    def motor_position(self, state: PlantState) -> JointVector:
        """K⁻¹ θ: where the motors would put rigid joints."""
        return state.q + self.dynamics.uncoupling @ (state.deflection * self.dynamics.elastic)

    def step(self, state: PlantState, inputs: Inputs, dt: Scalar) -> PlantState:
        """The state after `dt` seconds."""
        advance = self._runge_kutta if self.integrator == "rk4" else self._midpoint
        return advance(state, inputs, dt)

    def _midpoint(self, state: PlantState, inputs: Inputs, dt: Scalar) -> PlantState:
        q = state.q + dt / 2 * state.qd
        mass, external = self.dynamics.link_mass(q, state.qd), inputs.external(q)

        def iterate(carry: tuple[PlantState, Any, Any]) -> tuple[PlantState, Any, Any]:
            return *self._improve(state, carry[0], q, mass, inputs, external, dt), carry[2] + 1

        def unfinished(carry: tuple[PlantState, Any, Any]) -> Any:
            return (carry[1] > _TOLERANCE) & (carry[2] < _MAX_ITERATIONS)

        first, once = (state, jnp.asarray(np.inf), 0), self.integrator != "implicit"
        new = (iterate(first) if once else jax.lax.while_loop(unfinished, iterate, first))[0]
        rate, acceleration = state.deflection_rate, new.deflection_acceleration
        return new._replace(
            q=state.q + dt * (state.qd + dt / 2 * new.qdd),
            qd=state.qd + dt * new.qdd,
            deflection=state.deflection + dt * (rate + dt / 2 * acceleration),
            deflection_rate=rate + dt * acceleration,
        )

    def _runge_kutta(self, state: PlantState, inputs: Inputs, dt: Scalar) -> PlantState:
        dynamics, rest = self.dynamics, np.zeros(self.dynamics.size)

        @jax.jit
        def slope(x: Array) -> Array:
            q, qd, deflection, rate = x
            spring = dynamics.elasticity.torque(deflection) if dynamics.elasticity else rest
            now = state._replace(q=q, qd=qd, deflection=deflection, deflection_rate=rate)
            now, mass = now._replace(spring=spring), dynamics.link_mass(q, qd)

            def improve(_: Any, guess: PlantState) -> PlantState:
                return self._improve(now, guess, q, mass, inputs, external, 0.0)[0]

            external = inputs.external(q)
            if dynamics.linear_in_acceleration:
                new = improve(0, now._replace(qdd=rest, deflection_acceleration=rest))
            else:
                new = jax.lax.fori_loop(0, _EXPLICIT_ROUNDS, improve, now)
            return jnp.stack([qd, new.qdd, rate, new.deflection_acceleration])

        before = jnp.stack([state.q, state.qd, state.deflection, state.deflection_rate])
        after = rk_step(lambda _, x: slope(x), before, dt)
        mean = (after - before) / dt
        motion = Motion((before[0] + after[0]) / 2, mean[0], mean[1], ref=inputs.ref)
        load, drives = dynamics.load(*motion[:3]), mean[:2] @ dynamics.coupling.T + mean[2:]
        return PlantState(
            *(after[0], after[1], mean[1], after[2], after[3], mean[3], state.spring, load),
            dynamics.link(state.link_memory, motion, load, dt).memory,
            dynamics.motor(state.motor_memory, motion, drives[0], drives[1], load, dt).memory,
        )

    def _improve(
        self,
        old: PlantState,
        guess: PlantState,
        q: JointVector,
        mass: JointMatrix,
        inputs: Inputs,
        external: Any,
        dt: Scalar,
    ) -> tuple[PlantState, Scalar]:
        """One Newton step on the accelerations of the step from `old`, and its relative size."""
        dynamics, gears, elastic = self.dynamics, self.dynamics.elasticity, self.dynamics.elastic
        coupling, gain = dynamics.coupling, _BLEND * dt  # d mid-step speed / d acceleration

        def midway(speed: JointVector, last: JointVector, new: JointVector) -> JointVector:
            return speed + gain * new + (dt / 2 - gain) * last

        def damping(slope: JointVector) -> JointVector:
            # It only steers Newton's method, and its own derivative would be huge and useless.
            return gain * jax.lax.stop_gradient(jnp.maximum(slope, 0.0))

        deflecting = guess.deflection_acceleration * elastic
        motion = Motion(q, midway(old.qd, old.qdd, guess.qdd), guess.qdd, ref=inputs.ref)
        deflection_rate = midway(old.deflection_rate, old.deflection_acceleration, deflecting)
        link_speed = coupling @ motion.qd
        speed, rate = link_speed + deflection_rate * elastic, coupling @ guess.qdd + deflecting
        load = dynamics.load(*motion[:3])
        link = dynamics.link(old.link_memory, motion, load, dt)
        motor = dynamics.motor(old.motor_memory, motion, speed, rate, load, dt)
        passed = inputs.tau @ dynamics.uncoupling - motor.torque
        inertia = dynamics.rotor + damping(motor.slope)

        # The motors' equations are diagonal, so they are eliminated: a drive passes `weight` of
        # its inertia and of its surplus torque on to the link, and a rigid one all of both.
        weight: Any = np.ones(dynamics.size)
        if gears:
            deflection = old.deflection + dt / 2 * (old.deflection_rate + dt / 2 * deflecting)
            spring, stiffness = gears.tangent(deflection, guess.spring)
            gearbox = dt * dt / 4 * stiffness + gain * gears.damping  # As an inertia.
            surplus = passed - spring - gears.damping * deflection_rate
            weight = jnp.where(elastic, gearbox / (inertia + gearbox), 1.0)
            passed -= jnp.where(elastic, (1 - weight) * surplus, 0.0)
        drives = weight * inertia + damping(link.slope)
        matrix = mass + coupling.T @ (drives[:, None] * coupling)
        unbalanced = passed @ coupling + external - link.torque
        if inputs.damping is not None:
            matrix += jnp.diag(gain * inputs.damping)
            unbalanced -= inputs.damping * (motion.qd - old.qd)
        if inputs.dry is None:
            link_change = coupling @ solve_inertia(matrix, unbalanced)
        else:
            link_change = coupling @ inputs.dry.solve(matrix, unbalanced, old.qd, guess.qdd, dt)
        motor_change, spring_after = link_change, guess.spring
        if gears:
            motor_change = (surplus + gearbox * link_change) / (inertia + gearbox)
            motor_change = jnp.where(elastic, motor_change, 0.0)
            spring_after = spring + dt * dt / 4 * stiffness * (motor_change - link_change)

        size = jnp.zeros(())
        if self.integrator == "implicit":
            width, share = 1 / dynamics.sharpness(dt), dynamics.link_friction
            has_friction = ~elastic | (share > 0) if nonzero(share) else ~elastic
            shift, sizes = _guarded(link_speed, gain * link_change, width)
            link_change = jnp.where(has_friction, shift / gain, link_change)
            size = jnp.max(jnp.where(has_friction, sizes, 0.0))
            if gears:
                shift, sizes = _guarded(speed, gain * motor_change, width)
                motor_change, knee = shift / gain, 2 / gears.inverse_sharpness
                shift, strains = _guarded(guess.spring, spring_after - guess.spring, knee)
                spring_after = guess.spring + shift
                size = jnp.maximum(size, jnp.max(jnp.maximum(sizes, strains) * elastic))
        better = guess._replace(
            qdd=guess.qdd + dynamics.uncoupling @ link_change,
            deflection_acceleration=jnp.where(elastic, deflecting + motor_change - link_change, 0),
            spring=spring_after,
            load=load,
            link_memory=link.memory,
            motor_memory=motor.memory,
        )
        return better, size


def _guarded(
    value: JointVector, change: JointVector, width: JointVector
) -> tuple[JointVector, JointVector]:
    """A Newton step on a curve like tanh(value / width), and its size beside the curve's bend.

    From the flat part the step overshoots and would swing from side to side for ever. From zero
    it approaches the root from one side, so a step that would cross zero stops just beyond,
    where a Dahl state has the slope of the new direction.
    """
    crosses = (value * (value + change) < 0) & (jnp.abs(value) > width / 2)
    stopped = -value - 1e-6 * width * jnp.sign(value)
    return jnp.where(crosses, stopped, change), jnp.abs(change) / (width + jnp.abs(value) / 4)
