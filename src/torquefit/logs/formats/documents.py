"""JSON and YAML: samples, arrays or episodes of either, and BAM's logs of a servo."""

import io
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from torquefit.errors import InputError
from torquefit.logs.formats.arrays import as_episodes, memory_columns, words
from torquefit.logs.formats.records import flattened, lists_joints, record_columns
from torquefit.logs.formats.stated_units import (
    STATES_UNIT,
    is_time,
    meaning,
    own_name,
    quantity_of,
    units_of,
)
from torquefit.logs.formats.stream import LogFile, unpacked
from torquefit.logs.limits import LIMITS, check_limit
from torquefit.logs.selectors import natural
from torquefit.logs.table import STEP_NAMES, LogTable
from torquefit.logs.units import with_unit
from torquefit.robot.load import MAX_JOINTS

_START = re.compile(r'(\s*(//|#|```).*+)*+[\s\[]*\{\s*"')
_SAMPLES = ("steps", "samples", "frames", "entries", "data", "records", "trajectory", "points")
_MOST_ROWS = 16  # Of a matrix in one sample. A longer one has a row for each sample.
_BAM_COLUMNS = {
    "timestamp": "time [s]", "position": "q [rad]", "goal_position": "ref [rad]",
    "torque_enable": "enabled", "input_volts": "voltage [V]",
}  # fmt: skip
_BAM_SETTINGS = {"kp": "gain", "vin": "voltage [V]"}
_BAM_FACTS = {"mass": "mass", "length": "length", "arm_mass": "arm_mass", "arm-mass": "arm_mass"}

Run = list[dict[str, Any]]
"""The samples of one episode."""


def open_tables(file: LogFile) -> list[LogTable]:
    """The file's one table."""
    if _START.match(file.content.decode(file.encoding, "replace")):
        document, form = read_json(file), "JSON"
    elif file.path.suffix.lower() in (".yaml", ".yml") and sum(x == "---" for x in file.head) < 2:
        document, form = _read_yaml(file), "YAML"
    else:
        return []
    source = str(file.path)
    entries = document.get("entries") if isinstance(document, Mapping) else None
    if _is_records(entries) and "goal_position" in document["entries"][0]:
        return [_bam_table(source, document)]
    runs = {number: run for number, run in enumerate(_runs(source, document, {})) if run}
    if not runs:
        raise InputError(
            f"{source}: holds no list of samples. Save one object per sample, or one array per "
            "signal."
        )
    check_limit(source, sum(map(len, runs.values())), "rows")
    said = [{*filter(STATES_UNIT.fullmatch, _fields(run[0]))} for run in runs.values()]
    if partly := set.union(*said) - set.intersection(*said):
        raise InputError(
            f"{source}: only some of its episodes have {min(partly)!r}. State it in each, or once "
            "above them."
        )
    columns, joints = record_columns([flattened(each) for run in runs.values() for each in run])
    table = memory_columns(source, _with_units(columns), form, joints)
    return [as_episodes(table, [*map(len, runs.values())], [*runs]) if len(runs) > 1 else table]


