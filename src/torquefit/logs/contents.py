"""Which joints a log holds and in which columns, from its headers alone."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torquefit.errors import InputError
from torquefit.logs.binding import Binding, bind
from torquefit.logs.formats.detect import open_tables
from torquefit.logs.guess import guess_by_name
from torquefit.logs.joints import Joints
from torquefit.logs.link_side import missing_constant, torque_source
from torquefit.logs.part import amperes_as_current
from torquefit.logs.table import Table
from torquefit.logs.vocabulary import POSITIONS, QUANTITIES, TORQUES
from torquefit.robot.setup.log import LogSetup
from torquefit.robot.setup.root import Setup


@dataclass(frozen=True)
class Contents:
    """The tables to load, the one that gives the clock first, each cut to the columns in use."""

    source: str
    joints: tuple[str, ...]
    tables: list[tuple[Table, Binding]]

    @property
    def logged(self) -> dict[str, set[str]]:
        """The joints that have a column, by quantity."""
        logged: dict[str, set[str]] = {}
        for _, binding in self.tables:
            for quantity, each in binding.columns.items():
                logged.setdefault(quantity, set()).update(each)
        return logged


def find_contents(source: Any, joints: Joints, setup: Setup, need: tuple[str, ...]) -> Contents:
    """Open `source`, and its torque file if it has one, and check that `need` is there."""
    on_disk = isinstance(source, str | os.PathLike)
    name, strict = os.fspath(source) if on_disk else "data", "tau" in need

    def opened(path: object, bare: str) -> list[tuple[Table, Binding]]:
        tables = open_tables(path, setup.log, joints.names)
        bindings = (bind(table, joints, setup.log, strict=strict, bare=bare) for table in tables)
        return [(t, amperes_as_current(t, b)) for t, b in zip(tables, bindings, strict=True)]

    tables = opened(source, "q")
    logged = Contents(name, (), tables).logged
    if on_disk and strict and setup.log.torque_file and not set(TORQUES) & set(logged):
        companion = _torque_path(Path(source), setup.log)
        tables += [(t, _only(b, TORQUES, None)) for t, b in opened(companion, "tau")]
    whole = Contents(name, (), tables)
    chosen = _choose_joints(whole, joints, need)
    logged = whole.logged
    sources = {joint: torque_source(logged, joint) for joint in chosen}
    quantities = [each for each in QUANTITIES if each not in TORQUES or each in sources.values()]
    if problem := missing_constant(logged, chosen, setup):
        if strict:
            raise InputError(f"{name}: {problem}")
        quantities = [each for each in quantities if each not in TORQUES]
    cut = [(table, _only(binding, quantities, chosen)) for table, binding in tables]
    cut = [pair for pair in cut if pair[1].columns]
    cut.sort(key=lambda pair: -sum(len(pair[1].columns.get(each, ())) for each in POSITIONS))
    _check_overlap(name, cut)
    return Contents(name, chosen, cut)


def _torque_path(path: Path, settings: LogSetup) -> Path:
    rule = settings.torque_file
    if rule is None or isinstance(rule, str):
        return path.parent / str(rule).replace("{stem}", path.stem)
    if rule.replace not in path.name:
        raise InputError(
            f"{path}: its name lacks {rule.replace!r}, which torque_file under [log] replaces. "
            "Give the file of positions."
        )
    return path.with_name(path.name.replace(rule.replace, rule.by))


def _only(binding: Binding, quantities: Sequence[str], joints: tuple[str, ...] | None) -> Binding:
    columns = {
        quantity: {joint: each[joint] for joint in joints or each if joint in each}
        for quantity in quantities
        if (each := binding.columns.get(quantity))
    }
    return replace(binding, columns={q: each for q, each in columns.items() if each})


def _choose_joints(whole: Contents, joints: Joints, need: tuple[str, ...]) -> tuple[str, ...]:
    logged = whole.logged
    places = POSITIONS if "q" in need else (*POSITIONS, "ref")
    seen = [j for _, b in whole.tables for q in places for j in b.columns.get(q, ())]
    placed = set(seen)
    driven = {joint for quantity in TORQUES for joint in logged.get(quantity, ())}
    if not placed:
        raise _no_positions(whole, joints, bool(driven))
    # In a CSV file, a torque without its position is a column that went missing.
    topics = any(table.topic for table, _ in whole.tables)
    present = placed if topics or "tau" not in need else placed | driven
    if topics and "tau" in need and placed & driven:
        present = placed & driven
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
            elif channel == "tau":
                remedy += '; for torques in another file, set torque_file = "name" under [log]'
            raise InputError(
                f"{whole.source}: has no column {', '.join(f'{channel}_{j}' for j in lacking)}. "
                f"It has {whole.tables[0][0].summary()}. {remedy}."
            )
    return chosen


def _no_positions(whole: Contents, joints: Joints, torques: bool) -> InputError:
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
    if torques:
        remedy = "If positions are in another file, give that one, and set torque_file under [log]"
    elif table.topic:
        remedy = "Give the log's name of each joint under [log.names] in a setup file (--setup)"
    elif not joints.names:
        remedy += "; for a system that is not a robot, use `torquefit learn` with --inputs"
    return InputError(
        f"{whole.source}: has no joint positions ({expected}). It has {table.summary()}. {remedy}. "
        "`torquefit inspect ROBOT LOG --write-setup FILE` writes a setup file to start from."
    )


def _check_overlap(source: str, tables: list[tuple[Table, Binding]]) -> None:
    owners: dict[tuple[str, str], Table] = {}
    for table, binding in tables:
        for quantity, each in binding.columns.items():
            for joint in each:
                if owners.setdefault((quantity, joint), table) is not table:
                    topics = list(dict.fromkeys(other.topic for other, _ in tables))
                    raise InputError(
                        f"{source}: the topics {', '.join(topics)} compete for {quantity} of "
                        f'{joint}. Choose with topics = ["{topics[0]}"] under [log] in a setup '
                        "file (--setup)."
                    )
