"""Leniency that all verbs share."""

from typing import Any


def listed(value: Any) -> list[Any]:
    """A list or tuple as a list, None as an empty one, and anything else as a list of one."""
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]
