"""Faults that the search found, in the user's terms: the evidence and the lines that fix them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from torquefit.diagnosis.sample import LAGS
from torquefit.diagnosis.search import Fault
from torquefit.logs.lines import key, line
from torquefit.logs.recording import Finding
from torquefit.robot.setup.root import Setup

_SMALL_ANGLE = 0.025  # rad. Less than this is calibration, and may be the model's own error.
_SMALL_DELAY = 0.016  # s. Drives and their filters lag by about this much anyway.
_STRONG_SPRING = 0.7  # A spring must halve a residual: a weak one is an error in the masses.


@dataclass(frozen=True)
class LogFacts:
    """What a fault's indices stand for, the log's step in s, and the corrections in force."""

    source: str
    joints: tuple[str, ...]
    step: float
    setup: Setup


def explain(fault: Fault, facts: LogFacts) -> Iterator[Finding]:
    """The finding for a fault, unless it is too small to matter. Gains are left to `scale`."""
    suspect = fault.suspect
    if suspect.kind not in _WORDS:
        return
    names = tuple(facts.joints[index] for index in suspect.joints)
    saved = fault.saving
    most = int(saved.argmax())
    share = suspect.fit.rms[most] / suspect.fit.spread[most]
    proof = (
        f"read that way, the unexplained torque of {facts.joints[most]} falls from "
        f"{min(share * np.exp(saved[most]), 9.99):.0%} to {share:.0%} of its spread"
    )
    others: tuple[str, ...] = ()
    if rival := next((e for e in fault.rivals if e.kind in ("zero-offset", "tilted-base")), None):
        others = tuple(facts.joints[i] for i in rival.joints if rival.kind == suspect.kind)
        where = "".join(f" of {facts.joints[index]}" for index in rival.joints)
        proof += f" (a {rival.kind.replace('-', ' ')}{where} would explain it as well)"
    for kind, joints, what, fix in _WORDS[suspect.kind](fault, facts, names):
        yield Finding(kind, "warning", facts.source, f"{what}; {proof}", fix, joints + others)


Words = Iterator[tuple[str, tuple[str, ...], str, str]]


def _sign(fault: Fault, facts: LogFacts, names: tuple[str, ...]) -> Words:
    log, what = facts.setup.log, fault.suspect.what
    position = line("sign", {name: -log.sign.get(name, 1) for name in names})
    torque = line("torque_sign", {name: -log.torque_sign.get(name, 1) for name in names})
    subject, lines = {
        "both": ("position and torque of {} count", position),
        "q": ("position of {}, but not the torque, counts", f"{position} and {torque}"),
        "tau": ("torque of {} counts", torque),
    }[what]
    fix = f"Set {lines} under [log]."
    if what != "both" and any(
        (rival.kind, rival.joints) == ("sign-flipped", fault.suspect.joints)
        for rival in fault.rivals
    ):
        subject = "position or the torque (the log cannot tell which) of {} counts"
        fix = f"For the torque, set {torque} under [log]; for the position, {position} as well."
    evidence = f"the {subject.format(', '.join(names))} in the opposite sense to the description"
    yield "sign-flipped", names, evidence, fix


def _swap(fault: Fault, _: LogFacts, names: tuple[str, ...]) -> Words:
    what = {"q": "positions", "tau": "torques", "both": "columns"}[fault.suspect.what]
    lines = line("names", dict(zip(names, names[::-1], strict=True)))
    fix = f"Correct the headers, or set {lines} under [log]."
    if fault.suspect.what != "both":
        fix = f"Correct the headers, or list {fault.suspect.what} in order under [log.columns]."
    yield "joints-swapped", names, f"the {what} of {names[0]} and {names[1]} are swapped", fix


def _offset(fault: Fault, facts: LogFacts, names: tuple[str, ...]) -> Words:
    angle = float((fault.suspect.reading.offset - fault.earlier.offset).sum())
    if abs(angle) > _SMALL_ANGLE:
        lines = line(
            "offset", {j: round(facts.setup.log.offset.get(j, 0) + angle, 3) for j in names}
        )
        size = f"{angle:+.3f} rad ({np.degrees(angle):+.1f}°)"
        evidence = f"the zero of {names[0]} is offset: it stands {size} from where it is logged"
        yield "zero-offset", names, evidence, f"Check its mastering, or set {lines} under [log]."


def _tilt(fault: Fault, facts: LogFacts, _: tuple[str, ...]) -> Words:
    old, new = fault.earlier.gravity, fault.suspect.reading.gravity
    angle = np.arccos(np.clip(old @ new / (old @ old), -1, 1))
    if angle > _SMALL_ANGLE:
        vector = ", ".join(f"{round(each, 2) + 0.0:g}" for each in new)
        evidence = f"the base is tilted by {np.degrees(angle):.1f}° against the stated gravity"
        fix = f"Set gravity = [{vector}] at the top of the setup file."
        yield "tilted-base", _helped(fault, facts), evidence, fix


def _weightless(fault: Fault, facts: LogFacts, _: tuple[str, ...]) -> Words:
    fix = (
        "Log the full joint torque if the controller offers it. To model what is logged, set "
        "gravity = [0, 0, 0] at the top of the setup file."
    )
    evidence = "the torque has the robot's weight already taken off"
    yield "gravity-removed", _helped(fault, facts), evidence, fix


def _helped(fault: Fault, facts: LogFacts) -> tuple[str, ...]:
    saved = fault.saving
    return tuple(facts.joints[i] for i in np.flatnonzero(saved > min(0.1, saved.max() / 2)))


def _delay(fault: Fault, facts: LogFacts, names: tuple[str, ...]) -> Words:
    reading = fault.suspect.reading
    delay = LAGS[len(LAGS) // 2 + reading.lag[reading.torques[fault.suspect.joints[0]]]]
    if abs(delay) > max(_SMALL_DELAY, 0.6 * facts.step):
        totals = {name: float(f"{facts.setup.log.delay(name) + delay:.3g}") for name in names}
        whole = len(names) == len(facts.joints) and len(set(totals.values())) == 1
        lines = line("torque_delay", totals[names[0]] if whole else totals)
        evidence = (
            f"the torque{'' if whole else ' of ' + ', '.join(names)} is logged "
            f"{1e3 * abs(delay):.0f} ms {'later' if delay > 0 else 'earlier'} than the position"
        )
        yield "torque-delay", names, evidence, f"Set {lines} under [log]."


def _spring(fault: Fault, _: LogFacts, names: tuple[str, ...]) -> Words:
    if fault.saving.max() > _STRONG_SPRING and fault.earlier.with_gravity:
        evidence = "carries a torque that depends on its own angle, like a counterbalance"
        fix = f"If it has one, describe it under [joints.{key(names[0])}.counterbalance]"
        yield "unstated-spring", names, f"{names[0]} {evidence}", f"{fix} or .spring."


_WORDS: dict[str, Callable[[Fault, LogFacts, tuple[str, ...]], Words]] = {
    "sign-flipped": _sign,
    "joints-swapped": _swap,
    "zero-offset": _offset,
    "tilted-base": _tilt,
    "gravity-removed": _weightless,
    "torque-delay": _delay,
    "spring": _spring,
}
