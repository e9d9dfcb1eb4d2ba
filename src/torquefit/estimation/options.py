"""Checking options, and the kinds that several models share, so that a name means the same."""

from contextlib import suppress
from typing import Annotated, Any, Literal, get_args, get_origin

import numpy as np
from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError

from torquefit.errors import InputError, unknown


def _listed(value: Any) -> Any:
    if isinstance(value, str):
        return value.split(",")
    return np.atleast_1d(value).tolist() if np.isscalar(value) or hasattr(value, "ndim") else value


def between(lowest: float, highest: float) -> Any:
    """The annotation of a number in that range."""
    return Field(ge=lowest, le=highest)


Iterations = Annotated[int, between(1, 10**6)]
Ensemble = Annotated[int, between(1, 50)]
Points = Annotated[int, between(1, 2000)]
Horizon = Annotated[float, between(1e-4, 60)]
Hidden = Annotated[
    tuple[Annotated[int, between(1, 1024)], ...],
    Field(min_length=1, max_length=8),
    BeforeValidator(_listed),
]
"""The units in each hidden layer."""
Amounts = Annotated[tuple[Annotated[float, between(0, 1e15)], ...], BeforeValidator(_listed)]
"""One for all joints, or one for each. `Shares` likewise."""
Shares = Annotated[tuple[Annotated[float, between(0, 1)], ...], BeforeValidator(_listed)]


def many(kind: Any, most: int | None = None) -> Any:
    """The annotation of a list of values, which may also be one value or text with commas."""
    length = Field(min_length=1, max_length=most)
    return Annotated[tuple[kind, ...], length, BeforeValidator(_listed)]  # type: ignore[valid-type]


def checked(name: str, value: Any, kind: Any) -> Any:
    """`value` as the annotated `kind`. Text may also be "none", a number or a list with commas."""
    readings = [value]
    if isinstance(value, str):
        readings += [None] if value.lower() == "none" else [value.split(",")]
        with suppress(ValueError):
            readings.append(float(value))
    problems = []
    for reading in readings:
        try:
            return TypeAdapter(kind).validate_python(reading)
        except ValidationError as error:
            problems.append(error.errors()[0])
    if get_origin(kind) is Literal:
        raise unknown("value", str(value), get_args(kind), name)
    remedy = problems[0]["msg"].replace("Input", "It").replace("valid integer", "whole number")
    remedy = remedy.split(", unable to parse")[0]
    raise InputError(f"{name}: {problems[0]['input']!r} is not allowed. {remedy}.")


def joint_option(name: str, values: Any, joints: int) -> np.ndarray | None:
    """(n,) from `Amounts` or `Shares`; None stays None."""
    if values is None:
        return None
    if np.size(values) not in (1, joints):
        raise InputError(
            f"--set {name}: has {np.size(values)} values. Give 1, or {joints}: one for each joint."
        )
    return np.resize(np.asarray(values, float), joints)
