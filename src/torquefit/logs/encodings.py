"""Negative numbers as drives send them: wrapped around, or as a magnitude beside a sign bit."""

from collections.abc import Iterator

import numpy as np

from torquefit.logs.repairs import resolution
from torquefit.numerics.arrays import JointRows

_BITS = {"wrap": (8, 12, 16, 24, 32), "sign_bit": (7, 10, 11, 15, 31)}  # Those of drives in use.
_JUMP = 0.6  # Of the level: a step this large is a change of sign, which decoding must remove.
_SMOOTH = 0.35  # Of the level: no step is this large once the values are decoded.
_NEAR_ZERO = 0.05  # Of the level: a signal that changes sign comes this close to zero.
_FEWEST = 10  # Negative values. Fewer are spikes.


def decoded(values: np.ndarray, how: str, level: float) -> np.ndarray:
    """Signed values. With "wrap", −x was logged as level − x; with "sign_bit", as level + x."""
    if how == "wrap":
        return np.where(values >= level / 2, values - level, values)
    return np.where(values >= level, level - values, values)


def _levels(values: np.ndarray, how: str) -> Iterator[float]:
    """Powers of two in the log's own counts, or in counts that were scaled before logging."""
    levels = np.unique(values[np.isfinite(values)])
    gaps = np.diff(levels)
    tick = resolution(levels)
    if tick:  # Many gaps together give the count's size in spite of rounding.
        close = gaps[gaps < 8 * tick]
        tick = float(close.sum() / np.round(close / tick).sum())
    exact = [10.0**-digits for digits in range(5) if tick > 0.99 * 10.0**-digits]
    for size in (*exact, tick):
        yield from (float(f"{size * 2**bits:.10g}") for bits in _BITS[how] if size)


def find_encoding(values: JointRows) -> tuple[str, float, np.ndarray] | None:
    """How the negative `values` were logged, if not as such: a key, its level, and the joints."""
    sample = values[: 2**18]
    sample = sample[np.isfinite(sample).all(1)]
    if len(sample) < 20 or sample.min() < 0:
        return None
    top, largest_step = sample.max(), np.abs(np.diff(sample, axis=0)).max()
    best = None
    for how in _BITS:
        for level in _levels(sample, how):
            if not (level / 2 <= top < level if how == "wrap" else level <= top < 2 * level):
                continue
            signed = decoded(sample, how, level)
            steps = np.abs(np.diff(signed, axis=0))
            crosses = largest_step > _JUMP * level and np.abs(signed).min() < _NEAR_ZERO * level
            # A joint that only ever pulls one way has no jump, but 65,000 mA speaks for itself.
            rim = how == "wrap" and level in (2**16, 2**32)
            rim = rim and np.abs(signed).max() < _SMOOTH * level and not np.any(sample % 1)
            often = np.sum(signed != sample) >= _FEWEST
            if (crosses or rim) and often and steps.max() < _SMOOTH * level:
                found = (float(steps.sum()), how, level, (signed != sample).any(0))
                best = min(best or found, found, key=lambda each: each[0])
    return best[1:] if best else None
