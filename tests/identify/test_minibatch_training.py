import jax.numpy as jnp
import numpy as np

from torquefit.estimation.training import cast, train

X = np.random.default_rng(0).normal(size=(400, 3))
TRUE = np.array([1.0, -2.0, 0.5])
OPTIONS = {"steps": 600, "batch": 16, "rate": 0.05}


def squares(weights, _shared, batch):
    return jnp.mean((batch[0] @ weights - batch[1]) ** 2)


def test_recovers_known_weights_although_some_rows_are_nan():
    target = X @ TRUE
    target[:3] = np.nan
    trained = train(squares, np.zeros(3), (X, target), **OPTIONS)
    np.testing.assert_allclose(trained.parameters, TRUE, atol=1e-3)


def test_keeps_the_start_when_training_only_harms_the_held_out_rows():
    target = np.where(np.arange(400) < 300, 1, -1) * (X @ TRUE)
    split = {"rows": np.arange(300), "held_out": np.arange(300, 400)}
    trained = train(squares, np.zeros(3), (X, target), **split, **OPTIONS)
    assert trained.steps == 0
    assert not np.any(trained.parameters)


def test_single_precision_stays_single():
    start, data = cast((np.zeros(3), (X, X @ TRUE)), np.float32)
    assert train(squares, start, data, **OPTIONS).parameters.dtype == np.float32
