"""Run a JAX function of one sample over many rows, as compiled C.

Arguments and results are pytrees of arrays; results are NumPy arrays. Values that the function
closes over are constants. `shared` holds the values that may change between calls. A function
is compiled at its first call with each set of shapes (any number of rows), and cached on disk.
What cannot be compiled runs through `jax.jit`, with a notice.

The rows of a map, and the runs of `scan_runs`, are independent: they share vector instructions and
are spread over threads. Results do not depend on the number of threads, nor on the other rows.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.extend.core import jaxpr_as_fun

from torquefit.codegen.graph import Unsupported
from torquefit.codegen.kernel import CallLayout, Kernel, result_type
from torquefit.codegen.toolchain import find_compiler
from torquefit.codegen.traces import remembered
from torquefit.errors import notice
from torquefit.numerics.precision import float64
from torquefit.numerics.threads import thread_count

Step = Callable[[Any, Any, Any], Any]
RunStep = Callable[[Any, Any, Any, Any], Any]
T = TypeVar("T")

_KEPT: dict[Any, Any] = {}  # The least recently used first.
_MOST_KEPT = 12
_KEEPING = threading.Lock()


def function(body: Callable[..., Any]) -> Callable[..., Any]:
    """`body(*arguments)`, compiled at the first call for each set of shapes."""
    run = _runner(
        lambda arguments, *_: (None, body(*arguments)), False, np.s_[...], np.s_[0, 0, ...]
    )
    one_row = np.empty((1, 1, 0))
    return lambda *arguments: run(arguments, None, None, one_row)[1]


def map_rows(
    body: Callable[[Any, Any], Any], *, lanes: bool = True, name: str = ""
) -> Callable[[Any, Any], Any]:
    """From `body(shared, row) -> out`, make `run(shared, rows) -> outs`.

    With a `name` from `traces.name_of`, later processes need not trace `body` again.
    """
    run = _runner(
        lambda shared, _own, _carry, row: (None, body(shared, row)),
        lanes,
        np.s_[:, None],
        np.s_[:, 0],
        name,
    )
    return lambda shared, rows: run(shared, None, None, rows)[1]


def scan_rows(body: Step, *, name: str = "") -> Step:
    """From `body(shared, carry, row) -> (carry, out)`, make `run(shared, carry, rows)`.

    It returns the last carry and the stacked outputs. `name` is as for `map_rows`.
    """
    run = _runner(
        lambda shared, _own, carry, row: body(shared, carry, row),
        False,
        np.s_[None],
        np.s_[0, ...],
        name,
    )
    return lambda shared, carry, rows: run(shared, None, carry, rows)


def scan_runs(body: RunStep, *, lanes: bool = True) -> RunStep:
    """From `body(shared, own, carry, row) -> (carry, out)`, make `run(shared, own, carry, rows)`.

    It scans several independent runs. `own` holds what is constant within a run, such as an
    ensemble member's weights. It and `carry` are (runs, ...); `rows` and the outputs are
    (runs, rows, ...). What `np.broadcast_to` repeats for all runs is not copied. Without `lanes`
    only threads are used, which suits one or two runs of a dense network.
    """
    return _runner(body, lanes, np.s_[...], np.s_[...])


def _runner(body: RunStep, lanes: bool, into: Any, back: Any, name: str = "") -> RunStep:
    """`scan_runs` for arrays that lack an axis: the index `into` adds it, and `back` removes it."""
    compiled: dict[Any, tuple[Callable[..., Any], Any]] = {}
    compiling = threading.Lock()

    def run(shared: Any, own: Any, carry: Any, rows: Any) -> Any:
        groups, trees = zip(*map(jax.tree.flatten, (shared, own, carry, rows)), strict=True)
        arrays = [[np.asarray(x) for x in groups[0]]]
        arrays += [[np.asarray(x)[into] for x in leaves] for leaves in groups[1:]]
        sizes = {x.shape[:2] for x in arrays[3]}
        size = sizes.pop() if len(sizes) == 1 else ()
        if len(size) != 2 or any(x.shape[:1] != size[:1] for x in arrays[1] + arrays[2]):
            shapes = [[x.shape for x in leaves] for leaves in arrays[1:]]
            raise ValueError(f"runs, and rows, must share one length; got {shapes}")
        types = [
            tuple((x.shape[axes:], x.dtype) for x in leaves)
            for leaves, axes in zip(arrays, (0, 1, 1, 2), strict=True)
        ]
        with compiling:
            if (key := (*trees, *types)) not in compiled:
                abstract = [
                    jax.tree.unflatten(tree, [jax.ShapeDtypeStruct(*pair) for pair in pairs])
                    for tree, pairs in zip(trees, types, strict=True)
                ]
                shared, own, carry, row = abstract
                make = functools.partial(compile_step, body, shared, own, carry, row, lanes)
                compiled[key] = remembered(repr((name, lanes, key)), make) if name else make()
        kernel, tree = compiled[key]
        leaves = [x for leaves in arrays for x in leaves]
        return jax.tree.unflatten(tree, [x[back] for x in kernel(*size, leaves, thread_count())])

    return run


def kept(owner: Any, make: Callable[[], T]) -> T:
    """`make()`, or what it gave lately for a pytree with the same form and values as `owner`.

    Tracing a function takes longer than running it over most logs.
    """
    leaves, form = jax.tree.flatten(owner)
    arrays = [np.asarray(leaf) for leaf in leaves]
    key = (form, *[(x.shape, x.dtype, x.tobytes()) for x in arrays])
    with _KEEPING:
        _KEPT[key] = made = _KEPT.pop(key, None) or make()
        if len(_KEPT) > _MOST_KEPT:
            del _KEPT[next(iter(_KEPT))]
    return made


@float64
def compile_step(
    body: RunStep, shared: Any, own: Any, carry: Any, row: Any, lanes: bool, real: str = "double"
) -> tuple[Callable[..., list[np.ndarray]], Any]:
    """A `Kernel` or its stand-in for arguments of these shapes, and the form of its results."""
    jaxpr, result = jax.make_jaxpr(body, return_shape=True)(shared, own, carry, row)
    before, after = jax.tree.leaves(carry), jax.tree.leaves(result[0])
    if _form(carry) != _form(result[0]):
        raise TypeError(f"the carry must keep its form, but {carry} became {result[0]}")
    if any(a.dtype != b.dtype for a, b in zip(before, after, strict=True)):
        carry = result[0]  # A sum that starts from the Python number 0, say.
        jaxpr, result = jax.make_jaxpr(body, return_shape=True)(shared, own, carry, row)
    counts = [len(jax.tree.leaves(part)) for part in (shared, own, carry)]
    layout, tree = (
        CallLayout(counts[0], counts[1], counts[2], lanes, real),
        jax.tree.structure(result),
    )
    if compiler := find_compiler():
        try:
            return Kernel(compiler, jaxpr, layout), tree
        except Unsupported as reason:
            _notice_once(f"Running a function through JAX, which is slower, because {reason}.")
    else:
        _notice_once(
            "No C compiler is in use, so this runs through JAX, more slowly. "
            "pip install 'torquefit[compiler]' adds one."
        )
    return _through_jax(jaxpr, layout), tree


def _form(tree: Any) -> tuple[Any, list[Any]]:
    return jax.tree.structure(tree), [leaf.shape for leaf in jax.tree.leaves(tree)]


def _through_jax(jaxpr: Any, layout: CallLayout) -> Callable[..., list[np.ndarray]]:
    """The stand-in for a `Kernel`."""
    step, (shared, own, carried) = jaxpr_as_fun(jaxpr), layout[:3]

    @jax.jit
    def scan_all(leaves: list[Any]) -> list[Any]:
        def scan(run: list[Any]) -> list[Any]:
            def advance(carry: list[Any], row: list[Any]) -> tuple[list[Any], list[Any]]:
                results = step(*leaves[:shared], *run[:own], *carry, *row)
                return list(results[:carried]), list(results[carried:])

            carry, outputs = jax.lax.scan(advance, run[own : own + carried], run[own + carried :])
            return [*carry, *outputs]

        return jax.lax.map(scan, leaves[shared:])

    @float64
    def call(_runs: int, _rows: int, leaves: list[np.ndarray], _threads: int) -> list[np.ndarray]:
        typed = [np.asarray(x, t.dtype) for x, t in zip(leaves, jaxpr.in_avals, strict=True)]
        return [np.array(x, result_type(x.dtype, layout)) for x in scan_all(typed)]

    return call


@functools.cache
def _notice_once(message: str) -> None:
    notice(message)
