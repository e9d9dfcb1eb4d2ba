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
from torquefit.logs.formats.stream import LogFile, unpacked
from torquefit.logs.limits import LIMITS, check_limit
from torquefit.logs.table import STEP_NAMES, LogTable, fold
from torquefit.logs.units import dimension, split_header, with_unit
from torquefit.logs.vocabulary import MEANINGS, QUANTITIES, TIME_NAMES, without_suffix
from torquefit.robot.load import MAX_JOINTS

_START = re.compile(r'(\s*(//|#|```).*+)*+[\s\[]*\{\s*"')
_UNIT = re.compile(r"(?:.*\.)?units?\.(.+)|(?!meta|header|info)(.+)[_.]units?|(?:.*\.)?units?")
_ANGULAR = re.compile(r"joint|config|angle|qpos|rpy|euler|roll|pitch|yaw|rot|orient|^q|^r[xyz]$")
_SAMPLES = ("steps", "samples", "frames", "entries", "data", "records", "trajectory", "points")
_MOST_ROWS = 16  # Of a matrix in one sample. A longer one has a row for each sample.
_BAM_COLUMNS = {
    "timestamp": "time [s]", "position": "q [rad]", "goal_position": "ref [rad]",
    "torque_enable": "enabled", "input_volts": "voltage [V]",
}  # fmt: skip
_BAM_SETTINGS = {"kp": "gain", "vin": "voltage [V]"}
_BAM_FACTS = {"mass": "mass", "length": "length", "arm_mass": "arm_mass", "arm-mass": "arm_mass"}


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
    columns, joints = record_columns([flattened(each) for run in runs.values() for each in run])
    table = memory_columns(source, _with_units(columns), form, joints)
    return [as_episodes(table, [*map(len, runs.values())], [*runs]) if len(runs) > 1 else table]


def _with_units(columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The columns under headers with the units in `units.q`, `time_unit` or a plain `unit`."""
    said = {
        key: m for key, x in columns.items() if x.dtype.kind == "U" and (m := _UNIT.fullmatch(key))
    }
    units = {
        _meaning(m[1] or m[2] or ""): " or ".join(np.setdiff1d(columns[key], ""))
        for key, m in said.items()
    }

    def unit(key: str) -> str:
        meanings = _meaning(key), _meaning(re.split("[._]", key)[0])
        own = next((units[each] for each in meanings if each in units), "")
        general = (_general_unit(key, meanings, x) for x in units.get("", "").split(" or "))
        return own or next(filter(None, general), "")

    return {with_unit(key, unit(key)): x for key, x in columns.items() if key not in said}


def _general_unit(key: str, meanings: Sequence[str], unit: str) -> str:
    """What a `unit` of the whole file means for one column; nothing if it is of another kind."""
    quantity = next((each for each in meanings if each in (*QUANTITIES, "time")), None)
    kind, angular = dimension(unit), _ANGULAR.search(_last(key))
    if kind == "length0":
        return unit * (quantity in (None, "q") and not angular)
    if kind == "angle0":
        rates = {"q": "", "ref": "", "qd": "/s", "ref_qd": "/s", "qdd": "/s2"}
        return (
            unit + rates[quantity] if quantity in rates else unit * bool(angular and not quantity)
        )
    return unit * (kind == {"time": "time", "tau": "torque"}.get(quantity or "", ""))


def _meaning(key: str) -> str:
    return "time" if _is_time(key) else MEANINGS.get(_last(key), _last(key))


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


def _last(key: str) -> str:
    return without_suffix(fold(split_header(key)[0].rpartition(".")[2]))[0]


def _is_time(key: str) -> bool:
    return _last(key) in TIME_NAMES and key != "T"  # That is a pose, or a temperature.


def _is_episode(node: Any) -> bool:
    """Whether an item of a list holds many samples, and is not one itself."""
    fields = _fields(node)
    timed = any(map(_is_time, fields))
    for key, x in fields.items():
        if _is_records(x):  # They may as well be the joints of one sample, or its markers.
            if sum([_last(key) in ("", *_SAMPLES), not timed, any(map(_is_time, x[0]))]) > 1:
                return True
        elif isinstance(x, list) and len(x) > 4:
            long = len(x) > (_MOST_ROWS if isinstance(x[0], list) else MAX_JOINTS)
            if _is_time(key) or (long and not timed):
                return True
    return False


def _longest(source: str, lists: Mapping[str, list[Any]], nested: list[list[Any]]) -> list[Any]:
    """The list of samples. A second with the same fields may be an episode, or another signal."""
    longest = max(nested, key=len)
    fields = _fields(longest[0]).keys()
    alike = [key for key, x in lists.items() if _is_records(x) and _fields(x[0]).keys() == fields]
    if len(alike) > 1:
        raise InputError(
            f"{source}: {alike[0]!r} and {alike[1]!r} both hold samples with the same fields. Save "
            "episodes as a list, and anything else in a file of its own."
        )
    return longest


def _runs(source: str, node: Any, shared: dict[str, Any]) -> list[list[dict[str, Any]]]:
    """The samples of each episode. Each gets the joints' names, units and step stated above it."""
    stems = {re.sub(r"\d+", "", key) for key in node} if isinstance(node, dict) else ()
    numbered = len(stems) == 1 < len(node)
    if numbered and all(isinstance(x, dict) or _is_records(x) for x in node.values()):
        node = [*node.values()]
    if isinstance(node, list):
        if any(map(_is_episode, node[:3])):
            return [run for each in node for run in _runs(source, each, shared)]
        return [[shared | each for each in node]] if _is_records(node) else []
    fields = _fields(node)
    lists = {key: x for key, x in fields.items() if isinstance(x, list) and x}
    names = {key: x for key, x in lists.items() if isinstance(x[0], str) and lists_joints(key, x)}
    units = {
        k: " or ".join(sorted({*words(x)})) for k, x in fields.items() if x and _UNIT.fullmatch(k)
    }
    shared = shared | names | units | {key: fields[key] for key in STEP_NAMES if key in fields}
    nested = [x for x in lists.values() if _is_records(x) or _is_records(x[0])]
    if nested and not any(map(_is_time, lists)):
        episodes = [each for x in nested if _is_episode(x[0]) for each in x]
        return _runs(source, episodes or _longest(source, lists, nested), shared)
    if times := next((x for key, x in lists.items() if _is_time(key)), ()):  # A list per joint.
        for key, x in lists.items():
            if isinstance(x[0], list) and len(x[0]) == len(times) != len(x):
                lists[key] = [list(row) for row in zip(*x, strict=True)]
    rows = max((len(x) for key, x in lists.items() if key not in names), default=0)
    series = {key: x for key, x in lists.items() if len(x) == rows and key not in names}
    for key in lists.keys() - series.keys():
        if _meaning(key) in ("time", "q", "tau", "ref") and len(lists[key]) > _MOST_ROWS:
            raise InputError(
                f"{source}: {next(iter(series))!r} has {rows} rows but {key!r} has "
                f"{len(lists[key])}. Use arrays of one length, and save episodes as a list."
            )
    return [[shared | {key: x[row] for key, x in series.items()} for row in range(rows)]]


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
