"""The physical model, thesis (2.1) and (2.2)."""

from dataclasses import field, replace
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from torquefit.errors import InputError
from torquefit.logs.motion import Motion
from torquefit.mechanics import friction, rigid_body
from torquefit.mechanics.counterbalance import Counterbalance
from torquefit.mechanics.friction import STATES, Friction
from torquefit.mechanics.stiffness import Elasticity
from torquefit.mechanics.terms import FORMATS, Declaration, Term, declared
from torquefit.mechanics.tree import BASE, Tree
from torquefit.models.base import TorqueModel
from torquefit.numerics.arrays import Array, Float, JointMatrix, JointVector, Scalar, State, Vector3
from torquefit.numerics.stored import stored
from torquefit.robot.inertia import NAMES, UNITS, change_frame

TERMS = (
    Term("spring", "spring", chance=0.05),
    Term("ripple", "torque ripple with the angle"),
    *friction.TERMS,
)
"""Every optional term, the most doubtful first."""

INERTIA = {
    key: Declaration(unit, signed=key != "mass", formats=FORMATS)
    for key, unit in zip(NAMES, UNITS, strict=True)
}
"""The columns of `inertia` and `payload`. Their prior treats a body's ten together."""
RIPPLE = dict.fromkeys(
    ("ripple_sin2", "ripple_cos2", "ripple_sin4", "ripple_cos4"),
    Declaration("Nm", 0.1, ("ripple",), signed=True),
)
"""The columns of `ripple`."""


@stored("pin")
class Pin(eqx.Module):
    """A passive joint of a loop takes damping · q̇ + frictionloss · sign q̇ + stiffness · (q − rest).

    It is not `fitted` if it is part of a ball joint, as no file has a place for such values.
    """

    joint: str = eqx.field(static=True)
    damping: Scalar = field(metadata=declared("Nm s/rad", 0.1, formats=FORMATS))
    frictionloss: Scalar = field(metadata=declared("Nm", 0.1, formats=FORMATS))
    stiffness: Scalar
    rest: Scalar
    fitted: bool = eqx.field(static=True, default=True)


