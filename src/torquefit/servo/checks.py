"""Logs from which no servo can be identified, and the parts of logs that a fit cannot use."""

from collections.abc import Collection, Iterator, Sequence
from itertools import compress

import numpy as np
from scipy.ndimage import find_objects, label

from torquefit.errors import InputError
from torquefit.logs.recording import Finding, Recording
from torquefit.robot.limits import Limits
from torquefit.servo.steps import STILL, held, moves

_LEAST_SECONDS, _LEAST_ROWS = 1.0, 30
_TURN = 2 * np.pi
_UNLIKE = 10.0
"""The weakest servos still move by a tenth of their command, and none by ten times as much."""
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
    _check_speeds(log)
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


def check_commands(log: Recording, fitted: Collection[str]) -> None:
    """Refuse a log without a part of the command that the `fitted` logs had."""
    for name in (name for name in fitted if name not in log.channels):
        raise InputError(
            f"{log.source}: has no columns {name}_<joint>, which the model's other logs have. Add "
            "them, with zeros if the servos were sent none."
        )


def contact_findings(runs: Sequence[Recording], cells: Sequence[np.ndarray]) -> Iterator[Finding]:
    """The stretches of each run in which some of its `cells`, (rows, n), are in contact."""
    for run, far in zip(runs, cells, strict=True):
        parts = [part for (part,) in find_objects(label(far.any(axis=1))[0])]
        ends = [run.time[[part.start, part.stop - 1]] - run.time[0] for part in parts]
        if spans := [f"{start:.1f} to {stop:.1f} s" for start, stop in ends]:
            more = f" and {len(spans) - _LISTED} more" if len(spans) > _LISTED else ""
            evidence = (
                f"The robot stays far from the model at {', '.join(spans[:_LISTED])}{more}, as if "
                "it touched something"
            )
            joints = tuple(compress(run.joints, np.ravel(far.any(axis=0))))
            fix = "These rows are left out of the fit."
            yield Finding("contact", "note", run.source, evidence, fix, joints)


def still_findings(runs: Sequence[Recording]) -> Iterator[Finding]:
    """The joints that are never asked to move."""
    if still := list(compress(runs[0].joints, ~moves(runs))):
        evidence = f"The command of {', '.join(still)} never moves, so those values are guesses"
        yield runs[0].warning("no-motion", evidence, "Record them moving.", *still)


def _check_speeds(log: Recording) -> None:
    """Refuse a commanded speed that is the position command's, but in another unit or sense."""
    if "ref_qd" not in log.channels or len(log) < _LEAST_ROWS:
        return
    sent = np.nan_to_num(log.channels["ref_qd"])
    rate = np.gradient(held(log.channels["ref"]), log.time, axis=0)
    product, own, squares = (np.sum(x, axis=0) for x in (sent * rate, sent**2, rate**2))
    wrong = (2 * product**2 > own * squares) & ((product < 0) | (product > _UNLIKE * squares))
    if wrong.any():
        joint = wrong.argmax()
        raise InputError(
            f"{log.source}: ref_qd_{log.joints[joint]} is {product[joint] / squares[joint]:.3g} "
            f"times the speed of ref_{log.joints[joint]}. {_UNITS}"
        )
