"""LeRobot data sets, v2 and v3: `action` is the command, and `observation.state` the position.

The unit follows from the robot. Some always log degrees or radians. Arms of bus servos log degrees
from the middle of each joint's calibrated range, or percent of that range: −100 to 100, and 0 to
100 for a gripper. Their data sets do not say which, but a value is a whole number of counts.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from torquefit.errors import InputError, unknown
from torquefit.logs.files import DATA_SET_INFO, calibration_file, data_set_root
from torquefit.logs.formats.arrays import as_episodes, memory_columns
from torquefit.logs.formats.documents import read_json
from torquefit.logs.formats.stream import LogFile
from torquefit.logs.limits import check_limit
from torquefit.logs.lines import Lacking
from torquefit.logs.recording import Finding
from torquefit.logs.repairs import resolution
from torquefit.logs.table import LogTable
from torquefit.logs.units import canonical, to_si
from torquefit.robot.setup.log import Quantity

_STATE, _ACTION = "observation.state", "action"
_QUANTITIES: dict[str, Quantity] = {_STATE: "q", _ACTION: "ref"}
_UNITS = {"openarm_follower|rebot_b601|reachy2": "deg", "unitree_g1": "rad", "hope_jr_arm": "%"}
"""By `robot_type`, for the robots that have no choice."""
_POSITION = r"\.(pos|position|q)$"
_BUS_SERVOS = r"so_?10[01]|so_follower|koch|omx|lekiwi"
_COUNT = 2 * math.pi / 4096  # rad. Their servos have 12-bit encoders.
_DEGREE_STEP = 360 / 4095  # What one count is logged as in degrees.
_OFF_STEP, _LEVELS = 0.15, 20  # So many values, each so near to a step, are no chance: 0.3²⁰.

Conversion = tuple[float, float]
"""(factor, zero) such that the position in rad is factor · logged + zero."""


def open_tables(file: LogFile) -> list[LogTable]:
    """All episodes of the data set, or of the one Parquet file that was named, as runs."""
    root, alone = data_set_root(file.path), file.path.suffix == ".parquet"
    asked = any(word.startswith((_STATE, _ACTION)) for word in file.words)
    if root is None or asked or (file.settings.columns and alone):
        return []
    source, info = str(file.path), read_json(replace(file, path=root / DATA_SET_INFO))
    paths = [file.path] if alone else sorted(root.glob("data/**/[!.]*.parquet"))
    features = info.get("features", {})
    if not paths or _STATE not in features:
        raise InputError(
            f"{source}: is a LeRobot data set without "
            f"{_STATE if paths else 'Parquet files in data/'}. Download its meta and data folders; "
            "the videos are not needed."
        )
    used = [each for each in (_STATE, _ACTION) if each in features]
    # The files of a merged data set differ in their other columns, and in their types.
    scans = (
        pl.scan_parquet(x, glob=False).select("episode_index", "timestamp", *used) for x in paths
    )
    scan = pl.concat(scans, how="vertical_relaxed")
    check_limit(source, scan.select(pl.len()).collect().item(), "rows")
    frame = scan.sort("episode_index", maintain_order=True).collect()
    values = {x.name: np.array(x.to_list(), float).reshape(len(x), -1) for x in frame}
    names = {each: _flat(features[each].get("names")) for each in used}
    signals = {x: _by_joint(source, x, names[x] or names[_STATE], values[x]) for x in used}
    stamps, rate = values["timestamp"][:, 0], float(info["fps"])
    even = np.round(stamps * rate) / rate  # float32 would pass for jitter.
    columns = {"time [s]": even if np.allclose(even, stamps, 1e-6, 1e-6) else stamps}
    conversions = dict.fromkeys(used, _conversions(file, root, info, _STATE, signals[_STATE]))
    apart = _stated(features.get(_ACTION, {})) not in (None, _stated(features[_STATE]))
    if apart and signals[_ACTION].keys() <= signals[_STATE].keys():
        conversions[_ACTION] = _conversions(file, root, info, _ACTION, signals[_ACTION])
    unit = "" if "q" in file.settings.scale else " [SI]"
    for feature in used:
        for joint, (factor, zero) in conversions[feature].items():
            if joint in signals[feature]:
                header = f"{_QUANTITIES[feature]}_{joint}{unit}"
                columns[header] = factor * signals[feature][joint] + zero
    table = memory_columns(source, columns, "LeRobot data set")
    if lacking := [joint for joint in signals[_STATE] if joint not in conversions[_STATE]]:
        evidence = f"{', '.join(lacking)} is in percent of a range that is not stated"
        fix = "It is left out. To read it, give its range under [log.range]."
        table = replace(table, findings=(Finding("not-logged", "note", source, evidence, fix),))
    numbers, lengths = np.unique(values["episode_index"].astype(int), return_counts=True)
    return [as_episodes(table, lengths.tolist(), numbers.tolist())]


def _flat(names: Any) -> list[str]:
    """A feature's names: a list, lists in a list, lists by group, or each name with its index.

    Where groups share a name, as two arms do, each name is put behind its group's.
    """
    if isinstance(names, Mapping):
        if all(isinstance(each, int) for each in names.values()):
            return sorted(names, key=names.__getitem__)
        flat = _flat([*names.values()])
        grouped = [f"{group}_{name}" for group, each in names.items() for name in _flat(each)]
        return flat if len({*flat}) == len(flat) else grouped
    if isinstance(names, list):
        return [name for each in names for name in _flat(each)]
    return [] if names is None else [str(names)]


def _by_joint(
    source: str, feature: str, names: list[str], values: np.ndarray
) -> dict[str, np.ndarray]:
    """`elbow.pos`, `elbow.q`, or `main_elbow` in older data sets, is a joint's position."""
    if len(names) < min(2, values.shape[1]):
        names = [str(k + 1) for k in range(values.shape[1])]  # One name is the whole vector's.
    if not len(names) == len({*names}) == values.shape[1]:
        raise InputError(
            f"{source}: {feature} has {values.shape[1]} values but {len({*names})} different "
            f"names. Name each once in {DATA_SET_INFO}."
        )
    return _positions(dict(zip(names, values.T, strict=True)))