@stored("physical")
class PhysicalModel(TorqueModel):
    """τ = L + Kᵀ (rotor · K q̈ + friction(K q̇, K⁻ᵀ L)), where the gearboxes transmit

        L = M(q) q̈ + C(q, q̇) q̇ + g(q) + spring · (q − spring_rest) + counterbalance(q)
            + ripple · [sin 2q, cos 2q, sin 4q, cos 4q] + Gᵀ pins(p, G q̇).

    K q is each motor's angle over its gear ratio. The state is the friction's. The passive joints p
    of a closed chain move at G q̇.

    Attributes:
        tree: The geometry.
        gravity: (3,) in the root link's frame, m/s².
        inertia: (B, 10) the bodies without the payload, as in `robot.inertia`.
        payload: (10,) in the frame of `payload_link`.
        payload_map: (B, 10, 10) what the payload adds to each body.
        coupling: K, (n, n).
        rotor: (n,) rotor inertia times the squared gear ratio, kg·m².
        ripple: (n, 4) in Nm: what a gear's or a torque sensor's error adds along each turn.
        thermal: Whether friction reads the logged temperature.
        elasticity: The gearboxes' stiffness, where known. Simulation and the flatness
            controller use it; `step` treats the joints as rigid.
    """

    tree: Tree
    gravity: Vector3
    inertia: Float[Array, "bodies 10"]
    payload: Float[Array, "10"]
    payload_link: str = eqx.field(static=True)
    payload_map: Float[Array, "bodies 10 10"]
    coupling: JointMatrix
    rotor: JointVector = field(metadata=declared("kg m²", 1.0, formats=("mjcf",)))
    friction: Friction
    spring: JointVector = field(
        metadata=declared("Nm/rad", 0.3, "spring", signed=True, formats=("mjcf",))
    )
    spring_rest: JointVector
    ripple: Float[Array, "n 4"]
    counterbalances: tuple[Counterbalance, ...] = ()
    thermal: bool = eqx.field(static=True, default=False)
    elasticity: Elasticity | None = None
    pins: tuple[Pin, ...] = ()

    @property
    def joints(self) -> tuple[str, ...]:
        return self.tree.joints

    @property
    def inputs(self) -> tuple[str, ...]:
        return (*super().inputs, "temperature") if self.thermal else super().inputs

    @property
    def physical(self) -> "PhysicalModel":
        return self

    @property
    def loaded_inertia(self) -> Float[Array, "bodies 10"]:
        """The bodies with the payload, (B, 10)."""
        return self.inertia + self.payload_map @ self.payload

    @property
    def payload_body(self) -> int:
        """The body that carries the payload."""
        return self.tree.frame(self.payload_link)[0]

    def with_payload(self, payload: Float[Array, "10"]) -> Self:
        return replace(self, payload=payload)

    def with_payload_on(self, link: str) -> "PhysicalModel":
        """The model with its payload on `link`, and in that link's frame."""
        return replace(self, payload_link=link, payload_map=payload_map(self.tree, link))

    def initial_state(self) -> State:
        return np.zeros(STATES * len(self.joints))

    def step(self, state: State, motion: Motion, dt: Scalar) -> tuple[State, JointVector]:
        load = self.link_torque(motion.q, motion.qd, motion.qdd)
        state = self.next_state(state, motion, dt)
        friction = self.friction_torque(state, motion.qd, load, motion.temperature)
        return state, load + self.rotor_matrix() @ motion.qdd + friction

    def next_state(self, state: State, motion: Motion, dt: Scalar) -> State:
        """The state of `step`, from the mean speed over the past step, as slow logs need."""
        return self.advance(state, motion.qd - motion.qdd * dt / 2, dt)

    def advance(self, state: State, qd: JointVector, dt: Scalar) -> Array:
        """The friction's state after moving at `qd` for `dt` seconds."""
        return self.friction.advance(state, self.coupling @ qd, dt)

    def link_torque(self, q: JointVector, qd: JointVector, qdd: JointVector) -> Array:
        """L, (n,): everything but the rotors and friction."""
        rigid = rigid_body.inverse_dynamics(
            self.tree, self.loaded_inertia, self.gravity, q, qd, qdd
        )
        return rigid + self.spring_torque(q) + self.pin_torque(q, qd)

    def pin_torque(self, q: JointVector, qd: JointVector) -> Array:
        """What the passive joints' friction and springs take of the driven ones, (n,)."""
        if (closure := self.tree.closure) is None:
            return np.zeros(len(self.joints))
        passive = closure.positions(q)
        ratios = closure.ratios(jnp.concatenate([q, passive]))
        # A pin borrows the sharpness of a drive, and has no say in it.
        sharpness = jax.lax.stop_gradient(self.friction.sharpness)
        torques = [
            pin.damping * speed
            + pin.frictionloss * jnp.tanh(sharpness[drivers[0]] * speed)
            + pin.stiffness * (position - pin.rest)
            for pin, drivers, position, speed in zip(
                self.pins, closure.drivers, passive, ratios @ qd, strict=True
            )
        ]
        return jnp.stack(torques) @ ratios

    def spring_torque(self, q: JointVector) -> Array:
        """The torque of springs, ripple and counterbalances, (n,)."""
        torque = self.spring * (q - self.spring_rest) + (self.ripple * _harmonics(q)).sum(axis=1)
        for cylinder in self.counterbalances:
            torque += np.eye(len(self.joints))[cylinder.joint] * cylinder.torque(q[cylinder.joint])
        return torque

    def friction_torque(
        self, state: State, qd: JointVector, load: JointVector, temperature: Array = None
    ) -> Array:
        """Kᵀ friction, (n,), under the link torque `load`."""
        warmth = temperature if self.thermal else None
        drives = self.friction.torque(self.coupling @ qd, self.drive_load(load), state, warmth)
        return drives @ self.coupling

    def drive_load(self, load: Array) -> Array:
        """K⁻ᵀ L: the share of the link torque that each gearbox transmits."""
        known = isinstance(self.coupling, np.ndarray)
        return load @ (np if known else jnp).linalg.inv(self.coupling)

    def rotor_matrix(self) -> JointMatrix:
        """Kᵀ diag(rotor) K, (n, n)."""
        return self.coupling.T @ (self.rotor[:, None] * self.coupling)

    def gravity_torque(self, q: JointVector) -> Array:
        rest = jnp.zeros(len(self.joints))
        return self.link_torque(q, rest, rest)

    def link_mass_matrix(self, q: JointVector) -> Array:
        """M_L(q) of the thesis's (4.2), (n, n): the links and payload without the rotors."""
        return rigid_body.mass_matrix(self.tree, self.loaded_inertia, q)

    def mass_matrix(self, q: JointVector) -> Array:
        return self.link_mass_matrix(q) + self.rotor_matrix()

    def kinetic_energy(self, q: JointVector, qd: JointVector) -> Array:
        """Of the links, payload and rotors, in J."""
        links = rigid_body.kinetic_energy(self.tree, self.loaded_inertia, q, qd)
        return links + qd @ self.rotor_matrix() @ qd / 2

    def potential_energy(self, q: JointVector) -> Array:
        """Of gravity and `spring_torque`, in J. Its gradient is `gravity_torque`."""
        weight = rigid_body.potential_energy(self.tree, self.loaded_inertia, self.gravity, q)
        springs = jnp.sum(self.spring * (q - self.spring_rest) ** 2) / 2
        passive = self.tree.closure.positions(q) if self.tree.closure else ()
        for pin, position in zip(self.pins, passive, strict=True):
            springs += pin.stiffness * (position - pin.rest) ** 2 / 2
        # A harmonic's integral is minus its derivative over its order squared.
        slopes = jax.jvp(_harmonics, (q,), (jnp.ones_like(q),))[1]
        springs -= jnp.sum(self.ripple * slopes / np.array([4, 4, 16, 16]))
        return weight + springs + sum(each.energy(q[each.joint]) for each in self.counterbalances)


def payload_map(tree: Tree, link: str) -> np.ndarray:
    """(B, 10, 10) what a payload in the frame of `link` adds to each body."""
    body, pose = tree.frame(link)
    if body == BASE:
        raise InputError(f"setup, at payload.link: {link!r} does not move. Name a link that does.")
    added = np.zeros((len(tree.bodies), 10, 10))
    added[body] = change_frame(pose)
    return added


def _harmonics(q: JointVector) -> Array:
    """(n, 4) by doubling the angle, as the kinematics already needs its sine and cosine."""
    sine, cosine = jnp.sin(q), jnp.cos(q)
    sin2, cos2 = 2 * sine * cosine, 1 - 2 * sine**2
    return jnp.stack([sin2, cos2, 2 * sin2 * cos2, 1 - 2 * sin2**2], axis=1)
