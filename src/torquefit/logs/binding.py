"""Which column holds which quantity of which joint."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from torquefit.errors import InputError
from torquefit.logs.joints import Joints
from torquefit.logs.limits import check_limit
from torquefit.logs.names import Columns, by_name, labelled, logged_joints
from torquefit.logs.recording import DERIVATIVES
from torquefit.logs.selectors import by_number, lookup, select
from torquefit.logs.table import IN_MEMORY, LogTable, fold
from torquefit.logs.units import dimension
from torquefit.logs.vocabulary import COMMANDS, MEANINGS, POSITIONS, TORQUES, without_suffix
from torquefit.robot.setup.log import LogSetup

_FOR_ANY_FILE = ("rate", "clock", "repair", "keep", "leave_out")
_NOT_MEASURED = (
    r"(^|_)(ref(erence)?|des(ired)?|cmd|command(ed)?|target|goal|err(or)?|output)s?($|_)"
)
"""A struct of this name, as in `desired.positions`, holds what a controller made of the motion."""
_IN_STEP = (*DERIVATIVES, "link_q", "tau", *COMMANDS)
_AS_COMMAND = {"q": "ref", "qd": "ref_qd"} | {each: each for each in COMMANDS}


@dataclass(frozen=True)
class Binding:
    """How one table is read.

    Attributes:
        settings: Those that apply to it. A native file needs none of a mapping that was written
            for a logger's own files, nor of the corrections that go with that mapping.
        headed: The unit in each column's header, by index.
        suffixed: The unit at the end of a column's name, by index.
        assumed: The joints that numbered columns were taken to be, where nothing said so.
        mapped: The quantities whose columns the setup file chose.
        former: The quantity that a column was found as, by index, if it is read as another.
        followers: The joint of a column, by index, if it is read as the joint that it follows.
    """

    columns: Columns
    settings: LogSetup
    headed: dict[int, str] = field(default_factory=dict)
    suffixed: dict[int, str] = field(default_factory=dict)
    assumed: tuple[str, ...] = ()
    mapped: frozenset[str] = frozenset()
    former: dict[int, str] = field(default_factory=dict)
    followers: dict[int, str] = field(default_factory=dict)

    @property
    def used(self) -> set[int]:
        """The indices of all bound columns."""
        return {index for each in self.columns.values() for index in each.values()}

    def stated(self, key: str, quantity: str, joint: str) -> Any:
        """What a table by quantity under `[log]`, such as `scale`, gives for a column, or None."""
        table = getattr(self.settings, key)
        for name in (quantity, self.former.get(self.columns[quantity][joint])):
            given = table.get(name)
            if (given := given.get(joint) if isinstance(given, dict) else given) is not None:
                return given
        return None

    def unit(self, quantity: str, joint: str) -> str:
        """A column's unit: from its header, the setup file, or the end of its name."""
        index = self.columns[quantity][joint]
        stated = self.stated("units", quantity, joint)
        return self.headed.get(index) or stated or self.suffixed.get(index, "")

    def only(self, quantities: Sequence[str], joints: Sequence[str] | None = None) -> "Binding":
        """The columns of these quantities and joints, in that order."""
        columns = {
            quantity: {joint: each[joint] for joint in joints or each if joint in each}
            for quantity in quantities
            if (each := self.columns.get(quantity))
        }
        return replace(self, columns={name: each for name, each in columns.items() if each})

    def read_as(self, changes: dict[tuple[str, str], str]) -> "Binding":
        """The columns at each (quantity, joint) as another quantity, in place of its own."""
        columns: Columns = {}
        former = dict(self.former)
        cells = [(name, joint) for name, each in self.columns.items() for joint in each]
        for name, joint in sorted(cells, key=changes.__contains__):
            index = self.columns[name][joint]
            columns.setdefault(changes.get((name, joint), name), {})[joint] = index
            if (name, joint) in changes:
                former.setdefault(index, name)
        mapped = self.mapped | {new for (old, _), new in changes.items() if old in self.mapped}
        return replace(self, columns=columns, former=former, mapped=mapped)


