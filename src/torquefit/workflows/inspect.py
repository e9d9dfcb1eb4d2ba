"""`inspect`: what torquefit understands of a robot and its logs, and what looks wrong."""

import itertools
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from torquefit.diagnosis.run import diagnose, in_order
from torquefit.diagnosis.summary import log_tables, robot_table
from torquefit.diagnosis.template import setup_template
from torquefit.errors import InputError, notice
from torquefit.files import PathLike, write_text
from torquefit.guard import claim_file, grant, guarded
from torquefit.logs.contents import Contents
from torquefit.logs.formats.detect import open_tables
from torquefit.logs.guess import guess_columns
from torquefit.logs.joints import Joints
from torquefit.logs.lines import Lacking, cured
from torquefit.logs.read import LogSource, read_recording, read_with_contents
from torquefit.logs.recording import Finding, Recording
from torquefit.numerics.precision import float64
from torquefit.progress import Progress, silent
from torquefit.robot.description import Robot
from torquefit.robot.load import RobotSource, active_joints, load_optional_robot
from torquefit.robot.setup.root import Setup, SetupSource, load_setup
from torquefit.tables import Table
from torquefit.workflows.arguments import Logs, listed


@dataclass(frozen=True)
class InspectResult:
    """The findings, warnings first; the logs as `fit` would see them; and summaries to print."""

    findings: tuple[Finding, ...]
    recordings: tuple[Recording, ...]
    tables: tuple[Table, ...]


@guarded
@float64
def inspect(
    robot: RobotSource,
    logs: Logs = (),
    *,
    validate: Logs = (),
    setup: SetupSource = None,
    write_setup: PathLike | None = None,
    progress: Progress = silent,
) -> InspectResult:
    """Read a description and its logs, and run the checks that `fit` runs.

    Args:
        robot: A URDF, xacro, MJCF or DH file, "kr300", or "none".
        logs: One log or a list of them: paths, data frames, or mappings of names to arrays.
        validate: Logs meant for validation, which should not repeat a motion of `logs`.
        write_setup: Where to write a commented setup file. A log whose columns cannot be bound
            is then a finding and not an error, and the file suggests a mapping for it.
    """
    if write_setup and isinstance(setup, str | os.PathLike) and Path(setup) == Path(write_setup):
        grant(setup)  # Its keys carry over, and a copy of it is kept.
    claim_file(write_setup, "--write-setup")
    description, settings = load_optional_robot(robot, setup)
    known = Joints.of(description, settings, None)
    tables = [robot_table(description, settings)] if description else []
    findings: list[Finding] = []
    guesses: dict[str, list[str | int]] = {}
    groups: tuple[list[Recording], list[Recording]] = ([], [])
    sources = [
        (group, source)
        for group, given in zip(groups, (logs, validate), strict=True)
        for source in listed(given)
    ]
    for number, (group, source) in enumerate(sources):
        progress("Reading the logs", number / len(sources))
        try:
            recording, found = _read(source, description, known, settings, findings)
        except InputError as error:
            if write_setup is None:
                raise
            name = os.fspath(source) if isinstance(source, str | os.PathLike) else "data"
            try:
                table = open_tables(source, settings.log, known.names)[0]
                guesses = guesses or guess_columns(table, known.usual_count)
            except Lacking:
                pass  # Its own message has the keys that open it.
            findings.append(_as_finding("unmapped", name, error))
            continue
        group.append(recording)
        # Logs with the same columns need them listed only once.
        shown = [table.rows for table in tables]
        *columns, extent = log_tables(recording, found)
        tables += [*(table for table in columns if table.rows not in shown), extent]
        findings += _absent_joints(description, settings, recording)
    progress("Checking", 0.0)
    findings = in_order(findings + diagnose(description, settings, *groups))
    recordings = (*groups[0], *groups[1])
    if write_setup is not None:
        joints = known.names or (recordings[0].joints if recordings else ())
        _write(
            Path(write_setup), setup_template(joints, load_setup(setup).stated(), guesses, findings)
        )
    return InspectResult(tuple(findings), recordings, tuple(tables))


def _read(
    source: LogSource, robot: Robot | None, known: Joints, setup: Setup, findings: list[Finding]
) -> tuple[Recording, Contents | None]:
    """With torques if possible; the positions are worth a look even if not."""
    if isinstance(source, Recording):
        return read_recording(source, robot, setup, need=("q",)), None

    try:
        return read_with_contents(source, known, setup, ("q", "tau"))
    except InputError as error:
        try:
            recording, found = read_with_contents(source, known, setup, ("q",))
        except Lacking as second:
            raise (error if getattr(error, "keys", None) else second) from None
        # A servo's log has commands in place of torques, and lacks nothing.
        if "ref" not in recording.channels or getattr(error, "what", "") != "tau":
            findings.append(_as_finding("no-torque", recording.source, error))
        return recording, found


def _as_finding(kind: str, source: str, error: InputError) -> Finding:
    message = str(error).partition("\n")[0].partition(" `torquefit inspect")[0]
    evidence, _, fix = message.removeprefix(source).lstrip(":, ").rpartition(". ")
    evidence = f"it {evidence}" if evidence.startswith(("has", "holds", "does")) else evidence
    if keys := getattr(error, "keys", None):
        return cured({"log": keys}, kind, source, evidence)
    return Finding(kind, "warning", source, evidence, fix)


def _absent_joints(robot: Robot | None, setup: Setup, recording: Recording) -> list[Finding]:
    free = active_joints(robot, setup) if robot else ()
    absent = tuple(joint for joint in free if joint not in recording.joints)
    evidence = f"it lacks {', '.join(absent)}, which will be locked at 0"
    fix = "For another position, set lock under [joints.NAME]."
    return [Finding("not-logged", "note", recording.source, evidence, fix, absent)] * bool(absent)


def _write(path: Path, text: str) -> None:
    """A file that is already there may hold a user's work, so it is kept beside the new one."""
    if path.is_file() and path.read_bytes() != text.encode():
        names = (f"{path}.bak{number or ''}" for number in itertools.count())
        backup = next(name for name in names if not os.path.exists(name))
        shutil.copy2(path, backup)
        notice(f"The earlier {path.name} is kept as {backup}.")
    write_text(path, text)
