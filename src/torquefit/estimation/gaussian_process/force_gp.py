"""A Gaussian process on an unknown force, seen through the dynamics: survey (74), (75), (85)."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike
from pydantic import FiniteFloat
from scipy.linalg import block_diag

from torquefit.errors import InputError, unknown
from torquefit.estimation.folds import evenly
from torquefit.estimation.gaussian_process.likelihood import maximise_likelihood
from torquefit.estimation.gaussian_process.regression import CHUNK, Basis, posterior
from torquefit.estimation.options import between, checked
from torquefit.estimation.parameters import ParameterSet
from torquefit.models.physical import PhysicalModel
from torquefit.models.structured.gp import GPKernel
from torquefit.models.structured.mechanism import Mechanism
from torquefit.models.structured.samples import checked_rows, over_samples
from torquefit.models.structured.scales import Scales
from torquefit.numerics.arrays import Array, Float, JointMatrix, JointRows, JointVector, Scalar
from torquefit.numerics.precision import float64

LIKELIHOOD_VALUES, ITERATIONS = 500, 30
PACE = 0.2
"""Of a parameter's starting value, or of 1 for a zero. Its prior deviation is twice that."""


Builder = Callable[[dict[str, Scalar]], Mechanism]


@dataclass(frozen=True, eq=False)
class ForceGP:
    """The posterior of the generalised force Q_d(q, q̇) that a mechanism's model lacks.

    With K = diag(kernels[j](x, points[j])), (n, P), the mean is K · weights and the covariance is
    diag(kernels[j](x, x)) − K · reduction · Kᵀ, both in typical torques. The joints' forces are
    independent in the prior and correlated in the posterior. `mechanism` is that of the training,
    with its trained `parameters`.
    """

    _scales: Scales
    _kernels: tuple[GPKernel, ...]
    _points: tuple[Float[Array, "_points inputs"], ...]
    _weights: Float[Array, " weights"]
    _reduction: Float[Array, "weights weights"]
    parameters: dict[str, float]
    mechanism: Mechanism

    def force(self, q: ArrayLike, qd: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The mean and standard deviation of the force, for (n,) or (rows, n) arguments.

        The share that the training constraint's reaction took up is known only from the prior.
        """

        def posterior(
            q: JointVector, qd: JointVector, _: Scalar
        ) -> tuple[JointVector, JointVector]:
            mean, covariance = self._posterior(q, qd)
            return mean, _deviation(covariance)

        return over_samples(posterior, len(self._kernels), 0.0, q=q, qd=qd)

    def acceleration(
        self, mechanism: Mechanism, q: ArrayLike, qd: ArrayLike, tau: ArrayLike, t: ArrayLike = 0.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean and standard deviation of q̈ when the force acts on `mechanism`.

        Its constraint need not be the one that was trained on; the mean meets it exactly.
        """
        if len(mechanism.joints) != len(self._kernels):
            raise InputError(f"Give a mechanism with {len(self._kernels)} joints, as in training.")

        def posterior(
            q: JointVector, qd: JointVector, tau: JointVector, t: Scalar
        ) -> tuple[JointVector, JointVector]:
            gain, known = mechanism._response(q, qd, tau, t)
            mean, covariance = self._posterior(q, qd)
            return known + gain @ mean, _deviation(gain @ covariance @ gain.T)

        return over_samples(posterior, len(self._kernels), t, q=q, qd=qd, tau=tau)

    def _posterior(self, q: JointVector, qd: JointVector) -> tuple[JointVector, JointMatrix]:
        x, size = self._scales.state(q, qd), self._scales.torque
        near = jax.scipy.linalg.block_diag(
            *(k(x, z) for k, z in zip(self._kernels, self._points, strict=True))
        )
        prior = jnp.diag(jnp.stack([kernel.diagonal(x) for kernel in self._kernels]))
        covariance = prior - near @ self._reduction @ near.T
        return size * (near @ self._weights), size[:, None] * covariance * size


def _deviation(covariance: JointMatrix) -> JointVector:
    return jnp.sqrt(jnp.maximum(jnp.diag(covariance), 0.0))


@float64
def fit_force_gp(
    mechanism: Mechanism | Builder,
    q: ArrayLike,
    qd: ArrayLike,
    qdd: ArrayLike,
    tau: ArrayLike,
    t: ArrayLike = 0.0,
    *,
    points: int = 200,
    parameters: Mapping[str, float] | None = None,
) -> ForceGP:
    """Infer the force Q_d(q, q̇) that `mechanism` lacks from (rows, n) measured accelerations.

    The force has a GP prior, and q̈ = M⁻¹ Q_b + M⁻¹ P (Q + Q_d) is linear in it. Without a
    constraint P = I, which is the forward GP (85). The kernels and the noise of q̈ maximise the
    marginal likelihood. The GP is exact up to `points` rows, and sparse beyond.

    `parameters` are starting values by name, and are trained with the kernels. A name of the
    physical model, such as "forearm.mass", changes M and Q. For parameters of A and b, give a
    function from the dictionary of all values to the mechanism. The result has the trained
    `parameters` and `mechanism`.
    """
    first = {name: checked(name, value, FiniteFloat) for name, value in (parameters or {}).items()}
    build = _builder(mechanism, first)
    count = len((trained := build(np.zeros(len(first)))[1]).joints)
    points = checked("points", points, Annotated[int, between(1, 4000 // count)])
    q, qd, qdd, tau = checked_rows(4, count, q=q, qd=qd, qdd=qdd, tau=tau)
    gain, known = over_samples(trained._response, count, t, q=q, qd=qd, tau=tau)
    # The force that would explain the surprise sets the size of the prior.
    lacking = np.einsum("rij,rj->ri", np.linalg.pinv(gain, rtol=1e-8), qdd - known)
    scales = replace(Scales.of(q, qd, qdd, tau), torque=_sizes(lacking))
    unit, x = _sizes(qdd - known), np.asarray(scales.state(q, qd))

    few = evenly(np.arange(len(x)), LIKELIHOOD_VALUES // count)
    samples = (q[few], qd[few], tau[few], np.full(len(x), t, float)[few])

    def response(factors: Array) -> tuple[Array, Array]:
        if not first:
            return gain[few], known[few]
        return jax.vmap(build(jnp.log(factors))[1]._response)(*samples)

    def covariance(values: tuple, _: None) -> Array:
        return _covariance(
            values[0], values[1], x[few], response(values[2])[0] * scales.torque / unit[:, None]
        )

    kernel = GPKernel(np.ones(1), np.full((1, x.shape[1]), 0.3), np.full(x.shape[1], 0.1))
    kernels, noise, factors = maximise_likelihood(
        covariance,
        ((kernel,) * count, np.full(count, 0.02), np.ones(len(first))),
        None,
        (qdd[few] / unit).ravel(),
        mean=lambda values, _: (response(values[2])[1] / unit).ravel(),
        prior_spread=2.0,
        iterations=ITERATIONS * (3 if first else 1),
    )
    found, trained = build(np.log(factors))
    if first:
        gain, known = over_samples(trained._response, count, t, q=q, qd=qd, tau=tau)
    gain, y = gain * scales.torque / unit[:, None], (qdd - known) / unit

    bases = [Basis.of(kernel, x, points, 1e-10) for kernel in kernels]
    missed = np.mean(gain**2, axis=0) @ [basis.missed for basis in bases]
    information = np.zeros((sum(len(basis.points) for basis in bases) + 1,) * 2)
    for rows in np.array_split(np.arange(len(x)), 1 + len(x) * count // CHUNK):
        seen = [gain[rows, :, j, None] * b.features(x[rows])[:, None] for j, b in enumerate(bases)]
        block = np.dstack([*seen, y[rows]]) / np.sqrt(noise + missed)[:, None]
        information += block.reshape(-1, len(information)).T @ block.reshape(-1, len(information))
    weights, reduction = posterior(block_diag(*(b.whitening for b in bases)), information)
    posterior_parts = scales, kernels, tuple(basis.points for basis in bases), weights, reduction
    return ForceGP(*posterior_parts, {name: float(v) for name, v in found.items()}, trained)


def _builder(
    mechanism: Mechanism | Builder, first: dict[str, float]
) -> Callable[[Array], tuple[dict[str, Scalar], Mechanism]]:
    """From changes of the `first` values, in units of `PACE`, to the values and the mechanism."""
    make = (lambda _: mechanism) if isinstance(mechanism, Mechanism) else mechanism
    model = make(first)._model
    physical = ParameterSet.of(model) if isinstance(model, PhysicalModel) and first else None
    names = physical.names if physical else ()
    for name in first if isinstance(mechanism, Mechanism) else ():
        if name not in names:
            raise unknown("parameter of a physical model", name, names, "parameters")

    def build(changes: Array) -> tuple[dict[str, Scalar], Mechanism]:
        moves = zip(first.items(), changes, strict=True)
        values = {name: value + PACE * (abs(value) or 1.0) * move for (name, value), move in moves}
        built = make(values)
        if physical is None or not isinstance(model, PhysicalModel):
            return values, built
        vector = [values.get(name, old) for name, old in zip(names, physical.values, strict=True)]
        return values, replace(built, _model=physical.apply(model, jnp.array(vector)))

    return build


def _sizes(values: JointRows) -> JointVector:
    """Each joint's RMS, but at least a tenth of the largest."""
    sizes = np.sqrt(np.mean(values**2, axis=0))
    return np.maximum(sizes, 0.1 * sizes.max() or 1.0)


def _covariance(
    kernels: tuple[GPKernel, ...],
    noise: JointVector,
    x: Float[Array, "rows inputs"],
    gain: Float[Array, "rows n n"],
) -> Float[Array, "values values"]:
    """C(x) k(x, x′) C(x′)ᵀ of (84) for the `gain` C, with the noise, over all rows and joints."""
    latent = jnp.stack([kernel(x, x) for kernel in kernels])
    seen = jnp.einsum("rak,krs,sbk->rasb", gain, latent, gain).reshape(len(x) * len(noise), -1)
    return seen + jnp.diag(jnp.tile(noise, len(x)))
