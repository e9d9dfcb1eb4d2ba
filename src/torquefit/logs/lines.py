"""Lines of a setup file, as findings, errors and templates print them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import tomlkit

from torquefit.errors import InputError
from torquefit.logs.recording import Finding
from torquefit.robot.setup.root import Setup, load_setup

Keys: TypeAlias = Mapping[str, Any]
"""Part of a setup file, nested as its tables are."""

SUBTABLES = ("columns", "units", "scale", "range")
"""The tables of `[log]` that are written under a heading of their own."""


class Lacking(InputError):
    """A log that keys under `[log]` may make readable.

    `what` is the channel that was not found, or "time". `keys` are those to try, if they are known.
    """

    def __init__(self, message: str, what: str = "", keys: Keys | None = None) -> None:
        super().__init__(message)
        self.what, self.keys = what, keys or {}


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


def merged(*layers: Keys) -> dict[str, Any]:
    """Later layers over earlier ones, key by key. Stretches to leave out add up."""
    result: dict[str, Any] = {}
    for name, value in (pair for layer in layers for pair in layer.items()):
        below = result.get(name)
        if isinstance(value, Mapping) and isinstance(below, Mapping):
            value = merged(below, value)
        elif name == "leave_out" and below:
            value = [*below, *(stretch for stretch in value if stretch not in below)]
        result[name] = value
    return result


def with_keys(setup: Setup, keys: Keys) -> Setup:
    """`setup` with `keys` added."""
    return load_setup(merged(setup.stated(), keys))


def scaled(
    setup: Setup,
    quantity: str,
    factors: Mapping[str, float],
    joints: Sequence[str],
    digits: int = 10,
) -> Keys:
    """The `scale` of `[log]` with the stated one of `quantity` times `factors`, by joint."""
    given = setup.log.scale.get(quantity, 1.0)  # type: ignore[call-overload]
    before = {j: given.get(j, 1.0) if isinstance(given, dict) else given for j in joints}
    after = {
        j: float(f"{x * factors[j]:.{digits}g}") if j in factors else x for j, x in before.items()
    }
    own = {joint: x for joint, x in after.items() if x != 1 or joint in factors}
    return {"scale": {quantity: after[joints[0]] if len({*after.values()}) == 1 else own}}


def _sections(keys: Keys, title: str = "") -> Iterator[tuple[str, list[str]]]:
    tables = [name for name, value in keys.items() if isinstance(value, Mapping)]
    tables = [name for name in tables if not title or (title == "log" and name in SUBTABLES)]
    if own := [line(name, value) for name, value in keys.items() if name not in tables]:
        yield title, own
    for name in tables:
        yield from _sections(keys[name], f"{title}.{name}".lstrip("."))


def sentence(keys: Keys) -> str:
    """`a = 1 and b = 2 under [log]`, for the middle of a message."""
    places = (
        f"{' and '.join(lines)} "
        + (f"under [{title}]" if title else "at the top of the setup file")
        for title, lines in _sections(keys)
    )
    return ", and ".join(places)


def cured(
    keys: Keys, kind: str, source: str, evidence: str, *joints: str, first: str = ""
) -> Finding:
    """A warning whose fix is `keys`, or else the advice that comes `first`."""
    fix = f"{first}, or set {sentence(keys)}." if first else f"Set {sentence(keys)}."
    return Finding(kind, "warning", source, evidence, fix, joints, keys)


def block(keys: Keys) -> str:
    """The keys as they stand in a setup file."""
    headed = ([f"[{title}]"] * bool(title) + lines for title, lines in _sections(keys))
    return "\n".join(text for lines in headed for text in lines)
