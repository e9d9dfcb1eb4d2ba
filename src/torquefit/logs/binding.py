"""Which column holds which quantity of which joint."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from torquefit.errors import InputError
from torquefit.logs.joints import Joints
from torquefit.logs.limits import check_limit
from torquefit.logs.selectors import by_number, lookup, select, single
from torquefit.logs.table import Table, fold
from torquefit.logs.vocabulary import (
    MEANINGS,
    POSITIONS,
    QUANTITIES,
    TORQUES,
    spellings,
    without_suffix,
)
from torquefit.robot.setup.log import LogSetup

Columns = dict[str, dict[str, int]]
"""A column's index, by quantity and then by joint."""


@dataclass(frozen=True)
class Binding:
    """How one table is read.

    Attributes:
        settings: Those that apply to it. A native file needs none of a mapping that was written
            for a logger's own files, nor of the corrections that go with that mapping.
        units: The units found at the end of column names, by index.
        assumed: The joints that numbered columns were taken to be, where nothing said so.
    """

    columns: Columns
    settings: LogSetup
    units: dict[int, str] = field(default_factory=dict)
    assumed: tuple[str, ...] = ()


def bind(
    table: Table, joints: Joints, settings: LogSetup, *, strict: bool, bare: str = "q"
) -> Binding:
    """Bind by the setup file's mapping, then by joint name, then by column number.

    `bare` is the quantity of a column that has only a joint's name. Unless `strict`, mapped
    columns other than the positions may be absent.
    """
    known = (
        joints.names
        or tuple(filter(None, settings.joints or ()))
        or _logged_joints(table, POSITIONS)
    )
    if not known and not settings.columns:
        known = _logged_joints(table, ("ref",))
    columns, units = _by_name(table, [*known, *settings.names.values()], bare)
    if _is_native(table, columns) and _mapped_otherwise(table, known, settings, columns):
        kept = ("rate", "clock", "repair", "keep", "leave_out")
        settings = LogSetup(**{key: getattr(settings, key) for key in kept})
    if not strict:  # A motion to predict for need not have the column that marks the brakes.
        spans = {
            key: [
                s
                for s in getattr(settings, key)
                if s.column is None or lookup(table, s.column) is not None
            ]
            for key in ("keep", "leave_out")
        }
        settings = settings.model_copy(update=spans)
    order = settings.joints or joints.names or known
    for quantity, selector in settings.columns.items():
        try:
            indices = select(table, selector, order)
            columns[quantity] = _in_order(table, quantity, indices, joints, settings, known)
        except InputError:
            elsewhere = settings.torque_file and (quantity in TORQUES) != (bare == "tau")
            if not (elsewhere or table.topic) and (strict or quantity in POSITIONS):
                raise
    assumed: tuple[str, ...] = ()
    by_name = any(quantity in columns for quantity in POSITIONS) and not settings.columns
    for stem, group in table.groups.items():
        word, unit = without_suffix(fold(stem))
        if unit:
            units |= dict.fromkeys(group, unit)
        meaning = MEANINGS.get(word) or MEANINGS.get(word.split("_", 1)[-1] * ("." in stem))
        rivals = next((kind for kind in (POSITIONS, TORQUES) if meaning in kind), (meaning,))
        if meaning is None or meaning in columns or set(rivals) & set(settings.columns):
            continue
        try:
            columns[meaning] = _in_order(table, meaning, group, joints, settings, known)
        except InputError:
            if meaning in POSITIONS and not by_name:
                raise
            continue
        if joints.names and not settings.joints and table.form != "arrays in memory":
            assumed = tuple(columns[meaning])
    if mapped := set(TORQUES) & set(settings.columns):
        columns = {q: each for q, each in columns.items() if q not in TORQUES or q in mapped}
    meant = {logged: joint for joint, logged in settings.names.items()}
    renamed = {
        quantity: {
            meant.get(label, label): index
            for label, index in each.items()
            if label in meant
            or settings.names.get(label, label) not in each
            or label not in settings.names
        }
        for quantity, each in columns.items()
    }
    return Binding({q: each for q, each in renamed.items() if each}, settings, units, assumed)


