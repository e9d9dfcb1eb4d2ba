"""Walk a jaxpr and build its scalar graph. `scan`, `while` and `cond` become loops and branches."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal, jaxpr_as_fun

from torquefit.codegen import loops, reductions
from torquefit.codegen.algebra import Algebra
from torquefit.codegen.elementwise import scalar_rule
from torquefit.codegen.graph import Nodes, Unsupported, kind_of
from torquefit.codegen.indexing import INDEXING
from torquefit.codegen.linalg import LINEAR_ALGEBRA
from torquefit.codegen.movement import MOVES
from torquefit.codegen.storage import Variables, pack, store_all

CALLS = {
    *("jit", "pjit", "closed_call", "core_call", "eval_jaxpr", "remat", "remat2", "checkpoint"),
    *("custom_jvp_call", "custom_vjp_call"),
}
_RULES = {**INDEXING, **LINEAR_ALGEBRA, **reductions.ALONG_AXES}


def expanded(jaxpr: Any) -> Any:
    """`jaxpr` with the composite primitives of newer JAX releases written out in plain ones."""
    if not getattr(jaxpr.jaxpr, "is_high", False):
        return jaxpr
    types = [jax.ShapeDtypeStruct(t.shape, t.dtype, weak_type=t.weak_type) for t in jaxpr.in_avals]
    return jax.jit(jaxpr_as_fun(jaxpr)).trace(*types).lojax.jaxpr


def literal_value(literal: Any) -> np.ndarray:
    kind_of(literal.aval.dtype)
    return np.asarray(literal.val, literal.aval.dtype)


def lower(g: Algebra, jaxpr: Any, arguments: Sequence[Nodes]) -> list[Nodes]:
    """Add the operations of `jaxpr` on `arguments` to `g`, and return its results."""
    return [loops.nodes_of(g, value) for value in _evaluate(g, jaxpr, arguments)]


def _evaluate(g: Algebra, closed: Any, arguments: Sequence[loops.Value]) -> list[loops.Value]:
    jaxpr = getattr(closed, "jaxpr", closed)
    known: dict[Any, loops.Value] = dict(zip(jaxpr.invars, arguments, strict=True))
    known.update(zip(jaxpr.constvars, map(g.constants, getattr(closed, "consts", ())), strict=True))

    def read(atom: Any) -> loops.Value:
        if isinstance(atom, Literal):
            return g.constants(literal_value(atom))
        return known[atom]

    for eqn in needed(jaxpr):
        results = _apply(g, eqn, [read(atom) for atom in eqn.invars])
        results = results if isinstance(results, list) else [results]
        for var, result in zip(eqn.outvars, results, strict=True):
            known[var] = result if isinstance(result, loops.Deferred) else np.asarray(result)
    return [read(atom) for atom in jaxpr.outvars]


def needed(jaxpr: Any) -> list[Any]:
    """The equations on which the results depend."""
    wanted, equations = set(map(id, jaxpr.outvars)), []
    for eqn in reversed(jaxpr.eqns):
        if not wanted.isdisjoint(map(id, eqn.outvars)):
            equations.append(eqn)
            wanted.update(map(id, eqn.invars))
    return equations[::-1]


def _apply(g: Algebra, eqn: Any, values: list[loops.Value]) -> Any:
    name, params, result = eqn.primitive.name, eqn.params, eqn.outvars[0].aval
    if name in CALLS:
        return _evaluate(g, params.get("jaxpr") or params["call_jaxpr"], values)
    if rule := scalar_rule(g, name, params, result.dtype):
        return loops.elementwise(g, rule, values, result.shape, kind_of(result.dtype))
    if name in reductions.REDUCTIONS:
        return reductions.reduce(g, name, values[0], params["axes"], kind_of(result.dtype))
    arrays = [loops.nodes_of(g, value) for value in values]
    if name in MOVES:
        return MOVES[name](*arrays, **params)
    if name in _RULES:
        return _RULES[name](g, *arrays, **params)
    if name in FLOW:
        return FLOW[name](g, eqn, arrays)
    if name == "dot_general":
        return reductions.dot_general(
            g, arrays[0], arrays[1], params["dimension_numbers"], kind_of(result.dtype)
        )
    if name == "iota":
        return g.constants(np.indices(result.shape, result.dtype)[params["dimension"]])
    if name == "empty":
        return g.constants(np.zeros(result.shape, result.dtype))
    if name == "platform_index":
        choices = params["platforms"]
        return np.array(g.whole(next(i for i, c in enumerate(choices) if c is None or "cpu" in c)))
    raise Unsupported(f"the JAX primitive {name!r} has no C form")


def row_of(g: Algebra, array: int, index: int, shape: Sequence[int]) -> int:
    """Row `index` of a C array whose rows have `shape`."""
    return g.view(array, g.mul(index, g.whole(math.prod(shape))))


def _scan(g: Algebra, eqn: Any, values: Sequence[Nodes]) -> list[Nodes]:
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


def _while(g: Algebra, eqn: Any, values: Sequence[Nodes]) -> list[Nodes]:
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


def _cond(g: Algebra, eqn: Any, values: Sequence[Nodes]) -> list[Nodes]:
    which, branches = int(values[0]), eqn.params["branches"]
    if which in g.value:
        return lower(g, branches[g.value[which]], values[1:])
    results = Variables(g, branches[0].out_avals)
    for i, branch in enumerate(branches):
        with g.only_if(g.compare("eq", which, g.whole(i))):
            results.write(lower(g, branch, values[1:]))
    return results.read()


def _linear_solve(g: Algebra, eqn: Any, values: Sequence[Nodes]) -> list[Nodes]:
    counts = eqn.params["const_lengths"]
    first = counts.matvec + counts.vecmat
    arguments = [*values[first : first + counts.solve], *values[sum(counts) :]]
    return lower(g, eqn.params["jaxprs"].solve, arguments)


FLOW = {"scan": _scan, "while": _while, "cond": _cond, "custom_linear_solve": _linear_solve}
