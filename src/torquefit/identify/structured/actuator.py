"""The preset with an actuator network, survey 3.4.2."""

from dataclasses import replace
from typing import Annotated, Any

import jax
import numpy as np
from jax import Array

from torquefit.errors import InputError
from torquefit.estimation.descent import TrainingSet, descend, mean_rms
from torquefit.estimation.options import Hidden, Iterations, between
from torquefit.identify.problem import Fitted, Problem
from torquefit.identify.rows import Rows
from torquefit.identify.structured.terms import ERROR_SIZE
from torquefit.logs.motion import Motion
from torquefit.models.structured.actuator import SIGNALS, ActuatorModel
from torquefit.numerics.network import MLP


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
    samples = TrainingSet(
        _loss, (inputs, rows.tau - base), rows.fold, unseen=(inputs, rows.tau - unseen)
    )
    shared = replace(model, networks=(), rigid=None)
    options: dict[str, Any] = {
        "steps": iterations,
        "seed": problem.seed,
        "progress": problem.progress,
    }
    descent = descend(
        samples, model.networks, shared, problem.tuning_fold, problem.check_fold, **options
    )
    predicted, checked = np.full(base.shape, np.nan), replace(model, networks=descent.checked)
    predicted[rows.held] = unseen[rows.held] + jax.jit(jax.vmap(checked.learned))(inputs[rows.held])
    final = replace(model, networks=descent.final)
    return Fitted(final, rows.by_run(predicted), (*notes, descent.note))


def _loss(networks: Any, model: ActuatorModel, batch: Any) -> Array:
    learned = jax.vmap(replace(model, networks=networks).learned)(batch[0])
    return mean_rms((learned - batch[1]) / model.scales.torque)
