"""The scalar operations: how each is written in C, and how it is evaluated on constants."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from torquefit.codegen.graph import REAL, WHOLE


class Operation(NamedTuple):
    """`text` has `{0}`, ... for arguments and `{f}` for libm's suffix of precision."""

    text: str
    fold: Callable[..., Any]
    kind: str | None = None  # Of the result; by default that of the last argument.


def _quotient(a: int, b: int) -> int:
    return -1 if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _to_whole(x: float) -> int:
    return 0 if x != x else int(min(max(x, -(2.0**62)), 2.0**62))


_LIBM: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(np, name)
        for name in (
            *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh"),
            *("atanh", "exp", "exp2", "expm1", "log", "log2", "log1p", "sqrt", "cbrt", "floor"),
            *("ceil", "rint", "fabs"),
        )
    },
    "erf": math.erf,
    "erfc": math.erfc,
    "round": lambda x: np.copysign(np.floor(abs(x) + 0.5), x),
}

OPERATIONS: dict[str, Operation] = {
    **{name: Operation(name + "{f}({0})", fold) for name, fold in _LIBM.items()},
    "atan2": Operation("atan2{f}({0}, {1})", np.atan2),
    "pow": Operation("pow{f}({0}, {1})", np.power),
    "fmod": Operation("fmod{f}({0}, {1})", np.fmod),
    "nextafter": Operation("nextafter{f}({0}, {1})", np.nextafter),
    "tanh": Operation("quick_tanh({0})", np.tanh),
    "as_exponent": Operation("as_exponent({0})", NotImplemented),  # Never of a constant.
    "add": Operation("{0} + {1}", operator.add),
    "sub": Operation("{0} - {1}", operator.sub),
    "mul": Operation("{0} * {1}", operator.mul),
    "div": Operation("{0} / {1}", np.divide),
    "neg": Operation("-{0}", operator.neg),
    "quotient": Operation("{1} ? {0} / {1} : -1", _quotient),
    "remainder": Operation("{1} ? {0} % {1} : {0}", lambda a, b: a - b * _quotient(a, b)),
    # A NaN fails the comparison, so it passes through only as the second argument.
    "max": Operation("{0} > {1} ? {0} : {1}", lambda a, b: a if a > b else b),
    "min": Operation("{0} < {1} ? {0} : {1}", lambda a, b: a if a < b else b),
    "select": Operation("{0} ? {1} : {2}", lambda c, a, b: a if c else b),
    "eq": Operation("{0} == {1}", operator.eq, WHOLE),
    "ne": Operation("{0} != {1}", operator.ne, WHOLE),
    "lt": Operation("{0} < {1}", operator.lt, WHOLE),
    "le": Operation("{0} <= {1}", operator.le, WHOLE),
    "and": Operation("{0} & {1}", operator.and_),
    "or": Operation("{0} | {1}", operator.or_),
    "xor": Operation("{0} ^ {1}", operator.xor),
    "not": Operation("!{0}", operator.not_),
    "is_nan": Operation("isnan({0}) != 0", math.isnan, WHOLE),
    "is_finite": Operation("isfinite({0}) != 0", math.isfinite, WHOLE),
    "to_real": Operation("(real){0}", float, REAL),
    "to_whole": Operation("to_whole({0})", _to_whole, WHOLE),
}

# C functions that the operations above call, by operation.
HELPERS = {
    "tanh": """\
/* Several times as fast as libm's tanh; the series avoids cancellation near zero. */
static real quick_tanh(real x)
{{
    const real s = x * x;
    if (s < (real)2.5e-4)
        return x + x * s * ((real)(-1.0 / 3) + s * ((real)(2.0 / 15) - s * (real)(17.0 / 315)));
    return copysign{f}(2 / (1 + exp{f}(-2 * fabs{f}(x))) - 1, x);
}}
""",
    "as_exponent": """\
/* The number whose exponent is the lowest bits of x, and whose mantissa is zero. */
static inline real as_exponent(real x)
{{
    union {{ real x; whole bits; }} number = {{x}};
    number.bits <<= sizeof x == 8 ? 52 : 23;
    return number.x;
}}
""",
    "to_whole": """\
/* A plain cast is undefined for NaN and out of range. */
static whole to_whole(real x)
{{
    const whole most = (whole)1 << (8 * sizeof(whole) - 2);
    return isnan(x) ? 0 : x > (real)most ? most : x < -(real)most ? -most : (whole)x;
}}
""",
}
