"""Free runs of a servo model from the logged commands, compiled once for any values."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from torquefit.codegen import native
from torquefit.logs.recording import Recording
from torquefit.models.servo import KEYS, Command, Conditions, ServoModel
from torquefit.numerics.arrays import Array, Float
from torquefit.servo.steps import TAPS, Row, Steps
from torquefit.simulation import servo
from torquefit.simulation.loop import delayed

_DELAY = KEYS.index("delay")


class Replay:
    """Simulates the links of `model` with any servos. It reads no position but a run's first."""

    def __init__(self, model: ServoModel) -> None:
        self.model = model
        self._scan = native.scan_runs(self._advance)

    def positions(
        self, candidates: Float[Array, "runs keys n"], steps: Steps
    ) -> Float[Array, "runs steps n"]:
        """The encoders at the start of each step, for each candidate's `ServoModel.values`.

        The candidates' delays must lie within one step of each other; a longer one is cut short.
        """
        whole, count = int(candidates[:, _DELAY].min() // steps.step), len(candidates)
        rows = steps.rows._replace(commands=steps.commands(whole))
        rest = np.zeros(candidates.shape[2])
        state = servo.RobotState(rest, rest, rest, rest, self.model.servos.start(rest))
        state, rows = jax.tree.map(lambda x: np.broadcast_to(x, (count, *x.shape)), (state, rows))
        lag = np.minimum(candidates[:, _DELAY] / steps.step - whole, TAPS - 1)
        return self._scan(None, (candidates, lag), state, rows)[1]

    def predict(self, model: ServoModel, runs: Sequence[Recording]) -> list[np.ndarray]:
        """Each run's positions, (rows, n), under the servos of `model`, from rest at its first."""
        steps = Steps.of(runs, model, model.step)
        return steps.at_rows(self.positions(model.values[None], steps)[0])

    def _advance(self, _: None, own: Any, state: servo.RobotState, row: Row) -> Any:
        model = self.model.with_values(own[0])
        command = Command(*(0.0 if x is None else delayed(x, own[1]) for x in row.commands))
        conditions = Conditions(*(1.0 if each is None else each for each in row.conditions))
        fresh = servo.start(model, row.start[0], row.start[1], command.position)
        state = jax.tree.map(lambda new, old: jnp.where(row.fresh, new, old), fresh, state)
        # A run that starts in motion is cut from a longer one, in which the integrator has settled.
        integral = jnp.maximum(model.servos.preload, row.start[2])
        integral *= servo.steady_integral(model, state, command, conditions, row.dt)
        inner = state.servos._replace(
            integral=jnp.where(row.fresh, integral, state.servos.integral)
        )
        state = state._replace(servos=inner)
        after = servo.advance(model, state, command, conditions, row.dt, row.payload)
        return after, model.servos.reading(state.servos, state.q)
