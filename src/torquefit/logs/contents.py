"""Which joints a log holds and in which columns of which files, from their headers alone."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from torquefit.errors import InputError
from torquefit.guard import note_input
from torquefit.logs.binding import Binding
from torquefit.logs.companions import Bound, bound_tables
from torquefit.logs.files import log_files
from torquefit.logs.joints import Joints
from torquefit.logs.lines import Lacking
from torquefit.logs.link_side import missing_constant, torque_source
from torquefit.logs.recording import Finding
from torquefit.logs.remedies import HINTS, guess_by_name
from torquefit.logs.table import LogTable, fold
from torquefit.logs.vocabulary import COMMANDS, POSITIONS, QUANTITIES, SERVO_SETTINGS, TORQUES
from torquefit.robot.setup.root import Setup

_FILES = {"tau": ("torques", "torque_file"), "ref": ("commands", "command_file")}
_OF_DRIVES = r"(^|_)(cmd|command(ed)?|des(ired)?|target|ff|feedforward|k[pd]|current)($|_)"


@dataclass(frozen=True)
class Contents:
    """The tables to load, the one that gives the clock first, each cut to the columns in use.

    `unread` is the same for the positions of the robot's other joints, if the log has any.
    """

    source: str
    joints: tuple[str, ...]
    tables: list[Bound]
    unread: "Contents | None" = None

    @property
    def logged(self) -> dict[str, set[str]]:
        """The joints that have a column, by quantity."""
        logged: dict[str, set[str]] = {}
        for _, binding in self.tables:
            for quantity, each in binding.columns.items():
                logged.setdefault(quantity, set()).update(each)
        return logged

    def assumptions(self, torques: bool) -> list[Finding]:
        """Notes on what was chosen where the log leaves a choice, also of its `torques`."""
        (table, binding), notes = self.tables[0], []
        if binding.assumed:
            first = table.names[min(binding.used)]
            evidence = (
                f"its numbered columns, from {first}, are taken as {', '.join(binding.assumed)}"
            )
            fix = "If that is not their order, give it with joints = [...] under [log]."
            notes.append(Finding("joint-order", "note", table.source, evidence, fix))
        if followed := {binding.followers[i] for i in binding.used & binding.followers.keys()}:
            evidence = f"{', '.join(sorted(followed))} moves in step with a joint that it lacks"
            fix = "Its columns are converted to that joint, under whose name the results stand."
            notes.append(Finding("follower", "note", table.source, evidence, fix))
        return notes + (_torque_choice(self) if torques else [])


def find_contents(source: object, joints: Joints, setup: Setup, need: tuple[str, ...]) -> Contents:
    """Open `source` and the files beside it, and check that `need` is there."""
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "data"
    note_input(*log_files(source, setup))
    whole = Contents(name, (), _without_rivals(bound_tables(source, joints, setup.log, need)))
    chosen, logged = _choose_joints(whole, joints, need), whole.logged
    unused = {*TORQUES} - {torque_source(logged, joint) for joint in chosen}
    unused |= set() if "ref" in need else {*SERVO_SETTINGS}
    commanded = [joint for _, binding in whole.tables for joint in binding.columns.get("ref", ())]
    if "ref" not in need and len(commanded) > len({*commanded}):  # Controllers that took turns.
        unused |= {*COMMANDS}
    for channel, quantities in (("q", ("shaft_q", "shaft_qd")), ("tau", TORQUES)):
        if problem := missing_constant(logged, chosen, setup, channel):
            spare = all(any(j in logged.get(q, ()) for q in POSITIONS[:-1]) for j in chosen)
            if ("tau" in need) if channel == "tau" else not spare:
                raise InputError(f"{name}: {problem}")
            unused |= {*quantities}
    kept = tuple(each for each in QUANTITIES if each not in unused)
    cut = [(table, binding.only(kept, chosen)) for table, binding in whole.tables]
    cut = [pair for pair in cut if pair[1].columns]
    cut.sort(key=lambda pair: -sum(len(pair[1].columns.get(each, ())) for each in POSITIONS))
    _check_overlap(name, cut)
    others = tuple(j for j in joints.names if j in logged.get("q", ()) and j not in chosen)
    rest = [(table, binding.only(("q",), others)) for table, binding in whole.tables]
    unread = Contents(name, others, [pair for pair in rest if pair[1].columns])
    return Contents(name, chosen, cut, unread if others else None)


def _without_rivals(tables: list[Bound]) -> list[Bound]:
    """Where a mapping found positions or torques in one topic, those of the others give way."""
    mapped = {name for _, binding in tables for name in binding.mapped & binding.columns.keys()}
    mapped |= {*TORQUES} if mapped & {*TORQUES} else set()
    return [
        (table, binding.only([q for q in QUANTITIES if q not in mapped or q in binding.mapped]))
        for table, binding in tables
    ]


def unread_commands(found: Contents) -> list[Finding]:
    """Columns that may say what servos were sent or gave, under names that are not known."""
    names = [
        name
        for table, binding in found.tables
        for index, name in enumerate(table.names)
        if index not in binding.used
        and re.search(_OF_DRIVES, table.keys[index])
        and any(fold(joint) in table.keys[index] for joint in found.joints)
    ]
    more = f" and {len(names) - 4} more" * (len(names) > 4)
    evidence = f"{', '.join(names[:4])}{more} may be a servo's command or current, and is not read"
    fix = (
        "If it is, map it as ref_qd, ref_tau or gain under [log.columns]. A current needs the "
        "drive_gain of its joint."
    )
    return [Finding("unread-command", "note", found.source, evidence, fix)] * bool(names)


def _torque_choice(found: Contents) -> list[Finding]:
    """Which columns are the torque, if others could have been and no mapping says."""
    taken, others = "", []
    for table, binding in found.tables:
        torques = binding.only(TORQUES)
        if torques.mapped & torques.columns.keys():
            return []
        if torques.columns and not taken:
            taken = table.names[min(torques.used)]
            taken += f" in {table.source}" * (table is not found.tables[0][0])
        sets: dict[str, list[str]] = {}
        for index, name in enumerate(table.names):
            hinted = re.search(f"{HINTS['tau']}|{HINTS['current']}", table.keys[index])
            if hinted and index not in binding.used:
                stem = name.casefold()
                for joint in sorted(found.joints, key=len, reverse=True):
                    stem = stem.replace(joint.casefold(), "")
                sets.setdefault(re.sub(r"\d+", "", stem), []).append(name)
        others += [names[0] for names in sets.values() if len(names) >= len(found.joints)]
    if not (taken and others):
        return []
    evidence = f"the torque is taken from {taken} and its like, not from {', '.join(others[:6])}"
    fix = "To take another set, map it as tau, motor_tau or current under [log.columns]."
    return [Finding("torque-choice", "note", found.source, evidence, fix)]


def _choose_joints(whole: Contents, joints: Joints, need: tuple[str, ...]) -> tuple[str, ...]:
    logged = whole.logged
    places = POSITIONS if "q" in need else (*POSITIONS, "ref")
    seen = [j for _, b in whole.tables for q in places for j in b.columns.get(q, ())]
    placed = set(seen)
    driven = {joint for quantity in TORQUES for joint in logged.get(quantity, ())}
    if not placed:
        raise _no_positions(whole, joints, logged)
    # In a CSV file, a torque without its position is a column that went missing.
    topics = any(table.topic for table, _ in whole.tables)
    present = placed if topics or "tau" not in need else placed | driven
    if topics and "tau" in need and placed & driven:
        present = placed & driven
    if topics and "ref" in need and placed & logged.get("ref", set()):
        present = present & logged["ref"]
    order = joints.names or dict.fromkeys([*seen, *sorted(driven)])
    chosen = joints.wanted or tuple(j for j in order if j in present and j not in joints.locked)
    if not chosen:
        raise InputError(f"{whole.source}: every joint in it is locked. Remove a lock.")
    for channel in need:
        have = {"q": placed, "tau": driven}.get(channel, logged.get(channel, set()))
        if lacking := [joint for joint in chosen if joint not in have]:
            remedy = f"Add it, or map {channel} under [log.columns] in a setup file (--setup)"
            if len(lacking) < len(chosen) and not joints.wanted:
                remedy += f", or hold the joint with lock = 0 under [joints.{lacking[0]}]"
            elif channel in _FILES:
                remedy += '; for {} in another file, set {} = "name" under [log]'.format(
                    *_FILES[channel]
                )
            raise Lacking(
                f"{whole.source}: has no column {', '.join(f'{channel}_{j}' for j in lacking)}. "
                f"It has {_summary(whole.tables)}. {remedy}.{whole.tables[0][0].advice}",
                channel if len(lacking) == len(chosen) else "",
            )
    return chosen


def _summary(tables: Sequence[Bound]) -> str:
    return "; ".join(table.summary() for table, _ in tables[:3])


def _no_positions(whole: Contents, joints: Joints, logged: dict[str, set[str]]) -> InputError:
    table = whole.tables[0][0]
    expected = ", ".join(f"q_{name}" for name in joints.names[:8]) or "q_<joint>"
    guessed = guess_by_name(table, joints.usual_count)
    numbers = f'"2-{joints.usual_count + 1}"'
    example = " and ".join(f'{key} = "{guessed[key][0]}"' for key in ("q", "tau") if key in guessed)
    if "q" not in guessed:
        example = f"q = {numbers}" if len(table.names) > 2 * joints.usual_count else 'q = ["name"]'
    remedy = (
        f"Rename its columns, or map them under [log.columns] in a setup file (--setup), as in "
        f"{example}; if only the joints' names differ, list them under [log.names]"
    )
    if other := "tau" if logged.keys() & TORQUES else "ref" if "ref" in logged else None:
        key = _FILES[other][1]
        remedy = f"If positions are in another file, give that one, and set {key} under [log]"
    elif len(table.names) == 1:
        remedy = (
            "A log needs one row per sample: if this one has one number a line, set width under "
            "[log] in a setup file (--setup) to the numbers in a sample"
        )
    elif (
        table.topic
        and any(key.startswith("q_") for key in table.keys)
        and not table.groups.get("q")
    ):
        remedy = "Give the log's name of each joint under [log.names] in a setup file (--setup)"
    elif not joints.names:
        remedy += "; for a system that is not a robot, use `torquefit learn` with --inputs"
    return Lacking(
        f"{whole.source}: has no joint positions ({expected}). It has {_summary(whole.tables)}. "
        f"{remedy}. `torquefit inspect ROBOT LOG --write-setup FILE` writes a setup file to start "
        f"from.{table.advice}",
        "q",
    )


def _check_overlap(source: str, tables: list[Bound]) -> None:
    """No signal may have two columns, and no column two meanings."""
    owners: dict[tuple[str, str], LogTable] = {}
    for table, binding in tables:
        _check_meanings(table, binding)
        for quantity, each in binding.columns.items():
            for joint in each:
                if owners.setdefault((quantity, joint), table) is not table:
                    topics = list(dict.fromkeys(other.topic for other, _ in tables))
                    if len(topics) == 1:
                        raise InputError(
                            f"{source}: has {quantity} of {joint} twice, under two spellings or in "
                            "two kinds of message. Keep one of them."
                        )
                    raise InputError(
                        f"{source}: the topics {', '.join(topics)} compete for {quantity} of "
                        f'{joint}. Choose with topics = ["{topics[0]}"] under [log] in a setup '
                        "file (--setup)."
                    )


def _check_meanings(table: LogTable, binding: Binding) -> None:
    meanings: dict[int, tuple[str, str]] = {}
    for quantity, each in binding.columns.items():
        for joint, index in each.items():
            first, other = meanings.setdefault(index, (quantity, joint))
            # One encoder may stand for link and motor, and one sensor for all temperatures.
            shared = {first, quantity} <= {*POSITIONS, "ref"} and other == joint
            shared |= first == quantity and quantity in ("temperature", *SERVO_SETTINGS)
            if (first, other) != (quantity, joint) and not shared:
                raise InputError(
                    f"{table.source}: column {table.names[index]!r} is mapped to both {first} of "
                    f"{other} and {quantity} of {joint}. Correct [log.columns] in the setup file; "
                    "for torques in another file, set torque_file under [log]."
                )
