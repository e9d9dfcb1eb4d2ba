"""`compensate`: the commands that make position servos follow a trajectory."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from torquefit.errors import InputError, notice
from torquefit.files import PathLike
from torquefit.guard import claim_file, guarded
from torquefit.logs.write import joint_columns, write_table
from torquefit.models.servo import ServoModel
from torquefit.motion.trajectory import read_trajectory
from torquefit.numerics.precision import float64
from torquefit.progress import Progress, silent
from torquefit.robot.description import Robot
from torquefit.robot.limits import joint_limits
from torquefit.robot.setup.root import Setup, SetupSource
from torquefit.servo.compensation import compensated
from torquefit.storage.model_file import ModelSource, load
from torquefit.tables import Table
from torquefit.workflows.predict_servo import restated_servo
from torquefit.workflows.sources import label

_MISSED = 0.5
"""A joint that keeps this share of its error is one that the servo cannot move as wanted."""
_NEGLIGIBLE = 1e-3


@dataclass(frozen=True)
class CompensateResult:
    """`commands` has `time`, `ref_<joint>` and the expected `q_<joint>`, which is simulated."""

    commands: pl.DataFrame
    tables: tuple[Table, ...]


@guarded
@float64
def compensate(
    model: ModelSource,
    trajectory: Any,
    *,
    setup: SetupSource = None,
    out: PathLike | None = None,
    progress: Progress = silent,
) -> CompensateResult:
    """Find the position commands under which the joints follow `trajectory`, one for each row.

    Args:
        model: A model from `fit --model servo`.
        trajectory: A file, a data frame or a `Trajectory`, at the rate at which commands are sent.
        setup: Laid over the model's own, for other joint limits, gains or another payload.
        out: A CSV file to write as well.
    """
    claim_file(out)
    stored = load(model)
    if not isinstance(stored.model, ServoModel) or stored.robot is None:
        raise InputError(
            f"{label(model)}: is a {stored.family} model. Give one from `fit --model servo`; for a "
            "robot that takes torques, use `export --to table`."
        )
    servo, settings = restated_servo(stored, setup)
    wanted = read_trajectory(trajectory, stored.robot, settings, servo.joints)
    lower, upper = _command_range(stored.robot, settings, servo.joints)
    q = wanted.motion.q
    for row, joint in np.argwhere((q < lower - _NEGLIGIBLE) | (q > upper + _NEGLIGIBLE))[:1]:
        raise InputError(
            f"The trajectory takes {servo.joints[joint]} to {q[row, joint]:.4g} at "
            f"{wanted.time[row]:.4g} s, beyond its range of {lower[joint]:.4g} to "
            f"{upper[joint]:.4g}. Change it, or lower and upper under [joints.NAME]."
        )
    found = compensated(servo, wanted.time, wanted.motion, lower, upper, progress)
    before, after = (np.abs(each - q).mean(axis=0) for each in (found.plain, found.expected))
    if (missed := after > _MISSED * before + _NEGLIGIBLE).any():
        notice(
            f"{', '.join(np.array(servo.joints)[missed])} cannot follow within the limits of the "
            "servo and of its range. Slow the trajectory, or start it at rest."
        )
    columns = joint_columns({"ref": found.commands, "q": found.expected}, servo.joints)
    columns = {"time": wanted.time, **columns}
    if out is not None:
        write_table(out, columns)
    shift = np.abs(found.commands - q).max(axis=0)
    note = (
        "In mrad, or mm for a sliding joint: the model's mean error without and with compensation. "
        "The real robot adds the model's own error"
    )
    own = stored.about.get("mean_position_error")
    table = Table(
        "Tracking error (simulated)",
        ("joint", "without", "with", "largest change of the command"),
        list(zip(servo.joints, *(1e3 * x for x in (before, after, shift)), strict=True)),
        f"{note}, which was {1e3 * own:.3g} mrad on unseen motion." if own else f"{note}.",
    )
    return CompensateResult(pl.DataFrame(columns), (table,))


def _command_range(
    robot: Robot, setup: Setup, joints: tuple[str, ...]
) -> tuple[np.ndarray, np.ndarray]:
    limits, actuators = (
        joint_limits(robot, setup, joints),
        [robot.joints[j].drive.actuator for j in joints],
    )
    ranges = np.array(
        [a.command if a and a.kind == "position" else (-np.inf, np.inf) for a in actuators]
    )
    return np.maximum(limits.lower, ranges[:, 0]), np.minimum(limits.upper, ranges[:, 1])
