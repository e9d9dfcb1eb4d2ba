"""Primitives that combine elements along axes: products, sums, extremes and sorting."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from torquefit.codegen import loops
from torquefit.codegen.algebra import Algebra
from torquefit.codegen.elementwise import sorts_before
from torquefit.codegen.graph import WHOLE, Nodes, Unsupported, shaped

# Multiplications from which a product is a loop: with a table or a loop's result, or without.
_LOOP_OVER_STORED, _LOOP_OVER_SCALARS = 128, 1500
_SHORTEST_LOOP = 12  # Along its longest axis; shorter loops do not fill vectors.
_LONGEST_SORT = 128  # The sorting network grows with the square of the length.

_UNITS = {"sum": 0, "prod": 1, "max": -math.inf, "min": math.inf, "and": 1, "or": 0}
REDUCTIONS = {"reduce_" + name for name in _UNITS}


def _combiner(g: Algebra, name: str) -> Callable[[int, int], int]:
    plain = {"sum": g.add, "prod": g.mul, "and": g.both, "or": g.either}
    return plain.get(name) or functools.partial(g.extreme, name)


def _rows(x: Nodes, axes: Sequence[int]) -> tuple[list[list[int]], tuple[int, ...]]:
    """The elements along `axes` for each place on the other axes, and those axes' shape."""
    free = [axis for axis in range(x.ndim) if axis not in axes]
    shape = tuple(x.shape[axis] for axis in free)
    length = math.prod(x.shape[axis] for axis in axes)
    return x.transpose([*free, *axes]).reshape(math.prod(shape), length).tolist(), shape


def reduce(g: Algebra, primitive: str, x: loops.Value, axes: Sequence[int], kind: str) -> Nodes:
    name = primitive.removeprefix("reduce_")
    combine, unit = _combiner(g, name), _UNITS[name]
    if kind == WHOLE:
        unit = min(max(unit, -(2**31) + 1), 2**31 - 1)
    x = loops.elementwise(g, lambda node: node, [x], x.shape, kind)
    if isinstance(x, loops.Deferred):
        return loops.loop_nest(g, x, list(axes), combine, unit)
    rows, shape = _rows(x, axes)
    return shaped((functools.reduce(combine, r or [g.constant(unit, kind)]) for r in rows), shape)


def dot_general(g: Algebra, a: Nodes, b: Nodes, dimension_numbers: Any, kind: str) -> Nodes:
    (sum_a, sum_b), (batch_a, batch_b) = dimension_numbers

    def arranged(x: Nodes, batch: Any, summed: Any) -> tuple[Nodes, list[int]]:
        if x.size and g.kind[x.flat[0]] != kind:
            x = shaped((g.convert(node, kind) for node in x.ravel().tolist()), x.shape)
        free = [axis for axis in range(x.ndim) if axis not in (*batch, *summed)]
        sizes = [math.prod(x.shape[axis] for axis in axes) for axes in (batch, free, summed)]
        return x.transpose([*batch, *free, *summed]).reshape(sizes), [x.shape[i] for i in free]

    batch_shape = [a.shape[axis] for axis in batch_a]
    (a, free_a), (b, free_b) = arranged(a, batch_a, sum_a), arranged(b, batch_b, sum_b)
    shape = (*batch_shape, *free_a, *free_b)
    if _dense_product(g, a, b, kind):
        factors = np.broadcast_arrays(a[:, :, None], b[:, None])
        terms = loops.Deferred(g.mul, factors, factors[0].shape, kind)
        return loops.loop_nest(g, terms, [3], g.add, 0).reshape(shape)
    zero = g.constant(0, kind)
    return shaped(
        (
            g.total([g.mul(x, y) for x, y in zip(r, c, strict=True) if x != zero != y], kind)
            for rows, columns in zip(a.tolist(), b.tolist(), strict=True)
            for r in rows
            for c in columns
        ),
        shape,
    )


