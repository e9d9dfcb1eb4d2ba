"""The ten inertial parameters of a body, in which its dynamics are linear.

They are [m, m·cx, m·cy, m·cz, Ixx, Ixy, Iyy, Ixz, Iyz, Izz] in kg, kg·m and kg·m², with the
rotational inertia taken about the origin of the body's frame. The maps here are plain matrices,
so that NumPy and JAX use the same ones.
"""

import numpy as np

from torquefit.numerics.arrays import Array, Float

NAMES = ("mass", "mx", "my", "mz", "ixx", "ixy", "iyy", "ixz", "iyz", "izz")
UNITS = ("kg", *["kg m"] * 3, *["kg m²"] * 6)
TENSOR = np.array([[4, 5, 7], [5, 6, 8], [7, 8, 9]])
"""`parameters[TENSOR]` is the 3×3 rotational inertia."""


def _pseudo_inertia_of(parameters: np.ndarray) -> np.ndarray:
    tensor, moment = parameters[TENSOR], parameters[1:4, None]
    second_moment = np.trace(tensor) / 2 * np.eye(3) - tensor
    return np.block([[second_moment, moment], [moment.T, parameters[:1, None]]])


TO_PSEUDO = np.stack([_pseudo_inertia_of(unit).ravel() for unit in np.eye(10)])
FROM_PSEUDO = np.round(np.linalg.pinv(TO_PSEUDO), 12)


def pseudo_inertia(parameters: Float[Array, "*many 10"]) -> Float[Array, "*many 4 4"]:
    """J = ∫ [r; 1][r; 1]ᵀ dm. A real body has J ≻ 0."""
    return (parameters @ TO_PSEUDO).reshape(*parameters.shape[:-1], 4, 4)


def from_pseudo_inertia(pseudo: Float[Array, "*many 4 4"]) -> Float[Array, "*many 10"]:
    """The inverse of `pseudo_inertia`."""
    return pseudo.reshape(*pseudo.shape[:-2], 16) @ FROM_PSEUDO


def change_frame(parent_from_child: np.ndarray) -> np.ndarray:
    """The 10×10 matrix that takes parameters in a child frame to the parent's: J ↦ T J Tᵀ."""
    moved = parent_from_child @ pseudo_inertia(np.eye(10)) @ parent_from_child.T
    return from_pseudo_inertia(moved).T


def _parallel_axis(mass: float, centre: np.ndarray) -> np.ndarray:
    return mass * (centre @ centre * np.eye(3) - np.outer(centre, centre))


def from_central(mass: float, centre: np.ndarray, tensor: np.ndarray) -> np.ndarray:
    """Parameters from the mass, the centre of mass and the 3×3 inertia about that centre."""
    parameters = np.concatenate([[mass], mass * centre, np.zeros(6)])
    parameters[TENSOR] = tensor + _parallel_axis(mass, centre)
    return parameters


def to_central(parameters: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """The inverse of `from_central`. A massless body has its centre at the origin."""
    mass = float(parameters[0])
    centre = parameters[1:4] / mass if mass else np.zeros(3)
    return mass, centre, parameters[TENSOR] - _parallel_axis(mass, centre)


def is_consistent(parameters: np.ndarray) -> bool:
    """Whether some distribution of mass has these parameters, to within rounding."""
    eigenvalues = np.linalg.eigvalsh(pseudo_inertia(parameters))
    return bool(eigenvalues[0] >= -1e-12 * abs(eigenvalues[-1]))
