"""Finding columns by what a user wrote: a name, a number, a range, a stem or a pattern."""

import fnmatch
import re
from collections.abc import Sequence

from torquefit.errors import InputError, unknown
from torquefit.logs.table import LogTable, fold
from torquefit.logs.units import split_header
from torquefit.robot.setup.log import Column, Selector

_RANGE = re.compile(r"(?:(.+):)?\s*(\d+)\s*(?:-|\.\.)\s*(\d+)")


def single(table: LogTable, matches: Sequence[int]) -> int:
    """The one column among `matches`; two of one name cannot be told apart."""
    if len(matches) > 1:
        raise InputError(
            f"{table.source}: columns {matches[0] + 1} and {matches[1] + 1} are both "
            f"{table.names[matches[0]]!r}. Rename or remove one."
        )
    return matches[0]


def lookup(table: LogTable, column: Column) -> int | None:
    """The index of a column by its name, exact or else in any letter case, or by its number."""
    if isinstance(column, int):
        return column - 1 if 0 < column <= len(table.names) else None
    name = split_header(column)[0]
    for names, wanted in ((table.headers, column), (table.names, name), (table.keys, fold(name))):
        if matches := [index for index, each in enumerate(names) if each == wanted]:
            return single(table, matches)
    return None


def find(table: LogTable, column: Column) -> int:
    """Like `lookup`, with an error that lists the choices."""
    index = lookup(table, column)
    if index is not None:
        return index
    if isinstance(column, int) or table.names[0] == "1":
        remedy = "" if isinstance(column, int) else " Add a first line with their names."
        raise InputError(
            f"{table.source}: has no column {column!r}. It has {table.summary()}; they are "
            f"numbered from 1.{remedy}"
        )
    raise unknown("column", column, table.names, table.source)


def by_number(selector: Selector) -> bool:
    """Whether a selector counts columns, and so says nothing of a file's names."""
    if isinstance(selector, list):
        return all(isinstance(each, int) for each in selector)
    return isinstance(selector, int) or bool((m := _RANGE.fullmatch(selector)) and not m[1])


def select(table: LogTable, selector: Selector, joints: Sequence[str]) -> list[int | None]:
    """The columns of one quantity in joint order. An empty name in a list stands for none."""
    if isinstance(selector, list):
        return [None if each == "" else find(table, each) for each in selector]
    if isinstance(selector, int) or lookup(table, selector) is not None:
        return [find(table, selector)]
    if "{joint}" in selector:
        names = [selector.replace("{joint}", joint) for joint in joints]
        found = [lookup(table, name) for name in names]
        if all(index is None for index in found):
            raise unknown("column", names[0] if names else selector, table.names, table.source)
        return found
    if match := _RANGE.fullmatch(selector):
        pool = _group(table, match[1]) if match[1] else range(len(table.names))
        first, last = int(match[2]), int(match[3])
        if not 1 <= first <= last <= len(pool):
            raise InputError(
                f"{table.source}: the range {selector!r} does not lie within its {len(pool)} "
                "columns, which are numbered from 1. Correct [log.columns] in the setup file."
            )
        return list(pool[first - 1 : last])
    pattern = selector.casefold().replace("[", "[[]")
    matches = [i for i, n in enumerate(table.names) if fnmatch.fnmatchcase(n.casefold(), pattern)]
    return [*(sorted(matches, key=lambda i: natural(table.keys[i])) or _group(table, selector))]


def natural(name: str) -> str:
    """A key that sorts `x2` before `x10`."""
    return re.sub(r"\d+", lambda number: number[0].zfill(9), name)


def _group(table: LogTable, stem: str) -> list[int]:
    group = table.groups.get(stem.casefold().rstrip("_ "))
    if group is None:
        raise unknown("column", stem, [*table.groups, *table.names], table.source)
    return group
