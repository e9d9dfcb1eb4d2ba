"""Closed-loop runs of any length, a block of cycles at a time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from torquefit.control.controller import Controller, Reading
from torquefit.control.feedforward import Feedforward, Setpoint
from torquefit.control.margins import Margins
from torquefit.control.monitor import CHECKS, Fault, FaultLog, Monitor
from torquefit.control.outcome import TRACE_POINTS, Ending, Outcome, Tally, Traces
from torquefit.control.rig import Rig, Sample
from torquefit.errors import InputError
from torquefit.logs.motion import Motion
from torquefit.motion.trajectory import Trajectory
from torquefit.numerics import native

MAX_CYCLES = 2 * 10**8
LOST = 1.0
"""The error, in rad or m, from which on a joint counts as diverged."""

_BLOCK = 2048


@dataclass(frozen=True)
class Design:
    """A whole controller. `margins` is None without feedback."""

    feedforward: Feedforward
    controller: Controller
    monitor: Monitor
    margins: Margins | None


class Block(NamedTuple):
    """Consecutive position cycles, from number `first` on."""

    first: int
    time: np.ndarray
    reference: Motion
    setpoint: Setpoint


Sink = Callable[[Block, Sample], None]


class Simulator:
    """One robot on one trajectory. Controllers of one structure share their compiled loop."""

    def __init__(self, rig: Rig, trajectory: Trajectory) -> None:
        self._rig, self._trajectory = rig, trajectory
        self._cycle = rig.setup.control.position_cycle
        self.cycles = math.floor(trajectory.duration / self._cycle + 1e-6) + 1
        if self.cycles > MAX_CYCLES:
            raise InputError(
                f"The trajectory lasts {trajectory.duration:g} s, more than the limit of "
                f"{MAX_CYCLES * self._cycle:g} s at this cycle. Check that its time is in seconds."
            )
        self._stride = math.ceil(self.cycles / TRACE_POINTS)
        self._compiled: list[tuple[Any, Any]] = []

    def foresee(self, design: Design) -> tuple[Fault, ...]:
        """The faults that the monitor would find if the robot followed perfectly."""
        watch, log = self._watcher(design.monitor), self._fault_log()
        state = design.monitor.start()
        for _, time, reference, setpoint in self._blocks(design.feedforward):
            ideal = Reading(reference.q, setpoint.position + design.monitor.offset, reference.qd)
            state, words = watch(None, state, (setpoint, ideal, setpoint.tau))
            log.add(time, words)
        return log.faults()

    def run(
        self, design: Design, seed: int = 0, sink: Sink | None = None, foresee: bool = True
    ) -> Outcome:
        """Simulate until the trajectory ends, a joint diverges or the monitor stops the run."""
        foreseen = self.foresee(design) if foresee else ()
        rng, gains = np.random.default_rng(seed), design.controller.cascade.gains
        (start, loop), watch = self._loop(design.controller), self._watcher(design.monitor)
        tally, log, ending = Tally(self._stride), self._fault_log(), None
        state, watched, noise = None, design.monitor.start(), None
        for block in self._blocks(design.feedforward):
            first, time, reference, setpoint = block
            state = state or start(gains, *_rows((setpoint, reference), 0))
            if (sizes := self._rig.sensor("noise")).any():
                noise = rng.standard_normal(
                    (len(time), self._rig.setup.control.steps, *sizes.shape)
                )
            state, sample = loop(gains, state, (time, reference.q, setpoint, noise))
            watched, words = watch(None, watched, (setpoint, sample.reading, sample.wanted))
            rows, ending = self._ending(design, block, sample, words, tally)
            if ending:
                time, reference, setpoint, sample = _rows((*block[1:], sample), slice(rows))
            log.add(block.time[: rows + bool(ending)], words[: rows + bool(ending)])
            error, feedback = reference.q - sample.q, sample.wanted - setpoint.tau
            tally.add(Traces(time, error, sample.tool_error, sample.tau, feedback), sample.limited)
            if sink:
                sink(Block(first, time, reference, setpoint), sample)
            if ending:
                break
        joint, tool, effort = map(tally.errors, ("error", "tool_error", "feedback"))
        limited = tally.errors("limited").mean
        return Outcome(joint, tool, effort, limited, foreseen, log.faults(), ending, tally.traces())

    def _blocks(self, feedforward: Feedforward) -> Iterator[Block]:
        plan = self._once(
            feedforward, lambda: native.scan_rows(lambda _, x, row: feedforward.step(x, row))
        )
        state, size = feedforward.start(), self._stride * math.ceil(_BLOCK / self._stride)
        for first in range(0, self.cycles, size):
            time = self._trajectory.time[0] + self._cycle * np.arange(
                first, min(first + size, self.cycles)
            )
            reference = self._trajectory.at(time)
            state, setpoint = plan(None, state, reference)
            yield Block(first, time, reference, setpoint)

    def _loop(self, controller: Controller) -> tuple[Any, Any]:
        """The start and the cycle, with the gains left as arguments."""
        rig, where = self._rig, lambda each: each.cascade.gains
        tuned = lambda gains: eqx.tree_at(where, controller, gains)  # noqa: E731
        return self._once(
            tuned(0.0),
            lambda: (
                native.function(lambda gains, *first: rig.start(tuned(gains), *first)),
                native.scan_rows(lambda gains, state, row: rig.cycle(tuned(gains), state, row)),
            ),
        )

    def _watcher(self, monitor: Monitor) -> Any:
        return self._once(
            monitor, lambda: native.scan_rows(lambda _, x, row: monitor.step(x, *row))
        )

    def _once(self, key: Any, make: Callable[[], Any]) -> Any:
        for known, made in self._compiled:
            if _same(known, key):
                return made
        self._compiled.append((key, make()))
        return self._compiled[-1][1]

    def _fault_log(self) -> FaultLog:
        return FaultLog(self._trajectory.joints, self._cycle)

    def _ending(
        self, design: Design, block: Block, sample: Sample, words: np.ndarray, tally: Tally
    ) -> tuple[int, Ending | None]:
        """The number of the block's rows that count, and why the run ends there, if it does."""
        lost = ~(np.abs(block.reference.q - sample.q) < LOST) | ~np.isfinite(sample.tau)
        over = lost | (words != 0) if self._rig.setup.monitor.stop else lost
        if not over.any():
            return len(block.time), None
        row, joint = np.argwhere(over)[0]
        time, name = float(block.time[row]), self._trajectory.joints[joint]
        if not lost[row, joint]:
            found = (
                text for bit, text in enumerate(CHECKS.values()) if words[row, joint] >> bit & 1
            )
            return row, Ending(False, time, name, next(found))
        limited = sample.limited[: row + 1, joint].sum()
        limited += tally.rows and tally.rows * tally.errors("limited").mean[joint]
        finite = np.isfinite(block.setpoint.tau[: row + 1]).all()
        return row, Ending(True, time, name, self._cause(design, finite, limited * self._cycle))

    def _cause(self, design: Design, finite: bool, seconds_limited: float) -> str:
        if not finite:
            return "the feed-forward torque is not finite; check the model and the trajectory"
        if design.margins and not design.margins.stable:
            return (
                "the feedback is unstable; lower the gains or the delay, or leave the gains out "
                "of [control] to have them chosen"
            )
        if seconds_limited > 0.02:
            return (
                f"its torque or torque rate was at the limit for {seconds_limited:.3g} s; slow "
                "the motion, or correct the limits under [joints.NAME]"
            )
        if self._rig.plant.integrator == "rk4":
            return "the step is too long for RK4 on this friction; use the implicit integrator"
        if design.margins is None:
            return "there is no feedback, so every error of the feed-forward adds up"
        return (
            "the feedback is too weak for the load or for a jump of the reference; raise the "
            "gains, add integral_time or use a better feed-forward"
        )


def _rows(tree: Any, index: Any) -> Any:
    return jax.tree.map(lambda values: values[index], tree)


def _same(left: Any, right: Any) -> bool:
    """Whether two pytrees would compile to the same code."""
    (these, shape), (those, other) = jax.tree.flatten(left), jax.tree.flatten(right)
    pairs = zip(these, those, strict=True)
    return shape == other and all(a is b or np.array_equal(a, b) for a, b in pairs)
