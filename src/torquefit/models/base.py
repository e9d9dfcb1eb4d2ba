"""The interface that all torque models share."""

from abc import abstractmethod
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from torquefit.codegen import native
from torquefit.logs.motion import Motion
from torquefit.numerics.arrays import Array, Float, JointMatrix, JointVector, Scalar, State

_LONG_LOG = 50_000  # Rows from which a second kernel repays its tracing.
_STATE_CELLS = 400_000  # So many values of past states stay in the processor's cache.
_SETTLED = 1e-9  # In rad/s²: steps that differ by less give no direction to extrapolate along.


class TorqueModel(eqx.Module):
    """Joint torque from motion, one sample at a time, with an explicit state.

    A family implements `joints` and `step`, and overrides the rest where it knows better. Methods
    are pure JAX functions, so the same code is differentiated, compiled and exported.
    """

    def __repr__(self) -> str:
        return f"{type(self).__name__}(joints={self.joints})"

    @property
    @abstractmethod
    def joints(self) -> tuple[str, ...]:
        """The names of the n joints, in the order of every vector."""

    @abstractmethod
    def step(self, state: State, motion: Motion, dt: Scalar) -> tuple[State, JointVector]:
        """The new state and the link-side torque (n,), `dt` seconds after the previous sample.

        `dt` is 0 for the first sample. The torque belongs to the new state.
        """

    @property
    def inputs(self) -> tuple[str, ...]:
        """The fields of `Motion` that `step` reads."""
        return ("q", "qd", "qdd")

    @property
    def physical(self) -> Any:
        """The `TorqueModel` within this one that holds its masses, or None. Any class will do."""
        return None

    @property
    def has_forward_dynamics(self) -> bool:
        """Whether `acceleration` and `mass_matrix` mean anything for this model."""
        return self.physical is not None

    @property
    def typical_pose(self) -> JointVector | None:
        """(n,) a pose inside the training data, around which exports test themselves, or None."""
        closure = self.physical and self.physical.tree.closure
        return closure.home[: len(self.joints)] if closure else None

    def initial_state(self) -> State:
        """The state before the first sample: one flat vector, empty without memory."""
        return np.zeros(0)

    def with_payload(self, payload: Float[Array, "10"]) -> Self:
        """The model with another payload: ten inertial parameters in the payload link's frame."""
        if self.physical is None:
            return self
        return eqx.tree_at(lambda model: model.physical, self, self.physical.with_payload(payload))

    def details(self, state: State, motion: Motion, dt: Scalar) -> dict[str, Array]:
        """Further (n,) outputs of the same step, by column prefix, such as "std" or "learned"."""
        return {}

    def at_rest(self, q: JointVector) -> Motion:
        """The motion of standing still at `q`."""
        rest = jnp.zeros(len(self.joints))
        return Motion(q, rest, rest, rest, rest, None, q)

    def gravity_torque(self, q: JointVector) -> JointVector:
        """The torque that holds the robot at `q`, (n,), springs and counterbalance included."""
        if self.physical is not None:
            return self.physical.gravity_torque(q)
        return self.step(self.initial_state(), self.at_rest(q), 0.0)[1]

    def mass_matrix(self, q: JointVector) -> JointMatrix:
        """M(q), (n, n), rotors included."""
        if self.physical is not None:
            return self.physical.mass_matrix(q)
        rest = self.at_rest(q)
        torque = lambda qdd: self.step(self.initial_state(), rest._replace(qdd=qdd), 0.0)[1]  # noqa: E731
        return jax.jacfwd(torque)(rest.qdd)

    def acceleration(
        self, state: State, motion: Motion, tau: JointVector, iterations: int = 3
    ) -> Array:
        """Forward dynamics: the q̈ at which `step` gives `tau`, with the state held.

        Iterates q̈ ← q̈ + M⁻¹ (τ − step(q̈)) from `motion.qdd`. One iteration is exact where the
        torque is M q̈ plus terms without q̈; the others take up friction that grows with the load
        and learned corrections. Each step is extrapolated along the last (Anderson), because a
        correction's slope need not be small beside M.
        """
        factor = (jnp.linalg.cholesky(self.mass_matrix(motion.q)), True)

        def improve(count: Any, last: tuple[Array, ...]) -> tuple[Array, ...]:
            qdd, earlier, target = last
            missing = tau - self.step(state, motion._replace(qdd=qdd), 0.0)[1]
            step = jax.scipy.linalg.cho_solve(factor, missing)
            change = jax.lax.stop_gradient(step - earlier)
            share = change @ jax.lax.stop_gradient(step) / (change @ change + _SETTLED**2)
            return qdd + step - (count > 0) * share * (qdd + step - target), step, qdd + step

        first = jnp.asarray(motion.qdd)
        return jax.lax.fori_loop(0, iterations, improve, (first, 0 * first, first))[0]


class Predictor:
    """Runs one model over whole logs, compiled once with its parameters folded in."""

    def __init__(self, model: TorqueModel, *, details: bool = False) -> None:
        def advance(_: None, state: State, row: tuple[Motion, Any]) -> tuple[Array, Any]:
            extra = model.details(state, *row) if details else {}
            state, tau = model.step(state, *row)
            return state, {"tau": tau, **extra}

        self._model = model
        self._scan, self._states, self._each = native.kept(
            ("predictor", details, model),
            lambda: (
                native.scan_rows(advance),
                native.scan_rows(lambda _, state, row: (model.step(state, *row)[0], state)),
                native.map_rows(lambda _, row: advance(None, *row)[1]),
            ),
        )

    def outputs(self, motion: Motion, dt: np.ndarray) -> dict[str, np.ndarray]:
        """The torque as "tau", and any details, each (rows, n), from the initial state on.

        In a long log only the state is computed in order; the rest runs on lanes and threads.
        """
        motion, state = motion.only(self._model.inputs), self._model.initial_state()
        if len(dt) < _LONG_LOG:
            return self._scan(None, state, (motion, dt))[1]
        pieces, length = [], 1 + _STATE_CELLS // (1 + len(state))
        for start in range(0, len(dt), length):
            rows = (motion.rows(slice(start, start + length)), dt[start : start + length])
            state, before = self._states(None, state, rows)
            pieces.append(self._each(None, (before, rows)))
        return {key: np.concatenate([piece[key] for piece in pieces]) for key in pieces[0]}

    def one_step(self, motion: Motion, dt: np.ndarray, measured: np.ndarray) -> np.ndarray:
        """The torque, (rows, n), of a model that is told each previous row's `measured` torque."""
        step = self._model.step_measured  # type: ignore[attr-defined]
        previous = np.concatenate([np.full_like(measured[:1], np.nan), measured[:-1]])
        scan = native.scan_rows(lambda _, state, row: step(state, *row))
        rows = (motion.only(self._model.inputs), dt, previous)
        return scan(None, self._model.initial_state(), rows)[1]

    def __call__(self, motion: Motion, dt: np.ndarray) -> np.ndarray:
        """The torque, (rows, n)."""
        return self.outputs(motion, dt)["tau"]
