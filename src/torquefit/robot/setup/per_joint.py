"""Settings that are one value for all joints, or a table of values by joint."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, NonNegativeFloat, PositiveFloat, WrapValidator

from torquefit.errors import unknown


def _explained(expected: str) -> WrapValidator:
    """One message for a union, where pydantic would give one per alternative."""

    def check(value: Any, handler: Any) -> Any:
        try:
            return handler(value)
        except ValueError:
            raise ValueError(f"give {expected}, or a table of them by joint") from None

    return WrapValidator(check)


Positive = Annotated[PositiveFloat | dict[str, PositiveFloat], _explained("a number above 0")]
NonNegative = Annotated[
    NonNegativeFloat | dict[str, NonNegativeFloat], _explained("a number of at least 0")
]


def per_joint(value: Any, joints: Sequence[str], default: float = np.nan) -> np.ndarray:
    """The setting as an (n,) array, with `default` where it is not given."""
    if isinstance(value, Mapping):
        return np.array([value.get(name, default) for name in joints], float)
    return np.full(len(joints), default if value is None else value, float)


def check_names(section: BaseModel, place: str, joints: Sequence[str]) -> None:
    """Refuse a table of `section` that has a key which is none of `joints`."""
    for key, value in section:
        for name in value if isinstance(value, Mapping) else ():
            if name not in joints:
                raise unknown("joint", name, joints, f"setup, at {place}.{key}")
