"""`compensate`: the commands that make position servos follow a trajectory."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from torquefit.errors import InputError, notice
from torquefit.files import PathLike
from torquefit.guard import claim_file, guarded
from torquefit.logs.motion import Motion
from torquefit.logs.write import joint_columns, write_table
from torquefit.models.planned import torque_of
from torquefit.models.servo import ServoModel
from torquefit.motion.restrictions import Restrictions
from torquefit.motion.trajectory import Trajectory, read_trajectory
from torquefit.numerics.precision import float64
from torquefit.progress import Progress, silent
from torquefit.robot.description import UNLIMITED, Robot
from torquefit.robot.limits import Limits, joint_limits
from torquefit.robot.setup.root import Setup, SetupSource
from torquefit.servo.compensation import compensated
from torquefit.storage.model_file import ModelSource, load
from torquefit.tables import Table
from torquefit.workflows.arguments import check_ranges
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
    reach: float = 0.1,
    out: PathLike | None = None,
    progress: Progress = silent,
) -> CompensateResult:
    """Find the position commands under which the joints follow `trajectory`, one for each row.

    Args:
        model: A model from `fit --model servo`.
        trajectory: A file, a data frame or a `Trajectory`, at the rate at which commands are sent.
        setup: Laid over the model's own, for other joint limits, gains or another payload.
        reach: How far a command may go beyond the trajectory's nearby rows and the sag under
            load, in rad, or a quarter of it in m.
        out: A CSV file to write as well.
    """
    check_ranges(reach=(reach, 0.001, 100))
    claim_file(out)
    stored = load(model)
    if not isinstance(stored.model, ServoModel) or stored.robot is None:
        raise InputError(
            f"{label(model)}: is a {stored.family} model. Give one from `fit --model servo`; for a "
            "robot that takes torques, use `export --to table`."
        )
    servo, settings = restated_servo(stored, setup)
    wanted = read_trajectory(trajectory, stored.robot, settings, servo.joints, sent=True)
    limits, q = _command_limits(stored.robot, settings, servo.joints), wanted.motion.q
    torque = torque_of(servo.mechanics(), settings, servo.joints)
    restrictions = Restrictions.of(settings, servo.joints, limits, torque)
    for breach in restrictions.violations(_as_rows(wanted, q), _NEGLIGIBLE)[:1]:
        raise InputError(
            f"The trajectory is beyond its range or another limit ({breach}). Change it, or that "
            "limit under [joints.NAME]. `torquefit path` plans one within the limits."
        )
    limits = restrictions.of_joints()
    reaches = np.where(servo.described.tree.prismatic, reach / 4, reach)
    found = compensated(servo, wanted.time, wanted.motion, limits, reaches, progress)
    replace(restrictions, torque=None).check(_as_rows(wanted, found.commands), _NEGLIGIBLE)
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


def _command_limits(robot: Robot, setup: Setup, joints: tuple[str, ...]) -> Limits:
    """The joints' limits, within the range of each position actuator's command."""
    limits, actuators = (
        joint_limits(robot, setup, joints),
        [robot.joints[j].drive.actuator for j in joints],
    )
    ranges = np.array([a.command if a and a.kind == "position" else UNLIMITED for a in actuators])
    lower, upper = np.maximum(limits.lower, ranges[:, 0]), np.minimum(limits.upper, ranges[:, 1])
    return replace(limits, lower=lower, upper=upper)


def _as_rows(wanted: Trajectory, q: np.ndarray) -> Trajectory:
    """`q` with the rates from row to row, which smooth no step, less what rounding explains."""
    digits = (d for d in range(3, 10) if np.abs(q - q.round(d)).max() < 1e-13)
    rates, rounding, steps = [q], 0.5 * 10.0 ** -next(digits, 15), np.diff(wanted.time)[:, None]
    for spans in (steps, (steps[1:] + steps[:-1]) / 2):
        rates.append(np.diff(rates[-1], axis=0) / spans)
    for order in (1, 2):
        noise = rounding * (2 / steps.min()) ** order
        rates[order] = np.pad(rates[order] - rates[order].clip(-noise, noise), ((0, order), (0, 0)))
    return replace(wanted, motion=Motion(*rates))
