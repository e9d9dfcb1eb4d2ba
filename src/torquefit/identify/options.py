"""The kinds of option that model families share, so that a name means the same in each.

As annotations they are checked before any log is read.
"""

from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError

from torquefit.errors import InputError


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


def checked(name: str, value: Any, kind: Any) -> Any:
    """`value` as that `kind`, for an argument that does not come through `--set`."""
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError as error:
        raise InputError(f"{name}={value!r}: {error.errors()[0]['msg']}.") from None


def per_joint(name: str, values: Any, joints: int) -> np.ndarray | None:
    """(n,) from `Amounts` or `Shares`; None stays None."""
    if values is None:
        return None
    if np.size(values) not in (1, joints):
        raise InputError(
            f"--set {name}: has {np.size(values)} values. Give 1, or {joints}: one for each joint."
        )
    return np.resize(np.asarray(values, float), joints)
