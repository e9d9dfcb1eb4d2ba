"""The rigid robot under its drives' cascade, (2.1) and (4.33), as a function of its parameters."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from torquefit.codegen import native
from torquefit.control.cascade import Cascade, Gains
from torquefit.control.feedforward import shifted
from torquefit.control.sides import Sides
from torquefit.control.tuning import BANDWIDTH, Survey, notch_of
from torquefit.estimation.parameters import Parameter, ParameterSet, unit_for
from torquefit.logs.motion import Motion
from torquefit.models.physical import PhysicalModel
from torquefit.robot.setup.control import ControlSetup
from torquefit.robot.setup.per_joint import per_joint
from torquefit.simulation.plant import Plant

COARSE_STEP = 0.002
"""Of both loops, in s, where the setup states no cycle."""
_FEEDFORWARD_SHARPNESS = 1e3


class Drive(NamedTuple):
    """The controller's parameters, (n,) each; the first three are those of `Gains`.

    `speed_feedforward` is the share of the reference speed that the velocity loop is given.
    `reference_lead`, in s, is how far the reference that acts is ahead of the logged one.
    A drive may also have a torque feed-forward of its own. With the links' load L of the model,

        (load_feedforward · L + friction_feedforward · tanh(feedforward_sharpness · q̇_R)
         + feedforward_offset) / K_V

    is added to the speed command. Under a P loop that equals adding the torque; an integrator
    would cancel one that came after it, in all but the fastest motions.
    """

    position_gain: Any
    velocity_gain: Any
    integral_gain: Any
    speed_feedforward: Any
    reference_lead: Any
    friction_feedforward: Any
    feedforward_sharpness: Any
    load_feedforward: Any
    feedforward_offset: Any

    def targets(self, model: PhysicalModel, q: Any, qd: Any, qdd: Any) -> tuple[Any, Any]:
        """The position and the speed that the cascade is asked for at this reference."""
        lead = self.reference_lead
        position, speed = shifted((q, qd, qdd), lead), shifted((qd, qdd), lead)
        torque = self.load_feedforward * model.link_torque(q, qd, qdd) + self.feedforward_offset
        torque += self.friction_feedforward * jnp.tanh(self.feedforward_sharpness * qd)
        return position, self.speed_feedforward * speed + torque / self.velocity_gain


_UNITS = Drive("1/s", "Nm s/rad", "1/s", "", "s", "Nm", "s/rad", "", "Nm")


@dataclass(frozen=True)
class Command:
    """What the controller is given in each of its steps.

    `reference` is (steps, 3, n): position, speed and acceleration. `feedforward` is (steps, n).
    """

    reference: np.ndarray
    feedforward: np.ndarray


def cycle(settings: ControlSetup) -> ControlSetup:
    """`settings` with the cycles that the simulation uses."""
    if settings.model_fields_set & {"position_cycle", "velocity_cycle"}:
        return settings
    step = COARSE_STEP / 4 if settings.notch else COARSE_STEP
    return settings.model_copy(update={"position_cycle": step, "velocity_cycle": step})


def loop_parameters(model: PhysicalModel) -> ParameterSet:
    """The model's parameters followed by a `Drive`'s, which are the group "controller" and 0."""
    own = ParameterSet.of(model)
    entries = [
        Parameter(joint, key, "controller", index, unit_for(unit, model.tree.prismatic[index]))
        for key, unit in _UNITS._asdict().items()
        for index, joint in enumerate(model.joints)
    ]
    return ParameterSet((*own.entries, *entries), np.append(own.values, np.zeros(len(entries))))


def with_drive(
    model: PhysicalModel, settings: ControlSetup, motion: Motion, known: Mapping[str, float]
) -> tuple[ParameterSet, dict[str, tuple]]:
    """`loop_parameters` with starting gains, and the `Drive`'s (scale, lower, upper) by key.

    Gains start at their `known` value by name, else at the stated one, else at a usual bandwidth.
    They are bounded by what the cycle can keep stable at the poses in `motion`.
    """
    joints, survey, settings = model.joints, Survey.of(Sides(model), motion), cycle(settings)
    stiffest = 0.8 * survey.least_inertia / (settings.step + 2 * settings.delay)
    usual = Gains.of(survey.inertia, per_joint(settings.bandwidth, joints, BANDWIDTH))
    velocity = per_joint(settings.velocity_gain, joints)
    velocity = np.where(np.isnan(velocity), np.minimum(usual.velocity, stiffest / 2), velocity)
    position = per_joint(settings.position_gain, joints)
    position = np.where(np.isnan(position), velocity / survey.inertia / 5, position)
    integral = 1 / per_joint(settings.integral_time, joints, np.inf)
    start = np.broadcast_arrays(position, velocity, integral, 1, 0, 0, _FEEDFORWARD_SHARPNESS, 0, 0)
    torque = np.abs(survey.torque).max(axis=0) + survey.inertia
    ranges = Drive(
        (np.nan, 0.1, min(200.0, 0.3 / settings.position_cycle)),
        (
            np.nan,
            survey.inertia,
            np.minimum(stiffest, 2e3 * survey.inertia).clip(2 * survey.inertia),
        ),
        (30.0, 0.0, 100.0),
        (0.5, 0.0, 1.5),
        (0.05, -0.2, 0.2),
        (torque / 5, 0.0, torque),
        (np.nan, 10.0, 1e5),
        (1.0, 0.0, 1.5),
        (torque, -2 * torque, 2 * torque),
    )
    parameters = loop_parameters(model)
    for index, value in zip(
        np.flatnonzero(parameters.having("controller")), np.concatenate(start), strict=True
    ):
        parameters.values[index] = known.get(parameters.names[index], value)
    return parameters, ranges._asdict()


def steadied(values: np.ndarray, inertia: np.ndarray) -> np.ndarray:
    """`values` with the position and integral gains at most a third of the velocity bandwidth."""
    values = values.copy()
    drive = drive_of(values, len(inertia))
    for gain in (drive.position_gain, drive.integral_gain):
        np.minimum(gain, drive.velocity_gain / inertia / 3, out=gain)
    return values


def drive_of(values: Any, joints: int) -> Drive:
    """The last of the values of `loop_parameters`."""
    return Drive(*values[-len(Drive._fields) * joints :].reshape(-1, joints))


class Loop:
    """Simulates for any values of the `free` parameters; the others are compiled in."""

    def __init__(
        self,
        model: PhysicalModel,
        parameters: ParameterSet,
        free: np.ndarray,
        settings: ControlSetup,
    ) -> None:
        self.settings = cycle(settings)
        self._size = len(model.joints)
        self._delay = round(self.settings.delay / self.settings.step)
        self._notch = notch_of(self.settings, model.joints)
        self._model_at = partly_fixed(replace(model, elasticity=None), parameters, free)
        self._chosen = lambda values: jnp.where(free, values, parameters.values)
        self._start = native.function(self._first_state)
        self._scan = native.scan_rows(self._advance)

    def run(
        self, values: np.ndarray, command: Command, state: Any = None
    ) -> tuple[Any, np.ndarray]:
        """The last state, and position, speed and torque in each step, (steps, 3, n).

        Without a `state` the run starts in the one that holds the reference's first sample.
        """
        if state is None:
            state = self._start(values, command.reference[0], command.feedforward[0])
        due = np.arange(len(command.reference)) % self.settings.steps == 0
        return self._scan(values, state, (command.reference, command.feedforward, due))

    def _parts(self, values: Any, reference: Any) -> tuple[Plant, Cascade, Any, Any]:
        """The plant, its cascade, and the position and speed that the cascade is asked for."""
        drive, model = drive_of(self._chosen(values), self._size), self._model_at(values)
        cascade = Cascade(Gains(*drive[:3]), self.settings.step, self._notch)
        return Plant(Sides(model)), cascade, *drive.targets(model, *reference)

    def _first_state(self, values: Any, reference: Any, feedforward: Any) -> Any:
        plant, cascade, target, speed = self._parts(values, reference)
        needed = plant.sides.first_torque(Motion(*reference))
        memory, speed_error = cascade.holding(needed - feedforward)
        lag = (speed_error + reference[1] - speed) / jnp.maximum(cascade.gains.position, 1e-6)
        robot = plant.start(target - jnp.clip(lag, -0.5, 0.5), reference[1])
        queue = jnp.tile(needed, (self._delay, 1))
        return jax.tree.map(jnp.asarray, (robot, memory, (speed, feedforward), queue))

    def _advance(self, values: Any, state: Any, row: Any) -> tuple[Any, Any]:
        (robot, memory, held, queue), (reference, feedforward, due) = state, row
        plant, cascade, target, speed = self._parts(values, reference)
        fresh = cascade.speed_command(target, speed, robot.q), feedforward
        held = tuple(jnp.where(due, new, old) for new, old in zip(fresh, held, strict=True))
        memory, tau, _ = cascade.torque(memory, held[0], robot.qd, held[1])
        queue = jnp.concatenate([queue, tau[None]])
        after = plant.step(robot, queue[0], self.settings.step)
        return (after, memory, held, queue[1:]), jnp.stack([robot.q, robot.qd, queue[0]])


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
