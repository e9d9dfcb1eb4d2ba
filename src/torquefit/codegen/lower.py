"""Walk a jaxpr and build its scalar graph."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal, jaxpr_as_fun

from torquefit.codegen import loops, reductions
from torquefit.codegen.algebra import Algebra
from torquefit.codegen.elementwise import scalar_rule
from torquefit.codegen.flow import FLOW
from torquefit.codegen.graph import Nodes, Unsupported, kind_of
from torquefit.codegen.indexing import INDEXING
from torquefit.codegen.linalg import LINEAR_ALGEBRA
from torquefit.codegen.movement import MOVES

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
        return FLOW[name](lower, g, eqn, arrays)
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
