"""A composed model's motion under logged torques, as a function fit to be differentiated."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from torquefit.logs.motion import Motion
from torquefit.mechanics.rigid_body import solve_inertia
from torquefit.models.structured.composed import ComposedModel


def roll_out(model: ComposedModel, state: Any, start: Motion, tau: Any, dt: Any) -> Array:
    """q and q̇, (steps, 2, n), after each step of `dt`, (steps,), under `tau`, (steps, n).

    Each step evaluates the dynamics once, at a midpoint extrapolated from the last step, and is
    of second order. Friction is too steep for an explicit method, whose gradients would explode,
    so its slope D enters implicitly: (M + ½ h D) (q̈ − q̈₀) = Q_u − required(midpoint, q̈₀).
    `start.qdd` is not read.
    """

    def advance(carry: Any, row: Any) -> tuple[Any, Array]:
        (state, (q, qd, guess)), (torque, h) = carry, row
        middle = start._replace(q=q + h / 2 * qd, qd=qd + h / 2 * guess, qdd=guess)
        state = model.advance(state, middle.qd, h)
        force = model.delivered(middle.q, middle.qd, torque)
        slope = jax.jvp(
            lambda qd: model.friction_torque(state, middle._replace(qd=qd), force),
            (middle.qd,),
            (jnp.ones_like(qd),),
        )[1]
        damping = jnp.diag(jax.lax.stop_gradient(jnp.maximum(slope, 0.0)))
        mass = model.inertia(middle.q, middle.qd) + h / 2 * damping
        qdd = guess + solve_inertia(mass, force - model.required(state, middle))
        after = jnp.stack([q + h * (qd + h / 2 * qdd), qd + h * qdd, qdd])
        return (state, after), after[:2]

    first = jnp.stack([start.q, start.qd, jnp.zeros_like(start.q)])
    return jax.lax.scan(advance, (state, first), (tau, dt))[1]
