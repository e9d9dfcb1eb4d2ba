"""Checks the shaped annotations of `torquefit.numerics.arrays` at every call made by the tests.

jaxtyping's own import hook checks every annotation of every function. This one leaves functions
without a shaped annotation as they are. Fields are not checked: `vmap` adds axes to them.
"""

import ast
import functools
import importlib.machinery
import inspect
import sys
import types
import typing

from jaxtyping import AbstractArray, jaxtyped


class ShapeError(TypeError):
    """An argument or a result is not of its annotated shape or kind of number."""


def checked(function):
    """`function` with its shaped arguments and result checked, or itself if it has none."""
    hints = {name: hint for name, hint in function.__annotations__.items() if _is_shaped(hint)}
    if not hints:
        return function
    parameters = inspect.signature(function).parameters.values()
    positional = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]

    @functools.wraps(function)
    def call(*args, **kwargs):
        __tracebackhide__ = True
        values = {**dict(zip(positional, args, strict=False)), **kwargs}
        with jaxtyped("context"):  # Equal names are equal sizes within this block.
            _check(function, hints, values, values)
            result = function(*args, **kwargs)
            _check(function, hints, {"return": result}, values)
        return result

    return call


def install(package):
    """Check every module of `package` that is imported from now on."""

    class Finder:
        @staticmethod
        def find_spec(name, path=None, target=None):
            if not name.startswith(f"{package}."):
                return None
            spec = importlib.machinery.PathFinder.find_spec(name, path)
            if spec and isinstance(spec.loader, importlib.machinery.SourceFileLoader):
                spec.loader = _Loader(name, spec.origin)
            return spec

    sys.meta_path.insert(0, Finder)


class _Loader(importlib.machinery.SourceFileLoader):
    def get_code(self, name):
        source = self.get_source(name)
        if "numerics.arrays" not in source and "jaxtyping" not in source:
            return super().get_code(name)
        tree = ast.parse(source)
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef):
                node.decorator_list.append(
                    ast.copy_location(ast.Name("__checked__", ast.Load()), node)
                )
        return compile(tree, self.path, "exec")

    def exec_module(self, module):
        module.__checked__ = checked
        super().exec_module(module)


def _is_shaped(hint):
    if typing.get_origin(hint) in (tuple, types.UnionType, typing.Union):
        return any(map(_is_shaped, typing.get_args(hint)))
    return isinstance(hint, type) and issubclass(hint, AbstractArray)


def _fits(value, hint):
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        return any(_fits(value, part) for part in parts)
    if origin is tuple:
        if not isinstance(value, tuple):
            return False
        parts = parts[:1] * len(value) if parts[-1] is ... else parts
        return len(value) == len(parts) and all(
            _fits(item, part) for item, part in zip(value, parts, strict=True) if _is_shaped(part)
        )
    try:
        return isinstance(value, int | float if hint is float else origin or hint)
    except TypeError:  # Any, a protocol or a name in quotes.
        return True


def _check(function, hints, values, arguments):
    __tracebackhide__ = True
    for name, value in values.items():
        if name in hints and not _fits(value, hints[name]):
            shaped = ", ".join(f"{k}: {_describe(v)}" for k, v in arguments.items() if k in hints)
            raise ShapeError(
                f"{function.__module__}.{function.__qualname__}({shaped}): "
                f"{name} is {_describe(value)}, but is annotated {hints[name]}"
            )


def _describe(value):
    if isinstance(value, tuple):
        return f"({', '.join(map(_describe, value))})"
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        return f"{value.dtype}{list(value.shape)}"
    return type(value).__name__
