"""Write a graph as vector code, with one independent run in each lane.

A value that is the same in all lanes stays a scalar. Where lanes disagree about a branch or the
end of a loop, all of them go through it, and a mask keeps the idle ones from writing.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from torquefit.codegen.emit import STACK_BYTES, Body, Unit
from torquefit.codegen.graph import Block, Graph, Unsupported

_WIDEST_VECTOR = 64  # Bytes.

# The operations that have a vector form; others run lane by lane. Truth is 1, but a comparison of
# vectors gives −1. `{t}` is the type of the result.
_PLAIN = ("add", "sub", "mul", "div", "neg", "and", "or", "xor")
_VECTOR = {
    "eq": "-(wholes)({0} == {1})",
    "ne": "-(wholes)({0} != {1})",
    "lt": "-(wholes)({0} < {1})",
    "le": "-(wholes)({0} <= {1})",
    "is_nan": "-(wholes)({0} != {0})",
    "is_finite": "-(wholes)(magnitudes({0}) < all_real(INFINITY))",
    "not": "-(wholes)({0} == 0)",
    "max": "BLEND({t}, (wholes)({0} > {1}), {0}, {1})",
    "min": "BLEND({t}, (wholes)({0} < {1}), {0}, {1})",
    "select": "BLEND({t}, -{0}, {1}, {2})",
    "fabs": "magnitudes({0})",
    "sqrt": "roots({0})",
    "as_exponent": "(reals)((wholes){0} << (REAL_BYTES == 8 ? 52 : 23))",
}


class LaneBody(Body):
    """`sources` are the arrays that hold a vector in each place, with their sizes."""

    def __init__(self, unit: Unit, g: Graph, sources: dict[int, int]) -> None:
        self.g, live = g, g.live()
        self._masked: set[int] = set()
        self._varying = self._spread(live, sources)
        # A view at a place that differs between lanes is a vector of offsets into this array.
        self._gathered: dict[int, int] = {}
        for node in live:
            if g.op[node] == "view":
                array, offset = g.args[node]
                if offset in self._varying or array in self._gathered:
                    self._gathered[node] = self._gathered.get(array, array)
        arrays = [g.detail[node] for node in self._varying if g.op[node] == "buffer"]
        # At worst, every other value is spilled to the stack.
        vectors = sum(arrays) + sum(sources.values()) + len(self._varying) // 2
        if vectors * _WIDEST_VECTOR > STACK_BYTES:
            raise Unsupported("its vectors do not fit on the stack")
        super().__init__(unit, g, live)
        self.stack_bytes += vectors * _WIDEST_VECTOR

    def _spread(self, live: list[int], sources: Iterable[int]) -> set[int]:
        """The nodes that may differ between lanes, the masked branches and loops among them."""
        g, reaches = self.g, defaultdict(list)
        for node in live:
            args = g.args[node][:1] if g.op[node] == "element" else g.args[node]
            for arg in args:
                reaches[arg].append(node)
            if g.op[node] == "store":
                for cause in (node, *self._enclosing(node)):
                    reaches[cause].append(self._array(args[1]))
        varying, waiting = set(), list(sources)
        while waiting:
            if (node := waiting.pop()) not in varying:
                varying.add(node)
                waiting += reaches[node]
        for node in live:
            if g.op[node] == "store" and varying.intersection(self._enclosing(node)):
                self._masked.add(self._array(g.args[node][1]))
        return varying

    def _array(self, node: int) -> int:
        return self._array(self.g.args[node][0]) if self.g.op[node] == "view" else node

    def _owners(self, block: Block, depth: int) -> Iterator[int]:
        """The branches and loops around `block` that lie deeper than `depth`, innermost first."""
        while block.depth > depth:
            yield block.owner
            block = self.g.block[block.owner]

    def _enclosing(self, store: int) -> Iterator[int]:
        """The branches and loops that a store writes out of."""
        g = self.g
        return self._owners(g.block[store], g.block[self._array(g.args[store][1])].depth)

    def _mask(self, owners: Iterable[int]) -> str:
        return next((f"mask{node}" for node in owners if node in self._varying), "")

    def type(self, node: int) -> str:
        if node in self._gathered:
            return "wholes"
        return self.g.kind[node] + "s" * (node in self._varying)

    def _vector(self, node: int) -> str:
        name = self.names[node]
        return name if node in self._varying else f"all_{self.g.kind[node]}({name})"

    def _lane(self, node: int) -> str:
        return self.names[node] + "[l]" * (node in self._varying)

    def element(self, array: int, index: str) -> str:
        return (
            self._gather(array, index) if array in self._gathered else super().element(array, index)
        )

    def _gather(self, array: int, index: str) -> str:
        """Each lane's own element; `index` may name the lane `l`."""
        if array in self._gathered:
            array, index = self._gathered[array], f"{self.names[array]}[l] + {index}"
        lane = "[l]" * (array in self._varying)
        return f"EACH({self.g.kind[array]}s, {self.names[array]}[{index}]{lane})"

    def statement(self, node: int) -> Iterator[str]:
        g = self.g
        op, args, name = g.op[node], g.args[node], self.names[node]
        if node not in self._varying:
            yield from super().statement(node)
        elif op == "store":
            place, value = self.place(args[1:]), self._vector(args[0])
            if mask := self._mask(self._enclosing(node)):
                value = f"BLEND({g.kind[node]}s, {mask}, {value}, {place})"
            yield f"{place} = {value};"
        elif node in self._gathered:
            start = f"{self.names[args[0]]} + " * (args[0] in self._gathered)
            yield f"const wholes {name} = {start}{self._vector(args[1])};"
        elif op == "list":
            yield f"const {self.type(node)} {name}[] = {{{', '.join(map(self._vector, args))}}};"
        elif op == "variable":
            yield f"{self.type(node)} {name} = {{0}};"
        elif op == "buffer" and node in self._masked:  # A masked store reads what is there.
            yield f"{self.type(node)} {name}[{g.detail[node]}] = {{{{0}}}};"
        elif op == "leave":
            mask = f"mask{g.block[node].owner}"
            yield f"if (!any({mask} &= -{self.names[args[0]]})) break;"
        elif op in ("if", "forever"):
            outer = self._mask(self._owners(g.block[node], 0)) or "all_whole(-1)"
            own = f" & -{self.names[args[0]]}" if op == "if" else ""
            yield f"wholes mask{node} = {outer}{own};"
            yield from self.nested(node, f"if (any(mask{node}))" if op == "if" else "for (;;)")
        else:
            yield from super().statement(node)

    def expression(self, node: int) -> str:
        op, args = self.g.op[node], self.g.args[node]
        if node not in self._varying or op == "fetch":
            return super().expression(node)
        if op == "load":
            if args[1] in self._varying:
                return self._gather(args[0], self._lane(args[1]))
            return super().expression(node)
        if op in _PLAIN:
            # The compilers spread a real over the lanes themselves, which makes shorter code.
            real = self.type(node) == "reals"
            return self.unit.expression(
                op, [self.names[x] if real else self._vector(x) for x in args]
            )
        if op in _VECTOR:
            return _VECTOR[op].format(*map(self._vector, args), t=self.type(node))
        return f"EACH({self.type(node)}, {self.unit.expression(op, list(map(self._lane, args)))})"
