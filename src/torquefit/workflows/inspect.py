"""`inspect`: what torquefit understands of a robot and its logs, and what looks wrong."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from torquefit.diagnosis.description import as_finding, check_description, drive_table, robot_table
from torquefit.diagnosis.template import setup_template
from torquefit.errors import InputError
from torquefit.files import PathLike, write_text
from torquefit.guard import claim_file, grant, guarded
from torquefit.logs.joints import Joints
from torquefit.logs.recording import Finding, Recording
from torquefit.progress import Progress, overall, silent
from torquefit.robot.description import Robot
from torquefit.robot.left_out import light_linkages, of_description
from torquefit.robot.load import RobotSource, active_joints, load_optional_robot
from torquefit.robot.setup.root import Setup, SetupSource, load_setup
from torquefit.tables import Table

if TYPE_CHECKING:
    from torquefit.workflows.arguments import Logs


@dataclass(frozen=True)
class InspectResult:
    """The findings, warnings first; the logs as `fit` would see them; and summaries to print."""

    findings: tuple[Finding, ...]
    recordings: tuple[Recording, ...]
    tables: tuple[Table, ...]


@guarded
def inspect(
    robot: RobotSource,
    logs: "Logs" = (),
    *,
    validate: "Logs" = (),
    setup: SetupSource = None,
    write_setup: PathLike | None = None,
    progress: Progress = silent,
) -> InspectResult:
    """Read a description and its logs, and run the checks that `fit` runs.

    Args:
        robot: A URDF, xacro, MJCF or DH file, "kr300", "none", or the path of a model file.
        logs: One log or a list of them: paths, data frames, or mappings of names to arrays.
        validate: Logs meant for validation, which should not repeat a motion of `logs`.
        write_setup: Where to write a commented setup file. A log whose columns cannot be bound
            is then a finding and not an error, and the file suggests a mapping for it.
    """
    if write_setup and isinstance(setup, str | os.PathLike) and Path(setup) == Path(write_setup):
        grant(setup)  # Its keys carry over, and a copy of it is kept.
    claim_file(write_setup, "--write-setup")
    if isinstance(robot, str | os.PathLike) and os.fspath(robot).lower().endswith(".tqf"):
        from torquefit.workflows.sources import calibrated_source  # It imports JAX, which is slow.

        robot, setup, _ = calibrated_source(robot, setup, None)
    description, settings = load_optional_robot(robot, setup)
    described = (
        [robot_table(description, settings), drive_table(description)] if description else []
    )
    tables = [table for table in described if table]
    findings: list[Finding] = []
    recordings: tuple[Recording, ...] = ()
    guesses: dict[str, list[str | int]] = {}
    if not all(x is None or (isinstance(x, list | tuple) and not x) for x in (logs, validate)):
        from torquefit.workflows.inspect_logs import inspect_logs

        findings, recordings, of_logs, guesses = inspect_logs(
            description, settings, logs, validate, write_setup is not None, overall(progress)
        )
        tables += of_logs
    elif description:
        held = light_linkages(description, settings)
        free = [name for name in active_joints(description, settings) if name not in held]
        gaps = map(as_finding, of_description(description, settings, free, "fit"))
        found = (*_unassembled(description, settings, free), *gaps, *check_description(description))
        findings = sorted(found, key=lambda x: x.level != "warning")
    if write_setup is not None:
        joints = Joints.of(description, settings, None).names
        joints = joints or (recordings[0].joints if recordings else ())
        stated = load_setup(setup).stated()
        write_text(write_setup, setup_template(joints, stated, guesses, findings))
    return InspectResult(tuple(findings), recordings, tuple(tables))


def _unassembled(robot: Robot, setup: Setup, joints: list[str]) -> list[Finding]:
    """A warning if the robot's loops do not close, or its drives do not settle them."""
    if not robot.looped:
        return []
    from torquefit.mechanics.tree import build_tree  # It imports JAX, which is slow.

    try:
        build_tree(robot, setup, joints)
    except InputError as error:
        evidence, _, fix = str(error).removeprefix(f"{robot.source}: ").partition(". ")
        return [Finding("loop-open", "warning", robot.source, evidence, fix)]
    return []