def _is_native(table: Table, columns: Columns) -> bool:
    return any(
        table.keys[index] == fold(f"{quantity}_{joint}")
        for quantity in POSITIONS
        for joint, index in columns.get(quantity, {}).items()
    )


def _mapped_otherwise(
    table: Table, known: Sequence[str], settings: LogSetup, columns: Columns
) -> bool:
    if "qdddd" in columns:
        return True  # A planned trajectory, which no encoder's faults have touched.
    for quantity, selector in settings.columns.items():
        if quantity in POSITIONS:
            try:
                select(table, selector, settings.joints or known)
            except InputError:
                return True
            return by_number(selector)
    return False


def _logged_joints(table: Table, quantities: Sequence[str]) -> tuple[str, ...]:
    """Without a description, the joints are whatever follows `q_`."""
    found: dict[str, str] = {}
    for name in table.names:
        for quantity in quantities:
            if name.casefold().startswith(quantity + "_") and name[len(quantity) + 1 :]:
                found.setdefault(name[len(quantity) + 1 :].casefold(), name[len(quantity) + 1 :])
    check_limit(table.source, len(found), "joints")
    return tuple(found.values())


def _by_name(table: Table, joints: Sequence[str], bare: str) -> tuple[Columns, dict[int, str]]:
    """Columns such as `q_a1`, `A1 Position` and `a1`. The most native spelling wins."""
    exact: dict[str, list[int]] = {}
    folded: dict[str, list[int]] = {}
    units = {}
    for index, (name, key) in enumerate(zip(table.names, table.keys, strict=True)):
        exact.setdefault(name, []).append(index)
        folded.setdefault(key, []).append(index)
    for index, key in enumerate(table.keys):
        stem, unit = without_suffix(key)
        if stem not in folded and not any(key.endswith(fold(joint)) for joint in joints):
            folded[stem], units[index] = [index], unit
    columns: Columns = {}
    taken: set[int] = set()

    def take(quantity: str, joint: str, matches: list[int] | None) -> None:
        if matches and matches[0] not in taken and joint not in columns.get(quantity, {}):
            columns.setdefault(quantity, {})[joint] = single(table, matches)
            taken.add(matches[0])

    for joint in joints:
        for quantity in QUANTITIES:
            take(quantity, joint, exact.get(f"{quantity}_{joint}"))
    for word, quantity in MEANINGS.items():
        for joint in joints:
            for key in spellings(joint):
                take(quantity, joint, folded.get(f"{word}_{key}") or folded.get(f"{key}_{word}"))
    if not any(quantity in columns for quantity in (*POSITIONS, bare)):
        for joint in joints:
            take(bare, joint, None if joint.isdigit() else folded.get(fold(joint)))
    if len(joints) == 1:
        for word, quantity in MEANINGS.items():
            take(quantity, joints[0], folded.get(word))
    return columns, units


def _in_order(
    table: Table,
    quantity: str,
    indices: Sequence[int | None],
    joints: Joints,
    settings: LogSetup,
    known: Sequence[str],
) -> dict[str, int]:
    """Pair columns that carry no joint names with the joints, in order."""
    count = len(indices)
    check_limit(table.source, count, "joints")
    numbered = [str(number + 1) for number in range(count)]
    choices = [settings.joints] if settings.joints else [*joints.orders(), known or numbered]
    order = next((each for each in choices if len(each) == count), None)
    if order is None:
        first = next(table.names[index] for index in indices if index is not None)
        raise InputError(
            f"{table.source}: has {count} columns of {quantity} (from {first!r}) for the "
            f"{len(choices[0])} joints {', '.join(choices[0])}. List the log's joints in its own "
            'order with joints = [...] under [log] in the setup file; "" skips a column.'
        )
    return {j: index for j, index in zip(order, indices, strict=True) if j and index is not None}
