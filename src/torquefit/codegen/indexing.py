"""Reading and writing arrays at indices that may be known only at run time.

Indices are clamped or their writes dropped, as in JAX, so the C never leaves an array.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from torquefit.codegen.algebra import Algebra
from torquefit.codegen.graph import WHOLE, Nodes, Unsupported, shaped
from torquefit.codegen.storage import pack

Combine = Callable[[int, int], int]


def _corner(
    g: Algebra, shape: Sequence[int], starts: Sequence[int], sizes: Sequence[int]
) -> tuple[int, int]:
    """The flat offset of a window moved inside the array, and whether it was inside already."""
    offset, inside = g.whole(0), g.whole(1)
    for extent, start, size in zip(shape, starts, sizes, strict=True):
        clamped = g.clamp(g.whole(0), start, g.whole(extent - size))
        inside = g.both(inside, g.compare("eq", clamped, start))
        offset = g.add(g.mul(offset, g.whole(extent)), clamped if extent > size else g.whole(0))
    return offset, inside


def _window(shape: Sequence[int], sizes: Sequence[int]) -> list[int]:
    """The flat places of a window at the origin."""
    return np.arange(math.prod(shape)).reshape(shape)[tuple(map(slice, sizes))].ravel().tolist()


def _reader(g: Algebra, x: Nodes, sizes: Sequence[int]) -> Callable[[int], list[int]]:
    """From a window's offset to its elements."""
    flat, places = x.ravel().tolist(), _window(x.shape, sizes)
    packed = functools.cache(lambda: pack(g, x))

    def read(offset: int) -> list[int]:
        if offset in g.value:
            return [flat[g.value[offset] + place] for place in places]
        extent = max(places, default=0) + 1
        return g.elements(g.view(packed(), offset), (extent,))[places].tolist()

    return read


def _write(
    g: Algebra,
    flat: list[int],
    updates: dict[int, int],
    offset: int,
    allowed: int,
    combine: Combine,
) -> None:
    """Combine `updates`, by place in the window, into `flat` at `offset`, if `allowed`."""
    if not updates:
        return
    choices = [g.value[offset]] if offset in g.value else range(len(flat) - max(updates))
    for choice in choices:
        if choice % _step(g, offset):
            continue
        chosen = g.both(allowed, g.compare("eq", offset, g.whole(choice)))
        for place, update in updates.items():
            old = flat[choice + place]
            flat[choice + place] = g.select(chosen, combine(old, update), old)


def _step(g: Algebra, offset: int) -> int:
    """A number that divides every value of `offset`."""
    if g.op[offset] == "mul":
        return math.prod(g.value.get(arg) or _step(g, arg) for arg in g.args[offset])
    return 1


def dynamic_slice(g: Algebra, x: Nodes, *starts: Nodes, slice_sizes: Any, **_: Any) -> Nodes:
    offset, _inside = _corner(g, x.shape, [int(start) for start in starts], slice_sizes)
    return shaped(_reader(g, x, slice_sizes)(offset), slice_sizes)


def dynamic_update_slice(g: Algebra, x: Nodes, update: Nodes, *starts: Nodes, **_: Any) -> Nodes:
    offset, _inside = _corner(g, x.shape, [int(start) for start in starts], update.shape)
    flat = x.ravel().tolist()
    updates = dict(zip(_window(x.shape, update.shape), update.ravel().tolist(), strict=True))
    _write(g, flat, updates, offset, g.whole(1), lambda _old, new: new)
    return shaped(flat, x.shape)


def _corners(
    g: Algebra, x: Nodes, indices: Nodes, sizes: Sequence[int], axes: Any, batching: Any
) -> list[tuple[int, int]]:
    """`_corner` for each index vector. `batching` pairs axes of `x` with axes of `indices`."""
    corners, batching = [], list(batching)
    for row in np.ndindex(indices.shape[:-1]):
        starts = [g.whole(0)] * x.ndim
        for axis, start in zip(axes, indices[row].tolist(), strict=True):
            starts[axis] = start
        for axis, index_axis in batching:
            starts[axis] = g.whole(row[index_axis])
        corners.append(_corner(g, x.shape, starts, sizes))
    return corners


def gather(
    g: Algebra, x: Nodes, indices: Nodes, *, dimension_numbers: Any, slice_sizes: Any, **params: Any
) -> Nodes:
    d = dimension_numbers
    batching = zip(d.operand_batching_dims, d.start_indices_batching_dims, strict=True)
    read, nodes = _reader(g, x, slice_sizes), []
    for offset, inside in _corners(g, x, indices, slice_sizes, d.start_index_map, batching):
        window = read(offset)
        if params["mode"].name == "FILL_OR_DROP":
            window = [g.select(inside, n, g.like(params["fill_value"], n)) for n in window]
        nodes += window
    dropped = (*d.collapsed_slice_dims, *d.operand_batching_dims)
    kept = [size for axis, size in enumerate(slice_sizes) if axis not in dropped]
    result = shaped(nodes, (*indices.shape[:-1], *kept))
    return np.moveaxis(result, range(indices.ndim - 1, result.ndim), d.offset_dims)


def _scatter(
    name: str, g: Algebra, x: Nodes, indices: Nodes, updates: Nodes, **params: Any
) -> Nodes:
    if name == "scatter" and params.get("update_jaxpr") is not None:
        raise Unsupported("`.at[...].apply` has no C form")
    rules: dict[str, Combine] = {
        "scatter": lambda _old, new: new,
        "scatter-add": g.add,
        "scatter-sub": g.sub,
        "scatter-mul": g.mul,
        "scatter-min": functools.partial(g.extreme, "min"),
        "scatter-max": functools.partial(g.extreme, "max"),
    }
    d = params["dimension_numbers"]
    extents = iter(updates.shape[axis] for axis in d.update_window_dims)
    dropped = (*d.inserted_window_dims, *d.operand_batching_dims)
    sizes = [1 if axis in dropped else next(extents) for axis in range(x.ndim)]
    batching = zip(d.operand_batching_dims, d.scatter_indices_batching_dims, strict=True)
    corners = _corners(g, x, indices, sizes, d.scatter_dims_to_operand_dims, batching)
    flat, places = x.ravel().tolist(), _window(x.shape, sizes)
    rows = np.moveaxis(updates, d.update_window_dims, range(indices.ndim - 1, updates.ndim))
    for (offset, inside), row in zip(corners, rows.reshape(len(corners), len(places)), strict=True):
        allowed = g.constant(1, WHOLE) if params["mode"].name == "CLIP" else inside
        _write(g, flat, dict(zip(places, row.tolist(), strict=True)), offset, allowed, rules[name])
    return shaped(flat, x.shape)


INDEXING: dict[str, Callable[..., Any]] = {
    "dynamic_slice": dynamic_slice,
    "dynamic_update_slice": dynamic_update_slice,
    "gather": gather,
    **{
        "scatter" + suffix: functools.partial(_scatter, "scatter" + suffix)
        for suffix in ("", "-add", "-sub", "-mul", "-min", "-max")
    },
}
