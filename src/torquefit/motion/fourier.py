"""Fourier motions that start and end at rest, thesis (6.1) and (6.2c)."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import null_space

from torquefit.logs.motion import Motion
from torquefit.motion.trajectory import Trajectory

ORDERS = 5
"""The position and its four derivatives."""
MIN_HARMONICS = 3


@dataclass(frozen=True)
class RestBasis:
    """The Fourier series of one joint that are at rest up to the fourth derivative at 0 and T.

        q(t) − q(0) = Σᵥ (Aᵥ sin(ω v t) − Bᵥ (cos(ω v t) − 1)) / (ω v),   ω = 2π / period

    Rest is four linear conditions on A and B. The basis is an orthonormal one of their null
    space, so any coefficients meet them, and normal coefficients are random A and B projected.
    """

    period: float
    harmonics: int

    @property
    def size(self) -> int:
        """The number of free coefficients of one joint."""
        return 2 * self.harmonics - (ORDERS - 1)

    def at(self, times: np.ndarray) -> np.ndarray:
        """The basis functions and their four derivatives, (5, times, size)."""
        values = self._waves(times) @ self._free
        values[0] -= self._waves(np.zeros(1))[0] @ self._free
        return values

    def _waves(self, times: np.ndarray) -> np.ndarray:
        frequency = 2 * np.pi / self.period * np.arange(1, self.harmonics + 1)
        phasor = np.exp(1j * times[:, None] * frequency)
        waves = np.stack([phasor * (1j * frequency) ** (order - 1) for order in range(ORDERS)])
        return np.concatenate([waves.real, waves.imag], axis=-1)

    @cached_property
    def _free(self) -> np.ndarray:
        # From a fixed period: rounding would pick another basis for a slowed copy.
        conditions = replace(self, period=1.0)._waves(np.zeros(1))[1:, 0]
        return null_space(conditions / np.linalg.norm(conditions, axis=1, keepdims=True))


@dataclass(frozen=True)
class FourierMotion:
    """One period from `start`, (n,), back to it. `coefficients` is (basis.size, n)."""

    joints: tuple[str, ...]
    basis: RestBasis
    start: np.ndarray
    coefficients: np.ndarray

    def scaled(self, factor: float | np.ndarray) -> "FourierMotion":
        """The motion with its excursions from `start` multiplied by a number or by (n,)."""
        return replace(self, coefficients=self.coefficients * factor)

    def slowed(self, factor: float) -> "FourierMotion":
        """The same path in `factor` times the time."""
        basis = replace(self.basis, period=self.basis.period * factor)
        return replace(self, basis=basis, coefficients=self.coefficients / factor)

    def at(self, times: np.ndarray) -> Motion:
        """The motion at `times`, (rows,) in s. It repeats with the period."""
        chunks = np.array_split(times, 1 + len(times) // 4096)
        jets = np.concatenate([self.basis.at(t) @ self.coefficients for t in chunks], axis=1)
        # Exact zeros in place of rounding, as controllers refuse a last point that still moves.
        turns = times / self.basis.period
        jets[:, np.abs(turns - np.round(turns)) < 1e-12] = 0.0
        jets[0] += self.start
        return Motion(*jets)


def sampled(periods: list[FourierMotion], rate: float) -> Trajectory:
    """Equally long periods one after the other, at `rate` Hz, with a row at each end.

    If the duration is no whole number of steps, the last row is the first one after the end.
    """
    period = periods[0].basis.period
    duration = period * len(periods)
    time = np.arange(int(np.ceil(duration * rate - 1e-6)) + 1) / rate
    pieces = np.split(
        np.minimum(time, duration), time.searchsorted(period * np.arange(1, len(periods)))
    )
    motions = [motion.at(times)[:ORDERS] for motion, times in zip(periods, pieces, strict=True)]
    return Trajectory(time, periods[0].joints, Motion(*np.concatenate(motions, axis=1)))
