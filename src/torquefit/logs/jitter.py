"""Jittery stamps on a steady clock, told from sampling that really is uneven.

Let D be the fourth difference along the rows, which removes smooth motion. If the samples were
taken when they are stamped, D q ≈ q̇ · D t. If they were taken evenly and only stamped late,
D q is noise that has nothing to do with D t. The slope of D q on q̇ · D t is 1 in the first case
and 0 in the second.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from torquefit.logs.clock import usual_step
from torquefit.logs.journal import Journal
from torquefit.numerics.arrays import JointRows, RowValues

_SAMPLE = 20_000  # Rows, from the middle of the log, that the slope is taken from.
_EVEN, _UNEVEN = 0.002, 0.1  # Of a step: less is rounded stamps, and more is worth a note.
_LOST = 1.4  # A step this many times the usual one may hide a lost sample.


def _slope(time: RowValues, q: JointRows, step: float) -> tuple[float, float]:
    """The slope above and its standard error, over all joints."""
    observed = np.diff(q, 4, axis=0)[3:-3]
    span = time[10:] - time[:-10]
    expected = (q[10:] - q[:-10]) * (np.diff(time, 4)[3:-3] / span)[:, None]
    # Lost samples are uneven under either reading, so they say nothing.
    steps = sliding_window_view(np.diff(time), 10).max(1)
    whole = (np.abs(span - 10 * step) < 0.7 * step) | (steps < 1.7 * step)
    good = np.isfinite(observed + expected) & (whole | (whole.mean() < 0.3))[:, None]
    observed, expected = np.where(good, observed, 0), np.where(good, expected, 0)
    slope, weight = 0.0, np.ones(q.shape[1])
    for _ in range(3):
        weight = 1 / (np.mean((observed - slope * expected) ** 2, axis=0) + 1e-24)
        information = float(np.sum(weight * expected**2))
        if not information:
            return 1.0, np.inf
        slope = float(np.sum(weight * expected * observed)) / information
    return slope, 2 / np.sqrt(information)  # Doubled: neighbouring differences are correlated.


def _ticks(time: np.ndarray, step: float) -> np.ndarray:
    """The number of each sample on the steady clock, counting the samples that were lost."""
    index = np.arange(len(time))
    drift = np.pad(time - step * index, 8, mode="edge")
    suspects = np.flatnonzero(np.diff(time) > _LOST * step) + 1
    windows = sliding_window_view(drift, 16)[suspects]
    shift = np.median(windows[:, 8:], axis=1) - np.median(windows[:, :8], axis=1)
    lost = np.zeros(len(time))
    lost[suspects] = np.clip(
        np.round(shift / step), 0, np.round(np.diff(time)[suspects - 1] / step)
    )
    return index + np.cumsum(lost)


def _roughness(time: RowValues, q: JointRows) -> float:
    """The mean logarithm, over joints, of the power in the third divided difference."""
    for order in (1, 2, 3):
        q = np.diff(q, axis=0) / (time[order:] - time[:-order])[:, None]
    return float(np.mean(np.log(np.nansum(q**2, axis=0) + 1e-30)))


def _steadied(time: RowValues, q: JointRows, gaps: np.ndarray, step: float) -> np.ndarray:
    """A straight line through the stamps of each run."""
    runs = []
    for run, values in zip(np.split(time, gaps), np.split(q, gaps), strict=True):
        lines = [run]
        if len(run) > 10:
            counts = (np.arange(len(run)), _ticks(run, step))
            lines = [run[0] + np.polyval(np.polyfit(k, run - run[0], 1), k) for k in counts]
        runs.append(min(lines, key=lambda line: _roughness(line, values)))
    return np.concatenate(runs)


def steady_clock(
    time: RowValues, q: JointRows, gaps: np.ndarray, journal: Journal, *, force: bool
) -> np.ndarray:
    """`time`, or the steady clock behind it if the (rows, n) positions show that there is one."""
    if len(time) < 50:
        return time
    middle = slice(max(0, len(time) - _SAMPLE) // 2, (len(time) + _SAMPLE) // 2)
    step = usual_step(time)
    low, high = np.percentile(np.diff(time[middle]), [5, 95])
    if high - low < _EVEN * step and not force:
        return time
    evidence = f"steps vary from {1e3 * low:.4g} to {1e3 * high:.4g} ms"
    slope, error = _slope(time[middle], q[middle], step)
    if force or slope + 3 * error < 0.5:
        steady = _steadied(time, q, gaps, step)
        better = _roughness(steady[middle], q[middle]) <= _roughness(time[middle], q[middle])
        if (force or better) and np.diff(steady).min() > 0:
            journal.repaired(
                "jitter",
                evidence + ("" if force else ", but the positions advance as if they were even"),
                f"The stamps are replaced by a steady {1 / usual_step(steady):.6g} Hz; "
                'clock = "logged" under [log] keeps them.',
            )
            return steady
    if high - low > _UNEVEN * step:
        real = slope - 3 * error > 0.5
        journal.note(
            "uneven-sampling",
            evidence + (", and the positions follow them" if real else "; that may be jitter"),
            "The stamps are used as logged."
            + ("" if real else ' If the controller samples evenly, set clock = "steady".'),
        )
    return time
