"""The closed loop of a rigid robot and its drives, as a compiled function of their parameters."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from torquefit.codegen import native
from torquefit.control.cascade import Cascade, Gains
from torquefit.control.controller import Controller
from torquefit.control.feedforward import Setpoint
from torquefit.control.flexible_joints import FlexibleJointModel
from torquefit.control.tuning import notch_of
from torquefit.estimation.closed_loop.drive import cycle, drive_of
from torquefit.estimation.parameters import ParameterSet
from torquefit.logs.motion import Motion
from torquefit.models.physical import PhysicalModel
from torquefit.robot.setup.control import ControlSetup
from torquefit.robot.setup.root import Setup
from torquefit.simulation.loop import ClosedLoop
from torquefit.simulation.plant import Plant


@dataclass(frozen=True)
class DriveCommand:
    """What the controller is given in each position cycle.

    `reference` is (cycles, 3, n): position, speed and acceleration. `feedforward` is (cycles, n).
    """

    reference: np.ndarray
    feedforward: np.ndarray


class LoopReplay:
    """Simulates for any values of the `free` parameters; the others are compiled in."""

    def __init__(
        self,
        model: PhysicalModel,
        parameters: ParameterSet,
        free: np.ndarray,
        settings: ControlSetup,
    ) -> None:
        self.settings = cycle(settings).model_copy(update={"filter": None})
        self._model_at = partly_fixed(replace(model, elasticity=None), parameters, free)
        self._chosen = lambda values: jnp.where(free, values, parameters.values)
        self._start = native.function(self._first_state)
        self._scan = native.scan_rows(self._advance)

    def run(
        self, values: np.ndarray, command: DriveCommand, state: Any = None
    ) -> tuple[Any, np.ndarray]:
        """The last state, and position, speed and torque in each velocity cycle, (steps, 3, n).

        Without a `state` the run starts in the one that holds the reference's first sample.
        """
        if state is None:
            state = self._start(values, command.reference[0], command.feedforward[0])
        state, signals = self._scan(values, state, (command.reference, command.feedforward))
        return state, signals.reshape(-1, *signals.shape[2:])

    def _parts(self, values: Any, *command: Any) -> tuple[ClosedLoop, Controller, Setpoint]:
        model, settings = self._model_at(values), self.settings
        drive, zero = drive_of(self._chosen(values), len(model.joints)), np.zeros(len(model.joints))
        cascade = Cascade(Gains(*drive[:3]), settings.step, notch_of(settings, model.joints))
        loop = ClosedLoop(Plant(FlexibleJointModel(model)), Setup(control=settings), ideal=True)
        return loop, Controller(cascade, zero, zero > 0, settings), drive.setpoint(model, *command)

    def _first_state(self, values: Any, reference: Any, feedforward: Any) -> Any:
        loop, controller, setpoint = self._parts(values, reference, feedforward)
        return jax.tree.map(jnp.asarray, loop.start(controller, setpoint, Motion(*reference)))

    def _advance(self, values: Any, state: Any, row: Any) -> tuple[Any, Any]:
        loop, controller, setpoint = self._parts(values, *row)
        state, signals = loop.cycle(controller, state, (0.0, setpoint.q, setpoint, None))
        return state, jnp.stack(signals[:3], axis=1)


def partly_fixed(
    model: PhysicalModel, parameters: ParameterSet, free: np.ndarray
) -> Callable[[Any], PhysicalModel]:
    """From all P values to the model. What is not `free` stays a constant, and folds away."""
    fixed, marks = (parameters.apply(model, values) for values in (parameters.values, free))
    unmarked = parameters.apply(model, np.zeros_like(free))

    def model_at(values: Any) -> PhysicalModel:
        def leaf(mark: Any, blank: Any, constant: Any, traced: Any) -> Any:
            return constant if np.array_equal(mark, blank) else jnp.where(mark, traced, constant)

        return jax.tree.map(leaf, marks, unmarked, fixed, parameters.apply(model, values))

    return model_at
