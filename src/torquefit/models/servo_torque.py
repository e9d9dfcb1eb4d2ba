"""A servo model as a torque model, for `dynamics`."""

from dataclasses import replace

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from torquefit.logs.motion import Motion
from torquefit.mechanics.friction import Friction
from torquefit.models.base import TorqueModel
from torquefit.models.physical import PhysicalModel
from torquefit.models.servo import Command, Conditions, ServoModel
from torquefit.numerics.arrays import JointVector, Scalar, State

_INSTANT = 1e-6
"""In s: a step in which nothing changes."""
_ROUNDS = 12
"""Friction that grows with the motor's torque is found by iteration."""


class ServoTorque(TorqueModel):
    """The torque that a motion takes, with the servos' armature, damping and dry friction.

    If `commanded`, it is the torque that the servos give for `Motion.ref`, which acts at once. The
    state is the integrators'.
    """

    links: PhysicalModel
    drives: ServoModel
    commanded: bool = eqx.field(static=True, default=False)

    @classmethod
    def of(cls, model: ServoModel) -> "ServoTorque":
        """In the description's angles."""
        servos, size = model.servos, len(model.joints)
        friction = Friction.of(
            size, viscous=servos.damping, coulomb=servos.friction, load=servos.load_friction
        )
        drives = replace(model, servos=replace(servos, zero=np.zeros(size)))
        return cls(replace(model.mechanics(), friction=friction), drives)

    @property
    def joints(self) -> tuple[str, ...]:
        return self.links.joints

    @property
    def inputs(self) -> tuple[str, ...]:
        return (*super().inputs, "ref") if self.commanded else super().inputs

    @property
    def physical(self) -> PhysicalModel:
        return self.links

    def initial_state(self) -> State:
        return np.zeros(len(self.joints))

    def step(self, state: State, motion: Motion, dt: Scalar) -> tuple[State, JointVector]:
        links, servos, (q, qd, qdd) = self.links, self.drives.servos, motion[:3]
        load = links.link_torque(q, qd, qdd)
        if self.commanded:
            state = state + dt * servos.ki * (motion.ref + servos.command_offset - q)
            state = jnp.clip(state, -servos.integral_limit, servos.integral_limit)
            inner = servos.start(motion.ref)._replace(integral=state, speed=qd, filtered=qd)
            signals = Command(motion.ref), q, qd, load, Conditions(), _INSTANT
            return state, self.drives.effort(inner, *signals)[1].torque
        own = replace(servos, friction=links.friction.coulomb, load_friction=links.friction.load)
        torque = smooth = load + links.rotor * qdd + links.friction.viscous * qd
        direction = jnp.tanh(links.friction.sharpness * qd)
        for _ in range(_ROUNDS):
            torque = smooth + direction * own.dry_friction(q, qd, load, torque, 1.0)
        return state, torque
