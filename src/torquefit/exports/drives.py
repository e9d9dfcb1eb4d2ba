"""A model's drives without its links: what another simulator needs, one step at a time.

The C code, the MuJoCo plugin and the batched Python are all generated from these functions.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from torquefit.codegen import native
from torquefit.errors import InputError
from torquefit.mechanics.friction import FIELDS, Friction, using
from torquefit.models.base import TorqueModel
from torquefit.models.physical import PhysicalModel
from torquefit.models.servo import KEYS, Command, Conditions, Effort, ServoModel, Servos
from torquefit.numerics.arrays import JointVector, Scalar
from torquefit.simulation import servo
from torquefit.storage.model_file import ModelFile

SHORTEST_STEP = 0.0005
"""In s. A queue of delayed commands in C is long enough for this step."""
_POSTURES = 32
_SLIDING = ("coulomb", "load", "stribeck", "degressive")
"""The friction that opposes the speed and has no memory."""

Values = dict[str, Any]


@dataclass(frozen=True)
class ServoDrives:
    """Servos. The simulator has the links, the armature and the viscous `damping`."""

    fitted: ServoModel

    @cached_property
    def model(self) -> ServoModel:
        """No command acts before it is given. To first order, a lead is a feed-forward."""
        servos = self.fitted.servos
        delay = np.maximum(servos.delay, 0.0)
        feedforward = servos.feedforward + servos.kp * (delay - servos.delay)
        return replace(self.fitted, servos=replace(servos, delay=delay, feedforward=feedforward))

    @property
    def links(self) -> PhysicalModel:
        return self.fitted.mechanics()

    @property
    def commands(self) -> tuple[str, ...]:
        """The fields of `Command` that the servos were sent."""
        further = {"ref_qd": "speed", "ref_tau": "torque"}
        return ("position", *(x for key, x in further.items() if key in self.fitted.commands))

    @property
    def values(self) -> Values:
        """Those of the terms in use, each (n,)."""
        own, plain = self.model.servos, Servos.of(len(self.model.joints))
        always = ("kp", "armature", "damping", "friction", "delay")
        used = (k for k in KEYS if k in always or (getattr(own, k) != getattr(plain, k)).any())
        return {key: getattr(own, key) for key in used}

    def initial_state(self) -> Any:
        """All zeros, of which the last says that no step has been taken."""
        return self.model.servos.start(np.zeros(len(self.model.joints))), np.zeros(())

    def first(
        self,
        values: Values,
        command: Command,
        reading: JointVector,
        qd: JointVector,
        conditions: Conditions,
        dt: Scalar,
    ) -> servo.RobotState:
        """The state with which a run begins, as in the fit."""
        model = replace(self.model, servos=replace(self.model.servos, **values))
        state = servo.start(model, reading, qd, command.position)
        if not self.model.servos.preload.any():
            return state
        held = model.servos.preload * servo.steady_integral(model, state, command, conditions, dt)
        return state._replace(servos=state.servos._replace(integral=held))

    def step(
        self,
        values: Values,
        state: Any,
        command: Command,
        q: JointVector,
        qd: JointVector,
        load: JointVector,
        conditions: Conditions,
        dt: Scalar,
    ) -> tuple[Any, Effort, JointVector]:
        """The next state, the effort under the delayed `command`, and what the encoders read."""
        model = replace(self.model, servos=replace(self.model.servos, **values))
        servos, (inner, started) = model.servos, state
        first = self.first(values, command, q - servos.zero, qd, conditions, dt).servos
        inner = jax.tree.map(lambda old, new: jnp.where(started > 0, old, new), inner, first)
        after, effort = model.effort(inner, command, q, qd, load, conditions, dt)
        return (after, jnp.ones(())), effort, servos.reading(inner, q)


@dataclass(frozen=True)
class TorqueDrives:
    """Drives that are sent a torque. The simulator has links, rotors, springs and viscous friction.

    Sharp friction would chatter in an explicit step. So its size goes to the simulator as the most
    that dry friction can oppose, and no presliding is stiffer than the step resolves.
    """

    model: PhysicalModel
    commands = ("torque",)

    @property
    def links(self) -> PhysicalModel:
        return self.model

    @property
    def values(self) -> Values:
        """The friction's coefficients in use, each (n,), and the rotors as `armature`."""
        own = {key: getattr(self.model.friction, key) for key, x in FIELDS.items() if x.linear}
        used = {key: x for key, x in own.items() if x.any() and key not in using("temperature")}
        used |= {"armature": self.model.rotor, "damping": own["viscous"]}
        return {key: x for key, x in used.items() if key != "viscous"}

    @cached_property
    def _inertia(self) -> np.ndarray:
        return least_inertia(self.model)

    def initial_state(self) -> Any:
        return self.model.initial_state()

    def step(
        self,
        values: Values,
        state: Any,
        command: Command,
        q: JointVector,
        qd: JointVector,
        load: JointVector,
        _: Conditions,
        dt: Scalar,
    ) -> tuple[Any, Effort, JointVector]:
        """As for servos. `load` is what the simulator's links took, and `friction` is by drive."""
        model, coupling = self.model, self.model.coupling
        whole = replace(model.friction, **{k: x for k, x in values.items() if k in FIELDS})
        lacking = replace(model, spring=0 * model.spring).spring_torque(q)
        speed, load = coupling @ qd, model.drive_load(load + lacking)
        level = (
            whole.memory + whole.adhesion + (whole.memory_load + whole.adhesion_load) * abs(load)
        )
        presliding = jnp.maximum(whole.presliding, 2 * dt**2 * level / self._inertia)
        state = replace(whole, presliding=presliding).advance(state, speed, dt)
        lasting = _only(whole, ("offset", *using("state"))).torque(speed, load, state)
        sliding = _only(whole, _SLIDING).torque(speed, load, state)
        effort = Effort(command.torque - lacking - lasting @ coupling, 0 * q, jnp.abs(sliding))
        return state, effort, q


