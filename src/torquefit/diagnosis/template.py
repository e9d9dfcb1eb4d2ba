"""A commented setup file to start from. As written, it changes nothing."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from torquefit.logs.lines import SUBTABLES, Keys, block, key, line, merged, toml
from torquefit.logs.recording import Finding

Entry = tuple[str, object, str]
"""A key, an example of its value, and what it means."""

_PAYLOAD: list[Entry] = [
    ("mass", 0.0, "kg"),
    ("centre", [0.0, 0.0, 0.0], "m, in the frame of the last link"),
]
_JOINT: list[Entry] = [
    ("gear", 100.0, "motor turns per joint turn; needed for motor_tau"),
    ("drive_gain", 10.0, "Nm at the joint per A; needed for current"),
    ("rotor_inertia", 0.0001, "kg m², at the motor shaft"),
    ("lock", 0.0, "hold the joint at this position"),
]
_COLUMNS = {
    "q": 'positions: a stem, a range such as "2-7", "{joint}_pos", or a list',
    "qd": "velocities, optional",
    "tau": "torques at the joint; or call it motor_tau, or current",
    "current": "motor currents",
}


def _comment(text: str) -> list[str]:
    printable = "".join(each if each.isprintable() else " " for each in text)
    return textwrap.wrap(printable, 98, initial_indent="# ", subsequent_indent="#   ")


def _section(title: str, entries: Sequence[Entry], given: Keys, cures: Keys) -> list[str]:
    """The keys that were given; then, as comments, those that cure a finding, and the others."""
    lines = ["", f"[{title}]"] if title else [""]
    lines += [line(name, value) for name, value in given.items() if value is not None]
    for name in cures:
        instead = ", in place of the line above" * (name in given)
        lines.append(f"# {line(name, merged(given, cures)[name])}  # tried on the log{instead}")
    for name, example, meaning in entries:
        if name not in given and name not in cures:
            lines.append(f"# {line(name, example)}" + f"  # {meaning}" * bool(meaning))
    return lines


def setup_template(
    joints: Sequence[str],
    stated: Mapping[str, Any],
    guesses: Mapping[str, Sequence[str | int]],
    findings: Sequence[Finding],
) -> str:
    """TOML that keeps the `stated` keys, and offers the usual others and `guesses` of columns."""
    rest = dict(stated)
    log, drives = dict(rest.pop("log", {})), rest.pop("joints", {})
    first, last = (joints[0], joints[-1]) if joints else ("joint1", "joint1")
    lines = [
        "# Setup for torquefit: pass it with --setup. Remove the # before each line that applies.",
        "# Values are SI. Those in comments are examples or guesses, so check each one.",
    ]
    for finding in findings:
        if finding.level == "warning":
            lines += ["#", *_comment(f"{finding.source}: {finding.evidence}. {finding.fix}")]

    def guessed(name: str, example: str, meaning: str) -> Entry:
        best, *others = guesses.get(name) or [example]
        alternatives = f"; or {', '.join(map(toml, others[:6]))}" if others else ""
        return name, best, meaning + alternatives

    gravity = {"gravity": rest.pop("gravity")} if "gravity" in rest else {}
    cures = merged(*(finding.setup for finding in findings))
    down = {"gravity": cures["gravity"]} if "gravity" in cures else {}
    lines += _section("", [("gravity", [0.0, 0.0, -9.81], "in the base's frame")], gravity, down)
    lines += _section("payload", _PAYLOAD, rest.pop("payload", {}), {})
    of_log = dict(cures.get("log", {}))
    tables = {name: (log.pop(name, {}), of_log.pop(name, {})) for name in SUBTABLES}
    options: list[Entry] = [
        guessed("time", "time", "the time column's name, or its number from 1"),
        ("time_unit", "ms", "if its header has none"),
        ("rate", 100, "Hz, if there is no time column"),
        ("joints", list(joints) or [first], "the order of numbered columns"),
        ("names", {first: "name in the log"}, ""),
        ("topics", ["/joint_states"], "in a ROS bag"),
        ("torque_file", "{stem}_torque.csv", "if torques are in a file of their own"),
        ("command_file", "{stem}_command.csv", "if commanded positions are"),
        ("sign", {last: -1}, "position and torque count the other way"),
        ("torque_sign", {last: -1}, "the torque alone does"),
        ("offset", {last: 0.0}, "rad, added to the logged position"),
        ("torque_delay", 0.0, "s by which the torque is logged late"),
        ("leave_out", [{"log": "*", "time": [0.0, 2.0]}], "brakes on, or in contact"),
    ]
    lines += _section("log", options, log, of_log)
    offered = [name for name in _COLUMNS if name in ("q", "tau") or name in guesses]
    examples: dict[str, list[Entry]] = {
        "columns": [guessed(name, name, _COLUMNS[name]) for name in offered],
        "units": [("q", "deg", "for columns whose header has none")],
        "scale": [("q", 0.00153398, "the SI value of one count, here of 4096 a turn")],
    }
    for name, (given, own) in tables.items():
        if given or own or name in examples:
            lines += _section(f"log.{name}", examples.get(name, []), given, own)
    for number, joint in enumerate(dict.fromkeys([*joints, *drives])):
        entries = _JOINT if number == 0 else [(name, value, "") for name, value, _ in _JOINT]
        lines += _section(f"joints.{key(joint)}", entries, drives.get(joint, {}), {})
    for loop in rest.pop("loop", ()):
        lines += _section("[loop]", [], loop, {})
    for title, given in rest.items():
        if given is not None:  # An empty [base] makes the trunk float.
            lines += _section(title, [], given, {})
    if "coupling" in cures:  # Its heading alone would be an error.
        lines += ["", *(f"# {text}" for text in block({"coupling": cures["coupling"]}).split("\n"))]
    return "\n".join(lines) + "\n"
