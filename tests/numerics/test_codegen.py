"""Compiled C against JAX's own evaluation, primitive by primitive."""

import jax
import jax.numpy as jnp
import jax.scipy.linalg as jsl
import numpy as np
import pytest
from jax import lax

from torquefit.codegen import kernel
from torquefit.codegen.kernel import CallLayout, Kernel, row_loop
from torquefit.codegen.reference import interpreter
from torquefit.codegen.toolchain import find_compiler

pytestmark = pytest.mark.skipif(not find_compiler(), reason="needs a C compiler")

RNG = np.random.default_rng(0)
W1, W2, W3 = RNG.normal(size=(3, 37, 6)), RNG.normal(size=(3, 32, 37)) / 6, RNG.normal(size=(32, 5))
CENTRES, WEIGHTS = RNG.normal(size=(203, 6)), RNG.normal(size=(203, 2))
GRID = np.linspace(-2, 2, 9)


@pytest.fixture(autouse=True)
def _no_scalar_stand_in(monkeypatch):
    """Vector code that does not compile must fail here."""
    monkeypatch.setattr(kernel, "_sources", lambda *given: (row_loop(*given)[0] for _ in "1"))


def mapped(jaxpr, rows, layout, shared=()):
    leaves = [*shared, *[x[:, None] for x in rows]]
    return [x[:, 0] for x in Kernel(find_compiler(), jaxpr, layout)(len(rows[0]), 1, leaves, 1)]


def arithmetic(x, a, i):
    unary = [jnp.sin, jnp.cos, jnp.tan, jnp.arcsin, jnp.arctan, jnp.sinh, jnp.tanh, jnp.exp]
    unary += [jnp.expm1, jnp.log, jnp.log1p, jnp.sqrt, jnp.cbrt, jnp.floor, jnp.round, jnp.sign]
    unary += [jnp.abs, jnp.square, lax.rsqrt, lax.erf, jax.nn.sigmoid, jax.nn.softplus, jax.nn.gelu]
    unary += [jax.nn.relu, jax.nn.elu, jnp.isfinite, jnp.isnan, jnp.nan_to_num, jax.nn.softmax]
    y = a[0]
    binary = [jnp.arctan2, jnp.maximum, jnp.minimum, jnp.mod, jnp.hypot, jnp.less, jnp.logaddexp]
    return (
        [f(x[:2]) for f in unary],
        [(f(x[0], y[0]), f(y[1], x[0])) for f in binary],
        (x**3, x**-2, jnp.abs(x) ** 1.7, 2.0**x, -x * -y - (-x), jnp.clip(x, -0.5, y)),
        jnp.tanh(x * 1e-3),
    )


