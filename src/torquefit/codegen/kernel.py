"""A jaxpr of one row as a compiled loop over runs and their rows, callable on NumPy arrays."""

import contextlib
import ctypes
import functools
import math
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from torquefit.codegen import toolchain
from torquefit.codegen.elementary import InlineFunctions
from torquefit.codegen.emit import Body, Unit
from torquefit.codegen.fingerprint import fingerprint
from torquefit.codegen.graph import REAL, WHOLE, Nodes, Unsupported, kind_of
from torquefit.codegen.lanes import LaneBody
from torquefit.codegen.lower import expanded, lower
from torquefit.codegen.storage import Variables, store_all

# By the C type of reals: that of whole numbers, and both in NumPy. A lane has one width.
_TYPES: dict[str, tuple[str, dict[str, np.dtype]]] = {
    "double": ("long long", {REAL: np.dtype(np.float64), WHOLE: np.dtype(np.int64)}),
    "float": ("int", {REAL: np.dtype(np.float32), WHOLE: np.dtype(np.int32)}),
}
_USUAL_ITERATIONS = 10  # Of a loop whose length is not known; it only guides the use of threads.
# The allocator mostly recycles smaller arrays itself, and larger ones are too large to keep idle.
_RECYCLED_BYTES = range(4 * 2**20, 320 * 2**20)
_SPARE: deque[np.ndarray] = deque(maxlen=1)


class CallLayout(NamedTuple):
    """How to read a jaxpr from (shared..., own..., carry..., row...) to (carry..., output...).

    The counts are of arrays. `own` values and the carry have a leading axis of runs, and rows and
    outputs have two: runs and rows. With `lanes`, neighbouring runs share vector instructions.
    """

    shared: int = 0
    own: int = 0
    carried: int = 0
    lanes: bool = False
    real: str = "double"


class _Runs:
    """Builds the graph's reads and writes of the present group of runs."""

    def __init__(self, g: InlineFunctions, types: Sequence[Any], group: int, lanes: bool) -> None:
        self._g, self._types, self._group, self._lanes = g, types, group, lanes
        self.vectors: dict[int, int] = {}

    def read(self, array: int, row: int) -> Nodes:
        return self._g.elements(self._local(array, row, "gather"), self._types[array].shape)

    def write(self, array: int, row: int, values: Nodes) -> None:
        g, local = self._g, self._local(array, row, "")
        store_all(g, local, values)
        if self._lanes and values.size:
            text = self._copy("scatter", "{2}", array)
            g.results.append(g.statement("verbatim", (self._group, row, local), WHOLE, text))

    def _local(self, array: int, row: int, copy: str) -> int:
        """Vectors for one row of `array`, or without lanes a pointer to that row."""
        kind, size = kind_of(self._types[array].dtype), self._types[array].size
        text = f"{kind} *const {{name}} = {self._address(array)};"
        if self._lanes:
            text = f"{kind}s {{name}}[{size}]; " + (copy and self._copy(copy, "{name}", array))
        node = self._g.statement("verbatim", (self._group, row), kind, text)
        self.vectors[node] = size
        return node

    def _address(self, array: int) -> str:
        return f"a{array} + step{array} * LANES * {{0}} + {self._types[array].size}LL * {{1}}"

    def _copy(self, verb: str, vectors: str, array: int) -> str:
        kind, size = kind_of(self._types[array].dtype), self._types[array].size
        place = f"{self._address(array)}, step{array}"
        return f"{verb}_{kind}({vectors}, {place}, used(runs, {{0}}), {size});"


def row_loop(jaxpr: Any, layout: CallLayout) -> tuple[str, int]:
    """C for `run(call)` of `threads.h`, and its number of operations.

    Work on shared values alone is done once in each thread, and work on a run's own once per run.
    """
    g = InlineFunctions(layout.real, layout.lanes)
    unit = Unit(layout.real, _TYPES[layout.real][0], in_parts=True)
    types, first_output = [*jaxpr.in_avals, *jaxpr.out_avals], len(jaxpr.in_avals)
    kinds, zero = [kind_of(t.dtype) for t in types], g.whole(0)
    first_row = layout.shared + layout.own + layout.carried
    shared = [
        g.elements(g.argument(f"a{i}", kinds[i]), types[i].shape) for i in range(layout.shared)
    ]
    groups, chunk, rows = (g.argument(x, WHOLE) for x in ("job->groups", "job->chunk", "rows"))
    with g.forever():
        first = g.statement("verbatim", (), WHOLE, "const whole {name} = claim(job);")
        g.leave_unless(g.compare("lt", first, groups))
        with g.count(first, g.extreme("min", g.add(first, chunk), groups)) as group:
            runs = _Runs(g, types, group, layout.lanes)
            once = [runs.read(i, zero) for i in range(layout.shared, first_row)]
            state = Variables(g, jaxpr.out_avals[: layout.carried])
            state.write(once[layout.own :])
            with g.count(zero, rows) as index:
                row = [runs.read(i, index) for i in range(first_row, first_output)]
                results = lower(g, jaxpr, [*shared, *once[: layout.own], *state.read(), *row])
                state.write(results[: layout.carried])
                for i in range(layout.carried, len(results)):
                    runs.write(first_output + i, index, results[i])
            for i, result in enumerate(state.read()):
                runs.write(first_output + i, zero, result)
    body = LaneBody(unit, g, runs.vectors) if layout.lanes else Body(unit, g, g.live())
    statements = body.text()
    header = Path(__file__).with_name
    parameters = "".join(f", {x} *restrict a{i}, long long step{i}" for i, x in enumerate(kinds))
    arrays = "".join(f", c->arrays[{i}].data, c->arrays[{i}].step" for i in range(len(kinds)))
    parts = [
        unit.preamble(),
        f"#define REAL_BYTES {_TYPES[layout.real][1][REAL].itemsize}",
        f"#define OPERATIONS_PER_ROW {_operations_per_row(body, g.block[group].owner)}",
        f"#define STACK_BYTES {body.stack_bytes}",
        header("lanes.h").read_text("ascii") if layout.lanes else "#define LANES 1",
        header("threads.h").read_text("ascii"),
        f"static void loop(Job *job, long long runs, whole rows{parameters})\n{{\n{statements}\n}}",
        "static void work(void *job)\n{\n    const Call *c = ((Job *)job)->call;",
        f"    loop(job, c->runs, c->rows{arrays});\n}}\n",
    ]
    return "\n".join(parts), unit.operations


