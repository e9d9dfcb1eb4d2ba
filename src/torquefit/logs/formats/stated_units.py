"""Units that a file states apart from its arrays: `units.q`, `time_unit` or a plain `unit`."""

import re
from collections.abc import Collection, Mapping, Sequence

from torquefit.logs.table import STEP_NAMES, fold
from torquefit.logs.units import dimension, split_header
from torquefit.logs.vocabulary import (
    MEANINGS,
    POSITIONS,
    QUANTITIES,
    SPEEDS,
    TIME_NAMES,
    without_suffix,
)

STATES_UNIT = re.compile(r"(.*\.)?(?:units?\.(.+)|([^.]*?)[_ ]?units?)", re.IGNORECASE)
"""The name of such a field. Its groups are the struct that holds it, and what the unit is of."""
_ABOUT_THE_FILE = re.compile(r"meta|header|info|$", re.IGNORECASE)
_ANGULAR = re.compile(r"joint|config|angle|qpos|rpy|euler|roll|pitch|yaw|rot|orient|^q|^r[xyz]$")
_JOINTS = re.compile(r"(q|qpos|config\w*|joints?(_?(pos|ang|val|conf)\w*)?)", re.IGNORECASE)
_RATES = dict.fromkeys((*POSITIONS, "ref"), "") | dict.fromkeys((*SPEEDS, "ref_qd"), "/s")
_RATES["qdd"] = "/s2"


def own_name(key: str) -> str:
    """A field's folded name, without its structs and its unit."""
    return without_suffix(fold(split_header(key)[0].rpartition(".")[2]))[0]


def is_time(key: str) -> bool:
    """Whether a field holds the time."""
    return own_name(key) in TIME_NAMES and key != "T"  # That is a pose, or a temperature.


def meaning(key: str) -> str:
    """The quantity that a field's name stands for, or "time", or else that name."""
    return "time" if is_time(key) or key in STEP_NAMES else MEANINGS.get(x := own_name(key), x)


def quantity_of(key: str) -> str:
    """The quantity or "time" of `rec.q`, `q_a1` or `q.values`; empty if it has none."""
    last = key.rpartition(".")[2]
    parts = key, *("_".join(last.split("_")[:count]) for count in (2, 1)), key.partition(".")[0]
    return next((x for x in map(meaning, parts) if x in (*QUANTITIES, "time")), "")


def _places(keys: Collection[str]) -> set[str]:
    """The names that mean a position in space, as the joints' own stand beside them."""
    structs = {(key[: m.start()], m[0]) for key in keys for m in re.finditer("[^.]+", key)}
    jointed = {home for home, name in structs if _JOINTS.fullmatch(name)}
    return {fold(x) for home, x in structs if home in jointed} & {"pos", "position", "positions"}


def units_of(
    keys: Collection[str], stated: Mapping[str, Sequence[str]]
) -> dict[str, Sequence[str]]:
    """For each of a file's arrays its unit, one for each of its columns, or none.

    A unit that names the array comes first, then one of its quantity, then one of its struct or
    the whole file. `stated` has the words in each field that `STATES_UNIT`, by its name.
    """
    places, ranked = _places(keys), {key: [(-1, 0, tuple[str, ...]())] for key in keys}
    for name, units in stated.items():
        home, listed, prefix = STATES_UNIT.fullmatch(name).groups("")  # type: ignore[union-attr]
        subject = listed or prefix or home[:-1]
        word, meant = own_name(subject), "" if own_name(subject) in places else meaning(subject)
        members = {key for key in keys if f"{key}.".startswith(home)}
        is_local = not (listed or prefix) or any(meaning(key) == meant for key in members)
        is_general = not (listed or prefix) or word in ("angle", "angles", "length")
        for key in members if is_local and not _ABOUT_THE_FILE.match(home) else keys:
            place = places & {*map(fold, key.split("."))}
            quantity, depth = "" if place else quantity_of(key), len(home) * (key in members)
            if word == own_name(key) or word in place:
                ranked[key].append((2, depth, (*units,)))
            elif meant == quantity != "" or (not quantity and own_name(key).startswith(f"{word}_")):
                ranked[key].append((1, depth, (*units,)))
            elif is_general or (meant, quantity) == ("q", "ref"):
                fitting = {_general_unit(key, quantity, each) for each in units} - {""}
                ranked[key] += [(0, depth, (" or ".join(sorted(fitting)),))] * bool(fitting)
    return {key: max(found)[2] for key, found in ranked.items()}


def _general_unit(key: str, quantity: str, unit: str) -> str:
    """What a `unit` of a whole file or struct means for one array; nothing for another kind."""
    kind, angular = dimension(unit), _ANGULAR.search(own_name(key))
    if kind == "length0":
        return unit * (quantity in ("", "q", "ref") and not angular)
    if kind == "angle0":
        rate = _RATES.get(quantity)
        return unit * bool(angular and not quantity) if rate is None else unit + rate
    return unit * (kind == {"time": "time", "tau": "torque"}.get(quantity, ""))
