"""An actuator network in a loop with the links that it drives."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_factor, cho_solve

from torquefit.codegen import native
from torquefit.errors import JobError
from torquefit.estimation.descent import mean_rms
from torquefit.estimation.training import take
from torquefit.identify.problem import Problem
from torquefit.identify.rows import Rows
from torquefit.logs.motion import Motion
from torquefit.models.physical import PhysicalModel
from torquefit.models.structured.actuator import ActuatorModel
from torquefit.numerics.arrays import Array, Float, Int, JointRows, JointVector, Scalar

_WINDOW, _SUBSTEPS = 24, 8
_LOST = 1.0
"""In rad or m: a free run with such an error has diverged."""


class Logged(NamedTuple):
    """The rows that a roll-out stays near, with the model's `states` and each joint's `inertia`."""

    q: JointRows
    qd: JointRows
    ref: JointRows
    tau: JointRows
    inertia: JointRows
    states: Float[Array, "rows _"]
    dt: Float[Array, " rows"]
    stretch: Float[Array, " rows"]

    @classmethod
    def of(cls, rows: Rows, model: ActuatorModel, rigid: PhysicalModel) -> "Logged":
        """`model` is without its `rigid` part."""
        states = rows.scan(lambda *now: (model.observe(*now)[0],) * 2, model.initial_state())
        inertia = native.map_rows(lambda _, q: rigid.mass_matrix(q).diagonal())(None, rows.motion.q)
        motion = rows.motion.q, rows.motion.qd, rows.motion.ref
        return cls(*motion, rows.tau, inertia, states, rows.dt, rows.stretch)  # type: ignore[arg-type]


def _gains(model: ActuatorModel, step: Scalar) -> tuple[JointVector, JointVector]:
    """What the core adds to the inertia, and its stiffness, for an implicit step."""
    assert model.core is not None and model.error is not None
    stiffness, damping = model.core[:, 0] / model.error, model.core[:, 1] / model.scales.speed
    return step * damping + step**2 * stiffness, stiffness


def roll_out_error(model: ActuatorModel, log: Logged, first: Int[Array, " windows"]) -> Scalar:
    """How far joints stray from the log under the network, in typical position errors.

    The logged torque gives the logged motion, so the deviation d obeys M_jj d̈ = τ_network − τ.
    """

    def advance(carry: Any, row: Logged) -> Any:
        state, away, speed = carry
        away += row.dt * speed
        motion = Motion(row.q + away, row.qd + speed, 0 * away, ref=row.ref)
        state, torque = model.step(state, motion, row.dt)
        speed += row.dt * (torque - row.tau) / (row.inertia + _gains(model, row.dt)[0])
        return (state, away, speed), away

    def window(start: Array) -> Array:
        rows = jnp.minimum(start + 1 + jnp.arange(_WINDOW), len(log.dt) - 1)
        zero = jnp.zeros_like(log.q[0])
        away = jax.lax.scan(advance, (log.states[start], zero, zero), take(log, rows))[1]
        return away * (log.stretch[rows] == log.stretch[start])[:, None]

    away = jax.vmap(window)(first).reshape(-1, len(model.joints))
    return mean_rms(jnp.arcsinh(away / model.error))


def free_run(model: ActuatorModel, rigid: PhysicalModel) -> Callable[..., JointRows]:
    """From (dt, ref, the first q) to the positions of `rigid` under the network's torque."""
    model = replace(model, rigid=None)

    def advance(_: None, carry: Any, row: Any) -> tuple[Any, JointVector]:
        ref, step = row[0], row[1] / _SUBSTEPS

        def substep(_: Any, carry: Any) -> Any:
            own, friction, q, qd = carry
            motion = Motion(q, qd, 0 * q, ref=ref)
            own, torque = model.step(own, motion, step)
            friction, needed = rigid.step(friction, motion, step)
            added, stiffness = _gains(model, step)
            mass = cho_factor(rigid.mass_matrix(q) + jnp.diag(added))
            qd = qd + step * cho_solve(mass, torque - needed - step * stiffness * qd)
            return own, friction, q + step * qd, qd

        carry = jax.lax.fori_loop(0, _SUBSTEPS, substep, carry)
        return carry, carry[2]

    scan = native.scan_rows(advance)

    def run(dt: np.ndarray, ref: JointRows, start: JointVector) -> JointRows:
        # Between two rows, the command is the earlier one's.
        first = model.initial_state(), rigid.initial_state(), start, 0 * start
        return scan(None, first, (np.vstack([ref[:1], ref[:-1]]), dt))[1]

    return run


def check_free_runs(model: ActuatorModel, rigid: PhysicalModel, problem: Problem) -> None:
    """Refuse a network under which the robot runs away from a training log."""
    simulate = free_run(model, replace(rigid, thermal=False))
    for log, run in zip(problem.recordings, problem.runs, strict=True):
        q = run.motion.q
        error = np.abs(simulate(run.dt, run.motion.ref, q[0]) - q).max(axis=0)
        if lost := np.array(problem.joints)[~(error < _LOST)].tolist():
            raise JobError(
                f"{log.source}: driven by the actuator network, {', '.join(lost)} runs away from "
                "this training log, so there is no model. Leave prior on, or use --model servo."
            )
