"""Finds the few faults that make a log agree with the description, one at a time."""

from dataclasses import dataclass, replace

import numpy as np

from torquefit.diagnosis.probe import Hypothesis, Probe, ProbeFit
from torquefit.diagnosis.sample import Sample
from torquefit.diagnosis.suspects import PER_PARAMETER, Suspect, suspects
from torquefit.numerics.arrays import JointVector

_ASKEW = 0.2  # rad. A centre of mass may lie so far off its line, which looks like an offset.
_NUDGE = 0.05  # Of its distance from the joint: no description places that centre more closely.
_SLIGHT_MIX = 0.1  # A smaller share mostly moves a joint's reversals, as sticking does too.
_LEAD = 0.2  # What an early torque must save for each joint. False ones reach 0.06.
_LONE_LEAD = 0.7  # And in all. One joint that sticks through a short log reaches 0.4.
_ROUNDS = 5  # More faults than this in one log are better mended a few at a time.
_ENOUGH = 0.25  # The least saving in cost: one joint's residual falls by more than a fifth.
_PLAIN = 2.5  # A saving so large that the fit need not be good afterwards.
_EXPLAINED = 0.2  # The residual of a well fitted joint, over its torque's spread.
_SPOTLESS = 0.05  # Where every joint is below this, nothing is left to explain.
_PLAIN_SIGN = 0.8  # The saving of one joint that shows its sign, however poor the fit stays.
_MASKED_DELAY = 0.03  # A delay hides behind an error in the masses, so it needs a second look.
_OWN_SHARE = 0.4  # Of what the loose model saves: a fault that saves as much is no mere flaw.
_JOINTS_PER_STRIDE, _FEWEST_ROWS, _REFITTED = 6, 150, 12  # For screening: see `_ranked`.
_LIKE_MASSES = ("zero-offset", "mixed-angles", "revolutions")


@dataclass(frozen=True)
class Fault:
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


def convincing(probe: Probe, sample: Sample, fault: Fault) -> bool:
    """Whether a fault explains the log, and no flaw of the description could do so as well."""
    suspect, before, saved = fault.suspect, fault.before, fault.saving
    own = list(suspect.joints) or slice(None)
    explained = suspect.fit.rms < _EXPLAINED * suspect.fit.spread
    # Luck can improve a joint that no reading explains, such as a sensor that shows only noise.
    flipped = suspect.kind == "sign-flipped"
    plain = saved.sum() > _PLAIN or (flipped and saved[own].max() > _PLAIN_SIGN)
    trusted = np.sum(np.where(explained | plain, saved, np.minimum(saved, 0)))
    if not (sample.moving[own].any() and (plain or explained[own].any())):
        return False
    if flipped and len(suspect.joints) > 1 and saved.sum() < _PLAIN:
        return False  # Many arms look nearly the same in a mirror.
    least = _MASKED_DELAY if suspect.kind == "torque-delay" else _ENOUGH
    if trusted < least + PER_PARAMETER * max(0, suspect.tuned - 1):
        return False
    if suspect.kind in _LIKE_MASSES and not probe.trusted and not plain:
        return False  # With every mass free, these are all but another set of masses.
    if suspect.kind in ("torque-scale", "unstated-spring"):
        return True
    if suspect.kind == "torque-delay":
        return _is_delay(probe, sample, fault, float(trusted))
    loose, confirmed = _loosely(probe, sample, fault, presliding=False)
    if suspect.kind == "zero-offset" and confirmed < _MASKED_DELAY:
        turn = np.abs(suspect.reading.offset - fault.earlier.offset)
        if turn.max() < _ASKEW or (turn * probe.off_axis(sample.q)).max() < _NUDGE:
            return False
    share = np.abs(suspect.reading.unmix - fault.earlier.unmix).max()
    if suspect.kind == "mixed-angles" and suspect.tuned and share < _SLIGHT_MIX:
        return confirmed > _ENOUGH
    return confirmed > _ENOUGH or (
        confirmed > -0.05 and saved.sum() > _OWN_SHARE * (before.cost - loose)
    )


def _loosely(probe: Probe, sample: Sample, fault: Fault, presliding: bool) -> tuple[float, float]:
    """The loose model's cost without the fault, and what the fault saves of it."""
    without, with_it = (
        probe.fit(sample, each, loose=True, presliding=presliding).cost
        for each in (fault.earlier, fault.suspect.reading)
    )
    return without, without - with_it


def _is_delay(probe: Probe, sample: Sample, fault: Fault, saved: float) -> bool:
    """Presliding passes for a short delay, so a delay must explain more, or very much.

    Sticking and coarse encoders pass for an early torque: it allows lighter rotors, which amplify
    less noise. That saves a little at every joint, so a lead must save much at each.
    """
    early = fault.suspect.reading.lag.sum() < fault.earlier.lag.sum()
    if early and saved < max(_LEAD * len(fault.suspect.joints), _LONE_LEAD):
        return False
    beyond = _loosely(probe, sample, fault, presliding=True)[1]
    if beyond < -0.15 * np.sqrt(len(fault.suspect.joints)):
        return False  # Presliding alone fits clearly better.
    if len(fault.suspect.joints) > 1:
        return beyond > 0.2 or saved > 0.9
    saved = max(saved, _loosely(probe, sample, fault, presliding=False)[1])
    return saved > (0.18 if beyond > 0.02 else 0.55)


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


def search(probe: Probe, sample: Sample, reading: Hypothesis) -> list[Fault]:
    """The faults, in the order in which they were found. The last one's reading has them all."""
    faults: list[Fault] = []
    before = probe.fit(sample, reading)
    for _ in range(_ROUNDS):
        if (before.rms < _SPOTLESS * before.spread).all():
            break
        ranked = _ranked(probe, sample, reading)
        tried = (Fault(suspect, reading, before) for suspect in ranked[:4])
        fault = next((each for each in tried if convincing(probe, sample, each)), None)
        if fault is None:
            break
        close = [e for e in ranked if abs(e.fit.cost - fault.suspect.fit.cost) < PER_PARAMETER]
        faults.append(replace(fault, rivals=tuple(e for e in close if e is not fault.suspect)))
        reading, before = fault.suspect.reading, fault.suspect.fit
    return faults
