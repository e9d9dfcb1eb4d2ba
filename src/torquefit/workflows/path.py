"""`path`: a timed joint trajectory from lines, arcs, splines and joint moves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from torquefit.errors import InputError, notice
from torquefit.files import PathLike
from torquefit.guard import claim_file, guarded
from torquefit.models.nominal import nominal_model
from torquefit.models.planned import torque_of
from torquefit.motion.chain import Chain
from torquefit.motion.collision.clearance import Clearance
from torquefit.motion.collision.gaps import PairGap
from torquefit.motion.limits import planning_limits
from torquefit.motion.path_file import read_path
from torquefit.motion.planner import Plan, plan
from torquefit.motion.restrictions import Restrictions
from torquefit.motion.summary import limits_table, moves_table
from torquefit.motion.trajectory import Trajectory, write_trajectory
from torquefit.numerics.precision import float64
from torquefit.progress import Progress, overall, silent
from torquefit.robot.description import Robot
from torquefit.robot.load import RobotSource
from torquefit.robot.setup.root import Setup, SetupSource
from torquefit.storage.model_file import ModelFile, ModelSource
from torquefit.tables import Table
from torquefit.workflows.resonances import modes_along
from torquefit.workflows.sources import calibrated_chain, load_geometry, planning_model

_SAMPLES = 600
"""Random postures, which tell the shapes that touch by construction."""


@dataclass(frozen=True)
class PathResult:
    """The trajectory, with tables of its moves and of the share of each limit that it uses.

    `unchecked` has sentences on what could not be checked.
    """

    trajectory: Trajectory
    tables: tuple[Table, ...]
    unchecked: tuple[str, ...] = ()


@guarded
@float64
def path(
    robot: ModelSource | RobotSource,
    path: PathLike | Mapping[str, Any],
    *,
    model: ModelSource | None = None,
    setup: SetupSource = None,
    frame: str | None = None,
    rate: float = 1000.0,
    out: PathLike | None = None,
    report: PathLike | None = None,
    progress: Progress = silent,
) -> PathResult:
    """Plan a path as a joint trajectory with four continuous derivatives, within the limits.

    Args:
        robot: A URDF, xacro, MJCF or DH file, "kr300", or a model with its own geometry and sag.
        path: A path file, or its content as a mapping.
        model: A model file, whose torque and setup then replace the description's. By default
            `robot`, if that is a fitted model.
        setup: A setup file or mapping, for limits, locked joints and the model's payload.
        frame: The link that follows the path; by default the file's, else the one that was
            calibrated, or else the tip.
        rate: Rows per second.
        out: The CSV file to write.
        report: The HTML page to write.
        progress: Called with the stage and the fraction of the work that is done.

    Raises:
        InputError: Also for a path that is out of reach, singular or collides; it names the place.
    """
    if not 0 < rate < np.inf:
        raise InputError(f"--rate is {rate:g}. Give the rows per second, such as 1000.")
    claim_file(out)
    claim_file(report, "--report")
    content, source = read_path(path)
    stored = planning_model(robot, model, setup)
    description, settings = load_geometry(robot, stored.setup if stored else setup, stored)
    frame, place = frame or content.frame, "" if frame else source
    chain = calibrated_chain(description, settings, frame, place, robot, model)
    restrictions = _restrictions(description, settings, chain.joints, stored)
    modes = modes_along(stored, chain) if stored else None
    planned = plan(chain, content, source, restrictions, rate, modes, overall(progress))
    unchecked = _check_clearance(description, settings, chain, planned)
    restrictions.check(planned.trajectory)
    if np.isfinite(restrictions.limits.torque_rate).any():
        unchecked += ("The torque rate: friction makes it jump at every start and reversal.",)
    tables = (moves_table(chain, planned), limits_table(planned.trajectory, restrictions))
    if out is not None:
        write_trajectory(planned.trajectory, out)
    if report is not None:
        from torquefit.report.path import path_page

        path_page(description.name, chain, planned, restrictions, tables, unchecked).write(report)
    return PathResult(planned.trajectory, tables, unchecked)


def _check_clearance(robot: Robot, setup: Setup, chain: Chain, planned: Plan) -> tuple[str, ...]:
    """Refuse a path that collides in any row. Returns what could not be checked.

    The robot does stand at the start. So it may stay as close as it is there, and links whose
    shapes overlap there are only drawn too coarsely.
    """
    q = planned.trajectory.motion.q
    clearance = Clearance(robot, setup, chain.tree, chain.random(_SAMPLES, 0), q[0])
    start = clearance.room(q[:1])[0][0]
    overlap = start < -np.array(clearance.margins)
    coarse = overlap & np.array([isinstance(gap, PairGap) for gap in clearance.gaps], bool)
    least = np.where(coarse, -np.inf, np.minimum(start, 0) * ~overlap - 1e-6)
    for leg in planned.legs if clearance.gaps else ():
        room = clearance.least_room(q[leg.rows])
        for gap in np.flatnonzero(room < least)[np.argsort(room[room < least])]:
            raise InputError(
                f"{leg.place}: {clearance.intrusion(int(gap), room[gap])}. Move the "
                "path, or correct floor, box, margin or ignore under [collision]."
            )
    pairs = ", ".join(dict.fromkeys(map(str, compress(clearance.gaps, coarse))))
    overlapping = [f"Contact between {pairs}: their shapes overlap at the start."] * bool(pairs)
    return (*clearance.unchecked, *overlapping)


def _restrictions(
    robot: Robot, setup: Setup, joints: Sequence[str], stored: ModelFile | None
) -> Restrictions:
    """With the torque of the model, or else of the description."""
    model = stored.model if stored else nominal_model(robot, setup)
    if foreign := [name for name in model.joints if name not in robot.movable]:
        raise InputError(
            f"--model: has the joints {', '.join(foreign)}, which this robot lacks. Use a model "
            "that was fitted to this robot."
        )
    limits = planning_limits(robot, setup, joints)
    known = zip(joints, limits.torque, strict=True)
    unchecked = [name for name, limit in known if np.isinf(limit) or name not in model.joints]
    if stored and unchecked:
        notice(
            f"The torque of {', '.join(unchecked)} is not limited: it needs a joint of the model "
            "and a torque under [joints.NAME] in the setup file."
        )
    return Restrictions.of(setup, joints, limits, torque_of(model, setup, joints))
