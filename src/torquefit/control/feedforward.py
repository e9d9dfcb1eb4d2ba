"""From the reference alone to what the drives are asked for: torque, position and speed."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from torquefit.control.flatness import Flatness, MotorReference
from torquefit.control.flexible_joints import FlexibleJointModel
from torquefit.logs.motion import Motion
from torquefit.models.base import TorqueModel
from torquefit.numerics.arrays import JointVector, Scalar
from torquefit.robot.setup.control import ControlSetup

# By default, a joint at 1 rad/s² takes ten cycles to cross the width of a friction curve.
_RESOLVED_SPEED = 10.0


class Setpoint(NamedTuple):
    """What holds for one position cycle. SI, link side, by joint; all but `weight` are (n,).

    Attributes:
        q, qd, qdd: The reference, moved ahead by the lead.
        position: The target of each position loop, for the encoder that it reads.
        speed: θ̇_R of (4.32), for the first velocity cycle.
        acceleration: The rate at which it moves on in the others.
        tau: The feed-forward torque.
        weight: How far the feed-forward has faded in, 0 to 1; 0 without one.
        qddd, qdddd: The reference's further derivatives, moved ahead too.
        deflection: The one that model-based feedback expects of each gearbox; else zero.
    """

    q: JointVector
    qd: JointVector
    qdd: JointVector
    position: JointVector
    speed: JointVector
    acceleration: JointVector
    tau: JointVector
    weight: Scalar
    qddd: JointVector | None = None
    qdddd: JointVector | None = None
    deflection: JointVector | None = None


class Feedforward(eqx.Module):
    """The open-loop half of a controller, one position cycle at a time.

    Attributes:
        dynamics: The controller's model.
        kind: The torque: "none", "rigid" for the model's own `step`, or "flat".
        model_based: Whether the loops follow θ_R of (4.39) in place of the rigid K q_R.
    """

    dynamics: FlexibleJointModel
    kind: str = eqx.field(static=True)
    model_based: bool = eqx.field(static=True)
    settings: ControlSetup = eqx.field(static=True)

    @property
    def lead(self) -> float:
        """In s. A torque that is held for a cycle is late by half of one."""
        settings = self.settings
        late = settings.delay + settings.position_cycle / 2
        return late if settings.lead is None else settings.lead

    @property
    def flatness(self) -> Flatness | None:
        """The elastic inverse, where it is used."""
        if self.dynamics.elasticity is None or not (self.kind == "flat" or self.model_based):
            return None
        resolved = 1 / (_RESOLVED_SPEED * self.settings.position_cycle)
        return Flatness(
            self.dynamics, self.settings.frozen, self.settings.max_sharpness or resolved
        )

    def start(self) -> Any:
        """The state before the first cycle."""
        flatness, model = self.flatness, self.dynamics.model
        rigid = self.kind == "rigid" or (self.kind == "flat" and flatness is None)
        flat_state = flatness and (flatness.start(), np.zeros(self.dynamics.size))
        return np.zeros(()), flat_state, model.initial_state() if rigid else None

    def blank(self) -> Setpoint:
        """A setpoint of zeros."""
        zeros = np.zeros((len(Setpoint._fields), self.dynamics.size))
        return Setpoint(*zeros)._replace(weight=np.zeros(()))

    def step(self, state: Any, reference: Motion) -> tuple[Any, Setpoint]:
        """The new state and the setpoint, from the present reference with four derivatives."""
        cycles, flat_state, rigid_state = state
        settings, cycle = self.settings, self.settings.position_cycle
        dt = jnp.where(cycles > 0, cycle, 0.0)
        jets = reference[:5]
        ahead = Motion(*(shifted(jets[order:], self.lead) for order in range(5)))
        ahead = self.dynamics.completed(ahead)

        # The loops compare with sensors, so their targets are as late as those are. The speed is
        # a difference over one step.
        lag = filter_lag(settings)
        speed_time = -settings.step / 2 - lag
        position, speed = shifted(jets, -lag), shifted(jets[1:], speed_time)
        acceleration = reference.qdd
        tau: Any = np.zeros(self.dynamics.size)
        expected = tau
        if flatness := self.flatness:
            # The fourth derivative has no Taylor series, so it goes on as it came, for one cycle.
            inner, last = flat_state
            trend = jnp.where(cycles > 0, min(self.lead / cycle, 1.0) * (jets[4] - last), 0.0)
            inner, motor = flatness.step(inner, ahead._replace(qdddd=jets[4] + trend), dt)
            flat_state = (inner, jets[4])
            tau = motor.tau if self.kind == "flat" else tau
            if self.model_based:
                deflection = _deflection(motor, ahead)
                on_motor = ~link_encoders(settings, self.dynamics.model)
                expected = shifted(deflection, -lag - self.lead)
                position += on_motor * expected
                speed += shifted(deflection[1:], speed_time - self.lead)
                acceleration += deflection[2]
        if rigid_state is not None:
            rigid_state, tau = self.dynamics.model.step(rigid_state, ahead, dt)

        weight: Any = np.array(float(self.kind != "none"))
        if settings.ramp:
            done = jnp.minimum(cycles * cycle / settings.ramp, 1.0)
            weight = weight * done * done * (3 - 2 * done)
        cycles = jnp.minimum(cycles + 1, settings.ramp / cycle + 1)
        targets = (position, speed, acceleration, weight * tau, weight)
        setpoint = Setpoint(*ahead[:3], *targets, ahead.qddd, ahead.qdddd, expected)
        return (cycles, flat_state, rigid_state), setpoint


def shifted(derivatives: Sequence[Any], time: float) -> Any:
    """A signal `time` seconds later, by Taylor's series: no future sample is needed."""
    value = derivatives[-1]
    for order in reversed(range(1, len(derivatives))):
        value = derivatives[order - 1] + time / order * value
    return value


def filter_memory(settings: ControlSetup) -> float:
    """a in the encoders' filter y ← a y + (1 − a) x, at the velocity cycle."""
    return float(np.exp(-2 * np.pi * settings.filter * settings.step)) if settings.filter else 0.0


def filter_lag(settings: ControlSetup) -> float:
    """By how many seconds that filter delays a slow signal."""
    memory = filter_memory(settings)
    return settings.step * memory / (1 - memory)


def link_encoders(settings: ControlSetup, model: TorqueModel) -> np.ndarray:
    """(n,) whether each position loop reads the link's encoder."""
    return np.array([joint in settings.link_encoders for joint in model.joints])


def _deflection(motor: MotorReference, link: Motion) -> list[Any]:
    return [motor[order] - link[order] for order in range(3)]
