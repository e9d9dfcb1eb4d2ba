import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import least_squares

from tests.simulated import waves
from torquefit.estimation.folds import split
from torquefit.estimation.levenberg_marquardt import (
    LeastSquares,
    levenberg_marquardt,
)
from torquefit.estimation.linear import FoldSums, in_pieces
from torquefit.estimation.runs import folds_of
from torquefit.logs.recording import Recording


def folds(paths, times=None):
    times = times or [np.arange(len(path)) / 10 for path in paths]
    return split(times, paths, [np.ones(len(path), bool) for path in paths]).folds


def walk(seed, rows=200):
    return np.cumsum(np.random.default_rng(seed).normal(size=(rows, 3)), axis=0)


def test_folds_are_whole_logs_if_there_are_enough_and_else_stretches():
    whole = folds([walk(seed) for seed in range(4)])
    assert sorted(tuple(np.unique(fold)) for fold in whole) == [(0,), (1,), (2,), (3,)]
    stretches = np.concatenate(folds([walk(0, 70), walk(1, 30)]))
    assert stretches.tolist() == np.repeat(range(5), 20).tolist()


def test_the_repeats_of_a_path_share_their_folds():
    (fold,) = folds([np.tile(waves(np.arange(200) / 10, 0).q, (3, 1))])
    assert fold.tolist() == np.tile(np.repeat(range(5), 40), 3).tolist()


def test_logs_of_one_path_share_a_fold():
    whole = folds([walk(0), walk(1), walk(0)[20:] + 0.01, walk(2)])
    assert whole[0][0] == whole[2][0]
    assert len({fold[0] for fold in whole}) == 3


def test_a_path_logged_again_later_and_faster_keeps_its_stretches():
    slow, fast = np.arange(200) / 10, np.arange(800) / 50
    first, second = folds([waves(slow, 0).q, waves(fast + 3, 0).q], [slow, fast])
    assert np.mean(second[::5] == first[30:190]) > 0.97
    assert len(np.unique(first)) == 5


def test_folds_share_out_the_motion_and_not_the_rest():
    time = np.arange(1000) / 10
    q = walk(0, 1000)[np.minimum(np.arange(1000), 199)]
    (fold,) = folds_of([Recording("log", time, ("a", "b", "c"), {"q": q, "tau": q}, time >= 0)])
    assert np.bincount(fold[:200]).tolist() == [40] * 5


def test_the_sums_of_folds_solve_and_score_as_the_rows_do():
    rng = np.random.default_rng(0)
    table, fold = rng.normal(size=(90, 4)), rng.integers(3, size=90)
    sums = FoldSums.empty(3, 3)
    for each, rows in in_pieces(fold, 7):
        sums.add(each, table[rows])
    total = sums.total(without=1)
    weights = np.linalg.solve(total[:-1, :-1], total[:-1, -1])
    assert_allclose(weights, np.linalg.lstsq(table[fold != 1, :3], table[fold != 1, 3])[0])
    errors = table[:, 3] - table[:, :3] @ weights
    assert_allclose(sums.squares(weights), np.bincount(fold, errors**2))


@pytest.mark.parametrize("upper", [np.inf, 1.2])
def test_levenberg_marquardt_agrees_with_scipy(upper):
    time = np.linspace(0, 3, 60)
    measured = 2 * np.exp(-1.5 * time) + 0.02 * np.random.default_rng(0).normal(size=60)

    def residual(x):
        return (x[0] * np.exp(-x[1] * time) - measured)[:, None] / 0.02

    def normal(x, errors):
        decay = np.exp(-x[1] * time) / 0.02
        jacobian = np.stack([decay, -x[0] * time * decay], axis=1)[:, None]
        flat = jacobian.reshape(errors.size, -1)
        return flat.T @ flat, errors.ravel() @ flat

    highest = np.array([np.inf, upper])
    problem = LeastSquares(residual, normal, upper=highest)
    peer = least_squares(lambda x: residual(x)[:, 0], [1.8, 1], bounds=(-np.inf, highest))
    assert_allclose(levenberg_marquardt(problem, np.array([1.8, 1]), 200).x, peer.x, rtol=1e-3)
