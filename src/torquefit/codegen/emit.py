"""Write graphs as C99."""

import itertools
import math
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from torquefit.codegen.graph import WHOLE, Block, Graph, Unsupported
from torquefit.codegen.operations import HELPERS, OPERATIONS

STACK_BYTES = 4 * 2**20  # Half the usual stack of a thread.

# GCC's time to allocate registers grows with the square of a function's length. Its nested
# functions see the variables around them, so a long one can be cut at any statement.
_LONGEST_BLOCK, _PART = 3000, 1000
_PART_MACRO = """\
#if defined(__GNUC__) && !defined(__clang__)
#define PART(name, ...) __attribute__((noinline)) void name(void) { __VA_ARGS__ } name();
#else
#define PART(name, ...) { __VA_ARGS__ }
#endif
"""


def literal(value: Any, real: str) -> str:
    """A number in C: whole, or of type `real` (double or float)."""
    if not isinstance(value, float):
        return str(max(int(value), 1 - 2**63))
    if not math.isfinite(value):
        return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
    if real == "double":
        return repr(value)
    # A guard such as 1e-300 must stay finite and nonzero in single precision.
    limits = np.finfo(np.float32)
    size = value and min(max(abs(value), float(limits.tiny)), float(limits.max))
    return f"{np.float32(math.copysign(size, value))!s}f"


def initialiser(items: Iterable[str]) -> str:
    """A braced list, on several lines if it is long."""
    items = list(items)
    if len(items) <= 4:
        return "{" + ", ".join(items) + "}"
    rows = (", ".join(items[i : i + 4]) for i in range(0, len(items), 4))
    return "{\n    " + ",\n    ".join(rows) + "\n}"


class Unit:
    """One C file: the bodies of its functions, and the tables and helpers that they share.

    `in_parts` cuts very long stretches of arithmetic into functions, where the compiler is GCC.
    """

    def __init__(self, real: str = "double", whole: str = "long", in_parts: bool = False) -> None:
        self.real, self.whole, self.in_parts = real, whole, in_parts
        self.suffix = "f" if real == "float" else ""
        self.operations = 0
        self._tables: dict[tuple[str, str], str] = {}
        self._helpers: set[str] = set()

    def body(self, g: Graph) -> str:
        """The statements that compute and store the results of `g`."""
        return Body(self, g, g.live()).text()

    def preamble(self) -> str:
        """What must precede the bodies written so far."""
        parts = [f"#include <math.h>\n\ntypedef {self.real} real;\ntypedef {self.whole} whole;\n"]
        parts += [_PART_MACRO] if self.in_parts else []
        parts += [text.format(f=self.suffix) for op, text in HELPERS.items() if op in self._helpers]
        parts += [
            f"static const {kind} {name}[] = {items};\n"
            for (kind, items), name in self._tables.items()
        ]
        return "\n".join(parts)

    def table(self, kind: str, values: Iterable[Any]) -> str:
        items = initialiser(literal(value, self.real) for value in values)
        return self._tables.setdefault((kind, items), f"table{len(self._tables)}")

    def expression(self, op: str, arguments: list[str]) -> str:
        self._helpers.add(op)
        self.operations += 1
        return OPERATIONS[op].text.format(*arguments, f=self.suffix)


