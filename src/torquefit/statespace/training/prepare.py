"""From logs to a training task, and from the trained members to a learned system."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from torquefit.errors import InputError, notice
from torquefit.logs.recording import Signals
from torquefit.statespace.models.recursive import RecursiveModel
from torquefit.statespace.models.start import observe
from torquefit.statespace.models.system import (
    Channels,
    LearnedSystem,
    Member,
    as_series,
    check_steps,
)
from torquefit.statespace.training.settings import LAGGED, Settings
from torquefit.statespace.training.task import Task

MIN_ROWS, MIN_PIECE = 40, 8
"""The fewest rows to learn from, and the fewest between two gaps that are worth a run."""
MAX_CHANNELS = 32
GAP = 30
"""A step so many times the usual one ends a record: too little is known of the input."""
DWELL_ROWS, DWELL_SHARE, DWELL_RATIO, NEAR = 10, 0.01, 5, 20
"""A saturated value has so many rows, and so many times those of any of the `NEAR` next values."""


def prepare(logs: Sequence[Signals], inputs: int, settings: Settings) -> tuple[Task, Channels]:
    """The task and the inputs' scaling. The first `inputs` columns of each log are the inputs."""
    values, names = np.concatenate([log.values for log in logs]), logs[0].names
    place = ", ".join(log.source for log in logs)
    for name, column in zip(names, values.T, strict=True):
        if (count := int(np.isfinite(column).sum())) < MIN_ROWS:
            raise InputError(
                f"{place}: {name} has {count} values, and learning needs at least {MIN_ROWS}. "
                "Record a longer log."
            )
    mean, scale = np.nanmean(values, axis=0), np.nanstd(values, axis=0)
    for index in np.flatnonzero(np.nanmax(values, axis=0) == np.nanmin(values, axis=0)).tolist():
        if index >= inputs:
            raise InputError(f"{place}: the output {names[index]} never changes. Leave it out.")
        notice(f"{place}: the input {names[index]} never changes, so its effect is not learned.")
        scale[index] = max(abs(mean[index]), 1.0)
    limits = np.array([[-np.inf], [np.inf]]).repeat(len(names), axis=1)
    for index in range(inputs, len(names)) if settings.saturation else ():
        limits[:, index] = _saturation(names[index], values[:, index])
    drive, response = (
        Channels(names[part], mean[part], scale[part], limits[:, part])
        for part in (slice(inputs), slice(inputs, None))
    )
    for log in logs:
        if missing := int(np.isnan(log.values[:, :inputs]).sum()):
            notice(f"{log.source}: {missing} input cells are empty, and are interpolated.")
    records = [(p.time, p.values[:, :inputs], p.values[:, inputs:]) for p in between_gaps(logs)]
    if sum(len(time) for time, _, _ in records) < MIN_ROWS:
        raise InputError(f"{place}: gaps in time leave fewer than {MIN_ROWS} consecutive rows.")
    series = as_series(records, drive, response)
    for piece in between_gaps(logs):
        check_steps(piece.time, series.step, settings.model in LAGGED, piece.source)
    if settings.model not in LAGGED:
        series = series.refined(series.step, settings.hold or "constant")[0]
    window = settings.horizon if settings.scoring == "windows" else None
    return Task(series, response, settings.warmup, window), drive


def between_gaps(logs: Sequence[Signals]) -> list[Signals]:
    """The stretches of `logs` that have no long gap in time, and more than a few rows."""
    pieces = []
    for log in (log for log in logs if len(log.time) > 1):
        steps = np.diff(log.time)
        ends = np.flatnonzero(steps > GAP * np.median(steps)) + 1
        for time, values in zip(np.split(log.time, ends), np.split(log.values, ends), strict=True):
            pieces.append(replace(log, time=time, values=values, stamps=None))
    return [piece for piece in pieces if len(piece.time) >= MIN_PIECE]


def _saturation(name: str, column: np.ndarray) -> list[float]:
    """The ends of the range at which the signal dwells far more than at any value near them."""
    levels, counts = np.unique(column[np.isfinite(column)], return_counts=True)
    limits = [-np.inf, np.inf]
    for side, (end, near) in enumerate(((0, slice(1, NEAR + 1)), (-1, slice(-NEAR - 1, -1)))):
        least = max(
            DWELL_ROWS, DWELL_SHARE * counts.sum(), DWELL_RATIO * counts[near].max(initial=0)
        )
        if len(levels) > 2 * NEAR and counts[end] >= least:
            # Standing still at the start or end of a log is no sign of a limit.
            inner = np.trim_zeros(column != levels[end])
            if np.sum(~inner) >= counts[end] / 2:
                limits[side] = float(levels[end])
                notice(
                    f"{name} stays at exactly {levels[end]:g} in {counts[end]} rows, so "
                    "predictions are clipped there. If that is no limit, give --no-saturation."
                )
    return limits


def assemble(
    task: Task, inputs: Channels, members: Sequence[Member], aggregate: str
) -> LearnedSystem:
    """The ensemble, with the observers' process noise set for the best one-step prediction."""
    first = members[0]
    if isinstance(first, RecursiveModel):
        drift = 1e-4 / task.series.step if first.system.adaptive else _best_drift(task, first)
        members = [replace(m, drift=drift) if isinstance(m, RecursiveModel) else m for m in members]
    step = task.series.step
    return LearnedSystem(inputs, task.outputs, tuple(members), step, task.warmup, aggregate)


def _best_drift(task: Task, member: RecursiveModel) -> float:
    windows = task.spans(None, 2000).split(500)
    choices = np.geomspace(1e-10, 1e-1, 10) / task.series.step
    errors = []
    for drift in choices:
        with np.errstate(all="ignore"):
            predicted = observe(member.system, member.prior, drift, task.series, windows)
            error = np.abs(predicted - task.series.outputs[windows.rows])
        errors.append(np.nanmean(error) if np.isfinite(predicted).all() else np.inf)
    return float(choices[np.argmin(errors)])
