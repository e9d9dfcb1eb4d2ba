"""A learned system as a C package."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from torquefit.errors import InputError
from torquefit.exports.c_functions import SAMPLES
from torquefit.exports.c_package import CArray, CFunction, write_package
from torquefit.exports.provenance import Provenance
from torquefit.files import PathLike
from torquefit.numerics.precision import float64
from torquefit.statespace.models.core import between
from torquefit.statespace.models.lagged import LaggedModel
from torquefit.statespace.models.recursive import RecursiveModel
from torquefit.statespace.models.start import Belief, correct, propagate
from torquefit.statespace.models.system import LearnedSystem

_OUTPUTS = {"y": "the outputs", "spread": "their standard deviation among the members"}


def exportable(model: LearnedSystem) -> bool:
    return not any(isinstance(m, RecursiveModel) and m.system.adaptive for m in model.members)


@float64
def write_system_c(
    model: LearnedSystem,
    folder: PathLike,
    *,
    prefix: str = "torquefit",
    real: str = "double",
    facts: Provenance | None = None,
) -> None:
    """Write `<prefix>_step`, which runs free, and `<prefix>_observe`, which also measures."""
    if not exportable(model):
        raise InputError(
            "A model with an adaptive integrator has no fixed run time, and is not exported. "
            "Learn it with --integrator rk4."
        )
    lagged = isinstance(model.members[0], LaggedModel)
    functions, state = (_lagged if lagged else _recursive)(model)
    write_package(
        folder,
        functions,
        prefix=prefix,
        real=real,
        title=f"A learned system: the {model.aggregate} of {len(model.members)} models.",
        notes=[
            f"Signals are in the units of the training log, whose rows were {model.step:g} s "
            f"apart. Call {prefix}_observe while the outputs are measured, for about "
            f"{model.warmup} rows at the start, and {prefix}_step from then on."
        ],
        facts=facts,
        state=state,
        constants={
            "inputs": len(model.inputs.names),
            "outputs": len(model.outputs.names),
            "sample_time": model.step,
        },
        names={"input": model.inputs.names, "output": model.outputs.names},
    )


def _samples(channels: Any, rows: tuple[int, ...] = ()) -> np.ndarray:
    """A gentle wave about the mean, for the self-test."""
    shape = (SAMPLES, *rows, len(channels.names))
    phases = np.arange(np.prod(shape)).reshape(shape) / np.prod(shape[1:]) / 5
    return channels.mean + 0.5 * channels.scale * np.sin(phases)


def _joined(model: LearnedSystem, outputs: Any) -> dict[str, Array]:
    """From the members' z-scored outputs, stacked along the first axis."""
    stack = model.outputs.unscaled(outputs)
    middle = stack.mean(axis=0)
    if model.aggregate == "median" and len(stack) > 2:
        # Ranks by comparison, with ties broken by position: no sorting, and a fixed run time.
        earlier = np.tri(len(stack), k=-1, dtype=bool).reshape(len(stack), -1, *[1] * middle.ndim)
        below = (stack[None] < stack[:, None]) | ((stack[None] == stack[:, None]) & earlier)
        ranks = jnp.where(below, 1.0, 0.0).sum(axis=1)
        central = jnp.abs(ranks - (len(stack) - 1) / 2) < 1
        middle = jnp.where(central, stack, 0.0).sum(axis=0) / (2 - len(stack) % 2)
    return {"y": middle, "spread": jnp.sqrt(((stack - stack.mean(axis=0)) ** 2).mean(axis=0))}


def _groups(model: LearnedSystem) -> list[Any]:
    """Members of one shape stacked, so that the C has one loop for each shape."""
    groups: dict[Any, list[Any]] = {}
    for member in model.members:
        leaves, structure = jax.tree.flatten(member)
        groups.setdefault((structure, *map(np.shape, leaves)), []).append(member)
    return [jax.tree.map(lambda *parts: np.stack(parts), *group) for group in groups.values()]


def _each(move: Any, groups: list[Any], states: list[Any]) -> tuple[list[Any], Array]:
    """`move(member, state) -> (state, outputs)` for every member."""
    results = [
        jax.lax.map(lambda pair: move(*pair), pair) for pair in zip(groups, states, strict=True)
    ]
    return [state for state, _ in results], jnp.concatenate([outputs for _, outputs in results])


