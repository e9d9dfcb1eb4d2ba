"""LeRobot data sets, v2 and v3: `action` is the command, and `observation.state` the position.

A data set does not say in which unit it is. Its arms log degrees from the middle of each joint's
calibrated range, or percent of that range: −100 to 100, and 0 to 100 for a gripper.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from torquefit.errors import InputError, unknown
from torquefit.logs.files import DATA_SET_INFO, calibration_file, data_set_root
from torquefit.logs.formats.json_files import read_json
from torquefit.logs.formats.messages import record_table
from torquefit.logs.formats.stream import LogFile
from torquefit.logs.limits import check_limit
from torquefit.logs.lines import Lacking
from torquefit.logs.recording import Finding
from torquefit.logs.repairs import resolution
from torquefit.logs.table import Table
from torquefit.logs.units import to_si

_STATE, _ACTION = "observation.state", "action"
_COUNT = 2 * math.pi / 4096  # rad. The servos of LeRobot's arms have 12-bit encoders.
_DEGREE_STEP = 360 / 4095  # What one count is logged as in degrees.
_SAME_STEP = 0.002  # Relative: well above float32's rounding, and below a few counts in a range.
_PAUSE = 1000  # Steps between episodes, so that nothing is filtered or simulated across.

Conversion = tuple[float, float]
"""(factor, zero) such that the position in rad is factor · logged + zero."""


def open_tables(file: LogFile) -> list[Table]:
    """All episodes of the data set, or of the one Parquet file that was named, as runs."""
    root = data_set_root(file.path)
    if root is None or any(word.startswith((_STATE, _ACTION)) for word in file.words):
        return []
    if file.settings.columns and file.path.suffix == ".parquet":
        return []
    source, info = str(file.path), read_json(replace(file, path=root / DATA_SET_INFO))
    paths = (
        [file.path] if file.path.suffix == ".parquet" else sorted(root.glob("data/**/*.parquet"))
    )
    features = info.get("features", {})
    if not paths or _STATE not in features:
        raise InputError(
            f"{source}: is a LeRobot data set without "
            f"{_STATE if paths else 'Parquet files in data/'}. Download its meta and data folders; "
            "the videos are not needed."
        )
    used = [each for each in (_STATE, _ACTION) if each in features]
    scan = pl.scan_parquet(paths, glob=False).select("episode_index", "timestamp", *used)
    check_limit(source, scan.select(pl.len()).collect().item(), "rows")
    frame = scan.sort("episode_index", maintain_order=True).collect()
    signals = {each: _by_joint(features[each], frame[each]) for each in used}
    time, starts = _clock(frame, float(info["fps"]))
    conversions, findings = _conversions(file, root, signals[_STATE])
    columns = {"time [s]": time}
    for prefix, feature in (("q", _STATE), ("ref", _ACTION)):
        for joint, (factor, zero) in conversions.items():
            if joint in signals.get(feature, ()):
                unit = "" if "q" in file.settings.scale else " [SI]"
                columns[f"{prefix}_{joint}{unit}"] = factor * signals[feature][joint] + zero
    table = record_table(source, columns, f"LeRobot data set of {len(starts) + 1} episodes")
    load = lambda indices: replace(table.load(indices), starts=starts)  # noqa: E731
    episodes = tuple(_episode_of(frame)[[0, *starts]].tolist())
    return [replace(table, load=load, findings=tuple(findings), episodes=episodes)]


def _by_joint(feature: Mapping[str, Any], series: pl.Series) -> dict[str, np.ndarray]:
    """`shoulder_pan.pos`, or `main_shoulder_pan` in older data sets, is a joint's position."""
    values = np.array(series.to_list(), float).reshape(len(series), -1)
    names = feature.get("names") or []
    names = next(iter(names.values())) if isinstance(names, Mapping) else names
    if len(names) != values.shape[1]:
        names = [str(number + 1) for number in range(values.shape[1])]
    marked = any(name.endswith(".pos") for name in names)
    return {
        name.removesuffix(".pos").removeprefix("main_"): column
        for name, column in zip(names, values.T, strict=True)
        if name.endswith(".pos") or not marked
    }


def _episode_of(frame: pl.DataFrame) -> np.ndarray:
    return frame["episode_index"].to_numpy().reshape(-1)


def _clock(frame: pl.DataFrame, rate: float) -> tuple[np.ndarray, tuple[int, ...]]:
    """Each episode's time goes on after a pause. Returns it, and the rows that start an episode."""
    stamps = frame["timestamp"].to_numpy().astype(float).reshape(-1)
    starts = np.flatnonzero(np.diff(_episode_of(frame))) + 1
    even = np.round(stamps * rate) / rate
    time = (
        even if np.allclose(even, stamps, 1e-6, 1e-6) else stamps
    )  # float32 would pass for jitter.
    shifts = np.zeros(len(time))
    shifts[starts] = time[starts - 1] - time[starts] + _PAUSE / rate
    return time + np.cumsum(shifts), tuple(starts.tolist())


def _is_gripper(joint: str) -> bool:
    return "gripper" in joint.casefold()


def _between(joint: str, low: float, high: float) -> Conversion:
    return (
        ((high - low) / 100, low) if _is_gripper(joint) else ((high - low) / 200, (high + low) / 2)
    )


