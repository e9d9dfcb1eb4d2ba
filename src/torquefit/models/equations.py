"""A model's equations over a chosen order of joints, as pure JAX functions of one sample."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from torquefit.errors import InputError, unknown
from torquefit.logs.motion import Motion
from torquefit.mechanics import kinematics, rigid_body
from torquefit.mechanics.friction import REFERENCE_TEMPERATURE
from torquefit.mechanics.tree import Tree, build_tree
from torquefit.models.base import TorqueModel
from torquefit.models.physical import PhysicalModel
from torquefit.models.servo_torque import ServoTorque
from torquefit.numerics.arrays import (
    Array,
    Float,
    JointMatrix,
    JointVector,
    Pose,
    Positions,
    Scalar,
    State,
    Velocities,
)
from torquefit.robot.description import Robot
from torquefit.robot.setup.root import Setup

SIGNALS = Motion._fields[3:]
"""What a model may read besides q, q̇ and q̈."""
_LONG = 1e6
"""s. After this long at one speed, every memory has settled."""
Derivatives = tuple[JointMatrix, JointMatrix, JointMatrix]


@dataclass(frozen=True)
class Equations:
    """`model` with its joints outside `joints` held at zero. `tip` is the default frame."""

    model: TorqueModel
    tree: Tree | None
    joints: tuple[str, ...]
    tip: str

    @classmethod
    def of(
        cls, model: Any, robot: Robot | None, setup: Setup, joints: Sequence[str] | None
    ) -> "Equations":
        """For what a model file holds."""
        if not isinstance(model, TorqueModel):
            raise InputError("That model has no robot. Give a description or a model from `fit`.")
        names = tuple(joints or model.joints)
        for name in names:
            if name not in model.joints:
                raise unknown("joint of the model", name, model.joints)
        if model.physical is not None:
            return cls(model, model.physical.tree, names, model.physical.payload_link)
        if robot is None:
            return cls(model, None, names, "")
        return cls(model, build_tree(robot, setup, model.joints), names, robot.tip(names))

    @property
    def rigid(self) -> PhysicalModel:
        """The model's physical part."""
        if self.model.physical is None:
            raise InputError(
                "This model has no rigid bodies of its own. Use `torque`, or a physical model."
            )
        return self.model.physical

    @property
    def geometry(self) -> Tree:
        if self.tree is None:
            raise InputError("This model was fitted without a description, so it has no links.")
        return self.tree

    @property
    def body_order(self) -> np.ndarray:
        """The bodies in the order of their joints; those of held and passive joints come last."""
        rank = {self.geometry.joints.index(name): i for i, name in enumerate(self.joints)}
        return np.argsort(
            [rank.get(i, len(rank)) for i in self.geometry.coordinates], kind="stable"
        )

    def with_rigid(self, rigid: PhysicalModel) -> "Equations":
        """The same with another physical part."""
        if self.model is self.rigid:
            return replace(self, model=rigid)
        return replace(self, model=eqx.tree_at(lambda model: model.physical, self.model, rigid))

    @property
    def _places(self) -> np.ndarray:
        return np.array([self.model.joints.index(name) for name in self.joints])

    def _spread(self, *vectors: Array) -> list[Array]:
        """Joint vectors in the model's own order."""
        if self.joints == self.model.joints:
            return list(vectors)
        return [jnp.zeros(len(self.model.joints)).at[self._places].set(x) for x in vectors]

    def _rotors(self) -> Array:
        return self.rigid.rotor_matrix()

    def _by_velocity(self, q: Positions, by_q: Array) -> Array:
        """A derivative by `q` as one along the directions of its velocity."""
        return by_q

    def inverse_dynamics(self, q: Positions, qd: Velocities, qdd: Velocities) -> Velocities:
        rigid, motion = self.rigid, self._spread(q, qd, qdd)
        links = rigid_body.inverse_dynamics(
            rigid.tree, rigid.loaded_inertia, rigid.gravity, *motion
        )
        return (links + self._rotors() @ motion[2])[self._places]

    def gravity(self, q: Positions) -> Velocities:
        return self.inverse_dynamics(q, *jnp.zeros((2, len(self._places)), q.dtype))

    def mass_matrix(self, q: Positions) -> JointMatrix:
        links = self.rigid.link_mass_matrix(*self._spread(q))
        return (links + self._rotors())[self._places][:, self._places]

    def forward_dynamics(self, q: Positions, qd: Velocities, tau: Velocities) -> Velocities:
        return self._solve(q, tau - self.inverse_dynamics(q, qd, jnp.zeros_like(qd)))

    def _solve(self, q: Positions, torque: Array) -> Array:
        """M⁻¹ τ. Eliminating from the leaves inwards keeps the zeros between branches."""
        tree = self.geometry
        bodies = [tree.coordinates.index(tree.joints.index(name)) for name in self.joints]
        order = np.argsort([0] * (len(torque) - len(bodies)) + bodies)[::-1]
        mass = self.mass_matrix(q)[order][:, order]
        return rigid_body.solve_inertia(mass, torque[order])[np.argsort(order)]

    def regressor(self, q: Positions, qd: Velocities, qdd: Velocities) -> Float[Array, "n _"]:
        full = rigid_body.regressor(self.rigid.tree, self.rigid.gravity, *self._spread(q, qd, qdd))
        return full[self._places][:, (10 * self.body_order[:, None] + np.arange(10)).ravel()]

    def inverse_dynamics_derivatives(
        self, q: Positions, qd: Velocities, qdd: Velocities
    ) -> Derivatives:
        by_q, by_qd = (jax.jacfwd(self.inverse_dynamics, i)(q, qd, qdd) for i in (0, 1))
        return self._by_velocity(q, by_q), by_qd, self.mass_matrix(q)

    def forward_dynamics_derivatives(
        self, q: Positions, qd: Velocities, tau: Velocities
    ) -> Derivatives:
        """∂q̈/∂x = −M⁻¹ ∂τ/∂x at the resulting q̈, for x = q and q̇; ∂q̈/∂τ = M⁻¹."""
        qdd = self.forward_dynamics(q, qd, tau)
        by_q, by_qd, _ = self.inverse_dynamics_derivatives(q, qd, qdd)
        return self._solve(q, -by_q), self._solve(q, -by_qd), self._solve(q, jnp.eye(len(qd)))

    def pose(self, q: Positions, frame: str) -> Pose:
        rotation, origin = kinematics.frame_pose(self.geometry, self._spread(q)[0], frame)
        return jnp.eye(4).at[:3, :3].set(rotation).at[:3, 3].set(origin)

    def jacobian(self, q: Positions, frame: str) -> Float[Array, "6 n"]:
        return kinematics.frame_jacobian(self.geometry, self._spread(q)[0], frame)[:, self._places]

    def step(
        self,
        state: State,
        q: JointVector,
        qd: JointVector,
        qdd: JointVector,
        dt: Scalar,
        **signals: Array,
    ) -> tuple[State, JointVector]:
        """Signals that are not given are those of smooth motion at the reference temperature."""
        rest = jnp.zeros_like(q)
        given = {"qddd": rest, "qdddd": rest, "ref": q, "q": q, "qd": qd, "qdd": qdd, **signals}
        motion = dict(zip(given, self._spread(*given.values()), strict=True))
        motion.setdefault("temperature", jnp.full(len(self.model.joints), REFERENCE_TEMPERATURE))
        model = self.model
        if isinstance(model, ServoTorque):
            model = replace(model, commanded="ref" in signals)
        after, tau = model.step(state, Motion(**motion).only(model.inputs), dt)
        sound = jnp.isfinite(after).all() & jnp.isfinite(tau).all()
        return jnp.where(sound, after, state), tau[self._places]

    def torque(
        self, q: JointVector, qd: JointVector, qdd: JointVector, **signals: Array
    ) -> JointVector:
        """The torque with the memory that a long time at `qd` leaves."""
        start, steady = jnp.asarray(self.model.initial_state(), float), jnp.zeros_like(qdd)
        long = 0.0 if isinstance(self.model, ServoTorque) else _LONG  # An integrator never settles.
        settled = self.step(start, q, qd, steady, long, **signals)[0]
        return self.step(settled, q, qd, qdd, 0.0, **signals)[1]
