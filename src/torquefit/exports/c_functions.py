"""The functions of a C package: their description, their C body and their reference values."""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from torquefit.codegen.algebra import Algebra
from torquefit.codegen.emit import Unit
from torquefit.codegen.graph import REAL, Unsupported, kind_of
from torquefit.codegen.lower import expanded, lower
from torquefit.codegen.reference import interpreter
from torquefit.codegen.storage import store_all
from torquefit.errors import JobError
from torquefit.exports.c_text import identifier

SAMPLES = 24
"""The length of a self-test's sequence: enough for every joint to reverse, and quick to build."""


@dataclass(frozen=True)
class CArray:
    """An input. `samples`, (steps, ...), is the self-test's sequence; (steps,) makes a scalar.

    A call with a non-finite value in a `checked` input is refused.
    """

    doc: str
    samples: Any
    checked: bool = True


@dataclass(frozen=True)
class CSetting:
    """Real values that stay changeable at run time. The self-test changes them to `trial`."""

    doc: str
    value: Any
    trial: Any = None


@dataclass(frozen=True)
class CFunction:
    """`body(settings, **inputs) -> outputs`, with settings and outputs as dicts by name.

    If `stateful`, it is `body(settings, state, **inputs) -> (state, outputs)`. `outputs` gives
    the order and the documentation of the results.
    """

    name: str
    doc: str
    body: Callable[..., Any]
    inputs: Mapping[str, CArray]
    outputs: Mapping[str, str]
    stateful: bool = False


@dataclass(frozen=True)
class Slot:
    """An array in C. `values` has one leading axis: the steps, or the alternatives."""

    name: str
    doc: str
    values: np.ndarray
    checked: bool = True

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape[1:]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def kind(self) -> str:
        return kind_of(self.values.dtype)


@dataclass(frozen=True)
class Compiled:
    """A function's C statements, its inputs with their outputs, and the memory that it changes."""

    name: str
    doc: str
    stateful: bool
    inputs: list[Slot]
    outputs: list[Slot]
    statements: str
    changed: list[Slot]

    @property
    def steps(self) -> int:
        return len(self.outputs[0].values)


def as_stored(values: Any, real: str) -> np.ndarray:
    """`values` in 64 bits, but rounded as C will hold them."""
    array = np.asarray(values)
    if kind_of(array.dtype) != REAL:
        return array
    return array.astype(np.float32 if real == "float" else np.float64).astype(np.float64)


def compile_function(
    function: CFunction, unit: Unit, settings: list[Slot], memory: list[Slot], state: Any
) -> Compiled:
    """Trace and compile `function`. `memory` holds the leaves of the pytree `state`."""
    inputs = [
        Slot(identifier(name, "input"), x.doc, as_stored(x.samples, unit.real), x.checked)
        for name, x in function.inputs.items()
    ]
    names = [identifier(name, "output") for name in function.outputs]
    memory = memory if function.stateful else []
    changes: list[bool] = []

    def flat(chosen: list[Any], leaves: list[Any], given: list[Any]) -> list[Any]:
        named = dict(zip(function.inputs, given, strict=True))
        values = {slot.name: x for slot, x in zip(settings, chosen, strict=True)}
        if function.stateful:
            after, results = function.body(values, _restored(state, leaves), **named)
        else:
            after, results = None, function.body(values, **named)
        kept = [x for x in map(jax.numpy.asarray, jax.tree.leaves(after)) if x.size]
        changes[:] = [x is not old for x, old in zip(kept, leaves, strict=True)]
        kept = [x.reshape(old.shape).astype(old.dtype) for x, old in zip(kept, leaves, strict=True)]
        return [*kept, *[results[name] for name in names]]

    jaxpr = jax.make_jaxpr(flat)(*[[x.values[0] for x in xs] for xs in (settings, memory, inputs)])
    targets = [f"next->{x.name}" * changed for x, changed in zip(memory, changes, strict=True)]
    targets += [f"out_{name}" for name in names]
    try:
        statements = _statements(jaxpr, unit, [*settings, *memory], inputs, targets)
    except Unsupported as reason:
        raise JobError(f"The function {function.name!r} cannot be exported: {reason}.") from None
    references = _references(jaxpr, settings, memory, inputs)
    if not all(np.isfinite(x).all() for x in references):
        raise JobError(
            f"The function {function.name!r} is not finite on the self-test's inputs, so it is "
            "not exported. Fit the model again."
        )
    outputs = list(map(Slot, names, function.outputs.values(), references))
    inputs, outputs = ([slot for slot in slots if slot.size] for slots in (inputs, outputs))
    changed = list(itertools.compress(memory, changes))
    return Compiled(
        function.name, function.doc, function.stateful, inputs, outputs, statements, changed
    )


def _restored(state: Any, leaves: list[Any]) -> Any:
    """`state` with `leaves` in place of its own. C has no empty arrays, so those stay."""
    given = iter(leaves)
    return jax.tree.map(lambda x: next(given) if np.size(x) else x, state)


def _statements(
    jaxpr: Any,
    unit: Unit,
    held: list[Slot],
    inputs: list[Slot],
    targets: list[str],
) -> str:
    """A result whose target is empty is not stored."""
    g = Algebra()
    arguments = [g.elements(g.argument(f"s->{x.name}", x.kind), x.shape) for x in held]
    arguments += [g.elements(g.argument(f"in_{x.name}", x.kind), x.shape) for x in inputs]
    results = lower(g, expanded(jaxpr), arguments)
    for target, result, aval in zip(targets, results, jaxpr.out_avals, strict=True):
        if target:
            store_all(g, g.argument(target, kind_of(aval.dtype)), result)
    return unit.body(g)


def _references(
    jaxpr: Any, settings: list[Slot], memory: list[Slot], inputs: list[Slot]
) -> list[np.ndarray]:
    """The outputs over the sequence, in Python. Halfway, the settings take their trial values."""
    steps = min((len(x.values) for x in inputs), default=1)
    step = interpreter(expanded(jaxpr))
    state, rows = [x.values[0] for x in memory], []
    for i in range(steps):
        chosen = [x.values[int(i > steps // 2)] for x in settings]
        results = step(*chosen, *state, *[x.values[i] for x in inputs])
        state = results[: len(memory)]
        rows.append(results[len(memory) :])
    return [np.stack(column) for column in zip(*rows, strict=True)]
