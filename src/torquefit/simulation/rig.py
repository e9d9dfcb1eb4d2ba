"""The plant with all that lies between it and the controller: delay, sensors and the tool."""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from torquefit.control.controller import Controller, ControllerState, Reading, encoder_offset
from torquefit.control.feedforward import Setpoint, filter_lag, filter_memory
from torquefit.logs.motion import Motion
from torquefit.mechanics.kinematics import frame_jacobian, frame_pose
from torquefit.mechanics.tree import Tree
from torquefit.robot.setup.per_joint import per_joint
from torquefit.robot.setup.root import Setup
from torquefit.simulation.plant import Plant, PlantState

_MAX_SAG = 0.1


class RigState(NamedTuple):
    """`queue`, (steps, n), holds the latest commands, newest first.

    `tau` acted last; after a position cycle it is that cycle's mean.
    """

    plant: PlantState
    reading: Reading
    queue: Any
    tau: Any


class Sample(NamedTuple):
    """The start of one position cycle.

    Attributes:
        q: The true position of the links.
        tau: The mean torque of the cycles before and after, so that it has no delay.
        wanted: The controller's torque before its limits.
        limited: Whether a limit cut that torque.
        tool_error: The distance of the tool from where the reference puts it, in m.
    """

    q: Any
    reading: Reading
    tau: Any
    wanted: Any
    limited: Any
    tool_error: Any


