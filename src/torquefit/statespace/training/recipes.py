"""Which recipe to try first, and what to vary in it."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from torquefit.statespace.training.linear import least_states
from torquefit.statespace.training.settings import LAGGED, Settings
from torquefit.statespace.training.task import Task
from torquefit.statespace.training.trials import Recipe, Trainer, fastest_pole

LARGE = 600
"""Parameters beyond which Adam gets further than Gauss-Newton in the same time."""
SMOOTH = 3.0
"""The least `Task.pace` at which the outputs can be states, with velocities of their own."""
POOR = 0.5
"""A linear model with a higher NRMSE says little about the order."""
NONLINEAR = 0.3
"""One with a higher NRMSE than this suggests a nonlinear output equation."""


def filled(recipe: Recipe, values: dict[str, Any]) -> Recipe:
    """`recipe` with those of `values` that it leaves open."""
    return replace(recipe, **{k: v for k, v in values.items() if getattr(recipe, k) is None})


def orders(outputs: int, most: int) -> list[int]:
    """The orders of the linear models to try."""
    if outputs <= 2:
        return list(range(outputs, most + 1))
    return sorted({min(outputs * times, most) for times in (1, 2, 3)})


def likely_hold(task: Task) -> str:
    """Inputs that move smoothly were sampled from a smooth signal; others came from a hold."""
    changes = np.diff(task.series.inputs[:100_000], axis=0)
    stepped = np.mean(changes == 0) > 0.3 or np.mean(changes**2) > 1.5
    return "constant" if stepped or task.pace >= 12 else "linear"


def first_recipe(trainer: Trainer, given: Settings, hold: str, order: int, score: float) -> Recipe:
    """From the linear `order` and its `score` follow the size, the optimiser and the integrator."""
    task, recipe = trainer.task, Recipe(**asdict(given))
    outputs = task.series.outputs.shape[1]
    if given.model in LAGGED:
        lag = None if given.model == "mlp" else max(2, -(-order // outputs))
        steps = int(np.ceil(3000 * given.effort))
        usual = {"hidden": (32,), "activation": "tanh", "lag": lag, "optimizer": "adam"}
        return filled(recipe, usual | {"iterations": steps})
    linear = given.model == "linear"
    structure = given.structure or ("outputs" if given.known_state else "latent")
    unsure = score > POOR and not linear
    least = 1 if linear else 2 * outputs if unsure else 2
    states = max(order, least, least_states(structure, outputs), len(given.known_state or ()))
    states = given.states or states
    recipe = filled(recipe, {"structure": structure, "states": states, "hold": hold})
    large = not linear and trainer.size(filled(recipe, {"hidden": (max(8, 2 * states),)})) > LARGE
    adam = bool(given.needs_adam) or (
        large if given.optimizer is None else "adam" in given.optimizer
    )
    free = given.structure in (None, "outputs") and not given.output_network
    if adam and large and unsure and free and task.pace >= SMOOTH and states >= 2 * outputs:
        states = given.states or 3 * outputs
        recipe = replace(
            recipe, structure="outputs", states=states, sketched=True, decay_factor=4.0
        )
    gentle = fastest_pole(trainer.linear_start(recipe), task) < 0.3
    width = 16 if task.short and states <= 4 else int(np.clip(2 * states, 8, 12))
    usual = {
        "optimizer": "adam" if adam else "gauss-newton",
        "integrator": "rk4" if not gentle else "euler" if adam and large else "heun",
        "hidden": (int(np.clip(4 * states, 32, 64)) if adam and large else width,),
        # On little data, straight pieces extrapolate more safely than curves.
        "activation": "leaky_relu" if task.short else "tanh",
        "output_network": False,
        "input_affine": False,
    }
    if given.horizon is not None and given.horizon < 8 and given.initial_state == "fitted":
        recipe = replace(recipe, initial_state="encoder")
    return replace(filled(recipe, usual), hidden=()) if linear else filled(recipe, usual)


def variations(
    task: Task, given: Settings, best: Callable[[], Recipe], most_states: int, linear_score: float
) -> Iterator[dict[str, Any]]:
    """Changes to the `best` recipe so far, which may move between two of them.

    The likeliest gains come first, since the budget can end the search at any point.
    """
    base, outputs = best(), task.series.outputs.shape[1]
    if given.known_state:  # Its values mean something in one structure only.
        given = replace(given, structure=base.structure)

    def vary(name: str, *values: Any) -> Iterator[dict[str, Any]]:
        if getattr(given, "weight_decay" if name == "decay_factor" else name) is None:
            yield from ({name: value} for value in values)

    if given.model in LAGGED:
        yield from vary("lag", 2 * base.lag, 4 * base.lag) if base.lag else ()
        yield from vary("decay_factor", 10.0, 0.1)
        return
    if given.normalization == "cross-validated":
        yield from vary(
            "time_scale", *(task.pace * task.series.step * 3.0**k for k in range(-3, 3))
        )
    if base.optimizer != "gauss-newton":
        yield from vary("decay_factor", *((1.0,) if base.sketched else (0.1, 4.0)))
        return
    if given.structure in (None, "outputs") and not given.output_network:
        outputs_first = {"structure": "outputs", "output_network": False}
        if outputs <= (base.states or 1) and task.pace >= SMOOTH:
            yield outputs_first | {"stops": False}
        if outputs <= (base.states or 1) and np.isfinite(task.limits).any() and base.hidden:
            yield outputs_first | {"stops": True}
        states = given.states or 2 * outputs
        if given.structure is None and task.pace >= SMOOTH and 2 * outputs <= states:
            for structure in ("second-order", "integrating"):
                yield outputs_first | {"structure": structure, "states": states, "stops": False}
    if given.model == "linear":
        return
    readout = [
        {"structure": "latent", "stops": False, **change}
        for change in vary("output_network", True)
        if given.structure in (None, "latent")
    ]
    yield from readout if linear_score > NONLINEAR else ()
    yield from vary("input_affine", True) if task.scarce else ()
    states = (best().states or 1) + 1
    # On scarce data more states seldom help; elsewhere one more often needs a second.
    reach = 1 if task.scarce else 2
    while given.states is None and states <= min(most_states, (best().states or 1) + reach):
        yield {"states": states}
        states += 1
    if task.pace < 12:
        yield from vary("hold", "linear" if best().hold == "constant" else "constant")
    yield from readout
    yield from vary("activation", "tanh", "softplus", "leaky_relu")
    yield from vary("decay_factor", *((5.0, 0.2) if task.scarce else (0.1, 5.0)))
    yield from vary("input_affine", False, True)
    if task.scarce and (hidden := best().hidden):
        yield from vary("hidden", (min(2 * hidden[0], 32),))
