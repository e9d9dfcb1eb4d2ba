"""Named arrays as a table: what npz, MAT, TDMS and Parquet files hold."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from torquefit.errors import InputError, unknown
from torquefit.logs.formats.block import word_findings
from torquefit.logs.formats.cells import decimal_mark, looks_like_date, parse_dates, parse_numbers
from torquefit.logs.formats.stated_units import STATES_UNIT, units_of
from torquefit.logs.formats.stream import LogFile
from torquefit.logs.limits import LIMITS, check_limit
from torquefit.logs.recording import Finding
from torquefit.logs.table import STEP_NAMES, Cells, LogTable, Places
from torquefit.logs.units import canonical, dimension, split_header, with_unit

MATRICES = ((4, 4), (3, 4), (4, 3), (3, 3))
"""The shapes of poses and rotations. One of them in each sample is read row by row."""
JOINT_NAMES = ("joint_names", "jointNames", "joint_name", "joint_order", "joints", "names", "name")
"""The fields, arrays and attributes that list a matrix's joints, the surest first."""


@dataclass(frozen=True)
class Variable:
    """An array whose shape is known before it is read.

    `units` has one entry for all its columns, or one for each. `labels` are their names.
    """

    shape: tuple[int, ...]
    read: Callable[[], Any]
    units: Sequence[str] = ()
    labels: Sequence[str] = ()


def words(value: Any) -> list[str]:
    """A string, bytes, or an array of either as text."""
    items = np.ravel(value).tolist() if getattr(value, "shape", ()) is not None else []
    return [x.decode(errors="replace") if isinstance(x, bytes) else str(x) for x in items]


def listed(value: Any) -> list[str]:
    """Like `words`, where one string may hold them all: `a, b` or `["a", "b"]`."""
    return [x.strip("[]'\" ") for each in words(value) for x in re.split("[,;]", each) if each]


def joint_fields(keys: Iterable[str]) -> list[str]:
    """Those that may list the joints, the surest first: `names` may as well be of cameras."""
    found = [key for key in keys if key.rpartition(".")[2] in JOINT_NAMES]
    return sorted(found, key=lambda key: JOINT_NAMES.index(key.rpartition(".")[2]))


def _texts(variable: Variable) -> np.ndarray:
    """Its strings; none if it holds numbers, or is pickled."""
    with suppress(InputError):
        if (values := np.asarray(variable.read())).dtype.kind in "OSU":
            return values
    return np.zeros(0, str)


def _joint_lists(
    source: str, variables: Mapping[str, Variable], rows_first: bool
) -> dict[str, list[str]]:
    """The arrays of joint names, by their own names. A table has the list in each of its rows."""
    found = {}
    for name in joint_fields(variables):
        shape = variables[name].shape
        in_rows = rows_first and len(shape) == 2 and shape[1] > 1
        if max((1, *shape[in_rows:])) > LIMITS["joints"]:
            continue
        names = _texts(variables[name])
        if in_rows and (names != names[:1]).any():
            raise InputError(
                f"{source}: the joints in {name!r} change from row to row. Keep the rows with one "
                "list, or save the log as JSON or CSV, where each row is bound by its own."
            )
        if names.size:
            found[name] = listed(names[0] if in_rows else names)
    return found


def _stated_units(variables: Mapping[str, Variable]) -> dict[str, list[str]]:
    """The words in the short arrays of text that state a unit, by their names."""
    found = {
        name: listed(_texts(each))
        for name, each in variables.items()
        if STATES_UNIT.fullmatch(name) and math.prod(each.shape) <= LIMITS["joints"]
    }
    return {name: units for name, units in found.items() if units}


def array_table(
    source: str, variables: Mapping[str, Variable], form: str, *, rows_first: bool
) -> LogTable:
    """Vectors become columns, and a matrix `q` becomes `q[1]`, `q[2]`, ...

    Unless `rows_first`, the samples of a matrix run along its longer side. A list of joint
    names labels the matrices that are as wide, those in its own group first.
    """
    headers: list[str] = []
    origins: list[tuple[str, int, bool]] = []
    labels, unread, lists = dict[int, str](), [], _joint_lists(source, variables, rows_first)
    stated = _stated_units({k: x for k, x in variables.items() if not (rows_first and x.shape)})
    apart = units_of([x for x in variables if x not in lists and x not in stated], stated)
    for name, variable in variables.items():
        shape = variable.shape if rows_first else tuple(n for n in variable.shape if n != 1)
        shape = (1,) if not shape and name in STEP_NAMES else shape
        turned = not rows_first and shape[1:] not in MATRICES and shape[:1] < shape[-1:]
        rows, each = (shape[-1:], shape[:-1]) if turned else (shape[:1], shape[1:])
        if len(each) > 1 and each not in MATRICES:
            unread.append(f"{name} {shape}")
            continue
        if not rows or 0 in shape or name not in apart:
            continue
        width, (stem, unit) = math.prod(each), split_header(name)
        check_limit(source, len(headers) + width, "columns")
        check_limit(source, rows[0], "rows")
        said = variable.units or (() if unit else apart[name])
        units = said if len(said) == width else [" ".join(dict.fromkeys(said))] * width
        if other := next((x for x in units if _contradict(x, unit)), None):
            raise InputError(
                f"{source}: {name!r} has the unit {other!r} in its attributes. Correct one of them."
            )
        nearest = sorted(
            lists if each else (), key=lambda x: x.rpartition(".")[0] != name.rpartition(".")[0]
        )
        own = next(
            (x for x in (variable.labels, *(lists[k] for k in nearest)) if len(x) == width), ()
        )
        labels |= dict(enumerate(own, len(headers)))
        for k in range(width):
            numbered = f"{stem}[{k + 1}]" if width > 1 or (each and own) else name
            headers.append(with_unit(numbered, unit or units[k]))
            origins.append((name, k, turned))
    if not headers:
        raise InputError(f"{source}: holds no rows of numbers. Check that it is the right file.")

    def vectors(columns: Sequence[int]) -> Iterator[np.ndarray]:
        held: dict[str, np.ndarray] = {}
        for name, index, turned in (origins[column] for column in columns):
            if name not in held:
                array = np.asarray(variables[name].read())
                array = np.atleast_1d(array if rows_first else np.squeeze(array))
                array = np.moveaxis(array, -1, 0) if turned else array
                held[name] = array.reshape(len(array), -1)
            yield held[name][:, index]

    def load(columns: Sequence[int]) -> Cells:
        return _cells(source, [headers[column] for column in columns], columns, [*vectors(columns)])

    def text(column: int, _: Cells) -> list[str]:
        return [_text(cell) for cell in next(vectors([column])).tolist()]

    advice = f" Its arrays {', '.join(unread[:6])} have too many axes to be read." * bool(unread)
    return LogTable(source, tuple(headers), load, form, labels=labels, text=text, advice=advice)


