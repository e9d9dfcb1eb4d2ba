"""The keys of metrics.json that the released manuals show, with the type of each value.

metrics.txt has one line for each. The tests of the commands pass what they have written anyway to
`assert_keys_kept`.
"""

import json
from pathlib import Path

RECORD = Path(__file__).with_name("metrics.txt")
_TYPES = {bool: "boolean", int: "number", float: "number", str: "text"}


def _lines(value, path, names):
    if isinstance(value, dict):
        for key, item in value.items():
            for name in names:
                key = key.replace(name, "JOINT")
            key = "NAME" if path == ".base_parameters" else key  # Each fit names its own.
            yield from _lines(item, f"{path}.{key}", names)
    elif isinstance(value, list):
        yield f"{path} list"
        for item in value:
            yield from _lines(item, f"{path}[]", names)
    else:
        yield path
        if value is not None:
            yield f"{path} {_TYPES[type(value)]}"


def keys(kind, content):
    """One line for each key. A value that is null stands without a type."""
    return {f"{kind} {line}" for line in _lines(content, "", content.get("joints", ()))}


def assert_keys_kept(kind, file):
    released = {line for line in RECORD.read_text().splitlines() if line.split()[0] == kind}
    assert released and sorted(released - keys(kind, json.loads(file.read_text()))) == []
