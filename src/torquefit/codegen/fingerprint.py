"""A digest of a jaxpr with its constants, so that a cached library is found without lowering."""

import hashlib
from typing import Any

import numpy as np
from jax.extend.core import Literal

from torquefit import installation
from torquefit.codegen.graph import kind_of
from torquefit.codegen.lower import literal_value


def fingerprint(jaxpr: Any, *context: Any) -> str:
    """Equal for jaxprs that compute the same in the same way, in any process."""
    # A change to the compiler itself must not meet libraries that an earlier one made.
    return _digest([installation.digest("codegen"), repr(context), _describe(jaxpr, {})])


def _digest(parts: list[str]) -> str:
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:40]


def _describe(value: Any, seen: dict[int, str]) -> str:
    if value is None or isinstance(value, str | int | float):
        return repr(value)
    if isinstance(value, tuple | list):
        return "(" + ",".join([_describe(item, seen) for item in value]) + ")"
    if hasattr(value, "eqns"):
        if id(value) not in seen:
            seen[id(value)] = _describe_jaxpr(value, seen)
        return seen[id(value)]
    if hasattr(value, "shape") and hasattr(value, "dtype") and not isinstance(value, type):
        kind_of(value.dtype)
        array = np.asarray(value)
        return f"{array.dtype.str}{array.shape}{hashlib.sha256(array.tobytes()).hexdigest()}"
    # Functions among the parameters are derivative rules, which are no part of the value.
    if callable(value) or hasattr(value, "call_wrapped"):
        return ""
    return repr(value)


def _describe_jaxpr(closed: Any, seen: dict[int, str]) -> str:
    jaxpr = getattr(closed, "jaxpr", closed)
    numbers: dict[Any, str] = {}

    def define(var: Any) -> str:
        numbers[var] = str(len(numbers))
        return f"{var.aval.shape}{getattr(var.aval.dtype, 'char', '?')}"

    def use(atom: Any) -> str:
        if isinstance(atom, Literal):
            return _describe(literal_value(atom), seen)
        return numbers[atom]

    parts = [_describe(list(getattr(closed, "consts", ())), seen)]
    parts += map(define, [*jaxpr.constvars, *jaxpr.invars])
    for eqn in jaxpr.eqns:
        parts.append(eqn.primitive.name)
        parts += map(use, eqn.invars)
        parts += [
            key + _describe(item, seen) for key, item in eqn.params.items() if key not in _IDLE
        ]
        parts += map(define, eqn.outvars)
    return _digest([*parts, *map(use, jaxpr.outvars)])


# Parameters that do not affect values and are slow to print, or print differently in each process.
_IDLE = {
    *("in_shardings", "out_shardings", "in_layouts", "out_layouts", "ctx_mesh", "sharding"),
    *("out_sharding", "donated_invars", "ft_in", "ft_out"),
}