def _recursive(model: LearnedSystem) -> tuple[list[CFunction], Any]:
    groups = _groups(model)

    def body(_: Any, state: Any, u: Array, dt: Array, measured: Array | None = None) -> Any:
        beliefs, before, started = state
        inputs, step = model.inputs.scaled(u), jnp.where(started > 0, jnp.maximum(dt, 0.0), 0.0)
        parts = jnp.clip(jnp.floor(step / model.step + 0.5), 1, 1000)

        def move(member: RecursiveModel, belief: Belief) -> tuple[Any, Array]:
            system, prior = member.system, member.prior

            def part(index: Array, belief: Belief) -> Belief:
                a, b = (between(before, inputs, (index + k) / parts, member.hold) for k in (0, 1))
                drive = (a, b, step / parts)
                if measured is None:
                    return system.advance(belief[0], *drive), belief[1]
                return propagate(system, prior, member.drift, belief, drive)

            belief = jax.lax.fori_loop(0, parts.astype(int), part, belief)
            outputs = system.output(belief[0], inputs)
            if measured is not None:
                belief = correct(system, prior, belief, inputs, model.outputs.scaled(measured))
            return belief, outputs

        beliefs, outputs = _each(move, groups, beliefs)
        return (beliefs, inputs, jnp.ones(())), _joined(model, outputs)

    arguments = {
        "u": CArray("the inputs now", _samples(model.inputs)),
        "dt": CArray("seconds since the last call", np.full(SAMPLES, model.step)),
    }
    measured = CArray("the outputs now; NaN if missing", _samples(model.outputs), checked=False)
    functions = [
        CFunction("step", "Advance by dt and give the outputs.", body, arguments, _OUTPUTS, True),
        CFunction(
            "observe",
            "The same, and then correct the state with the measurement (extended Kalman filter).",
            *(body, arguments | {"measured": measured}, _OUTPUTS, True),
        ),
    ]
    beliefs = [(group.rest, group.prior.root @ group.prior.root.mT) for group in groups]
    return functions, (beliefs, np.zeros(len(model.inputs.names)), np.zeros(()))


def _lagged(model: LearnedSystem) -> tuple[list[CFunction], Any]:
    groups, first = _groups(model), model.members[0]
    assert isinstance(first, LaggedModel)
    rows = () if first.horizon == 1 else (first.horizon,)
    sizes = len(model.inputs.names), len(model.outputs.names)

    def body(_: Any, state: Any, u: Array, measured: Array | None = None) -> Any:
        pasts, earlier, started = state
        coming = model.inputs.scaled(u).reshape(first.horizon, -1)
        earlier = jnp.where(started > 0, earlier, coming[:1])

        def move(member: LaggedModel, past: Array) -> tuple[Array, Array]:
            kept = forecast = member.forecast(past, jnp.concatenate([earlier, coming]))
            if measured is not None:
                known = model.outputs.scaled(measured).reshape(forecast.shape)
                kept = jnp.where(jnp.isnan(known), forecast, known)
            return member.remember(past, kept), forecast.reshape(*rows, -1)

        pasts, outputs = _each(move, groups, pasts)
        return (pasts, first.remember(earlier, coming), jnp.ones(())), _joined(model, outputs)

    span = "now" if first.horizon == 1 else f"of the next {first.horizon} rows"
    arguments = {"u": CArray(f"the inputs {span}", _samples(model.inputs, rows))}
    measured = CArray(f"the outputs {span}; NaN if missing", _samples(model.outputs, rows), False)
    functions = [
        CFunction("step", f"Give the outputs {span}.", body, arguments, _OUTPUTS, True),
        CFunction(
            "observe",
            "The same, and remember the measurement in place of the forecast.",
            *(body, arguments | {"measured": measured}, _OUTPUTS, True),
        ),
    ]
    pasts = [np.zeros((len(group.maps[0].bias), first.lag, sizes[1])) for group in groups]
    return functions, (pasts, np.zeros((first.lag, sizes[0])), np.zeros(()))
