"""Stability conditions on dx/dt = A x + network(x, u) + …, as matrices that must be negative.

Training penalises their eigenvalues, and `certificate` solves for their unknowns, in which they
are linear.
"""

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from torquefit.numerics.arrays import Array, Float, Scalar
from torquefit.numerics.integrators import rk_step, tableau
from torquefit.numerics.network import LEAK
from torquefit.numerics.stored import stored
from torquefit.statespace.models.core import StateSpace

Matrix = Float[Array, "_rows _columns"]
Square = Float[Array, "states states"]

SLOPES = {
    **dict.fromkeys(("tanh", "relu", "softplus"), (0.0, 1.0)),
    "leaky_relu": (LEAK, 1.0),
    "sigmoid": (0.0, 0.25),
    "gauss": (-0.858, 0.858),
    "linear": (1.0, 1.0),
}
"""Bounds on each activation's derivative."""

THROUGH_ORIGIN = ("tanh", "relu", "leaky_relu", "linear")
"""The activations with 0 ≤ σ(v)/v ≤ 1, which the thesis's theorems ask for."""

ISS_MARGIN = 1e-3
"""P₃ of Theorem 5.2.3 is this multiple of P₁, per time scale."""


@stored("stability_witness")
class Witness(eqx.Module):
    """The unknowns of a condition: V(x) = xᵀ·`lyapunov`·x, and one multiplier for each neuron.

    `condition` is "iss" (Theorem 5.2.3), "gas" (5.2.4), "sector" or "staged".
    """

    condition: str = eqx.field(static=True)
    lyapunov: Square
    multipliers: Float[Array, " neurons"]


def time_unit(model: StateSpace) -> Scalar:
    """The unit of time in which the conditions are written, so that their entries are near 1."""
    return jnp.exp(jnp.mean(model.log_time_scale))


def circle_factor(model: StateSpace) -> float:
    """The least m for which ⟨x, f⟩ + h·m·⟨f, f⟩ < 0 at every stage makes a step shrink ‖x‖.

    That holds when 2m·diag(b) + diag(b)·A + Aᵀ·diag(b) − b·bᵀ ⪰ 0. It is 0 for the differential
    equation itself, and infinite for a method with a stage of weight 0.
    """
    if model.adaptive:
        return 0.0
    scheme = tableau(model.integrator)
    b = np.array(scheme.b)
    if b.min() <= 0:
        return np.inf
    weighted = b[:, None] * scheme.matrix
    deficit = (np.outer(b, b) - weighted - weighted.T) / np.sqrt(np.outer(b, b))
    return float(np.linalg.eigvalsh(deficit)[-1] / 2)


def obstacle(model: StateSpace, condition: str) -> str | None:
    """Why `condition` cannot hold or does not apply, whatever the weights; None if it may."""
    network = model.dynamics.network
    if model.drifting:
        return "the positions are pure integrators, which never forget their start"
    if model.overflow is not None:
        return "the conditions do not cover what spills from one state into another"
    if model.rate_bound is not None:
        return "a bound on the derivative lets a large enough input outrun it"
    if condition == "staged":
        return "an adaptive method has no fixed stages" if model.adaptive else None
    if circle_factor(model) > 1:
        return f"the {model.integrator} method is not algebraically stable"
    if condition in ("iss", "gas") and network is not None:
        if len(network.weights) != 2:
            return "the theorem covers one hidden layer only"
        if network.activation not in THROUGH_ORIGIN:
            return f"{network.activation} does not keep 0 ≤ σ(v)/v ≤ 1"
    return None


def coupling(model: StateSpace) -> Square:
    """1 where P may be other than 0. A stop never raises xᵀPx if P ties its state to no other."""
    free = np.ones(model.states)
    free[: len(model.stops)] = [np.isinf(ends).all() for ends in model.stops]
    return np.maximum(np.outer(free, free), np.eye(model.states))


def layers(model: StateSpace) -> list[Matrix]:
    """The network's weights as maps from the whole state to dx/dt, in `time_unit`."""
    network = model.dynamics.network
    if network is None:
        return [jnp.zeros((1, model.states)), jnp.zeros((model.states, 1))]
    first, *middle, last = network.weights
    rates = time_unit(model) * jnp.exp(-model.log_time_scale).reshape(-1, 1)
    return [
        first[:, : model.states],
        *middle,
        rates * jnp.pad(last, ((model.positions, 0), (0, 0))),
    ]


def neurons(model: StateSpace, condition: str) -> int:
    """How many multipliers `condition` has."""
    stages = len(tableau(model.integrator).b) if condition == "staged" else 1
    return stages * sum(len(weight) for weight in layers(model)[:-1])


