"""JSON: BAM's logs of a servo with a pendulum, and any list of samples or mapping of arrays."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from torquefit.errors import InputError
from torquefit.logs.formats.messages import flattened, record_columns, record_table, with_labels
from torquefit.logs.formats.stream import LogFile, unpacked
from torquefit.logs.limits import LIMITS, check_limit
from torquefit.logs.table import Table

_REMARK = re.compile(r"(?m)^[ \t]*(//|#|```).*$")
_START = re.compile(r'\s*(\[\s*)?\{\s*"')
_BAM_COLUMNS = {
    "timestamp": "time [s]", "position": "q [rad]", "goal_position": "ref [rad]",
    "torque_enable": "enabled", "input_volts": "voltage [V]",
}  # fmt: skip
_BAM_SETTINGS = {"kp": "gain", "vin": "voltage [V]"}
_BAM_FACTS = {"mass": "mass", "length": "length", "arm_mass": "arm_mass", "arm-mass": "arm_mass"}


def open_tables(file: LogFile) -> list[Table]:
    """The file's one table."""
    if not _START.match(_text(file.content, file)):
        return []
    source, document = str(file.path), read_json(file)
    if isinstance(document, Mapping):
        lists = [each for each in document.values() if _is_records(each)]
        if "entries" in document and lists and "goal_position" in lists[0][0]:
            return [_bam_table(source, document)]
        document = max(lists, key=len) if lists else _as_records(document)
    if not _is_records(document):
        raise InputError(
            f"{source}: holds no list of samples. Save one object per sample, or one array per "
            "signal."
        )
    check_limit(source, len(document), "rows")
    columns, joints = record_columns([flattened(record) for record in document])
    return [with_labels(record_table(source, columns, "JSON"), joints)]


def read_json(file: LogFile) -> Any:
    """One document, or a list of them if there is one on each line."""
    with unpacked(file) as (stream, _):
        content = stream.read(LIMITS["bytes of JSON"] + 1)
    check_limit(str(file.path), len(content), "bytes of JSON")
    text = _text(content, file)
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


def _text(content: bytes, file: LogFile) -> str:
    text = content.decode(file.encoding, "replace").lstrip("\ufeff").rstrip("\0\x1a")
    return _REMARK.sub("", text.replace("\r\n", "\n").replace("\r", "\n"))


def _is_records(value: object) -> bool:
    return (
        isinstance(value, list) and bool(value) and all(isinstance(each, Mapping) for each in value)
    )


def _as_records(arrays: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A mapping of arrays, sample by sample. Shorter lists, such as the joints' names, repeat."""
    lists = {name: value for name, value in arrays.items() if isinstance(value, list) and value}
    words = {
        name: value for name, value in lists.items() if isinstance(value[0], str) and "name" in name
    }
    rows = max((len(value) for name, value in lists.items() if name not in words), default=0)
    series = {
        name: value for name, value in lists.items() if len(value) == rows and name not in words
    }
    return [
        {**words, **{name: value[row] for name, value in series.items()}} for row in range(rows)
    ]


def _bam_table(source: str, document: Mapping[str, Any]) -> Table:
    """The gain and the pendulum are stated once for the log; the voltage may be measured too."""
    logged = record_columns(document["entries"])[0]
    stated = record_columns([{key: value for key, value in document.items() if key != "entries"}])[
        0
    ]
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
    return replace(record_table(source, columns, "BAM log"), facts=facts)
