"""Write a traced function as Python for many samples at once, in calls that PyTorch and JAX share.

Every array is flat, (batch, size). Data is moved by lists of indices, so all that is left is
elementwise operations, indexing and sums. The text calls `xp` for the library, and reads its
constants from the list `c`.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax.extend.core import Literal

from torquefit.codegen.graph import Unsupported
from torquefit.codegen.lower import CALLS, expanded, literal_value, needed
from torquefit.codegen.movement import MOVES
from torquefit.codegen.reference import rule_for

_OPERATORS = {"add": "+", "add_any": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|"}
_OPERATORS |= {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_FUNCTIONS = ("sin", "cos", "tanh", "exp", "log1p", "sqrt", "square", "abs", "sign")
_FORMS = {name: f"{{}} {sign} {{}}" for name, sign in _OPERATORS.items()}
_FORMS |= {name: f"xp.{name}({{}})" for name in _FUNCTIONS}
_FORMS |= {"neg": "-{}", "not": "~{}", "max": "xp.maximum({}, {})", "min": "xp.minimum({}, {})"}
_FORMS |= {"select_n": "xp.where({0}, {2}, {1})"}


@dataclass(frozen=True)
class _Variable:
    """The columns `places` of the array `name`. Their shape is that of the traced value."""

    name: str
    size: int
    places: np.ndarray


class Program:
    """The statements of `jaxpr`, whose arguments have the `names`.

    Attributes:
        lines: The statements that the `results`, an expression each, need.
        constants: The list `c`: reals as (1, size), truth values alike, and indices.
    """

    def __init__(self, jaxpr: Any, names: Sequence[str]) -> None:
        self.constants: list[np.ndarray] = []
        self._made: dict[str, str] = {}
        self._first = names[0]
        given = [_whole(name, aval.shape) for name, aval in zip(names, jaxpr.in_avals, strict=True)]
        self.results = [self._batched(x) for x in self._evaluate(expanded(jaxpr), given)]
        wanted = set(re.findall(r"\w+", " ".join(self.results)))
        self.lines: list[str] = []
        for expression, name in reversed(self._made.items()):
            if name in wanted:
                self.lines.insert(0, f"{name} = {expression}")
                wanted.update(re.findall(r"\w+", expression))

    def _evaluate(self, closed: Any, arguments: Sequence[Any]) -> list[Any]:
        jaxpr = getattr(closed, "jaxpr", closed)
        known = dict(zip(jaxpr.invars, arguments, strict=True))
        known.update(
            zip(jaxpr.constvars, map(np.asarray, getattr(closed, "consts", ())), strict=True)
        )

        def read(atom: Any) -> Any:
            return literal_value(atom) if isinstance(atom, Literal) else known[atom]

        for eqn in needed(jaxpr):
            results = self._apply(eqn, [read(atom) for atom in eqn.invars])
            results = results if isinstance(results, list | tuple) else [results]
            for var, x in zip(eqn.outvars, results, strict=True):
                known[var] = x if isinstance(x, _Variable) else np.asarray(x, var.aval.dtype)
        return [read(atom) for atom in jaxpr.outvars]

    def _apply(self, eqn: Any, values: list[Any]) -> Any:
        name, params, shape = eqn.primitive.name, eqn.params, eqn.outvars[0].aval.shape
        fixed = [x for x in values if not isinstance(x, _Variable)]
        if name in CALLS:
            return self._evaluate(params.get("jaxpr") or params["call_jaxpr"], values)
        if len(fixed) == len(values):
            return rule_for(eqn)(*values)
        if name in ("mul", "dot_general") and any(not x.any() for x in fixed):
            return np.zeros(shape)
        if name in MOVES or (name == "gather" and fixed):
            return self._moved(eqn, values[: 1 if name == "gather" else None], values)
        if name in ("dot_general", "reduce_sum"):
            return self._summed(eqn, values)
        values = [_spread(x, shape) for x in values]
        neutral = {"add": 0, "add_any": 0, "mul": 1}.get(name)
        if neutral is not None and fixed and (fixed[0] == neutral).all():
            return next(x for x in values if isinstance(x, _Variable))
        form = _FORMS.get(name)
        if name == "convert_element_type" and eqn.outvars[0].aval.dtype.kind == "f":
            form, values = "{} * {}", [values[0], np.ones(shape)]
        if name == "integer_pow":
            form = f"{{}} ** {params['y']}"
        if form is None or len(values) != form.count("{"):
            raise Unsupported(f"the operation {name} has no batched form")
        texts = [self._text(x, narrow=True) for x in values]
        narrow = all((isinstance(x, _Variable) and x.size == 1) or _uniform(x) for x in values)
        result = self._made_of(form.format(*texts), () if narrow else shape)
        return _spread(result, shape)

    def _moved(self, eqn: Any, moved: list[Any], values: list[Any]) -> Any:
        """NumPy moves the column numbers of the operands, which are joined if there are several."""
        source = moved[0]
        numbers = [source.places] if isinstance(source, _Variable) else []
        if len(moved) > 1:
            sizes = [int(np.prod(atom.aval.shape)) for atom in eqn.invars]
            joined = f"xp.concatenate([{', '.join(map(self._batched, moved))}], 1)"
            source, parts = (
                self._made_of(joined, (sum(sizes),)),
                np.split(np.arange(sum(sizes)), np.cumsum(sizes)),
            )
            numbers = [
                part.reshape(atom.aval.shape) for part, atom in zip(parts, eqn.invars, strict=False)
            ]
        places = rule_for(eqn)(*numbers, *values[len(moved) :])
        places = places if isinstance(places, list | tuple) else [places]
        return [_Variable(source.name, source.size, np.asarray(each)) for each in places]

    def _summed(self, eqn: Any, values: list[Any]) -> _Variable:
        """The terms are laid out as (results, terms of each), multiplied and added."""
        arrays = [x.places if isinstance(x, _Variable) else x for x in values]
        if eqn.primitive.name == "reduce_sum":
            axes = tuple(eqn.params["axes"])
            laid = [np.moveaxis(arrays[0], axes, range(-len(axes), 0))]
        else:
            summed, batched = eqn.params["dimension_numbers"]
            laid = []
            for side, x in enumerate(arrays):
                free = [
                    axis for axis in range(x.ndim) if axis not in (*summed[side], *batched[side])
                ]
                groups = (batched[side], free, summed[side])
                sizes = [int(np.prod([x.shape[axis] for axis in group])) for group in groups]
                ordered = x.transpose([axis for group in groups for axis in group]).reshape(sizes)
                laid.append(np.expand_dims(ordered, 2 - side))
            laid = list(np.broadcast_arrays(*laid))
        terms = [
            _Variable(x.name, x.size, own) if isinstance(x, _Variable) else own
            for x, own in zip(values, laid, strict=True)
        ]
        shape = eqn.outvars[0].aval.shape
        size = int(np.prod(shape))
        product = " * ".join(map(self._text, terms))
        return self._made_of(
            f"({product}).reshape(-1, {size}, {laid[0].size // size}).sum(2)", shape
        )

    def _text(self, x: Any, narrow: bool = False) -> str:
        """An expression of all its columns. If `narrow`, one column stands for equal ones."""
        if not isinstance(x, _Variable):
            return self._constant(x.reshape(1, -1)[:, : 1 if narrow and _uniform(x) else None])
        if np.array_equal(x.places.ravel(), np.arange(x.size)) or (narrow and x.size == 1):
            return x.name
        return self._made_of(f"{x.name}[:, {self._constant(x.places.ravel(), True)}]", ()).name

    def _batched(self, x: Any) -> str:
        text = self._text(x)
        return text if isinstance(x, _Variable) else f"xp.zeros_like({self._first}[:, :1]) + {text}"

    def _constant(self, value: np.ndarray, index: bool = False) -> str:
        value = value if index or value.dtype == bool else value.astype(float)
        same = (x.dtype == value.dtype and np.array_equal(x, value) for x in self.constants)
        number = next((i for i, is_same in enumerate(same) if is_same), len(self.constants))
        self.constants[number : number + 1] = [value]
        return f"c[{number}]"

    def _made_of(self, expression: str, shape: Sequence[int]) -> _Variable:
        return _whole(self._made.setdefault(expression, f"x{len(self._made)}"), shape)


def _whole(name: str, shape: Sequence[int]) -> _Variable:
    size = int(np.prod(shape))
    return _Variable(name, size, np.arange(size).reshape(shape))


def _spread(x: Any, shape: Sequence[int]) -> Any:
    if isinstance(x, _Variable):
        return _Variable(x.name, x.size, np.broadcast_to(x.places, shape))
    return np.broadcast_to(x, shape)


def _uniform(x: Any) -> bool:
    return not isinstance(x, _Variable) and bool((x == x.flat[0]).all())