def _positions(by_name: Mapping[str, Any]) -> dict[str, Any]:
    """The entries of positions, by joint. Other features of a joint have other endings."""
    marked = {name: x for name, x in by_name.items() if re.search(_POSITION, name)}
    return {re.sub(f"^main_|{_POSITION}", "", name): x for name, x in (marked or by_name).items()}


def _is_gripper(joint: str) -> bool:
    return "gripper" in joint.casefold()


def _percent(joint: str) -> int:
    """The length of a joint's range in percent."""
    return 100 if _is_gripper(joint) else 200


def _range_of(joint: str, counts: float) -> tuple[float, float]:
    """Zero is the middle of the range, as for LeRobot's degrees, and a gripper's closed end."""
    span = counts * _COUNT
    return (0.0, span) if _is_gripper(joint) else (-span / 2, span / 2)


def _on_steps(state: Mapping[str, np.ndarray], steps: Mapping[str, float]) -> bool:
    """Whether these joints move by whole `steps`."""
    levels = [np.unique(state[j] - np.nanmin(state[j])) / step for j, step in steps.items()]
    counts = np.concatenate([np.zeros(0), *levels])
    return len(counts) >= _LEVELS and np.nanmax(np.abs(counts - np.round(counts))) < _OFF_STEP


def _own_unit(
    info: Mapping[str, Any], state: Mapping[str, np.ndarray], counts: Mapping[str, float] | None
) -> str:
    """The arm's unit by the robot's type, its calibration and its steps; empty if that is open."""
    robot, arm = str(info.get("robot_type")), [joint for joint in state if not _is_gripper(joint)]
    largest = max((np.nanmax(np.abs(state[joint])) for joint in arm), default=np.inf)
    unit = next((x for key, x in _UNITS.items() if re.search(key, robot)), "")
    if unit or counts is None:  # A converted or simulated data set may keep the robot's type.
        return "" if unit != "rad" and largest < 2 * np.pi else unit or "deg"
    if counts and _on_steps(state, {j: 200 / counts[j] for j in arm if j in counts}):
        return "%"
    stepped = _on_steps(state, dict.fromkeys(arm, _DEGREE_STEP))
    counted = (stepped or 100.5 < largest < 181) if counts else stepped
    return "counted deg" if counted and (counts or re.search(_BUS_SERVOS, robot)) else ""


def _stated(feature: Mapping[str, Any]) -> Any:
    """A feature's own unit, one for each of its names, or None."""
    return feature.get("units", feature.get("unit")) or None


