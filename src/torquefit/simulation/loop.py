"""The closed loop: a controller, the plant, and the delay and the sensors between them."""

import math
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from torquefit.control.controller import Controller, ControllerState, Reading, encoder_offset
from torquefit.control.feedforward import Setpoint, filter_lag, filter_memory
from torquefit.logs.motion import Motion
from torquefit.mechanics.kinematics import frame_jacobian, frame_pose
from torquefit.mechanics.tree import Tree
from torquefit.models.calibrated import CalibratedKinematics
from torquefit.numerics.arrays import Array, Float, JointVector, Scalar
from torquefit.robot.setup.per_joint import per_joint
from torquefit.robot.setup.root import Setup
from torquefit.simulation.plant import Inputs, Plant, PlantState

_WAVES = 4
_BAND = (0.1, 3.0)
"""In Hz. Model errors follow the motion, and this is where the motions of robot arms lie."""

_MAX_SAG = 0.5
"""In rad. A loop that would start further from its reference has no useful rest to start in."""
_WIND_UP_STEPS = 50
"""Newton's method takes many damped steps to cross the flat part of a backlash curve."""


class Disturbance(NamedTuple):
    """τ(t) = Σₖ amplitudeₖ sin(frequencyₖ t + phaseₖ) on each joint, in Nm and rad/s."""

    amplitude: Float[Array, "waves n"]
    frequency: Float[Array, "waves n"]
    phase: Float[Array, "waves n"]

    @classmethod
    def drawn(cls, rms: JointVector, rng: np.random.Generator) -> "Disturbance":
        """Waves with the root mean square `rms`, one in each logarithmic part of the band."""
        shape, (low, high) = (_WAVES, len(rms)), np.log(2 * np.pi * np.array(_BAND))
        place = (np.arange(_WAVES)[:, None] + rng.random(shape)) / _WAVES
        amplitude = np.broadcast_to(rms * np.sqrt(2 / _WAVES), shape)
        return cls(amplitude, np.exp(low + (high - low) * place), rng.uniform(0, 2 * np.pi, shape))

    def torque(self, time: Scalar) -> JointVector:
        """At `time`, in s."""
        return jnp.sum(self.amplitude * jnp.sin(self.frequency * time + self.phase), axis=0)


class LoopState(NamedTuple):
    """`queue` holds the latest torque commands, newest first; `tau` is the one that acted last."""

    plant: PlantState
    reading: Reading
    queue: Float[Array, "_ n"]
    tau: JointVector


class Cycle(NamedTuple):
    """Each velocity cycle of one position cycle, (steps, n).

    Attributes:
        q, qd: The links' true motion at its start.
        tau: The torque that acts in it.
        command: The controller's torque; `wanted` is the same before its limits.
    """

    q: Float[Array, "steps n"]
    qd: Float[Array, "steps n"]
    tau: Float[Array, "steps n"]
    command: Float[Array, "steps n"]
    wanted: Float[Array, "steps n"]


def delayed(queue: Float[Array, "_ n"], steps: JointVector | float) -> JointVector:
    """The mean over one step of a held signal that is `steps` late; its newest value is first."""
    distance = abs(steps - np.arange(len(queue))[:, None])
    return ((1 - distance).clip(min=0) * queue).sum(axis=0)


