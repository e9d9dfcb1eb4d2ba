import logging
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from torquefit.codegen import kernel, native, toolchain, traces

needs_compiler = pytest.mark.skipif(not toolchain.find_compiler(), reason="needs a C compiler")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORQUEFIT_CACHE", str(tmp_path))
    native._notice_once.cache_clear()
    return tmp_path / "native"


@pytest.fixture(params=["cc", "none"])
def either_path(request, monkeypatch):
    monkeypatch.setenv("TORQUEFIT_CC", request.param)


def leaky_sum(shared, carry, row):
    total = shared["keep"] * carry[0] + row["x"]
    return (total, carry[1] + 1), {"sum": total, "high": total[0] > 1}


def test_scan_rows_follows_the_recurrence(either_path):
    x = np.random.default_rng(0).normal(size=(2, 30)).T  # Not contiguous.
    run = native.scan_rows(leaky_sum)
    for keep, rows in [(0.5, 30), (0.9, 7), (0.1, 0)]:
        (last, count), out = run({"keep": keep}, (np.zeros(2), 0), {"x": x[:rows]})
        lags = np.subtract.outer(np.arange(rows), np.arange(rows))
        expected = np.tril(keep ** abs(lags)) @ x[:rows]
        np.testing.assert_allclose(out["sum"], expected, atol=1e-13)
        np.testing.assert_array_equal(out["high"], expected[:, 0] > 1, strict=True)
        np.testing.assert_allclose(last, expected[-1] if rows else 0)
        assert count == rows


def relax(shared, own, carry, row):
    """Lanes disagree about the branch, the loop's length and the table's index."""
    halved = jax.lax.while_loop(lambda x: abs(x) > own, lambda x: x / 2, carry + row)
    carry = jax.lax.cond(row > 0, lambda: halved, lambda: shared[(row < -1) * 1] * carry)
    return carry, carry


def test_runs_are_scanned_as_if_alone(either_path, monkeypatch):
    rng, table = np.random.default_rng(0), np.array([0.5, -0.9])
    own, start, rows = rng.uniform(0.01, 1, 37), rng.normal(size=37), rng.normal(size=(37, 4000))
    run = native.scan_runs(relax)
    last, outs = run(table, own, start, rows)
    alone = native.scan_rows(lambda own, carry, row: relax(jnp.asarray(table), own, carry, row))
    np.testing.assert_allclose(outs, [alone(*x)[1] for x in zip(own, start, rows, strict=True)])
    np.testing.assert_array_equal(last, outs[:, -1])
    for threads in "15":
        monkeypatch.setenv("TORQUEFIT_THREADS", threads)
        np.testing.assert_array_equal(run(table, own[3:], start[3:], rows[3:])[1], outs[3:])
    repeated = np.broadcast_to(rows[5], rows.shape)
    np.testing.assert_array_equal(run(table, own, start, repeated)[1][5], outs[5])


@needs_compiler
def test_a_compiler_without_vectors_gets_scalar_code(monkeypatch, caplog):
    monkeypatch.setenv("TORQUEFIT_CC", "cc -Dvector_size=!")
    assert native.map_rows(lambda _, x: 2 * x)(None, np.arange(3.0)).tolist() == [0, 2, 4]
    assert not caplog.messages


def test_large_results_share_no_memory_while_any_part_is_held():
    run = native.map_rows(lambda value, _: jnp.full(300, value))
    rows = np.empty((8000, 0))
    held = run(1.0, rows)[-1]
    assert [run(value, rows).mean() for value in (2.0, 3.0)] == [2, 3]
    assert (held == 1).all()


def test_a_whole_number_may_start_a_real_carry(either_path):
    total, _ = native.scan_rows(lambda _, s, x: (s + x, None))(None, 0, np.array([0.5, 0.25]))
    assert total == 0.75


def test_functions_run_in_double_precision_for_any_shape(either_path):
    norm = native.function(lambda x, scale: scale * jnp.linalg.norm(x))
    with jax.enable_x64(False):
        assert norm(np.array([1 + 1e-12]), 2) == 2 + 2e-12
        assert norm(np.array([3.0, 4.0]), 1.0) == 5


def test_rows_of_unequal_length_are_refused():
    with pytest.raises(ValueError, match="one length"):
        native.map_rows(lambda _, row: row[0] + row[1])(None, (np.ones(3), np.ones(4)))


