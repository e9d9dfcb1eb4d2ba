"""Sine, cosine, exp and tanh as plain arithmetic, for code that runs inside this process.

Joint angles' sines are half the cost of rigid-body dynamics when libm computes them, and a call
of libm cannot be vectorised. In double precision the absolute error of sine and cosine is below
5e-16 for angles up to 1e6; beyond, it is that of rounding the angle itself. The relative error of
exp and tanh is below 1e-15.
"""

import math
from collections.abc import Sequence

import numpy as np

from torquefit.codegen.algebra import Algebra

_PI_REST, _LN2_REST = 1.2246467991473532e-16, 2.3190468138462996e-17  # What a double lacks of each.
_TANH_IS_ONE = 20.0  # From here on, to rounding.


class InlineFunctions(Algebra):
    """Taylor series after a range reduction, as long as `real` (double or float) needs them.

    Outside loops over dense arrays, exp and tanh are written out only for `lanes`: on scalars
    libm is as quick, and leaves the C compiler less to do.
    """

    def __init__(self, real: str, lanes: bool) -> None:
        super().__init__()
        self._lanes, double = lanes, real == "double"
        self._limits = np.finfo(np.float64 if double else np.float32)
        self._rounder = 1.5 * 2.0**self._limits.nmant  # Adding it rounds to a whole number.
        self._sine_terms, self._exp_terms = (22, 13) if double else (14, 7)

    def apply(self, op: str, *args: int) -> int:
        if op in ("sin", "cos") and args[0] not in self.value:
            return self._harmonic(op, args[0])
        if op in ("exp", "tanh") and args[0] not in self.value and (self._lanes or self.dense):
            return self._exp(args[0]) if op == "exp" else self._tanh(args[0])
        return super().apply(op, *args)

    def _harmonic(self, op: str, x: int) -> int:
        """With x = k π + r and |r| ≤ π/2: sin x = (−1)ᵏ sin r and cos x = (−1)ᵏ cos r."""
        turns, rest = self._reduced(x, math.pi, _PI_REST)
        half = self._times(0.5, turns)
        odd = self.absolute(self.sub(half, self._nearest(half)))
        sign = self.sub(self.constant(1), self._times(4, odd))
        series = [(-1) ** (k // 2) / math.factorial(k) for k in range(self._sine_terms)]
        square = self.mul(rest, rest)
        if op == "cos":
            return self.mul(sign, self._polynomial(series[::2], square))
        return self.mul(self.mul(sign, rest), self._polynomial(series[1::2], square))

    def _exp(self, x: int) -> int:
        """2ᵏ is applied in two halves, so that the product overflows and underflows properly."""
        low, high = math.log(self._limits.smallest_subnormal) - 1, math.log(self._limits.max) + 1
        k, excess = self._exp_parts(self._within(low, x, high))
        half = self._nearest(self._times(0.5, k))
        scaled = self.mul(self.add(self.constant(1), excess), self._two_to(half))
        return self.mul(scaled, self._two_to(self.sub(k, half)))

    def _tanh(self, x: int) -> int:
        """tanh x = e / (e + 2) with e = exp(2x) − 1, which is formed without cancellation."""
        k, excess = self._exp_parts(self._times(2, self._within(-_TANH_IS_ONE, x, _TANH_IS_ONE)))
        power = self._two_to(k)
        e = self.add(self.mul(power, excess), self.sub(power, self.constant(1)))
        return self.div(e, self.add(e, self.constant(2)))

    def _exp_parts(self, x: int) -> tuple[int, int]:
        """k and exp(r) − 1, where x = k ln 2 + r."""
        k, rest = self._reduced(x, math.log(2), _LN2_REST)
        series = [1 / math.factorial(n + 1) for n in range(self._exp_terms)]
        return k, self.mul(rest, self._polynomial(series, rest))

    def _reduced(self, x: int, period: float, correction: float) -> tuple[int, int]:
        """The whole k and the r in x = k · period + r, with |r| ≤ period / 2."""
        unit = 2.0 ** (self._limits.nmant // 2 + 4 * (self._limits.bits == 64) - 1)
        high = math.floor(period * unit) / unit  # Short, so that its multiples are exact.
        k = self._nearest(self._times(1 / period, x))
        rest = self.sub(x, self._times(high, k))
        return k, self.sub(rest, self._times((period - high) + correction, k))

    def _two_to(self, k: int) -> int:
        biased = self.add(k, self.constant(self._rounder + self._limits.maxexp - 1))
        return self.apply("as_exponent", biased)

    def _within(self, low: float, x: int, high: float) -> int:
        return self.apply("min", self.constant(high), self.apply("max", self.constant(low), x))

    def _times(self, factor: float, x: int) -> int:
        return self.mul(self.constant(factor), x)

    def _nearest(self, x: int) -> int:
        return self.sub(self.add(x, self.constant(self._rounder)), self.constant(self._rounder))

    def _polynomial(self, coefficients: Sequence[float], x: int) -> int:
        """Horner's rule in x², on pairs of terms, which halves the chain of dependent steps."""
        square, total = self.mul(x, x), self.constant(0)
        for k in reversed(range(0, len(coefficients), 2)):
            slope = coefficients[k + 1] if k + 1 < len(coefficients) else 0
            pair = self.add(self.constant(coefficients[k]), self._times(slope, x))
            total = self.add(pair, self.mul(total, square))
        return total
