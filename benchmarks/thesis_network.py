"""The network and the training of the thesis's sec. 5.1.3, for its Table 5.1 and its sec. 5.2.6.

python -m benchmarks.thesis_network tanks|barrier [--seeds N] [--keep FOLDER]

`learn` can train such a network too, but not by this protocol, and XLA takes several times as long
for a step as thesis_network.c. Each run first checks that file's gradient against the product's own
model. With `--keep`, finished trainings are stored in the folder and not repeated.
"""

import argparse
import ctypes
import subprocess
import tempfile
from functools import cache, partial
from itertools import product
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree

from benchmarks import learn_data
from benchmarks.common import print_table
from torquefit.numerics.network import LEAK, MLP
from torquefit.statespace.models.core import AffineNetwork, StateSpace

STATES, SEEN, LANES, UNITS, LAG = 6, 8, 16, 64, 5
MOST_STEPS, PATIENCE, CHECK = 20_000, 2000, 10
DECAY, ALGEBRAIC_WEIGHT, BARRIER_WEIGHT, BARRIER_BAND = 1e-8, 1e3, 1e6, 1e-2
ADAM = optax.adam(optax.piecewise_constant_schedule(3e-3, {1000: 0.3, 3000: 0.3}))


def random_network(rng, inputs, outputs):
    """Weights from U(−0.01, 0.01), and biases of zero, which only the hidden layers have."""
    shapes = {"core": (inputs, outputs), "first": (inputs, UNITS), "second": (UNITS, UNITS)}
    weights = {
        name: rng.uniform(-0.01, 0.01, shape).astype(np.float32)
        for name, shape in (shapes | {"last": (outputs, UNITS)}).items()
    }
    return weights | {"biases": np.zeros((2, UNITS), np.float32)}


def as_product(network):
    zero = jnp.zeros(len(network["last"]))
    weights = network["first"].T, network["second"].T, network["last"]
    layers = MLP(weights, (*network["biases"], zero), "leaky_relu")
    return AffineNetwork(network["core"].T, zero, layers)


def _padded(array, *shape):
    return jnp.pad(array, [(0, want - has) for want, has in zip(shape, array.shape, strict=True)])


def _packed(network):
    """As the C's `Network`."""
    first = jnp.vstack([network["first"], network["biases"][0]])
    parts = _padded(network["core"], SEEN, LANES), first, network["second"], network["biases"][1]
    return jnp.concatenate([p.ravel() for p in (*parts, _padded(network["last"], SEEN, UNITS))])


def _arguments(model, pasts):
    """The networks, T_s / τ as in (5.13), and the encoder's states, as the C reads them."""
    networks = jnp.stack([_packed(model["slope"]), _packed(model["output"])])
    factors = _padded(1e-6 + jax.nn.relu(model["factor"]), LANES)
    return networks, factors, _padded(as_product(model["encoder"])(pasts), len(pasts), LANES)


@cache
def _kernel(group):
    with tempfile.TemporaryDirectory() as folder:
        flags = f"-O3 -march=native -ffp-contract=fast -fno-trapping-math -DGROUP={group}".split()
        flags += ["-mprefer-vector-width=512"] * ("avx512f" in Path("/proc/cpuinfo").read_text())
        library, source = Path(folder, "kernel.so"), Path(__file__).with_suffix(".c")
        subprocess.run(["cc", *flags, "-shared", "-fPIC", source, "-o", library], check=True)
        return ctypes.CDLL(str(library)).simulate


def simulate(arguments, inputs, measured=None):
    """The outputs, (windows, rows), and the mean squared error's gradient by the `arguments`."""
    arguments, outputs = [np.asarray(each) for each in arguments], np.empty_like(inputs)
    slopes = [np.zeros_like(each) for each in arguments]
    arrays = (*arguments, inputs, outputs, measured, *slopes)
    pointers = [None if a is None else ctypes.c_void_p(a.ctypes.data) for a in arrays]
    _kernel(8 if len(inputs) % 8 == 0 else len(inputs))(*inputs.shape, *pointers)
    return outputs, slopes


def sylvester(core):
    """Listing E.4. Outside the constraint it is a constant, which has no gradient."""
    signed = [(-1) ** size * jnp.linalg.det(core[:size, :size]) for size in range(1, STATES + 1)]
    worst = -jnp.min(jnp.stack(signed))
    return jnp.where(worst < 0, BARRIER_WEIGHT * jax.nn.relu(worst + BARRIER_BAND), 0.0)


def eigenvalues(core):
    """(5.55) on the real parts of the eigenvalues, with a gradient outside the constraint too."""
    return BARRIER_WEIGHT * jax.nn.relu(jnp.linalg.eigvals(core).real.max() + BARRIER_BAND)


BARRIERS = {"none": lambda core: 0.0, "listing": sylvester, "eigenvalues": eigenvalues}


