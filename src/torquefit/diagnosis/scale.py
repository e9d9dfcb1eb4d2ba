"""Torques of the wrong size: a current, a motor's torque, or another unit."""

from dataclasses import replace

import numpy as np

from torquefit.diagnosis.probe import Hypothesis, Probe, ProbeFit
from torquefit.diagnosis.sample import Sample
from torquefit.logs.lines import key
from torquefit.logs.recording import Finding, Recording
from torquefit.robot.description import Robot
from torquefit.robot.setup.root import Setup

_USUAL = (0.3, 4.0)  # Between these, a gain may be a poor drive constant or a poor description.
_NEEDED = 0.8  # What an odd gain must save: more than half of one joint's residual.


def check_scale(
    probe: Probe,
    robot: Robot,
    setup: Setup,
    recording: Recording,
    sample: Sample,
    reading: Hypothesis,
) -> list[Finding]:
    """The joints whose gain in `reading` is both odd and needed, or whose friction is too small."""
    regression = probe.regression(sample, reading)
    fit = regression.fit(reading)[0]
    sizes = np.ones(len(reading.gain))
    for joint, gain in enumerate(np.abs(reading.gain)):
        if not _USUAL[0] < gain < _USUAL[1]:
            undone = reading.gain / np.where(np.arange(len(sizes)) == joint, gain, 1)
            if regression.fit(replace(reading, gain=undone))[0].cost > fit.cost + _NEEDED:
                sizes[joint] = gain
    joints = [robot.joints[name] for name in recording.joints]
    limits = np.array([setup.joint(joint.name).torque or joint.effort for joint in joints])
    turning = np.array([joint.kind != "prismatic" for joint in joints])
    sizes = _by_friction(fit, sizes, limits, turning & sample.moving[reading.order])
    if not len(odd := np.flatnonzero(sizes != 1)):
        return []
    names = tuple(recording.joints[index] for index in odd)
    ratios = [f"1/{1 / size:.3g}" if size < 1 else f"{size:.3g} times" for size in sizes[odd]]
    listed = ", ".join(f"{ratio} on {name}" for ratio, name in zip(ratios, names, strict=True))
    guess = "current or motor torque" if sizes[odd[0]] < 1 else "a smaller unit"
    evidence = (
        f"the torque is about {listed} of what the description's masses and the other joints' "
        f"friction call for, like {guess}"
    )
    fix = (
        f"If it is a current, name the column current_{names[0]} and give drive_gain under "
        f"[joints.{key(names[0])}]; if it is at the motor shaft, name it motor_tau_{names[0]} and "
        "give gear. Under [log.columns], call it current or motor_tau instead of tau. If it is in "
        "another unit, put that in the header. Otherwise check the masses."
    )
    return [recording.warning("torque-scale", evidence, fix, *names)]


def _by_friction(
    fit: ProbeFit, sizes: np.ndarray, limits: np.ndarray, turning: np.ndarray
) -> np.ndarray:
    """A wrist's torque is nearly all friction, so only the other joints show what size is right.

    In a geared arm, friction is a similar share of every joint's torque limit. Where no limits
    are known, it still never falls 30-fold from one joint to the next.
    """
    friction, sizes = fit.friction / sizes, sizes.copy()
    geared = turning & (fit.friction > 3 * fit.rms)
    limited = np.isfinite(limits).all() and len(set(limits)) > 1
    for joint in np.flatnonzero(turning & (sizes == 1) & (fit.friction > 0.6 * fit.spread)):
        peers = np.flatnonzero(geared & (np.arange(len(sizes)) != joint))
        if len(peers) < 2:
            continue
        if limited:
            usual = np.median((friction / limits)[peers])
            ratio, least = friction[joint] / limits[joint] / usual, 0.2 * (usual > 0.02)
        else:
            ratio, least = friction[joint] / friction[peers[np.abs(peers - joint).argmin()]], 1 / 30
        if ratio < least:
            sizes[joint] = ratio
            friction[joint] /= ratio
    return sizes
