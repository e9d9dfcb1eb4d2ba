"""The network of the neural and hybrid models: one small perceptron per joint, and one for all."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from torquefit.numerics.arrays import Array, Float
from torquefit.numerics.network import MLP
from torquefit.numerics.stored import stored

ACTIVATION = "leaky_relu"
SMALLEST_SPREAD = 0.05


class Features(NamedTuple):
    """A network's inputs: `own` is what each joint's network reads about that joint alone."""

    own: Float[Array, "*batch n own"]
    shared: Float[Array, "*batch shared"]


@stored("feature_scaling")
class Scaling(eqx.Module):
    """(feature − mean) / spread, for both parts of `Features`."""

    own_mean: Float[Array, "n own"]
    own_spread: Float[Array, "n own"]
    shared_mean: Float[Array, " shared"]
    shared_spread: Float[Array, " shared"]

    @classmethod
    def of(cls, rows: Features) -> "Scaling":
        """For dimensionless features. One that barely varied is not magnified."""
        own, shared = (
            (part.mean(0, float), np.maximum(part.std(0, float), SMALLEST_SPREAD)) for part in rows
        )
        return cls(*own, *shared)

    def __call__(self, features: Features) -> Features:
        return Features(
            (features.own - self.own_mean) / self.own_spread,
            (features.shared - self.shared_mean) / self.shared_spread,
        )


@stored("joint_network")
class JointNetwork(eqx.Module):
    """c = shared(s) + linear · s, and y_j = own_j(x_j, c_j), with c_j added to its first output.

    Most of what a rigid-body model misses happens inside one drive. A single network over all
    joints' features finds chance relations between them, and is far worse on unseen motion.

    Attributes:
        own: n perceptrons, stacked along the first axis of every array.
        shared: The perceptron across joints; None, like `linear`, without shared features.
    """

    own: MLP
    shared: MLP | None
    linear: Float[Array, "n shared"]

    @classmethod
    def random(
        cls,
        rng: np.random.Generator,
        like: Features,
        outputs: int,
        hidden: tuple[int, ...],
        shared_hidden: tuple[int, ...],
    ) -> "JointNetwork":
        """A network that starts as the zero function, for features shaped `like` one sample."""
        (joints, count), inputs = like.own.shape, len(like.shared)
        sizes = (count + bool(inputs), *hidden, outputs)
        each = [MLP.random(rng, sizes, ACTIVATION, last_scale=0) for _ in range(joints)]
        own = jax.tree.map(lambda *arrays: np.stack(arrays), *each)
        if not inputs:
            return cls(own, None, None)
        shared = MLP.random(rng, (inputs, *shared_hidden, joints), ACTIVATION, last_scale=0)
        return cls(own, shared, np.zeros((joints, inputs)))

    def __call__(self, features: Features) -> Float[Array, "n outputs"]:
        if self.shared is None:
            return jax.vmap(MLP.__call__)(self.own, features.own)
        return self.per_joint(features.own, self.across(features.shared))

    def across(self, shared: Float[Array, " shared"]) -> Float[Array, "n 1"]:
        """c."""
        assert self.shared is not None
        return (self.shared(shared) + self.linear @ shared)[:, None]

    def per_joint(
        self, own: Float[Array, "n own"], across: Float[Array, "n 1"]
    ) -> Float[Array, "n outputs"]:
        """y."""
        outputs = jax.vmap(MLP.__call__)(self.own, jnp.hstack([own, across]))
        return jnp.hstack([outputs[:, :1] + across, outputs[:, 1:]])
