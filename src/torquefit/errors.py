"""The two ways in which a call fails, and the way it remarks on something and goes on."""

import difflib
import logging
from collections.abc import Iterable

LOGGER = logging.getLogger("torquefit")


class InputError(ValueError):
    """Bad input. The message names the file, the place and the remedy. Exit status 2."""


class JobError(RuntimeError):
    """Valid input, but the job could not succeed. Exit status 1."""


def notice(message: str) -> None:
    """Tell the user of an assumption or a repair, through the `torquefit` logger."""
    LOGGER.warning("%s", message)


def unknown(kind: str, name: str, choices: Iterable[str], place: str = "") -> InputError:
    """The error for a name that is not among `choices`; it suggests the nearest one."""
    known = list(choices)
    nearest = difflib.get_close_matches(name, known, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    listed = ", ".join(known[:40]) + (", ..." if len(known) > 40 else "")
    prefix = f"{place}: " if place else ""
    return InputError(f"{prefix}unknown {kind} {name!r}.{hint} Choose from: {listed or '(none)'}.")
