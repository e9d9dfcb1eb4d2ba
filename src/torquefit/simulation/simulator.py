"""Closed-loop runs of any length, a block of cycles at a time, so that memory stays flat."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from torquefit.codegen import native
from torquefit.control.cascade import Gains
from torquefit.control.controller import Controller, Reading
from torquefit.control.design import Design
from torquefit.control.feedforward import Feedforward, Setpoint
from torquefit.control.monitor import CHECKS, Fault, FaultLog, Monitor
from torquefit.errors import InputError
from torquefit.logs.motion import Motion
from torquefit.motion.trajectory import Trajectory
from torquefit.simulation.loop import ClosedLoop
from torquefit.simulation.outcome import (
    HOLD,
    SETTLED,
    TRACE_POINTS,
    Ending,
    Performance,
    Tally,
    Traces,
)

MAX_CYCLES = 2 * 10**8  # Two days at the default cycle: beyond that, the time is not in seconds.
_BLOCK = 2048  # Cycles in one compiled call: enough to hide its overhead, and small in memory.

LOST = 1.0
"""The error, in rad or m, from which on a joint counts as diverged."""

_SATURATED = 0.02  # After this many seconds at a limit, that limit is taken for the cause.


class CycleBlock(NamedTuple):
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

    def blocks(self, feedforward: Feedforward) -> Iterator[CycleBlock]:
        """The reference with its setpoints."""
        plan = self.scan(feedforward, lambda _, state, row: feedforward.step(state, row))
        state, size = feedforward.start(), self.stride * math.ceil(_BLOCK / self.stride)
        for first in range(0, self.cycles, size):
            numbers = np.arange(first, min(first + size, self.cycles))
            time = self.trajectory.time[0] + self.cycle * numbers
            reference = self.trajectory.at(time)
            state, setpoint = plan(None, state, reference)
            yield CycleBlock(first, time, reference, setpoint)

    def foresee(
        self,
        feedforward: Feedforward,
        monitor: Monitor,
        seen: Callable[[CycleBlock], None] | None = None,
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


class CycleSample(NamedTuple):
    """The start of each position cycle of a block.

    Attributes:
        q: The true position of the links.
        tau: The mean torque of the cycles before and after, so that it has no delay.
        wanted: The controller's torque before its limits.
        limited: Whether a limit cut that torque.
        tool_error: The distance of the tool from where the reference puts it, in m.
    """

    q: np.ndarray
    reading: Reading
    tau: np.ndarray
    wanted: np.ndarray
    limited: np.ndarray
    tool_error: np.ndarray


Sink = Callable[[CycleBlock, CycleSample], None]


class Simulator:
    """One robot on one trajectory. Controllers of one structure share their compiled loop.

    So do the `others`, which are variants of the loop: what differs among them is an argument of
    the compiled code, and all else a constant.
    """

    def __init__(
        self, loop: ClosedLoop, trajectory: Trajectory, others: Sequence[ClosedLoop] = ()
    ) -> None:
        self.loop, self.schedule = loop, Schedule(trajectory, loop.setup.control.position_cycle)
        self._varies = jax.tree.map(
            lambda first, *rest: any(not np.array_equal(first, x) for x in rest), loop, *others
        )

    def run(
        self,
        design: Design,
        seed: int = 0,
        sinks: Sequence[Sink] = (),
        variant: ClosedLoop | None = None,
        settle: bool = False,
    ) -> Performance:
        """Simulate until the trajectory ends, a joint diverges or the monitor stops the run.

        With `settle`, a trajectory that ends at rest is held on, for the time to settle alone.
        """
        loop, schedule, controller = self.loop, self.schedule, design.controller
        rng = np.random.default_rng(seed)
        shared = (eqx.filter(variant or loop, self._varies), controller.cascade.gains)
        tuned = lambda gains: eqx.tree_at(lambda each: each.cascade.gains, controller, gains)  # noqa: E731
        structure = tuned(Gains(0, 0, 0))

        def first_state(shared: Any, _: None, row: Any) -> Any:
            return None, eqx.combine(shared[0], loop).start(tuned(shared[1]), *row)

        def advance(shared: Any, state: Any, row: Any) -> Any:
            return _sample(eqx.combine(shared[0], loop), tuned(shared[1]), state, row)

        start = schedule.scan((0, structure), first_state)
        cycles = schedule.scan((1, structure), advance)
        watch, watched = schedule.watcher(design.monitor), design.monitor.start()
        tally, log = Tally(schedule.stride), FaultLog(schedule.trajectory.joints, schedule.cycle)
        state, noise, ending, resting = None, None, None, []
        stop = _last_stop(schedule.trajectory) if settle else np.inf
        for block in schedule.blocks(design.feedforward):
            first, time, reference, setpoint = block
            if state is None:
                state = _rows(start(shared, None, _rows((setpoint, reference), slice(1)))[1], 0)
            if (sizes := loop.sensor("noise")).any():
                noise = rng.standard_normal((len(time), loop.setup.control.steps, *sizes.shape))
            state, sample = cycles(shared, state, (time, reference.q, setpoint, noise))
            watched, words = watch(None, watched, (setpoint, sample.reading, sample.wanted))
            rows, ending = self._ending(design, block, sample, words, tally)
            log.add(time[: rows + 1], words[: rows + 1])
            if ending:
                time, reference, setpoint, sample = _rows((*block[1:], sample), slice(rows))
            error, feedback = reference.q - sample.q, sample.wanted - setpoint.tau
            tally.add(Traces(time, error, sample.tool_error, sample.tau, feedback), sample.limited)
            for sink in sinks:
                sink(CycleBlock(first, time, reference, setpoint), sample)
            if ending:
                break
            resting.append(sample.q[(time >= stop) & (time < stop + HOLD)])
        joint, tool, effort = map(tally.errors, ("error", "tool_error", "feedback"))
        limited = tally.errors("limited").mean
        outcome = Performance(joint, tool, effort, limited, log.faults(), ending, tally.traces())
        if ending or np.isinf(stop):
            return outcome
        if len(later := np.arange(time[-1] + schedule.cycle, stop + HOLD, schedule.cycle)):
            held = _rows((reference.q, setpoint), np.full(len(later), -1))
            if noise is not None:
                noise = rng.standard_normal((len(later), *noise.shape[1:]))
            resting.append(cycles(shared, state, (later, *held, noise))[1].q)
        return replace(outcome, settling=self._settling(np.concatenate(resting)))

    def _settling(self, q: np.ndarray) -> float:
        """The seconds until `q` stays within `SETTLED` of where it ends, or infinity."""
        end, last = q[-len(q) // 4 :].mean(axis=0), 3 * len(q) // 4
        away = np.abs(q - end).max(axis=1)
        if self.loop.tree is not None:
            distance = lambda end, _, q: (None, self.loop.tool_error(q, end))  # noqa: E731
            away = self.schedule.scan("settling", distance)(end, None, q)[1]
        rows = np.flatnonzero(~(away <= SETTLED)).max(initial=-1) + 1
        return float(rows * self.schedule.cycle) if rows < last else np.inf

    def _ending(
        self,
        design: Design,
        block: CycleBlock,
        sample: CycleSample,
        words: np.ndarray,
        tally: Tally,
    ) -> tuple[int, Ending | None]:
        """The number of the block's rows that count, and why the run ends there, if it does."""
        lost = ~(np.abs(block.reference.q - sample.q) < LOST) | ~np.isfinite(sample.tau)
        over = lost | (words != 0) if self.loop.setup.monitor.stop else lost
        if not over.any():
            return len(block.time), None
        row, joint = np.argwhere(over)[0]
        time, name = float(block.time[row]), self.schedule.trajectory.joints[joint]
        if not lost[row, joint]:
            tripped = (x for bit, x in enumerate(CHECKS.values()) if words[row, joint] >> bit & 1)
            return row, Ending(False, time, name, next(tripped))
        limited = sample.limited[: row + 1, joint].sum()
        limited += tally.rows and tally.rows * tally.errors("limited").mean[joint]
        finite = np.isfinite(block.setpoint.tau[: row + 1]).all()
        cause = self._cause(design, finite, limited * self.schedule.cycle)
        return row, Ending(True, time, name, cause)

    def _cause(self, design: Design, finite: bool, seconds_limited: float) -> str:
        if not finite:
            return "the feed-forward torque is not finite; check the model and the trajectory"
        if design.margins and not design.margins.stable:
            return (
                "the feedback is unstable; lower the gains or the delay, or leave the gains out "
                "of [control] to have them chosen"
            )
        if seconds_limited > _SATURATED:
            return (
                f"its torque or torque rate was at the limit for {seconds_limited:.3g} s; slow "
                "the motion, or correct the limits under [joints.NAME]"
            )
        if self.loop.plant.integrator == "rk4":
            return "the step is too long for RK4 on this friction; use the implicit integrator"
        if design.controller.elastic:
            return "exact linearisation needs a shorter cycle, or a better model of the gearboxes"
        if design.margins is None:
            return "there is no feedback, so every error of the feed-forward adds up"
        return (
            "the feedback is too weak for the load or for a jump of the reference; raise the "
            "gains, add integral_time or use a better feed-forward"
        )


def _last_stop(trajectory: Trajectory) -> float:
    """When the trajectory comes to rest for good; infinite if it ends in motion."""
    speed = np.abs(trajectory.motion.qd).max(axis=1)
    after = np.flatnonzero(speed > 1e-6 * speed.max()).max(initial=-1) + 1
    return float(trajectory.time[after]) if after < len(speed) else np.inf


def _sample(
    loop: ClosedLoop, controller: Controller, state: Any, row: Any
) -> tuple[Any, CycleSample]:
    (after, inner), cycle = loop.cycle(controller, state, row)
    before, after = state[0], after._replace(tau=cycle.tau.mean(axis=0))
    q, limited = before.plant.q, (cycle.command != cycle.wanted).any(axis=0)
    tau, error = (before.tau + after.tau) / 2, loop.tool_error(q, row[1])
    return (after, inner), CycleSample(q, before.reading, tau, cycle.wanted[0], limited, error)


def _rows(tree: Any, index: Any) -> Any:
    return jax.tree.map(lambda values: values[index], tree)
