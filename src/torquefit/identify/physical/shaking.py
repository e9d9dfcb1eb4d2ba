"""Which logs shake a robot enough to show its gears, and up to which frequency."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from torquefit.logs.conditioning import filled, stretches
from torquefit.logs.recording import Recording

SLOW, _FASTEST = 3.0, 100.0
"""In Hz. Ordinary motion lies below the first, and the resonances of gears between the two."""
_SHAKEN, _DRIVEN = 0.2, 0.4
"""A log shakes a joint if this share of its squared acceleration is fast, and so coherent with its
torque."""
_AS_WELL = 0.8
"""A log shakes a joint about as well as the best one does from this share of that one's."""
SETTLING = 1.0
"""In s: so long do the links go on ringing from before a log began."""


def spectra_of(signals: np.ndarray, length: int, rate: float) -> tuple[np.ndarray, np.ndarray]:
    """The frequencies, and (frequencies, ..., windows) in Hann windows that overlap by half.

    Every fit needs this, and `scipy.signal` takes half a second to import.
    """
    windows = sliding_window_view(signals, length, axis=0)[:: length - length // 2]
    spectra = np.fft.rfft(
        (windows - windows.mean(axis=-1, keepdims=True)) * np.hanning(length + 1)[:-1]
    )
    return np.fft.rfftfreq(length, 1 / rate), spectra.swapaxes(0, -1)


class Shake(NamedTuple):
    """How a log shakes the robot: up to `hertz`, with these `shares` of the joints' squared
    accelerations. Both are 0 for ordinary motion.
    """

    hertz: float = 0.0
    shares: np.ndarray | float = 0.0


def shake_of(log: Recording) -> Shake:
    """From the spectra of the log's longest stretch."""
    rows = max(stretches(log.time), key=lambda part: part.stop - part.start)
    log = log.rows(slice(rows.start, min(rows.stop, rows.start + 60_000)))
    if len(log) < 200 or log.rate < 30 * SLOW or np.ptp(log.time) < 4 * SETTLING:
        return Shake()
    signals = np.diff(filled(log.time, log.q), 2, axis=0), filled(log.time, log.tau)[1:-1]
    hertz, spectra = spectra_of(np.stack(signals, axis=1), int(log.rate / 2), log.rate)
    motion, torque = spectra[:, 0], spectra[:, 1]
    seconds = np.abs(motion) ** 2
    power, shared = seconds.mean(axis=2), np.abs(np.mean(motion * torque.conj(), axis=2)) ** 2
    # The encoder's noise is white, and is all that there is near half the rate.
    gain = np.sin(np.pi * hertz / log.rate)[:, None] ** 4
    noise = gain * np.median((power / (gain + 1e-300))[hertz > 0.35 * log.rate], axis=0)
    real = power * (power > 10 * noise) * (hertz < min(log.rate / 4, _FASTEST))[:, None]
    driven = shared > _DRIVEN * power * np.mean(np.abs(torque) ** 2, axis=2)
    fast = real * (hertz > 2 * SLOW)[:, None]
    # A stop or a knock rings too, but only for a moment.
    course = np.sum(seconds * (fast > 0)[..., None], axis=0)
    lasting = np.quantile(course, 0.7, axis=1) > 0.1 * course.mean(axis=1)
    share = lasting * np.sum(fast * driven, axis=0) / (real.sum(axis=0) + 1e-300)
    if not (shaken := share > _SHAKEN).any():
        return Shake()
    below = np.cumsum(fast[:, shaken], axis=0) / fast[:, shaken].sum(axis=0)
    return Shake(float(hertz[(below < 0.99).sum(axis=0).max()]), share * shaken)


def best_shaken(logs: Sequence[Recording]) -> tuple[list[Recording], float]:
    """The logs that shake some joint about as well as any does, and their highest frequency.

    Ordinary motion may ring too. Beside a sweep, it would add more of friction's errors than of
    the gears.
    """
    shaken = [(log, shake) for log in logs if (shake := shake_of(log)).hertz >= 3 * SLOW]
    best = np.array([shake.shares for _, shake in shaken]).max(axis=0, initial=0.0)
    shaken = [(log, shake) for log, shake in shaken if np.any(shake.shares > _AS_WELL * best)]
    return [log for log, _ in shaken], max((shake.hertz for _, shake in shaken), default=0.0)
