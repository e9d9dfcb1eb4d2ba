"""Measured poses, from any table that the log reader opens."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import PurePath

import numpy as np

from torquefit.calibration.pose_layouts import TURN, angle_columns, as_plain_columns
from torquefit.calibration.poses import Poses, rotations
from torquefit.errors import InputError, notice
from torquefit.logs.binding import Binding, bind
from torquefit.logs.formats.cells import is_missing
from torquefit.logs.formats.detect import open_tables
from torquefit.logs.joints import Joints
from torquefit.logs.link_side import link_side, missing_constant
from torquefit.logs.part import convert
from torquefit.logs.read import LogSource, announce
from torquefit.logs.recording import Journal, Recording
from torquefit.logs.selectors import find, lookup
from torquefit.logs.table import Cells, LogTable
from torquefit.logs.timebase import find_timebase
from torquefit.logs.units import MASSES, to_si
from torquefit.logs.vocabulary import POSITIONS
from torquefit.logs.write import joint_columns
from torquefit.models.calibrated import Frame
from torquefit.motion.backlash import directions
from torquefit.numerics.arrays import JointRows
from torquefit.robot.description import Robot
from torquefit.robot.setup.log import LogSetup
from torquefit.robot.setup.poses import PosesSetup
from torquefit.robot.setup.root import Setup

_NAMED_ANGLES = {
    ("qx", "qy", "qz", "qw"): "xyzw",
    ("roll", "pitch", "yaw"): "extrinsic xyz",
    ("rx", "ry", "rz"): None,
    ("a", "b", "c"): None,
    ("u", "v", "w"): None,
    ("o", "a", "t"): None,
}
"""Columns that are an orientation, with the convention that their names imply, if any."""
_NO_MARKER = re.compile(
    r"nom(inal)?|cmd|command(ed)?|des(ired)?|calc(ulated)?|model|fk|err(or)?|dev(iation)?|std|sigma"
)
"""Names of an x, y and z that were not measured. A flange's keep their distance from a marker's."""
_STILL = 1e-5
"""A joint that changes by less than this, in rad or m, keeps the direction that it had."""
_FEWEST_SORTED = 10
"""So many rows are in order by chance once in two million times."""
_RIGID = 0.05
"""Markers on one link keep their distance to within this share of it."""
_FARTHEST = 1e9
"""Instruments write numbers beyond this for a marker that they have lost."""


def read_poses(
    source: LogSource,
    robot: Robot,
    setup: Setup,
    joints: Sequence[str],
    needed: Sequence[str],
    *,
    measured: bool = True,
) -> Poses:
    """The complete rows of a pose file; or, unless `measured`, the joints of all its rows.

    Of the `joints`, the file must have the `needed` ones. Others that it lacks stand at zero.
    """
    if isinstance(source, Recording):
        source = joint_columns({"q": source.q}, source.joints)
        setup = setup.model_copy(update={"log": LogSetup()})  # It has been applied.
    known = Joints.of(robot, setup, None)
    tables = [_bound(table, known, setup) for table in open_tables(source, setup.log)]
    table, binding = max(tables, key=lambda pair: len(pair[1].columns))
    columns, settings = _Columns(table), _applying(table, setup.poses)
    logged = _add_joints(columns, binding, joints, needed, setup)
    columns.add("temperature", settings.temperature, "temperature")
    _add_payload(columns)
    markers, convention = _add_measurements(columns, settings) if measured else ([], "")
    values, lines = columns.load()

    def stacked(names: Sequence[str], absent: float = np.nan) -> np.ndarray:
        return np.column_stack([values.get(name, np.full(len(lines), absent)) for name in names])

    q = _joint_positions(columns, values, binding, logged, known, tuple(joints), setup)
    sign = np.array([binding.settings.sign.get(joint, 1) for joint in joints])
    stated = np.sign(stacked([f"direction_{j}" for j in joints])) * sign
    angles = stacked([f"angle {i}" for i in range(4)])
    places = stacked([f"{axis} {name}" for name in markers or [""] for axis in "xyz"])
    is_sorted = _is_sorted(q, places)
    arrived = 0.0 if is_sorted else directions(np.diff(q, axis=0, prepend=q[:1]), _STILL)
    common = {
        "q": q,
        "direction": np.where(np.isnan(stated), arrived, stated),
        "sorted": is_sorted & np.isnan(stated[:, np.isin(joints, needed)]).any(axis=1),
        "temperature": stacked(["temperature"])[:, 0],
        "payload": stacked(["payload"])[:, 0],
        "rotation": rotations(angles, convention),
        "angles": angles,
        "point": columns.labels("point"),
        "source": np.full(len(q), f"{PurePath(table.source).name}, {columns.cells.places.noun}"),
        "line": lines,
    }
    own = columns.labels("marker")
    parts = [
        Poses(
            position=stacked([f"{axis} {name}" for axis in "xyz"]),
            marker=np.full(len(q), name) if len(markers) > 1 or name in settings.markers else own,
            **common,
        )
        for name in markers or [""]
    ]
    if not measured:
        return parts[0]
    _check_markers(table, parts, settings)
    return _complete(table, Poses.joined(parts), settings)


def is_motion(tables: Sequence[LogTable], setup: Setup) -> bool:
    """Whether a file is a log in time, and not a list of measured poses."""
    table = tables[0]
    mapped = setup.poses.position and lookup(table, setup.poses.position[0]) is not None
    timed = find_timebase(table, setup.log, set()) is not None
    return bool(timed and not mapped and lookup(table, "point") is None)


def _bound(table: LogTable, known: Joints, setup: Setup) -> tuple[LogTable, Binding]:
    """The table in plain columns, unless the setup names its own, or `position` is the joints'."""
    named = [*(setup.poses.position or ()), *(setup.poses.orientation or ())]
    plain = as_plain_columns(table)
    if all(lookup(plain, name) is not None or lookup(table, name) is None for name in named):
        with suppress(InputError):
            if (binding := bind(plain, known, setup.log, ("q",))).columns.keys() & {*POSITIONS}:
                return plain, binding
    return table, bind(table, known, setup.log, ("q",))


