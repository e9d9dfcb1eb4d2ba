"""A trajectory cut into position cycles, a block at a time, so that memory stays flat."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from torquefit.codegen import native
from torquefit.control.controller import Reading
from torquefit.control.feedforward import Feedforward, Setpoint
from torquefit.control.monitor import Fault, FaultLog, Monitor
from torquefit.errors import InputError
from torquefit.logs.motion import Motion
from torquefit.motion.trajectory import Trajectory
from torquefit.simulation.outcome import TRACE_POINTS

MAX_CYCLES = 2 * 10**8  # Two days at the default cycle: beyond that, the time is not in seconds.
_BLOCK = 2048  # Cycles in one compiled call: enough to hide its overhead, and small in memory.


class Block(NamedTuple):
    """Consecutive position cycles, from number `first` on."""

    first: int
    time: np.ndarray
    reference: Motion
    setpoint: Setpoint


class Schedule:
    """Each block is a multiple of `stride` cycles long, which one plotted point covers."""

    def __init__(self, trajectory: Trajectory, cycle: float) -> None:
        self.trajectory, self.cycle = trajectory, cycle
        self.cycles = math.floor(trajectory.duration / cycle + 1e-6) + 1
        if self.cycles > MAX_CYCLES:
            raise InputError(
                f"The trajectory lasts {trajectory.duration:g} s, more than the limit of "
                f"{MAX_CYCLES * cycle:g} s at this cycle. Check that its time is in seconds."
            )
        self.stride = math.ceil(self.cycles / TRACE_POINTS)
        self._compiled: list[tuple[Any, Any]] = []

    def blocks(self, feedforward: Feedforward) -> Iterator[Block]:
        """The reference with its setpoints."""
        plan = self.scan(feedforward, lambda _, state, row: feedforward.step(state, row))
        state, size = feedforward.start(), self.stride * math.ceil(_BLOCK / self.stride)
        for first in range(0, self.cycles, size):
            numbers = np.arange(first, min(first + size, self.cycles))
            time = self.trajectory.time[0] + self.cycle * numbers
            reference = self.trajectory.at(time)
            state, setpoint = plan(None, state, reference)
            yield Block(first, time, reference, setpoint)

    def foresee(
        self,
        feedforward: Feedforward,
        monitor: Monitor,
        seen: Callable[[Block], None] | None = None,
    ) -> tuple[Fault, ...]:
        """The faults that the monitor would find if the robot followed perfectly."""
        watch, log = self.watcher(monitor), FaultLog(self.trajectory.joints, self.cycle)
        state = monitor.start()
        for block in self.blocks(feedforward):
            _, time, reference, setpoint = block
            ideal = Reading(reference.q, setpoint.position + monitor.offset, reference.qd)
            state, words = watch(None, state, (setpoint, ideal, setpoint.tau))
            log.add(time, words)
            if seen:
                seen(block)
        return log.faults()

    def watcher(self, monitor: Monitor) -> Any:
        """`Monitor.step` over rows."""
        return self.scan(monitor, lambda _, state, row: monitor.step(state, *row))

    def scan(self, key: Any, body: native.Step) -> native.Step:
        """`native.scan_rows(body)`, made once for all pytrees that equal `key`."""
        for known, made in self._compiled:
            if same(known, key):
                return made
        self._compiled.append((key, native.scan_rows(body)))
        return self._compiled[-1][1]


def same(left: Any, right: Any) -> bool:
    """Whether two pytrees have one structure and equal leaves."""
    shape: Any = jax.tree.structure(left)
    pairs = zip(jax.tree.leaves(left), jax.tree.leaves(right), strict=True)
    return shape == jax.tree.structure(right) and all(
        a is b or np.array_equal(a, b) for a, b in pairs
    )
