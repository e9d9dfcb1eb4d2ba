"""Steps that turn a stored object of an earlier format version into today's.

Each module of this package holds the steps for one group of tags. A step gets the object's fields,
with its parts already upgraded and built, and returns the new tag and fields. An object's steps run
in the order of their versions, and a field that is then left over or missing is an error.
"""

import functools
import importlib
import pkgutil
from collections.abc import Callable
from typing import Any

Fields = dict[str, Any]
Step = Callable[[Fields], tuple[str, Fields]]

_STEPS: dict[tuple[str, int], Step] = {}


def upgrade(tag: str, *, version: int) -> Callable[[Step], Step]:
    """Register the step that rewrites `tag` from format `version` to the next one."""

    def register(step: Step) -> Step:
        _STEPS[tag, version] = step
        return step

    return register


def upgraded(tag: str, fields: Fields, version: int) -> tuple[str, Fields]:
    """Today's tag and fields of an object that was stored in format `version`."""
    for earlier in _versions_with_steps():
        if earlier >= version and (tag, earlier) in _STEPS:
            tag, fields = _STEPS[tag, earlier](fields)
    return tag, fields


@functools.cache
def _versions_with_steps() -> list[int]:
    for module in pkgutil.iter_modules(__path__, f"{__name__}."):
        importlib.import_module(module.name)
    return sorted({version for _, version in _STEPS})
