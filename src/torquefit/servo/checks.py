"""Logs from which no servo can be identified, and what the errors of a fit say about the logs."""

from collections.abc import Sequence
from pathlib import PurePath

import numpy as np
from scipy.ndimage import find_objects, label

from torquefit.errors import InputError
from torquefit.logs.recording import Finding, Recording
from torquefit.robot.limits import Limits
from torquefit.servo.contact import contacts
from torquefit.servo.steps import STILL, held, lags, moves, usable_only

_LEAST_SECONDS, _LEAST_ROWS = 1.0, 30
_TURN = 2 * np.pi
_UNLIKE = 10.0
"""The weakest servos still move by a tenth of their command, and none by ten times as much."""
_EXPLAINED = 0.6
"""A shift in time counts as a lag if it leaves less than this share of a log's error."""
_LISTED = 5
_UNITS = "State their unit under [log] in the setup file; docs/servos.md shows how."


def check_logs(logs: Sequence[Recording], limits: Limits, sliding: np.ndarray) -> None:
    """Refuse logs that are too short, do not move, or cannot be in rad or m."""
    first, joints = logs[0].source, np.array(logs[0].joints)
    if sum(np.ptp(log.time) for log in logs) < _LEAST_SECONDS or sum(map(len, logs)) < _LEAST_ROWS:
        raise InputError(
            f"{first}: is too short for a servo model, which needs {_LEAST_SECONDS:g} s and "
            f"{_LEAST_ROWS} rows. Record for longer."
        )
    for log in logs:
        check_units(log, limits, sliding)
    if not moves(logs).any():
        raise InputError(
            f"{first}: the commands (ref_) never move, so the log says nothing about the servos. "
            "Record the robot moving; `torquefit excite ROBOT --criterion servo` designs a motion."
        )
    command, position = (
        np.concatenate([held(log.channels[name]) - held(log.channels[name])[0] for log in logs])
        for name in ("ref", "q")
    )
    ratio = np.nanstd(position, axis=0) / (np.nanstd(command, axis=0) + STILL)
    moving = moves(logs)
    if not (ratio[moving] > 1 / _UNLIKE).any() or (ratio[moving] > _UNLIKE).all():
        raise InputError(
            f"{first}: the positions (q_) move {np.median(ratio[moving]):.3g} times as far as the "
            f"commands (ref_). Was the torque on, and are both in the same unit? {_UNITS}"
        )
    mirrored = moving & (np.nansum((command - command.mean(0)) * position, axis=0) < 0)
    mirrored &= np.nanstd(command + position, axis=0) < np.nanstd(command - position, axis=0) / 2
    if mirrored.any():
        raise InputError(
            f"{first}: {', '.join(joints[mirrored])} move against their commands. Give ref_ and q_ "
            "the same sign."
        )


def check_units(log: Recording, limits: Limits, sliding: np.ndarray) -> None:
    """Refuse a log without commands, or with values far beyond the joints' ranges."""
    reach = np.maximum(np.abs(limits.lower), np.abs(limits.upper))
    for name in ("ref", "q"):
        values = np.abs(log.channels[name])
        for joint, column, most, slides in zip(log.joints, values.T, reach, sliding, strict=True):
            if np.isnan(column).all():
                raise InputError(f"{log.source}: {name}_{joint} is empty. A servo model needs it.")
            if (size := np.nanmax(column)) > 2 * most + (0.1 if slides else _TURN):
                raise InputError(
                    f"{log.source}: {name}_{joint} reaches {size:.4g}, but its range ends at "
                    f"{most:.3g} {'m' if slides else 'rad'}. The log may be in degrees, counts or "
                    f"percent. {_UNITS}"
                )


def findings(runs: Sequence[Recording], replayed: Sequence[np.ndarray]) -> list[Finding]:
    """Joints that stand still, stretches of contact, and logs that lag differently."""
    found, joints = [], np.array(runs[0].joints)
    if (still := ~moves(runs)).any():
        evidence = "The command never moves, so these servos' values are guesses"
        found.append(
            runs[0].warning("no-motion", evidence, "Record them moving.", *joints[still].tolist())
        )
    error = np.concatenate(
        [usable_only(run, q - run.q) for q, run in zip(replayed, runs, strict=True)]
    )
    touched = contacts(error, lags(runs), float(np.median([run.rate for run in runs])))
    touched &= np.concatenate([run.usable for run in runs])[:, None]
    for run, far in zip(runs, np.split(touched, np.cumsum([*map(len, runs)])[:-1]), strict=True):
        parts = [part for (part,) in find_objects(label(far.any(axis=1))[0])]
        ends = [run.time[[part.start, part.stop - 1]] - run.time[0] for part in parts]
        if spans := [f"{start:.1f} to {stop:.1f} s" for start, stop in ends]:
            more = f" and {len(spans) - _LISTED} more" if len(spans) > _LISTED else ""
            evidence = (
                f"The robot stays far from the model at {', '.join(spans[:_LISTED])}{more}, as if "
                "it touched something"
            )
            fix = "Such stretches are left out of the fit."
            found.append(
                Finding(
                    "contact", "note", run.source, evidence, fix, tuple(joints[far.any(0)].tolist())
                )
            )
    return found + _uneven_lags(runs, replayed)


def _lag(run: Recording, replayed: np.ndarray) -> float:
    """By how many seconds the measured motion is behind the `replayed` one; NaN if it is still."""
    speed, error = np.gradient(replayed, run.time, axis=0), usable_only(run, replayed - run.q)
    fast = np.isfinite(error) & (np.abs(speed) > np.abs(speed).mean(axis=0) + STILL)
    if not fast.any():
        return np.nan
    error, speed = error[fast], speed[fast]
    late = float(np.median(error / speed))
    explains = np.median(np.abs(error - late * speed)) < _EXPLAINED * np.median(np.abs(error))
    return late if explains else 0.0


def _uneven_lags(runs: Sequence[Recording], replayed: Sequence[np.ndarray]) -> list[Finding]:
    behind = np.array([_lag(*pair) for pair in zip(runs, replayed, strict=True)])
    if not np.isfinite(behind).any():
        return []
    early, late = runs[int(np.nanargmin(behind))], runs[int(np.nanargmax(behind))]
    # Errors of the friction look the same below half a row and 10 ms, and no bus is 60 ms slower.
    if not max(0.01, 0.5 / late.rate) < (apart := np.nanmax(behind) - np.nanmin(behind)) < 0.06:
        return []
    evidence = (
        f"The servos answer {1e3 * apart:.0f} ms later than in {PurePath(early.source).name}, and "
        "the model lies between the two"
    )
    fix = "If the servos' settings or the program differed, fit the logs of one kind alone."
    return [Finding("uneven-lag", "note", late.source, evidence, fix)]
