"""Evaluate a jaxpr array by array, for the few samples that exported C is tested against.

XLA takes a second to compile a robot's equations, and NumPy a millisecond to evaluate them. What
has no NumPy form here is left to JAX, one primitive at a time. None of the compiler's folding,
loops or C is involved.
"""

import functools
import operator
import string
from collections.abc import Callable
from typing import Any

import numpy as np
from jax.extend.core import Literal

from torquefit.codegen.lower import CALLS, literal_value, needed
from torquefit.codegen.movement import MOVES

_ON_REALS: dict[str, Callable[..., Any]] = {
    name: getattr(np, name)
    for name in ("add", "sin", "cos", "tanh", "exp", "log1p", "sqrt", "square", "abs", "sign")
}
_ON_REALS |= {"add_any": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}
_ON_REALS |= {"neg": np.negative, "max": np.maximum, "min": np.minimum}
_ON_REALS |= {"floor": np.floor, "atan2": np.arctan2}
_ON_TRUTHS: dict[str, Callable[..., Any]] = {"and": np.logical_and, "or": np.logical_or}
_ON_TRUTHS |= {"not": np.logical_not}


def interpreter(closed: Any) -> Callable[..., list[np.ndarray]]:
    """The function of `closed`, on NumPy arrays."""
    jaxpr = getattr(closed, "jaxpr", closed)
    fixed = dict(zip(jaxpr.constvars, map(np.asarray, getattr(closed, "consts", ())), strict=True))

    def key(atom: Any) -> Any:
        if not isinstance(atom, Literal):
            return atom
        fixed[id(atom)] = literal_value(atom)
        return id(atom)

    steps = []
    for eqn in needed(jaxpr):
        step = (rule_for(eqn), list(map(key, eqn.invars)), eqn.outvars)
        if all(source in fixed for source in step[1]):
            _run([step], fixed)
        else:
            steps.append(step)
    results = list(map(key, jaxpr.outvars))

    def evaluate(*arguments: Any) -> list[np.ndarray]:
        known = fixed | dict(zip(jaxpr.invars, map(np.asarray, arguments), strict=True))
        _run(steps, known)
        return [known[result] for result in results]

    return evaluate


@np.errstate(all="ignore")
def _run(steps: list[tuple[Any, ...]], known: dict[Any, np.ndarray]) -> None:
    for rule, sources, targets in steps:
        values = rule(*map(known.get, sources))
        if isinstance(values, list | tuple):
            known.update(zip(targets, map(np.asarray, values), strict=True))
        else:
            known[targets[0]] = np.asarray(values, targets[0].aval.dtype)


def rule_for(eqn: Any) -> Callable[..., Any]:
    """The equation's function of NumPy arrays."""
    name, params, real = eqn.primitive.name, eqn.params, eqn.outvars[0].aval.dtype.kind == "f"
    if name in CALLS:
        return interpreter(params.get("jaxpr") or params["call_jaxpr"])
    if name in MOVES:
        return functools.partial(MOVES[name], **params)
    if name in ("lt", "le", "gt", "ge", "eq", "ne"):
        return getattr(operator, name)
    if name == "while":
        return _while(**params)
    if name in _ON_TRUTHS and eqn.outvars[0].aval.dtype == bool:
        return _ON_TRUTHS[name]
    if name == "iota":
        return lambda: np.indices(params["shape"])[params["dimension"]]
    if name == "select_n":
        return lambda which, *cases: np.choose(which.astype(int), cases)
    if name in _ON_REALS and (real or name == "add"):
        return _ON_REALS[name]
    if name == "convert_element_type" and (real or eqn.invars[0].aval.dtype.kind != "f"):
        return lambda x: x
    if real and name == "integer_pow":
        return lambda x: x ** float(params["y"])
    if real and name == "reduce_sum":
        return functools.partial(np.sum, axis=tuple(params["axes"]))
    if real and name == "dot_general":
        ranks = [atom.aval.ndim for atom in eqn.invars]
        summed, batched = params["dimension_numbers"]
        if not batched[0] and max(ranks) <= 2 and summed == ((ranks[0] - 1,), (0,)):
            return np.dot
        return functools.partial(np.einsum, _subscripts(ranks, summed, batched))
    bind = functools.partial(eqn.primitive.bind, **params)
    if name == "gather" and params["mode"].name != "FILL_OR_DROP":
        return functools.partial(_gather, bind, {})
    return bind


def _while(cond_jaxpr: Any, body_jaxpr: Any, cond_nconsts: int, body_nconsts: int) -> Any:
    going, body = interpreter(cond_jaxpr), interpreter(body_jaxpr)

    def loop(*values: Any) -> list[np.ndarray]:
        tested, rest = values[:cond_nconsts], values[cond_nconsts:]
        held, carried = rest[:body_nconsts], list(rest[body_nconsts:])
        # Under vmap the condition has leading axes, along which each loop ends by itself.
        while np.any(active := going(*tested, *carried)[0]):
            pairs = zip(body(*held, *carried), carried, strict=True)
            carried = [np.where(np.transpose(active), *map(np.transpose, x)).T for x in pairs]
        return carried

    return loop


def _gather(bind: Callable[..., Any], seen: dict[bytes, Any], x: Any, indices: Any) -> Any:
    """JAX finds the places once for each set of indices, and those seldom change."""
    if (key := indices.tobytes()) not in seen:
        seen[key] = np.asarray(bind(np.arange(x.size).reshape(x.shape), indices))
    return x.ravel()[seen[key]]


def _subscripts(ranks: list[int], summed: Any, batched: Any) -> str:
    """`dot_general` in Einstein's notation: batch axes first, then each side's free axes."""
    left, right = list(string.ascii_lowercase[: ranks[0]]), list(string.ascii_uppercase[: ranks[1]])
    for a, b in (*zip(*summed, strict=True), *zip(*batched, strict=True)):
        right[b] = left[a]
    free = [letter for letter in left + right if (letter in left) != (letter in right)]
    return f"{''.join(left)},{''.join(right)}->{''.join([left[a] for a in batched[0]] + free)}"
