"""The state of a network from measured outputs.

A free run starts by one of the four methods of thesis sec. 3.2, or by least squares. Prediction one
step ahead uses an extended Kalman filter.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from torquefit.codegen import native
from torquefit.numerics.arrays import Array, Float, Int, Scalar
from torquefit.numerics.stored import stored
from torquefit.statespace.models.core import DIVERGED, AffineNetwork, StateSpace
from torquefit.statespace.models.rollout import chunks, rollout
from torquefit.statespace.models.series import Series, Windows

_NUDGE = 1e-6
_FRACTIONS = np.array([0.0, 1.0, 0.3, 0.05])
"""The line search: these shares of a Gauss-Newton step are simulated together."""
_MOST_STEPS, _STALLED = 12, 0.99
"""The fit ends when no window's cost falls below this share of what it was."""

Belief = tuple[Float[Array, " states"], Float[Array, "states states"]]
"""The state and its covariance."""


@stored("encoder")
class Encoder(eqx.Module):
    """x = map(u and y at the last `lag` times, `spacing` seconds apart): thesis (3.3).

    With `derivatives`, it reads only the values and derivatives at the last of those times,
    from a fitted polynomial: the third method of sec. 3.2.
    """

    map: AffineNetwork
    lag: int = eqx.field(static=True)
    spacing: float = eqx.field(static=True)
    derivatives: bool = eqx.field(static=True, default=False)

    def features(self, series: Series, rows: Int[Array, " rows"]) -> Float[Array, "rows features"]:
        """What `map` reads for the state in each of `rows`."""
        history = series.history(rows, self.lag, self.spacing)
        if not self.derivatives:
            return history
        powers = np.vander(np.linspace(-1, 0, self.lag), min(self.lag, 3), increasing=True)
        terms = np.linalg.pinv(powers) @ history.reshape(len(rows), self.lag, -1)
        return terms.reshape(len(rows), -1)

    def __call__(self, series: Series, rows: Int[Array, " rows"]) -> Float[Array, "rows states"]:
        return np.asarray(self.map(self.features(series, rows)))


