"""Simulated logs of the two-link arm, with known parameters."""

from dataclasses import replace

import numpy as np

from tests.robots import two_link
from torquefit.logs.conditioning import steps
from torquefit.logs.motion import Motion
from torquefit.mechanics.friction import Friction
from torquefit.models.base import Predictor
from torquefit.models.nominal import nominal_model
from torquefit.robot.setup.root import load_setup


def true_model(setup=None, **friction):
    """The arm, a fifth heavier than its description says, with rotors and friction."""
    model = nominal_model(two_link(), load_setup(setup))
    values = {"viscous": np.array([2.0, 1.0]), "coulomb": np.array([1.5, 0.8]), "sharpness": 60.0}
    return replace(
        model,
        inertia=1.2 * model.inertia,
        rotor=np.array([0.5, 0.2]),
        friction=Friction.of(2, **(values | friction)),
    )


def waves(time, seed, joints=2):
    """A sum of sines with exact derivatives."""
    rng = np.random.default_rng(seed)
    frequency = rng.uniform(0.4, 3.0, (5, joints))
    phasor = 0.3 * np.exp(1j * (time[:, None, None] * frequency + rng.uniform(0, 7, (5, joints))))
    return Motion(*((phasor * (1j * frequency) ** order).sum(axis=1).real for order in range(3)))


def simulated_log(model, seed=0, seconds=30, rate=100, noise=0.02, temperature=None):
    """Native columns: positions and torques only."""
    time = np.arange(seconds * rate) / rate
    motion = waves(time, seed, len(model.joints))
    channels = {"q": motion.q}
    if temperature is not None:
        channels["temperature"] = np.linspace(*temperature, len(time))[:, None] + 0 * motion.q
        motion = motion._replace(temperature=channels["temperature"])
    tau = Predictor(model)(motion, steps(time))
    channels["tau"] = tau + np.random.default_rng(seed + 100).normal(0, noise, tau.shape)
    return {"time": time} | {
        f"{prefix}_{joint}": column
        for prefix, values in channels.items()
        for joint, column in zip(model.joints, values.T, strict=True)
    }
