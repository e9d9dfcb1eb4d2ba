"""Torques of the wrong size: a current, a motor's torque, or another unit."""

from dataclasses import replace

import numpy as np

from torquefit.diagnosis.probe import Hypothesis, Probe, ProbeFit
from torquefit.diagnosis.sample import Sample
from torquefit.logs.lines import Keys, cured, key, scaled
from torquefit.logs.recording import Finding, Recording
from torquefit.robot.description import Robot
from torquefit.robot.setup.root import Setup

_USUAL = (0.3, 4.0)  # Between these, a gain may be a poor drive constant or a poor description.
_NEEDED = 0.8  # What an odd gain must save: more than half of one joint's residual.
_REFUTED = 0.25  # A gain that costs this much is refuted by the joint's own rigid-body torque.
_GEARED = 3.0  # Friction of this many residuals is measured well enough to compare with.
_ALL_FRICTION = 0.6  # Of a torque's spread: the masses then say little of its size.
_LEAST_SHARE = 0.2  # Of the other joints' friction per torque limit.
_LEAST_STEP = 0.033  # Of a neighbour's friction, where no limits are known.
_KNOWN = 2.0  # An estimate within this factor of a stated gear or drive gain is that constant.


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
    by_masses = sizes != 1
    sizes = _by_friction(fit, sizes, limits, turning & sample.moving[reading.order])
    for joint in np.flatnonzero((sizes != 1) & ~by_masses):
        gain = reading.gain * np.where(np.arange(len(sizes)) == joint, sizes[joint], 1)
        if (
            abs(reading.gain[joint]) == 1
            and regression.fit(replace(reading, gain=gain))[0].cost > fit.cost + _REFUTED
        ):
            sizes[joint] = 1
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
        "give gear. If it is in another unit, put that in the header. Otherwise check the masses"
    )
    if keys := _cure(
        setup, recording, dict(zip(names, sizes[odd].tolist(), strict=True)), by_masses[odd].all()
    ):
        estimated = fix if "scale" in keys else ""
        return [
            cured(
                {"log": keys}, "torque-scale", recording.source, evidence, *names, first=estimated
            )
        ]
    return [recording.warning("torque-scale", evidence, f"{fix}.", *names)]


def _cure(setup: Setup, recording: Recording, sizes: dict[str, float], measured: bool) -> Keys:
    """Keys that undo `sizes`: by a stated constant, a power of ten, or as measured."""
    origin = recording.origins.get(("tau", next(iter(sizes))), "tau")
    for quantity, name in (("motor_tau", "gear"), ("current", "drive_gain")):
        stated = {joint: abs(getattr(setup.joint(joint), name) or np.nan) for joint in sizes}
        for old, new, power in (("tau", quantity, 1), (quantity, "drive_tau", -1)):
            near = all(1 / _KNOWN < sizes[j] * stated[j] ** power < _KNOWN for j in sizes)
            if near and origin == old and len(sizes) == len(recording.joints):
                return {"read_as": {old: new}}
            if near and origin == old:
                return scaled(
                    setup, old, {j: x**power for j, x in stated.items()}, recording.joints
                )
    decades = np.log10([*sizes.values()])
    decade = round(float(np.median(decades)))
    if abs(decade) > 1 and np.abs(decades - decade).max() < 0.1:
        sizes, measured = dict.fromkeys(sizes, 10.0**decade), True
    factors = {joint: 1 / size for joint, size in sizes.items()}
    return scaled(setup, origin, factors, recording.joints, 3) if measured else {}


def _by_friction(
    fit: ProbeFit, sizes: np.ndarray, limits: np.ndarray, turning: np.ndarray
) -> np.ndarray:
    """A wrist's torque is nearly all friction, so only the other joints show what size is right.

    In a geared arm, friction is a similar share of every joint's torque limit. Where no limits
    are known, it still never falls 30-fold from one joint to the next.
    """
    friction, sizes = fit.friction / sizes, sizes.copy()
    geared = turning & (fit.friction > _GEARED * fit.rms)
    # One limit for all turning joints is a placeholder, whatever a gripper or a lift has.
    limited = np.isfinite(limits[turning]).all() and len(set(limits[turning])) > 1
    for joint in np.flatnonzero(
        turning & (sizes == 1) & (fit.friction > _ALL_FRICTION * fit.spread)
    ):
        peers = np.flatnonzero(geared & (np.arange(len(sizes)) != joint))
        if len(peers) < 2:
            continue
        if limited:
            usual = np.median((friction / limits)[peers])
            ratio, least = friction[joint] / limits[joint] / usual, _LEAST_SHARE * (usual > 0.02)
        else:
            ratio, least = (
                friction[joint] / friction[peers[np.abs(peers - joint).argmin()]],
                _LEAST_STEP,
            )
        if ratio < least:
            sizes[joint] = ratio
            friction[joint] /= ratio
    return sizes
