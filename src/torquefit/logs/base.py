"""The columns of a log that tell how a floating base moves, and which feet are down."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from torquefit.errors import InputError
from torquefit.logs.companions import bound_tables
from torquefit.logs.conditioning import filled
from torquefit.logs.joints import Joints
from torquefit.logs.read import LogSource, read_signals
from torquefit.logs.recording import Recording
from torquefit.logs.selectors import lookup
from torquefit.logs.units import canonical, to_si
from torquefit.robot.description import Robot
from torquefit.robot.setup.root import Setup

_GYRO, _ACCEL = (tuple(f"{sensor}_{axis}" for axis in "xyz") for sensor in ("gyro", "accel"))
_POSITION = tuple(f"base_{axis}" for axis in "xyz")
_QUATERNION = tuple(f"base_q{axis}" for axis in "xyzw")
_DIMENSIONS = dict.fromkeys(_GYRO, "angle1") | dict.fromkeys(_ACCEL, "length2")
_STANDARD_GRAVITY = 9.80665


@dataclass(frozen=True)
class BaseLog:
    """A robot's log with what it holds of the base, row for row and in SI units.

    Attributes:
        imu: (rows, 6) the rate of turn and the specific force, in the IMU's axes.
        pose: (rows, 7) the trunk's x, y, z, qx, qy, qz and qw in the world.
        contacts: By link, (rows,) whether it is flagged as touching the floor.
    """

    recording: Recording
    imu: np.ndarray | None
    pose: np.ndarray | None
    contacts: Mapping[str, np.ndarray]


def base_columns(source: LogSource, robot: Robot, setup: Setup) -> dict[str, str]:
    """The log's whole IMU, whole pose and contact flags: each column's unit by its name."""
    if isinstance(source, Recording):
        return {}
    try:
        bound = bound_tables(source, Joints.of(robot, setup, None), setup.log, ())
    except InputError:  # Reading the log says what is wrong with it.
        return {}
    tables = [table for table, _ in bound]
    flags = [(f"contact_{link}",) for link in robot.links]
    units: dict[str, str] = {}
    for group in (_GYRO + _ACCEL, _POSITION + _QUATERNION, *flags):
        found = {
            name: table.unit(index)
            for table in tables
            for name in group
            if (index := lookup(table, name)) is not None
        }
        if len(found) == len(group):
            units |= found
        elif found and setup.base is not None:
            raise InputError(
                f"{tables[0].source}: has {next(iter(found))}, but no "
                f"{', '.join(name for name in group if name not in found)}. Log them all, or none."
            )
    return units


def read_base(source: LogSource, recording: Recording, robot: Robot, setup: Setup) -> BaseLog:
    """`recording`, which was read from `source`, with the base's columns."""
    if not (units := base_columns(source, robot, setup)):
        return BaseLog(recording, None, None, {})
    signals, columns = read_signals(source, list(units), setup=setup), {}
    for (name, unit), values in zip(units.items(), signals.values.T, strict=True):
        if np.isnan(values).all():
            raise InputError(
                f"{recording.source}: {name} is empty in every row. Fill or remove it."
            )
        if name in _ACCEL and canonical(unit) == "g":
            values = values * _STANDARD_GRAVITY
        elif name in _DIMENSIONS or name in _POSITION:
            place = f"{recording.source}, column {name!r}"
            values = values * to_si(unit, (_DIMENSIONS.get(name, "length0"),), place)[0]
        if len(values) != len(recording):  # Another topic, on a clock of its own.
            values = np.interp(recording.stamps, signals.stamps, values, np.nan, np.nan)  # type: ignore[arg-type]
        columns[name] = values

    def stacked(names: tuple[str, ...]) -> np.ndarray | None:
        return np.column_stack([columns[name] for name in names]) if names[0] in units else None

    contacts = {
        name.removeprefix("contact_"): filled(recording.time, values[:, None])[:, 0] >= 0.5
        for name, values in columns.items()
        if name.startswith("contact_")
    }
    return BaseLog(recording, stacked(_GYRO + _ACCEL), stacked(_POSITION + _QUATERNION), contacts)
