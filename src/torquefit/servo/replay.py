"""Free runs of a servo model from the logged commands, compiled once for any values."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from torquefit.codegen import native
from torquefit.logs.recording import Recording
from torquefit.models.servo import KEYS, Command, Conditions, Earlier, ServoModel
from torquefit.numerics.arrays import Array, Float
from torquefit.servo.space import BY_LOG
from torquefit.servo.steps import TAPS, Row, Steps
from torquefit.simulation import servo
from torquefit.simulation.loop import delayed

_DELAY = KEYS.index("delay")
_BRIEF = 1e-3
"""Of a step: in no shorter part of it could an unlimited ramp catch up."""


class Replay:
    """Simulates the links of `model` with any servos. It reads no position but a run's first."""

    def __init__(self, model: ServoModel) -> None:
        self.model = model
        self._scan = native.scan_runs(self._advance)

    def signals(
        self,
        candidates: Float[Array, "runs keys n"],
        steps: Steps,
        own: Float[Array, "_ 3"] | None = None,
    ) -> tuple[Float[Array, "runs steps n"], Float[Array, "runs steps n"]]:
        """For each candidate's `ServoModel.values`, the encoders at the start of each step, and
        the motors' mean torque in it. `own` has the values `BY_LOG` for each run of `steps`.
        """
        delay = candidates[:, _DELAY] / steps.step
        whole, count = int(delay.min() // 1), len(candidates)
        if count > 1 and delay.max() > whole + TAPS - 1:
            parts = [self.signals(each[None], steps, own) for each in candidates]
            return jax.tree.map(lambda *each: np.concatenate(each), *parts)
        own = np.zeros((len(steps.runs), len(BY_LOG))) if own is None else own
        rows = steps.rows._replace(
            commands=steps.commands(whole, own[:, 0]),
            factors=np.repeat(np.exp(own[:, 1:]), [*map(len, steps.times)], axis=0),
        )
        rest = np.zeros(candidates.shape[2])
        state = servo.RobotState(rest, rest, rest, rest, rest, self.model.servos.start(rest))
        state, rows = jax.tree.map(lambda x: np.broadcast_to(x, (count, *x.shape)), (state, rows))
        return self._scan(None, (candidates, np.minimum(delay - whole, TAPS - 1)), state, rows)[1]

    def predict(self, model: ServoModel, runs: Sequence[Recording]) -> list[np.ndarray]:
        """Each run's positions, (rows, n), under the servos of `model`, from rest at its first."""
        steps = Steps.of(runs, model, model.step)
        return steps.at_rows(self.signals(model.values[None], steps)[0][0])

    def _advance(self, _: None, own: Any, state: servo.RobotState, row: Row) -> Any:
        model, factors = self.model.with_values(own[0]), zip(BY_LOG[1:], row.factors, strict=True)
        varied = {key: factor * getattr(model.servos, key) for key, factor in factors}
        model = replace(model, servos=replace(model.servos, **varied))
        command = Command(*(0.0 if x is None else delayed(x, own[1]) for x in row.commands))
        conditions = Conditions(*(1.0 if each is None else each for each in row.conditions))
        fresh = servo.start(model, row.start[0], row.start[1], command.position)
        state = jax.tree.map(lambda new, old: jnp.where(row.fresh, new, old), fresh, state)
        # A run may be cut from a longer one, whose lag the integrator has summed.
        servos, steady = (
            model.servos,
            servo.steady_integral(model, state, command, conditions, row.dt),
        )
        summed = servos.ki * (row.start[2] - servos.delay * row.start[3])
        integral = summed + servos.preload * (steady - summed)
        inner = state.servos._replace(
            integral=jnp.where(row.fresh, integral, state.servos.integral)
        )
        state = state._replace(servos=inner)
        whole = 1.0 * (own[1] >= 1)
        older, newer = (delayed(row.commands.position, whole + lag) for lag in (1, 0))
        before = Earlier(older, jnp.clip(own[1] - whole, _BRIEF, 1 - _BRIEF))
        timed = (command._replace(position=newer), before) if model.timed_ramp else (command, None)
        after = servo.advance(model, state, timed[0], conditions, row.dt, row.payload, timed[1])
        return after, (model.servos.reading(state.servos, state.q), after.torque)
