import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn import metrics

from torquefit.numerics.integrators import SOLVERS, TABLEAUX, adaptive_step, rk_step
from torquefit.numerics.metrics import METRICS, metric, nrmse
from torquefit.statespace.training.settings import ADAPTIVE


@pytest.mark.parametrize("method", TABLEAUX)
def test_a_method_converges_at_its_order(method):
    def error(count):  # dx/dt = −2 t x² has the solution 1 / (1 + t²).
        x, h = 1.0, 1 / count
        for i in range(count):
            x = rk_step(lambda c, x, i=i: -2 * (i + c) * h * x**2, x, h, method)
        return abs(x - 0.5)

    assert np.log2(error(64) / error(128)) == pytest.approx(TABLEAUX[method].order, abs=0.1)


@pytest.mark.parametrize("adjoint", [False, True])
def test_adaptive_steps_and_their_gradients_match_the_solution(adjoint):
    def end(rate):
        return adaptive_step(lambda _, x, k: -k * x, jnp.ones(1), rate, "bosh3", adjoint)[0]

    value, slope = jax.jit(jax.value_and_grad(end))(jnp.array(0.7))
    assert (value, slope) == pytest.approx((np.exp(-0.7), -np.exp(-0.7)), rel=1e-5)
    assert set(ADAPTIVE) == set(SOLVERS)


def test_metrics_match_scikit_learn_and_skip_missing_cells():
    rng = np.random.default_rng(0)
    y, p = 3 + rng.normal(size=(2, 50, 1))
    mse = metrics.mean_squared_error(y, p)
    expected = {
        "mse": mse,
        "rmse": np.sqrt(mse),
        "nrmse": nrmse(p, y)[0],
        "mae": metrics.mean_absolute_error(y, p),
        "pinball": metrics.mean_pinball_loss(y, p, alpha=0.9),
        "mape": metrics.mean_absolute_percentage_error(y, p),
        "smape": np.mean(2 * abs(p - y) / (abs(p) + abs(y))),
        "r2": metrics.r2_score(y, p),
        "aic": 14 + 50 * np.log(mse),
        "bic": 7 * np.log(50) + 50 * np.log(mse),
    }
    y, p = np.vstack([y, [[np.nan]]]), np.vstack([p, [[9.0]]])
    found = {name: metric(name, p, y, 7, 0.9)[0] for name in METRICS}
    assert found == pytest.approx(expected)