def theorem_factors(model: StateSpace, step: Scalar) -> tuple[Array, ...]:
    """W_x^l, W_a^o, W_x^h, h·m with m = 1, and ‖W_x^h‖², in `time_unit`."""
    hidden, out = layers(model)
    reach = 0.0 if model.adaptive else step / time_unit(model)
    gain = jnp.linalg.eigvalsh(hidden.T @ hidden)[-1]
    return model.core()[0] * time_unit(model), out, hidden, jnp.asarray(reach), gain


def theorem_matrices(
    factors: tuple[Array, ...], condition: str, lyapunov: Square, norm: Scalar
) -> tuple[Square, list[Square]]:
    """T of thesis (5.47) or (5.51), and every T₂,ᵢ of (5.48), as symmetric parts.

    The theorems hold if T ≺ 0 and T₂,ᵢ + λᵢ T ⪯ 0 with Σ λᵢ = 1. `norm` is ‖W_a^oᵀ P₁ W_a^o‖.
    """
    core, out, hidden, reach, gain = factors
    eye = np.eye(len(core), dtype=core.dtype)
    base = _symmetric(lyapunov @ core + reach * (core.T @ lyapunov @ core + norm * gain * eye))
    if condition == "iss":
        base = base + ISS_MARGIN * lyapunov
    gains = (eye + 2 * reach * core.T) @ lyapunov @ out
    return base, [_symmetric(gains[:, i : i + 1] @ hidden[i : i + 1]) for i in range(len(hidden))]


def sector_factors(model: StateSpace, step: Scalar, condition: str) -> tuple[Matrix, ...]:
    """Linear maps of (δx, δ of every neuron's output), from which `sector_matrix` is built.

    "sector" bounds one evaluation of the slope and relies on `circle_factor`; "staged" follows
    the stages of one step exactly, with neurons of their own for each.
    """
    size, weights = model.states, layers(model)
    core, reach = model.core()[0] * time_unit(model), step / time_unit(model)
    basis = jnp.eye(size + neurons(model, condition), dtype=core.dtype)
    before: list[Array] = []

    def slope(_: float, state: Matrix) -> Matrix:
        signal = state
        for weight in weights[:-1]:
            first = size + sum(map(len, before))
            before.append(weight @ signal)
            signal = basis[first : first + len(weight)]
        return core @ state + weights[-1] @ signal

    state = basis[:size]
    if condition == "staged":
        change = (rk_step(slope, state, reach, model.integrator) - state) / reach
        middle = state + reach / 2 * change
    else:
        change = slope(0.0, state)
        middle = state + reach * circle_factor(model) * change
    network = model.dynamics.network
    low, high = SLOPES[network.activation if network else "tanh"]
    arguments, values = jnp.concatenate(before), basis[size:]
    return middle, change, values - low * arguments, high * arguments - values


def sector_matrix(factors: tuple[Matrix, ...], lyapunov: Square, multipliers: Matrix) -> Matrix:
    """The change of δxᵀ P δx, plus Σ λᵢ (δwᵢ − low·δvᵢ)(high·δvᵢ − δwᵢ), which is never negative.

    If it is negative definite, any two runs with the same input converge. `multipliers` is the
    diagonal matrix of the λᵢ.
    """
    middle, change, above, below = factors
    return _symmetric(middle.T @ lyapunov @ change + above.T @ multipliers @ below)


def eigenvalues(model: StateSpace, witness: Witness, step: Scalar) -> Float[Array, "... size"]:
    """The eigenvalues of all matrices of the witness's condition, for one integrator step."""
    if witness.condition in ("sector", "staged"):
        factors = sector_factors(model, step, witness.condition)
        matrix = sector_matrix(factors, witness.lyapunov, jnp.diag(witness.multipliers))
        return jnp.linalg.eigvalsh(matrix)
    factors = theorem_factors(model, step)
    norm = jnp.linalg.eigvalsh(factors[1].T @ witness.lyapunov @ factors[1])[-1]
    base, terms = theorem_matrices(factors, witness.condition, witness.lyapunov, norm)
    shares = witness.multipliers / jnp.sum(witness.multipliers)
    return jnp.linalg.eigvalsh(
        jnp.stack([base, *(jnp.stack(terms) / shares[:, None, None] + base)])
    )


def largest_real_part(model: StateSpace) -> Scalar:
    """max Re eig(A), per second: what the weak barrier (5.54) keeps below zero."""
    unseen = model.unseen
    return jnp.max(jnp.linalg.eigvals(model.core()[0][unseen:, unseen:]).real)


def _symmetric(matrix: Matrix) -> Matrix:
    return (matrix + matrix.T) / 2