class Record:
    """A log in the z-scores of the training log, cut into windows on demand."""

    def __init__(self, log, training):
        self.scale = training["y"].std()
        self.u, self.y = (
            ((log[name] - training[name].mean()) / training[name].std()).to_numpy().astype("f4")
            for name in "uy"
        )

    def windows(self, firsts, rows):
        """What the encoder reads before each window, and the inputs and outputs within it."""
        before, within = (np.add.outer(firsts, np.arange(*span)) for span in ((-LAG, 0), (rows,)))
        return np.hstack([self.u[before], self.y[before]]), self.u[within], self.y[within]


@cache
def _compiled(barrier, trained_factor):
    """Functions of the flat parameters: the C's arguments, a step of Adam, and the model."""
    unravel = ravel_pytree(first_model(np.random.default_rng(0), 1.0))[1]

    def loss(flat, pasts, inputs, slopes):
        model = unravel(flat)
        if not trained_factor:
            model["factor"] = jax.lax.stop_gradient(model["factor"])
        arguments = _arguments(model, pasts)
        fit = sum(jnp.vdot(*pair) for pair in zip(arguments, slopes, strict=True))
        # As (5.19) prints it, the algebraic network sees the encoder's states.
        algebraic = as_product(model["algebraic"])(jnp.hstack([arguments[2][:, :STATES], inputs]))
        weights = ravel_pytree({k: v for k, v in model.items() if k != "factor"})[0]
        held = BARRIERS[barrier](model["slope"]["core"][:STATES].T)
        penalties = ALGEBRAIC_WEIGHT * jnp.mean(algebraic**2) + DECAY * weights @ weights
        return fit + penalties + held, held > 0

    def step(flat, moments, *batch):
        slope, pushed = jax.grad(loss, has_aux=True)(flat, *batch)
        change, moments = ADAM.update(jnp.nan_to_num(slope), moments)
        return flat + change, moments, pushed

    return jax.jit(lambda flat, pasts: _arguments(unravel(flat), pasts)), jax.jit(step), unravel


def first_model(rng, factor):
    sizes = {"slope": (STATES + 1, STATES), "output": (STATES + 1, 1), "algebraic": (STATES + 1, 1)}
    sizes |= {"encoder": (2 * LAG, STATES)}
    networks = {name: random_network(rng, *size) for name, size in sizes.items()}
    return networks | {"factor": np.full(STATES, factor, np.float32)}


