"""Sine and cosine as plain arithmetic, for code that runs inside this process.

Joint angles' sines are half the cost of rigid-body dynamics when libm computes them. Written
out, they share one range reduction and overlap with their neighbours. The absolute error is
below 5e-16 for angles up to 1e6; beyond, it is that of rounding the angle itself.
"""

import math
from collections.abc import Sequence

from torquefit.codegen.algebra import Algebra

_ROUNDER = 1.5 * 2**52  # Adding and then subtracting it rounds to a whole number.
_PI_HIGH = math.floor(math.pi * 2**30) / 2**30  # Short, so that its multiples are exact.
_PI_LOW = (math.pi - _PI_HIGH) + 1.2246467991473532e-16  # With what `math.pi` lacks of π.
_SERIES = [(-1) ** (k // 2) / math.factorial(k) for k in range(22)]


class InlineTrigonometry(Algebra):
    """With x = k π + r and |r| ≤ π/2: sin x = (−1)ᵏ sin r and cos x = (−1)ᵏ cos r."""

    def apply(self, op: str, *args: int) -> int:
        if op not in ("sin", "cos") or args[0] in self.value:
            return super().apply(op, *args)
        turns = self._nearest(self._times(1 / math.pi, args[0]))
        rest = self.sub(args[0], self._times(_PI_HIGH, turns))
        rest = self.sub(rest, self._times(_PI_LOW, turns))
        half = self._times(0.5, turns)
        odd = self.absolute(self.sub(half, self._nearest(half)))
        sign = self.sub(self.constant(1), self._times(4, odd))
        square = self.mul(rest, rest)
        if op == "cos":
            return self.mul(sign, self._polynomial(_SERIES[::2], square))
        return self.mul(self.mul(sign, rest), self._polynomial(_SERIES[1::2], square))

    def _times(self, factor: float, x: int) -> int:
        return self.mul(self.constant(factor), x)

    def _nearest(self, x: int) -> int:
        return self.sub(self.add(x, self.constant(_ROUNDER)), self.constant(_ROUNDER))

    def _polynomial(self, coefficients: Sequence[float], x: int) -> int:
        """Horner's rule in x², on pairs of terms, which halves the chain of dependent steps."""
        square, total = self.mul(x, x), self.constant(0)
        for k in reversed(range(0, len(coefficients), 2)):
            slope = coefficients[k + 1] if k + 1 < len(coefficients) else 0
            pair = self.add(self.constant(coefficients[k]), self._times(slope, x))
            total = self.add(pair, self.mul(total, square))
        return total
