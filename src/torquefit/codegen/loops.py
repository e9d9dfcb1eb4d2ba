"""Large dense arrays (network layers, kernel sums), which stay loops instead of being unrolled.

Element-by-element work is deferred, so that a chain of it and the sum that follows become one
loop nest. The innermost loop runs over independent results, and constants are laid out in loop
order: a C compiler can vectorise that without reordering any sum.
"""

import functools
import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from torquefit.codegen.algebra import Algebra
from torquefit.codegen.graph import Nodes, shaped
from torquefit.codegen.storage import LANES, address, dense_strides, pack, pieces, strided

TERMS = 4  # Terms summed in registers between two visits to a result in memory.
# Elements from which a loop beats unrolled code: after another loop, and as the first of a chain.
_SMALLEST_FOLLOWER, _SMALLEST_START = 16, 256


@dataclass(eq=False)
class Deferred:
    """`rule` applied element by element to `operands`, all of `shape`."""

    rule: Callable[..., int]
    operands: Sequence["Value"]
    shape: tuple[int, ...]
    kind: str
    nodes: Nodes | None = None


Value = Nodes | Deferred


def elementwise(
    g: Algebra, rule: Callable[..., int], values: Sequence[Value], shape: tuple[int, ...], kind: str
) -> Value:
    """Apply a scalar rule with broadcasting: at once, or deferred if the arrays are dense."""
    operands = [
        value if value.shape == shape else np.broadcast_to(nodes_of(g, value), shape)
        for value in values
    ]
    if _worth_a_loop(g, operands, math.prod(shape)):
        return Deferred(rule, operands, shape, kind)
    if math.prod(shape) >= _SMALLEST_START:  # Large Jacobians are mostly the same few nodes.
        rule = functools.cache(rule)
    return shaped(map(rule, *[nodes_of(g, x).ravel().tolist() for x in operands]), shape)


def _worth_a_loop(g: Algebra, operands: Sequence[Value], size: int) -> bool:
    if size < _SMALLEST_FOLLOWER or (
        size >= _SMALLEST_START and any(_sparse(g, x) for x in operands)
    ):
        return False
    if any(isinstance(x, Deferred) or computed_in_loop(g, x) for x in operands):
        return True
    if size < _SMALLEST_START:
        return False
    arrays = [compact(nodes_of(g, x)) for x in operands]
    constant = [g.numbers(x) is not None for x in arrays]
    if all(constant):
        return False
    # Many different constants or arguments leave nothing to fold; zeros and ones would.
    return any(
        len(np.unique(x)) >= _SMALLEST_START // 4 and (fixed or g.location(x) is not None)
        for x, fixed in zip(arrays, constant, strict=True)
    )


def _sparse(g: Algebra, x: Value) -> bool:
    """Whether `x` is mostly, but not all, zeros, which a loop would compute with."""
    return not isinstance(x, Deferred) and 0.75 < np.mean(x == g.constant(0)) < 1


def computed_in_loop(g: Algebra, nodes: Nodes) -> bool:
    place = g.location(compact(nodes))
    return place is not None and g.op[place[0]] == "buffer"


def compact(nodes: Nodes) -> Nodes:
    """`nodes` with length 1 on every axis along which it only repeats."""
    for axis in range(nodes.ndim):
        first = nodes[(slice(None),) * axis + (slice(1),)]
        if nodes.strides[axis] == 0 or (nodes == first).all():
            nodes = first
    return nodes


def nodes_of(g: Algebra, value: Value) -> Nodes:
    """The elements of a value; a deferred one is computed here."""
    if not isinstance(value, Deferred):
        return value
    if not _computed(g, value):
        value.nodes = loop_nest(g, value, (), g.add, 0)
    assert value.nodes is not None
    return value.nodes


def _computed(g: Algebra, value: Deferred) -> bool:
    return value.nodes is not None and g.block[value.nodes.flat[0]].open


