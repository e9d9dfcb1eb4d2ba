"""From logged positions to smooth motion with derivatives, without delay."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.polynomial.polynomial import polyfit
from scipy import ndimage
from scipy.interpolate import BSpline, make_interp_spline
from scipy.linalg import lapack

from torquefit.errors import InputError
from torquefit.logs.motion import Motion
from torquefit.logs.recording import DERIVATIVES, Recording
from torquefit.mechanics.driven_links import DrivenLinks
from torquefit.numerics.arrays import Array, Float, JointRows, RowMask, RowValues
from torquefit.numerics.splines import derivative
from torquefit.numerics.stored import stored

MIN_ROWS = 8  # A quintic spline needs six, and the cubic that continues its ends two more.
_FEWEST_POSITIONS = 3  # A parabola's, for an acceleration.
_SHORTEST_HOLE = 3  # So many empty cells in a row count as missing rows; a line bridges fewer.
_FREQUENT = 0.02  # Of the rows. The kinks of so many lines would pass the filter.
_ORDER = 4  # Of the Butterworth filter.
_HIGHEST_CUTOFF = 0.45  # Of the sampling rate. Nearer to half of it, the filter only rings.
_GAP_STEPS, _GAP_SECONDS = 10, 0.1  # A spline bridges a shorter gap well.
_LONG_ROWS = 500_000
_WINDOW, _OVERLAP = 100_000, 64
PLAIN = ("q", "qd", "qdd")

Cutoff = float | tuple[float | None, ...] | None


@stored("conditioning")
@dataclass(frozen=True)
class Conditioning:
    """How a model gets its inputs from a log. `fit` chooses it, and the model file keeps it.

    Attributes:
        cutoff: Of the zero-phase low-pass on the positions, in Hz: one for all joints, or one
            for each. None stands for no filter.
        logged: Take the derivatives from a log that has both velocity and acceleration.
        gears: For logs of motor encoders, the links behind them. The acceleration is then the one
            at which a rigid robot would take the same torque.
    """

    cutoff: Cutoff = None
    logged: bool = True
    gears: DrivenLinks | None = None


def condition(
    recording: Recording,
    conditioning: Conditioning,
    inputs: Collection[str] = PLAIN,
    rows: slice | np.ndarray = slice(None),
) -> Motion:
    """The fields `inputs` of the motion at the recording's `rows`. No torque is read."""
    time, channels = recording.time, recording.channels
    at = time[rows]
    orders = [order for order, name in enumerate(DERIVATIVES) if name in inputs]
    given = logged_order(recording) if conditioning.logged else 0
    fields = {}
    if given:
        for order in orders:
            if order <= given:
                fields[DERIVATIVES[order]] = filled(time, channels[DERIVATIVES[order]])[rows]
        orders = [order for order in orders if order > given]
    if orders:
        source = channels[DERIVATIVES[given]]
        if np.isfinite(source).sum(axis=0).min() < _FEWEST_POSITIONS:
            raise InputError(
                f"{recording.source}: fewer than {_FEWEST_POSITIONS} rows with a position, too few "
                "to estimate derivatives. Record for longer, or add qd_ and qdd_ columns."
            )
        lacking = [order - given for order in orders]
        estimates = derivatives(time, source, conditioning.cutoff, lacking, at)
        fields |= {DERIVATIVES[o]: value for o, value in zip(orders, estimates, strict=True)}
    if conditioning.gears and "qdd" in inputs and not (given or "link_q" in channels):
        fields["qdd"] = _behind_gears(recording, conditioning.gears, conditioning.cutoff, at)
    for name in ("temperature", "ref"):
        if name in inputs and name in channels:
            fields[name] = filled(time, channels[name])[rows]
    return Motion(**fields)


def _behind_gears(
    recording: Recording, gears: DrivenLinks, cutoff: Cutoff, at: np.ndarray
) -> JointRows:
    """The links are simulated through each stretch, in steps that resolve all that is logged."""
    time, step = (
        recording.time,
        1 / (10 * (cutoff if isinstance(cutoff, float) else recording.rate / 2)),
    )
    (found,) = derivatives(time, recording.q, cutoff, [2], at)
    for part in (each for each in stretches(time) if each.stop - each.start >= MIN_ROWS):
        grid = np.arange(time[part][0], time[part][-1] + step, step)
        jets = np.stack(derivatives(time[part], recording.q[part], cutoff, range(3), grid), axis=1)
        inside = (at >= time[part][0]) & (at <= time[part][-1])
        found[inside] = make_interp_spline(
            grid, gears.rigid_acceleration(jets, step), min(3, len(grid) - 1)
        )(at[inside])
    return found


