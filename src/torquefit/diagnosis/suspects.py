"""The other ways in which a log might have to be read, each with its fit."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
from scipy.optimize import minimize, minimize_scalar

from torquefit.diagnosis.probe import Hypothesis, Probe, ProbeFit, ProbeRegression
from torquefit.diagnosis.sample import LAGS, Sample
from torquefit.robot.description import GRAVITY

_PAIRED = 10  # Swaps are tried among this many joints, the worst fitted.
_OFFSETS = (-0.1, 0.1, -np.pi / 2, np.pi / 2, np.pi)
PROMISING = 0.03  # A smaller saving is noise, and not worth a finer search.
_PART_MIX = 0.3  # A trial share for a wrist's gears, which couple by less than one.
_UNIT_MIX = 0.1  # A share this near to ±1 is ±1: that of a parallelogram or of the horizon.
PER_PARAMETER = 0.1  # What a reading must save for each number that was tuned to the log.


@dataclass(frozen=True)
class Suspect:
    """A reading that differs by one fault, of `what` ("q", "tau" or "both") of `joints`."""

    kind: str
    joints: tuple[int, ...]
    what: str
    reading: Hypothesis
    fit: ProbeFit
    tuned: int = 0


def suspects(probe: Probe, sample: Sample, reading: Hypothesis) -> Iterator[Suspect]:
    """Every single fault on top of `reading`."""
    regression = probe.regression(sample, reading)
    now = regression.fit(reading)[0]
    yield from _signs(probe, sample, reading, regression)
    yield from _swaps(probe, sample, reading, regression, now)
    yield from _mixes(probe, sample, reading, now)
    yield from _turns(probe, sample, reading)
    yield from _offsets(probe, sample, reading, now)
    yield from _gravity(probe, sample, reading, now)
    yield from _delays(sample, reading, regression, now)
    yield from _gains(reading, regression)
    for joint in np.argsort(-now.rms / now.spread)[:_PAIRED].tolist():
        each = replace(reading, springs=(*reading.springs, joint))
        yield Suspect("unstated-spring", (joint,), "tau", each, probe.fit(sample, each), 3)


def _signs(
    probe: Probe, sample: Sample, reading: Hypothesis, regression: ProbeRegression
) -> Iterator[Suspect]:
    count = len(reading.order)
    for joints in [*((joint,) for joint in range(count)), tuple(range(count))]:
        flip = np.where(np.isin(np.arange(count), joints), -1, 1)
        torque = replace(reading, gain=reading.gain * flip)
        yield Suspect("sign-flipped", joints, "tau", torque, regression.fit(torque)[0])
        position = replace(reading, factor=reading.factor * flip, offset=reading.offset * flip)
        mirrored = probe.regression(sample, position)
        for what, each in (("q", position), ("both", replace(position, gain=torque.gain))):
            yield Suspect("sign-flipped", joints, what, each, mirrored.fit(each)[0])


def _swaps(
    probe: Probe, sample: Sample, reading: Hypothesis, regression: ProbeRegression, now: ProbeFit
) -> Iterator[Suspect]:
    worst = np.sort(np.argsort(-now.rms / now.spread)[:_PAIRED]).tolist()
    for pair in combinations(worst, 2):
        swap = np.arange(len(reading.order))
        swap[list(pair)] = pair[::-1]
        torque = replace(reading, torques=reading.torques[swap])
        yield Suspect("joints-swapped", pair, "tau", torque, regression.fit(torque)[0])
        position = replace(reading, order=reading.order[swap], factor=reading.factor[swap])
        swapped = probe.regression(sample, position)
        for what, each in (("q", position), ("both", replace(position, torques=torque.torques))):
            yield Suspect("joints-swapped", pair, what, each, swapped.fit(each)[0])


def _mixes(probe: Probe, sample: Sample, reading: Hypothesis, now: ProbeFit) -> Iterator[Suspect]:
    """A logged angle that includes a share of an earlier joint's, or the stated coupling's mix."""
    eye, turning = np.eye(len(now.rms)), ~probe.model.tree.prismatic & sample.moving[reading.order]
    mixed = (reading.unmix != eye).any(1)
    sides = (reading.per_drive,) if mixed.any() else (False, True)
    coupled = np.flatnonzero((probe.coupling != eye).any(1))
    for per_drive in sides if len(coupled) and not mixed.any() else ():
        each = replace(reading, unmix=np.linalg.inv(probe.coupling), per_drive=per_drive)
        yield Suspect("mixed-angles", tuple(coupled.tolist()), "q", each, probe.fit(sample, each))

    def without(share: float, joint: int, earlier: range, per_drive: bool) -> Hypothesis:
        unmix = (eye - share * np.outer(eye[joint], eye[earlier].sum(0))) @ reading.unmix
        return replace(reading, unmix=unmix, per_drive=per_drive)

    def cost(share: float, *where: Any) -> float:
        return probe.fit(sample, without(share, *where)).cost

    for joint in (np.flatnonzero(turning[1:] & turning[:-1]) + 1).tolist():
        before = range(joint - 1, joint)
        trials = [(x, joint, before, side) for x in (-1.0, 1.0) for side in sides]
        trials += [(x, joint, before, sides[0]) for x in (-_PART_MIX, _PART_MIX)]
        if joint > 1 and turning[joint - 2]:  # A wrist that is kept level sums the whole arm.
            trials += [(x, joint, range(joint - 2, joint), sides[0]) for x in (-1.0, 1.0)]
        costs = [cost(*each) for each in trials]
        if min(costs) < now.cost - PROMISING:
            start, _, earlier, side = trials[int(np.argmin(costs))]
            bounds, options = sorted((0, 2 * np.sign(start))), {"xatol": 5e-3}
            share = minimize_scalar(
                cost, bounds=bounds, args=(joint, earlier, side), options=options
            ).x
            share = np.sign(share) if abs(abs(share) - 1) < _UNIT_MIX else share
            for side in sides:
                each = without(share, joint, earlier, side)
                yield Suspect("mixed-angles", (joint,), "q", each, probe.fit(sample, each), 1)


def _turns(probe: Probe, sample: Sample, reading: Hypothesis) -> Iterator[Suspect]:
    """Positions in revolutions are too small to break a limit, so only the torques show them."""
    turning = ~probe.model.tree.prismatic
    each = replace(reading, factor=reading.factor * np.where(turning, 2 * np.pi, 1))
    joints = tuple(np.flatnonzero(turning).tolist())
    if joints and np.ptp(sample.q[:, turning], axis=0).max() < 1 and abs(reading.factor).max() == 1:
        yield Suspect("revolutions", joints, "q", each, probe.fit(sample, each))


def _offsets(probe: Probe, sample: Sample, reading: Hypothesis, now: ProbeFit) -> Iterator[Suspect]:
    def shifted(angle: float, joint: int) -> Hypothesis:
        return replace(reading, offset=reading.offset + angle * np.eye(len(now.rms))[joint])

    def cost(angle: float, joint: int) -> float:
        return probe.fit(sample, shifted(angle, joint)).cost

    tree = probe.model.tree
    turning = ~tree.prismatic
    # Turning the body that holds the payload is the same as holding another payload.
    turning &= np.arange(len(turning)) != tree.coordinates[probe.model.payload_body]
    for joint in np.flatnonzero(turning).tolist():
        best, angle = min((cost(each, joint), each) for each in _OFFSETS)
        if best < now.cost - PROMISING:
            bounds = (angle - 1.2, angle + 1.2)
            angle = minimize_scalar(cost, bounds=bounds, args=(joint,), options={"xatol": 4e-3}).x
            each = shifted((angle + np.pi) % (2 * np.pi) - np.pi, joint)
            yield Suspect("zero-offset", (joint,), "q", each, probe.fit(sample, each), 1)


def _gravity(probe: Probe, sample: Sample, reading: Hypothesis, now: ProbeFit) -> Iterator[Suspect]:
    size = np.linalg.norm(reading.gravity)
    if not reading.with_gravity:
        return
    if not size:  # Simulators' files often go without, to spare their controllers the weight.
        each = replace(reading, gravity=np.array(GRAVITY))
        yield Suspect("tilted-base", (), "q", each, probe.fit(sample, each))
        return
    # A controller may take off all of the weight, or only that of the arm that it knows.
    for gravity in (0 * reading.gravity, reading.gravity):
        for with_springs in {
            True,
            not probe.model.counterbalances and not probe.model.spring.any(),
        }:
            each = replace(reading, gravity=gravity, with_gravity=False, with_springs=with_springs)
            yield Suspect("gravity-removed", (), "tau", each, probe.fit(sample, each))

    def turned(direction: np.ndarray) -> Hypothesis:
        return replace(reading, gravity=size * direction / np.linalg.norm(direction))

    def cost(direction: np.ndarray) -> float:
        return probe.fit(sample, turned(direction)).cost

    def across(direction: np.ndarray) -> np.ndarray:
        return np.linalg.svd(direction[None])[2][1:]

    down = reading.gravity / size
    sideways = [*across(down), *-across(down)]
    best, start = min(
        ((cost(each), each) for each in [-down, *sideways, *(down + 0.06 * s for s in sideways)]),
        key=lambda pair: pair[0],
    )
    if best < now.cost - PROMISING:
        simplex, plane = [[0, 0], [0.3, 0], [0, 0.3]], across(start)
        options = {"initial_simplex": simplex, "xatol": 0.005, "fatol": 0.02, "maxfev": 50}
        step = minimize(
            lambda x: cost(start + x @ plane), [0, 0], (), "Nelder-Mead", options=options
        ).x
        each = turned(start + step @ plane)
        yield Suspect("tilted-base", (), "q", each, probe.fit(sample, each), 2)


def _delays(
    sample: Sample, reading: Hypothesis, regression: ProbeRegression, now: ProbeFit
) -> Iterator[Suspect]:
    residuals = (sample.later[:, :, reading.torques] - now.rigid).transpose(2, 1, 0)
    costs = np.log(np.mean(regression.unexplained(residuals) ** 2, axis=1) + 1e-24)
    middle, count = len(LAGS) // 2, len(reading.order)
    for joints in [tuple(range(count)), *((joint,) for joint in range(count))]:
        lag = reading.lag.copy()
        lag[reading.torques[list(joints)]] = costs[list(joints)].sum(0).argmin() - middle
        each = replace(reading, lag=lag)
        yield Suspect("torque-delay", joints, "tau", each, regression.fit(each)[0], 1)


def _gains(reading: Hypothesis, regression: ProbeRegression) -> Iterator[Suspect]:
    """One joint's gain; then those of all, with each put back that the fit can do without."""
    index = np.arange(len(reading.gain))
    for joint in index.tolist():
        # Taken as tiny at first, so that this joint cannot bend what the others share.
        start = replace(reading, gain=reading.gain * np.where(index == joint, 1e-4, 1))
        rigid = regression.fit(start)[0].rigid
        both = np.stack([regression.torque(reading).T, rigid.T], -1)
        tau, rigid = regression.unexplained(both)[joint].T
        if (factor := tau @ rigid / (rigid @ rigid + 1e-300)) > 0:
            each = replace(start, gain=start.gain * np.where(index == joint, factor, 1))
            yield Suspect("torque-scale", (joint,), "tau", each, regression.fit(each)[0], 1)
    starts = [replace(reading, gain=reading.gain * each) for each in np.geomspace(1e-3, 1e3, 13)]
    start = min(starts, key=lambda each: regression.fit(each)[0].cost)
    tried = [regression.fit(each, gains=True) for each in (reading, start)]
    best = replace(reading, gain=min(tried, key=lambda pair: pair[0].cost)[1])
    fit = regression.fit(best)[0]
    for joint in np.argsort(fit.spread):
        undone = replace(best, gain=np.where(index == joint, reading.gain, best.gain))
        if (simpler := regression.fit(undone)[0]).cost < fit.cost + PER_PARAMETER:
            best, fit = undone, simpler
    joints = tuple(np.flatnonzero(best.gain != reading.gain).tolist())
    if joints:
        yield Suspect("torque-scale", joints, "tau", best, fit, len(joints))
