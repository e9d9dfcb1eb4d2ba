"""A first linear model of any order, by subspace identification (N4SID)."""

import numpy as np
import scipy.linalg

from torquefit.statespace.models.core import AffineNetwork, StateSpace
from torquefit.statespace.models.series import Series

MAX_COLUMNS = 6000
FASTEST = 2.5
"""The largest |λ|·h of a first guess; RK4 is stable up to 2.8."""


class Subspace:
    """States as the combinations of past rows that best predict the coming outputs.

    Signals are averaged over `stride` steps, so that `depth` of them span slow dynamics.
    """

    def __init__(self, series: Series, stride: int, depth: int) -> None:
        self._step, self._stride = series.step, stride
        self._inputs = inputs = series.inputs.shape[1]
        records = series.records
        room = np.maximum(records.lengths - (2 * depth + 1) * stride, 0)
        places = np.linspace(0, room.sum(), min(room.sum(), MAX_COLUMNS), endpoint=False)
        owners = np.searchsorted(np.cumsum(room), places, side="right")
        firsts = records.firsts[owners] + places.astype(int) - (np.cumsum(room) - room)[owners]
        known = ~np.isnan(series.outputs).all(axis=1)
        shares = np.concatenate([[0], np.cumsum(known)])
        shares = shares[firsts + (2 * depth + 1) * stride] - shares[firsts]
        firsts = firsts[shares >= 0.8 * np.quantile(shares, 0.6)]
        times = series.clock[firsts, None] + stride * series.step * np.arange(2 * depth + 1)
        offsets = np.linspace(0, stride - 1, min(stride, 8)) * series.step
        values = np.mean([series.sample(times + offset) for offset in offsets], axis=0)

        def flat(part: np.ndarray) -> np.ndarray:
            return part.reshape(len(part), -1)

        self._past, self._next = flat(values[:, :depth]), flat(values[:, 1 : depth + 1])
        self._present = values[:, depth]
        coming = values[:, depth:-1]
        drive = np.column_stack([flat(coming[..., :inputs]), np.ones(len(values))])
        weights = regress(np.hstack([self._past, drive]), flat(coming[..., inputs:]), 1e-6)
        weights = weights[: self._past.shape[1]]
        free = self._past @ weights
        free -= drive @ regress(drive, free)
        self._to_states = weights @ np.linalg.svd(free, full_matrices=False)[2].T

    def model(self, order: int) -> StateSpace:
        """The stable continuous-time model with `order` states of unit variance."""
        states = self._past @ self._to_states[:, :order]
        spread = states.std(axis=0) + 1e-12
        following = self._next @ self._to_states[:, :order] / spread
        drive = np.column_stack([self._present[:, : self._inputs], np.ones(len(states))])
        targets = np.hstack([following, self._present[:, self._inputs :]])
        fitted = regress(np.hstack([states / spread, drive]), targets).T
        poles, modes = np.linalg.eig(fitted[:order, :order])
        # A negative real pole has no continuous-time match; its mirror image stands in.
        poles = np.where(poles.imag == 0, np.abs(poles), poles).astype(complex)
        rates = np.log(poles + 1e-9)
        rates = -np.abs(rates.real) - 1e-6 + 1j * rates.imag
        rates *= np.minimum(1, FASTEST * self._stride / np.abs(rates))
        core = (modes * rates @ np.linalg.pinv(modes)).real
        held = scipy.linalg.expm(
            np.vstack([np.hstack([core, np.eye(order)]), np.zeros((order, 2 * order))])
        )
        gains = np.linalg.lstsq(held[:order, order:], fitted[:order, order:])[0]
        return StateSpace(
            AffineNetwork(np.hstack([core, gains[:, :-1]]), gains[:, -1]),
            AffineNetwork(fitted[order:, :-1], fitted[order:, -1]),
            np.full(order, np.log(self._stride * self._step)),
            outputs=targets.shape[1] - order,
        )


def regress(features: np.ndarray, targets: np.ndarray, ridge: float = 1e-10) -> np.ndarray:
    """Least-squares weights (features, targets); `ridge` is relative to the mean column's power."""
    gram = features.T @ features
    gram += (ridge * np.trace(gram) / len(gram) + 1e-30) * np.eye(len(gram))
    return scipy.linalg.cho_solve(scipy.linalg.cho_factor(gram), features.T @ targets)
