"""The flexible-joint model: a torque model cut at its gearboxes into links and motors."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from torquefit.logs.motion import Motion
from torquefit.mechanics.friction import REFERENCE_TEMPERATURE, using
from torquefit.mechanics.stiffness import Elasticity, with_slope
from torquefit.models.base import TorqueModel
from torquefit.models.physical import PhysicalModel
from torquefit.models.structured.actuator import ActuatorModel
from torquefit.models.structured.composed import ComposedModel
from torquefit.numerics.arrays import JointMatrix, JointVector, Scalar

_UNKNOWN_SHARPNESS = 1000.0
"""In s/rad: learned friction is taken to turn over within 1 mrad/s, as steep as any that is fit."""


class Reaction(NamedTuple):
    """Links or motors after a step: their memory, the torque they take, d friction / d speed."""

    memory: Any
    torque: JointVector
    slope: JointVector


class FlexibleJointModel(eqx.Module):
    """With θ = motor angle / gear, the gearboxes' torque τ_E and each drive's friction F:

        rotor · θ̈ + (1 − link_friction) F(θ̇) + learned + τ_E = K⁻ᵀ τ      the motors, thesis (4.1a)
        L(q, q̇, q̈) + Kᵀ link_friction F(K q̇) = Kᵀ τ_E                     the links, (4.1b)

    A rigid drive has θ = K q, and the two then add up to the model's `step`. `learned` is what a
    hybrid adds to its physical part; it may read the position error, `motion.ref` − q.

    Attributes:
        elasticity: None for rigid joints.
        temperature: Of the gearboxes, in degrees Celsius.
        whole: Leave the model uncut, and all of it with the links, as one without a physical part.
    """

    model: TorqueModel
    elasticity: Elasticity | None = None
    temperature: Any = REFERENCE_TEMPERATURE
    whole: bool = eqx.field(static=True, default=False)

    @property
    def physical(self) -> PhysicalModel | None:
        """The part of the model that is cut."""
        return None if self.whole else self.model.physical

    @property
    def size(self) -> int:
        """n, the number of joints."""
        return len(self.model.joints)

    @property
    def elastic(self) -> np.ndarray:
        """(n,) whether each drive deflects."""
        return self.elasticity.elastic if self.elasticity else np.zeros(self.size, bool)

    @property
    def link_friction(self) -> JointVector:
        """The share of each drive's friction that acts on the link."""
        elasticity = self.elasticity
        return elasticity.link_friction * self.elastic if elasticity else np.zeros(self.size)

    @property
    def coupling(self) -> JointMatrix:
        """K."""
        return self.physical.coupling if self.physical else np.eye(self.size)

    @property
    def uncoupling(self) -> JointMatrix:
        """K⁻¹."""
        return (np if isinstance(self.coupling, np.ndarray) else jnp).linalg.inv(self.coupling)

    @property
    def rotor(self) -> JointVector:
        """The motors' inertia, on the link side."""
        return self.physical.rotor if self.physical else np.zeros(self.size)

    @property
    def drives_itself(self) -> bool:
        """Whether the learned part is the robot's own controller, which gives torque: −learned."""
        return isinstance(self.model, ActuatorModel) and not self.model.additive

    @property
    def linear_in_acceleration(self) -> bool:
        """Whether q̈ enters through the inertia alone."""
        if self.physical is None or self.physical is not self.model:
            return False
        return not any(nonzero(getattr(self.physical.friction, term)) for term in using("load"))

    def sharpness(self, dt: Scalar) -> JointVector:
        """The steepest of each drive's friction curves in a step of `dt`, in s/rad."""
        if self.physical is None:
            return np.full(self.size, _UNKNOWN_SHARPNESS)
        friction = self.physical.friction
        steepest = jnp.maximum(friction.sharpness, friction.degressive_sharpness)
        return jnp.maximum(steepest, dt / friction.presliding)

    def link_mass(self, q: JointVector, qd: JointVector) -> JointMatrix:
        """The inertia of the links. Only a learned Lagrangian's depends on the speed."""
        if self.physical:
            return self.physical.link_mass_matrix(q)
        model = self.model
        return model.inertia(q, qd) if isinstance(model, ComposedModel) else model.mass_matrix(q)

    def link_memory(self) -> Any:
        """The links' state at the start; None if they have none."""
        if self.physical is None:
            return self.model.initial_state()
        return self._presliding() if nonzero(self.link_friction) else None

    def motor_memory(self) -> tuple[Any, Any]:
        """The states of the motor's friction and of the learned part at the start."""
        if self.physical is None:
            return None, None
        learned = (self.model.initial_state(), self.physical.initial_state())
        return self._presliding(), None if self.physical is self.model else learned

    def load(self, q: JointVector, qd: JointVector, qdd: JointVector) -> JointVector:
        """L; zero for a model that is not cut."""
        return self.physical.link_torque(q, qd, qdd) if self.physical else np.zeros(self.size)

    def link(self, memory: Any, motion: Motion, load: JointVector, dt: Scalar) -> Reaction:
        """The left of the links' equation, by joint, with `load` = L."""
        if self.physical is None:
            return self._uncut(memory, self.completed(motion), dt)
        share = self.link_friction
        if not nonzero(share):
            return Reaction(None, load, np.zeros(self.size))
        memory, friction, slope = self._friction(memory, self.coupling @ motion.qd, load, dt)
        return Reaction(memory, load + (share * friction) @ self.coupling, share * slope)

    def motor(
        self, memory: Any, motion: Motion, speed: Any, rate: Any, load: JointVector, dt: Scalar
    ) -> Reaction:
        """The left of the motors' equation without τ_E, by drive, at θ̇ = `speed`, θ̈ = `rate`."""
        physical, share = self.physical, 1 - self.link_friction
        if physical is None:
            return Reaction(memory, np.zeros(self.size), np.zeros(self.size))
        presliding, learned = memory
        after, friction, slope = self._friction(presliding, speed, load, dt)
        torque = self.rotor * rate + share * friction
        if learned is not None:
            # It reads the motor's speed: friction that read the link's would feed the resonance.
            seen = self.completed(motion._replace(qd=self.uncoupling @ speed))
            whole, part = self.model.step(learned[0], seen, dt), physical.step(learned[1], seen, dt)
            learned = (whole[0], part[0])
            torque += (-whole[1] if self.drives_itself else whole[1] - part[1]) @ self.uncoupling
        return Reaction((after, learned), torque, share * slope)

    def first_torque(self, motion: Motion) -> JointVector:
        """The rigid model's torque from its initial state."""
        return self.model.step(self.model.initial_state(), self.completed(motion), 0.0)[1]

    def completed(self, motion: Motion) -> Motion:
        """`motion` with every field that a model may read. Without a `ref` there is no error."""
        rest = np.zeros(self.size)
        fill = Motion(None, None, None, rest, rest, rest + self.temperature, motion.q)
        return Motion(*(b if a is None else a for a, b in zip(motion, fill, strict=True)))

    def _uncut(self, memory: Any, motion: Motion, dt: Scalar) -> Reaction:
        model = self.model
        after, torque = model.step(memory, motion, dt)
        if isinstance(model, ComposedModel):  # Its friction alone is far cheaper to differentiate.

            def friction(qd: JointVector) -> JointVector:
                state = model.advance(memory, qd, dt)
                return model.friction_torque(state, motion._replace(qd=qd), torque)

            return Reaction(after, torque, with_slope(friction, motion.qd)[1])
        slopes = jax.jacfwd(lambda qd: model.step(memory, motion._replace(qd=qd), dt)[1])
        return Reaction(after, torque, jnp.diagonal(slopes(jnp.asarray(motion.qd))))

    def _presliding(self) -> Any:
        physical: Any = self.physical
        remembers = any(nonzero(getattr(physical.friction, term)) for term in using("state"))
        return physical.initial_state() if remembers else None

    def _friction(self, memory: Any, speed: JointVector, load: JointVector, dt: Scalar) -> Reaction:
        physical: Any = self.physical
        friction, warmth = physical.friction, self.temperature if physical.thermal else None

        def torque(speed: JointVector) -> tuple[Any, JointVector]:
            state = None if memory is None else friction.advance(memory, speed, dt)
            held = physical.initial_state() if state is None else state
            return state, friction.torque(speed, physical.drive_load(load), held, warmth)

        (state, value), (_, slope) = with_slope(torque, speed)
        return Reaction(state, value, slope)


def nonzero(coefficient: Any) -> bool:
    """Whether a term counts: its coefficient is not zero, or is not known until run time."""
    return not isinstance(coefficient, np.ndarray) or bool(coefficient.any())