def bind(
    table: LogTable,
    joints: Joints,
    settings: LogSetup,
    required: Collection[str],
    *,
    bare: str = "q",
) -> Binding:
    """Bind by the setup file's mapping, then by joint name, then by column number.

    The mapping of a quantity that is not `required` need not fit. `bare` is the quantity of
    columns that have only a joint's name, or no name.
    """
    listed = tuple(filter(None, settings.joints or ()))
    known = joints.names or listed or logged_joints(table, mapped=bool(settings.columns))
    names = [*known, *settings.names.values(), *joints.followers]
    columns, headed, suffixed = by_name(table, names, bare, listed or known)
    if _is_native(table, columns) and _mapped_otherwise(table, known, settings, columns):
        settings = LogSetup(**{key: getattr(settings, key) for key in _FOR_ANY_FILE})
    if "tau" not in required:  # A motion to predict for need not have a column for the brakes.
        spans = {
            key: [s for s in getattr(settings, key) if lookup(table, s.column or 1) is not None]
            for key in ("keep", "leave_out")
        }
        settings = settings.model_copy(update=spans)

    def in_order(quantity: str, indices: Sequence[int | None]) -> dict[str, int]:
        return _in_order(table, quantity, indices, joints, settings, known)

    mapped: Columns = {}
    for quantity, selector in settings.columns.items():
        try:
            mapped[quantity] = in_order(quantity, select(table, selector, settings.joints or known))
        except InputError:
            if quantity in required and not table.topic:
                raise
    taken = {index for each in mapped.values() for index in each.values()}
    columns = {
        name: {j: i for j, i in each.items() if i not in taken} for name, each in columns.items()
    }
    columns = {name: each for name, each in columns.items() if each} | mapped
    if set(TORQUES) & set(mapped):
        columns = {q: each for q, each in columns.items() if q not in TORQUES or q in mapped}
    taken |= {index for each in columns.values() for index in each.values()}

    assumed: tuple[str, ...] = ()
    placed = any(quantity in columns for quantity in POSITIONS) and not settings.columns
    groups = _groups(table, settings, bare)
    for meaning, group in groups:
        rivals = next((kind for kind in (POSITIONS, TORQUES) if meaning in kind), (meaning,))
        if meaning in columns or set(rivals) & set(mapped) or taken & set(group):
            continue
        named = labelled(table, group, names)
        # A topic that nobody asked for may be the controller of another arm.
        if table.topic and group[0] in table.labels and names and not (named or settings.topics):
            continue
        alike = [g for m, g in groups if m == meaning and _is_namesake(table, group, g, names)]
        chosen = {_struct(table, i) for q in POSITIONS for i in columns.get(q, {}).values()}
        if alike and _struct(table, group[0]) not in chosen:
            if meaning in required and not chosen & {_struct(table, g[0]) for g in alike}:
                raise _several(table, meaning, group, alike[0])
            continue
        try:
            columns[meaning] = in_order(meaning, group)
        except InputError:
            if meaning in POSITIONS and meaning in required and not (placed or table.unnamed):
                raise
            continue
        plain = table.form != IN_MEMORY or group[0] in table.labels
        if joints.names and not listed and plain and not named:
            assumed = tuple(columns[meaning])
    binding = Binding(
        _renamed(columns, settings), settings, headed, suffixed, assumed, frozenset(mapped)
    )
    return _as_stated(_of_leaders(binding, joints))


def _of_leaders(binding: Binding, joints: Joints) -> Binding:
    """A joint that the table lacks takes the columns of one that follows it, as a finger does."""
    columns, followers = {name: dict(each) for name, each in binding.columns.items()}, {}
    for follower, law in joints.followers.items():
        lacking = not any(law.joint in columns.get(name, ()) for name in POSITIONS)
        for quantity, each in columns.items():
            index = each.pop(follower, None)
            if index is not None and lacking and quantity in _IN_STEP and law.joint not in each:
                each[law.joint], followers[index] = index, follower
    return replace(binding, columns={k: x for k, x in columns.items() if x}, followers=followers)