def _with_units(columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The columns under headers with the units that the samples state."""
    stated = {
        key: [unit for each in np.setdiff1d(x, "") for unit in each.split(" or ")]
        for key, x in columns.items()
        if x.dtype.kind == "U" and STATES_UNIT.fullmatch(key)
    }
    units = units_of([key for key in columns if key not in stated], stated)
    return {with_unit(key, " or ".join(unit)): columns[key] for key, unit in units.items()}


def _content(file: LogFile) -> str:
    with unpacked(file) as stream:
        text = io.TextIOWrapper(stream, file.encoding, "replace").read(LIMITS["bytes of JSON"] + 1)
    check_limit(str(file.path), len(text), "bytes of JSON")
    return text.rstrip("\0\x1a")


def _read_yaml(file: LogFile) -> Any:
    """The base loader keeps every value as text, and builds no object of a tag."""
    import yaml

    sizes: dict[int, int] = {}

    def size(node: Any) -> int:
        """With each alias written out."""
        if id(node) not in sizes and not isinstance(node, str):
            sizes[id(node)] = sum(map(size, node.values() if isinstance(node, dict) else node))
        return sizes.get(id(node), 1)

    text = _content(file).removeprefix("%YAML:1.0")  # OpenCV's mark is no valid directive.
    try:
        document = yaml.load(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader)) or ""
    except yaml.YAMLError as error:
        cause = " ".join(str(error).replace('in "<unicode string>",', "at").split())
        raise InputError(f"{file.path}: is not valid YAML: {cause}. Mend it there.") from None
    check_limit(str(file.path), size(document), "rows")
    return document


def read_json(file: LogFile) -> Any:
    """One document, or a list of them if there is one on each line."""
    text = _content(file)
    try:
        try:
            return json.loads(text)
        except json.JSONDecodeError as error:
            if error.msg != "Extra data":
                raise
        return json.loads("[" + re.sub(r"\}[ \t\r]*(\n\s*)(?=\{)", r"},\1", text) + "]")
    except json.JSONDecodeError as error:
        raise InputError(
            f"{file.path}: is not valid JSON at line {error.lineno}, column {error.colno} "
            f"({error.msg}). Mend it there, or check that it was saved whole."
        ) from None


def _is_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(x, dict) for x in value)


def _fields(node: Any, prefix: str = "") -> dict[str, Any]:
    """The values in nested mappings, by their dotted names."""
    if not isinstance(node, dict):
        return {prefix[:-1]: node}
    return {k: x for key, each in node.items() for k, x in _fields(each, f"{prefix}{key}.").items()}


def _is_episode(node: Any) -> bool:
    """Whether an item of a list holds many samples, and is not one itself."""
    fields = _fields(node)
    timed = any(map(is_time, fields))
    for key, x in fields.items():
        if _is_records(x):  # They may as well be the joints of one sample, or its markers.
            if sum([own_name(key) in ("", *_SAMPLES), not timed, any(map(is_time, x[0]))]) > 1:
                return True
        elif isinstance(x, list) and len(x) > 4:
            long = len(x) > (_MOST_ROWS if isinstance(x[0], list) else MAX_JOINTS)
            if is_time(key) or (long and not timed):
                return True
    return False


def _stated(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The fields that hold for all samples: the joints' names, the units and the step."""
    names = {
        key: x for key, x in fields.items() if lists_joints(key, x) and x and isinstance(x[0], str)
    }
    units = {
        key: " or ".join(sorted({*words(x)}))
        for key, x in fields.items()
        if x and STATES_UNIT.fullmatch(key) and isinstance(x[0] if isinstance(x, list) else x, str)
    }
    steps = {key: x for key, x in fields.items() if key in STEP_NAMES and not isinstance(x, list)}
    return names | units | steps


def _is_header(first: Any, second: Any) -> bool:
    """Whether a list begins with a record that speaks of the others, as a logger's lines may."""
    own, following = _fields(first), _fields(second)
    is_apart = 2 * len(own.keys() & following.keys()) <= len(following)
    return is_apart and bool(_stated(own)) and not (_stated(following) or _is_episode(first))


def _runs(source: str, node: Any, shared: dict[str, Any]) -> list[Run]:
    """The samples of each episode. Each gets what is `_stated` above it."""
    stems = {re.sub(r"\d+", "", key) for key in node} if isinstance(node, dict) else ()
    numbered = len(stems) == 1 < len(node)
    if numbered and all(isinstance(x, dict) or _is_records(x) for x in node.values()):
        # A writer that sorts its keys puts 10 before 2.
        resorted = [*node] == sorted(node) and len(re.findall(r"\d+", max(node))) == 1
        node = [node[key] for key in (sorted(node, key=natural) if resorted else node)]
    if isinstance(node, list):
        if len(node) > 1 and _is_header(*node[:2]):
            node, shared = node[1:], shared | _stated(_fields(node[0]))
        if any(map(_is_episode, node[:3])):
            return [run for each in node for run in _runs(source, each, shared)]
        return [[shared | each for each in node]] if _is_records(node) else []
    fields = _fields(node)
    stated = _stated(fields)
    lists = {k: x for k, x in fields.items() if isinstance(x, list) and x and k not in stated}
    nested = {key: x for key, x in lists.items() if _is_records(x) or _is_records(x[0])}
    if nested and not any(map(is_time, lists)):
        taken = [key for key, x in nested.items() if _is_episode(x[0])]
        taken = taken or [max(nested, key=lambda key: len(nested[key]))]
        runs = []
        for key in taken:
            home = key[: key.rfind(".") + 1]
            own = {name.removeprefix(home): x for name, x in stated.items()}
            runs += _runs(source, nested[key], shared | own)
    else:
        lists = _by_sample(lists)
        rows = max(map(len, lists.values()), default=0)
        taken = [key for key, x in lists.items() if len(x) == rows]
        shared = shared | stated
        runs = [[shared | {key: lists[key][row] for key in taken} for row in range(rows)]]
    if runs and runs[0]:
        _check_rest(source, lists, taken, runs[0][0])
    return runs


def _by_sample(lists: Mapping[str, list[Any]]) -> dict[str, list[Any]]:
    """A matrix that has a list for each joint is turned."""
    rows = next((len(x) for key, x in lists.items() if is_time(key)), 0)
    return {
        key: [list(row) for row in zip(*x, strict=True)]
        if isinstance(x[0], list) and 0 < rows == len(x[0]) != len(x)
        else x
        for key, x in lists.items()
    }


def _signals(sample: Mapping[str, Any]) -> set[tuple[str, int]]:
    """The name and width of each. Other fields count only if it has no known one but the time."""
    fields = _fields(sample)
    every = {
        key: (own_name(key), len(x) if isinstance(x, list) else 1)
        for key, x in fields.items()
        if key not in _stated({key: x})
    }
    known = {key: x for key, x in every.items() if quantity_of(key)}
    return {*(every if all(map(is_time, known)) else known).values()}


def _check_rest(
    source: str, lists: Mapping[str, list[Any]], taken: Sequence[str], sample: Mapping[str, Any]
) -> None:
    """None of the `lists` that are not `taken` may hold one more episode, or a signal's rows."""
    rest, signals = {key: x for key, x in lists.items() if key not in taken}, _signals(sample)
    for key, x in rest.items():
        if _is_records(x) or _is_records(x[0]):
            samples = [run[0] for run in _runs(source, x[:3], {}) if run]
        else:
            samples = [{name: y[0] for name, y in rest.items() if len(y) == len(x)}]
        long = len(x) > _MOST_ROWS and meaning(key) in ("time", "q", "tau", "ref")
        if long and not _is_records(lists[taken[0]]):
            raise InputError(
                f"{source}: {taken[0]!r} has {len(lists[taken[0]])} rows but {key!r} has "
                f"{len(x)}. Use arrays of one length, and save episodes as a list."
            )
        if signals and any(signals <= _signals(each) for each in samples):
            first, second = sorted((taken[0], key), key=[*lists].index)
            raise InputError(
                f"{source}: {first!r} and {second!r} both hold samples with the same fields. Save "
                "episodes as one list, and anything else in a file of its own."
            )


def _bam_table(source: str, document: Mapping[str, Any]) -> LogTable:
    """The gain and the pendulum are stated once for the log; the voltage may be measured too."""
    logged = record_columns(document["entries"])[0]
    stated = record_columns([{**document, "entries": 0}])[0]
    numbers = {}
    for key in stated.keys() & {*_BAM_SETTINGS, *_BAM_FACTS}:
        try:
            numbers[key] = float(stated[key][0])
        except (TypeError, ValueError):
            raise InputError(
                f"{source}: {key} is {document[key]!r:.40}, not a number. Correct it."
            ) from None
    numbers = {key: value for key, value in numbers.items() if np.isfinite(value)}
    rows = len(document["entries"])
    columns = {
        name: np.full(rows, numbers[key]) for key, name in _BAM_SETTINGS.items() if key in numbers
    }
    for key, name in _BAM_COLUMNS.items():
        if key in logged and not (name in columns and not logged[key].any()):
            columns[name] = logged[key]  # A servo that cannot measure its voltage logs zeros.
    facts = {name: numbers[key] for key, name in _BAM_FACTS.items() if key in numbers}
    return replace(memory_columns(source, columns, "BAM log"), facts=facts)