class _Columns:
    """The columns to load from one table, by our own names, each with its way to SI."""

    def __init__(self, table: LogTable) -> None:
        self.table = table
        self._wanted: dict[str, tuple[int, float, float]] = {}

    def add(self, name: str, column: str | int | None, kind: str = "", unit: str = "") -> None:
        """Ask for `column`, which must be there; or else for the one called `name`, if any."""
        index = lookup(self.table, name) if column is None else find(self.table, column)
        if index is not None:
            place = f"{self.table.source}, column {self.table.headers[index]!r}"
            scale = to_si(self.table.unit(index) or unit, (kind,), place) if kind else (1.0, 0.0)
            self._wanted[name] = (index, *scale)

    @property
    def used(self) -> list[int]:
        """The indices of the columns that were asked for."""
        return [index for index, _, _ in self._wanted.values()]

    @cached_property
    def cells(self) -> Cells:
        """The columns that were asked for."""
        return self.table.load(self.used)

    def load(self) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The values by name, and each row's number in its file."""
        announce(self.cells.findings)
        loaded = np.where(np.abs(self.cells.values) < _FARTHEST, self.cells.values, np.nan)
        scales = (scale for _, *scale in self._wanted.values())
        values = [
            factor * column + zero for (factor, zero), column in zip(scales, loaded.T, strict=True)
        ]
        lines = self.cells.places.numbers(np.arange(len(loaded)))
        return dict(zip(self._wanted, values, strict=True)), lines

    def labels(self, name: str) -> np.ndarray:
        """The text in the column `name`; empty without one."""
        index = lookup(self.table, name)
        if index is None or self.table.text is None:
            return np.full(len(self.cells.values), "")
        found, inverse = np.unique(self.table.text(index, self.cells), return_inverse=True)
        return np.array(["" if is_missing(text) else text.strip() for text in found.tolist()])[
            inverse
        ]


def _add_joints(
    columns: _Columns, binding: Binding, joints: Sequence[str], needed: Sequence[str], setup: Setup
) -> dict[str, dict[str, int]]:
    """Ask for the joints' positions and directions. Returns the bound columns of the positions."""
    table = columns.table
    logged = {name: binding.columns[name] for name in POSITIONS if name in binding.columns}
    for joint in needed:
        if not any(joint in each for each in logged.values()):
            raise InputError(
                f"{table.source}: has no column q_{joint}. It has {table.summary()}. Name the "
                "columns under [log.columns] in a setup file, or hold the joint with lock under "
                f"[joints.{joint}]."
            )
    if remedy := missing_constant(logged, tuple(joints), setup, "q"):
        raise InputError(f"{table.source}: {remedy}")
    for name, each in logged.items():
        for joint, index in each.items():
            columns.add(f"{name}:{joint}", index + 1)
            columns.add(f"direction_{joint}", None)
    return logged


