"""`scan`, `while` and `cond` as C loops and branches."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax.extend.core import ClosedJaxpr

from torquefit.codegen.algebra import Algebra
from torquefit.codegen.graph import Nodes, kind_of
from torquefit.codegen.storage import Variables, pack, store_all

Lower = Callable[[Algebra, ClosedJaxpr, Sequence[Nodes]], list[Nodes]]


def row_of(g: Algebra, array: int, index: int, shape: Sequence[int]) -> int:
    """Row `index` of a C array whose rows have `shape`."""
    return g.view(array, g.mul(index, g.whole(math.prod(shape))))


def _scan(lower: Lower, g: Algebra, eqn: Any, values: Sequence[Nodes]) -> list[Nodes]:
    body, length, reverse = (eqn.params[key] for key in ("jaxpr", "length", "reverse"))
    # Scanned values have one more axis outside the body; JAX's releases store counts differently.
    whole_inputs = sum(x.ndim == t.ndim for x, t in zip(values, body.in_avals, strict=True))
    carried = sum(x.aval.ndim == t.ndim for x, t in zip(eqn.outvars, body.out_avals, strict=True))
    shared = values[: whole_inputs - carried]
    carry, rows = values[len(shared) : whole_inputs], values[whole_inputs:]
    types = body.out_avals[carried:]
    if not 0 < eqn.params["unroll"] < length:
        stacks = [np.empty((length, *t.shape), np.int64) for t in types]
        for i in reversed(range(length)) if reverse else range(length):
            results = lower(g, body, [*shared, *carry, *[x[i, ...] for x in rows]])
            carry = results[:carried]
            for stack, result in zip(stacks, results[carried:], strict=True):
                stack[i] = result
        return [*carry, *stacks]
    state = Variables(g, body.out_avals[:carried])
    state.write(carry)
    sources = [pack(g, x) if x.size else g.whole(0) for x in rows]
    buffers = [g.buffer(length * t.size, kind_of(t.dtype)) for t in types]
    with g.count(g.whole(0), g.whole(length)) as counter:
        index = g.sub(g.whole(length - 1), counter) if reverse else counter
        row = [
            g.elements(row_of(g, source, index, x.shape[1:]), x.shape[1:])
            for source, x in zip(sources, rows, strict=True)
        ]
        results = lower(g, body, [*shared, *state.read(), *row])
        state.write(results[:carried])
        for buffer, result in zip(buffers, results[carried:], strict=True):
            store_all(g, row_of(g, buffer, index, result.shape), result)
    filled = [g.elements(x, (length, *t.shape)) for x, t in zip(buffers, types, strict=True)]
    return [*state.read(), *filled]


def _while(lower: Lower, g: Algebra, eqn: Any, values: Sequence[Nodes]) -> list[Nodes]:
    test, body = eqn.params["cond_jaxpr"], eqn.params["body_jaxpr"]
    first = eqn.params["cond_nconsts"]
    second = first + eqn.params["body_nconsts"]
    state = Variables(g, body.out_avals)
    state.write(values[second:])
    with g.forever():
        carry = state.read()
        (going,) = lower(g, test, [*values[:first], *carry])
        g.leave_unless(functools.reduce(g.either, going.ravel().tolist()))
        results = lower(g, body, [*values[first:second], *carry])
        if going.ndim:  # Under `vmap`, members that have finished keep their values.
            choose = np.vectorize(lambda *nodes: g.select(*map(int, nodes)), otypes=[np.int64])
            results = [choose(going.T, x.T, old.T).T for x, old in zip(results, carry, strict=True)]
        state.write(results)
    return state.read()


def _cond(lower: Lower, g: Algebra, eqn: Any, values: Sequence[Nodes]) -> list[Nodes]:
    which, branches = int(values[0]), eqn.params["branches"]
    if which in g.value:
        return lower(g, branches[g.value[which]], values[1:])
    results = Variables(g, branches[0].out_avals)
    for i, branch in enumerate(branches):
        with g.only_if(g.compare("eq", which, g.whole(i))):
            results.write(lower(g, branch, values[1:]))
    return results.read()


def _linear_solve(lower: Lower, g: Algebra, eqn: Any, values: Sequence[Nodes]) -> list[Nodes]:
    counts = eqn.params["const_lengths"]
    first = counts.matvec + counts.vecmat
    arguments = [*values[first : first + counts.solve], *values[sum(counts) :]]
    return lower(g, eqn.params["jaxprs"].solve, arguments)


FLOW = {"scan": _scan, "while": _while, "cond": _cond, "custom_linear_solve": _linear_solve}
