"""What a torque model is given."""

from collections.abc import Collection
from typing import Any, NamedTuple


class Motion(NamedTuple):
    """One sample, each field (n,), or many, each (rows, n). SI, link side.

    A field that a model does not read may be None. `temperature` is in degrees Celsius, and `ref`
    is the position that the robot's controller was asked for.
    """

    q: Any
    qd: Any
    qdd: Any
    qddd: Any = None
    qdddd: Any = None
    temperature: Any = None
    ref: Any = None

    def rows(self, index: Any) -> "Motion":
        """The rows that `index` selects."""
        return Motion(*(None if field is None else field[index] for field in self))

    def only(self, names: Collection[str]) -> "Motion":
        """The same motion with every other field set to None."""
        return Motion(*(getattr(self, name) if name in names else None for name in self._fields))