def whole_numbers(x, a, i):
    flags = x > 0
    return (
        (i // 3, i % 3, -i, abs(i), i * i - 2, i & 5, ~i, i / 2, jnp.maximum(i, 1), i << 2, i >> 1),
        (flags & (a[0] > 0), ~flags | flags[0], flags.any(), flags.all(), flags.sum()),
        ((3 * a[0]).astype(int), i.astype(bool), jnp.where(flags, i, 2)),
    )


def movement(x, a, i):
    return (
        (a.T[::-1, 1::2], jnp.roll(a, 2, 1), jnp.tile(x, 2), jnp.stack([x, x], 1), jnp.diag(a)),
        (jnp.split(x, [1, 4]), jnp.unstack(x), jnp.tril(a), jnp.diag(x), jnp.repeat(x, 2)),
        (lax.pad(a, 7.0, [(1, -1, 1), (-2, 2, 0)]), a[np.array([4, 0]), 1:3], x[:0]),
        (a.at[1:3, 2].set(x[:2]), x.at[np.array([0, 0, 3])].add(a[0, :3])),
    )


def indexing(x, a, i):
    pair = jnp.array([i, 1 - i])
    return (
        (x[i], a[i], a[:, i], a[pair, 2], a[:, pair], jnp.take(x, pair), jnp.asarray(GRID)[i]),
        (lax.dynamic_slice(a, (i, 1), (2, 3)), lax.dynamic_update_slice(a, a[:2, :2], (i, -i))),
        (x.at[i].set(5.0), a.at[i].add(a[0]), a.at[:, pair].mul(2.0), x.at[pair].max(0.5)),
        (jnp.take_along_axis(a[:2], abs(pair[:, None]), 1), jnp.interp(a[0], GRID, GRID**2)),
    )


def reductions(x, a, i):
    return (
        (a.sum(0), a.prod(), x.max(), x.min(), x.argmax(), x.argmin(), a.argmin(1), a.std(1)),
        (jnp.cumsum(a, 1), lax.cummax(a, 0, reverse=True), jnp.sort(x), jnp.argsort(jnp.round(x))),
        (jnp.median(a[:5], 0), jnp.median(x), lax.top_k(a[0], 2), jnp.linalg.norm(x)),
        (jnp.einsum("ij,kj,k->ik", a[:2], a, x), jnp.cross(x[:3], a[0, :3])),
    )


def linear_algebra(x, a, i):
    a, b = a[:4, :4], a[4:, :4]
    positive = a @ a.T + jnp.eye(4)
    return (
        (jnp.linalg.cholesky(positive), jsl.cho_solve(jsl.cho_factor(positive), b[0])),
        (jnp.linalg.solve(a, b.T), jnp.linalg.det(a), jnp.linalg.inv(a[:3, :3])),
        [
            lax.linalg.triangular_solve(
                a, b.T if left else b, left_side=left, lower=lower, transpose_a=transposed
            )
            for left in (False, True)
            for lower in (False, True)
            for transposed in (False, True)
        ],
    )


def control_flow(x, a, i):
    def halve(v):
        return lax.while_loop(lambda s: s[0] > 0.01, lambda s: (s[0] / 2, s[1] + 1), (abs(v), 0))

    def step(carry, row):
        swapped = lax.cond(
            row[0] > 0, lambda: carry[::-1], lambda: (carry[0] + a[0, 0] ** 2, row[1])
        )
        return swapped, row * carry[0]

    return (
        (halve(a[0, 0]), jax.vmap(halve)(a[1]), lax.fori_loop(0, i, lambda k, s: s + a[k, 0], 0.0)),
        (lax.scan(step, (a[0, 1], 1.0), a), lax.scan(step, (a[0, 1], 1.0), a, reverse=True)),
        lax.scan(step, (a[0, 1], 1.0), a[:3], unroll=True),
        (lax.switch(i, [jnp.sin, jnp.cos, jnp.exp], a[2]), jnp.exp(a[2])),
    )


def derivatives(x, a, i):
    def energy(v):
        inner = jax.checkpoint(lambda u: jax.nn.softplus(u) * jnp.tanh(u[::-1]))(v)
        return jnp.linalg.solve(a[:3, :3] + jnp.diag(v), inner).sum() + jax.nn.relu(v[i])

    return jax.grad(energy)(a[5, :3]), jax.jacfwd(jax.grad(lambda v: jnp.prod(jnp.sin(v))))(a[4])


def ensemble(v):
    hidden = jax.vmap(lambda w1, w2: jax.nn.silu(w2 @ jnp.tanh(w1 @ v + 0.1)))(W1, W2)
    return jnp.median(hidden @ W3, 0)


def dense(x, a, i):
    kernel = jnp.exp(-0.5 * (((a[0] - CENTRES) / 2) ** 2).sum(1))
    return (
        jax.jvp(ensemble, (a[0],), (a[1],)),
        (kernel @ WEIGHTS, kernel.max(), (kernel > 0.5).sum(), kernel[::-7], (CENTRES @ x).min()),
        (lax.cond(i > 0, lambda: (2 * kernel).sum(), lambda: kernel[0]), kernel * 3),
    )


def large_carry(x, a, i):
    def step(carry, row):
        first, second = carry
        outer = jnp.outer(row[:3], jnp.tanh(W1[0] @ row))
        joined = jnp.concatenate([jnp.zeros((3, 20)), outer[:, ::-1], second[:, :43]], axis=1)
        return (second, a[:3, :3] @ first / 3 + joined), first.T[::3]

    return lax.scan(step, (jnp.eye(3, 100), jnp.ones((3, 100)) * a[0, 0]), a)


@pytest.mark.parametrize(
    "body",
    [
        *(arithmetic, whole_numbers, movement, indexing, reductions, linear_algebra),
        *(control_flow, derivatives, dense, large_carry),
    ],
)
def test_agrees_with_jax(body):
    rng = np.random.default_rng(1)
    rows = rng.normal(size=(19, 6)), rng.normal(size=(19, 6, 6)), np.arange(-9, 10)
    rows[0][:3, 0] = np.nan, np.inf, 0.0
    rows[0][3, 4] = np.nan
    jaxpr = jax.make_jaxpr(body)(*[x[0] for x in rows])
    expected = jax.tree.leaves_with_path(jax.jit(lambda r: lax.map(lambda x: body(*x), r))(rows))
    for lanes in (False, True):
        results = mapped(jaxpr, rows, CallLayout(lanes=lanes))
        for result, (path, reference) in zip(results, expected, strict=True):
            assert result.dtype == reference.dtype
            np.testing.assert_allclose(result, reference, 1e-10, 1e-13, err_msg=str(path))
    for result, (path, reference) in zip(
        interpreter(jaxpr)(*[x[5] for x in rows]), expected, strict=True
    ):
        np.testing.assert_allclose(result, reference[5], 1e-10, 1e-13, err_msg=str(path))


def operations(body, *arguments):
    return row_loop(jax.make_jaxpr(body)(*arguments), CallLayout())[1]


def test_constants_fold_and_common_terms_are_shared():
    signed_swap = np.array([[0.0, -1.0], [1.0, 0.0]])
    plain = operations(lambda x: jnp.sin(x), np.ones(2))
    padded = lambda x: -signed_swap @ signed_swap @ jnp.sin(x) + 0 * jnp.exp(x) * jnp.sin(x)  # noqa: E731
    assert operations(padded, np.ones(2)) == plain
    assert operations(lambda x: jnp.sin(x) * jnp.sin(x), np.ones(2)) == plain + 2


def test_networks_stay_loops():
    assert operations(ensemble, np.ones(6)) < W2.size / 5


def test_work_on_shared_values_leaves_the_loop():
    text, _ = row_loop(
        jax.make_jaxpr(lambda s, x: jnp.exp(s) * jnp.log(x))(1.0, 1.0), CallLayout(1)
    )
    assert text.index("exp(") < text.index("for (") < text.index("log(")


def test_sine_and_cosine_are_exact_to_rounding():
    x = np.concatenate([np.arange(-40, 41) * np.pi / 4, np.geomspace(1e-9, 1e6, 5000)])
    jaxpr = jax.make_jaxpr(lambda x: (jnp.sin(x), jnp.cos(x)))(0.0)
    results = mapped(jaxpr, [x], CallLayout())
    np.testing.assert_allclose(results, [np.sin(x), np.cos(x)], rtol=0, atol=5e-16)


@pytest.mark.parametrize(("real", "dtype"), [("double", np.float64), ("float", np.float32)])
def test_written_out_functions_are_exact_to_rounding(real, dtype):
    x = np.concatenate(
        [np.geomspace(1e-30, 1e3, 3000), np.linspace(0, 760, 3000), [np.inf, np.nan]]
    )
    x, limits = np.concatenate([x, -x]).astype(dtype), np.finfo(dtype)
    jaxpr = jax.make_jaxpr(lambda x: (jnp.exp(x), jnp.tanh(x), jnp.sin(x), jnp.cos(x)))(0.0)
    exp, tanh, *harmonics = mapped(jaxpr, [x], CallLayout(lanes=True, real=real))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(exp, np.exp(x), 4 * limits.eps, limits.tiny, strict=True)
        np.testing.assert_allclose(tanh, np.tanh(x), 4 * limits.eps)
        np.testing.assert_allclose(harmonics, [np.sin(x), np.cos(x)], 0, 3 * limits.eps)


def test_a_long_function_is_cut_into_parts():
    def body(xp, shared, x):
        for k in range(24):
            shared = xp.sin(shared[::-1] + k)
            x = xp.sin(x[::-1] + shared)
        return x

    shared, rows = RNG.normal(size=6), RNG.normal(size=(3, 6))
    jaxpr = jax.make_jaxpr(lambda s, x: body(jnp, s, x))(shared, rows[0])
    assert "PART(part" in row_loop(jaxpr, CallLayout(1))[0]
    (result,) = mapped(jaxpr, [rows], CallLayout(1, lanes=True), [shared])
    np.testing.assert_allclose(result, [body(np, shared, x) for x in rows], atol=1e-12)
