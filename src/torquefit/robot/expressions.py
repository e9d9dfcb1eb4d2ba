"""The Python expressions of a xacro file, interpreted so that they can only compute with data.

Nothing is handed to `eval`. An expression reaches the symbols that it is given, the entries of
tables, and the methods in `_METHODS`. No other attribute of any object can be named.
"""

import ast
import operator
import string
from collections.abc import Callable, Iterator, Mapping
from typing import Any

MAX_SIZE = 100_000
"""Of a repeated sequence, in items; of a whole number, in bits; of an evaluation, in steps."""

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: operator.not_,
    ast.Invert: operator.invert,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}
_METHODS: dict[type, str] = {
    str: "capitalize count endswith find format index isalnum isalpha isdigit islower isnumeric "
    "isupper join lower lstrip partition removeprefix removesuffix replace rfind rpartition "
    "rsplit rstrip split splitlines startswith strip title upper zfill",
    list: "append copy count extend index insert pop remove reverse sort",
    tuple: "count index",
    dict: "copy get items keys pop setdefault update values",
    set: "add difference intersection issubset issuperset union",
    float: "is_integer",
    complex: "imag real",
}
_CONVERSIONS: dict[int, Callable[[Any], str]] = {ord("s"): str, ord("r"): repr, ord("a"): ascii}

Bound = dict[str, Any]
"""The names that lambdas and comprehensions have bound."""


class Forbidden(Exception):
    """An expression does more than compute. The text says what."""


def evaluate(text: str, symbols: Mapping[str, Any]) -> Any:
    """The value of the expression `text`, whose names are looked up in `symbols`."""
    return _Interpreter(symbols).value(ast.parse(text.strip(), mode="eval").body, {})


class _Formatter(string.Formatter):
    """`str.format` would follow "{0.name}" to any attribute."""

    def get_field(self, field_name: str, args: Any, kwargs: Any) -> Any:
        if "." in field_name:
            raise Forbidden(f"reads an attribute in the format field {{{field_name}}}")
        return super().get_field(field_name, args, kwargs)


def _attribute(owner: Any, name: str) -> Any:
    kind = next((kind for kind in _METHODS if owner is kind or isinstance(owner, kind)), None)
    if kind is not None and name in _METHODS[kind].split():
        if name != "format":
            return getattr(kind, name) if owner is kind else getattr(owner, name)
        if owner is not kind:
            return lambda *args, **named: _Formatter().vformat(owner, args, named)
    if isinstance(owner, dict) and not name.startswith("__"):
        return owner[name]
    raise Forbidden(f"uses the attribute {name!r}")


def _operate(kind: ast.AST, *values: Any) -> Any:
    match kind, values:
        case ast.Pow(), (int(base), int(power)):
            size = base.bit_length() * power
        case ast.LShift(), (_, int(size)):
            pass
        case ast.Mult(), (int(times), [*items] | str(items)) | ([*items] | str(items), int(times)):
            size = times * len(items)
        case _:
            size = 0
    if size > MAX_SIZE or type(kind) not in _OPERATORS:
        raise Forbidden("builds too large a value" if size else "uses an unknown operator")
    return _OPERATORS[type(kind)](*values)


