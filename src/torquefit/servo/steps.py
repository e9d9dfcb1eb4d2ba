"""Logs cut into the steps of a simulation, with the commands as the servos held them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d

from torquefit.errors import InputError
from torquefit.logs.recording import Recording
from torquefit.logs.vocabulary import COMMANDS
from torquefit.models.servo import Command, Conditions, ServoModel
from torquefit.numerics.arrays import Array, Float, JointRows, JointVector
from torquefit.servo.pendulum import payload_of

MAX_STEPS = 5_000_000
"""Seven hours at the usual step; the commands then fill about 2 GB for six joints."""
_PAST = ("summed_lag", "travel")
TAPS = 3
"""Each step is given its command at so many delays, one step apart, to interpolate between."""
STILL = 2e-3
"""In rad: a command that moves less stays within a count or two of a servo's encoder."""
_VOLTAGE_SECONDS = 1.0
"""A servo's own reading of its supply aliases the PWM, so it is averaged over this long."""


class Row(NamedTuple):
    """What the simulation is given in one step.

    Where `fresh`, it starts anew from `start`: a position, a speed, and what `with_past` adds.
    """

    dt: Any
    fresh: Any
    start: Any
    conditions: Conditions
    payload: Any
    commands: Any = None
    factors: Any = None


@dataclass(frozen=True)
class Steps:
    """Several runs one after the other, in steps that begin at their rows.

    Attributes:
        runs: Each is simulated from its first position.
        times: For each run, when its steps begin.
        moving: Whether each run starts at its measured speed, and not at rest.
        index: The step at whose start each row in `picked` was measured.
        picked: Rows of all runs together. A log with several rows in a step is thinned.
    """

    runs: Sequence[Recording]
    step: float
    times: Sequence[np.ndarray]
    rows: Row
    index: np.ndarray
    picked: np.ndarray
    moving: bool
    _delayed: dict[tuple[int, bytes], Command] = field(default_factory=dict)

    @classmethod
    def of(
        cls, runs: Sequence[Recording], model: ServoModel, step: float, moving: bool = False
    ) -> "Steps":
        """In steps of about `step` seconds, or shorter ones where the rows ask for that."""
        if (seconds := sum(np.ptp(run.time) for run in runs)) > MAX_STEPS * step:
            raise InputError(
                f"{runs[0].source}: {seconds:.0f} s exceed the limit of {MAX_STEPS * step:.0f} s "
                "for a servo model. Cut the log, and check that its time is in seconds."
            )
        times, parts, index, picked, steps, rows = [], [], [], [], 0, 0
        for run in runs:
            time, nodes, at = _grid(run.time, step)
            times.append(time)
            parts.append(_rows(run, model, time, step, moving))
            index.append(steps + at)
            picked.append(rows + nodes)
            steps, rows = steps + len(time), rows + len(run)
        joined = Row(*map(_joined, zip(*parts, strict=True)))
        return cls(runs, step, times, joined, np.concatenate(index), np.concatenate(picked), moving)

    def measured(self) -> Float[Array, "rows k"]:
        """The picked rows' positions, and then any torques; NaN where unknown or left out."""
        names = ("q", "tau") if any("tau" in run.channels for run in self.runs) else ("q",)
        columns = [
            [usable_only(run, run.channels.get(name, run.q * np.nan)) for name in names]
            for run in self.runs
        ]
        return np.block(columns)[self.picked]

    def commands(self, whole: int, later: Float[Array, " runs"]) -> Command:
        """Each step's mean command, if it is late by `whole` steps, by one more, and so on.

        Each run's is `later` still, in s. A part is (steps, taps, n), or None if no run has it.
        """
        if (key := (whole, later.tobytes())) not in self._delayed:
            if len(self._delayed) >= 2:  # A search goes to and fro between two at most.
                self._delayed.pop(next(iter(self._delayed)))
            lags = self.step * (whole + np.arange(TAPS))

            def taps(name: str) -> np.ndarray | None:
                if not any(name in run.channels for run in self.runs):
                    return None
                each = zip(self.runs, self.times, later, strict=True)
                return np.concatenate(
                    [_mean_command(run, name, t - own, lags, self.step) for run, t, own in each]
                )

            self._delayed[key] = Command(*map(taps, COMMANDS))
        return self._delayed[key]

    def at_rows(self, positions: Float[Array, "steps n"]) -> list[np.ndarray]:
        """For each run, the `positions` at all its rows."""
        parts = np.split(positions, np.cumsum([len(time) for time in self.times])[:-1])
        return [
            interpolated(run.time, time, part)
            for run, time, part in zip(self.runs, self.times, parts, strict=True)
        ]


def with_past(run: Recording) -> Recording:
    """With what starts an integrator at any row: ∫ (ref − q) dt and the command's travel."""
    ref, q = (np.nan_to_num(held(run.channels[name])) for name in ("ref", "q"))
    areas = np.diff(run.time)[:, None] * (ref[:-1] - (q[1:] + q[:-1]) / 2)
    past = np.vstack([0 * q[0], np.cumsum(areas, axis=0)]), ref - ref[0]
    return replace(run, channels={**run.channels, **dict(zip(_PAST, past, strict=True))})


def commands_of(run: Recording) -> Command:
    """At each row, (rows, n). A speed or a torque that is not logged is zero."""
    absent = np.zeros(run.q.shape)
    return Command(*(np.nan_to_num(held(run.channels.get(name, absent))) for name in COMMANDS))


