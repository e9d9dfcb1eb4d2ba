"""Finds the few faults that make a log agree with the description, one at a time."""

from dataclasses import dataclass, replace

import numpy as np

from torquefit.identify.diagnosis.probe import Fit, Probe, Reading
from torquefit.identify.diagnosis.sample import Sample
from torquefit.identify.diagnosis.suspects import PER_PARAMETER, Suspect, suspects

_ROUNDS = 5
_ENOUGH = 0.25  # The least saving in cost: one joint's residual falls by more than a fifth.
_PLAIN = 2.5  # A saving so large that the fit need not be good afterwards.
_EXPLAINED = 0.2  # The residual of a well fitted joint, over its torque's spread.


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
    if suspect.joints and not sample.moving[list(suspect.joints)].any():
        return False
    saved = saving(before, fault.earlier, suspect.fit, suspect.reading)
    explained = suspect.fit.rms < _EXPLAINED * suspect.fit.spread
    # Luck can improve a joint that no reading explains, such as a sensor that shows only noise.
    trusted = np.where(explained | (saved.sum() > _PLAIN), saved, np.minimum(saved, 0))
    if trusted.sum() < _ENOUGH + PER_PARAMETER * max(0, suspect.tuned - 1):
        return False
    if suspect.kind == "torque-scale":
        return True
    if saved.sum() < _PLAIN and suspect.joints and not explained[list(suspect.joints)].any():
        return saved[list(suspect.joints)].max() > _PLAIN / 3 and suspect.kind == "sign-flipped"
    if suspect.kind == "spring":
        return True
    loose = probe.fit(sample, fault.earlier, loose=True).cost
    if loose - probe.fit(sample, suspect.reading, loose=True).cost > _ENOUGH:
        return True
    return suspect.kind != "torque-delay" and saved.sum() > 0.6 * (before.cost - loose)


def search(probe: Probe, sample: Sample, reading: Reading) -> list[Fault]:
    """The faults, in the order in which they were found. The last one's reading has them all."""
    faults: list[Fault] = []
    before = probe.fit(sample, reading)
    for _ in range(_ROUNDS):
        ranked = sorted(
            suspects(probe, sample, reading),
            key=lambda each: each.fit.cost + PER_PARAMETER * each.tuned,
        )
        tried = (Fault(suspect, reading, before) for suspect in ranked[:3])
        fault = next((each for each in tried if convincing(probe, sample, each)), None)
        if fault is None:
            break
        close = [e for e in ranked if abs(e.fit.cost - fault.suspect.fit.cost) < PER_PARAMETER]
        faults.append(replace(fault, rivals=tuple(e for e in close if e is not fault.suspect)))
        reading, before = fault.suspect.reading, fault.suspect.fit
    return faults
