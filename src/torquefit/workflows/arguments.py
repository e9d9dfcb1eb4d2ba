"""What all verbs do with their arguments."""

from collections.abc import Sequence
from typing import Any

from torquefit.errors import InputError
from torquefit.logs.read import LogSource

Logs = LogSource | Sequence[LogSource]


def listed(value: Any) -> list[Any]:
    """A list or tuple as a list, None as an empty one, and anything else as a list of one."""
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def check_ranges(**options: tuple[float | None, float, float]) -> None:
    """Refuse each option, given as (value, lowest, highest), that is set and out of its range."""
    for name, (value, lowest, highest) in options.items():
        if value is not None and not lowest <= value <= highest:
            span = (
                f"from {lowest:g} to {highest:g}" if highest < 1e300 else f"of {lowest:g} or more"
            )
            raise InputError(f"--{name.replace('_', '-')}: found {value:g}; give a value {span}.")