@stored("state_prior")
class StatePrior(eqx.Module):
    """Where the states lay in training, x = mean + root·N(0, I), and the noise on each output."""

    mean: Float[Array, " states"]
    root: Float[Array, "states states"]
    noise: Float[Array, " outputs"]

    def refitted(
        self, states: Float[Array, "rows states"], errors: Float[Array, "rows outputs"], rows: int
    ) -> "StatePrior":
        """`of` these states, unless they have diverged."""
        return self.of(states, errors, rows) if np.abs(states).max() < DIVERGED else self

    @classmethod
    def of(
        cls, states: Float[Array, "rows states"], errors: Float[Array, "rows outputs"], rows: int
    ) -> "StatePrior":
        """From simulated states and their output errors; `rows` is the length of a warm-up.

        An error that stays constant through a warm-up only shifts the fitted state, so the noise
        is what remains within such stretches.
        """
        covariance = np.atleast_2d(np.cov(states.T, bias=True))
        values, vectors = np.linalg.eigh(covariance)
        root = vectors * np.sqrt(np.maximum(values, 0) + 1e-6 * values[-1] + 1e-12)
        rows = min(max(rows, 2), len(errors))
        blocks = np.ma.masked_invalid(errors[: len(errors) // rows * rows])
        variance = blocks.reshape(-1, rows, errors.shape[1]).var(axis=1, ddof=1).mean(axis=0)
        return cls(states.mean(axis=0), root, np.sqrt(np.ma.filled(variance, 1.0)) + 1e-6)


def fit_states(
    model: StateSpace, prior: StatePrior, series: Series, windows: Windows
) -> Float[Array, "windows states"]:
    """The most probable state in each window's first row, given the window's outputs.

    Gauss-Newton on ‖z‖² + Σ ((ŷ − y) / noise)², where x₀ = mean + root·z. Differences stand in
    for derivatives so that the free-run kernel is the only one to compile.
    """
    mean, root = np.asarray(prior.mean), np.asarray(prior.root)
    count, size = len(windows), len(mean)
    measured, rows = series.outputs[windows.rows], np.arange(count)

    def errors(trials: np.ndarray) -> np.ndarray:
        """(trials, windows, states) to (trials, rows, outputs)."""
        repeated = windows[np.tile(rows, len(trials))]
        outputs = rollout(model, series, repeated, mean + trials.reshape(-1, size) @ root.T)[1]
        scaled = (outputs.reshape(len(trials), *measured.shape) - measured) / prior.noise
        return np.where(np.isnan(measured), 0.0, np.clip(np.nan_to_num(scaled, nan=1e9), -1e9, 1e9))

    def per_window(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, windows.offsets)

    guess = np.zeros((count, size))
    for _ in range(_MOST_STEPS):
        base, *nudged = errors(guess + _NUDGE * np.eye(size + 1, size, -1)[:, None])
        jacobian = (np.array(nudged) - base) / _NUDGE
        gram = per_window(np.einsum("irk,jrk->rij", jacobian, jacobian)) + np.eye(size)
        gradient = per_window(np.einsum("irk,rk->ri", jacobian, base)) + guess
        step = (np.linalg.pinv(gram, hermitian=True) @ gradient[..., None])[..., 0]
        trials = guess - _FRACTIONS[:, None, None] * step
        costs = per_window((errors(trials) ** 2).sum(axis=2).T) + (trials**2).sum(axis=2).T
        guess = trials[costs.argmin(axis=1), rows]
        if np.all(costs.min(axis=1) >= _STALLED * costs[:, 0]):
            break
    return mean + guess @ root.T


def first_belief(prior: StatePrior) -> Belief:
    return jnp.asarray(prior.mean), jnp.asarray(prior.root @ prior.root.T)


def propagate(
    model: StateSpace, prior: StatePrior, drift: Scalar, belief: Belief, drive: tuple
) -> Belief:
    """x ← F(x, u) and P ← J P Jᵀ + drift · h · P₀, with J = ∂F/∂x and the prior's P₀."""
    state, covariance = belief
    moved, pullback = jax.vjp(lambda x: model.advance(x, *drive), state)
    (slope,) = jax.vmap(pullback)(jnp.eye(len(state)))
    return moved, slope @ covariance @ slope.T + drift * drive[2] * first_belief(prior)[1]


def correct(
    model: StateSpace,
    prior: StatePrior,
    belief: Belief,
    inputs: Float[Array, " inputs"],
    measured: Float[Array, " outputs"],
) -> Belief:
    """The Kalman update, output by output, which needs no inverse. NaN means not measured."""
    before, covariance = belief
    errors = measured - model.output(before, inputs)
    slopes, state = jax.jacrev(model.output)(before, inputs), before
    for error, slope, noise in zip(errors, slopes, prior.noise, strict=True):
        known = ~jnp.isnan(error)
        cross = covariance @ slope
        gain = jnp.where(known, cross / (slope @ cross + noise**2), 0.0)
        state = state + gain * jnp.where(known, error - slope @ (state - before), 0.0)
        covariance = covariance - jnp.outer(gain, cross)
    return state, (covariance + covariance.T) / 2


def _row(shared: tuple, belief: Belief, row: tuple) -> tuple[Belief, Float[Array, " outputs"]]:
    (model, prior, drift), (fresh, *drive, measured) = shared, row
    belief = jax.tree.map(lambda a, b: jnp.where(fresh > 0, a, b), first_belief(prior), belief)
    output = model.output(belief[0], drive[0])
    belief = correct(model, prior, belief, drive[0], measured)
    return propagate(model, prior, drift, belief, tuple(drive)), output


_run = native.scan_rows(_row)


def observe(
    model: StateSpace, prior: StatePrior, drift: float, series: Series, windows: Windows
) -> Float[Array, "rows outputs"]:
    """The outputs at `windows.rows`, each predicted from the measurements before it."""
    belief, outputs = (np.zeros(model.states), np.eye(model.states)), []
    for chunk in chunks(series, windows):
        rows = (chunk.fresh, *chunk.drive, series.outputs[chunk.rows])
        belief, predicted = _run((model, prior, drift), belief, rows)
        outputs.append(predicted[: chunk.used])
    return np.concatenate(outputs)
