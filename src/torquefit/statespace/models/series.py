"""Z-scored records laid end to end, and stretches of them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from torquefit.logs.conditioning import filled
from torquefit.numerics.arrays import Array, Float, Int, RowMask, RowValues
from torquefit.statespace.models.core import between


@dataclass(frozen=True)
class Series:
    """Rows of one or more records. A missing output is NaN."""

    inputs: Float[Array, "rows inputs"]
    outputs: Float[Array, "rows outputs"]
    steps: RowValues
    """Seconds to the next row; 0 in the last row of a record."""

    def __len__(self) -> int:
        return len(self.steps)

    @cached_property
    def records(self) -> "Windows":
        ends = np.flatnonzero(self.steps == 0) + 1
        firsts = np.concatenate([[0], ends[:-1]])
        return Windows(firsts, ends - firsts)

    @cached_property
    def step(self) -> float:
        """The usual time between rows, in seconds."""
        return float(np.median(self.steps[self.steps > 0]))

    def hiding(self, rows: RowMask) -> "Series":
        """The same series with no outputs in the rows where the mask `rows` is true."""
        return replace(self, outputs=np.where(rows[:, None], np.nan, self.outputs))

    def only(self, windows: "Windows") -> "Series":
        """The same series with no outputs outside `windows`."""
        hidden = np.ones(len(self), bool)
        hidden[windows.rows] = False
        return self.hiding(hidden)

    def held_forward(self) -> "Series":
        """The same series with each missing output replaced by the last one before it, or 0."""
        rows = np.where(np.isnan(self.outputs), 0, np.arange(len(self))[:, None])
        latest = np.take_along_axis(self.outputs, np.maximum.accumulate(rows), axis=0)
        return replace(self, outputs=np.nan_to_num(latest))

    def drive(self, rows: Int[Array, " rows"]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """What moves a model on from each of `rows`: the input, the next input and the step."""
        steps = self.steps[rows]
        return self.inputs[rows], self.inputs[rows + (steps > 0)], steps

    @cached_property
    def clock(self) -> RowValues:
        """A time for each row that also increases from one record to the next."""
        return np.concatenate([[0.0], np.cumsum(np.where(self.steps > 0, self.steps, 1.0))[:-1]])

    @cached_property
    def bridged(self) -> Float[Array, "rows outputs"]:
        """The outputs with straight lines across missing cells. For first guesses only."""
        if not np.isnan(self.outputs).any():
            return self.outputs
        parts = [bridge(self.clock[rows], self.outputs[rows]) for rows in self.records.slices()]
        return np.concatenate(parts)

    def sample(self, times: Float[Array, " *times"]) -> Float[Array, "*times channels"]:
        """(u, bridged y) at `times` on `clock`."""
        columns = (*self.inputs.T, *self.bridged.T)
        return np.stack([np.interp(times, self.clock, column) for column in columns], axis=-1)

    def history(self, rows: Int[Array, " rows"], lag: int, spacing: float) -> np.ndarray:
        """(u, y) at `lag` times, `spacing` apart and ending at each of `rows`, flattened.

        Before a record begins, its first row stands in.
        """
        firsts = self.records.firsts[np.searchsorted(self.records.firsts, rows, side="right") - 1]
        times = self.clock[rows, None] - spacing * np.arange(lag)[::-1]
        return self.sample(np.maximum(times, self.clock[firsts, None])).reshape(len(rows), -1)

    def coarsened(self, windows: "Windows", stride: int, hold: str) -> "Series":
        """Every `stride`-th row of `windows`, each window as a record of its own.

        Each input is the mean of those that it stands for, so the impulse stays the same.
        """
        kept = Windows(windows.firsts, -(-windows.lengths // stride))
        firsts, ends = (
            np.repeat(x, kept.lengths) for x in (kept.firsts, kept.firsts + windows.lengths)
        )
        rows = firsts + stride * (kept.rows - firsts)
        lowest = rows - (stride // 2 if hold == "linear" else 0)
        lowest, highest = np.maximum(lowest, firsts), np.minimum(lowest + stride, ends)
        inputs = np.add.reduceat(
            np.pad(self.inputs, ((0, 1), (0, 0))), np.column_stack([lowest, highest]).ravel()
        )[::2]
        following = np.where(rows + stride < ends, rows + stride, rows)
        steps = self.clock[following] - self.clock[rows]
        return Series(inputs / (highest - lowest)[:, None], self.outputs[rows], steps)

    def refined(self, step: float, hold: str) -> tuple["Series", np.ndarray]:
        """Long steps cut into parts of about `step`; and where the original rows went.

        The added rows have no outputs. They keep the integrator near the step it was trained at.
        """
        parts = np.maximum(np.rint(self.steps / step), 1).astype(int)
        places = np.cumsum(parts) - parts
        if parts.max() == 1:
            return self, places
        owners = np.repeat(np.arange(len(self)), parts)
        fractions = (np.arange(len(owners)) - places[owners]) / parts[owners]
        inputs, following, steps = self.drive(owners)
        inputs = between(inputs, following, fractions[:, None], hold)
        finer = Series(inputs, self.outputs[owners], steps / parts[owners])
        return finer.hiding(fractions > 0), places


def bridge(time: RowValues, values: Float[Array, "rows columns"]) -> Float[Array, "rows columns"]:
    """`values` with straight lines across NaN cells; an empty column becomes 0."""
    values = filled(time, values)
    return np.nan_to_num(values) if np.isnan(values).any() else values


@dataclass(frozen=True)
class Windows:
    """Stretches of consecutive rows, each within one record."""

    firsts: Int[Array, " windows"]
    lengths: Int[Array, " windows"]

    def __len__(self) -> int:
        return len(self.firsts)

    def __getitem__(self, chosen: np.ndarray | slice) -> "Windows":
        return Windows(self.firsts[chosen], self.lengths[chosen])

    @property
    def offsets(self) -> Int[Array, " windows"]:
        """Where each window begins within `rows`."""
        return np.cumsum(self.lengths) - self.lengths

    @property
    def rows(self) -> Int[Array, " rows"]:
        """The row numbers of all windows, one window after the other."""
        return np.repeat(self.firsts - self.offsets, self.lengths) + np.arange(self.lengths.sum())

    def slices(self) -> list[slice]:
        return [slice(f, f + n) for f, n in zip(self.firsts, self.lengths, strict=True)]

    def heads(self, length: int) -> "Windows":
        """The first `length` rows of each window."""
        return Windows(self.firsts, np.minimum(self.lengths, length))

    def split(self, length: int) -> "Windows":
        """Each window cut into equal parts of about `length` rows."""
        edges = [
            first + np.linspace(0, rows, max(1, round(rows / max(length, 1))) + 1).astype(int)
            for first, rows in zip(self.firsts, self.lengths, strict=True)
        ]
        return Windows(
            np.concatenate([edge[:-1] for edge in edges]),
            np.concatenate([np.diff(edge) for edge in edges]),
        )

    def spread(self, count: int) -> "Windows":
        """At most `count` of the windows, evenly spread."""
        return self[np.unique(np.linspace(0, len(self) - 1, min(count, len(self))).astype(int))]
