"""From a log to smooth motion of the joints and the trunk, whichever way that was measured."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy import ndimage
from scipy.interpolate import make_interp_spline
from scipy.spatial.transform import Rotation

from torquefit.codegen import native
from torquefit.errors import InputError
from torquefit.logs.base import BaseLog
from torquefit.logs.conditioning import derivatives, filled, stretches
from torquefit.models.legged import LeggedModel
from torquefit.models.physical import PhysicalModel
from torquefit.numerics.arrays import Array, Bool, Float, JointRows, RowMask, RowValues

CUTOFF = 60.0
"""Hz. Signals are filtered lightly, as products of filtered signals are not filtered products.
What noise is left goes when the equations are averaged."""
_SETTLING = 0.1
"""s. What the filter and a lead may reach into from the end of a log, or from a bad row."""
_CHATTER = 0.03
"""s. A contact flag that changes for less than half of this is taken back."""
_LATE, _SLOWEST = 2.5, 0.06
"""A sensor's next reading comes within so many of its usual intervals, and so many seconds."""
_SWAYING = 1.0
"""s. Over about so long, the trunk's acceleration averages out and leaves gravity."""
_OFF_SCALE, _FASTEST = 0.2, 10.0
"""The share of gravity by which an IMU's mean may be off, and a trunk's usual rad/s at most."""
_SLIPPING, _CREEPING, _UNEVEN = 0.3, 0.2, 0.03
"""Planted feet move against each other by less than the first share of their speed under the trunk,
or the second of their distance from it in a second. They are level to within the third."""

Support = Literal["IMU", "pose", "planted feet", "fixture"]


