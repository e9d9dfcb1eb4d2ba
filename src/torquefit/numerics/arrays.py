"""Array types with shapes. An array may be NumPy's, JAX's or a tracer; the tests check the shapes.

Within one call, equal names are equal sizes: `n` joints, `rows` samples, `bodies` bodies. Write a
shape that has no name here as `Float[Array, "rows p"]`.
"""

from typing import Any, TypeAlias

from jaxtyping import Bool, Float, Int  # noqa: F401

# jaxtyping takes this as "anything with a shape and a dtype", so JAX need not be imported.
Array: TypeAlias = Any

Scalar: TypeAlias = Float[Array, ""] | float
Vector3: TypeAlias = Float[Array, "3"]
Rotation: TypeAlias = Float[Array, "3 3"]
Pose: TypeAlias = Float[Array, "4 4"]
JointVector: TypeAlias = Float[Array, " n"]
Positions: TypeAlias = Float[Array, " positions"]
Velocities: TypeAlias = Float[Array, " velocities"]
JointMatrix: TypeAlias = Float[Array, "n n"]
JointRows: TypeAlias = Float[Array, "rows n"]
JointBatch: TypeAlias = Float[Array, "*batch n"]
RowValues: TypeAlias = Float[Array, " rows"]
RowMask: TypeAlias = Bool[Array, " rows"]
State: TypeAlias = Float[Array, " _state"]
