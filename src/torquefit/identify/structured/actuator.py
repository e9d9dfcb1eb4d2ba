"""The preset with an actuator network, survey 3.4.2."""

from dataclasses import replace
from typing import Annotated, Any

import jax
import numpy as np
from scipy.optimize import lsq_linear

from torquefit.errors import InputError
from torquefit.estimation.descent import TrainingSet, descend, mean_rms
from torquefit.estimation.options import Hidden, Iterations, between
from torquefit.identify.hybrid.guard import BOUND_QUANTILE
from torquefit.identify.problem import Fitted, Problem
from torquefit.identify.rows import Rows
from torquefit.identify.structured.actuator_loop import Logged, check_free_runs, roll_out_error
from torquefit.identify.structured.terms import ERROR_SIZE
from torquefit.logs.motion import Motion
from torquefit.models.structured.actuator import SIGNALS, ActuatorModel
from torquefit.numerics.arrays import Array, Float, JointRows
from torquefit.numerics.network import MLP

_SOFTEST = 0.3
"""The least torque of the core at a typical error or speed, as a share of the torque's spread."""
_ROOM = 2.0
"""The bound in multiples of what the logs need, which so lies where tanh is nearly straight."""
_WINDOWS, _TORQUE_WEIGHT = 32, 0.3


def actuator(
    problem: Problem,
    *,
    prior: bool = True,
    history: Annotated[float, between(1e-4, 100)] = 0.2,
    lags: Annotated[int, between(1, 12)] = 3,
    hidden: Hidden = (16, 16),
    iterations: Iterations = 2000,
) -> Fitted:
    """A small network for each joint, on the recent position errors and speeds.

    Args:
        prior: Add the physical model's torque, if there is a description.
        history: The longest time constant of the history, in s. Each next is a quarter of it.
        lags: The number of time constants.
        hidden: The hidden layers of a joint's network.
        iterations: The most training steps.
    """
    rows, rng = Rows.of(problem), np.random.default_rng(problem.seed)
    rigid, out_of_fold = rows.physical() if problem.robot else (None, None)
    additive, error, notes = prior and rigid is not None, None, []
    if rows.motion.ref is not None:
        error = np.maximum((rows.motion.ref - rows.motion.q).std(axis=0), 1e-9)
    elif additive:
        notes.append("The logs have no ref_ columns, so the network reads speeds alone.")
    else:
        raise InputError(
            "Without the physical model, the actuator network needs the position reference. "
            "Log it as ref_<joint>, or give a description and leave prior on."
        )
    sizes = (SIGNALS * (lags + 1), *hidden, 1)
    model = ActuatorModel(
        names=problem.joints,
        scales=rows.scales,
        networks=tuple(MLP.random(rng, sizes, last_scale=0.0) for _ in problem.joints),
        size=rows.scales.torque * (ERROR_SIZE if additive else 1.0),
        lags=history / 4.0 ** np.arange(lags),
        error=error,
        rigid=rigid,
        additive=additive,
    )

    def observe(state: Any, motion: Motion, dt: Any) -> tuple[Any, Any]:
        state, *seen = model.observe(state, motion, dt)
        return state, seen

    base, inputs = rows.scan(observe, model.initial_state())
    unseen = out_of_fold if additive and out_of_fold is not None else base
    model = replace(model, core=None if additive else _core(inputs, rows.tau))
    left = rows.tau - base - jax.vmap(model.learned)(inputs)
    bound = _ROOM * np.quantile(np.abs(left), BOUND_QUANTILE, axis=0) + 1e-12
    model, index = replace(model, bound=bound), np.arange(len(inputs))
    alone = replace(model, rigid=None)
    logged = Logged.of(rows, alone, rigid) if rigid is not None and not additive else None
    samples = TrainingSet(
        _loss,
        (inputs, rows.tau - base, index),
        rows.fold,
        unseen=(inputs, rows.tau - unseen, index),
    )
    options: dict[str, Any] = {
        "steps": iterations,
        "seed": problem.seed,
        "progress": problem.progress,
    }
    start, shared = (
        (model.networks, np.zeros((len(bound), 2))),
        (replace(alone, networks=()), logged),
    )
    descent = descend(samples, start, shared, problem.tuning_fold, problem.check_fold, **options)
    predicted, checked = np.full(base.shape, np.nan), _trained(model, descent.checked)
    predicted[rows.held] = unseen[rows.held] + jax.jit(jax.vmap(checked.learned))(inputs[rows.held])
    final = _trained(model, descent.final)
    if rigid is not None and not additive:
        check_free_runs(final, rigid, problem)
    return Fitted(final, rows.by_run(predicted), (*notes, descent.note))


def _core(inputs: Float[Array, "rows n inputs"], tau: JointRows) -> Float[Array, "n 2"]:
    """The PD law that is nearest to the torque, beside dry friction and an offset.

    Its gains stay positive, as nothing else pulls a joint back once the network is at its bound.
    """
    gains = []
    for signals, torque in zip(inputs.swapaxes(0, 1), tau.T, strict=True):
        columns = np.column_stack([signals[:, :SIGNALS] * [1, -1, -1], np.ones(len(torque))])
        least = [*2 * [_SOFTEST * torque.std() + 1e-12], -np.inf, -np.inf]
        gains.append(lsq_linear(columns, torque, (least, np.inf)).x[:2])
    return np.array(gains)


def _trained(model: ActuatorModel, parameters: Any) -> ActuatorModel:
    """With the networks, and with the core's gains changed by the logarithms of their factors."""
    networks, change = parameters
    core = None if model.core is None else model.core * np.e**change
    return replace(model, networks=networks, core=core)


def _loss(parameters: Any, shared: tuple[ActuatorModel, Logged | None], batch: Any) -> Array:
    """The torque's error. Where the network alone drives the links, that of roll-outs too."""
    model, (inputs, torque, index) = _trained(shared[0], parameters), batch
    error = mean_rms((jax.vmap(model.learned)(inputs) - torque) / model.scales.torque)
    if shared[1] is None:
        return error
    return _TORQUE_WEIGHT * error + roll_out_error(model, shared[1], index[:_WINDOWS])
