"""Lines of a setup file, as findings and templates print them."""

from collections.abc import Mapping

import tomlkit


def key(name: str) -> str:
    """A name as a TOML key."""
    return tomlkit.key(name).as_string()


def toml(value: object) -> str:
    """A value on one line."""
    if isinstance(value, Mapping):
        return f"{{ {', '.join(line(k, v) for k, v in value.items() if v is not None)} }}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(toml, value))}]"
    return tomlkit.item(value).as_string()  # type: ignore[call-overload]


def line(name: str, value: object) -> str:
    """`name = value`."""
    return f"{key(name)} = {toml(value)}"
