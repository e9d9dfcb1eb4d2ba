"""The moves between two stops as one curve of the joints, with its corners blended."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
from scipy.interpolate import BPoly, BSpline

from torquefit.motion.chain import Chain
from torquefit.numerics.splines import Differentiable, derivative

Jet = Sequence[np.ndarray]
"""A value and its first four derivatives."""

_MOST_BLENDED = 0.45  # Of a move, at each of its ends.


@dataclass(frozen=True)
class Stroke:
    """q(u) = Σ curveᵢ(paceᵢ(u)), less the corners, for u from 0 to 1.

    Each pace goes from 0 to 1. In a blend, one move comes to its end while the next one begins,
    so q keeps four derivatives, and stays on each curve outside the blends.
    """

    curves: tuple[BSpline, ...]
    paces: tuple[BPoly, ...]

    @classmethod
    def of(cls, chain: Chain, curves: Sequence[BSpline], blends: Sequence[float]) -> Self:
        """`blends` has the length of the tool's way, in m, that each corner takes of both moves."""
        s, ends = np.linspace(0, 1, 513), np.zeros((len(curves), 2))
        for index, curve in enumerate(curves if blends else ()):
            steps = np.diff(chain.kinematics(curve(s)).position, axis=0)
            way = np.append(0, np.cumsum(np.linalg.norm(steps, axis=1) + 1e-12))
            before, after = [0, *blends, 0][index : index + 2]
            ends[index] = np.interp(before, way, s), 1 - np.interp(way[-1] - after, way, s)
        ends = np.minimum(ends, _MOST_BLENDED)
        rates = np.cumprod([1, *(ends[1:, 0] / ends[:-1, 1])])
        widths = np.column_stack([2 * ends[:, 0], 1 - ends.sum(axis=1), 2 * ends[:, 1]])
        widths /= rates[:, None]
        total = widths[:, :2].sum()
        starts, paces = np.append(0, np.cumsum(widths[:, :2].sum(axis=1))), []
        for start, width, (first, last), rate in zip(starts, widths, ends, rates, strict=False):
            places = (start + np.append(0, np.cumsum(width))) / total
            jets = [(0, 0), (first, rate * total), (1 - last, rate * total), (1, 0)]
            kept = slice(int(not first), 4 - (not last))
            paces.append(BPoly.from_derivatives(places[kept], [[*x, 0, 0, 0] for x in jets[kept]]))
        return cls(tuple(curves), tuple(paces))

    def samples(self) -> np.ndarray:
        """Values of u that resolve every curve and every blend."""
        parts = [
            np.linspace(
                *piece, int(np.clip(8 * len(curve.t), 1024 // len(self.curves) + 64, 2**15))
            )
            for curve, pace in zip(self.curves, self.paces, strict=True)
            for piece in pairwise(pace.x)
        ]
        return np.unique(np.concatenate(parts).clip(0, 1).round(13))

    def moves(self, u: np.ndarray) -> np.ndarray:
        """The index of the move that each `u` belongs to. A blend is parted in its middle."""
        return np.searchsorted([(pace.x[0] + pace.x[1]) / 2 for pace in self.paces[1:]], u)

    def jet(self, u: Jet) -> Jet:
        """The jet of q, (k, n) each, from that of u, which must not fall from row to row."""
        total = np.zeros((5, len(u[0]), self.curves[0].c.shape[1]))
        total[0] = self.curves[0](0.0)
        for index, (curve, pace) in enumerate(zip(self.curves, self.paces, strict=True)):
            first = u[0].searchsorted(pace.x[0]) if index else 0
            last = u[0].searchsorted(pace.x[-1]) if index + 1 < len(self.curves) else len(u[0])
            own = [each[first:last] for each in u]
            total[:, first:last] += compose(curve, compose(pace, own) if self.paces[1:] else own)
            total[0, first:last] -= curve(0.0)
            total[0, last:] += curve(1.0) - curve(0.0)
        return list(total)

    def at(self, u: np.ndarray) -> Jet:
        """q and its derivatives in u."""
        return self.jet([u, np.ones_like(u), *np.zeros((3, len(u)))])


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
