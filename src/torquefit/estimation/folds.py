"""Splitting logs for cross-validation, so that no fold is a near copy of the others.

Neighbouring rows, and repeats of one path, are nearly the same data. A split that separates them
rewards a model for memorising.
"""

from collections.abc import Sequence

import numpy as np

FOLDS = 5
_SAME_PLACE = 0.03
"""Two stretches follow one path if their squared distance is below this share of their size."""


def folds_of(positions: Sequence[np.ndarray], uses: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The fold of each row, for each log's (rows, n) positions and (rows,) usable rows.

    Folds are whole logs where there are three or more of like length. Otherwise they are long
    stretches, and in a log that repeats one path, the same part of every repeat.
    """
    sizes = np.array([use.sum() for use in uses])
    count = min(FOLDS, int((sizes > 0).sum()))
    filled, fold_of = np.zeros(count), np.zeros(len(uses), int)
    for log in np.argsort(-sizes, kind="stable"):
        fold_of[log] = filled.argmin()
        filled[fold_of[log]] += sizes[log]
    if count >= 3 and filled.max() <= 3 * filled.min():
        return [np.full(len(use), fold) for use, fold in zip(uses, fold_of, strict=True)]

    # Each row stands for its place in the first repeat; those places are then shared out evenly.
    places = [np.arange(len(q)) % _period(q) for q in positions]
    counts = [
        np.bincount(place[use], minlength=len(place))
        for place, use in zip(places, uses, strict=True)
    ]
    before = np.cumsum(sizes) - sizes
    return [
        np.clip((start + np.cumsum(count) - 1) * FOLDS // sizes.sum(), 0, FOLDS - 1)[place]
        for place, count, start in zip(places, counts, before, strict=True)
    ]


def _period(q: np.ndarray) -> int:
    """The number of rows after which the motion repeats, or the log's length if it never does."""
    stride = 1 + len(q) // 200_000
    path = np.nan_to_num(q[::stride] - np.nanmean(q[::stride], axis=0))
    rows, energy = len(path), np.square(path).sum(axis=1)
    spectrum = np.square(np.abs(np.fft.rfft(path, 2 * rows, axis=0))).sum(axis=1)
    lags = np.arange(int(0.6 * rows))
    total = np.append(0, np.cumsum(energy))
    size = total[rows - lags] + total[rows] - total[lags]
    # |q(t + lag) − q(t)|² relative to the size of both: 0 for a repeat, about 1 if unrelated.
    mismatch = 1 - 2 * np.fft.irfft(spectrum)[lags] / np.maximum(size, 1e-300)
    departed = np.maximum.accumulate(mismatch) > 0.5
    close = np.flatnonzero(departed & (mismatch < _SAME_PLACE))
    if not len(close):
        return len(q)
    first = close[close < 1.5 * close[0]]
    return stride * int(first[mismatch[first].argmin()])
