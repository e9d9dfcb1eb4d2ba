"""All checks of a description and its logs, cheap enough to run before every fit."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from torquefit.diagnosis.channels import check_commands, check_stuck, check_velocity
from torquefit.diagnosis.description import check_description, placeholders
from torquefit.diagnosis.explain import explain
from torquefit.diagnosis.motion import check_rate, check_repeats, check_travel, sources
from torquefit.diagnosis.positions import check_positions
from torquefit.diagnosis.probe import Probe
from torquefit.diagnosis.sample import Sample, take_sample
from torquefit.diagnosis.scale import check_scale
from torquefit.diagnosis.search import search
from torquefit.diagnosis.servos import servo_faults
from torquefit.diagnosis.suspects import PER_PARAMETER
from torquefit.diagnosis.torques import check_limits, check_torques
from torquefit.errors import InputError
from torquefit.logs.lines import Keys, block, merged, with_keys
from torquefit.logs.recording import Finding, Recording
from torquefit.robot.description import Robot
from torquefit.robot.setup.root import Setup

_LEVELS = ("warning", "repaired", "note")
_FEWEST_ROWS = 20  # In fewer, nothing can be called unusual.
_CAUSES = ("torque-scale", "joints-swapped")  # Either takes a torque beyond its joint's limit.
_NO_CURE = (
    "The setup lines that should cure it were tried on the log, and do not. Check the headers' "
    "units and the setup file, or correct it where the log is made."
)

_SEARCHES = 3  # Logs with other faults than these are found once those are mended.


def diagnose(
    robot: Robot | None,
    setup: Setup,
    recordings: Sequence[Recording],
    validation: Sequence[Recording] = (),
) -> list[Finding]:
    """What the reader repaired and what looks wrong, warnings first. Nothing is changed."""
    checks = _Checks(robot)
    with np.errstate(all="ignore"):
        findings, (training, held_out) = checks.of(setup, recordings, validation)
        findings = checks.tried(setup, findings, [*recordings, *validation])
        # A tool is weighed with whichever joints carry it.
        if not setup.fit.only or not all("payload" in name for name in setup.fit.only):
            findings += check_travel(robot, training)
        for recording in held_out:
            findings += check_repeats(training, recording)
    return in_order([*(check_description(robot) if robot else ()), *findings])


class _Checks:
    """The checks of single logs. They share their probes, which take a while to compile."""

    def __init__(self, robot: Robot | None) -> None:
        self._robot = robot
        self._probes: dict[tuple[object, ...], Probe] = {}

    def _probe(self, setup: Setup, joints: tuple[str, ...]) -> Probe:
        assert self._robot is not None
        if (key := (joints, setup.gravity, repr(setup.coupling))) not in self._probes:
            trusted = 2 * len(placeholders(self._robot)) < len(joints)
            self._probes[key] = Probe(self._robot, setup, joints, trusted)
        return self._probes[key]

    def of(
        self, setup: Setup, *groups: Sequence[Recording]
    ) -> tuple[list[Finding], list[list[Recording]]]:
        """The findings, and each group's logs that can be judged, in SI even if not read so."""
        findings: list[Finding] = []
        screened = [[*self._screened(setup, logs, findings)] for logs in groups]
        commanded = [log for log in screened[0] if "ref" in log.channels]
        commanded = [log for log in commanded if log.joints == commanded[0].joints]
        named = {each.kind for each in findings}
        # Where there are torques, they tell a wrong zero better.
        if commanded and "tau" not in commanded[0].channels and "command-mismatch" not in named:
            findings += servo_faults(self._robot, setup, commanded).findings
        if (robot := self._robot) is None:
            return findings, screened
        for logs in screened:
            measured = [each for each in logs if np.any(each.channels.get("tau", 0))]
            # The physics below is that of a fixed base.
            for joints in dict.fromkeys(each.joints for each in measured if setup.base is None):
                alike = [each for each in measured if each.joints == joints]
                findings += check_physics(self._probe(setup, joints), robot, setup, alike)
            named = {j for each in findings if each.kind in _CAUSES for j in each.joints}
            findings += (f for each in measured for f in check_limits(robot, setup, each, named))
        return findings, screened

    def _screened(
        self, setup: Setup, logs: Sequence[Recording], findings: list[Finding]
    ) -> Iterator[Recording]:
        for recording in logs:
            findings += recording.findings
            if len(recording) < _FEWEST_ROWS:
                continue
            probe = partial(self._probe, setup, recording.joints) if self._robot else None
            units, converted = check_positions(self._robot, setup, recording, probe)
            torques, judged = check_torques(converted or recording, probe if converted else None)
            stuck, sound = check_stuck(judged)
            as_logged = replace(recording, usable=sound)
            findings += [*check_rate(recording), *units, *torques, *stuck]
            findings += [*check_velocity(as_logged, setup), *check_commands(as_logged, setup)]
            if converted:
                yield replace(judged, usable=sound if sound.any() else recording.usable)

    def tried(
        self, setup: Setup, findings: list[Finding], logs: Sequence[Recording]
    ) -> list[Finding]:
        """The findings, each without its setup lines if the log, read with them, shows it again.

        A log's lines are tried together, and logs with the same lines share one trial.
        """
        trials: dict[str, list[list[Finding] | None]] = {}
        checked = []
        for finding in findings:
            same = [each for each in logs if each.source == finding.source and each.reread]
            if finding.setup and same:
                keys = merged(*(each.setup for each in findings if each.source == finding.source))
                if (text := block(keys)) not in trials:
                    trials[text] = [self._left(setup, keys, each) for each in same]
                if all(left is None or _recurs(finding, left) for left in trials[text]):
                    finding = replace(finding, fix=_NO_CURE, setup={})
            checked.append(finding)
        return checked

    def _left(self, setup: Setup, keys: Keys, recording: Recording) -> list[Finding] | None:
        """What is found once `keys` are set; None if the log cannot be read with them."""
        assert recording.reread is not None
        try:
            changed = with_keys(setup, keys)
            return self.of(changed, [recording.reread(changed)])[0]
        except InputError:
            return None


