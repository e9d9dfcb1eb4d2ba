"""What a torque model is given."""

from collections.abc import Collection
from typing import NamedTuple, TypeAlias

from torquefit.numerics.arrays import Array, Float

_Joints: TypeAlias = Float[Array, "*rows n"]


class Motion(NamedTuple):
    """One sample, each field (n,), or many, each (rows, n). SI, link side.

    A field that a model does not read may be None. `temperature` is in degrees Celsius, and `ref`
    is the position that the robot's controller was asked for.
    """

    q: _Joints
    qd: _Joints
    qdd: _Joints
    qddd: _Joints = None
    qdddd: _Joints = None
    temperature: _Joints = None
    ref: _Joints = None

    def rows(self, index: int | slice | Array) -> "Motion":
        """The rows that `index` selects."""
        return Motion(*(None if field is None else field[index] for field in self))

    def only(self, names: Collection[str]) -> "Motion":
        """The same motion with every other field set to None."""
        return Motion(*(getattr(self, name) if name in names else None for name in self._fields))
