"""Recordings made ready for fitting: conditioned, thinned if long, and split into folds."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.ndimage import binary_dilation

from torquefit.estimation.folds import FOLDS, split
from torquefit.logs.conditioning import Conditioning, Cutoff, condition, derivatives, steps
from torquefit.logs.motion import Motion
from torquefit.logs.recording import Recording
from torquefit.numerics.metrics import varies

_PLENTY_OF_ROWS = 100_000
"""Logs are thinned towards this many rows in all, as more would only cost time."""
_SAMPLE_ROWS = 9000
"""So many rows leave some dozens for each of a joint's parameters in every fold."""
_FIRST_MOVE = 1e-3
"""A joint has moved once it is this far from its start, in rad or m."""
_RESTING = 0.005
"""A second with less than this share of the liveliest second's travel is one of rest."""


@dataclass(frozen=True)
class Run:
    """One training log, conditioned, and thinned if the logs are very long. Nothing is NaN.

    Attributes:
        time: (rows,) in s.
        dt: (rows,) the time since the previous row; 0 for the first.
        motion: (rows, n) up to the fourth derivative, with `temperature` and `ref` if logged.
        tau: (rows, n) the measured torque; meaningless where `use` is False.
        use: (rows,) the rows that may be fitted. A model's state runs through all rows.
        fold: (rows,) the cross-validation fold of each row: whole logs or long stretches.
        loaded: False for a log recorded without the model's payload.
        weight: (rows, n) or one number: a factor on each residual.
        slope: (rows, n) dτ/dt, once a fit has estimated it.
    """

    time: np.ndarray
    dt: np.ndarray
    motion: Motion
    tau: np.ndarray
    use: np.ndarray
    fold: np.ndarray
    loaded: bool = True
    weight: np.ndarray | float = 1.0
    slope: np.ndarray | float = 0.0

    @cached_property
    def settled(self) -> np.ndarray:
        """(rows, n) the usable rows from when each joint first moves.

        Until then a gearbox holds a friction torque from before the log, which no model can know.
        A torque that is constant while the robot moves was not measured, and has no such rows.
        """
        away = np.abs(self.motion.q - self.motion.q[0]) > _FIRST_MOVE
        measured = varies(self.tau[self.use]) | ~away[self.use].any()
        moved = np.arange(len(away))[:, None] >= away.argmax(axis=0)
        return self.use[:, None] & moved & measured

    @property
    def moves(self) -> np.ndarray:
        """(n,) the joints that move at all."""
        return (np.abs(self.motion.q - self.motion.q[0]) > _FIRST_MOVE).any(axis=0)

    @cached_property
    def weights(self) -> np.ndarray:
        """(rows, n) `weight` on the settled rows, and 0 elsewhere."""
        return self.settled * self.weight


def sampled(runs: Sequence[Run]) -> Sequence[Run]:
    """The runs with only every k-th row counting, but k times over; short ones as they are.

    That is enough for a step of an iteration, or for a choice, at a fraction of the cost.
    """
    counting = [run.weights.any(axis=1) for run in runs]
    if (stride := sum(int(rows.sum()) for rows in counting) // _SAMPLE_ROWS) < 2:
        return runs
    kept = [(np.cumsum(rows) % stride == 0)[:, None] * np.sqrt(stride) for rows in counting]
    return [replace(run, weight=run.weights * x) for run, x in zip(runs, kept, strict=True)]


def make_runs(
    recordings: Sequence[Recording],
    conditioning: Conditioning,
    inputs: Collection[str] = Motion._fields,
    thin: bool = True,
    folds: Sequence[np.ndarray] | None = None,
) -> tuple[Run, ...]:
    """One run per recording, with the fields `inputs` that all of them can give.

    Without `folds` from `folds_of`, all rows are in one fold.
    """
    lacking = {name for name in ("temperature", "ref") if not _all_have(recordings, name)}
    inputs = set(inputs) - lacking
    total = sum(map(len, recordings)) if thin else 0
    runs = []
    for index, recording in enumerate(recordings):
        stride = _stride(recording, conditioning.cutoff, total)
        rows = slice(None, None, stride)
        use = usable_rows(recording)[rows]
        fold = np.zeros(len(use), int) if folds is None else folds[index][rows]
        time, tau = np.ascontiguousarray(recording.time[rows]), recording.tau
        if stride > 1:
            # Dropping rows without averaging would throw away what they know.
            (tau,) = derivatives(recording.time, tau, 0.4 * recording.rate / stride, [0], time)
        motion = condition(recording, conditioning, inputs, rows)
        runs.append(Run(time, steps(time), motion, np.where(use[:, None], tau, 0.0), use, fold))
    return tuple(runs)


def folds_of(recordings: Sequence[Recording]) -> list[np.ndarray]:
    """The fold of each row. Folds share out the motion, as a score on a rest would say little."""
    moving = _in_motion(recordings, [usable_rows(recording) for recording in recordings])
    return split([r.time for r in recordings], [r.q for r in recordings], moving).folds


def usable_rows(recording: Recording) -> np.ndarray:
    """(rows,) where every torque is known, and every position here and in the next rows."""
    blind = binary_dilation(np.isnan(recording.q).any(axis=1), iterations=2)
    return recording.usable & ~blind & ~np.isnan(recording.tau).any(axis=1)


def has_motion_and_torque(recording: Recording) -> bool:
    """False for a log that only closed-loop identification can use."""
    return all(_all_have([recording], name) for name in ("q", "tau"))


def _all_have(recordings: Sequence[Recording], name: str) -> bool:
    return all(
        name in r.channels and not np.isnan(r.channels[name]).all(axis=0).any() for r in recordings
    )


def _stride(recording: Recording, cutoff: Cutoff, total: int) -> int:
    """Keep every so many rows: none are dropped unless there are plenty and the filter allows."""
    cutoffs = cutoff if isinstance(cutoff, tuple) else (cutoff,)
    highest = max(each or recording.rate for each in cutoffs)
    return max(1, min(total // _PLENTY_OF_ROWS, int(recording.rate / (5 * highest))))


def _in_motion(recordings: Sequence[Recording], uses: Sequence[np.ndarray]) -> list[np.ndarray]:
    """For each log, the usable rows of the seconds in which the robot moves; all, if too few."""
    travels = []
    for recording in recordings:
        second = np.floor(recording.time - recording.time[0])
        _, starts, counts = np.unique(second, return_index=True, return_counts=True)
        q = recording.q
        travel = np.fmax.reduceat(q, starts) - np.fmin.reduceat(q, starts)
        travels.append(np.repeat(np.nan_to_num(travel).max(axis=1), counts))
    least = _RESTING * max(t[use].max(initial=0) for t, use in zip(travels, uses, strict=True))
    moving = [use & (travel >= least) for travel, use in zip(travels, uses, strict=True)]
    return moving if sum(rows.sum() for rows in moving) >= 2 * FOLDS else list(uses)