def _conversions(
    file: LogFile, root: Path, info: Mapping[str, Any], key: str, state: Mapping[str, np.ndarray]
) -> dict[str, Conversion]:
    """By the setup file, the data set's own description, or what the robot is known to log."""
    settings, feature = file.settings, info["features"][key]
    ranges = {settings.names.get(joint, joint): span for joint, span in settings.range.items()}
    for joint in ranges.keys() - state.keys():
        raise unknown("joint", joint, state, "setup, at log.range")
    counts = _calibration(file, root)
    own, given = _own_unit(info, state, counts), settings.units.get(_QUANTITIES[key])
    stated, names = _stated(feature), _flat(feature.get("names"))
    said = _flat([*stated.values()] if isinstance(stated, dict) else stated)
    names = (
        [*stated] if isinstance(stated, dict) and len(stated) == len(said) else names or [*state]
    )
    by_joint = (
        _positions(dict(zip(names, said, strict=True))) if len(said) == len(names) > 1 else {}
    )
    if isinstance(given, dict):
        by_joint |= {settings.names.get(joint, joint): unit for joint, unit in given.items()}
    common = given if isinstance(given, str) else said[0] if len({*said}) == 1 else own
    conversions = {}
    for joint, values in state.items():
        unit = by_joint.get(joint, common)
        if _is_gripper(joint) and joint not in by_joint and own not in ("deg", "rad"):
            # A bus servo's gripper is in percent, whatever the unit of the arm.
            large = canonical(unit) != "rad" or np.nanmax(values) > 2 * np.pi
            unit = "%" if large and -0.5 < np.nanmin(values) <= np.nanmax(values) < 100.5 else unit
        span = ranges.get(joint)
        if unit in ("%", "percent") and counts and joint in counts and "q" not in settings.scale:
            span = span or _range_of(joint, counts[joint])
        if span:
            low, high = span
            zero = low if _is_gripper(joint) else (high + low) / 2
            conversions[joint] = (high - low) / _percent(joint), zero
        elif "q" in settings.scale:
            conversions[joint] = 1.0, 0.0
        elif unit == "counted deg":
            conversions[joint] = _COUNT / _DEGREE_STEP, 0.0
        elif unit not in ("", "%", "percent"):
            conversions[joint] = to_si(unit, ("angle0", "length0"), f"{file.path}, {joint}")
    lacking = {joint: values for joint, values in state.items() if joint not in conversions}
    if not conversions or not all(map(_is_gripper, lacking)):
        raise _open_unit(str(file.path), lacking, bool(counts))
    return conversions


def _calibration(file: LogFile, root: Path) -> dict[str, float] | None:
    """The counts in each joint's range; None for the ranges in degrees that CAN motors have."""
    path = calibration_file(root, file.settings)
    if path is None:
        return {}
    if not path.is_file():
        raise InputError(
            f"{file.path}: its calibration, {path}, does not exist. Correct calibration under "
            "[log]."
        )
    motors = read_json(replace(file, path=path))
    try:
        ends = np.array([[x["range_min"], x["range_max"]] for x in motors.values()], float)
    except (AttributeError, KeyError, TypeError, ValueError):
        ends = np.zeros(0)
    if not ends.size or np.diff(ends).min() <= 0:
        raise InputError(
            f"{path}: lacks a range_min below a range_max for each motor. Give the follower arm's "
            'file. A data set from before these keys is in degrees: set q = "deg" under '
            "[log.units]."
        )
    in_degrees = np.abs(ends).max() <= 360
    return None if in_degrees else dict(zip(motors, np.diff(ends)[:, 0].tolist(), strict=True))


def _open_unit(source: str, state: Mapping[str, np.ndarray], calibrated: bool) -> Lacking:
    """The question for the unit, with the keys that the values suggest."""
    spans, largest = {}, max(np.nanmax(np.abs(values)) for values in state.values())
    for joint, values in state.items():
        if 100 / 4096 * 0.99 < (step := resolution(values)) < 1:
            travel = np.nanmax(values) - np.nanmin(values)
            counts = round(_percent(joint) * round(travel / step) / travel)
            spans[joint] = [round(end, 4) for end in _range_of(joint, counts)]
    keys: dict[str, Any] = {}
    seen = "Its values may be degrees or percent."
    if largest > 100.5 or _on_steps(state, {j: _DEGREE_STEP for j in state if not _is_gripper(j)}):
        keys, seen = {"units": {"q": "deg"}}, "Its values look like degrees."
    elif largest < 2 * np.pi:
        keys, seen = {"units": {"q": "rad"}}, "Its values look like radians."
    elif spans:
        keys = {"range": spans}
        seen = "Its values look like percentages, whose steps give the ranges of 12-bit servos."
        seen += " They are not those of the calibration." * calibrated
    return Lacking(
        f"{source}: does not state the unit of {', '.join(state)}. {seen} In a setup file "
        '(--setup), give q = "deg", "rad" or "%" under [log.units]. For percent, also give the '
        "follower arm's JSON file as calibration under [log], or each joint's range in rad under "
        "[log.range], as [lowest, highest].",
        keys=keys,
    )