def test_without_a_compiler_there_is_one_notice(monkeypatch, caplog):
    monkeypatch.setenv("TORQUEFIT_CC", "none")
    with caplog.at_level(logging.WARNING):
        assert native.function(jnp.sqrt)(4.0) == native.function(jnp.abs)(-2.0)
    assert ["No C compiler" in message for message in caplog.messages] == [True]


@needs_compiler
def test_an_unknown_primitive_runs_through_jax(caplog):
    with caplog.at_level(logging.WARNING):
        values = native.function(jnp.linalg.eigvalsh)(np.diag([2.0, 1.0]))
    np.testing.assert_allclose(values, [1, 2])
    assert "'eigh'" in caplog.text


def test_a_failing_compiler_leaves_jax(monkeypatch, caplog):
    monkeypatch.setenv("TORQUEFIT_CC", "false")
    with caplog.at_level(logging.WARNING):
        assert native.function(jnp.sqrt)(9.0) == 3
    assert "failed" in caplog.text


def scaled(factor):
    inner = jax.jit(lambda x: jax.nn.relu(x) * np.array([1.0, factor]))
    return native.function(lambda x: jax.lax.fori_loop(0, 2, lambda _, y: inner(y), x))(np.ones(2))


@needs_compiler
def test_the_cache_tells_constants_apart_and_skips_lowering(monkeypatch):
    assert (scaled(2.0)[1], scaled(3.0)[1]) == (4, 9)
    monkeypatch.setattr(kernel, "row_loop", None)
    assert (scaled(2.0)[1], scaled(3.0)[1]) == (4, 9)


@needs_compiler
def test_a_damaged_library_is_rebuilt(cache, tmp_path, monkeypatch):
    scaled(2.0)
    (library,) = cache.glob(f"*{toolchain.ENDINGS[toolchain.SYSTEM]}")
    other = shutil.copytree(cache, tmp_path / "other" / "native") / library.name
    other.write_bytes(library.read_bytes()[:5000])
    monkeypatch.setenv("TORQUEFIT_CACHE", str(tmp_path / "other"))
    assert scaled(2.0)[1] == 4
    assert other.stat().st_size == library.stat().st_size


@needs_compiler
def test_a_named_function_is_traced_once_and_again_if_the_cache_is_damaged(cache):
    traced = []

    def run(factor, rows):
        def body(_, row):
            traced.append(factor)
            return factor * row

        return native.map_rows(body, name=traces.name_of(factor))(None, rows).tolist()

    assert [run(x, np.ones(1)) for x in (2.0, 3.0, 2.0)] == [[2], [3], [2]]
    assert run(2.0, np.ones((1, 2))) == [[2, 2]]
    assert traced == [2, 3, 2]
    for library in cache.glob("*.so"):
        library.unlink()
    assert run(3.0, np.ones(1)) == [3]
    for entry in cache.glob("*.trace"):
        entry.write_bytes(entry.read_bytes()[:50])
    assert run(3.0, np.ones(1)) == [3]
    assert traced == [2, 3, 2, 3, 3]


@needs_compiler
def test_simultaneous_builds_leave_one_library(cache):
    with ThreadPoolExecutor(3) as pool:
        assert [result[1] for result in pool.map(scaled, [5.0] * 3)] == [25] * 3
    assert sorted(path.suffix for path in cache.iterdir()) == [".entry", ".so"]


@needs_compiler
def test_a_cache_that_cannot_be_made_is_done_without(tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TORQUEFIT_CACHE", str(tmp_path / "file"))
    assert scaled(2.0)[1] == 4
    assert not caplog.messages


@needs_compiler
@pytest.mark.filterwarnings("ignore:.*fork")
def test_threads_serve_callers_side_by_side_and_a_forked_process(monkeypatch):
    monkeypatch.setenv("TORQUEFIT_THREADS", "3")
    run, x = native.map_rows(lambda scale, x: scale * jnp.sin(x)), np.linspace(0, 9, 100_000)

    def right(scale):
        return np.allclose(run(float(scale), x), scale * np.sin(x))

    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(right, range(200)))
    if (child := os.fork()) == 0:
        os._exit(not right(2))
    assert os.waitpid(child, 0)[1] == 0
