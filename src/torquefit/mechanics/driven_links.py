"""How links follow their motors through elastic gears, over a whole log.

With the motors at θ, the links at θ − δ, and L the torque that rigid links would take along θ,

    M δ̈ + (D + ∂L/∂θ̇) δ̇ + (K + ∂L/∂θ) δ = L(θ, θ̇, θ̈)

for a small δ, with the mass matrix M = ∂L/∂θ̈. The gears transmit T = K δ + D δ̇. In a quick motion
∂L/∂θ̇ exceeds a gear's damping.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.linalg.lapack import dtbtrs

from torquefit.codegen import native
from torquefit.mechanics import rigid_body
from torquefit.mechanics.tree import Inertias, Tree
from torquefit.numerics.arrays import Array, Float, JointMatrix, JointRows, JointVector, Vector3
from torquefit.numerics.stored import stored

_CHUNK = 20_000
START = 100
"""The links begin at rest under the mean load of so many rows, as the first ones are unsure."""
_LIGHTEST = 1e-6
"""The least inertia in any direction, as a share of the largest."""


class Slopes(NamedTuple):
    """∂L/∂θ, ∂L/∂θ̇ and M at each row."""

    by_pose: Float[Array, "*rows n n"]
    by_speed: Float[Array, "*rows n n"]
    mass: Float[Array, "*rows n n"]


@stored("driven_links")
@dataclass(frozen=True, eq=False)
class DrivenLinks:
    """The links and the drives, as one resonance test found them.

    `rotor`, `stiffness` and `damping` are by drive, on the link side. `facts` say how well each is
    known.
    """

    tree: Tree
    inertia: Inertias
    gravity: Vector3
    coupling: JointMatrix
    rotor: JointVector
    stiffness: JointVector
    damping: JointVector
    facts: dict[str, Any] = field(default_factory=dict, repr=False)

    def by_joint(self, by_drive: JointVector) -> JointMatrix:
        """Kᵀ diag K, with the coupling K."""
        return self.coupling.T @ (by_drive[:, None] * self.coupling)

    def rigid(self, jets: Float[Array, "rows 3 n"]) -> tuple[JointRows, Slopes]:
        """L and its derivatives at each row of θ, θ̇ and θ̈."""

        def look(inertia: Inertias, jet: Array) -> tuple[Array, Slopes]:
            load = partial(rigid_body.inverse_dynamics, self.tree, inertia, self.gravity)
            mass = rigid_body.mass_matrix(self.tree, inertia, jet[0])
            by_pose, by_speed = jax.jacfwd(load, (0, 1))(*jet)
            return load(*jet), Slopes(by_pose, by_speed, mass)

        kernel = native.kept(("links", self.tree, self.gravity), lambda: native.map_rows(look))
        load, slopes = kernel(self.inertia, jets)
        mass = slopes.mass
        # A search may try bodies that cannot exist, whose links would then run away.
        least = _LIGHTEST * np.abs(mass[0]).max()
        try:
            np.linalg.cholesky(mass - least * np.eye(len(self.rotor)))
        except np.linalg.LinAlgError:
            sizes, axes = np.linalg.eigh(mass)
            mass = axes * np.maximum(np.abs(sizes), least)[:, None] @ axes.swapaxes(1, 2)
        return load, slopes._replace(mass=mass)

    def response(self, slopes: Slopes, step: float) -> Callable[[np.ndarray], tuple[Any, ...]]:
        """From any number of loads, (rows, n, p), to their δ, δ̇ and T, from rest in equilibrium.

        The trapezoidal rule ties each row to the two before, so all rows are one banded triangular
        system. Give some twenty rows, `step` seconds apart, to the shortest period.
        """
        stiffness, damping = self.by_joint(self.stiffness), self.by_joint(self.damping)
        size, inertial = len(stiffness), slopes.mass / step**2
        viscous, elastic = (
            (damping + slopes.by_speed) / (2 * step),
            (stiffness + slopes.by_pose) / 4,
        )
        gain = np.linalg.inv(inertial + viscous + elastic)
        before = [gain @ (2 * elastic - 2 * inertial), gain @ (inertial - viscous + elastic)]
        row, column = np.indices((size, size))

        def respond(load: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            pushed = gain @ load
            found = np.concatenate(
                [[np.linalg.solve(stiffness, load[:START].mean(axis=0))] * 2, pushed]
            )
            for first in range(0, len(load), _CHUNK):
                rows = min(_CHUNK, len(load) - first)
                band = np.zeros((rows + 2, size, 3 * size))
                for lag, blocks in enumerate(before, 1):
                    places = slice(2 - lag, rows + 2 - lag), column, lag * size + row - column
                    band[places] = blocks[first : first + rows]
                own = found[first : first + rows + 2]
                flat = band.reshape(-1, 3 * size).T, own.reshape(-1, own.shape[2])
                own[:] = dtbtrs(*flat, uplo="L", diag="U")[0].reshape(own.shape)
            deflection = (found[:-2] + 2 * found[1:-1] + found[2:]) / 4
            rate = (found[2:] - found[:-2]) / (2 * step)
            return deflection, rate, stiffness @ deflection + damping @ rate

        return respond

    def rigid_acceleration(self, jets: Float[Array, "rows 3 n"], step: float) -> JointRows:
        """The acceleration at which a rigid robot takes the torque that these motors do."""
        load, slopes = self.rigid(jets)
        spared = load[..., None] - self.response(slopes, step)(load[..., None])[2]
        return jets[:, 2] - np.linalg.solve(slopes.mass + self.by_joint(self.rotor), spared)[..., 0]
