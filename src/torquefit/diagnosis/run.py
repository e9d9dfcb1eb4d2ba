"""All checks of a description and its logs, cheap enough to run before every fit."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from torquefit.diagnosis.channels import check_stuck, check_velocity
from torquefit.diagnosis.description import check_description, placeholders
from torquefit.diagnosis.motion import (
    check_rate,
    check_repeats,
    check_travel,
    check_units,
    sources,
)
from torquefit.diagnosis.physics import check_physics
from torquefit.diagnosis.probe import Probe
from torquefit.logs.recording import Finding, Recording
from torquefit.robot.description import Robot
from torquefit.robot.setup.root import Setup

_LEVELS = ("warning", "repaired", "note")
_FEWEST_ROWS = 20  # In fewer, nothing can be called unusual.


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
                stuck, sound = check_stuck(recording)
                velocities = check_velocity(replace(recording, usable=sound))
                findings.extend([*check_rate(recording), *units, *stuck, *velocities])
                kept.append(replace(converted, usable=sound if sound.any() else recording.usable))
        return kept

    with np.errstate(all="ignore"):
        training, held_out = screened(recordings), screened(validation)
        findings += check_travel(robot, training)
        for recording in held_out:
            findings += check_repeats(training, recording)
        if robot is not None:
            findings += _against_dynamics(robot, setup, training, held_out)
    return in_order(findings)


def _against_dynamics(robot: Robot, setup: Setup, *groups: list[Recording]) -> Iterator[Finding]:
    measured = [[each for each in logs if "tau" in each.channels] for logs in groups]
    for joints in dict.fromkeys(each.joints for logs in measured for each in logs):
        probe = Probe(robot, setup, joints, trusted=2 * len(placeholders(robot)) < len(joints))
        for logs in measured:
            alike = [each for each in logs if each.joints == joints]
            yield from check_physics(probe, robot, setup, alike)


def in_order(findings: list[Finding]) -> list[Finding]:
    """Warnings first. Logs that share a finding word for word share its entry."""
    groups: dict[Finding, list[Finding]] = {}
    for finding in findings:
        groups.setdefault(replace(finding, source=""), []).append(finding)
    merged = [replace(finding, source=sources(each)) for finding, each in groups.items()]
    return sorted(merged, key=lambda finding: _LEVELS.index(finding.level))
