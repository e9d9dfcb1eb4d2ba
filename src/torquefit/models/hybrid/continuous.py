"""The continuous-time network of the thesis's (6.3): torque and learned states, fed back.

For each joint, z = (τ, x_A) is the torque state followed by the augmented states, and u holds
features of q and its four derivatives, of this joint and across all:

    dz/dt = λ(z, u) ⊙ (g(z, u) − z),   λ > 0
    y     = τ + h(z, u)

g, λ and h are networks. The thesis leaves the slope a free network. Written as a rate and a
bounded target, it keeps every state bounded, and can hold one for as long as a joint rests.
"""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from torquefit.logs.motion import Motion
from torquefit.models.hybrid.ensemble import EnsembleModel, MemberTorques, neural_features
from torquefit.models.hybrid.history import AT_REST, History
from torquefit.models.hybrid.network import Features, JointNetwork
from torquefit.numerics.arrays import Array, Bool, Float, JointBatch, JointVector, Scalar
from torquefit.numerics.integrators import exponential_step
from torquefit.numerics.stored import stored

States = Float[Array, "n states"]

CELL_UNITS = 12
"""The hidden units of the network in g and λ, for one joint."""
PACE = 0.2
"""That network's output is scaled by this. A change of the states changes what h reads, and h
must be able to follow."""
NEVER = 1e3
"""A travel, in rad or m, or a time, in s, over which a state as good as never changes."""


class StepInput(NamedTuple):
    """One step's input: `features`, and each joint's `direction`, `resting` and `travel`."""

    features: Features
    direction: JointBatch
    resting: JointBatch
    travel: JointBatch
    dt: Float[Array, " *batch"]


def sample_of(
    history: History, higher: Float[Array, "2 n"], motion: Motion, dt: Scalar
) -> StepInput:
    """The input, not yet scaled. `history` gives typical sizes, and has no filters."""
    speed = motion.qd - motion.qdd * dt / 2  # The mean over the step, which matters in slow logs.
    features = neural_features(history, higher, history.initial_state(), motion)
    resting = jnp.exp(-AT_REST * jnp.abs(speed) / history.speed)
    return StepInput(features, jnp.sign(speed), resting, jnp.abs(speed) * dt, dt)


def first_states(augmented: int, step: float) -> tuple[tuple[float, ...], ...]:
    """For τ and each augmented state, (l, T, d, r) of `ContinuousNetwork`.

    Most start out as Dahl's friction states, over travels from 3 µrad to 0.1 rad. Of four or more,
    one starts as the recent direction and one as the recent rest. τ lags by a few `step`s.
    """
    timed = [(NEVER, 0.5, 1.0, 0.0), (NEVER, 2.0, 0.0, 1.0)] if augmented >= 4 else []
    travels = np.geomspace(3e-6, 0.1, augmented - len(timed)).tolist()
    return (NEVER, 4 * step, 0.0, 0.0), *timed, *((each, NEVER, 1.0, 0.0) for each in travels)


class Forcing(NamedTuple):
    """All that a step needs of its input. It does not depend on the state, so training finds it
    for many rows at once."""

    across: Float[Array, "*batch n 1"]
    hidden: Float[Array, "*batch n units"]
    target: Float[Array, "*batch n states"]
    by_travel: Float[Array, "*batch n states"]
    by_time: Float[Array, "*batch n states"]


