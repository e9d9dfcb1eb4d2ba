"""A Gaussian process on an unknown force, seen through the dynamics: survey (74), (75), (85)."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import block_diag

from torquefit.errors import InputError
from torquefit.models.structured.gp import Kernel
from torquefit.models.structured.mechanism import Mechanism
from torquefit.models.structured.samples import over_samples
from torquefit.models.structured.scales import Scales


@dataclass(frozen=True, eq=False)
class ForceGP:
    """The posterior of the generalised force Q_d(q, q̇) that a mechanism's model lacks.

    With K = diag(kernels[j](x, points[j])), (n, P), the mean is K · weights and the covariance is
    diag(kernels[j](x, x)) − K · reduction · Kᵀ, both in typical torques. The joints' forces are
    independent in the prior and correlated in the posterior.
    """

    _scales: Scales
    _kernels: tuple[Kernel, ...]
    _points: tuple[Any, ...]
    _weights: Any
    _reduction: Any

    def force(self, q: Any, qd: Any) -> tuple[np.ndarray, np.ndarray]:
        """The mean and standard deviation of the force, for (n,) or (rows, n) arguments.

        The share that the training constraint's reaction took up is known only from the prior.
        """

        def posterior(q: Any, qd: Any, _: Any) -> tuple[Array, Array]:
            mean, covariance = self._posterior(q, qd)
            return mean, _deviation(covariance)

        return over_samples(posterior, len(self._kernels), 0.0, q=q, qd=qd)

    def acceleration(
        self, mechanism: Mechanism, q: Any, qd: Any, tau: Any, t: Any = 0.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean and standard deviation of q̈ when the force acts on `mechanism`.

        Its constraint need not be the one that was trained on; the mean meets it exactly.
        """
        if len(mechanism.joints) != len(self._kernels):
            raise InputError(f"Give a mechanism with {len(self._kernels)} joints, as in training.")

        def posterior(q: Any, qd: Any, tau: Any, t: Any) -> tuple[Array, Array]:
            gain, known = mechanism._response(q, qd, tau, t)
            mean, covariance = self._posterior(q, qd)
            return known + gain @ mean, _deviation(gain @ covariance @ gain.T)

        return over_samples(posterior, len(self._kernels), t, q=q, qd=qd, tau=tau)

    def _posterior(self, q: Any, qd: Any) -> tuple[Array, Array]:
        x, size = self._scales.state(q, qd), self._scales.torque
        near = block_diag(*(k(x, z) for k, z in zip(self._kernels, self._points, strict=True)))
        prior = jnp.diag(jnp.stack([kernel.diagonal(x) for kernel in self._kernels]))
        covariance = prior - near @ self._reduction @ near.T
        return size * (near @ self._weights), size[:, None] * covariance * size


def _deviation(covariance: Array) -> Array:
    return jnp.sqrt(jnp.maximum(jnp.diag(covariance), 0.0))