class Body:
    """The live nodes of one graph, named and grouped by block."""

    def __init__(self, unit: Unit, g: Graph, live: list[int]) -> None:
        self.unit, self.g = unit, g
        self.names: dict[int, str] = {}
        self.members: dict[Block, list[int]] = defaultdict(list)
        count = 0
        self.uses = Counter(arg for node in live for arg in g.args[node])
        self.stack_bytes = 8 * sum(g.detail[node] for node in live if g.op[node] == "buffer")
        if self.stack_bytes > STACK_BYTES:
            raise Unsupported(f"its working arrays take more than {STACK_BYTES >> 20} MB of stack")
        self.written = {g.args[node][1] for node in live if g.op[node] == "store"}
        for node in live:
            if text := self._inline(node):
                self.names[node] = text
            else:
                self.names[node] = f"v{count}"
                self.members[g.block[node]].append(node)
                count += 1

    def _inline(self, node: int) -> str:
        """The text of a node that needs no statement of its own."""
        g = self.g
        op, args = g.op[node], g.args[node]
        if op == "constant":
            text = literal(g.value[node], self.unit.real)
            return f"({text})" if text.startswith("-") else text
        if op == "argument":
            return g.detail[node]
        if op == "table":
            return self.unit.table(g.kind[node], (g.value[arg] for arg in args))
        if op == "element":
            return self.element(args[0], str(node - args[1]))
        return ""

    def text(self) -> str:
        return textwrap.indent("\n".join(self.lines(self.g.top)), "    ")

    def lines(self, block: Block) -> Iterator[str]:
        nodes = self.members[block]
        if not self.unit.in_parts or len(nodes) < _LONGEST_BLOCK:
            yield from self._statements(nodes)
            return
        for plain, group in itertools.groupby(nodes, self._is_plain):
            run = list(group)
            if not plain or len(run) < _PART // 4:
                yield from self._statements(run)
                continue
            size = math.ceil(len(run) / math.ceil(len(run) / _PART))
            for start in range(0, len(run), size):
                yield from self._part(run[start : start + size])

    def _is_plain(self, node: int) -> bool:
        return self.g.op[node] in OPERATIONS or self.g.op[node] in ("store", "load")

    def _part(self, nodes: list[int]) -> Iterator[str]:
        """Plain statements as a function; values that are used later are declared before it."""
        body, inside = [], Counter(arg for node in nodes for arg in self.g.args[node])
        for node, line in zip(nodes, self._statements(nodes), strict=True):
            if self.uses[node] > inside[node]:
                declaration = f"{self.type(node)} {self.names[node]}"
                yield f"{declaration};"
                line = self.names[node] + line.removeprefix(f"const {declaration}")
            body.append(line)
        yield from (f"PART(part{nodes[0]},", *body, ")")

    def _statements(self, nodes: list[int]) -> Iterator[str]:
        return itertools.chain.from_iterable(map(self.statement, nodes))

    def statement(self, node: int) -> Iterator[str]:
        g = self.g
        op, kind, name = g.op[node], self.type(node), self.names[node]
        if op in OPERATIONS or op in ("load", "fetch"):
            yield f"const {kind} {name} = {self.expression(node)};"
            return
        args = [self.names[arg] for arg in g.args[node]]
        if op == "store":
            yield f"{self.place(g.args[node][1:])} = {args[0]};"
        elif op == "view":
            target = kind if node in self.written else f"const {kind}"
            yield f"{target} *const {name} = {args[0]} + {args[1]};"
        elif op == "list":
            yield f"const {kind} {name}[] = {{{', '.join(args)}}};"
        elif op == "buffer":
            yield f"{kind} {name}[{g.detail[node]}];"
        elif op == "variable":
            yield f"{kind} {name} = 0;"
        elif op == "verbatim":
            yield g.detail[node].format(*args, name=name)
        elif op == "leave":
            yield f"if (!{args[0]}) break;"
        elif op != "counter":
            yield from self.nested(node, _heading(op, args))

    def nested(self, node: int, heading: str) -> Iterator[str]:
        yield heading + " {"
        yield from ("    " + line for line in self.lines(self.g.detail[node]))
        yield "}"

    def type(self, node: int) -> str:
        return self.g.kind[node]

    def expression(self, node: int) -> str:
        op, args = self.g.op[node], self.g.args[node]
        if op in OPERATIONS:
            return self.unit.expression(op, [self.names[arg] for arg in args])
        return self.place(args)

    def place(self, args: Sequence[int]) -> str:
        """A variable, or an array at an index."""
        return self.element(args[0], self.names[args[1]]) if args[1:] else self.names[args[0]]

    def element(self, array: int, index: str) -> str:
        return f"{self.names[array]}[{index}]"


def _heading(op: str, args: list[str]) -> str:
    if op == "for":
        start, stop, step, counter = args
        return f"for ({WHOLE} {counter} = {start}; {counter} < {stop}; {counter} += {step})"
    return f"if ({args[0]})" if op == "if" else "for (;;)"
