"""From logged positions to smooth motion with derivatives, without delay."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from scipy import signal
from scipy.interpolate import make_interp_spline

from torquefit.errors import InputError
from torquefit.logs.motion import Motion
from torquefit.logs.recording import DERIVATIVES, Recording
from torquefit.numerics.stored import stored

MIN_ROWS = 8
PLAIN = ("q", "qd", "qdd")


@stored("conditioning")
@dataclass(frozen=True)
class Conditioning:
    """How a model gets its inputs from a log. `fit` chooses it, and the model file keeps it.

    Attributes:
        cutoff: Of the zero-phase low-pass on the positions, in Hz; None for no filter.
        logged: Take the derivatives from a log that has both velocity and acceleration.
    """

    cutoff: float | None = None
    logged: bool = True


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
        if np.isfinite(source).sum(axis=0).min() < MIN_ROWS:
            raise InputError(
                f"{recording.source}: fewer than {MIN_ROWS} rows with a position, too few to "
                "estimate derivatives. Record for longer, or add qd_ and qdd_ columns."
            )
        lacking = [order - given for order in orders]
        estimates = derivatives(time, source, conditioning.cutoff, lacking, at)
        fields |= {DERIVATIVES[o]: value for o, value in zip(orders, estimates, strict=True)}
    for name in ("temperature", "ref"):
        if name in inputs and name in channels:
            fields[name] = filled(time, channels[name])[rows]
    return Motion(**fields)


def logged_order(recording: Recording) -> int:
    """The highest derivative up to which all are logged for all joints; 0 short of the second."""
    order = 0
    for name in DERIVATIVES[1:]:
        if name not in recording.channels or np.isnan(recording.channels[name]).all(axis=0).any():
            break
        order += 1
    return order if order >= 2 else 0


def steps(time: np.ndarray) -> np.ndarray:
    """The time since the previous row, (rows,); 0 for the first."""
    return np.diff(time, prepend=time[:1])


def filled(time: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`values`, (rows, n), with NaN cells interpolated. An empty column stays empty."""
    missing = np.isnan(values)
    if not missing.any():
        return values
    values = values.copy()
    for column, gaps in zip(values.T, missing.T, strict=True):
        if not gaps.all():
            column[gaps] = np.interp(time[gaps], time[~gaps], column[~gaps])
    return values


def derivatives(
    time: np.ndarray,
    values: np.ndarray,
    cutoff: float | None,
    orders: Collection[int],
    at: np.ndarray | None = None,
) -> list[np.ndarray]:
    """The given derivatives (0 to 4) of low-passed `values`, (rows, n), at the times `at`."""
    values = filled(time, values)
    at = time if at is None else at
    grid = np.linspace(time[0], time[-1], len(time))
    rate = 1 / (grid[1] - grid[0])
    values = make_interp_spline(time, values, 1)(grid)
    if cutoff is not None and cutoff < 0.45 * rate:
        sections = signal.butter(4, cutoff, fs=rate, output="sos")
        padding = min(int(3 * rate / cutoff), len(grid) - 1)
        values = signal.sosfiltfilt(sections, values, axis=0, padlen=padding)
    spline = make_interp_spline(grid, values, 5)
    return [spline(at, order) for order in orders]