def _recurs(finding: Finding, left: Sequence[Finding]) -> bool:
    return any(
        each.kind == finding.kind and (not each.joints or {*each.joints} & {*finding.joints})
        for each in left
    )


def in_order(findings: list[Finding]) -> list[Finding]:
    """Warnings first. Logs that share a finding word for word share its entry."""
    groups: dict[Finding, list[Finding]] = {}
    for finding in findings:
        groups.setdefault(replace(finding, source=""), []).append(finding)
    shared = [replace(finding, source=sources(each)) for finding, each in groups.items()]
    return sorted(shared, key=lambda finding: _LEVELS.index(finding.level))


def check_physics(
    probe: Probe, robot: Robot, setup: Setup, recordings: Sequence[Recording]
) -> Iterator[Finding]:
    """Search the log that fits worst, and see which of the others share its faults.

    Searching every log would cost too much for a check that runs before each fit.
    """
    plain = probe.as_logged()

    def priority(pair: tuple[Recording, Sample]) -> tuple[int, float]:
        """A log in which a joint rests fits it badly through no fault, and has least to tell."""
        fit = probe.fit(pair[1], plain)
        return int(pair[1].moving.sum()), float(np.log(fit.rms / fit.spread).sum())

    sampled = [(each, take_sample(each)) for each in recordings]
    pending = [(each, sample) for each, sample in sampled if sample and sample.moving.any()]
    pending.sort(key=priority, reverse=True)
    for _ in range(_SEARCHES):
        if not pending:
            return
        searched, sample = pending[0]
        faults = search(probe, sample, plain)
        reading = faults[-1].suspect.reading if faults else plain
        # Each mix includes those that were found before it.
        mixes = [fault for fault in faults if fault.suspect.kind == "mixed-angles"]
        last = [fault for fault in faults if not any(fault is each for each in mixes[:-1])]
        found = [finding for fault in last for finding in explain(fault, searched, setup)]
        scale = check_scale(probe, robot, setup, searched, sample, reading)
        others = []
        for recording, rows in pending:
            if recording is searched or (
                (found or scale)
                and probe.fit(rows, reading).cost < probe.fit(rows, plain).cost - PER_PARAMETER
            ):
                yield from (replace(each, source=recording.source) for each in (*found, *scale))
            elif found or (scale and faults):
                others.append((recording, rows))
            else:
                yield from check_scale(probe, robot, setup, recording, rows, plain)
        pending = others
