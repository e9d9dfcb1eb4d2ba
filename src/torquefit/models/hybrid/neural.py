"""An ensemble of networks on a fixed bank of filters, each followed by a first-order lag."""

import jax.numpy as jnp

from torquefit.logs.motion import Motion
from torquefit.models.hybrid.ensemble import EnsembleModel, MemberTorques, neural_features
from torquefit.models.hybrid.network import JointNetwork
from torquefit.numerics.arrays import Array, Bool, Float, Scalar
from torquefit.numerics.stored import stored

HEADS = 3
FASTEST = 10.0
"""The largest log(λ T − 1). The lag is then gone, and the exponential cannot overflow."""


def relax(
    heads: Float[Array, "*batch 3"],
    torque: Float[Array, " *batch"] | float,
    direct: Float[Array, " *batch"] | float,
    elapsed: Float[Array, "..."] | float,
    started: Scalar | Bool[Array, ""],
) -> Float[Array, " *batch"]:
    """One step of  dτ/dt = dh/dt + λ (h + g − τ),  exact while g and λ are held.

    `heads` are the network's h, g and log(λ T − 1) at the new sample, and `elapsed` is
    dt / T. `torque` and `direct` are τ and h at the previous one. λ > 1 / T makes every two
    solutions converge. Where `started` is 0, τ starts at its equilibrium.
    """
    h, g, speed = (heads[..., index] for index in range(HEADS))
    kept = started * jnp.exp(-elapsed * (1 + jnp.exp(jnp.minimum(speed, FASTEST))))
    return h + g + kept * (torque - direct - g)


@stored("neural")
class NeuralModel(EnsembleModel):
    """An ensemble of `relax` equations. Its own state is each member's h, and the `History`.

    Attributes:
        longest: T, the longest time constant of the torque state, in s.
    """

    members: tuple[JointNetwork, ...]
    longest: Scalar

    def own_shapes(self) -> list[tuple[int, ...]]:
        return [(len(self.members), len(self.names)), self.history.initial_state().shape]

    def advance(
        self, own: list[Array], started: Scalar, last: MemberTorques, motion: Motion, dt: Scalar
    ) -> tuple[list[Array], MemberTorques]:
        memory = self.history.advance(own[1], motion.qd, motion.qdd, dt)
        features = self.scaling(neural_features(self.history, self.higher, memory, motion))
        heads = jnp.stack([member(features) for member in self.members])
        return [heads[..., 0], memory], relax(heads, last, own[0], dt / self.longest, started)