Drives = ServoDrives | TorqueDrives


def drives_of(stored: ModelFile, format: str) -> Drives:
    """Those of a servo model, or of a torque model's physical part."""
    if isinstance(stored.model, ServoModel):
        return ServoDrives(stored.model)
    physical = stored.model.physical
    if not isinstance(physical, PhysicalModel) or physical.tree.floating:
        raise InputError(
            f"--to {format} needs a physical model on a fixed base, or servos, and this "
            f"{stored.family} model is neither. Export it --to c."
        )
    return TorqueDrives(physical)


def learned_torque(
    model: TorqueModel, state: Any, q: JointVector, qd: JointVector, qdd: JointVector, dt: Scalar
) -> tuple[Any, JointVector]:
    """What `model` has beyond its physical part, with the states of both. Jerk counts as zero."""
    motion = model.at_rest(q)._replace(qd=qd, qdd=qdd)
    (first, whole), (second, part) = (
        each.step(own, motion, dt) for each, own in zip((model, model.physical), state, strict=True)
    )
    return (first, second), whole - part


def least_inertia(model: PhysicalModel) -> np.ndarray:
    """(n,) inertias m with diag(m) ≤ M(q) at random postures, or at a closed chain's assembly."""
    count, matrix = len(model.joints), native.function(model.mass_matrix)
    postures = np.random.default_rng(0).uniform(-np.pi, np.pi, (_POSTURES, count))
    masses = np.array(
        [matrix(q) for q in ([model.typical_pose] if model.tree.closure else postures)]
    )
    masses += 1e-12 * np.eye(count)
    own = 1 / np.linalg.inv(masses).diagonal(0, 1, 2).max(axis=0)
    return own * np.linalg.eigvalsh(masses / np.sqrt(np.outer(own, own))).min()


def _only(friction: Friction, keys: tuple[str, ...]) -> Friction:
    others = (key for key, each in FIELDS.items() if each.linear and key not in keys)
    return replace(friction, **dict.fromkeys(others, 0.0))
