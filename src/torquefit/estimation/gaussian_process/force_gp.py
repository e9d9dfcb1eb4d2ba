"""Training the GP on a force from accelerations, survey (74), (75) and (85)."""

from dataclasses import replace
from typing import Annotated, Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.linalg import block_diag

from torquefit.estimation.folds import evenly
from torquefit.estimation.gaussian_process.likelihood import maximise_likelihood
from torquefit.estimation.gaussian_process.regression import CHUNK, Basis, posterior
from torquefit.estimation.options import between, checked
from torquefit.models.structured.force_gp import ForceGP
from torquefit.models.structured.gp import Kernel
from torquefit.models.structured.mechanism import Mechanism
from torquefit.models.structured.samples import checked_rows, over_samples
from torquefit.models.structured.scales import Scales
from torquefit.numerics.precision import float64

LIKELIHOOD_VALUES = 500


@float64
def fit_force_gp(
    mechanism: Mechanism, q: Any, qd: Any, qdd: Any, tau: Any, t: Any = 0.0, *, points: int = 200
) -> ForceGP:
    """Infer the force Q_d(q, q̇) that `mechanism` lacks from (rows, n) measured accelerations.

    The force has a GP prior, and q̈ = M⁻¹ Q_b + M⁻¹ P (Q + Q_d) is linear in it. Without a
    constraint P = I, which is the forward GP (85). The kernels and the noise of q̈ maximise the
    marginal likelihood. The GP is exact up to `points` rows, and sparse beyond.
    """
    count = len(mechanism.joints)
    points = checked("points", points, Annotated[int, between(1, 4000 // count)])
    q, qd, qdd, tau = checked_rows(4, count, q=q, qd=qd, qdd=qdd, tau=tau)
    gain, known = over_samples(mechanism._response, count, t, q=q, qd=qd, tau=tau)
    # The force that would explain the surprise sets the size of the prior.
    lacking = np.einsum("rij,rj->ri", np.linalg.pinv(gain, rtol=1e-8), qdd - known)
    size = np.sqrt(np.mean(lacking**2, axis=0))
    scales = replace(Scales.of(q, qd, qdd, tau), torque=np.maximum(size, 0.1 * size.max() or 1.0))
    unit = np.sqrt(np.mean((qdd - known) ** 2, axis=0))
    unit = np.maximum(unit, 0.1 * unit.max() or 1.0)
    gain, y = gain * scales.torque / unit[:, None], (qdd - known) / unit
    x = np.asarray(scales.state(q, qd))

    few = evenly(np.arange(len(x)), LIKELIHOOD_VALUES // count)
    kernel = Kernel(np.ones(1), np.full((1, x.shape[1]), 0.3), np.full(x.shape[1], 0.1))
    start = ((kernel,) * count, np.full(count, 0.02))
    data = (x[few], gain[few])
    kernels, noise = maximise_likelihood(_covariance, start, data, y[few].ravel(), prior_spread=2.0)

    bases = [Basis.of(kernel, x, points, 1e-10) for kernel in kernels]
    missed = np.mean(gain**2, axis=0) @ [basis.missed for basis in bases]
    information = np.zeros((sum(len(basis.points) for basis in bases) + 1,) * 2)
    for rows in np.array_split(np.arange(len(x)), 1 + len(x) * count // CHUNK):
        seen = [gain[rows, :, j, None] * b.features(x[rows])[:, None] for j, b in enumerate(bases)]
        block = np.dstack([*seen, y[rows]]) / np.sqrt(noise + missed)[:, None]
        information += block.reshape(-1, len(information)).T @ block.reshape(-1, len(information))
    weights, reduction = posterior(block_diag(*(b.whitening for b in bases)), information)
    return ForceGP(scales, kernels, tuple(basis.points for basis in bases), weights, reduction)


def _covariance(values: tuple[tuple[Kernel, ...], Any], data: tuple[Any, Any]) -> Array:
    """C(x) k(x, x′) C(x′)ᵀ of (84), with the noise, over all rows and joints."""
    (kernels, noise), (x, gain) = values, data
    latent = jnp.stack([kernel(x, x) for kernel in kernels])
    seen = jnp.einsum("rak,krs,sbk->rasb", gain, latent, gain).reshape(len(x) * len(noise), -1)
    return seen + jnp.diag(jnp.tile(noise, len(x)))
