"""The closed list of classes that a model file may hold."""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T", bound=type)

STORED_CLASSES: dict[str, type] = {}


def stored(tag: str) -> Callable[[T], T]:
    """Let model files hold this dataclass or Equinox module under `tag`.

    Fields may be arrays, numbers, strings, None, tuples, lists and string-keyed dicts of these,
    or other stored classes; never functions. Loading sets the fields without calling
    `__init__`, and a field that an older file lacks takes its default. The tag and the field
    names are part of the file format; the class's own name and module are not.
    """

    def register(cls: T) -> T:
        STORED_CLASSES[tag] = cls
        return cls

    return register
