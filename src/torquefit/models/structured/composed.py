"""A dynamics model as a sum of terms, each analytical, learned, or both: survey (50) to (56)."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from torquefit.logs.motion import Motion
from torquefit.models.base import TorqueModel
from torquefit.models.physical import PhysicalModel
from torquefit.models.structured.energy import Conservative
from torquefit.models.structured.forces import InputMatrix, Loss, NetworkActuation, OutputResidual
from torquefit.models.structured.scales import Scales
from torquefit.numerics.arrays import Array, Int, JointMatrix, JointVector, Scalar, State
from torquefit.numerics.stored import stored


@stored("composed")
class ComposedModel(TorqueModel):
    """actuation(τ) = M q̈ + C q̇ + ∇V + friction + residual.

    Inertia, potential and friction are each the sum of an analytical share, if `analytical` names
    it, and of learned terms. The state is that of the analytical friction.

    Attributes:
        rigid: The source of the analytical shares.
        analytical: Those of "inertia", "potential" and "friction" that `rigid` supplies.
        conservative: Learned terms of the Lagrangian.
        losses: Learned friction; each is called with (scales, q, q̇).
        actuation: What becomes of the logged torque; None if it acts on the joints as it is.
        definite: Whether the inertia is positive definite, so that forward dynamics exist.
    """

    names: tuple[str, ...] = eqx.field(static=True)
    scales: Scales
    rigid: PhysicalModel | None = None
    analytical: tuple[str, ...] = eqx.field(static=True, default=())
    conservative: tuple[Conservative, ...] = ()
    losses: tuple[Loss, ...] = ()
    actuation: InputMatrix | NetworkActuation | None = None
    residual: OutputResidual | None = None
    definite: bool = eqx.field(static=True, default=True)

    @property
    def joints(self) -> tuple[str, ...]:
        return self.names

    @property
    def inputs(self) -> tuple[str, ...]:
        rigid = self._source("friction")
        return rigid.inputs if rigid else super().inputs

    @property
    def physical(self) -> PhysicalModel | None:
        return self._source("inertia") and self._source("potential")

    @property
    def has_forward_dynamics(self) -> bool:
        return self.definite

    @property
    def typical_pose(self) -> JointVector:
        return self.scales.centre

    def initial_state(self) -> State:
        rigid = self._source("friction")
        return rigid.initial_state() if rigid else np.zeros(0)

    def advance(self, state: State, qd: JointVector, dt: Scalar) -> State:
        """The state after moving at `qd` for `dt` seconds."""
        rigid = self._source("friction")
        return rigid.advance(state, qd, dt) if rigid else jnp.asarray(state)

    def step(self, state: State, motion: Motion, dt: Scalar) -> tuple[State, JointVector]:
        state = self.advance(state, motion.qd - motion.qdd * dt / 2, dt)
        return state, self._commanded(motion.q, motion.qd, self.required(state, motion))

    def required(self, state: State, motion: Motion) -> JointVector:
        """The generalised force Q_u that `motion` takes."""
        q, qd, qdd = motion.q, motion.qd, motion.qdd
        load = self._conservative_torque(q, qd, qdd)
        force = load + self.friction_torque(state, motion, load)
        if rigid := self._source("inertia"):
            force += rigid.rotor_matrix() @ qdd
        return force + self.residual(self.scales, q, qd, qdd) if self.residual else force

    def friction_torque(self, state: State, motion: Motion, load: JointVector) -> JointVector:
        """All the friction while the gearboxes transmit `load`."""
        torque = jnp.zeros(len(self.names))
        if rigid := self._source("friction"):
            torque += rigid.friction_torque(state, motion.qd, load, motion.temperature)
        return sum((loss(self.scales, motion.q, motion.qd) for loss in self.losses), torque)

    def delivered(self, q: JointVector, qd: JointVector, tau: JointVector) -> JointVector:
        """The generalised force Q_u that the logged torque gives."""
        return self.actuation.delivered(self.scales, q, qd, tau) if self.actuation else tau

    def inertia(self, q: JointVector, qd: JointVector) -> JointMatrix:
        """∇_q̇ ∇_q̇ᵀ L. It depends on q̇ only for a general learned Lagrangian."""
        rigid = self._source("inertia")
        mass = rigid.mass_matrix(q) if rigid else jnp.zeros((len(q), len(q)))
        return sum((term.mass(self.scales, q, qd) for term in self.conservative), mass)

    def energy(self, q: JointVector, qd: JointVector) -> Scalar:
        """The total energy, in J. Only friction, the residual and the drives change it."""
        total = sum((term.energy(self.scales, q, qd) for term in self.conservative), jnp.zeros(()))
        if rigid := self._source("inertia"):
            total += rigid.kinetic_energy(q, qd)
        if rigid := self._source("potential"):
            total += rigid.potential_energy(q)
        return total

    def mass_matrix(self, q: JointVector) -> JointMatrix:
        return self.inertia(q, jnp.zeros(len(q)))

    def gravity_torque(self, q: JointVector) -> JointVector:
        rest = self.at_rest(q)
        force = self._conservative_torque(q, rest.qd, rest.qdd)
        if self.residual:
            force += self.residual(self.scales, q, rest.qd, rest.qdd)
        return self._commanded(q, rest.qd, force)

    def acceleration(
        self, state: State, motion: Motion, tau: JointVector, iterations: int = 3
    ) -> JointVector:
        force = self.delivered(motion.q, motion.qd, tau)
        factor = (jnp.linalg.cholesky(self.inertia(motion.q, motion.qd)), True)

        def improve(_: Int[Array, ""] | None, qdd: JointVector) -> JointVector:
            missing = force - self.required(state, motion._replace(qdd=qdd))
            return qdd + jax.scipy.linalg.cho_solve(factor, missing)

        if self.residual is None and "friction" not in self.analytical:
            return improve(None, motion.qdd)
        return jax.lax.fori_loop(0, iterations, improve, jnp.asarray(motion.qdd))

    def _source(self, term: str) -> PhysicalModel | None:
        return self.rigid if term in self.analytical else None

    def _commanded(self, q: JointVector, qd: JointVector, force: JointVector) -> JointVector:
        return self.actuation.commanded(self.scales, q, qd, force) if self.actuation else force

    def _conservative_torque(
        self, q: JointVector, qd: JointVector, qdd: JointVector
    ) -> JointVector:
        """All but the analytical rotors, whose torque the gearboxes do not transmit."""
        torque = jnp.zeros(len(self.names))
        if self.physical:
            torque += self.physical.link_torque(q, qd, qdd)
        elif rigid := self._source("inertia"):
            torque += rigid.link_torque(q, qd, qdd) - rigid.gravity_torque(q)
        elif rigid := self._source("potential"):
            torque += rigid.gravity_torque(q)
        return sum((term.torque(self.scales, q, qd, qdd) for term in self.conservative), torque)
