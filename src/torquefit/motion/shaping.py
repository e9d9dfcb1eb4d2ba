"""Input shaping: a move as the sum of delayed copies of itself, whose vibrations cancel."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

_TAPS = 41
_LEAST_SPREAD = 0.04
"""Of a frequency. A position loop is never quite stiff, so none is known better than this."""
_NEGLIGIBLE = 0.03
"""Of the strongest mode's vibration: a slow mode that is weaker is not worth its period."""


class Modes(NamedTuple):
    """How a move can ring, (m,) each.

    Attributes:
        frequency: In rad/s, with its standard `error`.
        damping: As a share of the critical one.
        size: Of the vibration, in any common unit.
    """

    frequency: np.ndarray
    error: np.ndarray
    damping: np.ndarray
    size: np.ndarray


ModesAlong = Callable[[np.ndarray, np.ndarray], Modes]
"""From postures along a move and its directions there, (rows, n) each, to its modes."""


class Shaper(NamedTuple):
    """The copies' `delays` in s, rising, and their `weights`, which add up to 1."""

    delays: np.ndarray
    weights: np.ndarray


UNSHAPED = Shaper(np.zeros(1), np.ones(1))


def shaper_for(modes: Modes) -> Shaper:
    """The shaper of one period of the slowest mode that leaves the least vibration.

    A mode with the pole p keeps the share |Σ wᵢ exp(p (T − dᵢ))|. Its square is summed over the
    modes, by their size, and over two errors to each side of their frequencies. Weights that are
    not negative keep every limit on a rate. For one well-known mode, this is the ZVD shaper.
    """
    if not modes.size.any():
        return UNSHAPED
    strong = modes.size > _NEGLIGIBLE * modes.size.max()
    period = 2 * np.pi / modes.frequency[strong].min()
    spread = np.maximum(modes.error, _LEAST_SPREAD * modes.frequency)
    frequencies = modes.frequency + np.linspace(-2, 2, 7)[:, None] * spread
    poles = np.abs(frequencies) * (1j * np.sqrt(1 - modes.damping**2) - modes.damping)
    delays = np.linspace(0, period, _TAPS)
    left = np.exp(poles[..., None] * (period - delays)) * (modes.size / modes.size.max())[:, None]
    system = np.vstack([*left.real, *left.imag, np.ones(_TAPS)])
    weights = nnls(system, np.eye(len(system))[-1], maxiter=100 * _TAPS)[0]
    delays, weights = delays[weights > 0], weights[weights > 0]
    return Shaper(delays - delays[0], weights / weights.sum())