def logged_order(recording: Recording) -> int:
    """The highest derivative up to which all are logged for all joints; 0 short of the second."""
    order = 0
    for name in DERIVATIVES[1:]:
        if name not in recording.channels or np.isnan(recording.channels[name]).all(axis=0).any():
            break
        order += 1
    return order if order >= 2 else 0


def unplaced_rows(recording: Recording) -> RowMask:
    """The rows in a hole in some joint's position that is too long to bridge, or at an end."""
    unplaced = np.zeros(len(recording), bool)
    for holes in np.isnan(recording.q).T:
        if holes.any() and (known := _without_long(holes)).sum() >= MIN_ROWS:
            unplaced |= ~_spanned(recording.time[known], recording.time)
    return unplaced


def _without_long(holes: RowMask) -> RowMask:
    return ~ndimage.binary_opening(holes, np.ones(_SHORTEST_HOLE))


def _spanned(known: Float[Array, " m"], at: RowValues) -> RowMask:
    """Which of the times `at` lie in a stretch of the `known` ones."""
    inside = np.zeros(len(at), bool)
    for part in stretches(known):
        inside[at.searchsorted(known[part][0]) : at.searchsorted(known[part][-1], "right")] = True
    return inside


def steps(time: RowValues) -> np.ndarray:
    """The time since the previous row, (rows,); 0 for the first."""
    return np.diff(time, prepend=time[:1])


def filled(time: RowValues, values: JointRows) -> JointRows:
    """`values`, (rows, n), with NaN cells interpolated. An empty column stays empty."""
    missing = np.isnan(values)
    if not missing.any():
        return values
    values = values.copy()
    for column, gaps in zip(values.T, missing.T, strict=True):
        if not gaps.all():
            column[gaps] = np.interp(time[gaps], time[~gaps], column[~gaps])
    return values


def stretches(time: RowValues) -> list[slice]:
    """The parts of a log between its gaps. Nothing is filtered across a gap."""
    dt = np.diff(time)
    breaks = np.flatnonzero(dt > max(_GAP_STEPS * np.median(dt), _GAP_SECONDS)) + 1
    edges = [0, *breaks.tolist(), len(time)]
    return [slice(start, stop) for start, stop in pairwise(edges)]


def derivatives(
    time: RowValues,
    values: np.ndarray,
    cutoff: Cutoff,
    orders: Collection[int],
    at: np.ndarray | None = None,
) -> list[np.ndarray]:
    """Derivatives of the `orders` (0 to 4) of low-passed `values`, (rows, n), at sorted times.

    A long run of NaN is a gap in its column: a line across it would put kinks at its ends, which
    the filter spreads into the good rows. Inside it the values are that line, at rest.
    """
    at = time if at is None else at
    holes = np.isnan(values)
    if holes.any():  # Frequent empty rows, as of a second publisher, are no samples at all.
        empty = holes.all(axis=1)
        empty &= _without_long(empty)
        if empty.mean() > _FREQUENT and np.sum(~empty) >= MIN_ROWS:
            time, values, holes = time[~empty], values[~empty], holes[~empty]
    values = filled(time, values)
    results = _by_stretch(time, values, cutoff, orders, at)
    for column in np.flatnonzero(holes.any(axis=0)):
        known = _without_long(holes[:, column])
        if known.all() or known.sum() < MIN_ROWS:
            continue
        times = time[known]
        inside = _spanned(times, at)
        own = cutoff[column] if isinstance(cutoff, tuple) else cutoff
        again = _by_stretch(times, values[known, column, None], own, orders, at[inside])
        for result, estimate, order in zip(results, again, orders, strict=True):
            result[:, column] = 0.0 if order else np.interp(at, time, values[:, column])
            result[inside, column] = estimate[:, 0]
    return results


def _by_stretch(
    time: RowValues, values: np.ndarray, cutoff: Cutoff, orders: Collection[int], at: np.ndarray
) -> list[np.ndarray]:
    results = [np.zeros((len(at), values.shape[1])) for _ in orders]
    parts = stretches(time)
    edges = [0, *np.searchsorted(at, [time[part.start] for part in parts[1:]]), len(at)]
    # The filter makes several copies of its input, so long logs go one column at a time.
    width = 1 if len(time) > _LONG_ROWS or isinstance(cutoff, tuple) else values.shape[1]
    for part, (start, stop) in zip(parts, pairwise(edges), strict=True):
        origin = time[part.start]
        for first in range(0, values.shape[1], width):
            columns = slice(first, first + width)
            own = cutoff[first] if isinstance(cutoff, tuple) else cutoff
            spline = _smooth(time[part] - origin, values[part, columns], own)
            for result, order in zip(results, orders, strict=True):
                result[start:stop, columns] = derivative(spline, at[start:stop] - origin, order)
    return results


