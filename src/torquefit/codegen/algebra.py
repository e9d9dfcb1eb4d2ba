"""Scalar arithmetic on nodes, simplified as it is built.

A product with a constant zero is zero even where the other factor is NaN, and the sign of a
zero is not kept. All else follows IEEE 754, as JAX does.
"""

import functools
import math
from collections.abc import Iterable

import numpy as np

from torquefit.codegen.graph import REAL, WHOLE, Graph
from torquefit.codegen.operations import OPERATIONS

_INVERTIBLE = 1e30  # Up to this size, and down to its inverse, a float holds 1 / x too.


class Algebra(Graph):
    """A graph with constant folding. Signs move outwards, where sums absorb them."""

    def apply(self, op: str, *args: int) -> int:
        operation = OPERATIONS[op]
        kind = operation.kind or self.kind[args[-1]]
        for arg in args:
            if arg not in self.value:
                return self.pure(op, args, kind)
        with np.errstate(all="ignore"):
            return self.constant(operation.fold(*[self.value[arg] for arg in args]), kind)

    def like(self, value: float, node: int) -> int:
        """A constant of the same type as `node`."""
        return self.constant(value, self.kind[node])

    def neg(self, a: int) -> int:
        return self.args[a][0] if self.op[a] == "neg" else self.apply("neg", a)

    def add(self, a: int, b: int) -> int:
        if self.value.get(a) == 0:
            return b
        if self.value.get(b) == 0:
            return a
        if self.op[b] == "neg":
            return self.sub(a, self.args[b][0])
        if self.op[a] == "neg":
            return self.sub(b, self.args[a][0])
        return self.apply("add", a, b) if a < b else self.apply("add", b, a)

    def sub(self, a: int, b: int) -> int:
        if self.value.get(b) == 0:
            return a
        if self.value.get(a) == 0:
            return self.neg(b)
        if self.op[b] == "neg":
            return self.add(a, self.args[b][0])
        if self.op[a] == "neg":
            return self.neg(self.add(self.args[a][0], b))
        return self.apply("sub", a, b)

    def mul(self, a: int, b: int) -> int:
        if b in self.value:
            a, b = b, a
        factor = self.value.get(a)
        if factor == 0 or self.value.get(b) == 1:
            return a
        if factor == 1 or self.value.get(b) == 0:
            return b
        if self.op[a] == "neg":
            return self.neg(self.mul(self.args[a][0], b))
        if self.op[b] == "neg":
            return self.neg(self.mul(a, self.args[b][0]))
        if factor is not None and factor < 0 and b not in self.value:
            return self.neg(self.mul(self.like(-factor, a), b))
        return self.apply("mul", a, b) if a < b else self.apply("mul", b, a)

    def div(self, a: int, b: int) -> int:
        if self.kind[a] == WHOLE:
            return self.apply("quotient", a, b)
        divisor = self.value.get(b)
        if a not in self.value and divisor and 1 / _INVERTIBLE < abs(divisor) < _INVERTIBLE:
            return self.mul(a, self.constant(1 / divisor))
        if divisor is None and self.value.get(a) == 0:
            return a
        return self.apply("div", a, b)

    def total(self, terms: Iterable[int], kind: str = REAL) -> int:
        return functools.reduce(self.add, terms, self.constant(0, kind))

    def power(self, a: int, exponent: int) -> int:
        if exponent < 0:
            return self.div(self.like(1, a), self.power(a, -exponent))
        if exponent == 0:
            return self.like(1, a)
        half = self.power(a, exponent // 2)
        return self.mul(self.mul(half, half), a) if exponent % 2 else self.mul(half, half)

    def select(self, condition: int, yes: int, no: int) -> int:
        if condition in self.value:
            return yes if self.value[condition] else no
        return yes if yes == no else self.apply("select", condition, yes, no)

    def compare(self, op: str, a: int, b: int) -> int:
        """`op` is eq, ne, lt or le."""
        if a != b:
            return self.apply(op, a, b)
        if op == "lt":
            return self.whole(0)
        return self.is_nan(a) if op == "ne" else self.apply("not", self.is_nan(a))

    def is_nan(self, a: int) -> int:
        return self.apply("is_nan", a) if self.kind[a] == REAL else self.whole(0)

    def both(self, a: int, b: int) -> int:
        """Logical and."""
        if b in self.value:
            a, b = b, a
        return self.select(a, b, a) if a in self.value or a == b else self.apply("and", a, b)

    def either(self, a: int, b: int) -> int:
        """Logical or."""
        if b in self.value:
            a, b = b, a
        return self.select(a, a, b) if a in self.value or a == b else self.apply("or", a, b)

    def extreme(self, op: str, a: int, b: int) -> int:
        """The `op` (max or min) of two numbers; NaN if either is."""
        if b in self.value:
            a, b = b, a
        if a == b or self.value.get(a) == (-math.inf if op == "max" else math.inf):
            return b
        return self.select(self.is_nan(a), a, self.apply(op, a, b))

    def clamp(self, low: int, a: int, high: int) -> int:
        return self.extreme("min", high, self.extreme("max", low, a))

    def absolute(self, a: int) -> int:
        return self.apply("fabs", a) if self.kind[a] == REAL else self.apply("max", a, self.neg(a))

    def convert(self, a: int, kind: str) -> int:
        return a if self.kind[a] == kind else self.apply("to_" + kind, a)