def _operations_per_row(body: Body, node: int) -> float:
    """About how many statements it takes to run `node`, with one group and one row."""
    g = body.g
    if node < 0 or g.op[node] not in ("for", "forever", "if"):
        return 1.0
    bounds: list[Any] = [g.value.get(arg) for arg in g.args[node][:3]]
    times = _USUAL_ITERATIONS if g.op[node] == "forever" else 1
    if g.op[node] == "for" and None not in bounds:
        times = len(range(*bounds))
    return times * math.fsum(_operations_per_row(body, x) for x in body.members[g.detail[node]])


def _sources(jaxpr: Any, layout: CallLayout) -> Iterator[str]:
    """The C to try, best first: scalar code stands in where vectors do not fit or compile."""
    if layout.lanes:
        with contextlib.suppress(Unsupported):
            yield row_loop(jaxpr, layout)[0]
    yield row_loop(jaxpr, layout._replace(lanes=False))[0]


class Kernel:
    """The loaded library of `row_loop`. Calls release the GIL and share no memory."""

    def __init__(self, compiler: tuple[str, ...], jaxpr: Any, layout: CallLayout) -> None:
        storage = _TYPES[layout.real][1]
        self._layout = layout
        self._inputs = [storage[kind_of(t.dtype)] for t in jaxpr.in_avals]
        self._outputs = [(t.shape, storage[kind_of(t.dtype)]) for t in jaxpr.out_avals]
        self._types = [result_type(t.dtype, layout) for t in jaxpr.out_avals]
        jaxpr = expanded(jaxpr)
        self._compiler = compiler
        self._key = fingerprint(jaxpr, *layout) + toolchain.machine(compiler)
        self._run = toolchain.load(compiler, self._key, _sources(jaxpr, layout)).run
        self._run.restype = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_run": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._run = toolchain.reopen(self._key).run
        self._run.restype = None

    def __call__(
        self, runs: int, rows: int, leaves: Sequence[np.ndarray], threads: int
    ) -> list[np.ndarray]:
        call, outputs = self.bind(runs, rows, leaves, threads)
        call()
        return [x.astype(t, copy=False) for x, t in zip(outputs, self._types, strict=True)]

    def bind(
        self, runs: int, rows: int, leaves: Sequence[np.ndarray], threads: int
    ) -> tuple[Callable[[], None], list[np.ndarray]]:
        """A function that fills the returned outputs, and may be called again and again.

        It reads `leaves` in place where they are contiguous and of the kernel's type.
        """
        alone = (threads == 1 or runs == 1) and toolchain.SYSTEM != "windows"
        arrays = []
        fields = [runs, rows, threads, 0 if alone else toolchain.thread_pool(self._compiler)]
        for i, (leaf, storage) in enumerate(zip(leaves, self._inputs, strict=True)):
            per_run = i >= self._layout.shared and runs > 1 and leaf.strides[0] != 0
            if i >= self._layout.shared and not per_run:
                leaf = leaf[:1]  # All runs read one copy of what was broadcast.
            arrays.append(np.asarray(leaf, storage, order="C"))
            fields += [arrays[-1].ctypes.data, leaf.size // runs if per_run else 0]
        for i, (shape, storage) in enumerate(self._outputs):
            shape = shape if i < self._layout.carried else (rows, *shape)
            arrays.append(_empty((runs, *shape), storage))
            fields += [arrays[-1].ctypes.data, math.prod(shape)]
        call: Any = (ctypes.c_longlong * len(fields))(*fields)
        call.arrays = arrays  # They must live as long as their addresses do.
        return functools.partial(self._run, call), arrays[len(leaves) :]


def result_type(dtype: np.dtype, layout: CallLayout) -> np.dtype:
    """The type in which a traced result comes back."""
    return np.dtype(np.float32) if layout.real == "float" and dtype.kind == "f" else dtype


def _empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """`np.empty`, but a large array takes over the memory of the last one that was dropped.

    The system clears fresh pages, which takes longer than most kernels need to fill them.
    """
    size = math.prod(shape) * dtype.itemsize
    if size not in _RECYCLED_BYTES:
        return np.empty(shape, dtype)
    try:
        block = _SPARE.pop()
    except IndexError:
        block = None
    if block is None or len(block) != size:
        block = np.empty(size, np.uint8)
    # Every view of `array` keeps it alive, since the memoryview hides `block` from NumPy.
    array = np.frombuffer(block.data, dtype)
    weakref.finalize(array, _SPARE.append, block)
    return array.reshape(shape)
