"""Rows from values that each come with a time stamp of their own."""

from collections import deque
from collections.abc import Iterable, Mapping

import numpy as np

_HOLD = 0.25
"""In s. A stamp tells when a value last changed, so one that is this old has stayed as it was."""


class Aligner:
    """Gives a row at each stamp of the signal `lead`, with the others interpolated to it.

    The positions lead, as they are differentiated, which would amplify an interpolation's error.
    """

    def __init__(self, keys: Iterable[str], lead: str) -> None:
        self._seen: dict[str, deque[tuple[float, np.ndarray]]] = {key: deque() for key in keys}
        self._lead, self._done = lead, -np.inf

    def add(
        self, stamps: Mapping[str, float], values: Mapping[str, np.ndarray]
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Take one reading. Returns the times that it completes, and each signal's rows at them."""
        for key, seen in self._seen.items():
            if seen and stamps[key] < seen[-1][0]:  # The server's clock has started again.
                seen.clear()
                self._done = -np.inf
            if not seen or stamps[key] > seen[-1][0]:
                seen.append((stamps[key], values[key].ravel()))
        newest = max(stamps.values())
        known = max(min(stamps.values()), newest - _HOLD)
        first = max(seen[0][0] for seen in self._seen.values())
        times = [t for t, _ in self._seen[self._lead] if t > self._done and first <= t <= known]
        rows = {key: np.array([self._at(key, t) for t in times]) for key in self._seen}
        self._done = max([self._done, *times])
        for seen in self._seen.values():
            while len(seen) > 1 and seen[1][0] <= known:
                seen.popleft()
        return np.array(times), rows

    def _at(self, key: str, time: float) -> np.ndarray:
        earlier, value = next(pair for pair in reversed(self._seen[key]) if pair[0] <= time)
        later, coming = next((pair for pair in self._seen[key] if pair[0] > time), (np.inf, value))
        if later - earlier > _HOLD or coming.shape != value.shape:
            return value
        return value + (coming - value) * (time - earlier) / (later - earlier)
