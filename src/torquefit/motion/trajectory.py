"""A joint trajectory with four derivatives: reading, writing and resampling."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.interpolate import BSpline, make_lsq_spline

from torquefit.errors import InputError, notice
from torquefit.files import PathLike
from torquefit.logs.conditioning import MIN_ROWS, filled
from torquefit.logs.motion import Motion
from torquefit.logs.recording import DERIVATIVES, Recording
from torquefit.robot.description import Robot
from torquefit.robot.left_out import of_unread, refuse
from torquefit.robot.setup.root import Setup

_WINDOW = 4000

# Rows: the quintic Hermite basis for y, y′, y″ at 0 and at 1. Columns: the powers 0 to 5.
_HERMITE = np.array(
    [
        [1, 0, 0, -10, 15, -6],
        [0, 1, 0, -6, 8, -3],
        [0, 0, 0.5, -1.5, 1.5, -0.5],
        [0, 0, 0, 10, -15, 6],
        [0, 0, 0, -4, 7, -3],
        [0, 0, 0, 0.5, -1, 0.5],
    ]
)


@dataclass(frozen=True)
class Trajectory:
    """`time` is (rows,) in s and increasing; `motion` has `q` to `qdddd`, each (rows, n), SI."""

    time: np.ndarray
    joints: tuple[str, ...]
    motion: Motion

    def __len__(self) -> int:
        return len(self.time)

    @property
    def duration(self) -> float:
        """From the first row to the last, in s."""
        return float(self.time[-1] - self.time[0])

    def columns(self) -> dict[str, np.ndarray]:
        """The columns of a trajectory file, by name; any data frame can be made from them."""
        columns = {"time": self.time}
        for name, values in zip(DERIVATIVES, self.motion, strict=False):
            columns |= {f"{name}_{joint}": values[:, i] for i, joint in enumerate(self.joints)}
        return columns

    def at(self, times: np.ndarray) -> Motion:
        """The motion at `times`, (k,); before the start and after the end it stands still.

        Each derivative is the quintic through its own value and the next two derivatives at the
        neighbouring rows. Nothing is differentiated, so rounding in a file is not amplified.
        `ref` is the position.
        """
        times = np.atleast_1d(np.asarray(times, float))
        inside = np.clip(times, self.time[0], self.time[-1])
        left = np.minimum(np.searchsorted(self.time, inside, "right") - 1, len(self) - 2)
        step = self.time[left + 1] - self.time[left]
        basis = np.vander((inside - self.time[left]) / step, 6, increasing=True) @ _HERMITE.T
        weights = basis * step[:, None] ** np.array([0, 1, 2, 0, 1, 2])
        ends = self._jets[left], self._jets[left + 1]
        moving = (np.abs(times - inside) <= 1e-6 * step)[:, None]
        fields = []
        for order in range(len(DERIVATIVES)):
            knots = np.concatenate([end[:, order : order + 3] for end in ends], axis=1)
            value = np.einsum("kb,kbn->kn", weights, knots)
            fields.append(np.where(moving, value, 0.0) if order else value)
        return Motion(*fields)._replace(ref=fields[0])

    @cached_property
    def _jets(self) -> np.ndarray:
        """(rows, 7, n): the position and six derivatives, the last two by differences."""
        jets, long = list(self.motion[: len(DERIVATIVES)]), len(self) > 2
        for _ in range(2):
            jets.append(np.gradient(jets[-1], self.time, axis=0, edge_order=2 if long else 1))
        return np.stack(jets, axis=1)


def read_trajectory(
    source: Any,
    robot: Robot | None,
    setup: Setup,
    joints: Sequence[str] | None = None,
    sent: bool = False,
) -> Trajectory:
    """The trajectory in a file, a data frame or a `Trajectory`, over `joints` in that order.

    Derivatives that it lacks are estimated. One of `joints` that it lacks stands still at its
    `lock`. Without one it stands at zero, unless the result is to be `sent` to a robot.
    """
    from torquefit.logs.read import read_recording

    if isinstance(source, Trajectory):
        trajectory, name = source, "trajectory"
    else:
        recording = read_recording(source, robot, setup, need=("q",))
        trajectory, name = _completed(recording), recording.source
    if joints is None:
        return trajectory
    unplaced = [x for x in joints if x not in trajectory.joints and setup.joint(x).lock is None]
    if sent and 0 < len(unplaced) < len(joints):
        raise InputError(
            f"{name}: has no q_{unplaced[0]}, so nothing says where that joint should be. Add the "
            f"column, or lock under [joints.{unplaced[0]}] in a setup file (--setup)."
        )
    if robot is not None:
        others = zip(trajectory.joints, trajectory.motion.q.T, strict=True)
        unread = {x: q for x, q in others if x not in joints and x in robot.movable}
        refuse(of_unread(robot, setup, joints, unread, name))
    return _over(trajectory, tuple(joints), setup, name)


def write_trajectory(trajectory: Trajectory, path: PathLike) -> None:
    """Write `time`, then `q_<joint>` to `qdddd_<joint>`, atomically."""
    from torquefit.logs.write import write_table

    write_table(path, trajectory.columns())


def _completed(recording: Recording) -> Trajectory:
    """Every derivative that is missing, from the highest one below it that is given."""
    time, fields = recording.time, []
    for name in DERIVATIVES:
        values = recording.channels.get(name)
        if values is None or np.isnan(values).all(axis=0).any():
            break
        fields.append(filled(time, values))
    missing = DERIVATIVES[len(fields) :]
    if len(time) < (MIN_ROWS if missing else 2):
        raise InputError(
            f"{recording.source}: {len(time)} rows are too few for a trajectory. Give at least "
            f"{MIN_ROWS}, or make one from waypoints with `torquefit path`."
        )
    if missing:
        fields += list(_estimated(time, fields[-1], len(missing)))
        notice(f"{recording.source}: estimated {', '.join(missing)} with a smoothing spline.")
    return Trajectory(time, recording.joints, Motion(*fields))


def _estimated(time: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """The first `count` derivatives of `values`, (count, rows, n).

    Overlapping windows keep the work linear in the rows. Each fades out towards its ends, where
    a spline is least certain.
    """
    total, weight = np.zeros((count, *values.shape)), np.zeros((len(time), 1))
    windows = max(1, math.ceil(len(time) / (0.75 * _WINDOW) - 1 / 3))
    for first in np.linspace(0, max(len(time) - _WINDOW, 0), windows).astype(int):
        rows = slice(first, first + _WINDOW)
        fade = np.hanning(len(time[rows]) + 2)[1:-1] ** 2
        weight[rows, 0] += fade
        for column, series in enumerate(values[rows].T):
            spline = _smoothest_spline(time[rows], series)
            total[:, rows, column] += [fade * spline(time[rows], k + 1) for k in range(count)]
    return total / weight


def _smoothest_spline(time: np.ndarray, values: np.ndarray) -> BSpline:
    """The least-squares spline through `values`, (rows,), with the best BIC over its knot count.

    Four derivatives raise a file's rounding by ω⁴, so it must be smoothed away. A low-pass would
    do that, but its transients at both ends would pass for motion.
    """
    rows, degree = len(time), 7 if len(time) >= 16 else 5
    floor = (1e-9 * np.ptp(values)) ** 2 + 1e-28
    tried = []
    for pieces in np.unique(np.geomspace(1, max(1, (rows - degree) // 2), 16).astype(int)):
        breaks = np.interp(np.linspace(0, rows - 1, pieces + 1), np.arange(rows), time)
        knots = np.pad(breaks, degree, mode="edge")
        spline = make_lsq_spline(time, values, knots, degree, method="norm-eq")
        variance = np.mean((spline(time) - values) ** 2)
        tried.append((rows * np.log(variance + floor) + pieces * np.log(rows), spline))
        if variance < floor:
            break
    return min(tried, key=lambda pair: pair[0])[1]


def _over(trajectory: Trajectory, joints: tuple[str, ...], setup: Setup, name: str) -> Trajectory:
    if joints == trajectory.joints:
        return trajectory
    absent = [joint for joint in joints if joint not in trajectory.joints]
    if len(absent) == len(joints):
        raise InputError(
            f"{name}: moves {', '.join(trajectory.joints)}, but none of {', '.join(joints)}. "
            "Name the columns q_<joint>."
        )
    if absent:
        notice(f"{name}: has no {', '.join(absent)}; held still.")
    if extra := [joint for joint in trajectory.joints if joint not in joints]:
        notice(f"{name}: {', '.join(extra)} left out; the model has no such joint.")
    fields = np.zeros((len(DERIVATIVES), len(trajectory), len(joints)))
    for column, joint in enumerate(joints):
        if joint in absent:
            fields[0, :, column] = setup.joint(joint).lock or 0.0
            continue
        for field, values in zip(fields, trajectory.motion, strict=False):
            field[:, column] = values[:, trajectory.joints.index(joint)]
    return Trajectory(trajectory.time, joints, Motion(*fields))
