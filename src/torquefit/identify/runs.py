"""Recordings made ready for fitting: conditioned, thinned if long, and split into folds."""

from collections.abc import Collection, Sequence

import numpy as np
from scipy.ndimage import binary_dilation

from torquefit.estimation.folds import folds_of
from torquefit.identify.problem import Run
from torquefit.logs.conditioning import Conditioning, Cutoff, condition, derivatives, steps
from torquefit.logs.motion import Motion
from torquefit.logs.recording import Recording

_PLENTY_OF_ROWS = 100_000


def make_runs(
    recordings: Sequence[Recording],
    conditioning: Conditioning,
    inputs: Collection[str] = Motion._fields,
    thin: bool = True,
) -> tuple[Run, ...]:
    """One run per recording, with the fields `inputs` that all of them can give."""
    lacking = {name for name in ("temperature", "ref") if not _all_have(recordings, name)}
    inputs = set(inputs) - lacking
    total = sum(map(len, recordings)) if thin else 0
    strides = [_stride(recording, conditioning.cutoff, total) for recording in recordings]
    uses = [usable_rows(r)[::stride] for r, stride in zip(recordings, strides, strict=True)]
    folds = folds_of([r.q[::stride] for r, stride in zip(recordings, strides, strict=True)], uses)
    runs = []
    for recording, stride, use, fold in zip(recordings, strides, uses, folds, strict=True):
        rows = slice(None, None, stride)
        time, tau = np.ascontiguousarray(recording.time[rows]), recording.tau
        if stride > 1:
            # Dropping rows without averaging would throw away what they know.
            (tau,) = derivatives(recording.time, tau, 0.4 * recording.rate / stride, [0], time)
        motion = condition(recording, conditioning, inputs, rows)
        runs.append(Run(time, steps(time), motion, np.where(use[:, None], tau, 0.0), use, fold))
    return tuple(runs)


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
