"""A torque model cut at the gearboxes into the two sides of the thesis's (4.1a) and (4.1b)."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from torquefit.logs.motion import Motion
from torquefit.mechanics.friction import REFERENCE_TEMPERATURE, using
from torquefit.mechanics.stiffness import Elasticity, with_slope
from torquefit.models.base import TorqueModel

_UNKNOWN_SHARPNESS = 1000.0


class Side(NamedTuple):
    """One side after a step: its new memory, the torque it takes and d friction / d speed."""

    memory: Any
    torque: Any
    slope: Any


class Sides(eqx.Module):
    """With θ = motor angle / gear, the gearboxes' torque τ_E and each drive's friction F:

        rotor · θ̈ + (1 − share) F(θ̇) + learned + τ_E = K⁻ᵀ τ      (4.1a)
        L(q, q̇, q̈) + Kᵀ share F(K q̇) = Kᵀ τ_E                     (4.1b)

    A rigid drive has θ = K q, and the two sides then add up to the model's `step`. `learned` is
    what a hybrid adds to its physical part. A model without one is all link side.

    Attributes:
        elasticity: None for rigid joints.
        temperature: Of the gearboxes, in degrees Celsius.
    """

    model: TorqueModel
    elasticity: Elasticity | None = None
    temperature: float = REFERENCE_TEMPERATURE

    @property
    def size(self) -> int:
        """n, the number of joints."""
        return len(self.model.joints)

    @property
    def elastic(self) -> np.ndarray:
        """(n,) whether each drive twists."""
        return self.elasticity.elastic if self.elasticity else np.zeros(self.size, bool)

    @property
    def share(self) -> Any:
        """(n,) the share of each drive's friction that acts on the link."""
        elasticity = self.elasticity
        return elasticity.link_friction * self.elastic if elasticity else np.zeros(self.size)

    @property
    def coupling(self) -> Any:
        """K, (n, n)."""
        return self.model.physical.coupling if self.model.physical else np.eye(self.size)

    @property
    def uncoupling(self) -> Any:
        """K⁻¹, (n, n)."""
        return (np if isinstance(self.coupling, np.ndarray) else jnp).linalg.inv(self.coupling)

    @property
    def rotor(self) -> Any:
        """(n,) the inertia of the motor side."""
        return self.model.physical.rotor if self.model.physical else np.zeros(self.size)

    def sharpness(self, dt: Any) -> Any:
        """(n,) the steepest of each drive's friction curves in a step of `dt`, in s/rad."""
        if self.model.physical is None:
            return np.full(self.size, _UNKNOWN_SHARPNESS)
        friction = self.model.physical.friction
        steepest = jnp.maximum(friction.sharpness, friction.degressive_sharpness)
        return jnp.maximum(steepest, dt / friction.presliding)

    @property
    def plain(self) -> bool:
        """Whether q̈ enters through the inertia alone."""
        physical = self.model.physical
        if physical is None or physical is not self.model:
            return False
        return not any(present(getattr(physical.friction, term)) for term in using("load"))

    def link_mass(self, q: Any) -> Array:
        """The inertia of the link side, (n, n)."""
        physical = self.model.physical
        return physical.link_mass_matrix(q) if physical else self.model.mass_matrix(q)

    def link_memory(self) -> Any:
        """The link side's state at the start; None if it has none."""
        if self.model.physical is None:
            return self.model.initial_state()
        return self._presliding() if present(self.share) else None

    def motor_memory(self) -> tuple[Any, Any]:
        """The states of the motor's friction and of the learned part at the start."""
        physical = self.model.physical
        if physical is None:
            return None, None
        learned = (self.model.initial_state(), physical.initial_state())
        return self._presliding(), None if physical is self.model else learned

    def load(self, q: Any, qd: Any, qdd: Any) -> Any:
        """L, (n,); zero for a model without a physical part."""
        physical = self.model.physical
        return physical.link_torque(q, qd, qdd) if physical else np.zeros(self.size)

    def link(self, memory: Any, motion: Motion, load: Any, dt: Any) -> Side:
        """The left of (4.1b), by joint, with `load` = L."""
        if self.model.physical is None:

            def step(qd: Any) -> tuple[Array, tuple[Array, Array]]:
                after = self.model.step(memory, self.completed(motion._replace(qd=qd)), dt)
                return after[1], after

            slopes, (after, torque) = jax.jacfwd(step, has_aux=True)(jnp.asarray(motion.qd))
            return Side(after, torque, jnp.diagonal(slopes))
        if not present(self.share):
            return Side(None, load, np.zeros(self.size))
        memory, friction, slope = self._friction(memory, self.coupling @ motion.qd, load, dt)
        return Side(memory, load + (self.share * friction) @ self.coupling, self.share * slope)

    def motor(self, memory: Any, motion: Motion, speed: Any, rate: Any, load: Any, dt: Any) -> Side:
        """The left of (4.1a) without τ_E, by drive, at θ̇ = `speed` and θ̈ = `rate`."""
        physical = self.model.physical
        if physical is None:
            return Side(memory, np.zeros(self.size), np.zeros(self.size))
        presliding, learned = memory
        after, friction, slope = self._friction(presliding, speed, load, dt)
        torque = self.rotor * rate + (1 - self.share) * friction
        if learned is not None:
            # It reads the motor's speed: friction that read the link's would feed the resonance.
            seen = self.completed(motion._replace(qd=self.uncoupling @ speed))
            whole, part = self.model.step(learned[0], seen, dt), physical.step(learned[1], seen, dt)
            learned = (whole[0], part[0])
            torque += (whole[1] - part[1]) @ self.uncoupling
        return Side((after, learned), torque, (1 - self.share) * slope)

    def first_torque(self, motion: Motion) -> Array:
        """The rigid model's torque, (n,), from its initial state."""
        return self.model.step(self.model.initial_state(), self.completed(motion), 0.0)[1]

    def completed(self, motion: Motion) -> Motion:
        """`motion` with every field that a model may read."""
        rest = np.zeros(self.size)
        fill = Motion(None, None, None, rest, rest, rest + self.temperature, motion.q)
        return Motion(*(b if a is None else a for a, b in zip(motion, fill, strict=True)))

    def _presliding(self) -> Any:
        physical: Any = self.model.physical
        remembers = any(present(getattr(physical.friction, term)) for term in using("state"))
        return physical.initial_state() if remembers else None

    def _friction(self, memory: Any, speed: Any, load: Any, dt: Any) -> Side:
        physical: Any = self.model.physical
        friction, warmth = physical.friction, self.temperature if physical.thermal else None

        def torque(speed: Any) -> tuple[Any, Array]:
            state = None if memory is None else friction.advance(memory, speed, dt)
            held = physical.initial_state() if state is None else state
            return state, friction.torque(speed, physical.drive_load(load), held, warmth)

        (state, value), (_, slope) = with_slope(torque, speed)
        return Side(state, value, slope)


def present(coefficient: Any) -> bool:
    """Whether a term counts: its coefficient is not zero, or is not known until run time."""
    return not isinstance(coefficient, np.ndarray) or bool(coefficient.any())
