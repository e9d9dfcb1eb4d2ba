"""A model's dynamics under implicit constraints and outside forces, survey 2.3."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from torquefit.codegen import native
from torquefit.errors import InputError, JobError
from torquefit.mechanics import constraints
from torquefit.mechanics.constraints import Constraint
from torquefit.mechanics.kinematics import frame_pose
from torquefit.models.base import TorqueModel
from torquefit.models.structured.samples import checked_rows, over_samples, users_functions
from torquefit.numerics.arrays import (
    Array,
    Float,
    JointMatrix,
    JointRows,
    JointVector,
    Scalar,
    State,
)
from torquefit.numerics.integrators import rk_step
from torquefit.numerics.precision import float64

Law = Callable[[JointVector, JointVector, Scalar], JointVector]
"""A JAX function of (q, q̇, t) that gives a generalised force, (n,)."""

_MET = 1e-6
"""A constraint counts as met to within a micrometre or a microradian."""
_FIRST_ITERATIONS, _ITERATIONS = 30, 2
"""Newton steps onto the constraints: the start may be far off, and a time step is not."""


@dataclass(frozen=True, eq=False)
class Mechanism:
    """M q̈ = Q + Aᵀ λ with A q̈ = b. Q is the model's force under τ, plus the outside forces.

    Methods take (n,) vectors or (rows, n) arrays and return NumPy arrays in float64. `t` is the
    time in s. The model's own state, such as the friction's memory, is held at its initial value
    except in `simulate`.
    """

    _model: TorqueModel
    _constraint: Constraint = field(default_factory=Constraint)
    _forces: tuple[Law, ...] = ()

    @property
    def joints(self) -> tuple[str, ...]:
        """The names of the n joints."""
        return self._model.joints

    def constrained(
        self,
        position: Callable[[JointVector, Scalar], Array] | None = None,
        velocity: Callable[[JointVector, JointVector, Scalar], Array] | None = None,
        *,
        recovery: float = 0.0,
    ) -> "Mechanism":
        """This mechanism under position(q, t) = 0 and velocity(q, q̇, t) = 0, and no others.

        Both are JAX functions that return a scalar or a vector, whose rows may be redundant.
        `recovery`, in 1/s, makes `acceleration` pull a violation back, for use with an
        integrator of your own; `simulate` needs none.
        """
        if not 0 <= recovery < np.inf:
            raise InputError(f"recovery is {recovery}. Give a rate of 0 or more, in 1/s.")
        return replace(self, _constraint=Constraint(position, velocity, recovery))

    def with_force(self, law: Law) -> "Mechanism":
        """This mechanism with the further generalised force law(q, q̇, t), (n,)."""
        return replace(self, _forces=(*self._forces, law))

    def position(self, q: ArrayLike, link: str) -> Float[Array, "*batch 3"]:
        """The origin of `link` in the root link's frame, (3,) in m. Constraints may call it."""
        if self._model.physical is None:
            raise InputError("This model has no geometry. Write the constraint in q alone.")
        tree = self._model.physical.tree
        return self._each(lambda q, _: frame_pose(tree, q, link)[1], 0.0, q=q)

    def equation(
        self, q: ArrayLike, qd: ArrayLike, t: ArrayLike = 0.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """A and b of A q̈ = b, survey (37)."""
        return self._each(self._constraint.equation, t, q=q, qd=qd)

    def acceleration(
        self, q: ArrayLike, qd: ArrayLike, tau: ArrayLike, t: ArrayLike = 0.0
    ) -> np.ndarray:
        """q̈ = M⁻¹ Q + M⁻¹ Aᵀ (A M⁻¹ Aᵀ)⁺ (b − A M⁻¹ Q), survey (47)."""
        return self._each(self._acceleration, t, q=q, qd=qd, tau=tau)

    def multipliers(
        self, q: ArrayLike, qd: ArrayLike, tau: ArrayLike, t: ArrayLike = 0.0
    ) -> np.ndarray:
        """λ = (A M⁻¹ Aᵀ)⁺ (b − A M⁻¹ Q): the force along each row of A, survey (44)."""
        return self._each(self._multipliers, t, q=q, qd=qd, tau=tau)

    def invariant_residual(
        self,
        q: ArrayLike,
        qd: ArrayLike,
        qdd: ArrayLike,
        tau: ArrayLike,
        t: ArrayLike = 0.0,
        *,
        directions: Callable[[JointVector], Array] | None = None,
    ) -> np.ndarray:
        """The force that the model lacks for this motion, whatever the reaction, survey (66).

        `directions` is a JAX function of q that gives (n, k) generalised forces, by default the
        n joints. The result is the k amounts of them.
        """

        def residual(
            q: JointVector, qd: JointVector, qdd: JointVector, tau: JointVector, t: Scalar
        ) -> Float[Array, " directions"]:
            mass, force = self._free(q, qd, tau, t)
            along = np.eye(len(q)) if directions is None else directions(q).reshape(len(q), -1)
            matrix = self._constraint.equation(q, qd, t)[0]
            return constraints.invariant_residual(matrix, mass @ qdd - force, along)

        return self._each(residual, t, q=q, qd=qd, qdd=qdd, tau=tau)

    @float64
    @users_functions()
    def simulate(
        self, q: ArrayLike, qd: ArrayLike, time: ArrayLike, torque: Law | None = None
    ) -> dict[str, JointRows]:
        """The signals "q", "qd", "qdd" and "tau", each (rows, n), at the rising times `time`.

        Takes one RK4 step per row under τ = torque(q, q̇, t), and projects the start and each
        step onto the constraints, so that there is no drift.
        """
        count, time = len(self.joints), np.asarray(time, float)
        (q,), (qd,) = checked_rows(1, count, q=np.array([q]), qd=np.array([qd]))
        if time.ndim != 1 or not len(time) or not np.all(np.diff(time) > 0):
            raise InputError("time must be a row of rising times, in s.")
        drive = torque or (lambda q, qd, t: jnp.zeros(count))

        def project(x: Float[Array, "2 n"], t: Scalar, iterations: int) -> Float[Array, "2 n"]:
            mass = self._model.mass_matrix(x[0])
            return jnp.stack(self._constraint.project(mass, x[0], x[1], t, iterations))

        def advance(
            _: None, carry: tuple[Float[Array, "2 n"], State], row: tuple[Scalar, Scalar]
        ) -> tuple[tuple, dict[str, JointVector]]:
            (x, state), (t, dt) = carry, row

            @jax.jit
            def slope(fraction: float, x: Float[Array, "2 n"]) -> Float[Array, "2 n"]:
                now, (q, qd) = t + fraction * dt, x
                return jnp.stack([qd, self._acceleration(q, qd, drive(q, qd, now), now, state)])

            sample = {"q": x[0], "qd": x[1], "qdd": slope(0.0, x)[1], "tau": drive(x[0], x[1], t)}
            motion = self._model.at_rest(x[0])._replace(qd=x[1], qdd=sample["qdd"])
            after = project(rk_step(slope, x, dt), t + dt, _ITERATIONS)
            return (after, self._model.step(state, motion, dt)[0]), sample

        def begin(x: Float[Array, "2 n"], t: Scalar) -> tuple[Float[Array, "2 n"], Scalar]:
            x = project(x, t, _FIRST_ITERATIONS)
            return x, jnp.linalg.norm(self._constraint.position_error(x[0], t))

        start, violation = native.function(begin)(np.stack([q, qd]), time[0])
        if not violation < _MET:
            raise InputError("No pose near q meets the constraint. Start from one that does.")
        carry, rows = (start, self._model.initial_state()), (time, np.diff(time, append=time[-1]))
        samples = native.scan_rows(advance)(None, carry, rows)[1]
        if not np.isfinite(samples["qdd"]).all():
            raise JobError("The simulation diverged. Take shorter time steps.")
        return samples

    def _response(
        self,
        q: JointVector,
        qd: JointVector,
        tau: JointVector,
        t: Scalar,
        state: State | None = None,
    ) -> tuple[JointMatrix, JointVector]:
        """M⁻¹ P, which turns a further force into acceleration, and the acceleration without."""
        mass, force = self._free(q, qd, tau, t, state)
        gain, forced = constraints.response(mass, *self._constraint.equation(q, qd, t))
        return gain, gain @ force + forced

    def _acceleration(
        self,
        q: JointVector,
        qd: JointVector,
        tau: JointVector,
        t: Scalar,
        state: State | None = None,
    ) -> JointVector:
        return self._response(q, qd, tau, t, state)[1]

    def _multipliers(
        self, q: JointVector, qd: JointVector, tau: JointVector, t: Scalar
    ) -> Float[Array, " constraints"]:
        mass, force = self._free(q, qd, tau, t)
        return constraints.multipliers(mass, *self._constraint.equation(q, qd, t), force)

    def _free(
        self,
        q: JointVector,
        qd: JointVector,
        tau: JointVector,
        t: Scalar,
        state: State | None = None,
    ) -> tuple[JointMatrix, JointVector]:
        """M and Q."""
        state = self._model.initial_state() if state is None else state
        mass = self._model.mass_matrix(q)
        free = self._model.acceleration(state, self._model.at_rest(q)._replace(qd=qd), tau)
        return mass, sum((law(q, qd, t) for law in self._forces), mass @ free)

    def _each(self, function: Callable[..., Any], t: ArrayLike, **vectors: ArrayLike) -> Any:
        return over_samples(function, len(self.joints), t, **vectors)