def training(rng, factor, batches, barrier, trained_factor=False):
    """After every `CHECK` steps: a free run of windows, the model, and the barrier's pushes."""
    arguments, step, unravel = _compiled(barrier, trained_factor)
    flat = ravel_pytree(first_model(rng, factor))[0]
    moments = ADAM.init(flat)

    def errors(flat, pasts, inputs, measured):
        return np.nan_to_num(simulate(arguments(flat, pasts), inputs)[0] - measured, nan=1e6)

    for _ in range(MOST_STEPS // CHECK):
        pushes = 0
        for _ in range(CHECK):
            pasts, inputs, measured = batches()
            slopes = simulate(arguments(flat, pasts), inputs, measured)[1]
            flat, moments, pushed = step(flat, moments, pasts, inputs[:, :1], slopes)
            pushes += bool(pushed)
        yield partial(errors, flat), partial(unravel, flat), pushes


def check_kernel():
    """The C must give the error and the gradient of the product's `StateSpace`."""
    assert LEAK == 0.01
    rng = np.random.default_rng(0)
    model = jax.tree.map(
        lambda x: x + rng.normal(0, 0.05, x.shape).astype("f4"), first_model(rng, 1)
    )
    pasts, inputs, measured = rng.normal(size=(3, 8, 2 * LAG)).astype(np.float32)

    def error(model):
        parts = as_product(model["slope"]), as_product(model["output"])
        system = StateSpace(*parts, -jnp.log(model["factor"]), outputs=1)
        outputs = jax.lax.scan(
            lambda x, u: (system.advance(x, u, u, 1.0), system.output(x, u)[:, 0]),
            as_product(model["encoder"])(pasts),
            inputs.T[..., None],
        )[1]
        return jnp.mean((outputs.T - measured) ** 2)

    slopes = simulate(jax.jit(_arguments)(model, pasts), inputs, measured)[1]
    ours = jax.jit(lambda m: jax.vjp(lambda m: _arguments(m, pasts), m)[1](tuple(slopes)))(model)
    pair = (ravel_pytree(each)[0] for each in (ours, jax.jit(jax.grad(error))(model)))
    np.testing.assert_allclose(*pair, rtol=1e-3, atol=1e-5)


def stop(scores):
    """The check that early stopping keeps, and whether its patience has run out."""
    best = 0
    for check, score in enumerate(scores):
        best = check if score < scores[best] else best
        if (check - best) * CHECK >= PATIENCE:
            return best, True
    return best, False


def _rms(errors):
    return np.sqrt(np.mean(np.square(errors, dtype=float), axis=-1))


FACTORS = {"trained": 0.1, "cross-validated": 0.543, "linear": 0.054, "linear-stable": 0.054}
"""T_s / τ as the thesis found it for each way, or where its training starts. The last way has the
barrier on the eigenvalues, as the thesis's text describes it, in place of that of its listing."""


def train_on_tanks(way, seed):
    """For each check: the RMSE in V on the training record, on the first half of the test record
    and on all of it; T_s / τ; and the barrier's pushes. It ends when both rules have stopped."""
    data, rng, history = learn_data.tanks(), np.random.default_rng(seed), []
    train, test = (Record(log, data.train[0]) for log in (data.train[0], data.test))
    rows = len(train.y)
    both = zip(*(each.windows([LAG], rows - LAG) for each in (train, test)), strict=True)
    both = [np.vstack(pair) for pair in both]

    def batches():
        return train.windows(rng.choice(np.arange(LAG, rows - 127), 64, replace=False), 128)

    held = "eigenvalues" if way == "linear-stable" else "listing"
    for errors, model, pushes in training(rng, FACTORS[way], batches, held, way == "trained"):
        fitted, tested = train.scale * errors(*both)
        factor = np.maximum(model()["factor"], 0).mean()
        history.append([_rms(fitted), _rms(tested[: 512 - LAG]), _rms(tested), factor, pushes])
        if len(history) % 10 == 0 and all(stop(each)[1] for each in np.array(history).T[:2]):
            break
    return np.array(history)


def train_on_emps(barrier, seed):
    """For each check, in mm: the RMS and the largest error in the windows and on the test record;
    then the core's largest Re λ in 1/s, and the barrier's pushes."""
    data, rng, factor, history = learn_data.emps(), np.random.default_rng(seed), 0.03, []
    train, test = (Record(log[::10], data.train[0]) for log in (data.train[0], data.test))
    windows = train.windows(np.arange(LAG, len(train.y) - 264, 264), 264)
    whole = test.windows([LAG], len(test.y) - LAG)
    for errors, model, pushes in training(rng, factor, lambda: windows, barrier):
        found = [train.scale * errors(*each).ravel() for each in (windows, whole)]
        core = np.nan_to_num(model()["slope"]["core"])[:STATES]
        pole = 100 * factor * np.linalg.eigvals(core).real.max()
        history.append(
            [*(f(e) for e in found for f in (_rms, lambda e: abs(e).max())), pole, pushes]
        )
    return np.array(history)


def tanks(trained, seeds):
    runs = {(way, seed): trained(train_on_tanks, way, seed) for seed in seeds for way in FACTORS}
    rows = []
    for way, (rule, column) in product(FACTORS, {"test record": 1, "training record": 0}.items()):
        checks = [stop(runs[way, seed][:, column])[0] for seed in seeds]
        kept = np.array([runs[way, seed][check] for seed, check in zip(seeds, checks, strict=True)])
        errors, steps = kept[:, 2], CHECK * (np.median(checks) + 1)
        rows.append([way, rule, kept[:, 3].mean(), steps, kept[:, 0].mean(), errors.mean()])
        rows[-1] += [errors.std(ddof=1), errors.min(), " ".join(f"{e:.3f}" for e in errors)]
    header = ["τ", "Stopped on", "T_s / τ", "Steps", "Training, V", "Test, V", "±", "Best", "Each"]
    print_table(header, rows)
    print(f"The barrier acted in {sum(run[:, 4].any() for run in runs.values())} of the runs.")


def barrier(trained, seeds):
    runs = {(kind, seed): trained(train_on_emps, kind, seed) for seed in seeds for kind in BARRIERS}
    rows = [
        [kind, seed, *run[run[:, 0].argmin(), :5], int(run[:, 5].sum())]
        for (kind, seed), run in sorted(runs.items())
    ]
    errors = ["Windows, RMS mm", "Largest", "Test record, RMS mm", "Largest"]
    print_table(["Barrier", "Seed", *errors, "Largest Re λ, 1/s", "Steps pushed"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["tanks", "barrier"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--keep", type=Path)
    arguments = parser.parse_args()

    def trained(train, case, seed):
        path = arguments.keep and arguments.keep / f"{arguments.study}-{case}-{seed}.npy"
        if path and path.exists():
            return np.load(path)
        began, history = learn_data.cpu_seconds(), train(case, seed)
        seconds = learn_data.cpu_seconds() - began
        print(f"{case}, seed {seed}: {CHECK * len(history)} steps in {seconds:.0f} s", flush=True)
        if path:
            np.save(path, history)
        return history

    check_kernel()
    {"tanks": tanks, "barrier": barrier}[arguments.study](trained, range(arguments.seeds))


if __name__ == "__main__":
    main()
