from dataclasses import replace

import jax
import numpy as np
import pytest

from tests.robots import two_link
from torquefit.identify.prepare import prepare
from torquefit.logs.conditioning import steps
from torquefit.logs.motion import Motion
from torquefit.logs.read import read_recording
from torquefit.mechanics.friction import Friction
from torquefit.models.base import Predictor
from torquefit.models.nominal import nominal_model
from torquefit.robot.setup.root import Setup


class Arm:
    """A simulated two-link arm, heavier than described, with a cable and drag that it lacks."""

    def __init__(self):
        self.robot = two_link()
        described = nominal_model(self.robot, Setup())
        self.true = replace(
            described,
            inertia=1.2 * described.inertia,
            rotor=np.array([0.2, 0.1]),
            friction=Friction.of(2, viscous=1.0, coulomb=0.8, sharpness=30.0),
        )
        self.predict = Predictor(self.true)
        self.problem = self.problem_of([self.log(seed) for seed in range(3)])

    def log(self, seed):
        rng, time = np.random.default_rng(seed), np.arange(300) / 25
        rates, phases = rng.uniform(0.5, 3, (3, 2)), rng.uniform(0, 6, (3, 2))
        waves = [
            (0.6 * rates**k * np.sin(rates * time[:, None, None] + phases + k * np.pi / 2)).sum(1)
            for k in range(3)
        ]
        motion = Motion(*waves)
        tau = self.predict(motion, steps(time)) + 0.02 * motion.qd**3
        tau += np.sin(2 * motion.q[:, :1] - motion.q[:, 1:]) * [1.0, -0.5]
        return time, motion, tau + rng.normal(0, 0.03, tau.shape)

    def columns(self, log, **more):
        time, motion, tau = log
        signals = {"q": motion.q, "qd": motion.qd, "qdd": motion.qdd, "tau": tau, **more}
        return {"time": time} | {
            f"{kind}_{joint}": values[:, j]
            for kind, values in signals.items()
            for j, joint in enumerate(self.true.joints)
        }

    def problem_of(self, logs):
        logs = [log if isinstance(log, dict) else self.columns(log) for log in logs]
        recordings = [read_recording(log, self.robot, Setup()) for log in logs]
        return prepare(self.robot, Setup(), recordings)


@pytest.fixture(scope="session")
def arm():
    with jax.enable_x64(True):
        return Arm()
