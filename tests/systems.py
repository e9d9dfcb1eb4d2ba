"""Small state-space networks and simulated logs with known truth."""

from dataclasses import replace

import numpy as np
import scipy.signal

from torquefit.logs.recording import Signals
from torquefit.numerics.network import MLP
from torquefit.statespace.models.core import AffineNetwork, StateSpace
from torquefit.statespace.models.recursive import RecursiveModel
from torquefit.statespace.models.series import Series
from torquefit.statespace.models.start import StatePrior
from torquefit.statespace.models.system import Channels, LearnedSystem
from torquefit.statespace.training.prepare import prepare
from torquefit.statespace.training.settings import Settings
from torquefit.storage.model_file import ModelFile


def oscillator(gain=0.0, seed=0, activation="tanh", **fields):
    """ẍ + 1.2 ẋ + 4 x = 4 u, y = x, plus `gain` times a random network of three neurons."""
    rng = np.random.default_rng(seed)
    network = MLP.random(rng, (3, 3, 2), activation, last_scale=gain, bias_scale=0.5)
    dynamics = AffineNetwork(np.array([[0.0, 2, 0], [-2, -1.2, 2]]), np.zeros(2), network)
    return replace(StateSpace(dynamics, None, np.zeros(2), outputs=1), **fields)


def member(system, noise=1e-3):
    size = system.states
    prior = StatePrior(np.zeros(size), np.eye(size), np.full(system.outputs, noise))
    return RecursiveModel(system, prior, drift=1e-4)


def channels(name, mean=0.0, scale=1.0, high=np.inf):
    return Channels((name,), np.array([mean]), np.array([scale]), np.array([[-np.inf], [high]]))


def learned(*members, step=0.1, aggregate="median", outputs=None):
    outputs = outputs or channels("y")
    return LearnedSystem(channels("u"), outputs, members, step, 10, aggregate)


def stored(*systems, step=0.1):
    return ModelFile(learned(*map(member, systems), step=step), "state-space")


def excitation(rows, seed=0):
    noise = scipy.signal.lfilter([1], [1, -0.8], np.random.default_rng(seed).normal(size=rows))
    return noise / noise.std()


def series_of(inputs, outputs, step=0.1):
    steps = np.append(np.broadcast_to(step, len(inputs) - 1), 0.0)
    return Series(inputs.reshape(len(steps), -1), outputs.reshape(len(steps), -1), steps)


def duffing(rows=600, seed=0, cubic=3.0, step=0.1, jitter=0.0):
    """Columns of ẍ + 1.2 ẋ + 4 x + cubic·x³ = 4 u under a held input, by fine Verlet steps."""
    rng = np.random.default_rng(seed)
    steps, u = step * (1 + jitter * rng.uniform(-1, 1, rows)), excitation(rows, seed)
    x, v, y = 0.5, -1.0, []
    for force, h in zip(u, steps / 40, strict=True):
        y.append(x)
        for _ in range(40):
            x += h / 2 * v
            v = (v * (1 - 0.6 * h) + h * (4 * force - 4 * x - cubic * x**3)) / (1 + 0.6 * h)
            x += h / 2 * v
    return {"time": np.cumsum(steps) - steps, "u": u, "y": np.array(y)}


def task_of(log, **options):
    signals = Signals("log", log["time"], ("u", "y"), np.column_stack([log["u"], log["y"]]))
    return prepare([signals], 1, Settings(**options))[0]