def _groups(table: LogTable, settings: LogSetup, bare: str) -> list[tuple[str, list[int]]]:
    """Numbered columns whose stem names a quantity, or all of a file that holds only one."""
    apart = settings.width or settings.torque_file or settings.command_file or settings.time_file
    if table.unnamed and apart:
        return [(bare, [index for index in range(len(table.names)) if index + 1 != settings.time])]
    groups = []
    for stem, group in table.groups.items():
        home, _, last = stem.rpartition(".")
        words = (without_suffix(fold(each))[0] for each in (stem, last))
        meaning = next(filter(None, map(MEANINGS.get, words)), None)
        if home and re.search(_NOT_MEASURED, home.rpartition(".")[2]):
            commanded = "err" not in home and "output" not in home
            meaning = _AS_COMMAND.get(meaning or "") if commanded else None
        if meaning:
            groups.append((meaning, group))
    return groups


def _struct(table: LogTable, index: int) -> str:
    """`rec` of the column `rec.q[1]`."""
    return table.names[index].rpartition(".")[0]


def _is_namesake(table: LogTable, group: list[int], other: list[int], names: list[str]) -> bool:
    """Whether two structs hold the same joints, as `morning.q` and `evening.q` may.

    A controller's message is apart: it has its state twice, as `actual` and as `feedback`.
    """
    structs = {_struct(table, group[0]), _struct(table, other[0])} - {""}
    if table.topic or len(structs) < 2 or len(group) != len(other):
        return False
    return labelled(table, group, names).keys() == labelled(table, other, names).keys()


def _several(table: LogTable, quantity: str, *groups: list[int]) -> InputError:
    stems = [stem for stem, group in table.groups.items() if group in groups]
    return InputError(
        f"{table.source}: has {quantity} twice, as {' and '.join(stems)}. If these are episodes, "
        "save each in a file of its own, or as a JSON list. Otherwise choose one under "
        f'[log.columns] in a setup file (--setup), as in {quantity} = "{stems[0]}".'
    )


def _renamed(columns: Columns, settings: LogSetup) -> Columns:
    """The joints under the description's names. A joint with another name in the log has that."""
    meant = {logged: joint for joint, logged in settings.names.items()}
    return {
        quantity: {
            meant.get(label, label): index
            for label, index in each.items()
            if label in meant or settings.names.get(label) not in each
        }
        for quantity, each in columns.items()
    }


def _as_stated(binding: Binding) -> Binding:
    """Follow `read_as`. A torque column in A is a current, whatever it is called."""
    changes: dict[tuple[str, str], str] = {}
    for quantity, each in binding.columns.items():
        for joint in each:
            if stated := binding.settings.read_as.get(quantity):  # type: ignore[call-overload]
                changes[quantity, joint] = stated
            elif quantity in TORQUES and dimension(binding.unit(quantity, joint)) == "current":
                changes[quantity, joint] = "current"
    return binding.read_as(changes)


def _is_native(table: LogTable, columns: Columns) -> bool:
    return any(
        table.keys[index] == fold(f"{quantity}_{joint}")
        for quantity in POSITIONS
        for joint, index in columns.get(quantity, {}).items()
    )


def _mapped_otherwise(
    table: LogTable, known: Sequence[str], settings: LogSetup, columns: Columns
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
    return bool(settings.width)


def _in_order(
    table: LogTable,
    quantity: str,
    indices: Sequence[int | None],
    joints: Joints,
    settings: LogSetup,
    known: Sequence[str],
) -> dict[str, int]:
    """Pair columns with the joints that their labels name, or else with the joints in order."""
    count = len(indices)
    check_limit(table.source, count, "joints")
    if found := labelled(table, indices, [*known, *settings.names.values(), *joints.followers]):
        return found
    numbered = [str(number + 1) for number in range(count)]
    choices = [settings.joints] if settings.joints else [*joints.orders(), known or numbered]
    order = next((each for each in choices if len(each) == count), None)
    if order is None:
        first = next((table.names[index] for index in indices if index is not None), "")
        raise InputError(
            f"{table.source}: has {count} columns of {quantity} (from {first!r}) for the "
            f"{len(choices[0])} joints {', '.join(choices[0])}. List the log's joints in its own "
            'order with joints = [...] under [log] in the setup file; "" skips a column.'
        )
    return {j: index for j, index in zip(order, indices, strict=True) if j and index is not None}
