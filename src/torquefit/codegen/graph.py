"""The compiler's program: numbered scalar operations in nested blocks.

A traced array is a NumPy array of node numbers. Equal operations get one node, and a node
goes to the outermost loop level at which its arguments are known.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torquefit.errors import JobError

Nodes = NDArray[np.int64]

REAL, WHOLE = "real", "whole"  # The two C types. Booleans are the whole numbers 0 and 1.
MAX_NODES = 5_000_000  # Beyond this, compiling takes minutes and gigabytes.


class Unsupported(JobError):
    """The traced function holds something that the compiler cannot turn into C."""


def kind_of(dtype: Any) -> str:
    """The C type that holds a JAX type."""
    code = getattr(dtype, "kind", "?")
    if code not in "fibu":
        raise Unsupported(f"values of type {dtype} have no C form")
    return REAL if code == "f" else WHOLE


def shaped(nodes: Iterable[int], shape: tuple[int, ...]) -> Nodes:
    """Node numbers as an array."""
    return np.fromiter(nodes, np.int64).reshape(shape)


@dataclass(eq=False)
class Block:
    """The body of a function, a loop or a branch. `owner` is the node that runs it."""

    depth: int
    repeats: bool = False
    open: bool = True
    owner: int = -1
    exits: list[int] = field(default_factory=list)


class Graph:
    """Nodes in program order: `op[n]` applied to `args[n]` gives a `kind[n]` in `block[n]`."""

    def __init__(self) -> None:
        self.op: list[str] = []
        self.args: list[tuple[int, ...]] = []
        self.kind: list[str] = []
        self.block: list[Block] = []
        self.value: dict[int, Any] = {}  # Of constants.
        self.detail: dict[int, Any] = {}  # An argument's C name, a buffer's size, a block.
        self.writes: dict[int, list[int]] = defaultdict(list)
        self.results: list[int] = []
        self.dense = False  # Whether a loop over a dense array is being built.
        self.top = Block(0)
        self._stack = [self.top]
        self._home = [self.top]
        self._known: dict[tuple[Any, ...], int] = {}

    def statement(self, op: str, args: tuple[int, ...], kind: str, detail: Any = None) -> int:
        """A node that stays where it is made and is never shared.

        The `detail` of a "verbatim" one is its C, with `{name}` and `{0}`, ... for its arguments.
        """
        node = self._append(op, args, kind, self._stack[-1])
        self.detail[node] = detail
        return node

    def pure(self, op: str, args: tuple[int, ...], kind: str) -> int:
        """A node that depends on its arguments alone."""
        key = (op, args)
        node = self._known.get(key)
        if node is None or not self.block[node].open:
            depth = max([self.block[arg].depth for arg in args]) if len(self._home) > 1 else 0
            node = self._known[key] = self._append(op, args, kind, self._home[depth])
        return node

    def constant(self, value: Any, kind: str = REAL) -> int:
        value = float(value) if kind == REAL else int(value)
        key = (kind, value if value == value else "nan")
        node = self._known.get(key)
        if node is None:
            node = self._known[key] = self._append("constant", (), kind, self.top)
            self.value[node] = value
        return node

    def whole(self, value: int) -> int:
        return self.constant(value, WHOLE)

    def constants(self, values: Any) -> Nodes:
        kind = kind_of(values.dtype) if hasattr(values, "dtype") else None
        values = np.asarray(values)
        kind = kind or kind_of(values.dtype)
        return shaped((self.constant(x, kind) for x in values.ravel().tolist()), values.shape)

    def numbers(self, nodes: Nodes) -> np.ndarray | None:
        """The values of `nodes`, if all are constants."""
        try:
            return np.array([self.value[n] for n in nodes.ravel().tolist()]).reshape(nodes.shape)
        except KeyError:
            return None

    def argument(self, name: str, kind: str) -> int:
        """An array that the surrounding C code knows as `name`."""
        return self.statement("argument", (), kind, name)

    def buffer(self, size: int, kind: str) -> int:
        """A local array, to be filled by `store` before anything loads from it."""
        return self.statement("buffer", (), kind, size)

    def variable(self, kind: str) -> int:
        """A local scalar, for `store` and `fetch` without an index."""
        return self.statement("variable", (), kind)

    def listed(self, nodes: Nodes) -> int:
        """A C array whose initialiser lists `nodes`; a static table if they are constants."""
        flat = tuple(nodes.ravel().tolist())
        if not all(node in self.value for node in flat):
            return self.pure("list", flat, self.kind[flat[0]])
        if ("table", flat) not in self._known:
            self._known["table", flat] = self._append("table", flat, self.kind[flat[0]], self.top)
        return self._known["table", flat]

    def elements(self, array: int, shape: tuple[int, ...]) -> Nodes:
        """The first elements of a C array. They are numbered in a row, and know the first."""
        size = math.prod(shape)
        first = self._known.setdefault(("element", array, size), len(self.op))
        if first == len(self.op):
            self.op += ["element"] * size
            self.args += [(array, first)] * size
            self.kind += [self.kind[array]] * size
            self.block += [self.block[array]] * size
        return np.arange(first, first + size).reshape(shape)

    def location(self, nodes: Nodes) -> tuple[int, Nodes] | None:
        """The one C array of which all `nodes` are elements, and their places in it."""
        if nodes.size == 0 or self.op[nodes.flat[0]] != "element":
            return None
        low, high = nodes.min(), nodes.max()
        if self.op[low] != "element" or self.args[low] is not self.args[high]:
            return None
        array, first = self.args[low]
        return array, nodes - first

    def view(self, array: int, offset: int) -> int:
        """The part of `array` from `offset` on."""
        return self.pure("view", (array, offset), self.kind[array])

    def load(self, array: int, index: int) -> int:
        return self.pure("load", (array, index), self.kind[array])

    def fetch(self, target: int, *index: int) -> int:
        """The value that a variable, or a place in a buffer, has at this point."""
        return self.statement("fetch", (target, *index), self.kind[target])

    def store(self, target: int, value: int, *index: int) -> None:
        """Write to a variable or an array. What is written to an argument is a result."""
        node = self.statement("store", (value, target, *index), self.kind[target])
        base = self.args[target][0] if self.op[target] == "view" else target
        outside = self.op[base] in ("argument", "verbatim")
        (self.results if outside else self.writes[base]).append(node)

    @contextmanager
    def hoisted(self, nodes: Nodes) -> Iterator[None]:
        """Put statements that depend only on `nodes` where a pure node of them would go."""
        stack, home = self._stack, self._home
        depth = home[self.depth(nodes)].depth
        self._stack, self._home = stack[: depth + 1], home[: depth + 1]
        yield
        self._stack, self._home = stack, home

    def depth(self, nodes: Nodes) -> int:
        """The depth of the innermost block that holds one of `nodes`."""
        some = nodes.flat[:1] if self.location(nodes) else nodes.ravel()
        return max((self.block[node].depth for node in some.tolist()), default=0)

    @property
    def current_depth(self) -> int:
        return len(self._stack) - 1

    @contextmanager
    def count(self, start: int, stop: int, step: int = 1) -> Iterator[int]:
        """A loop from node `start` up to node `stop`; yields the counter."""
        with self._nested("for", (start, stop, self.whole(step)), repeats=True) as block:
            block.exits.append(self.statement("counter", (), WHOLE))
            yield block.exits[0]

    @contextmanager
    def forever(self) -> Iterator[None]:
        """A loop that ends by `leave_unless`."""
        with self._nested("forever", (), repeats=True):
            yield

    def leave_unless(self, condition: int) -> None:
        self._stack[-1].exits.append(self.statement("leave", (condition,), WHOLE))

    @contextmanager
    def only_if(self, condition: int) -> Iterator[None]:
        with self._nested("if", (condition,), repeats=False):
            yield

    def live(self) -> list[int]:
        """The nodes on which the results depend, in program order."""
        seen: set[int] = set()
        waiting = list(self.results)
        while waiting:
            node = waiting.pop()
            if node >= 0 and node not in seen:
                seen.add(node)
                waiting += self.args[node]
                waiting += self.writes.get(node, ())
                waiting.append(self.block[node].owner)
        return sorted(seen)

    @contextmanager
    def _nested(self, op: str, args: tuple[int, ...], repeats: bool) -> Iterator[Block]:
        block, home = Block(len(self._stack), repeats), self._home
        # Work leaves a loop if it can, but stays in a branch unless it thereby leaves a loop.
        stays = [block if not repeats and at is self._stack[-1] else at for at in home]
        self._home = [*stays, block]
        self._stack.append(block)
        yield block
        self._stack.pop()
        self._home, block.open = home, False
        block.owner = self.statement(op, (*args, *block.exits), WHOLE, block)

    def _append(self, op: str, args: tuple[int, ...], kind: str, block: Block) -> int:
        node = len(self.op)
        if node > MAX_NODES:
            raise Unsupported(f"it has more than {MAX_NODES:,} scalar operations")
        self.op.append(op)
        self.args.append(args)
        self.kind.append(kind)
        self.block.append(block)
        return node