def _dense_product(g: Algebra, a: Nodes, b: Nodes, kind: str) -> bool:
    """Whether a product of (batch, rows, terms) arrays is large and has little to fold."""
    work = a.size * b.shape[1]
    if work < _LOOP_OVER_STORED or max(a.shape[1:] + b.shape[1:]) < _SHORTEST_LOOP:
        return False
    trivial = [g.constant(value, kind) for value in (0, 1, -1)]
    needed = ((~np.isin(a, trivial)).sum(1) * (~np.isin(b, trivial)).sum(1)).sum()
    fixed = [g.numbers(x) is not None for x in (a, b)]
    if all(fixed) or needed < work / 3:
        return False
    stored = any(fixed) or any(g.location(x) for x in (a, b))
    return needed >= (_LOOP_OVER_STORED if stored else _LOOP_OVER_SCALARS)


def _cumulative(name: str, g: Algebra, x: Nodes, *, axis: int, reverse: bool, **_: Any) -> Nodes:
    rows, shape = _rows(np.flip(x, axis) if reverse else x, [axis])
    running = (node for row in rows for node in itertools.accumulate(row, _combiner(g, name)))
    result = np.moveaxis(shaped(running, (*shape, x.shape[axis])), -1, axis)
    return np.flip(result, axis) if reverse else result


def _arg_extreme(largest: bool, g: Algebra, x: Nodes, *, axes: Sequence[int], **_: Any) -> Nodes:
    """The first extreme element; a NaN counts as the most extreme."""

    def first(row: list[int]) -> int:
        keys = row if largest else [g.neg(node) for node in row]
        best, place = keys[0], g.whole(0)
        for i, key in enumerate(keys[1:], 1):
            better = sorts_before(g, best, key)
            best, place = g.select(better, key, best), g.select(better, g.whole(i), place)
        return place

    rows, shape = _rows(x, axes)
    return shaped(map(first, rows), shape)


def _sort(g: Algebra, *arrays: Nodes, dimension: int, num_keys: int, **_: Any) -> list[Nodes]:
    """Odd-even transposition: only neighbours swap, so the sort is stable."""
    length = arrays[0].shape[dimension]
    if length > _LONGEST_SORT:
        raise Unsupported(f"it sorts {length} values, and the limit is {_LONGEST_SORT}")
    records = np.stack([np.moveaxis(x, dimension, -1) for x in arrays], -1)
    rows = records.reshape(-1, length, len(arrays)).tolist()
    for row in rows:
        for i in (i for sweep in range(length) for i in range(sweep % 2, length - 1, 2)):
            pairs, swap = list(zip(row[i], row[i + 1], strict=True)), g.whole(0)
            for a, b in reversed(pairs[:num_keys]):
                tied = g.both(swap, g.apply("not", sorts_before(g, a, b)))
                swap = g.either(sorts_before(g, b, a), tied)
            row[i] = [g.select(swap, b, a) for a, b in pairs]
            row[i + 1] = [g.select(swap, a, b) for a, b in pairs]
    ordered = np.array(rows, np.int64).reshape(records.shape)
    return [np.moveaxis(ordered[..., i], -1, dimension) for i in range(len(arrays))]


def _top_k(g: Algebra, x: Nodes, *, k: int, axis: int = -1, **_: Any) -> list[Nodes]:
    keys = shaped(map(g.neg, x.ravel().tolist()), x.shape)
    places = g.constants(np.indices(x.shape)[axis])
    ordered = _sort(g, keys, x, places, dimension=axis, num_keys=1)
    return [array.take(range(k), axis) for array in ordered[1:]]


ALONG_AXES: dict[str, Callable[..., Any]] = {
    "argmax": functools.partial(_arg_extreme, True),
    "argmin": functools.partial(_arg_extreme, False),
    "sort": _sort,
    "top_k": _top_k,
    **{"cum" + op: functools.partial(_cumulative, op) for op in ("sum", "prod", "max", "min")},
}