def _contradict(*units: str) -> bool:
    return all(map(dimension, units)) and len({*map(canonical, units)}) > 1


def memory_columns(
    source: str, columns: Mapping[str, np.ndarray], form: str, joints: Sequence[str] = ()
) -> LogTable:
    """Arrays with a row for each sample as a table. `joints` name the columns of its matrices."""
    variables = {
        name: Variable(values.shape, values.view, labels=joints if values.ndim > 1 else ())
        for name, values in columns.items()
    }
    return array_table(source, variables, form, rows_first=True)


def as_episodes(table: LogTable, lengths: Sequence[int], numbers: Sequence[int]) -> LogTable:
    """`table` as runs of these `lengths`, which the file calls by these `numbers`."""
    starts = tuple(np.cumsum(lengths)[:-1].tolist())
    return replace(
        table,
        load=lambda used: replace(table.load(used), starts=starts),
        form=table.form + f" of {len(lengths)} episodes" * (len(lengths) > 1),
        episodes=tuple(numbers),
    )


def _text(cell: object) -> str:
    empty = cell is None or (isinstance(cell, float) and np.isnan(cell))
    return cell.decode(errors="replace") if isinstance(cell, bytes) else "" if empty else str(cell)


def _cells(
    source: str, headers: list[str], columns: Sequence[int], vectors: list[np.ndarray]
) -> Cells:
    rows = len(vectors[0])
    check_limit(source, 8 * rows * len(vectors), "bytes in the columns in use")
    values = np.empty((rows, len(vectors)), order="F")
    dated, texts = set(), []
    for position, vector in enumerate(vectors):
        if len(vector) != rows:
            raise InputError(
                f"{source}: {headers[0]!r} has {rows} rows but {headers[position]!r} has "
                f"{len(vector)}. Use arrays of one length, with one row per sample."
            )
        if vector.dtype.kind in "biuf":
            values[:, position] = vector
        elif vector.dtype.kind in "mM":
            origin = np.datetime64(0, "s") if vector.dtype.kind == "M" else np.timedelta64(0, "s")
            values[:, position] = (vector - origin) / np.timedelta64(1, "s")
            dated.add(columns[position])
        else:
            cells = [_text(cell) for cell in vector]
            if any(map(looks_like_date, cells[:5])):
                values[:, position] = parse_dates(pl.Series(cells))
                dated.add(columns[position])
                continue
            mark = decimal_mark(cells[:200]) or "."
            values[:, position], unread = parse_numbers(pl.Series(cells), mark)
            texts += [(int(row), position, cells[row]) for row in np.flatnonzero(unread)]
    findings = word_findings(source, headers, rows, Places(), texts)
    return Cells(values, dated=frozenset(dated), findings=tuple(findings))


def chosen_topics(source: str, present: Sequence[str], wanted: Sequence[str] | None) -> list[str]:
    """The topics that the setup file asks for, with or without their first slash, or all."""
    by_name = {topic.strip("/"): topic for topic in present}
    for topic in wanted or ():
        if topic.strip("/") not in by_name:
            raise unknown("topic", topic, by_name.values(), f"{source} ([log] topics)")
    return [by_name[topic.strip("/")] for topic in wanted or by_name]


def clock_tables(
    file: LogFile,
    clocks: Sequence[Mapping[str, Variable]],
    form: str,
    findings: Sequence[Finding] = (),
) -> list[LogTable]:
    """One table for each set of channels on one clock. Several are topics, named by a channel."""
    source = str(file.path)
    tables = [array_table(source, each, form, rows_first=True) for each in clocks or [{}]]
    tables = [replace(table, findings=tuple(findings)) for table in tables]
    if len(tables) == 1:
        return tables
    named = {next((n for n in table.names if n != "time"), "time"): table for table in tables}
    topics = chosen_topics(source, list(named), file.settings.topics)
    return [replace(named[topic], topic=topic) for topic in topics]