def _smooth(time: RowValues, values: np.ndarray, cutoff: float | None) -> BSpline:
    """A quintic spline through the values after a Butterworth filter, run forward and back."""
    if len(time) < MIN_ROWS:
        return make_interp_spline(time, values, min(len(time) - 1, 2))
    grid, step = np.linspace(0, time[-1], len(time), retstep=True)
    if cutoff is None or cutoff * step > _HIGHEST_CUTOFF:
        return _quintic(time, values)
    if np.abs(time - grid).max() > 1e-6 * step:
        # With many samples per period a line is exact enough, and never amplifies noise.
        values = make_interp_spline(time, values, 1 if cutoff * step < 0.1 else 3)(grid)
    period = int(np.ceil(1 / (cutoff * step)))
    before, after = _continued(values, period)[::-1], _continued(values[::-1], period)
    smooth = zero_phase_low_pass(np.concatenate([before, values, after]), cutoff * step, _ORDER)
    # Knots far denser than the cutoff needs would only amplify rounding in high derivatives.
    stride = max(1, min(period // 20, len(time) // MIN_ROWS))
    knots = (np.arange(len(smooth)) - len(before)) * step
    return _quintic(knots[::stride], smooth[::stride])


def _quintic(time: RowValues, values: np.ndarray) -> BSpline:
    """The interpolating spline, solved in overlapping windows, as its equations are large.

    A sample's effect on the coefficients falls by 0.43 a row, so none reaches across the overlap.
    """
    coefficients = np.empty_like(values, float)
    for start in range(0, len(time), _WINDOW):
        rows = slice(max(start - _OVERLAP, 0), start + _WINDOW + _OVERLAP)
        own = make_interp_spline(time[rows], values[rows], 5, check_finite=False).c
        coefficients[start : start + _WINDOW] = own[start - rows.start :][:_WINDOW]
    return BSpline(np.concatenate([[time[0]] * 6, time[3:-3], [time[-1]] * 6]), coefficients, 5)


def _continued(values: np.ndarray, period: int) -> np.ndarray:
    """The signal continued backwards from its start, nearest sample first.

    x(−t) = 2 x(0) − x(t) + ẍ(0) t², with x(0) from a cubic over one period. The usual mirror
    image lacks the last term, and so forces the acceleration to zero at the ends. ẍ(0) comes from
    a parabola, as the cubic's is six times as noisy.
    """
    window = min(max(period, MIN_ROWS), len(values))
    parabola, cubic = (polyfit(np.arange(window) / window, values[:window], d) for d in (2, 3))
    # Near half the sampling rate the filter rings for many periods.
    mirrored = values[1 : max(5 * period, 80) + 1]
    distance = np.arange(1, len(mirrored) + 1)[:, None] / window
    return 2 * cubic[0] - mirrored + 2 * parabola[2] * distance**2


def zero_phase_low_pass(values: JointRows, cutoff: float, order: int) -> JointRows:
    """Butterworth's filter, forward and back, each time from rest at the first value.

    `cutoff` is in cycles per sample, and `order` is even. The bilinear transform gives sections

        (1 + d w + w²) y[k] + 2 (w² − 1) y[k−1] + (1 − d w + w²) y[k−2]
            = w² (x[k] + 2 x[k−1] + x[k−2])

    with w = tan(π cutoff) and d = 2 sin(π (2 i + 1) / (2 order)): banded triangular systems in y.
    Importing `scipy.signal` for this would cost every command a second.
    """
    w = np.tan(np.pi * cutoff)
    for _ in range(2):
        start, x = values[0], np.asfortranarray(values - values[0])
        for d in 2 * np.sin(np.pi * np.arange(1, order, 2) / (2 * order)):
            weights = np.array([1 + d * w + w * w, 2 * (w * w - 1), 1 - d * w + w * w])
            for _ in range(2):
                x[1:] += x[:-1]  # NumPy reads the old values, although the two overlap.
            x *= w * w / weights[0]
            bands = np.tile(weights / weights[0], (len(x), 1)).T
            x = lapack.dtbtrs(bands, x, uplo="L", diag="U", overwrite_b=True)[0]
        values = (x + start)[::-1]
    return values
