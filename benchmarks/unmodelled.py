"""A simulated robot with torques that the physical model has no terms for."""

from dataclasses import replace

import numpy as np

from torquefit.logs.conditioning import steps
from torquefit.logs.motion import Motion
from torquefit.logs.recording import Recording
from torquefit.mechanics.friction import Friction
from torquefit.models.base import Predictor
from torquefit.models.nominal import nominal_model


class UnmodelledRobot:
    """Rigid bodies and friction, plus a dragging cable and friction that varies along each gear.

    `dry`, (n,), is each joint's Coulomb friction in Nm, and sets the size of the other effects.
    """

    def __init__(self, robot, setup, dry):
        model, self.dry = nominal_model(robot, setup), np.asarray(dry, float)
        friction = Friction.of(len(dry), viscous=2 * self.dry, coulomb=self.dry, sharpness=50)
        self.joints, self._physics = model.joints, Predictor(replace(model, friction=friction))

    def motion(self, seed, time, *, speed=1.0, centre=0.0):
        """Six sines per joint around `centre`, played `speed` times as fast."""
        rng, shape = np.random.default_rng(seed), (6, len(self.joints))
        rate = speed * rng.uniform(0.3, 2.0, shape)
        phase = time[:, None, None] * rate + rng.uniform(0, 2 * np.pi, shape)
        q, *rates = (np.sum(0.13 * rate**k * np.sin(phase + k * np.pi / 2), 1) for k in range(5))
        return Motion(centre + q, *rates)

    def torque(self, motion, time):
        """The true torque, without noise."""
        direction = np.tanh(50 * motion.qd)
        extra = 0.5 * np.sin(7 * motion.q) + 0.4 * np.cos(5 * motion.q) * direction
        return self._physics(motion, steps(time)) + self.dry * extra

    def log(self, seed, time, motion=None):
        """A recording of `motion` (default: a random one), with noise on the torque."""
        motion = motion or self.motion(seed, time)
        noise = 0.05 * self.dry * np.random.default_rng(seed).normal(size=motion.q.shape)
        channels = dict(zip(Motion._fields, motion[:5], strict=False))
        channels["tau"] = self.torque(motion, time) + noise
        return Recording(f"simulated {seed}", time, self.joints, channels, np.ones(len(time), bool))
