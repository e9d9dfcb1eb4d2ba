"""Columns that carry a joint's name. The whole name binds before an ending is taken for a unit."""

from collections.abc import Iterable, Sequence
from itertools import product

from torquefit.logs.limits import check_limit
from torquefit.logs.selectors import single
from torquefit.logs.table import LogTable, fold
from torquefit.logs.units import split_header
from torquefit.logs.vocabulary import MEANINGS, POSITIONS, QUANTITIES, spellings, without_suffix

Columns = dict[str, dict[str, int]]
"""A column's index, by quantity and then by joint."""

ONLY_JOINT = "joint"  # The name of the joint of a log that has one and does not name it.


def logged_joints(table: LogTable, *, mapped: bool) -> tuple[str, ...]:
    """Without a description, the joints are whatever follows `q_`."""
    for quantities in (POSITIONS, *[("ref",)] * (not mapped)):
        found: dict[str, str] = {}
        for name, quantity in product(table.names, quantities):
            joint = name[len(quantity) + 1 :]
            # Beside a matrix `q`, `q_d[0]` is part of another matrix, and no joint `d[0]`.
            indexed = joint.endswith("]") and "q" in table.groups
            if name.casefold().startswith(quantity + "_") and joint and not indexed:
                found.setdefault(joint.casefold(), joint)
        # `q_des_hip` and `ref_qd_hip` are further columns of the joint `hip`.
        others = tuple(w.partition("_")[2] for w in MEANINGS if w.startswith(("q_", "ref_")))
        found = {
            key: name
            for key, name in found.items()
            if not (key.partition("_")[0] in others and key.partition("_")[2] in found)
        }
        check_limit(table.source, len(found), "joints")
        if found:
            return tuple(found.values())
    return (ONLY_JOINT,) if "q" in table.keys and not mapped else ()


def _index(keys: Iterable[str]) -> dict[str, list[int]]:
    found: dict[str, list[int]] = {}
    for index, key in enumerate(keys):
        found.setdefault(key, []).append(index)
    return found


def by_name(
    table: LogTable, joints: Sequence[str], bare: str, expected: Sequence[str]
) -> tuple[Columns, dict[int, str], dict[int, str]]:
    """Columns such as `q_a1`, `A1 Position` and `a1`, and the units in headers and names' ends.

    The most native spelling wins. If one joint is `expected`, its name may be left out.
    """
    columns: Columns = {}
    taken: set[int] = set()
    headed = {index: unit for index in range(len(table.names)) if (unit := table.unit(index))}

    def take(quantity: str, joint: str, matches: list[int] | None) -> None:
        if matches and matches[0] not in taken and joint not in columns.get(quantity, {}):
            columns.setdefault(quantity, {})[joint] = single(table, matches)
            taken.add(matches[0])

    def take_exact(names: Iterable[str]) -> None:
        found = _index(names)
        for joint in joints:
            for quantity in QUANTITIES:
                take(quantity, joint, found.get(f"{quantity}_{joint}"))

    def take_folded(*keys: Sequence[str]) -> None:
        found = [_index(each) for each in keys]
        for word, quantity in MEANINGS.items():
            for each in found:
                for joint in joints:
                    for key in spellings(joint):
                        take(
                            quantity, joint, each.get(f"{word}_{key}") or each.get(f"{key}_{word}")
                        )

    def take_bare(*keys: Sequence[str]) -> None:
        found = [_index(each) for each in keys]
        if not any(quantity in columns for quantity in (*POSITIONS, bare)):
            for each in found:
                for joint in joints:
                    take(bare, joint, None if joint.isdigit() else each.get(fold(joint)))
        for each in found if len(expected) == 1 else ():
            for word, quantity in MEANINGS.items():
                take(quantity, expected[0], each.get(word))

    # A joint that is called `arm (left)` or `axis s` leaves its columns no unit.
    odd = tuple(joint.casefold() for joint in joints if split_header(f"q_{joint}")[1])
    whole = [
        each.strip() if each.strip().casefold().endswith(odd) else "" for each in table.headers
    ]
    take_exact(whole)
    take_folded(*[[fold(header) for header in whole]] * bool(odd))
    headed = {index: unit for index, unit in headed.items() if index not in taken}
    take_exact(table.names)
    stems, suffixed = _stems(table, joints)
    take_folded(table.keys, stems)
    take_bare(table.keys, stems)
    if not any(quantity in columns for quantity in (*POSITIONS, bare)):
        # Fields of a struct or a group, as in `log.q_a1`. Two of one name are left to a mapping.
        lasts = [fold(name.rpartition(".")[2]) for name in table.names]
        counts = _index(lasts)
        lasts = [last if len(counts[last]) == 1 else "" for last in lasts]
        take_folded(
            lasts,
            [without_suffix(last)[0] if i in suffixed else "" for i, last in enumerate(lasts)],
        )
    return columns, headed, suffixed


def _stems(table: LogTable, joints: Sequence[str]) -> tuple[list[str], dict[int, str]]:
    """The names that end in a unit, without it, and those units. Other names are left empty."""
    endings = [f"_{key}" for joint in joints for key in spellings(joint)]
    numbered = {index: stem for stem, group in table.groups.items() for index in group}
    stems, units, seen = [""] * len(table.keys), {}, set(table.keys)
    for index, key in enumerate(table.keys):
        whole = max((len(end) for end in endings if f"_{key}".endswith(end)), default=0)
        stem, unit = without_suffix(key)
        # In `qd_s_deg_s`, the unit is longer than the joint that the name also ends in.
        if unit and len(unit) + 1 > whole:
            units[index] = unit
            stems[index] = "" if stem in seen else stem
            seen.add(stem)
        elif index in numbered and (unit := without_suffix(fold(numbered[index]))[1]):
            number = len(key) - len(fold(numbered[index]))
            units |= {index: unit} if whole <= number + 1 else {}
    return stems, units


def labelled(
    table: LogTable, indices: Sequence[int | None], joints: Sequence[str]
) -> dict[str, int]:
    """Those of the columns whose label, as a data frame or a message gives it, names a joint."""
    found: dict[str, list[int]] = {}
    labels = {index: label for index, label in table.labels.items() if index in indices}
    if not joints and len(set(labels.values())) == len(indices):
        return {label.removeprefix("q_").removeprefix("tau_"): i for i, label in labels.items()}
    for index, label in labels.items():
        fits = [
            (len(key), joint)
            for joint in joints
            for key in spellings(joint)
            if f"_{key}_" in f"_{fold(label)}_"
        ]
        if fits:
            found.setdefault(max(fits)[1], []).append(index)
    return {joint: single(table, matches) for joint, matches in found.items()}
