"""The torque that another program computes from a written URDF or MJCF."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.ndimage import maximum_filter1d

from torquefit.estimation.runs import Run
from torquefit.exports.description import written
from torquefit.exports.identified import identified_robot
from torquefit.identify.physical.linearise import Linearisation
from torquefit.identify.scoring import HeldOut
from torquefit.logs.conditioning import filled
from torquefit.mechanics.tree import body_inertias
from torquefit.models.physical import PhysicalModel
from torquefit.numerics.arrays import JointRows, JointVector
from torquefit.numerics.metrics import rmse
from torquefit.robot.description import Format, Robot

_STILL = 0.01
"""Below this share of its root-mean-square value, a speed from positions is the filter's noise."""
_LEAD_IN, _GAP = 0.25, 10
"""The seconds in which a controller settles, and the missing rows that it cannot bridge."""
_AGREEMENT = 0.3
"""A logged speed that is further off than this share is in another unit, late, or not logged."""


def file_torque(
    model: PhysicalModel, robot: Robot, format: Format, runs: Sequence[Run]
) -> JointRows:
    """For the usable rows of `runs`, from the file that `model` is written as, once read back.

    An MJCF's is MuJoCo's. A URDF's is that of its rigid bodies + damping · q̇ + friction · sign q̇.
    """
    file = written(identified_robot(model, robot, format), format, model.tree).read_back
    if format == "mjcf":
        return np.concatenate(
            [
                file.torque(run.time[rows], run.motion.rows(rows))[run.use[rows]]
                for run in runs
                for rows in _stretches(run)
            ]
        )
    # With the model's own structure, the code that the fit has compiled serves again.
    passes = Linearisation(replace(model, inertia=body_inertias(file, model.tree)))
    parameters, drives = passes.parameters, [file.total_drive(name) for name in model.joints]
    others = parameters.linear & ~parameters.having("inertia", "gains", "pins")
    rigid = [passes.predict(np.where(others, 0.0, parameters.values), x)[x.use] for x in runs]
    qd = np.concatenate([run.motion.qd[run.use] for run in runs])
    damping, friction = np.transpose([(each.damping, each.friction) for each in drives])
    return np.concatenate(rigid) + damping * qd + friction * np.sign(qd)


def _stretches(run: Run) -> list[np.ndarray]:
    """The usable rows with those near them, split where the log has a gap."""
    step = float(np.median(run.dt[1:]))
    rows = np.flatnonzero(maximum_filter1d(run.use, 1 + 2 * int(_LEAD_IN / step)))
    gaps = (
        (np.diff(rows) > 1)
        | (np.diff(run.time[rows]) > _GAP * step)
        | (np.diff(run.time[rows]) <= 0)
    )
    return np.split(rows, np.flatnonzero(gaps) + 1) if len(rows) else []


def without_noise_at_rest(runs: Sequence[Run]) -> list[Run]:
    """With a speed of zero where it is hardly more than that."""
    still = _STILL * _typical_speed(runs)
    speeds = (np.where(np.abs(run.motion.qd) > still, run.motion.qd, 0.0) for run in runs)
    return [replace(x, motion=x.motion._replace(qd=qd)) for x, qd in zip(runs, speeds, strict=True)]


def _typical_speed(runs: Sequence[Run]) -> JointVector:
    """The root-mean-square speed; for a joint that never moves, a share of the liveliest one's."""
    typical = np.sqrt(np.square(np.concatenate([x.motion.qd[x.use] for x in runs])).mean(axis=0))
    return np.maximum(typical, _STILL * typical.max())


def runs_for_files(held: HeldOut) -> list[Run]:
    """The held-out runs, with a speed that is zero at rest, as friction · sign q̇ needs.

    That is the log's own speed, where it has one that agrees with its positions.
    """
    runs, typical = [], _typical_speed(held.runs)
    for run, recording in zip(without_noise_at_rest(held.runs), held.recordings, strict=True):
        speed = run.motion.qd
        if "qd" in recording.channels and run.use.any():
            logged = filled(recording.time, recording.channels["qd"])
            agrees = rmse(logged[run.use], run.motion.qd[run.use]) < _AGREEMENT * typical
            speed = np.where(agrees, logged, speed)
        runs.append(replace(run, motion=run.motion._replace(qd=speed)))
    return runs