@stored("continuous_network")
class ContinuousNetwork(eqx.Module):
    """One member. For each joint, with its speed v:

        (a, b, c) = PACE · (output · tanh(feedback · z + input · (u, 1)) + bias)
        g = d · sign(v) + r · resting + a,    λ = |v| / l · exp(b) + 1 / T · exp(c)

    Each state's constants (l, T, d, r) are in `first`: they say what it is before training, when
    a = b = c = 0. `readout` is h, and also gives the feature across the joints.
    """

    readout: JointNetwork
    input: Float[Array, "n units inputs"]
    feedback: Float[Array, "n units states"]
    output: Float[Array, "n heads units"]
    bias: Float[Array, "n heads"]
    first: tuple[tuple[float, ...], ...] = eqx.field(static=True)

    @classmethod
    def random(
        cls,
        rng: np.random.Generator,
        like: Features,
        augmented: int,
        step: float,
        layers: tuple[tuple[int, ...], tuple[int, ...]],
    ) -> "ContinuousNetwork":
        """For features shaped `like` one sample, `step` seconds apart. `layers` are those of h."""
        (joints, own), size = like.own.shape, 1 + augmented
        seen = Features(np.zeros((joints, own + size)), like.shared)
        return cls(
            readout=JointNetwork.random(rng, seen, 1, *layers),
            input=rng.normal(size=(joints, CELL_UNITS, own + 2)) / np.sqrt(own + size),
            feedback=rng.normal(size=(joints, CELL_UNITS, size)) / np.sqrt(own + size),
            output=np.zeros((joints, 3 * size, CELL_UNITS)),
            bias=np.zeros((joints, 3 * size)),
            first=first_states(augmented, step),
        )

    @property
    def held_at_rest(self) -> Bool[Array, " states"]:
        """Which states started out as friction states."""
        return np.array([time == NEVER for _, time, _, _ in self.first])

    def drive(self, sample: StepInput) -> Forcing:
        """The part of a step that reads only its input."""
        across = self.readout.across(sample.features.shared)
        inputs = jnp.hstack([sample.features.own, across, jnp.ones_like(across)])
        travels, times, by_direction, by_rest = jnp.array(self.first, across.dtype).T
        by_travel = sample.travel[:, None] / travels
        by_time = jnp.broadcast_to(sample.dt / times, by_travel.shape)
        target = by_direction * sample.direction[:, None] + by_rest * sample.resting[:, None]
        return Forcing(across, _each(self.input, inputs), target, by_travel, by_time)

    def relaxation(self, states: States, drive: Forcing) -> tuple[States, States]:
        """g, and λ times the length of the step."""
        hidden = jnp.tanh(drive.hidden + _each(self.feedback, states))
        a, b, c = jnp.split(PACE * (_each(self.output, hidden) + self.bias), 3, axis=1)
        return drive.target + a, drive.by_travel * jnp.exp(b) + drive.by_time * jnp.exp(c)

    def advance(self, states: States, drive: Forcing) -> States:
        """z after the step, with the input held."""
        return exponential_step(lambda z: self.relaxation(z, drive), states)

    def start(self, drive: Forcing) -> States:
        """z at a first sample: τ at its target, so that there is no transient, and x_A = 0."""
        states = jnp.zeros_like(drive.target)
        return states.at[:, 0].set(self.relaxation(states, drive)[0][:, 0])

    def torque(self, states: States, sample: StepInput, drive: Forcing) -> JointVector:
        """y."""
        own = jnp.hstack([sample.features.own, states])
        return states[:, 0] + self.readout.per_joint(own, drive.across)[:, 0]


def _each(matrices: Float[Array, "n rows size"], vectors: Float[Array, "n size"]) -> Array:
    return jnp.einsum("jrs,js->jr", matrices, vectors)


@stored("continuous")
class ContinuousModel(EnsembleModel):
    """An ensemble of `ContinuousNetwork`s. Its own state is each member's z and y − τ."""

    members: tuple[ContinuousNetwork, ...]

    def own_shapes(self) -> list[tuple[int, ...]]:
        shape = (len(self.members), len(self.names), len(self.members[0].first))
        return [shape, shape[:2]]

    def advance(
        self, own: list[Array], started: Scalar, last: MemberTorques, motion: Motion, dt: Scalar
    ) -> tuple[list[Array], MemberTorques]:
        sample = sample_of(self.history, self.higher, motion, dt)
        sample = sample._replace(features=self.scaling(sample.features))
        before = own[0].at[..., 0].set(last - own[1])
        states, torques = [], []
        for member, old in zip(self.members, before, strict=True):
            drive = member.drive(sample)
            states.append(jnp.where(started > 0, member.advance(old, drive), member.start(drive)))
            torques.append(member.torque(states[-1], sample, drive))
        after, outputs = jnp.stack(states), jnp.stack(torques)
        return [after, outputs - after[..., 0]], outputs
