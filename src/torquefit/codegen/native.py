"""Run a JAX function of one sample over many rows, as compiled C.

Arguments and results are pytrees of arrays; results are NumPy arrays. Values that the function
closes over are constants. `shared` holds the values that may change between calls. A function
is compiled at its first call with each set of shapes (any number of rows), and cached on disk.
What cannot be compiled runs through `jax.jit`, with a notice.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend.core import jaxpr_as_fun

from torquefit.codegen.graph import Unsupported
from torquefit.codegen.kernel import Kernel
from torquefit.codegen.toolchain import find_compiler
from torquefit.errors import notice
from torquefit.numerics.precision import float64

Step = Callable[[Any, Any, Any], Any]


def function(body: Callable[..., Any]) -> Callable[..., Any]:
    """`body(*arguments)`, compiled at the first call for each set of shapes."""
    run = scan_rows(lambda arguments, _carry, _row: (None, body(*arguments)))
    one_row = np.empty((1, 0))
    return lambda *arguments: jax.tree.map(lambda x: x[0, ...], run(arguments, None, one_row)[1])


def map_rows(body: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """From `body(shared, row) -> out`, make `run(shared, rows) -> outs`."""
    run = scan_rows(lambda shared, _carry, row: (None, body(shared, row)))
    return lambda shared, rows: run(shared, None, rows)[1]


def scan_rows(body: Step) -> Step:
    """From `body(shared, carry, row) -> (carry, out)`, make `run(shared, carry, rows)`.

    It returns the last carry and the stacked outputs.
    """
    compiled: dict[Any, Callable[..., Any]] = {}

    def run(shared: Any, carry: Any, rows: Any) -> Any:
        fixed, fixed_tree = jax.tree.flatten((shared, carry))
        varying, row_tree = jax.tree.flatten(rows)
        fixed, varying = [np.asarray(x) for x in fixed], [np.asarray(x) for x in varying]
        lengths = {x.shape[:1] for x in varying}
        if len(lengths) != 1 or lengths == {()}:
            raise ValueError(f"rows must share one length; got {[x.shape for x in varying]}")
        types = [(x.shape, x.dtype) for x in fixed] + [(x.shape[1:], x.dtype) for x in varying]
        key = (fixed_tree, row_tree, *types)
        call = compiled.get(key)
        if call is None:
            abstract = [jax.ShapeDtypeStruct(*pair) for pair in types]
            shared, carry = jax.tree.unflatten(fixed_tree, abstract[: len(fixed)])
            row = jax.tree.unflatten(row_tree, abstract[len(fixed) :])
            call = compiled[key] = _compile(body, shared, carry, row)
        return call(len(varying[0]), fixed + varying)

    return run


@float64
def _compile(body: Step, shared: Any, carry: Any, row: Any) -> Callable[..., Any]:
    """`call(number of rows, leaves of the arguments) -> (carry, outputs)`."""
    jaxpr, result = jax.make_jaxpr(body, return_shape=True)(shared, carry, row)
    before, after = jax.tree.leaves(carry), jax.tree.leaves(result[0])
    if _form(carry) != _form(result[0]):
        raise TypeError(f"the carry must keep its form, but {carry} became {result[0]}")
    if any(a.dtype != b.dtype for a, b in zip(before, after, strict=True)):
        carry = result[0]  # A sum that starts from the Python number 0, say.
        jaxpr, result = jax.make_jaxpr(body, return_shape=True)(shared, carry, row)
    tree, counts = jax.tree.structure(result), (len(jax.tree.leaves(shared)), len(before))
    kernel: Callable[..., Any] | None = None
    if compiler := find_compiler():
        try:
            kernel = Kernel(compiler, jaxpr, *counts)
        except Unsupported as reason:
            _notice_once(f"Running a function through JAX, which is slower, because {reason}.")
    else:
        _notice_once(
            "No C compiler is in use (see TORQUEFIT_CC): running through JAX, more slowly."
        )
    call = kernel or _through_jax(jaxpr, *counts)
    return lambda rows, leaves: jax.tree.unflatten(tree, call(rows, leaves))


def _form(tree: Any) -> tuple[Any, list[Any]]:
    return jax.tree.structure(tree), [leaf.shape for leaf in jax.tree.leaves(tree)]


def _through_jax(jaxpr: Any, shared: int, carried: int) -> Callable[..., Any]:
    """The stand-in for a `Kernel`."""
    step = jaxpr_as_fun(jaxpr)

    @jax.jit
    def scan(leaves: list[Any]) -> list[Any]:
        def advance(carry: list[Any], row: list[Any]) -> tuple[list[Any], list[Any]]:
            results = step(*leaves[:shared], *carry, *row)
            return list(results[:carried]), list(results[carried:])

        start, rows = leaves[shared : shared + carried], leaves[shared + carried :]
        carry, outputs = jax.lax.scan(advance, start, rows)
        return [*carry, *outputs]

    @float64
    def call(_rows: int, leaves: list[np.ndarray]) -> list[np.ndarray]:
        typed = [np.asarray(x, t.dtype) for x, t in zip(leaves, jaxpr.in_avals, strict=True)]
        return [np.array(x) for x in scan(typed)]

    return call


@functools.cache
def _notice_once(message: str) -> None:
    notice(message)
