"""Primitives that only move data. They cost nothing: NumPy moves the node numbers instead."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from torquefit.codegen.graph import Nodes

Axes = Sequence[int]


def _broadcast(x: Nodes, shape: Axes, broadcast_dimensions: Axes, **_: Any) -> Nodes:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    x = x.transpose(np.argsort(broadcast_dimensions))
    return np.broadcast_to(x.reshape([sizes.get(axis, 1) for axis in range(len(shape))]), shape)


def _slice(x: Nodes, start_indices: Axes, limit_indices: Axes, strides: Axes, **_: Any) -> Nodes:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))]


def _reshape(x: Nodes, new_sizes: Axes, dimensions: Axes | None = None, **_: Any) -> Nodes:
    return (x if dimensions is None else x.transpose(dimensions)).reshape(new_sizes)


def _pad(x: Nodes, fill: Nodes, padding_config: Sequence[Axes], **_: Any) -> Nodes:
    for axis, (before, after, between) in enumerate(padding_config):
        x = np.moveaxis(x, axis, 0)
        places = before + np.arange(len(x)) * (between + 1)
        size = before + after + len(x) + max(len(x) - 1, 0) * between
        inside = (places >= 0) & (places < size)
        padded = np.full((size, *x.shape[1:]), fill)
        padded[places[inside]] = x[inside]
        x = np.moveaxis(padded, 0, axis)
    return x


_COPIES = ("copy", "copy_p", "stop_gradient", "real", "device_put", "name", "nonbatchable")

MOVES: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "slice": _slice,
    "reshape": _reshape,
    "pad": _pad,
    "squeeze": lambda x, dimensions, **_: x.squeeze(tuple(dimensions)),
    "transpose": lambda x, permutation, **_: x.transpose(permutation),
    "rev": lambda x, dimensions, **_: np.flip(x, tuple(dimensions)),
    "concatenate": lambda *xs, dimension, **_: np.concatenate(xs, dimension),
    "split": lambda x, sizes, axis, **_: np.split(x, np.cumsum(sizes)[:-1], axis),
    "stack": lambda *xs, axis, **_: np.stack(xs, axis),
    "unstack": lambda x, axis, **_: list(np.moveaxis(x, axis, 0)),
    "tile": lambda x, reps, **_: np.tile(x, reps),
    **dict.fromkeys((*_COPIES, "optimization_barrier"), lambda *xs, **_: list(xs)),
}
