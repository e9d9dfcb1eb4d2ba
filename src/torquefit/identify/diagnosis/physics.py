"""Checks logs against the description's dynamics."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from torquefit.identify.diagnosis.explain import USUAL_GAINS, Context, explain, scale_fix
from torquefit.identify.diagnosis.probe import Fit, Probe, Reading
from torquefit.identify.diagnosis.sample import Sample, take_sample
from torquefit.identify.diagnosis.search import Fault, search
from torquefit.logs.recording import Finding, Recording
from torquefit.robot.description import Robot
from torquefit.robot.setup.root import Setup

_SEARCHES = 3


def check_physics(
    probe: Probe, robot: Robot, setup: Setup, recordings: Sequence[Recording]
) -> Iterator[Finding]:
    """Search the log that fits worst, and see which of the others share its faults.

    Searching every log would cost too much for a check that runs before each fit.
    """
    plain = probe.as_logged()
    pending = [
        (each, sample)
        for each in recordings
        if (sample := take_sample(each)) and sample.moving.any()
    ]
    fits = {id(sample): probe.fit(sample, plain) for _, sample in pending}
    # A log in which a joint rests fits it badly through no fault, and has least to tell.
    pending.sort(key=lambda pair: (-pair[1].moving.sum(), -fits[id(pair[1])].cost))
    for _ in range(_SEARCHES):
        if not pending:
            return
        (recording, sample), *others = pending
        faults = search(probe, sample, plain)
        context = Context(recording.source, recording.joints, sample.lags, setup)
        found = [(fault, finding) for fault in faults for finding in explain(fault, context)]
        yield from (finding for _, finding in found)
        pending = []
        for other, rows in others:
            shared = [finding for fault, finding in found if _shares(probe, rows, fault)]
            yield from (replace(finding, source=other.source) for finding in shared)
            if len(shared) < len(found):
                pending.append((other, rows))
            elif not faults:
                yield from _weak_joints(robot, setup, other, rows, plain, fits[id(rows)])
        reading = faults[-1].suspect.reading if faults else plain
        yield from _weak_joints(
            robot, setup, recording, sample, reading, probe.fit(sample, reading)
        )


def _shares(probe: Probe, sample: Sample, fault: Fault) -> bool:
    return (
        probe.fit(sample, fault.suspect.reading).cost < probe.fit(sample, fault.earlier).cost - 0.1
    )


def _weak_joints(
    robot: Robot, setup: Setup, recording: Recording, sample: Sample, reading: Reading, fit: Fit
) -> Iterator[Finding]:
    """A wrist's torque is nearly all friction, so only its neighbours show what size it should be.

    In a geared arm, friction is a similar share of every joint's torque limit. Where no limits
    are known, it still never falls 30-fold from one joint to the next.
    """
    names = recording.joints
    if len(names) < 3:
        return
    limits = np.array([setup.joint(name).torque or robot.joints[name].effort for name in names])
    turning = np.array([robot.joints[name].kind != "prismatic" for name in names])
    geared = turning & sample.moving[reading.order] & (fit.friction > 3 * fit.rms)
    rescaled = (abs(reading.gain) < USUAL_GAINS[0]) | (abs(reading.gain) > USUAL_GAINS[1])
    friction = fit.friction / np.where(rescaled, abs(reading.gain), 1)
    for index in np.flatnonzero(turning & ~rescaled & (fit.friction > 0.6 * fit.spread)):
        peers = np.flatnonzero(geared & (np.arange(len(names)) != index))
        if len(peers) < 2:
            continue
        if np.isfinite(limits).all() and len(set(limits)) > 1:
            share = friction / limits
            ratio, bound = share[index] / np.median(share[peers]), 1 / 5
            weak = ratio < bound and share[peers].min() > 0.01
        else:
            ratio = friction[index] / friction[peers[np.abs(peers - index).argmin()]]
            weak = ratio < 1 / 30
        if weak:
            evidence = (
                f"the torque of {names[index]} is about 1/{1 / ratio:.0f} of what the friction of "
                "the other joints suggests, like current or motor torque"
            )
            fix = scale_fix(names[index])
            yield Finding(
                "torque-scale", "warning", recording.source, evidence, fix, (names[index],)
            )
