"""Splitting logs for cross-validation, so that no fold is a near copy of the others.

Neighbouring rows, and repeats of one path, are nearly the same data. A split that separates them
rewards a model for memorising. So each row stands for its *place*, the row at which that point of
the path was first passed, and it is the places that are shared out.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
from scipy.cluster.vq import vq
from scipy.fft import irfft, next_fast_len, rfft

from torquefit.logs.recording import Recording
from torquefit.numerics.arrays import Array, Float

FOLDS = 5
_REGIONS = 10
"""Enough for the spread between them to mean something."""
_SAME_PLACE = 0.03
"""Two stretches follow one path if their squared distance is below this share of their size."""
_UNEVEN = 3
"""Whole logs make the folds only if the largest fold is then at most so many of the smallest."""
_PERIOD_ROWS, _MATCH_ROWS = 200_000, 20_000
"""Longer logs are thinned to find a log's period, and to match logs with each other."""


class Split(NamedTuple):
    """The `folds` of each log's rows, whether those are `whole_logs`, and the number of places."""

    folds: list[np.ndarray]
    whole_logs: bool
    places: int


def split(
    times: Sequence[np.ndarray],
    paths: Sequence[np.ndarray],
    counted: Sequence[np.ndarray],
    *,
    fewest_logs: int = 3,
    shortest_period: float = FOLDS,
    stretch: int | None = None,
) -> Split:
    """Share out the `counted` rows evenly. Each log has (rows,) times and a (rows, n) path.

    Folds are whole logs if `fewest_logs` of like size follow different paths. Otherwise they are
    long stretches, the same in every repeat of a path.

    Args:
        shortest_period: In rows. What repeats faster is an oscillation, not a path driven again.
        stretch: If nothing repeats, deal out stretches of about so many rows in turn.
    """
    places, origins = _places(times, paths, shortest_period)
    joined = np.concatenate(places)
    distinct = int(np.count_nonzero(np.bincount(joined)))

    sizes = np.bincount(origins, [rows.sum() for rows in counted])
    filled, fold_of = (
        np.zeros(np.clip(np.count_nonzero(sizes), 1, FOLDS)),
        np.zeros(len(sizes), int),
    )
    for log in np.argsort(-sizes, kind="stable"):
        fold_of[log] = filled.argmin()
        filled[fold_of[log]] += sizes[log]
    if len(filled) >= fewest_logs and filled.max() <= _UNEVEN * filled.min():
        folds = [np.full(len(p), fold) for p, fold in zip(paths, fold_of[origins], strict=True)]
        return Split(folds, True, distinct)

    if stretch is not None and distinct == len(joined):
        lengths = [
            np.diff(np.linspace(0, len(p), max(1, round(len(p) / stretch)) + 1).astype(int))
            for p in paths
        ]
        turns = np.concatenate(lengths)
        fold_at = np.repeat(np.arange(len(turns)) % FOLDS, turns)
    else:
        passed = np.cumsum(np.bincount(joined[np.concatenate(counted)], minlength=len(joined)))
        fold_at = np.clip((passed - 1) * FOLDS // max(passed[-1], 1), 0, FOLDS - 1)
    return Split([fold_at[place] for place in places], False, distinct)


def hold_out(
    recordings: Sequence[Recording], folds: Sequence[np.ndarray], settling: float | None = None
) -> tuple[list[Recording], list[Recording], str]:
    """The logs without one of their `folds`, that fold alone, and words for what it is.

    The fold is the last but one, because logs tend to end at rest. It comes with so many seconds
    on either side for a filter and a state to settle, or by default with all rows before it.
    """
    chosen = max(max(int(fold.max()) for fold in folds) - 1, 0)
    rest, held, words = [], [], []
    for recording, fold in zip(recordings, folds, strict=True):
        inside, others = (recording.usable & each for each in (fold == chosen, fold != chosen))
        if others.any():
            rest.append(replace(recording, usable=others))
        if len(rows := np.flatnonzero(inside)) > 1:
            margin = int((settling or 0) * recording.rate)
            first = 0 if settling is None else max(0, rows[0] - margin)
            held.append(replace(recording, usable=inside).rows(slice(first, rows[-1] + 1 + margin)))
            own = np.flatnonzero(fold == chosen)
            ends = [*own[np.flatnonzero(np.diff(own) > 1)], own[-1]]
            start, stop = recording.time[[own[0], ends[0]]] - recording.time[0]
            name, repeats = PurePath(recording.source).name, " and its repeats" * (len(ends) > 1)
            words.append(
                f"{start:.1f} s to {stop:.1f} s of {name}{repeats}" if others.any() else name
            )
    return rest, held, " and ".join(dict.fromkeys(words))


def dealt(points: Float[Array, "rows n"]) -> np.ndarray:
    """(rows,) folds for rows without an order in time, each from all over. Repeats share one."""
    return np.unique(points, axis=0, return_inverse=True)[1].ravel() % FOLDS


def regions(points: Float[Array, "rows n"], labels: np.ndarray) -> np.ndarray:
    """(rows,) folds that are regions of space, so that each tests a step beyond the others.

    Rows with one label share an unknown that only they tell, so they are spread over all folds.
    """
    scaled = points / (points.std(axis=0) + 1e-9)
    means = scaled[spread_out(scaled, _REGIONS)[0]]
    for _ in range(_REGIONS):
        fold = vq(scaled, means)[0]
        means = np.array([scaled[fold == each].mean(axis=0) for each in np.unique(fold)])
    for label in filter(None, np.unique(labels)):
        rows = np.flatnonzero(labels == label)
        fold[rows] = np.arange(len(rows)) * _REGIONS // len(rows)
    return np.unique(fold, return_inverse=True)[1]


def spread_out(points: Float[Array, "rows n"], count: int) -> tuple[list[int], float]:
    """`count` rows, each the farthest from those before it, and the last of those distances."""
    chosen, gap = [0], np.full(len(points), np.inf)
    for _ in range(count - 1):
        gap = np.minimum(gap, np.linalg.norm(points - points[chosen[-1]], axis=1))
        chosen.append(int(gap.argmax()))
    return chosen, float(gap.max())


def evenly(indices: np.ndarray, count: int) -> np.ndarray:
    """At most `count` of `indices`, evenly spaced."""
    return indices[np.linspace(0, len(indices) - 1, min(count, len(indices))).round().astype(int)]


def _places(
    times: Sequence[np.ndarray], paths: Sequence[np.ndarray], shortest_period: float
) -> tuple[list[np.ndarray], np.ndarray]:
    """Each row's place among the rows of all logs, and for each log the one whose path it has."""
    firsts = np.cumsum([0, *map(len, paths)])
    places = [
        first + np.arange(len(path)) % _period(path, shortest_period)
        for first, path in zip(firsts, paths, strict=False)
    ]
    origins, earlier = np.arange(len(paths)), list[int]()
    times = [time - time[0] for time in times]
    step = sum(time[-1] for time in times) / min(firsts[-1], _MATCH_ROWS)
    if len(paths) < 2 or not step:
        return places, origins
    thinned = [
        _filled(path)[np.searchsorted(time, np.arange(0, time[-1], step)).clip(max=len(time) - 1)]
        for time, path in zip(times, paths, strict=True)
    ]
    for log in sorted(range(len(paths)), key=lambda log: -len(thinned[log])):
        for other in earlier:
            if (lag := _lag(thinned[other], thinned[log])) is not None:
                there = times[log] + lag * step
                inside = (there >= 0) & (there <= times[other][-1])
                renamed = np.arange(firsts[log], firsts[log + 1])
                rows = np.searchsorted(times[other], there[inside])
                renamed[places[log][inside] - firsts[log]] = places[other][rows]
                places[log], origins[log] = renamed[places[log] - firsts[log]], other
                break
        else:
            earlier.append(log)
    return places, origins


def _filled(path: Float[Array, "rows n"]) -> Float[Array, "rows n"]:
    """With each column's mean where a value is missing."""
    known = ~np.isnan(path)
    return np.where(known, path, np.nansum(path, axis=0) / np.maximum(known.sum(axis=0), 1))


def _overlaps(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each lag of `second` behind `first`: the lag, the mismatch and the size of the overlap.

    The size is Σ |a − ā|² + Σ |b − b̄|² over the rows that overlap, and the mismatch Σ |a − b|²
    over that size: 0 for a repeat, and about 1 or more for unrelated paths.
    """
    centre = first.mean(axis=0)
    first, second = first - centre, second - centre
    lags = np.arange(1 - len(second), len(first))
    start, stop = lags.clip(min=0), (lags + len(second)).clip(max=len(first))
    length = next_fast_len(len(lags), real=True)
    spectra = rfft(first, length, axis=0) * rfft(second, length, axis=0).conj()
    distance, size = -2 * irfft(spectra.sum(axis=1), length)[lags], np.zeros(len(lags))
    for path, shift in ((first, 0 * lags), (second, lags)):
        sums = np.cumsum(np.column_stack([path, np.square(path).sum(axis=1)]), axis=0)
        sums = np.vstack([np.zeros(sums.shape[1]), sums])
        within = sums[stop - shift] - sums[start - shift]
        distance += within[:, -1]
        size += within[:, -1] - np.square(within[:, :-1]).sum(axis=1) / (stop - start)
    return lags, distance / np.maximum(size, 1e-9 * size.max() + 1e-300), size


def _lag(first: np.ndarray, second: np.ndarray) -> int | None:
    """The row of `first` at which `second` begins, if they share most of either's motion."""
    if len(second) < 2 * FOLDS:
        return None
    lags, mismatch, size = _overlaps(first, second)
    least = min(len(path) * path.var(axis=0).sum() for path in (first, second))
    mismatch[(size < least) | (least == 0)] = np.inf
    return int(lags[mismatch.argmin()]) if mismatch.min() < _SAME_PLACE else None


def _period(path: np.ndarray, shortest: float) -> int:
    """The number of rows after which the motion repeats, or the log's length if it never does."""
    stride = 1 + len(path) // _PERIOD_ROWS
    thinned = _filled(path[::stride])
    # A repeat must overlap the log by two fifths of it, and first have been far from its start.
    mismatch = _overlaps(thinned, thinned)[1][len(thinned) - 1 :][: int(0.6 * len(thinned))]
    close = np.flatnonzero((np.maximum.accumulate(mismatch) > 0.5) & (mismatch < _SAME_PLACE))
    if not len(close):
        return len(path)
    first = close[close < 1.5 * close[0]]
    period = stride * int(first[mismatch[first].argmin()])
    return period if period >= shortest else len(path)