class ClosedLoop(eqx.Module):
    """The simulated robot as a controller meets it. Without a `tree` there is no tool.

    An `ideal` loop reads the true position and speed, and integrates a velocity cycle in one step.
    A `disturbance` acts on the links. Calibrated `kinematics` place the tool, with their sag.
    """

    plant: Plant
    setup: Setup = eqx.field(static=True)
    tree: Tree | None = None
    tool: str = eqx.field(static=True, default="")
    ideal: bool = eqx.field(static=True, default=False)
    disturbance: Disturbance | None = None
    kinematics: CalibratedKinematics | None = None

    def sensor(self, quantity: str) -> np.ndarray:
        """The "noise" or "resolution" of the link's and the motor's encoders, (2, n)."""
        stated = (getattr(self.setup.simulation, f"{end}_{quantity}") for end in ("link", "motor"))
        return np.array(
            [per_joint(value, self.plant.dynamics.model.joints, 0.0) for value in stated]
        )

    def start(
        self, controller: Controller, setpoint: Setpoint, reference: Motion
    ) -> tuple[LoopState, ControllerState]:
        """The state in which this controller holds the robot at the first sample, without a jolt.

        A velocity loop without an integrator then sags by the missing torque over K_P K_V.
        """
        dynamics, gains, control = self.plant.dynamics, controller.cascade.gains, self.setup.control
        needed = dynamics.first_torque(reference)
        missing = (needed - setpoint.tau) * (not controller.linearising)
        deflection = self._deflection(dynamics.completed(reference))
        closed = gains.position * gains.velocity > 0
        cascade, speed_error = controller.cascade.holding(missing)
        sag = (speed_error + reference.qd - setpoint.speed) / jnp.where(closed, gains.position, 1.0)
        lag = filter_lag(control) * reference.qd
        q = setpoint.position + lag - jnp.clip(sag, -_MAX_SAG, _MAX_SAG)
        if deflection is not None:
            q -= jnp.where(controller.on_link, 0.0, dynamics.uncoupling @ deflection)
        q -= jnp.where(controller.on_link, 0.0, encoder_offset(dynamics) - controller.offset)
        plant = self.plant.start(jnp.where(closed, q, reference.q), reference.qd, deflection)
        link_q, motor_q = self._counted(self._encoders(plant) - lag)
        queue = jnp.tile(needed, (math.floor(control.delay / control.step) + 2, 1))
        state = LoopState(plant, Reading(link_q, motor_q, reference.qd), queue, needed)
        return state, controller.start()._replace(cascade=cascade)

    def tick(
        self,
        state: LoopState,
        command: JointVector,
        time: Scalar,
        noise: Any = None,
        ref: JointVector | None = None,
    ) -> LoopState:
        """One velocity cycle from `time` on. `noise`, (2, n), is standard normal."""
        control = self.setup.control
        queue = jnp.concatenate([command[None], state.queue[:-1]])
        tau = delayed(queue, round(control.delay / control.step, 9))
        steps = 1 if self.ideal else math.ceil(control.step / self.setup.simulation.step - 1e-9)
        dt = control.step / steps

        def advance(index: Any, plant: PlantState) -> PlantState:
            external = lambda q: self._external(q, time + (index + 0.5) * dt)  # noqa: E731
            return self.plant.step(plant, Inputs(tau, external, ref), dt)

        plant = jax.lax.fori_loop(0, steps, advance, state.plant)
        raw = self._encoders(plant)
        if noise is not None:
            raw += self.sensor("noise") * noise
        memory, before = filter_memory(control), jnp.stack(state.reading[:2])
        link_q, motor_q = memory * before + (1 - memory) * self._counted(raw)
        speed = plant.qd if self.ideal else (motor_q - before[1]) * (1 / control.step)
        return LoopState(plant, Reading(link_q, motor_q, speed), queue, tau)

    def cycle(
        self,
        controller: Controller,
        state: tuple[LoopState, ControllerState],
        row: tuple[Scalar, JointVector, Setpoint, Any],
    ) -> tuple[tuple[LoopState, ControllerState], Cycle]:
        """One position cycle. `row` is the time, the reference q, the setpoint and the noise."""
        (before, inner), (time, reference, setpoint, noise) = state, row
        control = self.setup.control

        def velocity_cycle(state: Any, row: Any) -> Any:
            (loop, inner), (elapsed, noise) = state, row
            inner, command, wanted = controller.velocity_step(inner, loop.reading.motor_qd)
            ref = reference + (elapsed + control.step / 2) * setpoint.qd
            after = self.tick(loop, command, time + elapsed, noise, ref)
            return (after, inner), Cycle(loop.plant.q, loop.plant.qd, after.tau, command, wanted)

        inner = controller.position_step(inner, setpoint, before.reading)
        ticks = (control.step * np.arange(control.steps), noise)
        return jax.lax.scan(velocity_cycle, (before, inner), ticks)

    def tool_error(self, q: JointVector, reference: JointVector) -> Float[Array, ""]:
        """The distance of the tool from where the reference puts it, in m; NaN without a tool."""
        if self.tree is None:
            return jnp.asarray(np.nan)
        pose: Any = partial(frame_pose, self.tree, link=self.tool)
        if self.kinematics:
            pose = partial(self.kinematics.link_pose, self.tree.joints, self.setup, self.tool)
        actual, planned = pose(q)[1], pose(reference)[1]
        return jnp.sqrt(jnp.sum((actual - planned) ** 2))

    def _encoders(self, plant: PlantState) -> Array:
        motor_q = self.plant.motor_position(plant) + encoder_offset(self.plant.dynamics)
        return jnp.stack([plant.q, motor_q])

    def _counted(self, angles: Any) -> Array:
        count = self.sensor("resolution")
        return jnp.where(count > 0, count * jnp.round(angles / (count + (count == 0))), angles)

    def _external(self, q: JointVector, time: Scalar) -> Any:
        """Jᵀ [force; moment] of the loads that act at `time`, and the disturbance."""
        loads = self.setup.simulation.forces
        random = self.disturbance.torque(time) if self.disturbance else 0.0
        if not loads or self.tree is None:
            return random
        wrench = sum(
            jnp.where(
                (time >= load.start) & (time < (np.inf if load.stop is None else load.stop)),
                np.array([*load.force, *load.moment]),
                0.0,
            )
            for load in loads
        )
        return random + wrench @ frame_jacobian(self.tree, q, self.tool)

    def _deflection(self, motion: Motion) -> Any:
        """The deflection at which each gearbox's own curve carries the link side's torque."""
        dynamics, gears = self.plant.dynamics, self.plant.dynamics.elasticity
        if gears is None:
            return None
        link = dynamics.link(dynamics.link_memory(), motion, dynamics.load(*motion[:3]), 0.0)
        carried = link.torque @ dynamics.uncoupling

        def improve(_: Any, deflection: Array) -> Array:
            torque, slope = gears.tangent(deflection, carried)
            return deflection + dynamics.elastic * (carried - torque) / jnp.maximum(slope, floor)

        floor = 1 / jnp.where(dynamics.elastic, gears.compliance(0 * carried), 1.0)
        return jax.lax.fori_loop(0, _WIND_UP_STEPS, improve, gears.deflection(carried))
