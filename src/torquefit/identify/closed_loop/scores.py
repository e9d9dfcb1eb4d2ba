"""How close a simulated closed loop comes to a log: the indicators of the thesis's Table 4.2."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import signal

from torquefit.estimation.free_runs import COMMAND, DESCRIBED, FITTED, FreeRuns
from torquefit.logs.conditioning import filled
from torquefit.logs.recording import Recording
from torquefit.robot.setup.root import Setup
from torquefit.tables import Table

NOISE_CUTOFF = 30.0
_HEADER = {
    "position_rmse": "position",
    "speed_rmse": "speed",
    "motor_torque_rmse": "torque",
    "motor_torque_noise": "noise",
    "motor_torque_filtered_rmse": "filtered",
    "relative_error": "error %",
    "relative_filtered_error": "filtered %",
}


def indicators(
    title: str,
    parts: Sequence[Recording],
    setup: Setup,
    measured: np.ndarray,
    simulated: np.ndarray,
) -> tuple[Table, dict[str, dict[str, float]]]:
    """A table, and the same by indicator and joint. The signals are (3, rows, n) over `parts`."""
    joints = parts[0].joints
    to_motor = np.linalg.inv(setup.transmission(joints))
    raw, model = measured[2] @ to_motor, simulated[2] @ to_motor
    smooth = np.where(np.isnan(raw), np.nan, np.concatenate([_smooth(p) for p in parts]) @ to_motor)
    errors = [*(simulated - measured)[:2], raw - model, raw - smooth, smooth - model, raw, smooth]
    sizes = np.sqrt(np.ma.masked_invalid(np.square(errors)).mean(axis=1).filled(np.nan))
    with np.errstate(all="ignore"):
        sizes[5:] = 100 * sizes[[2, 4]] / sizes[5:]
    shown = {key: row for key, row in zip(_HEADER, sizes, strict=True) if np.isfinite(row).any()}
    note = (
        "RMSE of the simulation, which sees the reference alone; SI units, torque at the motor. "
        f"Noise is the measured torque above {NOISE_CUTOFF:g} Hz, and filtered the error below."
    )
    rows = list(zip(joints, *shown.values(), strict=True))
    table = Table(title, ("joint", *map(_HEADER.__getitem__, shown)), rows, note)
    return table, {key: dict(zip(joints, row.tolist(), strict=True)) for key, row in shown.items()}


def free_runs(
    parts: Sequence[Recording], measured: np.ndarray, before: np.ndarray, after: np.ndarray
) -> FreeRuns | None:
    """From the positions over all `parts`, (rows, n); None if none were measured."""
    if np.isnan(measured).all(axis=0).any():
        return None
    edges = np.cumsum([len(part) for part in parts])[:-1]
    scored = np.split(~np.isnan(measured).all(axis=1), edges)
    runs = [replace(part, usable=rows) for part, rows in zip(parts, scored, strict=True)]
    positions = {COMMAND: [part.channels["ref"] for part in parts]}
    if np.isfinite(before).all():
        positions[DESCRIBED] = np.split(before, edges)
    return FreeRuns(runs, positions | {FITTED: np.split(after, edges)})


def _smooth(part: Recording) -> np.ndarray:
    """The torque after the thesis's zero-phase low-pass of order 8; NaN if the log is too slow."""
    if "tau" not in part.channels or part.rate < 2.5 * NOISE_CUTOFF:
        return np.full((len(part), len(part.joints)), np.nan)
    sections = signal.butter(4, NOISE_CUTOFF, fs=part.rate, output="sos")
    return signal.sosfiltfilt(sections, filled(part.time, part.tau), axis=0)