def _mean_command(
    run: Recording, name: str, starts: np.ndarray, lags: np.ndarray, last: float
) -> Float[Array, "steps lags n"]:
    """The mean of a held command from each of `starts` to the next, and then for `last` s.

    Before the first row the first command holds.
    """
    command = np.nan_to_num(held(run.channels.get(name, np.zeros(run.q.shape))))
    edges = np.append(starts, starts[-1] + last)[:, None] - lags
    row = np.maximum(np.searchsorted(run.time, edges, "right") - 1, 0)
    change = command - command[0]  # Keeps the integral small, and so its differences exact.
    integral = np.cumsum(np.diff(run.time)[:, None] * change[:-1], axis=0)
    integral = np.vstack([0 * change[0], integral])[row]
    integral += (edges - run.time[row])[..., None] * change[row]
    return command[0] + np.diff(integral, axis=0) / np.diff(edges, axis=0)[..., None]


def first_state(run: Recording, moving: bool) -> Float[Array, "2 n"]:
    """The first position, and the first speed if the run may start `moving`."""
    q = np.nan_to_num(held(run.q)[:3])
    speed = (q[-1] - q[0]) / np.ptp(run.time[:3]) if moving and len(q) > 1 else 0 * q[0]
    return np.stack([q[0], speed])


def conditions_of(run: Recording, model: ServoModel) -> Conditions:
    """At each row, (rows, n). What is not logged is as usual."""

    def share(name: str, usual: np.ndarray | float) -> JointRows:
        logged = held(run.channels.get(name, np.full(run.q.shape, np.nan))) / usual
        return np.where(np.isfinite(logged), logged, 1.0)

    voltage = share("voltage", model.voltage)
    if len(run) > 1 and np.ptp(voltage):
        voltage = uniform_filter1d(voltage, 1 + int(_VOLTAGE_SECONDS * run.rate), axis=0)
    return Conditions(share("gain", model.gain), voltage, share("enabled", 1.0))


def moves(runs: Sequence[Recording]) -> np.ndarray:
    """(n,) whether each joint's command moves within some run."""
    return np.any([np.ptp(held(run.channels["ref"]), axis=0) > STILL for run in runs], axis=0)


def usable_only(run: Recording, values: JointRows) -> JointRows:
    """With NaN in the rows of `run` that are excluded or held out."""
    return np.where(run.usable[:, None], values, np.nan)


def lags(runs: Sequence[Recording]) -> JointRows:
    """The command less the position, in all rows; NaN where it is unknown or left out."""
    return np.concatenate([usable_only(run, run.channels["ref"] - run.q) for run in runs])


def mean_lag(runs: Sequence[Recording]) -> JointVector:
    """The mean size of `lags`; zero for a joint that has none."""
    sizes = np.abs(lags(runs))
    return np.nansum(sizes, axis=0) / np.maximum(np.isfinite(sizes).sum(axis=0), 1)


def poses(runs: Sequence[Recording]) -> JointRows:
    """The positions in the usable rows of all runs."""
    return np.concatenate([held(run.q)[run.usable] for run in runs])


def held(values: JointRows) -> JointRows:
    """With the last known value in each empty cell, and the first known one before that."""
    known = ~np.isnan(values)
    rows = np.where(known, np.arange(len(values))[:, None], known.argmax(axis=0))
    return np.take_along_axis(values, np.maximum.accumulate(rows, axis=0), axis=0)


def interpolated(at: np.ndarray, time: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each column of `values` at the times `at`, linearly."""
    return np.column_stack([np.interp(at, time, column) for column in values.T])


def _grid(time: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The steps' times, the rows at which one begins, and which step that is."""
    period = np.median(np.diff(time)) if len(time) > 1 else step
    nodes = np.unique([*range(0, len(time), max(1, int(step / period + 0.1))), len(time) - 1])
    # A clock that runs a tenth slow should not cost a further step in every row.
    counts = np.maximum(np.ceil(np.diff(time[nodes]) / (1.2 * step)), 1).astype(int)
    at = np.concatenate([[0], np.cumsum(counts)])
    return np.interp(np.arange(at[-1] + 1), at, time[nodes]), nodes, at


def _rows(run: Recording, model: ServoModel, time: np.ndarray, step: float, moving: bool) -> Row:
    row = np.searchsorted(run.time, time + 1e-9, "right") - 1
    start = np.zeros((len(time), 4, len(model.joints)))
    start[0, :2] = first_state(run, moving)
    start[0, 2:] = [run.channels.get(name, 0 * start[0])[0] for name in _PAST]
    # What the model has never seen vary is left out, and so costs nothing.
    used = (~np.isnan(model.gain).all(), ~np.isnan(model.voltage).all(), True)
    logged = zip(conditions_of(run, model), used, strict=True)
    conditions = Conditions(*(values[row] if use else None for values, use in logged))
    payload = payload_of(run, model)
    payload = None if payload is None else np.tile(payload, (len(time), 1))
    return Row(np.diff(time, append=time[-1] + step), time == time[0], start, conditions, payload)


def _joined(parts: Sequence[Any]) -> Any:
    if isinstance(parts[0], Conditions):
        return Conditions(*map(_joined, zip(*parts, strict=True)))
    return None if parts[0] is None else np.concatenate(parts)
