"""A Gaussian process on an unknown force, seen through the dynamics: survey (74), (75), (85)."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag
from numpy.typing import ArrayLike

from torquefit.errors import InputError
from torquefit.models.structured.gp import GPKernel
from torquefit.models.structured.mechanism import Mechanism
from torquefit.models.structured.samples import over_samples
from torquefit.models.structured.scales import Scales
from torquefit.numerics.arrays import Array, Float, JointMatrix, JointVector, Scalar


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
        near = block_diag(*(k(x, z) for k, z in zip(self._kernels, self._points, strict=True)))
        prior = jnp.diag(jnp.stack([kernel.diagonal(x) for kernel in self._kernels]))
        covariance = prior - near @ self._reduction @ near.T
        return size * (near @ self._weights), size[:, None] * covariance * size


def _deviation(covariance: JointMatrix) -> JointVector:
    return jnp.sqrt(jnp.maximum(jnp.diag(covariance), 0.0))
