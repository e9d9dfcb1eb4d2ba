"""Black-box inverse, forward and transition dynamics, survey 3.2.1."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from torquefit.models.structured.gp import GaussianProcess
from torquefit.models.structured.samples import checked_rows
from torquefit.models.structured.scales import Scales
from torquefit.numerics.arrays import Array, Float, JointBatch
from torquefit.numerics.network import MLP
from torquefit.numerics.precision import float64


class Baseline(eqx.Module):
    """A regression with no mechanics in it.

    | kind | from | to |
    |---|---|---|
    | inverse | q, q̇, q̈ | τ, (n,) |
    | forward | q, q̇, τ | q̈, (n,) |
    | transition | q, q̇, τ | q and q̇ one sample later, (2 n,) |

    Attributes:
        centre: The mean of the targets, and `size` their spread. A transition's is the change.
        processes: One for each target; empty if `network` is the regression.
    """

    kind: str = eqx.field(static=True)
    scales: Scales
    centre: Float[Array, " targets"]
    size: Float[Array, " targets"]
    processes: tuple[GaussianProcess, ...] = ()
    network: MLP | None = None

    def inputs(
        self,
        q: JointBatch,
        qd: JointBatch,
        drive: JointBatch,
    ) -> Float[Array, "*batch 5*n"]:
        """The scaled inputs, with `drive` the third argument of the table above."""
        size = self.scales.acceleration if self.kind == "inverse" else self.scales.torque
        return jnp.concatenate([self.scales.state(q, qd), drive / size], axis=-1)

    def mean(
        self,
        q: JointBatch,
        qd: JointBatch,
        drive: JointBatch,
    ) -> Float[Array, "*batch targets"]:
        """The prediction as a JAX function, for one sample or rows of them."""
        x = self.inputs(q, qd, drive)
        scaled = self.network(x) if self.network else jnp.stack([f(x) for f in self.processes], -1)
        value = self.centre + self.size * scaled
        return value + jnp.concatenate([q, qd], -1) if self.kind == "transition" else value

    @float64
    def predict(
        self, q: ArrayLike, qd: ArrayLike, drive: ArrayLike
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The mean and, for a GP, its standard deviation, for (n,) or (rows, n) arguments."""
        index = 0 if np.ndim(q) == 1 else slice(None)
        given = {"q": q, "qd": qd, "qdd" if self.kind == "inverse" else "tau": drive}
        rows = checked_rows(
            1, len(self.scales.torque), **{k: np.atleast_2d(x) for k, x in given.items()}
        )
        mean = np.asarray(self.mean(*rows))[index]
        if not self.processes:
            return mean, None
        x = self.inputs(*rows)
        return mean, self.size * np.stack([f.predict(x)[1] for f in self.processes], -1)[index]
