"""Finds the few faults that make a log agree with the description, one at a time.

Every fault has the same rival: that the log is right, and the description is poor. The loose model
of `probe` stands for that. A fault wins if it saves enough even there. Otherwise it must be the
simpler account of the same error, and too large for a sound robot. Savings are in the probe's cost,
the sum of the joints' log rms.
"""

from dataclasses import dataclass, replace

import numpy as np

from torquefit.diagnosis.probe import Hypothesis, Probe, ProbeFit
from torquefit.diagnosis.sample import Sample
from torquefit.diagnosis.suspects import PER_PARAMETER, PROMISING, Suspect, suspects
from torquefit.numerics.arrays import JointVector

HALVED = 0.7
"""The saving that halves one joint's residual."""
_ENOUGH = 0.2  # The least saving that counts: one joint's residual falls by nearly a fifth.
_PLAIN = 2.5  # A saving so large that the fit need not be good afterwards.
_EXPLAINED = 0.2  # The residual of a well fitted joint, over its torque's spread.
_SIMPLER = 0.4  # One fault that saves this share of what all loose masses do is the simpler cause.
_ASKEW = 0.2  # rad. A centre of mass may lie so far off its line, which looks like an offset.
_NUDGE = 0.05  # Of its distance from the joint: no description places that centre more closely.
_SLIGHT_MIX = 0.1  # A smaller share mostly moves a joint's reversals, as sticking does too.
_ROUNDS = 5  # More faults than this in one log are better mended a few at a time.
_NOTHING_LEFT = 0.05  # Of its spread. Where every joint's residual is below this, the search ends.
_JOINTS_PER_STRIDE, _FEWEST_ROWS, _REFITTED = 6, 150, 12  # For screening: see `_ranked`.


@dataclass(frozen=True)
class LogFault:
    """A suspect, the reading before it with its fit, and other suspects that fit about as well."""

    suspect: Suspect
    earlier: Hypothesis
    before: ProbeFit
    rivals: tuple[Suspect, ...] = ()

    @property
    def saving(self) -> JointVector:
        """Per joint, the fall in log rms of the torque column that the suspect gives it."""
        by_column = self.before.rms[np.argsort(self.earlier.torques)]
        return np.log(by_column[self.suspect.reading.torques] / self.suspect.fit.rms)


def convincing(probe: Probe, sample: Sample, fault: LogFault) -> bool:
    """Whether a fault explains the log, and no flaw of the description could do so as well."""
    suspect, saved, least = fault.suspect, _credited(sample, fault), _least_saving(probe, fault)
    if saved < least:
        return False
    if suspect.kind in ("torque-scale", "unstated-spring"):
        return True  # The loose model has a gain and a spring of its own, so it is no rival.
    without, with_it = (
        probe.fit(sample, each, loose=True, presliding=True).cost
        for each in (fault.earlier, suspect.reading)
    )
    if (beyond := without - with_it) > least:
        return True
    touched = list(suspect.joints) if suspect.what == "tau" and suspect.joints else slice(None)
    by_masses = np.log(fault.before.rms / probe.fit(sample, fault.earlier, loose=True).rms)
    return bool(
        fault.saving.sum() > _SIMPLER * by_masses[touched].sum()
        and saved + beyond > _ENOUGH * max(1, len(suspect.joints)) + PROMISING
        and not _slight(probe, sample, fault, beyond)
    )


def _credited(sample: Sample, fault: LogFault) -> float:
    """The saving of the joints that are well fitted afterwards, less the losses of all.

    Luck can improve a joint that no reading explains, such as a sensor that shows only noise.
    But it saves nothing vast, and a sign, which has nothing to tune, halves no residual by luck.
    """
    suspect, saved = fault.suspect, fault.saving
    own = list(suspect.joints) or slice(None)
    plain = saved.sum() > _PLAIN or (suspect.kind == "sign-flipped" and saved[own].max() > HALVED)
    credited = plain | (suspect.fit.rms < _EXPLAINED * suspect.fit.spread)
    if not (sample.moving[own].any() and credited[own].any()):
        return 0.0
    return float(np.sum(np.where(credited, saved, np.minimum(saved, 0))))


def _least_saving(probe: Probe, fault: LogFault) -> float:
    """More is asked of a fault that has a rival which even the loose model cannot stand for."""
    suspect = fault.suspect
    if suspect.kind == "sign-flipped" and len(suspect.joints) > 1:
        return _PLAIN  # Many arms look nearly the same in a mirror.
    if not probe.trusted and suspect.kind in ("zero-offset", "mixed-angles", "revolutions"):
        return _PLAIN  # With every mass free, these are all but another set of masses.
    if suspect.reading.lag.sum() < fault.earlier.lag.sum():
        return HALVED  # Sticking and coarse encoders pass for an early torque.
    return _ENOUGH + PER_PARAMETER * max(0, suspect.tuned - 1)


def _slight(probe: Probe, sample: Sample, fault: LogFault, beyond: float) -> bool:
    """Whether a sound robot with an ordinary description may show a fault of this size.

    An offset passes for a misplaced centre of mass only if the loose model sees nothing `beyond`.
    """
    suspect, earlier = fault.suspect, fault.earlier
    if suspect.kind == "zero-offset" and beyond < PROMISING:
        turn = np.abs(suspect.reading.offset - earlier.offset)
        return bool(turn.max() < _ASKEW or (turn * probe.off_axis(sample.q)).max() < _NUDGE)
    share = np.abs(suspect.reading.unmix - earlier.unmix).max()
    return bool(suspect.tuned and 0 < share < _SLIGHT_MIX)


def _ranked(probe: Probe, sample: Sample, reading: Hypothesis) -> list[Suspect]:
    """The suspects, the likeliest first.

    Their number and the cost of each both grow with the joints. So a large robot's are screened on
    fewer rows, and only the best are fitted to all.
    """

    def merit(suspect: Suspect) -> float:
        return suspect.fit.cost + PER_PARAMETER * suspect.tuned

    stride = min(len(reading.order) // _JOINTS_PER_STRIDE, len(sample.q) // _FEWEST_ROWS)
    if stride <= 1:
        return sorted(suspects(probe, sample, reading), key=merit)
    best = sorted(suspects(probe, sample.thinned(stride), reading), key=merit)[:_REFITTED]
    return sorted((replace(each, fit=probe.fit(sample, each.reading)) for each in best), key=merit)


def search(probe: Probe, sample: Sample, reading: Hypothesis) -> list[LogFault]:
    """The faults, in the order in which they were found. The last one's reading has them all."""
    faults: list[LogFault] = []
    before = probe.fit(sample, reading)
    for _ in range(_ROUNDS):
        if (before.rms < _NOTHING_LEFT * before.spread).all():
            break
        ranked = _ranked(probe, sample, reading)
        tried = (LogFault(suspect, reading, before) for suspect in ranked[:4])
        fault = next((each for each in tried if convincing(probe, sample, each)), None)
        if fault is None:
            break
        close = [e for e in ranked if abs(e.fit.cost - fault.suspect.fit.cost) < PER_PARAMETER]
        faults.append(replace(fault, rivals=tuple(e for e in close if e is not fault.suspect)))
        reading, before = fault.suspect.reading, fault.suspect.fit
    return faults
