"""Black-box inverse, forward and transition dynamics, fitted to arrays: survey 3.2.1."""

from dataclasses import replace
from typing import Any, Literal

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from torquefit.errors import InputError, unknown
from torquefit.estimation.descent import TrainingSet, descend, mean_rms
from torquefit.estimation.folds import FOLDS, split
from torquefit.estimation.gaussian_process.regression import regress
from torquefit.models.structured.gp import GaussianProcess, GPKernel
from torquefit.models.structured.samples import checked_rows
from torquefit.models.structured.scales import Scales
from torquefit.numerics.arrays import Array, Float, JointBatch
from torquefit.numerics.network import MLP
from torquefit.numerics.precision import float64

KINDS, METHODS = ("inverse", "forward", "transition"), ("gp", "network")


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


@float64
def fit_baseline(
    kind: Literal["inverse", "forward", "transition"],
    method: Literal["gp", "network"],
    *,
    q: Any,
    qd: Any,
    tau: Any,
    qdd: Any = None,
    next_q: Any = None,
    next_qd: Any = None,
    periodic: bool = True,
    seed: int = 0,
) -> Baseline:
    """Learn dynamics with no mechanics from (rows, n) samples, given in the order of time.

    "inverse" maps (q, q̇, q̈) to τ and "forward" (q, q̇, τ) to q̈; both need `qdd`. "transition"
    maps (q, q̇, τ) to `next_q` and `next_qd`, which are one fixed time step later. The result's
    `predict` takes those three arguments, and returns the mean and a GP's standard deviation.
    `periodic` gives positions as sines and cosines, survey (83).
    """
    for name, value, choices in (("kind", kind, KINDS), ("method", method, METHODS)):
        if value not in choices:
            raise unknown(name, value, choices)
    extra = {"next_q": next_q, "next_qd": next_qd} if kind == "transition" else {"qdd": qdd}
    if any(value is None for value in extra.values()):
        raise InputError(f"{kind} dynamics need {' and '.join(extra)}. Give them as (rows, n).")
    q, qd, tau, *rest = checked_rows(10, q=q, qd=qd, tau=tau, **extra)
    drive, target = (rest[0], tau) if kind == "inverse" else (tau, np.hstack(rest))
    if kind == "transition":
        target = target - np.hstack([q, qd])
    size = np.where(target.std(axis=0) > 0, target.std(axis=0), 1.0)
    scales = Scales.of(q, qd, rest[-1], tau, periodic)
    model = Baseline(kind, scales, target.mean(axis=0), size)
    x, y = np.asarray(model.inputs(q, qd, drive)), (target - model.centre) / size
    width = x.shape[1]
    if method == "gp":
        start = GPKernel(np.ones(1), np.full((1, width), 1 / np.sqrt(width)), np.full(width, 0.1))
        return replace(
            model, processes=tuple(regress(start, x, c, 256, prior_spread=1.0) for c in y.T)
        )
    network = MLP.random(np.random.default_rng(seed), (width, 48, 48, y.shape[1]), last_scale=0.0)
    (fold,) = split([np.arange(len(q))], [q], [np.ones(len(q), bool)]).folds
    samples = TrainingSet(_loss, (x, y), fold)
    descent = descend(samples, network, None, FOLDS // 2, steps=2000, seed=seed)
    return replace(model, network=descent.final)


def _loss(network: MLP, _: None, batch: Any) -> Array:
    return mean_rms(network(batch[0]) - batch[1])
