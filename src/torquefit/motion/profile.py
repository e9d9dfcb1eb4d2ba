"""Progress from 0 to 1, rest to rest, with four continuous derivatives."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from scipy.interpolate import PPoly

from torquefit.numerics.splines import Differentiable, derivative

Jet = Sequence[np.ndarray]
"""A value and its first four derivatives."""


@dataclass(frozen=True)
class Profile:
    """A unit step smoothed by five moving averages, whose widths add up to 1.

    With widths T₁ > T₂ > … the peak speed is 1/T₁, the acceleration 1/(T₁T₂) and the jerk
    1/(T₁T₂T₃), each held flat, as the fastest move holds them. T₄ = T₃/2 and T₅ = T₄/2 round off
    the jerk and the snap.

    Attributes:
        cruise: T₁ over the length of a speed ramp, T₂ + … + T₅.
        rounding: T₃ / T₂.
    """

    cruise: float
    rounding: float

    @property
    def ramp(self) -> float:
        """The length of one speed ramp."""
        return 1 / (1 + self.cruise)

    @property
    def widths(self) -> np.ndarray:
        """T₂ to T₅."""
        widths = np.array([1, self.rounding, self.rounding / 2, self.rounding / 4])
        return widths * self.ramp / widths.sum()

    def __call__(self, time: np.ndarray) -> Jet:
        """The jet at `time`, (k,) between 0 and 1. The second half mirrors the first."""
        late, width = time > 0.5, 1 - self.ramp
        half = np.where(late, 1 - time, time)
        jet = [
            (a - b) / width for a, b in zip(self._rise(half), self._rise(half - width), strict=True)
        ]
        jet = [np.where(late & (order % 2 == 0), -value, value) for order, value in enumerate(jet)]
        return [jet[0] + late, *jet[1:]]

    def samples(self, count: int) -> np.ndarray:
        """About 2 · `count` times between 0 and 1 that resolve the ramps and the cruise."""
        ramp = np.concatenate([np.linspace(0, self.ramp, min(count // 2, 1000)), self._distance.x])
        times = np.concatenate([ramp, 1 - ramp, np.linspace(0, 1, count)])
        return np.unique(np.clip(times, 0, 1).round(12))

    def _rise(self, time: np.ndarray) -> Jet:
        """The jet of a motion that reaches unit speed over one ramp and keeps it."""
        inside, ramping = np.clip(time, 0, self.ramp), (time > 0) & (time < self.ramp)
        distance = self._distance(inside) + np.maximum(time - self.ramp, 0)
        higher = [self._distance(inside, order) * ramping for order in (2, 3, 4)]
        return [distance, self._distance(inside, 1), *higher]

    @cached_property
    def _distance(self) -> PPoly:
        """Over one ramp. The fifth derivative steps by ±1/ΠT at each sum of widths."""
        subsets = np.array(list(product((0, 1), repeat=4)))
        subsets = subsets[np.argsort(subsets @ self.widths)]
        levels = np.cumsum((-1.0) ** subsets.sum(axis=1))[:-1] / self.widths.prod()
        return PPoly(levels[None], subsets @ self.widths).antiderivative(5)


def compose(outer: Differentiable, inner: Jet) -> Jet:
    """The jet of f(u(t)) from the spline `outer` = f and the jet of u (Faà di Bruno's formula)."""
    f0, f1, f2, f3, f4 = (derivative(outer, inner[0], order) for order in range(5))
    u1, u2, u3, u4 = (u.reshape(-1, *[1] * (f0.ndim - 1)) for u in inner[1:])
    square = u1 * u1
    return [
        f0,
        f1 * u1,
        f2 * square + f1 * u2,
        f3 * square * u1 + 3 * f2 * u1 * u2 + f1 * u3,
        f4 * square * square + 6 * f3 * square * u2 + f2 * (3 * u2 * u2 + 4 * u1 * u3) + f1 * u4,
    ]
