import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

from torquefit import parts
from torquefit.errors import InputError
from torquefit.estimation.gaussian_process.regression import Basis
from torquefit.identify.structured.gp_presets import JointFit, _with_rigid_kernel
from torquefit.models.structured.gp import GPKernel


def samples(rows, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, (rows, 2))
    clean = 3 * np.sin(2 * x[:, 0]) + np.cos(x[:, 1])
    return x, clean + rng.normal(0, 0.1, rows), clean


def reference(gp):
    kernel = ConstantKernel(gp.variance) * RBF(gp.length_scales)
    return GaussianProcessRegressor(kernel, alpha=gp.noise, optimizer=None)


def test_hyperparameters_mean_and_variance_are_scikit_learns():
    (x, y, _), new = samples(80), 1.5 * samples(30, 1)[0]
    gp = parts.fit_gp(x, y)
    kernel = ConstantKernel(1.0) * RBF([1.0, 1.0]) + WhiteKernel(0.1)
    theirs = np.exp(GaussianProcessRegressor(kernel).fit(x, y).kernel_.theta)
    ours = [gp.variance, *gp.length_scales, gp.noise]
    np.testing.assert_allclose(ours, theirs, rtol=5e-3)
    expected = reference(gp).fit(x, y).predict(new, return_std=True)
    np.testing.assert_allclose(gp.predict(new), expected, atol=1e-4)


def test_inputs_far_from_zero_lose_no_precision():
    (x, y, _), new = samples(80), samples(30, 1)[0]
    far = parts.fit_gp(x + 1.7e9, y).predict(new + 1.7e9)
    np.testing.assert_allclose(far, parts.fit_gp(x, y).predict(new), atol=1e-3)


def test_a_long_log_goes_sparse_and_stays_near_the_exact_posterior():
    (x, y, _), (new, _, clean) = samples(1200), samples(50, 1)
    gp = parts.fit_gp(x, y, points=60)
    assert len(gp._process.points) == 60
    expected = reference(gp).fit(x, y).predict(new, return_std=True)
    np.testing.assert_allclose(gp.predict(new), expected, atol=2e-3)
    assert np.abs(gp.predict(new)[0] - clean).max() < 0.06


def test_the_rigid_kernel_is_the_sum_of_kernels_in_equation_63():
    rng = np.random.default_rng(0)
    x, regressor = rng.normal(size=(2, 25, 3)), rng.normal(size=(2, 25, 10))
    y = regressor @ rng.normal(size=10) + np.sin(x[..., 0])
    kernel, noise = GPKernel(np.ones(1), np.ones((1, 3)), np.zeros(3)), 0.01
    fits, sums = [], []
    for j in range(2):
        basis = Basis.of(kernel, x[j], 25, 0.0)
        fits.append(JointFit(basis, 1.0, basis.posterior(np.eye(26), noise), np.zeros(25)))
        table = np.column_stack([basis.features(x[j]), regressor[j], y[j]])
        sums.append(table.T @ table / noise)
    processes, rigid = _with_rigid_kernel(fits, sums, np.zeros(10), np.ones(10))

    flat, apart = regressor.reshape(50, 10), np.zeros((50, 50))
    apart[:25, :25], apart[25:, 25:] = (kernel(each, each, np) for each in x)
    known = flat.T @ np.linalg.solve(apart + noise * np.eye(50), flat)
    prior = np.linalg.inv(np.linalg.inv(rigid.covariance) - known)
    np.testing.assert_allclose(prior, prior[0, 0] * np.eye(10), atol=1e-6)

    def dense(scale):
        covariance = scale * flat @ prior @ flat.T + apart
        noisy = covariance + noise * np.eye(50)
        alpha = np.linalg.solve(noisy, y.ravel())
        return covariance @ alpha, y.ravel() @ alpha + np.linalg.slogdet(noisy)[1]

    mean = flat @ rigid.change[0] + np.concatenate([processes[j](x[j], np) for j in range(2)])
    np.testing.assert_allclose(mean, dense(1)[0], atol=1e-7)
    assert dense(1)[1] < min(dense(0.9)[1], dense(1.1)[1])


@pytest.mark.parametrize(
    ("kind", "method"), [("inverse", "gp"), ("forward", "network"), ("transition", "gp")]
)
def test_baselines_learn_a_pendulum(kind, method):
    q, qd, tau = np.random.default_rng(0).uniform(-3, 3, (3, 200, 1))
    qdd = tau - 4 * np.sin(q) - 0.3 * qd
    after = {"next_q": q + 0.1 * qd, "next_qd": qd + 0.1 * qdd}
    arrays = {name: x[:150] for name, x in dict(q=q, qd=qd, qdd=qdd, tau=tau, **after).items()}
    drive, expected = {
        "inverse": (qdd, tau),
        "forward": (tau, qdd),
        "transition": (tau, np.hstack(list(after.values()))),
    }[kind]
    model = parts.fit_baseline(kind, method, **arrays)
    mean, deviation = model.predict(q[150:], qd[150:], drive[150:])
    assert np.sqrt(np.mean((mean - expected[150:]) ** 2)) < 0.05
    assert (deviation is None) == (method == "network")
    if kind != "transition":
        np.testing.assert_allclose(
            model.predict(q + 2 * np.pi, qd, drive)[0][150:], mean, atol=1e-6
        )


def test_bad_arrays_are_named():
    x, y, _ = samples(20)
    with pytest.raises(InputError, match="y has the shape"):
        parts.fit_gp(x, y[:-1])
    with pytest.raises(InputError, match="need qdd"):
        parts.fit_baseline("forward", "gp", q=x, qd=x, tau=x)
    with pytest.raises(InputError, match="Did you mean 'forward'"):
        parts.fit_baseline("foward", "gp", q=x, qd=x, tau=x)
