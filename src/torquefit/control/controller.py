"""The closed-loop half of a controller: what runs in the position and the velocity cycle."""

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from torquefit.control.cascade import Cascade, CascadeState
from torquefit.control.elastic_linearisation import ElasticLinearisation
from torquefit.control.feedforward import Setpoint, filter_lag
from torquefit.control.flexible_joints import FlexibleJointModel
from torquefit.logs.motion import Motion
from torquefit.numerics.arrays import Array, JointMatrix, JointVector
from torquefit.robot.setup.control import ControlSetup


class Reading(NamedTuple):
    """The encoders, (n,) each, by joint. The motor's are divided by the gear ratio."""

    link_q: JointVector
    motor_q: JointVector
    motor_qd: JointVector


class ControllerState(NamedTuple):
    """The cascade's state, what the last position cycle commanded, and the model's memory.

    `deflection` is the slow part of what the gearboxes deflect beyond what was expected.
    """

    cascade: CascadeState
    speed: JointVector
    acceleration: JointVector
    tau: JointVector
    inertia: JointMatrix | None
    memory: Any
    deflection: JointVector | None = None


class Controller(eqx.Module):
    """The cascade around a `Setpoint`, as in the thesis's Fig. 4.10, or around the model.

    Exact linearisation (Fig. 4.11) is τ = model(q, q̇, q̈_R + q̈_C) at the measured state. The model
    is affine in q̈, so it is evaluated at q̈_R once per position cycle, and the velocity loop adds
    M(q) q̈_C; the cascade's gains are then per unit of inertia. With `elastic`, that
    law of the fourth order gives the whole torque.

    A link encoder closes the loop around the backlash, where the motor does not move the link, and
    the joint hunts. With a `link_filter` ω the loop reads the motor at high frequencies:

        position = link + s / (s + ω) · (motor − link − expected deflection)

    Attributes:
        dynamics: The model for linearisation and for the measured terms; None if neither is used.
        offset: (n,) what the motor encoders read above the link's without deflection.
        link_filter: (n,) ω in rad/s, infinite for a loop that reads the link alone.
    """

    cascade: Cascade
    offset: JointVector
    on_link: np.ndarray
    settings: ControlSetup = eqx.field(static=True)
    dynamics: FlexibleJointModel | None = None
    linearising: bool = eqx.field(static=True, default=False)
    link_filter: np.ndarray | None = None
    elastic: ElasticLinearisation | None = None

    def start(self) -> ControllerState:
        """The state before the first cycle."""
        rest, inertia, memory = np.zeros(len(self.offset)), None, None
        if self.dynamics and self.linearising:
            inertia = np.zeros((len(rest),) * 2)
            memory = self.elastic.start() if self.elastic else self.dynamics.model.initial_state()
        deflection = None if self.link_filter is None else rest
        return ControllerState(self.cascade.start(), rest, rest, rest, inertia, memory, deflection)

    def position(self, reading: Reading) -> Array:
        """The position that each loop controls."""
        return jnp.where(self.on_link, reading.link_q, reading.motor_q - self.offset)

    def position_step(
        self, state: ControllerState, setpoint: Setpoint, reading: Reading
    ) -> ControllerState:
        """One position cycle."""
        q, started = self.position(reading), state.cascade.started > 0
        if self.elastic:
            motor = (reading.motor_q - self.offset, reading.motor_qd)
            dt = jnp.where(started, self.settings.position_cycle, 0.0)
            memory, tau = self.elastic.step(
                state.memory, self.cascade.gains, setpoint, q, motor, dt
            )
            return state._replace(speed=setpoint.speed, tau=tau, memory=memory)
        if self.link_filter is not None:
            surplus = reading.motor_q - self.offset - reading.link_q - setpoint.deflection
            kept = np.exp(-self.link_filter * self.settings.position_cycle)
            fast = jnp.where(started, kept * (surplus - state.deflection), 0.0)
            q, state = q + fast, state._replace(deflection=surplus - fast)
        speed = self.cascade.speed_command(setpoint.position, setpoint.speed, q)
        state = state._replace(speed=speed, acceleration=setpoint.acceleration, tau=setpoint.tau)
        if self.dynamics is None:
            return state
        # The model gets the state that the sensors predict for the time when the torque acts.
        model, lead = self.dynamics.model, self.settings.delay + self.settings.position_cycle / 2
        q = q + (lead + filter_lag(self.settings)) * reading.motor_qd
        qd = reading.motor_qd + (lead + self.settings.step / 2) * setpoint.qdd
        if self.linearising:
            motion = self.dynamics.completed(Motion(q, qd, setpoint.qdd, ref=setpoint.q))
            memory, tau = model.step(state.memory, motion, self.settings.position_cycle)
            inertia = model.mass_matrix(q)
            return state._replace(tau=setpoint.weight * tau, inertia=inertia, memory=memory)
        change = self._terms(q, qd, setpoint.qdd) - self._terms(*setpoint[:3])
        return state._replace(tau=setpoint.tau + setpoint.weight * change)

    def velocity_step(
        self, state: ControllerState, motor_qd: JointVector
    ) -> tuple[ControllerState, Array, Array]:
        """One velocity cycle: the new state, the torque, and the torque before its limits."""
        cascade, tau, wanted = self.cascade.torque(
            state.cascade, state.speed, motor_qd, state.tau, state.inertia
        )
        # A held speed command would saw the torque by K_V times its step in every position cycle.
        speed = state.speed + self.settings.step * state.acceleration
        return state._replace(cascade=cascade, speed=speed), tau, wanted

    def _terms(self, q: JointVector, qd: JointVector, qdd: JointVector) -> Any:
        """The sum of the terms that section 4.3.1 takes from the measured state."""
        dynamics: Any = self.dynamics
        rest = np.zeros(dynamics.size)
        terms = {
            "inertia": lambda: dynamics.model.mass_matrix(q) @ qdd,
            "coriolis": lambda: dynamics.load(q, qd, rest) - dynamics.load(q, rest, rest),
            "gravity": lambda: dynamics.model.gravity_torque(q),
        }
        return sum(term() for name, term in terms.items() if name in self.settings.measured)


def encoder_offset(dynamics: FlexibleJointModel) -> np.ndarray:
    """(n,) by joint: what the motor encoders read above the link's without deflection."""
    offset = dynamics.elasticity.encoder_offset if dynamics.elasticity else np.zeros(dynamics.size)
    return dynamics.uncoupling @ offset
