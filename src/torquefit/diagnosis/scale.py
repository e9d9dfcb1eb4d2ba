"""Torques of the wrong size: a current, a motor's torque, or another unit."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from torquefit.diagnosis.probe import Hypothesis, Probe, ProbeFit
from torquefit.diagnosis.sample import Sample
from torquefit.logs.lines import Keys, cured, key, scaled
from torquefit.logs.recording import Finding, Recording
from torquefit.numerics.arrays import JointVector
from torquefit.robot.description import Robot
from torquefit.robot.setup.root import Setup

USUAL_GAINS = (0.3, 4.0)
"""Between these, a gain may be a poor drive constant or a poor description."""
_NEEDED = 0.8  # What an odd gain must save: more than half of one joint's residual.
_REFUTED = 0.25  # A gain that costs this much is refuted by the joint's own rigid-body torque.
_GEARED = 3.0  # Friction of this many residuals is measured well enough to compare with.
_ALL_FRICTION = 0.6  # Of a torque's spread: the masses then say little of its size.
_LEAST_SHARE = 0.2  # Of the other joints' friction per torque limit.
_LEAST_STEP = 0.033  # Of a neighbour's friction, where no limits are known.
_KNOWN = 8.0  # How far an unknown payload can take an estimate from the true constant.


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
        # A joint that rests may be held by its brake, or be a gripper with nothing in it.
        if sample.moving[reading.order][joint] and not USUAL_GAINS[0] < gain < USUAL_GAINS[1]:
            undone = reading.gain / np.where(np.arange(len(sizes)) == joint, gain, 1)
            if regression.fit(replace(reading, gain=undone))[0].cost > fit.cost + _NEEDED:
                sizes[joint] = gain
    # A load that never changes, as on a lift, passes for an offset. But the drive must hold it.
    logged = np.sqrt(np.mean(regression.torque(reading) ** 2, axis=0))
    # The offset takes up a payload's steady share too, so the fit alone does not vouch for that.
    load = np.minimum(
        *(np.abs(x.mean(axis=0)) for x in (fit.rigid, reading.gain * regression.described))
    )
    held = np.abs(reading.gain) * logged / (load + 1e-30)
    judged = probe.trusted & sample.moving[reading.order] & (sizes == 1) & (logged > 0)
    judged[list(reading.springs)] = False
    sizes = np.where(judged & (held < USUAL_GAINS[0]), held, sizes)
    joints = [robot.joints[name] for name in recording.joints]
    limits = np.array([setup.joint(joint.name).torque or joint.effort for joint in joints])
    turning = np.array([joint.kind != "prismatic" for joint in joints])
    by_masses = sizes != 1
    sizes = _by_friction(fit, sizes, limits, turning & sample.moving[reading.order])

    def cost(own: np.ndarray) -> float:
        """What it costs to give the joints whose `own` is not 1 that size."""
        gain = np.where(own != 1, np.sign(reading.gain) * own, reading.gain)
        return regression.fit(replace(reading, gain=gain))[0].cost - fit.cost

    for joint in np.flatnonzero((sizes != 1) & ~by_masses & (np.abs(reading.gain) == 1)).tolist():
        if cost(np.where(np.arange(len(sizes)) == joint, sizes, 1)) > _REFUTED:
            sizes[joint] = 1
    if not (odd := sizes != 1).any():
        return []
    origin = recording.origins.get(("tau", recording.joints[odd.argmax()]), "tau")
    keys: Keys = {}
    # A constant that fits as well is exact, where the estimate shares its error with a payload.
    known = [
        pair for pair in _constants(setup, recording, origin, sizes) if cost(pair[0]) < _NEEDED
    ]
    sizes, quantity = known[0] if known else (sizes, "")
    names = tuple(np.compress(odd := sizes != 1, recording.joints).tolist())
    factors = {name: 1 / size for name, size in zip(names, sizes[odd].tolist(), strict=True)}
    if known:
        whole = quantity and odd.all()
        keys = (
            {"read_as": {origin: quantity}}
            if whole
            else scaled(setup, origin, factors, recording.joints)
        )
    elif by_masses[odd].all() and odd.mean() < 0.5:  # The other joints then fix the payload.
        keys = scaled(setup, origin, factors, recording.joints, 3)
    ratios = [f"1/{1 / size:.3g}" if size < 1 else f"{size:.4g} times" for size in sizes[odd]]
    listed = ", ".join(f"{ratio} on {name}" for ratio, name in zip(ratios, names, strict=True))
    guess = "current or motor torque" if sizes[odd][0] < 1 else "a smaller unit"
    evidence = (
        f"the torque is about {listed} of what the description's masses and the other joints' "
        f"friction call for, like {guess}"
    )
    fix = (
        f"If it is a current, name the column current_{names[0]} and give drive_gain under "
        f"[joints.{key(names[0])}]; if it is at the motor shaft, name it motor_tau_{names[0]} and "
        "give gear. If it is in another unit, put that in the header. Otherwise check the masses"
    )
    if not keys:
        return [recording.warning("torque-scale", evidence, f"{fix}.", *names)]
    first = fix if "scale" in keys else ""
    return [cured({"log": keys}, "torque-scale", recording.source, evidence, *names, first=first)]


def _constants(
    setup: Setup, recording: Recording, origin: str, sizes: JointVector
) -> Iterator[tuple[JointVector, str]]:
    """Sizes near those that are not 1 which a stated constant or a unit would give.

    Each comes with the quantity that the column would then hold, if there is one.
    """
    options: list[tuple[JointVector | float, str]] = []
    for quantity, name in (("motor_tau", "gear"), ("current", "drive_gain")):
        stated = np.abs([getattr(setup.joint(joint), name) or np.nan for joint in recording.joints])
        options += [(1 / stated, quantity)] * (origin == "tau")
        options += [(stated, "drive_tau")] * (origin == quantity)  # It was applied twice.
    odd = sizes != 1
    # Where most joints are off, so is one whose torque is too much friction to show it.
    for joints in (np.ones_like(odd), odd) if odd.mean() > 0.5 else (odd,):
        for size, quantity in (*options, (1e3, ""), (1e-3, "")):
            own = np.where(joints, size, 1.0)
            if np.isfinite(own).all() and np.abs(np.log(own / sizes))[odd].max() < np.log(_KNOWN):
                yield own, quantity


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
