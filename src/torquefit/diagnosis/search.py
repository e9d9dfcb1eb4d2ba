"""Finds the few faults that make a log agree with the description, one at a time."""

from dataclasses import dataclass, replace

import numpy as np

from torquefit.diagnosis.probe import Fit, Probe, Reading
from torquefit.diagnosis.sample import Sample
from torquefit.diagnosis.suspects import PER_PARAMETER, Suspect, suspects

_ROUNDS = 5
_ENOUGH = 0.25  # The least saving in cost: one joint's residual falls by more than a fifth.
_PLAIN = 2.5  # A saving so large that the fit need not be good afterwards.
_EXPLAINED = 0.2  # The residual of a well fitted joint, over its torque's spread.
_SPOTLESS = 0.05  # Where every joint is below this, nothing is left to explain.


@dataclass(frozen=True)
class Fault:
    """A suspect, the reading before it with its fit, and other suspects that fit about as well."""

    suspect: Suspect
    earlier: Reading
    before: Fit
    rivals: tuple[Suspect, ...] = ()


def saving(before: Fit, earlier: Reading, after: Fit, reading: Reading) -> np.ndarray:
    """Per joint of `reading`, the fall in log rms of the torque column that it uses."""
    by_column = before.rms[np.argsort(earlier.torques)]
    return np.log(by_column[reading.torques] / after.rms)


def convincing(probe: Probe, sample: Sample, fault: Fault) -> bool:
    """Whether a fault explains the log, and no flaw of the description could do so as well."""
    suspect, before = fault.suspect, fault.before
    own = list(suspect.joints) or slice(None)
    saved = saving(before, fault.earlier, suspect.fit, suspect.reading)
    explained = suspect.fit.rms < _EXPLAINED * suspect.fit.spread
    # Luck can improve a joint that no reading explains, such as a sensor that shows only noise.
    plain = saved.sum() > _PLAIN or (suspect.kind == "sign-flipped" and saved[own].max() > 0.8)
    trusted = np.where(explained | plain, saved, np.minimum(saved, 0)).sum()
    if not (sample.moving[own].any() and (plain or explained[own].any())):
        return False
    if suspect.kind == "sign-flipped" and len(suspect.joints) > 1 and saved.sum() < _PLAIN:
        return False  # Many arms look nearly the same in a mirror.
    # A delay hides behind an error in the masses, which the loose model takes away.
    least = 0.03 if suspect.kind == "torque-delay" else _ENOUGH
    if trusted < least + PER_PARAMETER * max(0, suspect.tuned - 1):
        return False
    if suspect.kind in ("torque-scale", "spring"):
        return True
    if suspect.kind == "torque-delay":
        return _is_delay(probe, sample, fault, trusted)
    loose, confirmed = _loosely(probe, sample, fault, presliding=False)
    return confirmed > _ENOUGH or (confirmed > -0.05 and saved.sum() > 0.4 * (before.cost - loose))


def _loosely(probe: Probe, sample: Sample, fault: Fault, presliding: bool) -> tuple[float, float]:
    """The loose model's cost without the fault, and what the fault saves of it."""
    without, with_it = (
        probe.fit(sample, each, loose=True, presliding=presliding).cost
        for each in (fault.earlier, fault.suspect.reading)
    )
    return without, without - with_it


def _is_delay(probe: Probe, sample: Sample, fault: Fault, saved: float) -> bool:
    """Presliding passes for a short delay, so a delay must explain more, or very much."""
    beyond = _loosely(probe, sample, fault, presliding=True)[1]
    if beyond < -0.15 * np.sqrt(len(fault.suspect.joints)):
        return False  # Presliding alone fits clearly better.
    if len(fault.suspect.joints) > 1:
        return beyond > 0.2 or saved > 0.9
    saved = max(saved, _loosely(probe, sample, fault, presliding=False)[1])
    return saved > (0.18 if beyond > 0.02 else 0.55)


def search(probe: Probe, sample: Sample, reading: Reading) -> list[Fault]:
    """The faults, in the order in which they were found. The last one's reading has them all."""
    faults: list[Fault] = []
    before = probe.fit(sample, reading)
    for _ in range(_ROUNDS):
        if (before.rms < _SPOTLESS * before.spread).all():
            break
        ranked = sorted(
            suspects(probe, sample, reading),
            key=lambda each: each.fit.cost + PER_PARAMETER * each.tuned,
        )
        tried = (Fault(suspect, reading, before) for suspect in ranked[:4])
        fault = next((each for each in tried if convincing(probe, sample, each)), None)
        if fault is None:
            break
        close = [e for e in ranked if abs(e.fit.cost - fault.suspect.fit.cost) < PER_PARAMETER]
        faults.append(replace(fault, rivals=tuple(e for e in close if e is not fault.suspect)))
        reading, before = fault.suspect.reading, fault.suspect.fit
    return faults
