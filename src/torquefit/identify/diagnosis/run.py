"""All checks of a description and its logs, cheap enough to run before every fit."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from torquefit.identify.diagnosis.channels import check_stuck, check_velocity
from torquefit.identify.diagnosis.description import check_description, placeholders
from torquefit.identify.diagnosis.motion import check_repeats, check_travel, check_units, sources
from torquefit.identify.diagnosis.physics import check_physics
from torquefit.identify.diagnosis.probe import Probe
from torquefit.logs.recording import Finding, Recording
from torquefit.robot.description import Robot
from torquefit.robot.setup.root import Setup

_LEVELS = ("warning", "repaired", "note")
_FEWEST_ROWS = 20


def diagnose(
    robot: Robot | None,
    setup: Setup,
    recordings: Sequence[Recording],
    validation: Sequence[Recording] = (),
) -> list[Finding]:
    """What the reader repaired and what looks wrong, warnings first. Nothing is changed."""
    findings = list(check_description(robot)) if robot else []

    def screened(logs: Sequence[Recording]) -> list[Recording]:
        """The logs that are long enough to judge, in radians even if they were not read so."""
        kept = []
        for recording in logs:
            findings.extend(recording.findings)
            if len(recording) >= _FEWEST_ROWS:
                units, converted = check_units(robot, recording)
                findings.extend([*units, *check_stuck(recording), *check_velocity(recording)])
                kept.append(converted)
        return kept

    with np.errstate(all="ignore"):
        training, held_out = screened(recordings), screened(validation)
        findings += check_travel(robot, training)
        for recording in held_out:
            findings += check_repeats(training, recording)
        for joints in (
            dict.fromkeys(each.joints for each in (*training, *held_out)) if robot else ()
        ):
            assert robot is not None
            probe = Probe(robot, setup, joints, trusted=2 * len(placeholders(robot)) < len(joints))
            for logs in (training, held_out):
                alike = [each for each in logs if each.joints == joints]
                findings += check_physics(probe, robot, setup, alike)
    return sorted(_merged(findings), key=lambda finding: _LEVELS.index(finding.level))


def _merged(findings: list[Finding]) -> list[Finding]:
    """Logs that share a finding word for word share its entry."""
    groups: dict[Finding, list[Finding]] = {}
    for finding in findings:
        groups.setdefault(replace(finding, source=""), []).append(finding)
    return [replace(finding, source=sources(each)) for finding, each in groups.items()]
