"""A few hundred rows of a log in motion: all that the physical checks look at."""

from dataclasses import dataclass, replace

import numpy as np

from torquefit.logs.clock import usual_step
from torquefit.logs.conditioning import derivatives, filled
from torquefit.logs.recording import Recording
from torquefit.numerics.arrays import JointMatrix, JointRows, JointVector

ROWS = 800  # Enough for a dozen terms a joint, and few enough for a thousand refits.
_TERMS = 12  # With fewer independent values than terms, any reading of the log can be made to fit.
_WINDOWS, _WINDOW_ROWS = 6, 10_000
_RATE = 400.0  # Hz: fast enough for any check, and a window then lasts many motions.
_CUTOFF = 6.0  # Hz: above a robot's motion, below most of its noise.
_RESTING, _IN_MOTION = 0.01, 0.15  # Of a joint's high speed: below noise, and beyond stiction.
_SETTLING = 0.3  # s at each end, where the filter has not settled.
LAGS = np.unique(np.outer([-1, 0, 1], np.geomspace(0.004, 1.0, 60)))
"""The delays that are tried, in s, with 0 in the middle."""


@dataclass(frozen=True)
class Sample:
    """Smoothed rows, each field (rows, n).

    Attributes:
        direction: Of the last motion, ±1: what Coulomb friction follows, also at rest.
        moves: 1 while a joint moves and 0 while it rests.
        travel: The distance covered since that direction last changed.
        later: (k, rows, n) the torque that was logged each of `LAGS` later.
    """

    q: JointRows
    qd: JointRows
    qdd: JointRows
    direction: JointRows
    moves: np.ndarray
    travel: JointRows
    later: np.ndarray

    @property
    def moving(self) -> np.ndarray:
        """(n,) whether a joint travels far enough to show its friction."""
        return np.ptp(self.q, axis=0) > 0.05

    def torque(self, lags: np.ndarray) -> np.ndarray:
        """(rows, n) each joint's torque that many places from the middle of `LAGS`."""
        return self.later[len(LAGS) // 2 + lags, :, np.arange(len(lags))].T

    def thinned(self, stride: int) -> "Sample":
        """Every so many rows."""
        return Sample(*(values[..., ::stride, :].copy() for values in vars(self).values()))

    def moved(self, order: np.ndarray, factor: JointVector) -> "Sample":
        """The same rows with q replaced by factor · q[order]."""
        return replace(
            self,
            q=factor * self.q[:, order],
            qd=factor * self.qd[:, order],
            qdd=factor * self.qdd[:, order],
            moves=self.moves[:, order],
            travel=self.travel[:, order],
            direction=np.sign(factor) * self.direction[:, order],
        )

    def mixed(self, matrix: JointMatrix) -> "Sample":
        """The same rows with q replaced by matrix · q."""
        if (matrix == np.eye(len(matrix))).all():
            return self
        q, qd, qdd = (values @ matrix.T for values in (self.q, self.qd, self.qdd))
        moves, own = self.moves @ (matrix.T != 0), np.where(np.diag(matrix) < 0, -1, 1)
        direction = np.where(moves, np.sign(qd), own * self.direction)
        return replace(self, q=q, qd=qd, qdd=qdd, moves=moves, direction=direction)


def windows(recording: Recording) -> list[slice]:
    """All of a log, or evenly spread parts of a long one. A fast log is thinned."""
    rows = len(recording)
    stride = max(1, min(int(1 / (_RATE * usual_step(recording.time))), rows // 2000))
    length = _WINDOW_ROWS * stride
    if rows <= _WINDOWS * length:
        return [slice(0, rows, stride)]
    starts = np.linspace(0, rows - length, _WINDOWS).astype(int)
    return [slice(start, start + length, stride) for start in starts]


def take_sample(recording: Recording) -> Sample | None:
    """None if the log is too short, too still or too full of holes to say anything."""
    if "tau" not in recording.channels or len(recording) < 100:
        return None
    parts = windows(recording)
    found = [rows for part in parts if (rows := _rows(recording, part, ROWS // len(parts)))]
    if sum(len(rows[0]) for _, rows in found) < 80 or sum(x for x, _ in found) < _TERMS:
        return None
    return Sample(*(np.concatenate(x, -2) for x in zip(*(rows for _, rows in found), strict=True)))


def _rows(recording: Recording, part: slice, count: int) -> tuple[float, tuple] | None:
    """How many independent values the motion in a `part` has, and the fields of its `Sample`.

    The filter passes 2 · cutoff of them a second, however fast the log is. The motion lasts
    (∫ v dt)² / ∫ v² dt at the speed v, to which rests and the ringing after a stop add little.
    """
    time, q, tau = recording.time[part], recording.q[part], recording.tau[part]
    good = recording.usable[part] & np.isfinite(q + tau).all(1)
    if good.sum() < 50:
        return None
    q, qd, qdd = derivatives(time, q, _CUTOFF, (0, 1, 2))
    tau = derivatives(time, tau, _CUTOFF, (0,))[0] if usual_step(time) < 0.05 else filled(time, tau)
    speed = np.abs(qd) / (np.percentile(np.abs(qd[good]), 95, axis=0) + 1e-3)
    moves = speed > _RESTING
    last = np.maximum.accumulate(np.where(moves, np.arange(len(time))[:, None], 0))
    direction = np.sign(np.take_along_axis(qd, last, 0))
    turned = np.diff(direction, axis=0, prepend=0) != 0
    turns = np.maximum.accumulate(np.where(turned, np.arange(len(time))[:, None] - 1, 0))
    travel = np.abs(q - np.take_along_axis(q, turns, 0))
    inside = (time > time[0] + _SETTLING) & (time < time[-1] - _SETTLING)
    rows = np.flatnonzero(good & inside & (speed.max(1) > _IN_MOTION))
    rows = rows[np.unique(np.linspace(0, len(rows) - 1, min(count, len(rows))).astype(int))]
    at = time[rows] + LAGS[:, None]
    later = np.stack([np.interp(at, time, column) for column in tau.T], axis=-1)
    v = np.linalg.norm(qd[good & inside], axis=1)
    values = 2 * _CUTOFF * usual_step(time) * v.sum() ** 2 / (v @ v + 1e-30)
    return values, (*(x[rows] for x in (q, qd, qdd, direction, moves, travel)), later)