class Rig(eqx.Module):
    """The simulated robot as a controller meets it. Without a `tree` there is no tool."""

    plant: Plant
    setup: Setup = eqx.field(static=True)
    tree: Tree | None = None
    tool: str = eqx.field(static=True, default="")

    def sensor(self, quantity: str) -> np.ndarray:
        """The "noise" or "resolution" of the link's and the motor's encoders, (2, n)."""
        stated = (getattr(self.setup.simulation, f"{end}_{quantity}") for end in ("link", "motor"))
        return np.array([per_joint(value, self.plant.sides.model.joints, 0.0) for value in stated])

    def start(
        self, controller: Controller, setpoint: Setpoint, reference: Motion
    ) -> tuple[RigState, ControllerState]:
        """The state in which this controller holds the robot at the first sample, without a jolt.

        A velocity loop without an integrator then sags by the missing torque over K_P K_V.
        """
        sides, gains, control = self.plant.sides, controller.cascade.gains, self.setup.control
        needed = sides.first_torque(reference)
        missing = (needed - setpoint.tau) * (not controller.linearising)
        twist = self._twist(sides.completed(reference))
        closed = gains.position * gains.velocity > 0
        cascade, speed_error = controller.cascade.holding(missing)
        sag = speed_error / jnp.where(closed, gains.position, 1.0)
        lag = filter_lag(control) * reference.qd
        q = setpoint.position + lag - jnp.clip(sag, -_MAX_SAG, _MAX_SAG)
        if twist is not None:
            q -= jnp.where(controller.on_link, 0.0, sides.uncoupling @ twist)
        q -= jnp.where(controller.on_link, 0.0, encoder_offset(sides) - controller.offset)
        plant = self.plant.start(jnp.where(closed, q, reference.q), reference.qd, twist)
        link_q, motor_q = self._counted(self._encoders(plant) - lag)
        queue = jnp.tile(needed, (math.floor(control.delay / control.step) + 2, 1))
        state = RigState(plant, Reading(link_q, motor_q, reference.qd), queue, needed)
        return state, controller.start()._replace(cascade=cascade)

    def tick(self, state: RigState, command: Any, time: Any, noise: Any = None) -> RigState:
        """One velocity cycle from `time` on. `noise`, (2, n), is standard normal."""
        control = self.setup.control
        whole, part = divmod(round(control.delay / control.step, 9), 1)
        queue = jnp.concatenate([command[None], state.queue[:-1]])
        tau = queue[int(whole)]
        if part:
            tau += part * (queue[int(whole) + 1] - tau)
        steps = math.ceil(control.step / self.setup.simulation.step - 1e-9)
        dt = control.step / steps

        def advance(index: Any, plant: PlantState) -> PlantState:
            external = lambda q: self._external(q, time + (index + 0.5) * dt)  # noqa: E731
            return self.plant.step(plant, tau, dt, external)

        plant = jax.lax.fori_loop(0, steps, advance, state.plant)
        raw = self._encoders(plant)
        if noise is not None:
            raw += self.sensor("noise") * noise
        memory, before = filter_memory(control), jnp.stack(state.reading[:2])
        link_q, motor_q = memory * before + (1 - memory) * self._counted(raw)
        reading = Reading(link_q, motor_q, (motor_q - before[1]) * (1 / control.step))
        return RigState(plant, reading, queue, tau)

    def cycle(
        self,
        controller: Controller,
        state: tuple[RigState, ControllerState],
        row: tuple[Any, Any, Setpoint, Any],
    ) -> tuple[tuple[RigState, ControllerState], Sample]:
        """One position cycle. `row` is the time, the reference q, the setpoint and the noise."""
        (before, inner), (time, reference, setpoint, noise) = state, row
        control = self.setup.control

        def velocity_cycle(state: Any, row: Any) -> Any:
            inner, command, wanted = controller.velocity_step(state[1], state[0].reading.motor_qd)
            rig = self.tick(state[0], command, time + row[0], row[1])
            return (rig, inner), (rig.tau, command, wanted)

        inner = controller.position_step(inner, setpoint, before.reading)
        ticks = (control.step * np.arange(control.steps), noise)
        (after, inner), (tau, command, wanted) = jax.lax.scan(
            velocity_cycle, (before, inner), ticks
        )
        after, limited = after._replace(tau=tau.mean(axis=0)), (command != wanted).any(axis=0)
        q, error = before.plant.q, jnp.asarray(np.nan)
        if self.tree:
            actual, planned = (frame_pose(self.tree, at, self.tool)[1] for at in (q, reference))
            error = jnp.sqrt(jnp.sum((actual - planned) ** 2))
        tau = (before.tau + after.tau) / 2
        return (after, inner), Sample(q, before.reading, tau, wanted[0], limited, error)

    def _encoders(self, plant: PlantState) -> Array:
        motor_q = self.plant.motor_position(plant) + encoder_offset(self.plant.sides)
        return jnp.stack([plant.q, motor_q])

    def _counted(self, angles: Any) -> Array:
        count = self.sensor("resolution")
        return jnp.where(count > 0, count * jnp.round(angles / (count + (count == 0))), angles)

    def _external(self, q: Any, time: Any) -> Any:
        """Jᵀ [force; moment] of the loads that act at `time`."""
        loads = self.setup.simulation.forces
        if not loads or self.tree is None:
            return 0.0
        wrench = sum(
            jnp.where(
                (time >= load.start) & (time < (np.inf if load.stop is None else load.stop)),
                np.array([*load.force, *load.moment]),
                0.0,
            )
            for load in loads
        )
        return wrench @ frame_jacobian(self.tree, q, self.tool)

    def _twist(self, motion: Motion) -> Any:
        """The twist at which each gearbox's own curve carries the link side's torque."""
        sides, gears = self.plant.sides, self.plant.sides.elasticity
        if gears is None:
            return None
        link = sides.link(sides.link_memory(), motion, sides.load(*motion[:3]), 0.0)
        carried = link.torque @ sides.uncoupling

        def improve(_: Any, twist: Array) -> Array:
            torque, slope = gears.tangent(twist, carried)
            return twist + sides.elastic * (carried - torque) / jnp.maximum(slope, floor)

        floor = 1 / jnp.where(sides.elastic, gears.compliance(0 * carried), 1.0)
        return jax.lax.fori_loop(0, 50, improve, gears.deflection(carried))