def _range_of(joint: str, counts: float) -> tuple[float, float]:
    """Zero is the middle of the range, as for LeRobot's degrees, and a gripper's closed end."""
    span = counts * _COUNT
    return (0.0, span) if _is_gripper(joint) else (-span / 2, span / 2)


def _counts(joint: str, values: np.ndarray) -> float | None:
    """The counts in a joint's range, from the steps of its percentages, if it has steps."""
    step = resolution(values)
    if not 100 / 4096 * 0.99 < step < 1:
        return None
    travel = np.nanmax(values) - np.nanmin(values)
    return (100 if _is_gripper(joint) else 200) * round(travel / step) / travel


def _in_degrees(state: Mapping[str, np.ndarray]) -> bool:
    arm = [values for joint, values in state.items() if not _is_gripper(joint)]
    steps = [step for step in map(resolution, arm) if step]
    even = (
        len(steps) > 1
        and np.allclose(np.median(steps), _DEGREE_STEP, _SAME_STEP)
        and min(steps) > 0.99 * _DEGREE_STEP
    )
    return bool(even or any(np.nanmax(np.abs(values)) > 100.5 for values in arm))


def _conversions(
    file: LogFile, root: Path, state: Mapping[str, np.ndarray]
) -> tuple[dict[str, Conversion], list[Finding]]:
    """By a stated range, a stated unit, or the calibration, in that order."""
    settings, source = file.settings, str(file.path)
    ranges = {settings.names.get(joint, joint): span for joint, span in settings.range.items()}
    for joint in ranges.keys() - state.keys():
        raise unknown("joint", joint, state, "setup, at log.range")
    calibrated, degrees = _calibration(file, root, list(state)), _in_degrees(state)
    conversions, findings, unlike = {}, [], []
    for joint, values in state.items():
        given = settings.units.get("q")
        meant = next((each for each, name in settings.names.items() if name == joint), joint)
        unit = given.get(meant) if isinstance(given, dict) else given
        percent = _is_gripper(joint) and unit == given and np.nanmax(np.abs(values)) > 2 * np.pi
        if joint in ranges:
            conversions[joint] = _between(joint, *ranges[joint])
        elif "q" in settings.scale:
            conversions[joint] = (1.0, 0.0)
        elif unit and not percent:
            conversions[joint] = to_si(unit, ("angle0", "length0"), "setup, at log.units")
        elif joint in calibrated and degrees and not _is_gripper(joint):
            conversions[joint] = (_COUNT / _DEGREE_STEP, 0.0)
        elif joint in calibrated:
            conversions[joint] = _between(joint, *_range_of(joint, calibrated[joint]))
            # A still joint may skip counts, so only a finer or an uneven step speaks against it.
            ratio = calibrated[joint] / (_counts(joint, values) or calibrated[joint])
            unlike += [joint] * bool(abs(ratio / max(round(ratio), 1) - 1) > 5 * _SAME_STEP)
    if unlike:
        evidence = f"the steps of {', '.join(unlike)} are not those of the calibration's ranges"
        fix = "Give the calibration file that the follower arm had when it was recorded."
        findings.append(Finding("calibration", "warning", source, evidence, fix))
    lacking = [joint for joint in state if joint not in conversions]
    if not conversions or not all(map(_is_gripper, lacking)):
        raise _unknown_units(source, {joint: state[joint] for joint in lacking}, degrees)
    if lacking:
        evidence = f"{', '.join(lacking)} is in percent of a range that is not stated"
        fix = "It is left out. To read it, give its range under [log.range]."
        findings.append(Finding("not-logged", "note", source, evidence, fix))
    return conversions, findings


def _calibration(file: LogFile, root: Path, joints: Sequence[str]) -> dict[str, float]:
    """The counts in each joint's range."""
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
        spans = {
            name: float(each["range_max"] - each["range_min"]) for name, each in motors.items()
        }
    except (AttributeError, KeyError, TypeError):
        spans = {}
    if min(spans.values(), default=0) <= 0:
        raise InputError(
            f"{path}: lacks a range_min below a range_max for each motor. Give the follower arm's "
            'file. A data set from before these keys is in degrees: set q = "deg" under '
            "[log.units]."
        )
    return {joint: spans[joint] for joint in joints if joint in spans}


def _unknown_units(source: str, state: Mapping[str, np.ndarray], degrees: bool) -> Lacking:
    counts = {joint: _counts(joint, values) for joint, values in state.items()}
    keys: dict[str, Any] = {}
    seen = ""
    if degrees:
        keys, seen = {"units": {"q": "deg"}}, " Its values look like degrees."
    elif max(np.nanmax(np.abs(values)) for values in state.values()) < 2 * np.pi:
        keys, seen = {"units": {"q": "rad"}}, " Its values look like radians."
    elif any(counts.values()):
        spans = {j: _range_of(j, round(size)) for j, size in counts.items() if size}
        keys = {"range": {j: [round(end, 4) for end in span] for j, span in spans.items()}}
        seen = " Its values look like percentages, whose steps give the ranges of 12-bit servos."
    return Lacking(
        f"{source}: does not state the unit of {', '.join(state)}.{seen} Under [log] in a setup "
        'file (--setup), give calibration = "the follower arm\'s JSON file"; or give each '
        "joint's range in rad under [log.range], as [lowest, highest]; or give q under "
        "[log.units].",
        keys=keys,
    )
