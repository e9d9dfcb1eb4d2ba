"""Faults that the search found, in the user's terms: the evidence and the lines that fix them."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from torquefit.diagnosis.sample import LAGS
from torquefit.diagnosis.search import HALVED, LogFault
from torquefit.logs.clock import usual_step
from torquefit.logs.lines import Keys, cured, key, sentence
from torquefit.logs.recording import Finding, Recording
from torquefit.robot.setup.root import Setup

_SMALL_ANGLE = 0.025  # rad. Less than this is calibration, and may be the model's own error.
_SMALL_DELAY = 0.016  # s. Drives and their filters lag by about this much anyway.


class Words(NamedTuple):
    """What is wrong with `joints`, the `keys` that cure it, and advice that comes before them."""

    joints: tuple[str, ...]
    what: str
    keys: Keys
    advice: str = ""


def explain(fault: LogFault, log: Recording, setup: Setup) -> Iterator[Finding]:
    """The finding for a fault, unless it is too small to matter. Gains are left to `scale`."""
    suspect = fault.suspect
    names = tuple(log.joints[index] for index in suspect.joints)
    if suspect.kind not in _WORDS or not (words := _WORDS[suspect.kind](fault, log, setup, names)):
        return
    most = int(fault.saving.argmax())
    share = suspect.fit.rms[most] / suspect.fit.spread[most]
    evidence = (
        f"{words.what}; read that way, the unexplained torque of {log.joints[most]} falls from "
        f"{min(share * np.exp(fault.saving[most]), 9.99):.0%} to {share:.0%} of its spread"
    )
    joints = words.joints
    if rival := next((e for e in fault.rivals if e.kind in ("zero-offset", "tilted-base")), None):
        joints += tuple(log.joints[i] for i in rival.joints if rival.kind == suspect.kind)
        where = "".join(f" of {log.joints[index]}" for index in rival.joints)
        evidence += f" (a {rival.kind.replace('-', ' ')}{where} would explain it as well)"
    finding = cured(words.keys, suspect.kind, log.source, evidence, *joints, first=words.advice)
    yield finding if words.keys else replace(finding, fix=words.advice)


def _sign(fault: LogFault, _: Recording, setup: Setup, names: tuple[str, ...]) -> Words:
    what = fault.suspect.what
    position = {"sign": {name: -setup.log.sign.get(name, 1) for name in names}}
    torque = {"torque_sign": {name: -setup.log.torque_sign.get(name, 1) for name in names}}
    subject, keys = {
        "both": ("position and torque of {} count", position),
        "q": ("position of {}, but not the torque, counts", position | torque),
        "tau": ("torque of {} counts", torque),
    }[what]
    advice = ""
    if what != "both" and any(
        (rival.kind, rival.joints) == ("sign-flipped", fault.suspect.joints)
        for rival in fault.rivals
    ):
        subject = "position or the torque (the log cannot tell which) of {} counts"
        other, lines = ("position", position | torque) if what == "tau" else ("torque", torque)
        advice = f"If it is the {other}, use {sentence({'log': lines})}"
    evidence = f"the {subject.format(', '.join(names))} in the opposite sense to the description"
    return Words(names, evidence, {"log": keys}, advice)


def _swap(fault: LogFault, _: Recording, setup: Setup, names: tuple[str, ...]) -> Words:
    what, other = fault.suspect.what, dict(zip(names, names[::-1], strict=True))
    keys: dict[str, Any] = {}
    if what != "q":
        keys["names"] = {name: setup.log.names.get(other[name], other[name]) for name in names}
    if what != "both":  # `names` exchanges all columns, and this the positions alone.
        keys["mix"] = {name: {other[name]: 1} for name in names}
    columns = {"q": "positions", "tau": "torques", "both": "columns"}[what]
    evidence = f"the {columns} of {names[0]} and {names[1]} are swapped"
    return Words(names, evidence, {"log": keys}, "Correct the headers")


def _mix(fault: LogFault, log: Recording, setup: Setup, _: tuple[str, ...]) -> Words:
    reading, names = fault.suspect.reading, np.array(log.joints)
    matrix = np.round(np.linalg.inv(reading.unmix), 3) + 0.0
    differs = matrix != np.eye(len(names))
    mix = {
        log.joints[row]: {
            j: x if x % 1 else int(x)
            for j, x in zip(log.joints, matrix[row].tolist(), strict=True)
            if x
        }
        for row in np.flatnonzero(differs.any(1))
    }
    sums = [
        f"the logged {joint} is "
        + " + ".join(j if x == 1 else f"{x:g} {j}" for j, x in row.items())
        for joint, row in mix.items()
    ]
    evidence = " and ".join(sums).replace("+ -1 ", "− ").replace("+ -", "− ").replace(" -1 ", " −")
    evidence += ", as when an angle is measured against the horizon or at a coupled drive"
    position, torque = (log.origins.get((each, log.joints[0]), each) for each in ("q", "tau"))
    keys: dict[str, Any] = {"log": {"mix": mix}}
    if reading.per_drive:
        evidence += ", and the torques are those of the drives"
        involved = differs.any(0) | differs.any(1)
        keys = {} if position in ("motor_q", "shaft_q") else keys
        if torque == "tau":
            keys.setdefault("log", {})["read_as"] = {"tau": "drive_tau"}
        if setup.coupling is None:
            rows = matrix[np.ix_(involved, involved)].tolist()
            keys["coupling"] = {"joints": names[involved].tolist(), "matrix": rows}
    elif position == "motor_q":
        keys["log"]["read_as"] = {"motor_q": "q"}
    return Words(tuple(mix), evidence, keys, "" if keys else "Check the matrix under [coupling].")


def _turns(_: LogFault, log: Recording, __: Setup, names: tuple[str, ...]) -> Words:
    units = "rev" if len(names) == len(log.joints) else dict.fromkeys(names, "rev")
    keys = {"log": {"units": {log.origins.get(("q", names[0]), "q"): units}}}
    return Words(names, f"the positions of {', '.join(names)} look like revolutions", keys)


def _offset(fault: LogFault, _: Recording, setup: Setup, names: tuple[str, ...]) -> Words | None:
    angle = float((fault.suspect.reading.offset - fault.earlier.offset).sum())
    if abs(angle) <= _SMALL_ANGLE:
        return None
    size = f"{angle:+.3f} rad ({np.degrees(angle):+.1f}°)"
    evidence = f"the zero of {names[0]} is offset: it stands {size} from where it is logged"
    offset = {names[0]: round(setup.log.offset.get(names[0], 0) + angle, 3)}
    return Words(names, evidence, {"log": {"offset": offset}}, "Check its mastering")


def _tilt(fault: LogFault, log: Recording, *_: object) -> Words | None:
    old, new = fault.earlier.gravity, fault.suspect.reading.gravity
    fix = {"gravity": (np.round(new, 2) + 0.0).tolist()}
    if not old.any():
        return Words(_helped(fault, log), "the robot has weight, but the stated gravity is 0", fix)
    angle = np.arccos(np.clip(old @ new / (old @ old), -1, 1))
    if angle <= _SMALL_ANGLE:
        return None
    evidence = f"the base is tilted by {np.degrees(angle):.1f}° against the stated gravity"
    return Words(_helped(fault, log), evidence, fix)


def _weightless(fault: LogFault, log: Recording, *_: object) -> Words:
    evidence = "the torque has the robot's weight already taken off"
    advice = "Log the full joint torque if the controller offers it"
    return Words(_helped(fault, log), evidence, {"gravity": [0, 0, 0]}, advice)


def _helped(fault: LogFault, log: Recording) -> tuple[str, ...]:
    saved = fault.saving
    return tuple(log.joints[i] for i in np.flatnonzero(saved > min(0.1, saved.max() / 2)))


def _delay(fault: LogFault, log: Recording, setup: Setup, names: tuple[str, ...]) -> Words | None:
    reading = fault.suspect.reading
    delay = LAGS[len(LAGS) // 2 + reading.lag[reading.torques[fault.suspect.joints[0]]]]
    if abs(delay) <= max(_SMALL_DELAY, 0.6 * usual_step(log.time)):
        return None
    totals = {j: float(f"{setup.log.delay(j) + delay * (j in names):.3g}") for j in log.joints}
    whole = len(names) == len(log.joints) and len(set(totals.values())) == 1
    evidence = (
        f"the torque{'' if whole else ' of ' + ', '.join(names)} is logged "
        f"{1e3 * abs(delay):.0f} ms {'later' if delay > 0 else 'earlier'} than the position"
    )
    given = totals[names[0]] if whole else {j: x for j, x in totals.items() if x or j in names}
    return Words(names, evidence, {"log": {"torque_delay": given}})


def _spring(fault: LogFault, _: Recording, __: Setup, names: tuple[str, ...]) -> Words | None:
    if fault.saving.max() <= HALVED or not fault.earlier.with_gravity:
        return None  # A weak spring is an error in the masses.
    evidence = f"{names[0]} carries a torque that depends on its own angle, like a counterbalance"
    advice = f"If it has one, describe it under [joints.{key(names[0])}.counterbalance] or .spring."
    return Words(names, evidence, {}, advice)


_WORDS: dict[str, Callable[[LogFault, Recording, Setup, tuple[str, ...]], Words | None]] = {
    "sign-flipped": _sign,
    "joints-swapped": _swap,
    "mixed-angles": _mix,
    "revolutions": _turns,
    "zero-offset": _offset,
    "tilted-base": _tilt,
    "gravity-removed": _weightless,
    "torque-delay": _delay,
    "unstated-spring": _spring,
}
