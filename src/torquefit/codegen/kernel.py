"""A jaxpr of one row as a compiled loop over rows, callable on NumPy arrays."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from torquefit.codegen import toolchain
from torquefit.codegen.emit import Unit
from torquefit.codegen.fingerprint import fingerprint
from torquefit.codegen.flow import row_of
from torquefit.codegen.graph import REAL, WHOLE, kind_of
from torquefit.codegen.lower import expanded, lower
from torquefit.codegen.storage import Variables, store_all
from torquefit.codegen.trigonometry import InlineTrigonometry

_STORAGE = {REAL: np.dtype(np.float64), WHOLE: np.dtype(np.int64)}


def row_loop(jaxpr: Any, shared: int, carried: int) -> tuple[str, int]:
    """C for `run(rows, arrays)`, and its number of operations.

    The jaxpr maps (shared..., carry..., row...) to (carry..., output...), and `arrays` points
    to all of these in that order. Work on shared values alone is done once, before the loop.
    """
    g, unit = InlineTrigonometry(), Unit("double", "long long", in_parts=True)
    inputs, outputs = list(jaxpr.in_avals), list(jaxpr.out_avals)
    kinds = [kind_of(t.dtype) for t in inputs + outputs]
    arrays = [g.argument(f"a{i}", kind) for i, kind in enumerate(kinds)]
    sources, targets = arrays[: len(inputs)], arrays[len(inputs) :]
    once = [g.elements(sources[i], inputs[i].shape) for i in range(shared + carried)]
    state = Variables(g, outputs[:carried])
    state.write(once[shared:])
    with g.count(g.whole(0), g.argument("rows", WHOLE)) as index:
        row = [
            g.elements(row_of(g, sources[i], index, inputs[i].shape), inputs[i].shape)
            for i in range(len(once), len(inputs))
        ]
        results = lower(g, jaxpr, [*once[:shared], *state.read(), *row])
        state.write(results[:carried])
        for target, result in zip(targets[carried:], results[carried:], strict=True):
            store_all(g, row_of(g, target, index, result.shape), result)
    for target, result in zip(targets, state.read(), strict=False):
        store_all(g, target, result)
    body = unit.body(g)
    parameters = "".join(f", {kind} *restrict a{i}" for i, kind in enumerate(kinds))
    pointers = "".join(f", arrays[{i}]" for i in range(len(kinds)))
    text = (
        f"{unit.preamble()}\nstatic void loop(whole rows{parameters})\n{{\n{body}\n}}\n\n"
        f"void run(whole rows, void **arrays) {{ loop(rows{pointers}); }}\n"
    )
    return text, unit.operations


class Kernel:
    """The loaded library of `row_loop`. Calls release the GIL and share no memory."""

    def __init__(self, compiler: tuple[str, ...], jaxpr: Any, shared: int, carried: int) -> None:
        self._inputs = [_STORAGE[kind_of(t.dtype)] for t in jaxpr.in_avals]
        self._outputs = [
            (t.shape, _STORAGE[kind_of(t.dtype)], i >= carried)
            for i, t in enumerate(jaxpr.out_avals)
        ]
        self._types = [t.dtype for t in jaxpr.out_avals]
        self._pointers = ctypes.c_void_p * (len(self._inputs) + len(self._outputs))
        jaxpr = expanded(jaxpr)
        key = fingerprint(jaxpr, shared, carried)
        self._run = toolchain.load(compiler, key, lambda: row_loop(jaxpr, shared, carried)[0]).run
        self._run.argtypes, self._run.restype = [ctypes.c_longlong, ctypes.c_void_p], None

    def __call__(self, rows: int, leaves: Sequence[np.ndarray]) -> list[np.ndarray]:
        inputs = [np.asarray(x, t, order="C") for x, t in zip(leaves, self._inputs, strict=True)]
        outputs = [
            np.empty((rows, *shape) if stacked else shape, storage)
            for shape, storage, stacked in self._outputs
        ]
        self._run(rows, self._pointers(*[x.ctypes.data for x in inputs + outputs]))
        return [x.astype(t, copy=False) for x, t in zip(outputs, self._types, strict=True)]
