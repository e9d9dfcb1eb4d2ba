"""From stamps as logged to a clock that moves forward, without jitter. No row is dropped."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import median_filter

from torquefit.errors import InputError
from torquefit.logs.recording import Journal
from torquefit.numerics.arrays import Array, JointRows, RowValues

GAP_STEPS = 5  # A step this many times the usual one is a gap; jitter stays well below it.
_EPOCH = 1e8  # s. Beyond it, float64 stamps are too coarse to take differences of as they are.
_STRAY_STEPS = 1e4  # A first or last stamp this many steps off is garbled, not after a pause.
_COARSE_SHARE = 0.1  # With more repeated stamps than this, the clock ticks slower than the rows.
_NEARLY_ALL = 0.9  # Of the rows: what holds for this many is the logger's habit, not a fault.
_SAMPLE = 20_000  # Rows, from the middle of the log, that the slope is taken from.
_EVEN, _UNEVEN = 0.002, 0.1  # Of a step: less is rounded stamps, and more is worth a note.
_LOST = 1.4  # A step this many times the usual one may hide a lost sample.


def usual_step(time: RowValues) -> float:
    """A step that neither gaps nor stamps that arrive in bursts distort."""
    reach = min(10, max(1, len(time) // 10))
    stride = max(1, len(time) // 5000)
    return float(np.median(time[reach::stride] - time[:-reach:stride])) / reach


def origin_of(stamps: RowValues) -> float:
    """What is taken off the stamps: the first one if they count from 1970, else nothing."""
    head = stamps[:9][np.isfinite(stamps[:9])]
    middle = np.median(head) if len(head) else 0.0
    return float(head[np.abs(head - middle) < 1e3].min(initial=middle)) if middle > _EPOCH else 0.0


def row_order(stamps: RowValues, signals: np.ndarray, journal: Journal) -> np.ndarray | None:
    """The order of the rows by time, if they are out of order and not merely stamped wrongly.

    Sorting shortens the path of the (rows, k) `signals` in the first case, and lengthens it in
    the second.
    """
    backward = np.flatnonzero(stamps[1:] < stamps[:-1]) + 1
    if not len(backward) or np.isnan(stamps).any():
        return None
    order = np.argsort(stamps, kind="stable")

    def path(values: np.ndarray) -> float:
        return float(np.nansum(np.minimum(np.abs(np.diff(values, axis=0)), 1e3)))

    if len(backward) < _NEARLY_ALL * (len(stamps) - 1) and path(signals[order]) >= path(signals):
        return None
    evidence = f"the rows are out of order in time on {journal.places(backward)}"
    journal.repaired("time-backward", evidence, "They are sorted by time.")
    return order


def forward_clock(stamps: RowValues, signals: Array, journal: Journal) -> tuple[RowValues, Array]:
    """Strictly increasing times, and the rows whose values cannot be placed in time."""
    time = np.round(stamps - origin, 6) if (origin := origin_of(stamps)) else stamps
    none = np.zeros(0, int)
    if len(time) < 2:
        return time, none
    ends = max(time[1] - time[0], time[-1] - time[-2])
    if (time[1:] > time[:-1]).all() and (len(time) < 20 or ends < _STRAY_STEPS * usual_step(time)):
        return time, none
    index = np.arange(len(time))
    known = np.abs(time) < 1e15
    if known.sum() < max(2, len(time) / 2) or not np.ptp(time[known]):
        raise InputError(
            f"{journal.source}: the time column does not advance. Choose another with time = "
            '"name" under [log] in the setup file, or remove it and set rate there.'
        )
    time = times_through(index[known], time[known], len(time))
    rises = np.diff(time)
    step = usual_step(time)
    if step <= 0:
        step = float(np.median(rises[rises > 0]) * np.mean(rises > 0)) if (rises > 0).any() else 1.0
    repeated = np.append(False, rises == 0) & known
    coarse = repeated.mean() > _COARSE_SHARE
    drift = time - step * index
    stray = np.abs(drift - median_filter(drift, 9, mode="mirror")) > GAP_STEPS * step
    stray = ~known | (stray & _near(rises < 0) & ~coarse)
    stray[[0, -1]] |= np.abs(rises[[0, -1]]) > _STRAY_STEPS * step
    time = _restarts(times_through(index[~stray], time[~stray], len(time)), step, journal)
    late = np.append(False, time[1:] <= np.maximum.accumulate(time)[:-1]) & ~repeated
    bad = stray | late | repeated
    time = times_through(index[~bad], time[~bad], len(time))
    same = np.append(False, (signals[1:] == signals[:-1]).all(1)) & repeated
    # Where most stamps repeat over rows that differ, the clock is coarse and the rows are good.
    spread = coarse and same.sum() < _NEARLY_ALL * repeated.sum()
    masked = stray | late if spread else bad
    remedy = "These rows are masked."
    if repeated.any():
        evidence = f"the stamp repeats the one before on {journal.places(index[repeated])}"
        fix = "The rows are spread evenly between the stamps." if spread else remedy
        journal.repaired("time-repeated", evidence, fix)
    if (wrong := index[(stray | late) & ~repeated]).size:
        evidence = f"the stamp is missing, runs backward or is far off on {journal.places(wrong)}"
        journal.repaired("time-backward", evidence, remedy)
    return time, index[masked]


def _near(backward: np.ndarray) -> np.ndarray:
    return np.convolve(np.append(False, backward), np.ones(9))[4:-4] > 0


def times_through(index: np.ndarray, time: np.ndarray, rows: int) -> np.ndarray:
    """Times for all rows from those of some, continued at the usual pace past both ends."""
    every = np.arange(rows)
    pace = np.median(np.diff(time) / np.diff(index)) if len(index) > 1 else 1.0
    return np.interp(every, index, time) + pace * (every - np.clip(every, index[0], index[-1]))


def _restarts(time: RowValues, step: float, journal: Journal) -> np.ndarray:
    """Where the clock starts again, go on after a gap, so the two parts are never joined."""
    rises = np.diff(time, prepend=time[0])
    restarts = np.flatnonzero(rises < -GAP_STEPS * step)
    if len(restarts) > max(2, len(time) / 20):
        raise InputError(
            f"{journal.source}: time runs backward on {journal.places(restarts)}. Choose another "
            'column with time = "name" under [log] in the setup file, or remove it and set rate.'
        )
    if len(restarts):
        evidence = f"the clock starts again on {journal.places(restarts)}"
        journal.repaired("time-backward", evidence, "What follows is read as a run of its own.")
    shifts = np.zeros(len(time))
    shifts[restarts] = 1000 * step - rises[restarts]
    return time + np.cumsum(shifts)


def report_gaps(
    time: RowValues, stamps: RowValues, journal: Journal, starts: tuple[int, ...] = ()
) -> np.ndarray:
    """The rows that follow a gap. Nothing is missing before one of `starts`, the first of a run."""
    if len(time) < 3:
        return np.zeros(0, int)
    steps, step = np.diff(time), usual_step(time)
    after = np.flatnonzero(steps > GAP_STEPS * step) + 1
    # A late stamp, made up for by the next few, is jitter: no sample was lost.
    ahead = np.minimum(after + 4 * GAP_STEPS, len(time) - 1)
    after = after[time[ahead] - time[after - 1] - (ahead - after) * step > steps[after - 1] / 2]
    if len(logged := after[(stamps[after] > stamps[after - 1]) & ~np.isin(after, starts)]):
        journal.repaired(
            "gap",
            f"samples are missing before {journal.places(logged)}; the longest gap is "
            f"{steps[logged - 1].max():.3g} s, and the usual step {step:.3g} s",
            "No value is made up for a gap.",
        )
    return after


def _slope(time: RowValues, q: JointRows, step: float) -> tuple[float, float]:
    """Whether the positions follow the stamps: a slope and its standard error, over all joints.

    Let D be the fourth difference along the rows, which removes smooth motion. If the samples were
    taken when they are stamped, D q ≈ q̇ · D t. If they were taken evenly and only stamped late,
    D q is noise that has nothing to do with D t. The slope of D q on q̇ · D t is then 0, and not 1.
    """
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