def _add_payload(columns: _Columns) -> None:
    """Ask for the payload, whose unit stands in brackets or ends its name."""
    columns.add("payload", None, "mass")
    for number, key in enumerate(columns.table.keys, 1):
        if (match := re.fullmatch(r"payload_(?:in_)?(.+)", key)) and match[1] in MASSES:
            columns.add("payload", number, "mass", match[1])


def _joint_positions(
    columns: _Columns,
    values: dict[str, np.ndarray],
    binding: Binding,
    logged: dict[str, dict[str, int]],
    known: Joints,
    joints: tuple[str, ...],
    setup: Setup,
) -> JointRows:
    """q in the description's sense, as a log's would be. A joint with no column stands at zero."""
    raw, rows = {}, np.arange(len(columns.cells.values), dtype=float)
    for name, each in logged.items():
        block = np.column_stack([values[f"{name}:{joint}"] for joint in each])
        convert(
            columns.table,
            binding,
            name,
            block,
            known,
            Journal(columns.table.source, columns.cells.places),
        )
        own = dict(zip(each, block.T, strict=True))
        raw[name] = np.column_stack([own.get(joint, np.nan * rows) for joint in joints])
    q = link_side(rows, raw, logged, joints, setup, binding.settings)["q"]
    return np.where([any(joint in each for each in logged.values()) for joint in joints], q, 0.0)


def _applying(table: LogTable, settings: PosesSetup) -> PosesSetup:
    """A file without the mapped positions needs none of a mapping written for another."""
    mapped = settings.position and lookup(table, settings.position[0]) is None
    if not mapped or (
        lookup(table, "x") is None and "q" not in {k.split("_")[0] for k in table.keys}
    ):
        return settings
    return PosesSetup(inverse=settings.inverse, markers=settings.markers)


def _add_measurements(columns: _Columns, settings: PosesSetup) -> tuple[list[str], str]:
    """Ask for the positions and the orientation. Returns the markers' names and the convention."""
    table = columns.table
    markers = {"": settings.position} if settings.position else _position_columns(table, settings)
    if not markers and lookup(table, "point") is None:
        raise InputError(
            f"{table.source}: has neither the columns x, y and z nor a column point. It has "
            f'{table.summary()}. Name them with position = ["...", "...", "..."] under [poses] in '
            f"a setup file.{table.advice}"
        )
    for name, triple in markers.items():
        for axis, column in zip("xyz", triple, strict=True):
            columns.add(f"{axis} {name}", column, "length0", settings.unit)

    angles, convention = _orientation(table, settings, columns.used, list(markers))
    for index, column in enumerate(angles):
        columns.add(f"angle {index}", column, "angle0" * (len(angles) == 3), settings.angle_unit)
    return list(markers), convention


def _orientation(
    table: LogTable, settings: PosesSetup, used: Sequence[int], markers: Sequence[str]
) -> tuple[Sequence[str | int], str]:
    """The columns of the orientation and their convention. Angles that stay unread are named."""
    others = angle_columns(table, used)
    angles: Sequence[str | int] | None = settings.orientation
    convention = settings.convention or ("xyzw" if angles and len(angles) == 4 else None)
    if angles is None:
        forms = ["{0}", *["{1}_{0}", "{0}_{1}", "{0}{1}"] * bool(markers)]
        sets = (
            ([form.format(part, *markers[:1]) for part in parts], implied)
            for parts, implied in _NAMED_ANGLES.items()
            for form in forms
        )
        found = (x for x in sets if all(lookup(table, name) is not None for name in x[0]))
        angles, implied = next(found, (others, None))
        convention = implied if implied == "xyzw" else convention or implied
    fits = convention and len(angles) == (4 if convention in ("xyzw", "wxyz") else 3)
    remedy = (
        'State their convention under [poses] in a setup file, as in convention = "intrinsic xyz", '
        "and as orientation = [...] three columns of angles or four of a quaternion."
    )
    if settings.orientation and not fits:
        raise InputError(f"setup, at poses.orientation: has {len(angles)} columns. {remedy}")
    if convention and fits and len(markers) == 1:
        return angles, convention
    if len(angles) > 2 and markers:
        remedy = remedy if len(markers) == 1 else "With several markers, only positions are used."
        notice(f"{table.source}: the angles {', '.join(map(str, angles))} are not read. {remedy}")
    return (), ""


