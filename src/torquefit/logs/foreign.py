"""Rows of a second publisher among the robot's own, however frequent they are."""

import numpy as np

from torquefit.numerics.arrays import JointRows, RowMask

_REACH = 8  # Rows within which a publisher is taken to speak again.
_LEAP = 10.0  # Usual steps. A robot does not move ten times its high speed for one row.
_LEAST_LEAP = 0.02  # rad or m, well above an encoder's flicker.
_FEWEST_RUNS = 4  # Fewer are single faults, or logs that were joined end to end.
_PROBES = 2000  # Places at which a long log is looked at.


def _leaps(q: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, float]:
    """Whether the step after each of `rows` is a leap, and the least size of one."""
    steps = [np.abs(q[rows + k] - q[rows]).max(1) / k for k in range(1, _REACH + 1)]
    own = np.fmin.reduce(steps)  # To the same publisher's next row, whoever spoke between.
    usual = np.percentile(own[np.isfinite(own)], 75) if np.isfinite(own).any() else np.inf
    least = max(_LEAP * usual, _LEAST_LEAP)
    return steps[0] > least, least


def _commanded(q: np.ndarray, ref: np.ndarray, starts: np.ndarray, least: float) -> bool:
    """Whether the leaps to the rows `starts` follow leaps of the command, by some fixed delay."""
    leaps, steps = q[starts] - q[starts - 1], np.diff(ref, axis=0, prepend=ref[:1])
    along = leaps / np.linalg.norm(leaps, axis=1, keepdims=True)
    shares = [np.mean(np.sum(steps[starts - lag] * along, 1) > least) for lag in range(_REACH)]
    return bool(max(shares[1:]) > max(shares[0], 0.5))  # A publisher changes both in one row.


def foreign_rows(q: JointRows, ref: np.ndarray | None = None) -> RowMask:
    """The rows whose positions lie on a second track, to which the log leaps and comes back.

    Each run between two leaps joins the track whose last row is nearer. The robot's track is the
    one that moves, or else the longer one, and it must be far smoother alone. A joint that
    really goes back and forth is still settling after a leap, or has been commanded by `ref`.
    """
    foreign = np.zeros(len(q), bool)
    if len(q) < 4 * _REACH or not q.shape[1]:
        return foreign
    leaps, least = _leaps(q, np.arange(0, len(q) - _REACH, 1 + len(q) // _PROBES | 1))
    if leaps.sum() < _FEWEST_RUNS:
        return foreign
    rows = np.flatnonzero(np.isfinite(q).all(1))
    known = q[rows]
    steps = np.abs(np.diff(known, axis=0)).max(1)
    starts = np.flatnonzero(steps > least) + 1
    if len(starts) < 2 * _FEWEST_RUNS - 1:
        return foreign
    if ref is not None and ref.shape == q.shape and _commanded(known, ref[rows], starts, least):
        return foreign
    second, ends = np.zeros(len(known), bool), [*starts[1:], len(known)]
    lasts = [known[starts[0] - 1], known[starts[0]]]
    for start, end in zip(starts, ends, strict=True):
        track = int(np.argmin([np.abs(known[start] - last).max() for last in lasts]))
        second[start:end], lasts[track] = track, known[end - 1]
    other = second if 2 * second.sum() <= len(second) else ~second
    for side in (other, ~other):
        # A constant pose is known by its value, also where the robot passes close to it.
        constant = (known == np.median(known[side], axis=0)).all(1)
        if constant[side].mean() > 0.5 and not constant.all():
            other = constant
            break
    own = np.abs(np.diff(known[~other], axis=0)).max(1)
    resumed = np.flatnonzero(np.diff(np.flatnonzero(~other))[:-1] > 1)
    if np.ptp(known[~other], axis=0).max() <= least:
        return foreign  # Both tracks stand still: these are the two levels of a test signal.
    runs = np.count_nonzero(np.diff(other, prepend=False) & other)
    if runs >= _FEWEST_RUNS and own.sum() < steps.sum() / 2 and 4 * np.sum(own > 2 * least) < runs:
        settling = np.maximum(own[resumed - 1], own[resumed + 1])
        foreign[rows[other]] = _LEAP * np.median(settling) < np.median(steps[starts - 1])
    return foreign


def blank_rows(tau: JointRows) -> RowMask:
    """The rows in which every torque is exactly zero, again and again, amid large ones."""
    zero = (tau == 0).all(1) if tau.shape[1] > 1 else np.zeros(len(tau), bool)
    before = np.flatnonzero(zero[1:] & ~zero[:-1])
    if len(before) < _FEWEST_RUNS or zero.sum() > _REACH * len(before):
        return np.zeros(len(tau), bool)
    size = np.nan_to_num(np.abs(tau[~zero])).max(1)
    sudden = np.median(np.nan_to_num(np.abs(tau[before])).max(1)) > np.median(size) / 2
    return zero & sudden & (len(np.unique(size)) > 20)
