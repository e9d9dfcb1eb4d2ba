"""Moving nodes into C arrays and variables. Long regular stretches are copied by loops."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from torquefit.codegen.algebra import Algebra
from torquefit.codegen.graph import WHOLE, Nodes, kind_of, shaped

LANES = 8  # `cc -O2` vectorises only loops whose length is a multiple of the vector's.
_SHORTEST_RUN = 16  # Shorter copies are quicker written out than as a loop.
_LARGEST_IN_VARIABLES = 200  # Beyond this, scalars only spill, and slow the C compiler.


def pieces(length: int, multiple: int = LANES) -> list[tuple[int, int]]:
    """A range as a whole number of `multiple`s and the rest."""
    cut = length - length % multiple
    return [(start, stop) for start, stop in ((0, cut), (cut, length)) if start < stop]


def dense_strides(shape: Sequence[int], order: Sequence[int]) -> list[int]:
    """The steps of a dense layout whose axes run in `order`; zero on all other axes."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis] = step if shape[axis] > 1 else 0
        step *= shape[axis]
    return strides


def address(g: Algebra, strides: Sequence[int], at: Sequence[int], first: int = 0) -> int:
    """first + Σ stride · counter, outer loops first so that partial sums leave inner ones."""
    terms = [g.mul(g.whole(stride), i) for stride, i in zip(strides, at, strict=True)]
    return g.total([g.whole(first), *sorted(terms, key=lambda term: g.block[term].depth)], WHOLE)


def strided(g: Algebra, nodes: Nodes) -> tuple[int, int, list[int]] | None:
    """The array, first place and steps of `nodes`, if they are evenly spaced in one C array."""
    if not (place := g.location(nodes)):
        return None
    array, places = place
    first = int(places.flat[0])
    steps = [int(places.take(min(1, n - 1), i).flat[0]) - first for i, n in enumerate(nodes.shape)]
    even = np.array_equal(places, first + np.tensordot(steps, np.indices(nodes.shape), 1))
    return (array, first, steps) if even else None


def pack(g: Algebra, nodes: Nodes) -> int:
    """A C array that holds `nodes` in row-major order."""
    layout = strided(g, nodes.ravel())
    if layout and layout[2] == [1]:
        return g.view(layout[0], g.whole(layout[1])) if layout[1] else layout[0]
    if nodes.size < 2 * _SHORTEST_RUN or g.numbers(nodes) is not None:
        return g.listed(nodes)
    with g.hoisted(nodes):
        array = g.buffer(nodes.size, g.kind[nodes.flat[0]])
        store_all(g, array, nodes)
    return array


def store_all(g: Algebra, array: int, nodes: Nodes) -> None:
    """Write `nodes` to the start of `array` in row-major order."""
    if nodes.size >= _SHORTEST_RUN and (layout := strided(g, nodes)):
        source, first, steps = layout
        with ExitStack() as loops:
            at = [loops.enter_context(g.count(g.whole(0), g.whole(n))) for n in nodes.shape]
            place = address(g, dense_strides(nodes.shape, range(nodes.ndim)), at)
            g.store(array, g.load(source, address(g, steps, at, first)), place)
        return
    flat, start = nodes.ravel().tolist(), 0
    while start < len(flat):
        node, length = flat[start], _run_length(g, flat, start)
        if length < _SHORTEST_RUN:
            g.store(array, node, g.whole(start))
            start += 1
            continue
        with g.count(g.whole(0), g.whole(length)) as i:
            if step := flat[start + 1] - node:
                source, first = g.args[node]
                node = g.load(source, address(g, [step], [i], node - first))
            g.store(array, node, g.add(g.whole(start), i))
        start += length


def _run_length(g: Algebra, flat: list[int], start: int) -> int:
    """How many nodes from `start` on are one node, or evenly spaced elements of one array."""
    node, stop = flat[start], start + 1
    step = flat[stop] - node if stop < len(flat) else 0
    if step and g.op[node] != "element":
        return 1
    while (
        stop < len(flat)
        and flat[stop] - flat[stop - 1] == step
        and g.args[flat[stop]] is g.args[node]
    ):
        stop += 1
    return stop - start


class Variables:
    """Arrays that carry values out of a block or round a loop; small ones are C scalars."""

    def __init__(self, g: Algebra, types: Sequence[Any]) -> None:
        self._g = g
        self._types = [(t.shape, math.prod(t.shape), kind_of(t.dtype)) for t in types]
        self._places: list[list[int] | int] = [
            g.buffer(size, kind)
            if size > _LARGEST_IN_VARIABLES
            else [g.variable(kind) for _ in range(size)]
            for _, size, kind in self._types
        ]

    def read(self) -> list[Nodes]:
        """A copy of the present values, which later writes leave alone."""
        g, values = self._g, []
        for place, (shape, size, kind) in zip(self._places, self._types, strict=True):
            if isinstance(place, list):
                values.append(shaped(map(g.fetch, place), shape))
                continue
            copy = g.buffer(size, kind)
            with g.count(g.whole(0), g.whole(size)) as i:
                g.store(copy, g.fetch(place, i), i)
            values.append(g.elements(copy, shape))
        return values

    def write(self, values: Sequence[Nodes]) -> None:
        for place, nodes in zip(self._places, values, strict=True):
            if isinstance(place, list):
                for variable, node in zip(place, nodes.ravel().tolist(), strict=True):
                    self._g.store(variable, node)
            else:
                store_all(self._g, place, nodes)
