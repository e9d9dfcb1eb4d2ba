"""JAX's element-by-element primitives as functions of scalar nodes."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from torquefit.codegen.algebra import Algebra
from torquefit.codegen.graph import REAL, WHOLE, Unsupported, kind_of

Rule = Callable[..., int]

_SAME_NAME = {
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "asinh"),
    *("acosh", "atanh", "exp", "exp2", "expm1", "log", "log2", "log1p", "sqrt", "cbrt", "floor"),
    *("ceil", "erf", "erfc", "nextafter", "is_finite", "xor"),
}


def sorts_before(g: Algebra, a: int, b: int) -> int:
    """a < b in the order that puts NaN last."""
    only_b_is_nan = g.both(g.is_nan(b), g.apply("not", g.is_nan(a)))
    return g.either(g.compare("lt", a, b), only_b_is_nan)


def _sign(g: Algebra, a: int) -> int:
    zero = g.like(0, a)
    rest = g.select(g.compare("lt", a, zero), g.like(-1, a), a)
    return g.select(g.compare("lt", zero, a), g.like(1, a), rest)


def _logistic(g: Algebra, a: int) -> int:
    return g.div(g.constant(1), g.add(g.constant(1), g.apply("exp", g.neg(a))))


def _pow(g: Algebra, a: int, b: int) -> int:
    exponent = g.value.get(b)
    if exponent in range(-16, 17):  # At most six products, which beat `pow`.
        return g.power(a, int(g.value[b]))
    if g.kind[a] == WHOLE:
        raise Unsupported("a whole number is raised to a variable power")
    return g.apply("sqrt", a) if exponent == 0.5 else g.apply("pow", a, g.convert(b, REAL))


def _two_to(g: Algebra, bits: int) -> int:
    if g.value.get(bits) not in range(62):
        raise Unsupported("it shifts bits by a variable or very large count")
    return g.whole(1 << g.value[bits])


def _shift_right(g: Algebra, a: int, bits: int) -> int:
    unit = _two_to(g, bits)
    return g.div(g.apply("and", a, g.neg(unit)), unit)


def _select_n(g: Algebra, which: int, *cases: int) -> int:
    if len(cases) == 2:
        return g.select(which, cases[1], cases[0])
    result = cases[0]
    for i, case in enumerate(cases[1:], 1):
        result = g.select(g.compare("eq", which, g.whole(i)), case, result)
    return result


_RULES: dict[str, Rule] = {
    "add": Algebra.add,
    "add_any": Algebra.add,
    "sub": Algebra.sub,
    "mul": Algebra.mul,
    "div": Algebra.div,
    "neg": Algebra.neg,
    "abs": Algebra.absolute,
    "clamp": Algebra.clamp,
    "sign": _sign,
    "logistic": _logistic,
    "pow": _pow,
    "select_n": _select_n,
    "square": lambda g, a: g.mul(a, a),
    "one_minus_square": lambda g, a: g.mul(g.add(g.like(1, a), a), g.sub(g.like(1, a), a)),
    "rsqrt": lambda g, a: g.div(g.constant(1), g.apply("sqrt", a)),
    "rem": lambda g, a, b: g.apply("fmod" if g.kind[a] == REAL else "remainder", a, b),
    "max": lambda g, a, b: g.extreme("max", a, b),
    "min": lambda g, a, b: g.extreme("min", a, b),
    "eq": lambda g, a, b: g.compare("eq", a, b),
    "ne": lambda g, a, b: g.compare("ne", a, b),
    "lt": lambda g, a, b: g.compare("lt", a, b),
    "le": lambda g, a, b: g.compare("le", a, b),
    "gt": lambda g, a, b: g.compare("lt", b, a),
    "ge": lambda g, a, b: g.compare("le", b, a),
    "lt_to": sorts_before,
    "le_to": lambda g, a, b: g.apply("not", sorts_before(g, b, a)),
    "and": lambda g, a, b: g.apply("and", a, b),
    "or": lambda g, a, b: g.apply("or", a, b),
    "shift_left": lambda g, a, b: g.mul(a, _two_to(g, b)),
    "shift_right_arithmetic": _shift_right,
    "not": lambda g, a: g.sub(g.whole(-1), a),
}

_ON_BOOLEANS: dict[str, Rule] = {
    "and": Algebra.both,
    "or": Algebra.either,
    "not": lambda g, a: g.apply("not", a),
}


def scalar_rule(g: Algebra, name: str, params: dict[str, Any], dtype: np.dtype) -> Rule | None:
    """The function for primitive `name` with a result of `dtype`; None if it is of another sort."""
    rule = _signed_rule(g, name, params, dtype)
    if rule is None or getattr(dtype, "kind", "") != "u" or name == "select_n":
        return rule
    if dtype.itemsize > 4 or name in ("mul", "integer_pow", "square", "shift_left"):
        raise Unsupported(f"{name!r} on {dtype} values, which wrap around, has no C form")
    return lambda *nodes: g.apply("and", rule(*nodes), g.whole(2 ** (8 * dtype.itemsize) - 1))


def _signed_rule(g: Algebra, name: str, params: dict[str, Any], dtype: np.dtype) -> Rule | None:
    if name == "shift_right_logical" and dtype.kind == "u":
        name = "shift_right_arithmetic"
    if name == "convert_element_type":
        if dtype == "bool":
            return lambda a: g.compare("ne", a, g.like(0, a))
        return lambda a: g.convert(a, kind_of(dtype))
    if name == "integer_pow":
        return lambda a: g.power(a, int(params["y"]))
    if name == "round":
        return functools.partial(g.apply, "rint" if int(params["rounding_method"]) else "round")
    if name in _SAME_NAME:
        return functools.partial(g.apply, name)
    rule = _ON_BOOLEANS[name] if name in _ON_BOOLEANS and dtype == "bool" else _RULES.get(name)
    return functools.partial(rule, g) if rule else None
