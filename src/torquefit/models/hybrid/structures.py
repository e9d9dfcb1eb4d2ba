"""The ways to combine a network with a physical model, thesis 6.2.3.

Each proposes a difference from the physical torque, so that one guard serves them all.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import equinox as eqx
import jax.numpy as jnp

from torquefit.logs.motion import Motion
from torquefit.models.hybrid.ensemble import EnsembleModel
from torquefit.models.hybrid.history import History
from torquefit.models.hybrid.network import Features, JointNetwork, Scaling
from torquefit.models.physical import PhysicalModel
from torquefit.numerics.arrays import Array, Float, JointBatch, JointVector, Scalar, State
from torquefit.numerics.stored import stored

POSITION_SHIFT = 0.01
"""rad or m of shifted position per unit of a network's output."""
RATE_SHIFT = 0.1
"""The same for speed and acceleration, as a fraction of their typical values."""


class PhysicalTorques(NamedTuple):
    """The physical model at one sample: its new state, and its torque with two of its parts."""

    state: Float[Array, "*batch _state"]
    total: JointBatch
    load: JointBatch
    friction: JointBatch

    @classmethod
    def of(
        cls, physical: PhysicalModel, state: State, motion: Motion, dt: Scalar
    ) -> "PhysicalTorques":
        """Step `physical`. Compilers share the work that the parts repeat."""
        state, total = physical.step(state, motion, dt)
        load = physical.link_torque(motion.q, motion.qd, motion.qdd)
        friction = physical.friction_torque(state, motion.qd, load, motion.temperature)
        return cls(state, total, load, friction)


@dataclass(frozen=True)
class Structure:
    """What a network reads, and what it gives.

    Attributes:
        gives: The physical model's "error", the whole "torque", the "friction", or a shift of
            the "motion" that the physical model is then given.
        motion: It reads the motion and its history.
        terms: It reads the physical model's load and friction.
        across: It reads other joints than its own.
    """

    gives: Literal["error", "torque", "friction", "motion"]
    motion: bool = True
    terms: bool = True
    across: bool = True


STRUCTURES = {
    "hybrid": Structure("error"),
    "residual": Structure("error", terms=False),
    "informed": Structure("torque"),
    "friction-net": Structure("friction", across=False),
    "physics-first": Structure("error", motion=False),
    "network-first": Structure("motion", terms=False),
}


@stored("network_correction")
class NetworkCorrection(eqx.Module):
    """A network in one of the `STRUCTURES`. Its state is the `History`, flattened.

    It works on the drives' side of the coupling K, where friction arises.

    Attributes:
        torque_scale: The unit of the physical terms among the features, in Nm.
        mean: With `spread`, turns the network's output into Nm.
    """

    structure: str = eqx.field(static=True)
    history: History
    torque_scale: JointVector
    scaling: Scaling
    network: JointNetwork
    mean: JointVector
    spread: JointVector

    @property
    def inputs(self) -> tuple[str, ...]:
        """The fields of `Motion` that it reads."""
        return ("q", "qd", "qdd")

    def initial_state(self) -> State:
        """A flat vector."""
        return self.history.initial_state().ravel()

    def propose(
        self,
        state: State,
        physical: PhysicalModel,
        terms: PhysicalTorques,
        motion: Motion,
        dt: Scalar,
    ) -> tuple[State, JointVector]:
        """The new state, and the torque to add to the physical model's."""
        memory = state.reshape(len(self.mean), -1)
        memory = self.history.advance(memory, *drive_rates(physical, motion), dt)
        raw = correction_features(
            self.structure, self.history, self.torque_scale, physical, memory, terms, motion
        )
        return memory.ravel(), self.difference(self.scaling(raw), physical, terms, motion)

    def difference(
        self, features: Features, physical: PhysicalModel, terms: PhysicalTorques, motion: Motion
    ) -> JointVector:
        """The torque to add from scaled features."""
        gives, outputs = STRUCTURES[self.structure].gives, self.network(features)
        if gives == "motion":
            shifted = motion._replace(
                qdd=motion.qdd + RATE_SHIFT * self.history.acceleration * outputs[:, 0],
                qd=motion.qd + RATE_SHIFT * self.history.speed * outputs[:, 1],
                q=motion.q + POSITION_SHIFT * outputs[:, 2],
            )
            return physical.step(terms.state, shifted, 0.0)[1] - terms.total
        torque = (self.mean + self.spread * outputs[:, 0]) @ physical.coupling
        return torque - replaced_torque(self.structure, terms)


def drive_rates(physical: PhysicalModel, motion: Motion) -> tuple[JointBatch, JointBatch]:
    """K q̇ and K q̈."""
    return motion.qd @ physical.coupling.T, motion.qdd @ physical.coupling.T


def replaced_torque(structure: str, terms: PhysicalTorques) -> JointBatch | float:
    """The part of the physical torque that the structure's network stands in for."""
    return {"torque": terms.total, "friction": terms.friction}.get(STRUCTURES[structure].gives, 0.0)


def correction_features(
    structure: str,
    history: History,
    torque_scale: JointVector,
    physical: PhysicalModel,
    memory: Float[Array, "n filters"],
    terms: PhysicalTorques,
    motion: Motion,
) -> Features:
    """The dimensionless inputs of the structure's network at one sample."""
    reads = STRUCTURES[structure]
    qd, qdd = drive_rates(physical, motion)
    own, shared = [], []
    if reads.motion:
        own.append(history.features(memory, physical.coupling @ motion.q, qd, qdd))
        shared += [motion.q, qd / history.speed, qdd / history.acceleration]
    if reads.terms:
        parts = physical.drive_load(jnp.stack([terms.load, terms.friction, terms.total]))
        own.append((parts / torque_scale).T)
        shared.append(parts[0] / torque_scale)
    return Features(jnp.hstack(own), jnp.concatenate(shared) if reads.across else jnp.zeros(0))


@stored("surrogate_correction")
class SurrogateCorrection(eqx.Module):
    """A neural model of the whole torque. With the gain 1 − γ, this is the thesis's blend."""

    neural: EnsembleModel

    @property
    def inputs(self) -> tuple[str, ...]:
        """The fields of `Motion` that it reads."""
        return self.neural.inputs

    def initial_state(self) -> State:
        """A flat vector."""
        return self.neural.initial_state()

    def propose(
        self,
        state: State,
        physical: PhysicalModel,
        terms: PhysicalTorques,
        motion: Motion,
        dt: Scalar,
    ) -> tuple[State, JointVector]:
        """The new state, and the neural torque less the physical one."""
        state, torque = self.neural.step(state, motion, dt)
        return state, torque - terms.total