def _position_columns(table: LogTable, settings: PosesSetup) -> dict[str, tuple[int, ...]]:
    """The numbers of the columns x, y, z; or of x_NAME, NAME_x or x1 and their like, by name."""
    found: dict[str, dict[str, int]] = {}
    for number, key in enumerate(table.keys, 1):
        if match := re.fullmatch(r"([xyz])(?:_(.+)|(\d*))", key):
            found.setdefault(match[2] or match[3], {})[match[1]] = number
        elif (match := re.fullmatch(r"(.+)_([xyz])", key)) and match[1] not in ("q", "direction"):
            found.setdefault(match[1], {})[match[2]] = number
    whole = {name: tuple(axes[a] for a in "xyz") for name, axes in found.items() if len(axes) == 3}
    markers = {
        name: columns
        for name, columns in whole.items()
        if name in settings.markers or not (_NO_MARKER.fullmatch(name) or TURN.fullmatch(name))
    }
    return {"": whole[""]} if "" in whole else markers or whole


def _is_sorted(q: JointRows, positions: np.ndarray) -> bool:
    """Whether the rows were put in order of a column, or of one joint after another.

    A joint rises steadily along a path too, but then the others do not jump from row to row.
    """
    whole = np.isfinite(q).all(axis=1)
    q = q[whole][:, np.ptp(q[whole], axis=0) > _STILL] if whole.any() else q[:0]
    if len(q) < _FEWEST_SORTED or not q.size:
        return False
    steps = np.diff(np.hstack([q, positions[whole]]), axis=0)
    rising, falling = (steps > 0).sum(axis=0), (steps < 0).sum(axis=0)
    by_column = (np.minimum(rising, falling) == 0) & (rising + falling > len(q) / 2)
    moves = np.sign(steps[:, : q.shape[1]])
    leading = moves[np.arange(len(moves)), (moves != 0).argmax(axis=1)]
    jumps = np.sqrt(np.mean(np.diff(q, 2, axis=0) ** 2, axis=0)) > q.std(axis=0) / 2
    return bool(jumps.any() and (by_column.any() or np.ptp(leading) < 2))


def _check_markers(table: LogTable, parts: Sequence[Poses], settings: PosesSetup) -> None:
    """Files also hold targets and deviations as x, y and z, which are no markers."""
    for other in parts[1:] if not settings.markers else ():
        gaps = np.linalg.norm(other.position - parts[0].position, axis=1)
        gaps = gaps[np.isfinite(gaps)]
        if len(gaps) and np.median(np.abs(gaps - np.median(gaps))) > _RIGID / 2 * np.median(gaps):
            raise InputError(
                f"{table.source}: has an x, y and z for each of "
                f"{', '.join(part.marker[0] for part in parts)}, which do not keep their distances "
                "as markers on one link would. Choose the measured ones with position = [...] "
                "under [poses] in a setup file, or give each marker's link under [poses.markers]."
            )


def _complete(table: LogTable, poses: Poses, settings: PosesSetup) -> Poses:
    """The rows that have every joint and a measurement, as poses of the robot's marker."""
    located = np.isfinite(poses.position).all(axis=1)
    if settings.inverse:
        if not poses.oriented.any():
            raise InputError(
                f"{table.source}: inverse under [poses] needs full poses. Add the orientation."
            )
        poses.rotation[:], poses.position[:] = Frame(poses.rotation, poses.position).inverse()
        located &= poses.oriented
    poses.position[~located], poses.rotation[~located], poses.point[located] = np.nan, np.nan, ""
    whole = np.isfinite(poses.q).all(axis=1) & (located | (poses.point != ""))
    if not whole.any():
        raise InputError(f"{table.source}: no row has all joints and a measurement. Fill them in.")
    if lacking := int((~whole).sum()):
        notice(
            f"{poses.place(int(np.argmin(whole)))} lacks a joint or its measurement, and is left "
            "out" + f", like {lacking - 1} more" * (lacking > 1) + "."
        )
    return poses.rows(whole)