class _Interpreter:
    def __init__(self, symbols: Mapping[str, Any]) -> None:
        self._symbols, self._steps = symbols, 0

    def value(self, node: ast.expr | None, bound: Bound) -> Any:
        self._steps += 1
        if self._steps > MAX_SIZE:
            raise Forbidden(f"takes more than {MAX_SIZE} steps")
        match node:
            case None:
                return None
            case ast.Constant(value=constant):
                return constant
            case ast.Name(id=name):
                return bound[name] if name in bound else self._symbol(name)
            case ast.Attribute(value=owner, attr=name):
                return _attribute(self.value(owner, bound), name)
            case ast.Subscript(value=owner, slice=key):
                return self.value(owner, bound)[self.value(key, bound)]
            case ast.Slice(lower=lower, upper=upper, step=step):
                return slice(*(self.value(each, bound) for each in (lower, upper, step)))
            case ast.Call(func=function, args=arguments, keywords=keywords):
                named = self._entries([(each.arg, each.value) for each in keywords], bound)
                return self.value(function, bound)(*self._items(arguments, bound), **named)
            case ast.Lambda():
                return self._function(node, bound)
            case ast.IfExp(test=test, body=body, orelse=orelse):
                return self.value(body if self.value(test, bound) else orelse, bound)
            case ast.UnaryOp() | ast.BinOp() | ast.BoolOp() | ast.Compare():
                return self._operation(node, bound)
        return self._collection(node, bound)

    def _symbol(self, name: str) -> Any:
        try:
            return self._symbols[name]
        except KeyError:
            raise NameError(f"name {name!r} is not defined") from None

    def _operation(
        self, node: ast.UnaryOp | ast.BinOp | ast.BoolOp | ast.Compare, at: Bound
    ) -> Any:
        if isinstance(node, ast.UnaryOp):
            return _operate(node.op, self.value(node.operand, at))
        if isinstance(node, ast.BinOp):
            return _operate(node.op, self.value(node.left, at), self.value(node.right, at))
        if isinstance(node, ast.BoolOp):
            for operand in node.values:
                if bool(result := self.value(operand, at)) == isinstance(node.op, ast.Or):
                    break
            return result
        left = self.value(node.left, at)
        for kind, operand in zip(node.ops, node.comparators, strict=True):
            if not _operate(kind, left, left := self.value(operand, at)):
                return False
        return True

    def _collection(self, node: ast.expr, bound: Bound) -> Any:
        match node:
            case ast.List(elts=items):
                return self._items(items, bound)
            case ast.Tuple(elts=items):
                return tuple(self._items(items, bound))
            case ast.Set(elts=items):
                return set(self._items(items, bound))
            case ast.Dict(keys=keys, values=values):
                return self._entries(list(zip(keys, values, strict=True)), bound)
            case ast.ListComp() | ast.GeneratorExp() | ast.SetComp():
                found = [self.value(node.elt, at) for at in self._loops(node.generators, bound)]
                return set(found) if isinstance(node, ast.SetComp) else found
            case ast.DictComp(key=key, value=value, generators=loops):
                return {
                    self.value(key, at): self.value(value, at) for at in self._loops(loops, bound)
                }
            case ast.JoinedStr(values=parts):
                return "".join(self._items(parts, bound))
            case ast.FormattedValue(value=value, conversion=conversion, format_spec=spec):
                shown = _CONVERSIONS.get(conversion, lambda same: same)(self.value(value, bound))
                return format(shown, self.value(spec, bound) or "")
        raise Forbidden(f"uses {ast.unparse(node)}")

    def _items(self, nodes: list[ast.expr], bound: Bound) -> list[Any]:
        items: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                items += self.value(node.value, bound)
            else:
                items.append(self.value(node, bound))
        return items

    def _entries(self, pairs: list[tuple[Any, ast.expr]], bound: Bound) -> dict[Any, Any]:
        """A key is a keyword's name, an expression, or None for `**`."""
        entries: dict[Any, Any] = {}
        for key, node in pairs:
            value = self.value(node, bound)
            name = key if isinstance(key, str) else self.value(key, bound)
            entries |= value if key is None else {name: value}
        return entries

    def _function(self, node: ast.Lambda, bound: Bound) -> Callable[..., Any]:
        names = [each.arg for each in node.args.args]
        if ast.unparse(node.args) != ", ".join(names):
            raise Forbidden("gives a lambda other than plain parameters")
        return lambda *given: self.value(node.body, bound | dict(zip(names, given, strict=True)))

    def _loops(self, loops: list[ast.comprehension], bound: Bound) -> Iterator[Bound]:
        if not loops:
            yield bound
            return
        for item in self.value(loops[0].iter, bound):
            inner = bound | _unpacked(loops[0].target, item)
            if all(self.value(test, inner) for test in loops[0].ifs):
                yield from self._loops(loops[1:], inner)


def _unpacked(target: ast.expr, item: Any) -> Bound:
    if isinstance(target, ast.Name):
        return {target.id: item}
    if not isinstance(target, ast.Tuple | ast.List):
        raise Forbidden(f"assigns to {ast.unparse(target)}")
    pairs = zip(target.elts, item, strict=True)
    return {name: value for pair in pairs for name, value in _unpacked(*pair).items()}
