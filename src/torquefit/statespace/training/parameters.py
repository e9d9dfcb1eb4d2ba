"""The trainable numbers of a model as one vector."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np


class Layout(NamedTuple):
    """A tree's structure, and for each array whether it is trained, and its shape.

    Taking a model apart costs more than a short simulation does. A kernel that is keyed by the
    layout takes one vector instead.
    """

    structure: Any
    arrays: tuple[tuple[bool, tuple[int, ...]], ...]

    def unpacked(self, numbers: Any) -> tuple[Any, Any]:
        """The trained part and the rest of the tree, from `Parameters.packed`."""
        parts, end = [], 0
        for trained in (True, False):
            leaves: list[Any] = []
            for on, shape in self.arrays:
                first, end = end, end + math.prod(shape) * (on == trained)
                leaves.append(numbers[first:end].reshape(shape) if on == trained else None)
            parts.append(self.structure.unflatten(leaves))
        return parts[0], parts[1]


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

    @cached_property
    def layout(self) -> Layout:
        """Where each array lies in `packed`."""
        return Layout(self._whole, tuple((on, np.shape(leaf)) for on, leaf in self._leaves))

    @cached_property
    def _fixed(self) -> np.ndarray:
        return np.concatenate([[], *(np.ravel(leaf) for on, leaf in self._leaves if not on)])

    def packed(self, vector: np.ndarray) -> np.ndarray:
        """All numbers of the tree: `vector`, and then the others."""
        return np.concatenate([vector, self._fixed])

    def each(self, value: Callable[[str], float]) -> np.ndarray:
        """A vector that holds, for each number, the `value` of its array's path."""
        return np.repeat([value(path) for path in self._paths], self._sizes)
