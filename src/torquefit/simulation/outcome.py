"""What a simulated run comes to, gathered in memory that does not grow with its length."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from torquefit.control.monitor import Fault

TRACE_POINTS = 2000
SETTLED, HOLD = 1e-4, 2.0
"""The tool has settled within this many m (a joint, rad). That is watched for so many s."""


class Traces(NamedTuple):
    """For plots: each point is the largest value of its stretch, with its sign."""

    time: np.ndarray
    error: np.ndarray
    tool_error: np.ndarray
    tau: np.ndarray
    feedback: np.ndarray


@dataclass(frozen=True)
class Errors:
    """The RMS, mean size and largest size of a signal over all position cycles."""

    rms: np.ndarray
    mean: np.ndarray
    max: np.ndarray


@dataclass(frozen=True)
class Ending:
    """Why a run ended at `time`, before its trajectory did."""

    diverged: bool
    time: float
    joint: str
    cause: str

    def __str__(self) -> str:
        if self.diverged:
            return f"{self.joint} diverged at {self.time:.4g} s. Likely cause: {self.cause}."
        return f"The monitor stopped the run at {self.time:.4g} s: {self.cause} on {self.joint}."


@dataclass(frozen=True)
class Performance:
    """One controller on one trajectory. SI units.

    Attributes:
        joint: Of the reference minus the true position of the links, (n,).
        tool: Of the tool's distance from its reference; NaN without a geometry.
        feedback: Of the torque that is not feed-forward, (n,).
        limited: (n,) the share of the cycles in which a limit cut the torque.
        faults: The monitor's, during the run.
        foreseen: Those on the trajectory alone, before the run.
        settling: The seconds from the reference's last stop until the robot has `SETTLED`. It is
            infinite if that takes most of `HOLD`, and NaN if it was not measured.
    """

    joint: Errors
    tool: Errors
    feedback: Errors
    limited: np.ndarray
    faults: tuple[Fault, ...]
    ending: Ending | None
    traces: Traces
    foreseen: tuple[Fault, ...] = ()
    settling: float = np.nan

    @property
    def error(self) -> float:
        """The tool's RMS error in mm; without a tool that moves, the joints' mean one in mrad."""
        return 1e3 * float(self.tool.rms if self.tool.rms > 0 else self.joint.rms.mean())


class Tally:
    """Sums and thinned traces of consecutive blocks, each a multiple of `stride` rows long."""

    def __init__(self, stride: int) -> None:
        self._stride, self.rows = stride, 0
        self._sums: dict[str, np.ndarray] = {}
        self._traces: list[Traces] = []

    def add(self, block: Traces, limited: np.ndarray) -> None:
        """Take every cycle of a block."""
        self.rows += len(block.time)
        for name, values in (*zip(block._fields[1:], block[1:], strict=True), ("limited", limited)):
            sizes = np.abs(values.T, order="C", dtype=float)
            new = np.array([(sizes**2).sum(-1), sizes.sum(-1), sizes.max(-1, initial=0.0)])
            old = self._sums.get(name, 0 * new)
            self._sums[name] = np.array([*(old[:2] + new[:2]), np.maximum(old[2], new[2])])
        self._traces.append(Traces(block.time[:: self._stride], *map(self._peaks, block[1:])))

    def errors(self, name: str) -> Errors:
        """Of one of the traces' signals, or of "limited"."""
        squares, sizes, largest = self._sums[name]
        rows = self.rows or np.nan
        return Errors(np.sqrt(squares / rows), sizes / rows, largest)

    def traces(self) -> Traces:
        """All blocks joined."""
        return Traces(*map(np.concatenate, zip(*self._traces, strict=True)))

    def _peaks(self, values: np.ndarray) -> np.ndarray:
        starts = np.arange(0, len(values), self._stride)
        high, low = np.maximum.reduceat(values, starts), np.minimum.reduceat(values, starts)
        return np.where(high > -low, high, low)
