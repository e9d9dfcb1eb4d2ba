"""Free runs of a model under a log's measured torque, with no feedback."""

import jax.numpy as jnp
import numpy as np

from torquefit.codegen import native
from torquefit.logs.conditioning import filled

HORIZONS = (0.5, 3)
STEP = 1e-3
COUNT = 24
LOST = 1.0


class Windows:
    """Evenly spread stretches of a log that start in motion.

    A score is, at each horizon, the mean over the stretches of the RMS error of q up to then.
    A run that is farther off than `LOST`, in rad, or that diverges, counts as that.
    """

    def __init__(self, recording, motion):
        self.time, self.motion = recording.time, motion
        self.tau = filled(recording.time, recording.tau)
        speed = np.linalg.norm(motion.qd, axis=1)
        fits = recording.usable & (self.time < self.time[recording.usable][-1] - HORIZONS[-1])
        moving = np.flatnonzero(fits & (speed > 0.2 * speed[fits].mean()))
        self.starts = moving[np.linspace(0, len(moving) - 1, COUNT).astype(int)]

    def of_model(self, model, states):
        """By semi-implicit Euler steps of 1 ms. `states` holds the model's state at each row."""

        def advance(carry, tau):
            state, q, qd, qdd = carry
            motion = model.at_rest(q)._replace(qd=qd, qdd=qdd)
            state = model.step(state, motion, STEP)[0]
            qdd = model.acceleration(state, motion, tau, 2)
            qd = qd + STEP * qdd
            return (state, q + STEP * qd, qd, qdd), q + STEP * qd

        return self._score(advance, lambda i: (states[i], *self.motion.rows(i)[:3]), STEP)

    def of_baseline(self, baseline, step):
        """A transition model steps by `step`; a forward one is integrated like any other."""
        step = step if baseline.kind == "transition" else STEP

        def advance(carry, tau):
            q, qd = carry
            if baseline.kind == "transition":
                q, qd = jnp.split(baseline.mean(q, qd, tau), 2)
            else:
                qd = qd + step * baseline.mean(q, qd, tau)
                q = q + step * qd
            return (q, qd), q

        return self._score(advance, lambda i: tuple(self.motion.rows(i)[:2]), step)

    def of_coasting(self):
        """The score of a robot that keeps the speed it starts with."""

        def advance(carry, _):
            q, qd = carry
            return (q + STEP * qd, qd), q + STEP * qd

        return self._score(advance, lambda i: tuple(self.motion.rows(i)[:2]), STEP)

    def _score(self, advance, start, step):
        run = native.scan_rows(lambda _, carry, tau: advance(carry, tau))
        ahead, errors = step * np.arange(1, round(HORIZONS[-1] / step) + 1), []
        for row in self.starts:
            times = self.time[row] + ahead
            q = run(None, start(row), self._at(times - step / 2, self.tau))[1]
            with np.errstate(all="ignore"):
                squares = np.square(q - self._at(times, self.motion.q))
                errors.append([np.sqrt(squares[ahead <= h + 1e-9].mean()) for h in HORIZONS])
        return np.fmin(errors, LOST).mean(axis=0).tolist()

    def _at(self, times, values):
        return np.column_stack([np.interp(times, self.time, column) for column in values.T])
