"""The training data, its folds, and the score by which every choice is made."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from torquefit.estimation.folds import FOLDS, Split, split
from torquefit.statespace.models.series import Series, Windows
from torquefit.statespace.models.system import Channels, Member

SHORT_LOG = 4000
FEW_PACES = 150
LONGEST_RUN, MOST_WINDOWS = 25_000, 64
ROWS_PER_PACE, MOST_MERGED, MERGED_VARIANCE = 40, 12, 0.02
"""Merging leaves so many rows in each pace, joins so many at most, and costs no input more than
this share of its variance."""
MOST_MISSING = 0.1
FAILED = 1e3
"""The score of a model that diverges."""


@dataclass(frozen=True, eq=False)
class Task:
    """`series` is the training logs; `outputs` undoes their z-scores.

    With `window`, models are scored on runs of so many rows after a warm-up, not on whole records.
    """

    series: Series
    outputs: Channels
    given_warmup: int | None = None
    window: int | None = None

    @property
    def short(self) -> bool:
        return len(self.series) <= SHORT_LOG

    @cached_property
    def scarce(self) -> bool:
        """Whether the logs show little: they are short, or long only by oversampling or repeats.

        Choices then rest on several folds, and the final models see all rows.
        """
        rows = len(self.series) if self.split.whole_logs else self.split.places
        return self.short or bool(rows < FEW_PACES * self.pace)

    @cached_property
    def limits(self) -> np.ndarray:
        return self.outputs.scaled(self.outputs.limits)

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr(self.given_warmup).encode())
        for array in (self.series.inputs, self.series.outputs, self.series.steps, self.limits):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()

    @cached_property
    def pace(self) -> float:
        """The outputs' time scale in rows: 1/ω for a sine, and blind to white noise.

        The squared change over 2k rows, less that over k rows, is 3k² times the squared slope.
        """
        outputs, stride = self.series.bridged[:200_000], 1

        def change(rows: int) -> float:
            return float(np.mean((outputs[rows:] - outputs[:-rows]) ** 2))

        while 16 * stride < len(outputs) and change(2 * stride) - change(stride) < 0.05:
            stride *= 2
        gain = max(change(2 * stride) - change(stride), 0.05)
        return max(stride * float(np.sqrt(3 / gain)), 1.0)

    @cached_property
    def oversampling(self) -> int:
        """How many rows may be merged into one for a rough fit, as nothing changes much in them."""
        # Of an output that is logged less often, the rows that are kept might hold no sample.
        if np.isnan(self.series.outputs).mean(axis=0).max() >= MOST_MISSING:
            return 1
        inputs = self.series.inputs[:200_000]
        stride = min(int(self.pace / ROWS_PER_PACE), MOST_MERGED)
        while stride > 1:
            blocks = inputs[: len(inputs) // stride * stride].reshape(-1, stride, inputs.shape[1])
            if blocks.var(axis=1).mean(axis=0).max() < MERGED_VARIANCE:
                return stride
            stride //= 2
        return 1

    @cached_property
    def warmup(self) -> int:
        if self.given_warmup is not None:
            return self.given_warmup
        return int(np.clip(np.median(self.series.records.lengths) // 20, 4, 50))

    @cached_property
    def runs(self) -> Windows:
        """The records, with very long ones cut up."""
        return self.series.records.split(LONGEST_RUN)

    @cached_property
    def split(self) -> Split:
        """The folds. A model that has seen one repeat can recite the next, so they share a fold."""
        series = self.series
        logs = [np.hstack([series.inputs[r], series.bridged[r]]) for r in series.records.slices()]
        return split(
            [np.arange(len(log)) for log in logs],
            logs,
            [np.ones(len(log), bool) for log in logs],
            fewest_logs=FOLDS,
            shortest_period=FOLDS * max(3 * self.warmup, self.pace),
            stretch=max(len(series) // (FOLDS * (4 if self.short else 2)), 1),
        )

    def held_out(self, fold: int) -> Windows:
        """The blocks of a fold. The first folds lie apart, and away from the logs' start."""
        folds = np.concatenate(self.split.folds)
        firsts = np.union1d(np.flatnonzero(np.diff(folds)) + 1, self.series.records.firsts)
        blocks = Windows(firsts, np.diff(firsts, append=len(folds)))
        return blocks[(folds[firsts] + 2 * fold + 2) % FOLDS == 0]

    def training(self, fold: int | None) -> Series:
        """The series without the outputs that `fold` holds out; None holds out nothing."""
        if fold is None:
            return self.series
        hidden = np.zeros(len(self.series), bool)
        hidden[self.held_out(fold).rows] = True
        return self.series.hiding(hidden)

    def spans(self, fold: int | None, rows: int) -> Windows:
        """Long stretches to train on, of about `rows` rows in all."""
        spans = self.runs
        if len(self.series) > 1.2 * rows:
            spans = spans.split(min(max(rows // 4, int(60 * self.pace)), rows))
        known = ~np.isnan(self.training(fold).outputs).all(axis=1)
        shares = np.array([known[part].mean() for part in spans.slices()])
        spans = spans[shares >= 0.6 * shares.max()]
        return spans.spread(max(1, round(1.1 * rows / spans.lengths.mean())))

    def errors(self, member: Member, windows: Windows, counted: np.ndarray) -> np.ndarray:
        """Free-run ŷ − y in the rows of `windows` that are `counted` and past the warm-up."""
        rows = windows.rows
        late = rows - np.repeat(windows.firsts, windows.lengths) >= np.repeat(
            np.minimum(self.warmup, windows.lengths // 2), windows.lengths
        )
        with np.errstate(all="ignore"):
            predicted = member.run(self.series, windows, self.warmup).clip(*self.limits)
        predicted = np.clip(np.nan_to_num(predicted, nan=FAILED), -FAILED, FAILED)
        return (predicted - self.series.outputs[rows])[late & counted[rows]]

    def free_run(self, member: Member, fold: int | None, trained: bool = False) -> np.ndarray:
        """The errors of free runs through whole records, in the rows that `fold` holds out.

        With `trained`, in all other rows instead. Without a fold, in all rows.
        """
        counted = np.full(len(self.series), trained or fold is None)
        if fold is not None:
            counted[self.held_out(fold).rows] = not trained
        runs = self.runs[np.array([counted[part].any() for part in self.runs.slices()])]
        runs = runs.spread(max(1, int(4 * LONGEST_RUN // runs.lengths.mean())))
        return self.errors(member, runs, counted)

    def residuals(self, member: Member, fold: int | None) -> tuple[np.ndarray, ...]:
        """`free_run`, and on long logs also the errors of runs through held-out blocks alone.

        The shorter runs still tell models apart when a system drifts or is chaotic.
        """
        if self.window is not None:
            blocks = self.runs if fold is None else self.held_out(fold)
            blocks = blocks.split(self.warmup + self.window).spread(MOST_WINDOWS)
            return (self.errors(member, blocks, np.ones(len(self.series), bool)),)
        whole = self.free_run(member, fold)
        if fold is None or self.short or self.split.whole_logs:
            return (whole,)
        blocks = self.held_out(fold).split(LONGEST_RUN // 4).spread(4)
        return whole, self.errors(member, blocks, np.ones(len(self.series), bool))

    def score(self, member: Member, fold: int | None) -> float:
        return score_of(*self.residuals(member, fold))


def score_of(*residuals: np.ndarray) -> float:
    """The NRMSE of z-scored errors (rows, outputs); of several arrays, the geometric mean."""
    scores = []
    for errors in residuals:
        scored = errors[:, ~np.isnan(errors).all(axis=0)]
        scores.append(np.sqrt(np.nanmean(scored**2, axis=0)).mean() if scored.size else FAILED)
    return float(np.prod(scores) ** (1 / len(scores)))