@dataclass(frozen=True)
class Walk:
    """One log, filtered.

    Attributes:
        state: The friction's, after the way that the joints have come.
        tau: From times to the logged torque, (rows, n).
        trunk: From times to ω, ω̇ and the specific force, (rows, 3, 3), in the trunk's axes.
        up: (rows, 3) against gravity, in those axes.
        flags: (rows, feet) where the log says that a foot is down; None if it has no flags.
        known: (rows,) whether every signal is logged; `use` also keeps clear of where one is not.
        moves_by: What gives the trunk's motion.
        held: Whether something other than the feet carries the trunk.
    """

    source: str
    time: RowValues
    q: JointRows
    qd: JointRows
    qdd: JointRows
    state: Float[Array, "rows states"]
    tau: Callable[[np.ndarray], np.ndarray]
    trunk: Callable[[np.ndarray], np.ndarray]
    up: Float[Array, "rows 3"]
    flags: Bool[Array, "rows feet"] | None
    known: RowMask
    use: RowMask
    cutoff: float
    moves_by: Support
    held: bool = False

    def rows_in(self, seconds: float) -> int:
        """About how many rows make that long; an odd number."""
        return 1 + 2 * round(seconds / np.median(np.diff(self.time)) / 2)

    def turned(self, turn: np.ndarray) -> "Walk":
        """The walk if the trunk's motion was measured in axes that are at `turn` in the trunk."""
        trunk = make_interp_spline(self.time, self.trunk(self.time) @ turn.T)
        return replace(self, trunk=trunk, up=self.up @ turn.T)

    def motion(self, sensors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The trunk's motion at its origin, and the torque that acts, under these `SENSORS`."""
        (lead, scale, _, _, delay), (lever, drift, bias) = sensors[:5], sensors[5:].reshape(3, 3)
        torque = scale * self.tau(self.time - lead)
        if self.moves_by != "IMU":
            return self.trunk(self.time), torque
        omega, alpha, specific = self.trunk(self.time + delay).transpose(1, 0, 2)
        # Along gravity, each log has shown its own bias.
        up = self.up.mean(axis=0) / np.linalg.norm(self.up.mean(axis=0))
        omega, specific = omega - drift, specific - (bias - up * (up @ bias))
        specific -= np.cross(alpha, lever) + np.cross(omega, np.cross(omega, lever))
        return np.stack([omega, alpha, specific], axis=1), torque


def walk_of(
    log: BaseLog, model: LeggedModel, cutoff: float | None, upright: np.ndarray, thinned: bool
) -> Walk:
    """The log at every row or, if `thinned`, at four rows to a period of the cutoff.

    Without an IMU or a pose the trunk stands still, with the specific force `upright`.
    """
    recording = log.recording
    if log.pose is not None:
        pose = np.column_stack([log.pose[:, :3], _quaternions(log.pose, recording.source)])
        log = replace(log, pose=_at_every_row(recording.time, pose, repeating=True))
    if log.imu is not None:  # Its repeats only make it late, which is fitted.
        log = replace(log, imu=_at_every_row(recording.time, log.imu, repeating=False))
    time, cutoff = recording.time, min(cutoff or CUTOFF, recording.rate / 4)
    rows = slice(None, None, max(int(recording.rate / (4 * cutoff) * thinned), 1))
    at = time[rows]

    def smooth(values: np.ndarray, *orders: int) -> list[np.ndarray]:
        return derivatives(time, values, cutoff, orders, at)

    speeds = recording.channels.get("qd")
    if speeds is None or np.isnan(speeds).all(axis=0).any():
        q, qd, qdd = smooth(recording.q, 0, 1, 2)
    else:
        q, qd, qdd = *smooth(recording.q, 0), *smooth(speeds, 0, 1)
    gravity, moves_by = model.physical.gravity, "fixture"
    trunk, up = (
        np.zeros((len(at), 3, 3)) + np.outer([0, 0, 1], upright),
        np.tile(upright, (len(at), 1)),
    )
    if log.pose is not None:
        turns = Rotation.from_quat(filled(time, log.pose[:, 3:])).as_matrix().reshape(-1, 9)
        turn, rate, bend = (each.reshape(-1, 3, 3) for each in smooth(turns, 0, 1, 2))
        specific = np.einsum("ri,rij->rj", smooth(log.pose[:, :3], 2)[0] - gravity, turn)
        trunk = np.stack([_axial(turn.mT @ rate), _axial(turn.mT @ bend), specific], axis=1)
        up, moves_by = -gravity @ turn, "pose"
    if log.imu is not None:
        readings = (log.imu.reshape(-1, 2, 3) @ model.imu[:3, :3].T).reshape(-1, 6)
        values, changes = smooth(readings, 0, 1)
        trunk = np.stack([values[:, :3], changes[:, :3], values[:, 3:]], axis=1)
        up, moves_by = _vertical(at, trunk) if log.pose is None else up, "IMU"
    up = up / np.linalg.norm(up, axis=1, keepdims=True)
    if log.imu is not None:
        trunk[:, 2] -= _vertical_bias(recording.source, trunk, up, np.hypot.reduce(gravity))

    signals = [x for x in (recording.q, recording.tau, log.imu, log.pose) if x is not None]
    known = ~_in_a_hole(np.isnan(np.hstack(signals)), recording.rate / cutoff)
    bad = ~(recording.usable & known)
    for part in stretches(time):
        bad[[part.start, part.stop - 1]] = True
    use = ~ndimage.maximum_filter1d(bad, 1 + 2 * round(_SETTLING * recording.rate))
    flags = None
    if log.contacts:
        flags = np.column_stack([log.contacts.get(x.link, np.zeros(len(time))) for x in model.feet])
        width = 1 + 2 * round(_CHATTER * recording.rate / 2)
        flags = (ndimage.uniform_filter1d(flags.astype(float), width, axis=0) > 0.5)[rows]
    tau = make_interp_spline(at, smooth(recording.tau, 0)[0])
    motion = (q, qd, qdd, _remembered(model.physical, at, q), tau, make_interp_spline(at, trunk))
    return Walk(recording.source, at, *motion, up, flags, known[rows], use[rows], cutoff, moves_by)  # type: ignore[arg-type]


def on_planted_feet(walk: Walk, places: np.ndarray, jacobians: np.ndarray, gravity: float) -> Walk:
    """The trunk's motion if the feet that are down rest on a level floor, or all without flags.

    `places` and `jacobians` are those of `LeggedModel.contacts`, by row. The trunk's velocity is
    the one that keeps those feet still. Rows in which there is none are left out.
    """
    down = np.ones(places.shape[:2], bool) if walk.flags is None else walk.flags
    held = (jacobians * down[..., None, None]).reshape(len(down), -1, jacobians.shape[-1])
    base, moving = held[..., :6], np.einsum("rij,rj->ri", held[..., 6:], walk.qd)
    twist = -np.einsum("rij,rj->ri", np.linalg.pinv(base, 1e-6), moving)
    slip, speed = (
        np.linalg.norm(ndimage.uniform_filter1d(x, walk.rows_in(_SETTLING), axis=0), axis=1)
        for x in (moving + np.einsum("rij,rj->ri", base, twist), moving)
    )
    size = np.linalg.norm(places[:, :, 0], axis=2).mean()
    settled = np.linalg.svd(base, compute_uv=False)[:, -1] > _UNEVEN * size
    settled &= slip <= np.maximum(_SLIPPING * speed, _CREEPING * size)

    points, up = places[:, :, 0], np.einsum("rf,rfi->ri", down, places[:, :, 1])
    centre = np.einsum("rf,rfi->ri", down, points) / np.maximum(down.sum(axis=1), 1)[:, None]
    _, extents, axes = np.linalg.svd((points - centre[:, None]) * down[..., None])
    plane = axes[:, -1]
    settled &= up.any(axis=1) | (extents[:, -1] < _UNEVEN * size)
    up = np.where(up.any(axis=1, keepdims=True), up, plane * np.sign(plane @ walk.up[0])[:, None])
    up = np.where(settled[:, None] & up.any(axis=1)[:, None], up, walk.up[0])
    up /= np.linalg.norm(up, axis=1, keepdims=True)
    (change,) = derivatives(walk.time, twist, None, [1])
    specific = change[:, :3] + np.cross(twist[:, 3:], twist[:, :3]) + gravity * up
    trunk = make_interp_spline(walk.time, np.stack([twist[:, 3:], change[:, 3:], specific], axis=1))
    use = walk.use & ndimage.minimum_filter1d(settled, walk.rows_in(_SETTLING))
    if 2 * use.sum() < walk.use.sum():
        raise InputError(
            f"{walk.source}: the robot is on its feet, but they do not stay planted, so the "
            "trunk's motion is unknown. Log an IMU as gyro_x.. and accel_x.., or a pose as base_x.."
        )
    return replace(
        walk, trunk=trunk, up=up, known=walk.known & settled, use=use, moves_by="planted feet"
    )


def _remembered(model: PhysicalModel, time: RowValues, q: JointRows) -> np.ndarray:
    """The friction's state at each row. It follows the positions, as a speed's noise adds up."""
    dt = np.diff(time, prepend=2 * time[0] - time[1])
    speed = np.diff(q, axis=0, prepend=q[:1]) / dt[:, None]
    advance = native.scan_rows(lambda _, state, row: (model.advance(state, *row),) * 2)
    return advance(None, model.initial_state(), (speed, dt))[1]


def _in_a_hole(missing: np.ndarray, rows: float) -> np.ndarray:
    """The rows in which some signal is missing for half the `rows` of the filter's period."""
    return ndimage.binary_opening(missing, np.ones((int(rows / 2) + 1, 1))).any(axis=1)


def _at_every_row(time: RowValues, values: np.ndarray, repeating: bool) -> np.ndarray:
    """The readings of a sensor that is slower than the log, with a spline between them.

    The rows between two readings are empty or, if `repeating`, may repeat the first. Longer waits
    stay as logged: in them the sensor was lost, or stood still.
    """
    fresh = np.flatnonzero(np.isfinite(values).all(axis=1))
    if repeating:
        fresh = fresh[np.diff(values[fresh], axis=0, prepend=np.nan).any(axis=1)]
    values, waits = values.copy(), np.diff(time[fresh])
    if not len(waits):
        return values
    longest = min(_LATE * np.median(waits), _SLOWEST)
    for run in np.split(fresh, np.flatnonzero(waits > longest) + 1):
        if 3 < len(run) <= run[-1] - run[0]:
            rows = slice(run[0], run[-1])
            values[rows] = make_interp_spline(time[run], values[run])(time[rows])
    return values


def _quaternions(pose: np.ndarray, source: str) -> np.ndarray:
    known = np.isfinite(pose[:, 3:]).all(axis=1)
    if np.abs(np.linalg.norm(pose[known, 3:], axis=1) - 1).max(initial=0) > _OFF_SCALE:
        raise InputError(
            f"{source}: base_qx to base_qw are not unit quaternions in every row. "
            "Leave the cells empty where the pose was lost."
        )
    # q and −q are one turn, and a line between them would pass through none.
    turns = pose[:, 3:].copy()
    flips = np.sign(np.einsum("ri,ri->r", turns[known][1:], turns[known][:-1]))
    turns[known] *= np.cumprod(np.r_[1.0, np.where(flips, flips, 1)])[:, None]
    return turns


def _axial(matrices: np.ndarray) -> np.ndarray:
    """v of the skew part [v]ₓ. That of Rᵀ Ṙ is ω, and that of Rᵀ R̈ is ω̇."""
    return (matrices - matrices.mT)[:, [2, 0, 1], [1, 2, 0]] / 2


def _vertical(time: np.ndarray, trunk: np.ndarray) -> np.ndarray:
    """The specific force, averaged in a frame that the gyro keeps from turning."""
    step = float(np.median(np.diff(time)))
    turned = (trunk[1:, 0] + trunk[:-1, 0]) / 2 * np.minimum(np.diff(time), _SETTLING)[:, None]
    turns, reach = Rotation.from_rotvec(np.vstack([np.zeros(3), turned])).as_matrix(), 1
    while reach < len(turns):  # The running product, by doubling.
        turns[reach:], reach = turns[:-reach] @ turns[reach:], 2 * reach
    steady = np.einsum("rij,rj->ri", turns, trunk[:, 2])
    mean = ndimage.gaussian_filter1d(steady, _SWAYING / step, axis=0, mode="constant")
    return np.einsum("ri,rij->rj", mean + 1e-12, turns)


def _vertical_bias(source: str, trunk: np.ndarray, up: np.ndarray, gravity: float) -> np.ndarray:
    """A robot gains no vertical speed over a log, so what its mean exceeds gravity by is bias."""
    mean = np.average(np.einsum("ri,ri->r", trunk[:, 2], up), weights=np.hanning(len(up)))
    if abs(mean / gravity - 1) > _OFF_SCALE:
        raise InputError(
            f"{source}: accel_x to accel_z average {mean:.3g} upwards, where gravity gives "
            f"{gravity:.3g} m/s². Log the specific force with gravity in it, in m/s² or with its "
            "unit in the header, and name the IMU's frame as imu under [base]."
        )
    if (usual := np.sqrt(np.mean(np.square(trunk[:, 0]).sum(axis=1)))) > _FASTEST:
        raise InputError(
            f"{source}: gyro_x to gyro_z have the trunk turn at {usual:.3g} rad/s throughout. If "
            "they are in degrees, say so in the header, as in gyro_x [deg/s]."
        )
    return (mean - gravity) * up.mean(axis=0) / np.square(up.mean(axis=0)).sum()
