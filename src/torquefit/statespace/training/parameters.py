"""The trainable numbers of a model as one vector."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import numpy as np


class Parameters:
    """The arrays of `tree` whose paths, such as ".dynamics.network.weights[0]", are `trained`."""

    def __init__(self, tree: Any, trained: Callable[[str], bool]) -> None:
        chosen = jax.tree.map_with_path(lambda path, _: trained(jax.tree_util.keystr(path)), tree)
        free, self.frozen = eqx.partition(tree, chosen)
        self._whole: Any = jax.tree.structure(tree)
        self._leaves = list(zip(jax.tree.leaves(chosen), jax.tree.leaves(tree), strict=True))
        self._structure: Any = jax.tree.structure(free)
        leaves = jax.tree.leaves_with_path(free)
        self._paths = [jax.tree_util.keystr(path) for path, _ in leaves]
        self._shapes = [np.shape(leaf) for _, leaf in leaves]
        self._sizes = [np.size(leaf) for _, leaf in leaves]
        self.flags = tuple(on for on, _ in self._leaves)
        self.initial = np.concatenate([np.ravel(leaf) for _, leaf in leaves]).astype(float)

    def free(self, vector: Any) -> Any:
        """`vector` as the trained part of the tree."""
        ends = np.cumsum(self._sizes)
        parts = zip(ends, self._sizes, self._shapes, strict=True)
        return self._structure.unflatten(
            [vector[e - n : e].reshape(shape) for e, n, shape in parts]
        )

    def tree(self, vector: np.ndarray) -> Any:
        parts = iter(jax.tree.leaves(self.free(vector)))
        return self._whole.unflatten([next(parts) if on else leaf for on, leaf in self._leaves])

    def each(self, value: Callable[[str], float]) -> np.ndarray:
        """A vector that holds, for each number, the `value` of its array's path."""
        return np.repeat([value(path) for path in self._paths], self._sizes)