def _deepest(g: Algebra, value: Value, seen: dict[int, Nodes]) -> Nodes:
    """Of the arrays that `value` is computed from, the one that is known last."""
    if id(value) not in seen:
        if isinstance(value, Deferred) and not _computed(g, value):
            seen[id(value)] = max((_deepest(g, x, seen) for x in value.operands), key=g.depth)
        else:
            seen[id(value)] = compact(nodes_of(g, value))
    return seen[id(value)]


def loop_nest(
    g: Algebra,
    value: Deferred,
    axes: Sequence[int],
    combine: Callable[[int, int], int],
    unit: float,
) -> Nodes:
    """Compute `value` and reduce it over `axes` by `combine`, starting from `unit`."""
    with g.hoisted(_deepest(g, value, {})):
        outer, g.dense = g.dense, True
        nodes = _nest(g, value, list(axes), combine, g.constant(unit, value.kind))
        g.dense = outer
    return nodes


def _nest(
    g: Algebra, value: Deferred, axes: list[int], combine: Callable[..., int], unit: int
) -> Nodes:
    shape = value.shape
    free = [axis for axis in range(len(shape)) if axis not in axes]
    inner = [max(free, key=lambda axis: (min(shape[axis], 2 * LANES), axis))] if free else []
    outer = [axis for axis in free if axis not in inner]
    element = _element(g, value, [*outer, *axes, *inner], {})
    size = math.prod(shape[axis] for axis in free)
    result = g.buffer(size, value.kind)
    strides = dense_strides(shape, [*outer, *inner])
    at = [g.whole(0)] * len(shape)

    def sweep(terms: int) -> None:
        for start, stop in pieces(shape[inner[0]] if inner else 1):
            with g.count(g.whole(start), g.whole(stop)) as counter:
                if inner:
                    at[inner[0]] = counter
                place = address(g, strides, at)
                if not axes:
                    g.store(result, element(tuple(at)), place)
                    continue
                parts = []
                for term in range(terms):
                    shifted = list(at)
                    shifted[axes[-1]] = g.add(at[axes[-1]], g.whole(term))
                    parts.append(element(tuple(shifted)))
                total = combine(g.fetch(result, place), functools.reduce(combine, parts))
                g.store(result, total, place)

    if axes:
        with g.count(g.whole(0), g.whole(size)) as counter:
            g.store(result, unit, counter)
    with ExitStack() as loops:
        for axis in [*outer, *axes[:-1]]:
            at[axis] = loops.enter_context(g.count(g.whole(0), g.whole(shape[axis])))
        if not axes:
            sweep(1)
        for start, stop in pieces(shape[axes[-1]], TERMS) if axes else ():
            terms = min(TERMS, stop - start)
            with g.count(g.whole(start), g.whole(stop), terms) as at[axes[-1]]:
                sweep(terms)
    stored = g.elements(result, tuple(shape[axis] for axis in [*outer, *inner]))
    return stored.transpose(np.argsort([*outer, *inner]))


Element = Callable[[tuple[int, ...]], int]


def _element(g: Algebra, value: Value, order: Sequence[int], made: dict[int, Element]) -> Element:
    """From loop counters to the node of that element of `value`."""
    if id(value) not in made:
        if isinstance(value, Deferred) and not _computed(g, value):
            parts = [_element(g, operand, order, made) for operand in value.operands]
            made[id(value)] = functools.cache(lambda at: value.rule(*[part(at) for part in parts]))
        else:
            made[id(value)] = _stored_element(g, compact(nodes_of(g, value)), order)
    return made[id(value)]


def _stored_element(g: Algebra, nodes: Nodes, order: Sequence[int]) -> Element:
    if nodes.size == 1:
        return lambda _at: nodes.item()
    if layout := strided(g, nodes):
        array, first, strides = layout
        # Data from outside the present loop is worth one copy into an order that vectorises.
        if strides[order[-1]] in (0, 1) or g.depth(nodes) >= g.current_depth:
            return lambda at: g.load(array, address(g, strides, at, first))
    packed, steps = pack(g, nodes.transpose(order)), dense_strides(nodes.shape, order)
    return lambda at: g.load(packed, address(g, steps, at))
