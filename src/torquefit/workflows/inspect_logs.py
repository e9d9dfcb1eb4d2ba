"""The part of `inspect` that reads and checks logs. Only this part needs JAX and SciPy."""

import os

from torquefit.diagnosis.description import as_finding
from torquefit.diagnosis.run import diagnose, in_order
from torquefit.diagnosis.summary import log_tables
from torquefit.errors import InputError
from torquefit.logs.contents import Contents
from torquefit.logs.formats.detect import open_tables
from torquefit.logs.joints import Joints
from torquefit.logs.lines import Lacking, cured
from torquefit.logs.read import LogSource, check_loops, read_recording, read_with_contents
from torquefit.logs.recording import Finding, Recording
from torquefit.logs.remedies import guess_columns
from torquefit.numerics.precision import float64
from torquefit.progress import Progress
from torquefit.robot.description import Robot
from torquefit.robot.left_out import of_unread
from torquefit.robot.setup.root import Setup, load_setup
from torquefit.tables import Table
from torquefit.workflows.arguments import Logs, listed
from torquefit.workflows.fit_inputs import floats, gaps_of


@float64
def inspect_logs(
    description: Robot | None,
    settings: Setup,
    logs: Logs,
    validate: Logs,
    guessing: bool,
    progress: Progress,
) -> tuple[list[Finding], tuple[Recording, ...], list[Table], dict[str, list[str | int]]]:
    """Findings, recordings and tables; with `guessing`, columns for a log that has none bound."""
    if floats(description, settings, listed(logs)):
        settings = load_setup({"base": {}}, settings)
    known = Joints.of(description, settings, None)
    tables: list[Table] = []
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
            if not guessing:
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
        findings += map(as_finding, gaps_of(description, settings, [recording]))
        if description:
            held = recording.joints, recording.unread, recording.source
            findings += map(as_finding, of_unread(description, settings, *held))
            try:
                check_loops(description, settings, recording)
            except InputError as error:
                findings.append(_as_finding("loop-open", recording.source, error))
    progress("Checking", 0.0)
    findings = in_order([*dict.fromkeys(findings), *diagnose(description, settings, *groups)])
    recordings = (*groups[0], *groups[1])
    return findings, recordings, tables, guesses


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
