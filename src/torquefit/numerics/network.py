"""The multilayer perceptron that every neural model is built from."""

import itertools
from collections.abc import Callable, Sequence

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from torquefit.errors import unknown
from torquefit.numerics.arrays import Array, Float
from torquefit.numerics.stored import stored

LEAK = 0.01  # The usual slope of a leaky ReLU below zero.

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "tanh": jnp.tanh,
    "relu": lambda v: jnp.where(v > 0, v, 0.0),
    "leaky_relu": lambda v: jnp.where(v > 0, v, LEAK * v),
    "sigmoid": lambda v: 0.5 + 0.5 * jnp.tanh(0.5 * v),
    "gauss": lambda v: jnp.exp(-v * v),
    "linear": lambda v: v,
    "softplus": lambda v: jnp.logaddexp(v, 0.0),
}


@stored("mlp")
class MLP(eqx.Module):
    """W_L σ(… σ(W_1 v + b_1) …) + b_L. Weights are (out, in); the last layer is affine."""

    weights: tuple[Array, ...]
    biases: tuple[Array, ...]
    activation: str = eqx.field(static=True, default="tanh")

    @classmethod
    def random(
        cls,
        rng: np.random.Generator,
        sizes: Sequence[int],
        activation: str = "tanh",
        *,
        last_scale: float = 1.0,
        bias_scale: float = 0.0,
    ) -> "MLP":
        """A network with `sizes` = (inputs, hidden…, outputs) and weights of variance 1/fan-in.

        `last_scale` multiplies the last layer's weights: at 0 the network starts as the zero
        function. Hidden biases have the standard deviation `bias_scale`.
        """
        if activation not in ACTIVATIONS:
            raise unknown("activation", activation, ACTIVATIONS)
        shapes = list(itertools.pairwise(sizes))
        weights = [rng.normal(size=(out, fan)) / np.sqrt(max(fan, 1)) for fan, out in shapes]
        biases = [bias_scale * rng.normal(size=out) for _, out in shapes]
        weights[-1], biases[-1] = last_scale * weights[-1], np.zeros(sizes[-1])
        return cls(tuple(map(jnp.asarray, weights)), tuple(map(jnp.asarray, biases)), activation)

    def features(self, values: Float[Array, "... inputs"]) -> Float[Array, "... hidden"]:
        """The last hidden layer's activations."""
        for weight, bias in zip(self.weights[:-1], self.biases[:-1], strict=True):
            values = ACTIVATIONS[self.activation](values @ weight.T + bias)
        return values

    def __call__(self, values: Float[Array, "... inputs"]) -> Float[Array, "... outputs"]:
        return self.features(values) @ self.weights[-1].T + self.biases[-1]
