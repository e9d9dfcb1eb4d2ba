"""The commands under which a servo model follows a wanted motion, by iterative learning."""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from torquefit.codegen import native
from torquefit.logs.motion import Motion
from torquefit.logs.recording import Recording
from torquefit.models.servo import ServoModel
from torquefit.numerics.arrays import JointRows, RowValues
from torquefit.progress import Progress
from torquefit.servo.replay import Replay
from torquefit.servo.steps import interpolated

_ROUNDS, _PATIENCE = 40, 6
_MOST_GAIN = 4.0
"""The update amplifies no frequency by more than this, so that the commands stay smooth where the
servo cannot follow, and do not lean on details of the model."""
_MOVING = 0.02
"""The share of a joint's top speed from which on its friction is compensated in full."""


@dataclass(frozen=True)
class Compensation:
    """The `commands`, and the positions with them and with the wanted motion as commands."""

    commands: JointRows
    expected: JointRows
    plain: JointRows


def compensated(
    model: ServoModel,
    time: RowValues,
    wanted: Motion,
    lower: np.ndarray,
    upper: np.ndarray,
    progress: Progress,
) -> Compensation:
    """Commands, held from row to row, within [`lower`, `upper`]. The robot starts at rest.

    The inverse dynamics give the first commands. Each round then simulates them, and adds the error
    through the inverse of the linearised servo, G* / (|G|² + ε), with
    G = kp e^(−s T) / (J s² + D s + kp). A joint keeps an update only if it gains by it.
    """
    replay, servos = Replay(model), model.servos
    first, inertia = _inverse_dynamics(model, time, wanted)

    def simulated(commands: JointRows) -> JointRows:
        channels = {"ref": commands, "q": wanted.q}
        run = Recording("the trajectory", time, model.joints, channels, np.ones(len(time), bool))
        return replay.predict(model, [run])[0]

    def size(q: JointRows) -> np.ndarray:
        return np.nan_to_num(np.sqrt(np.mean((q - wanted.q) ** 2, axis=0)), nan=np.inf)

    period, count = np.ptp(time) / (len(time) - 1), fft.next_fast_len(2 * len(time))
    even, s = np.linspace(time[0], time[-1], len(time)), 2j * np.pi * fft.rfftfreq(count, period)
    s, damping = s[:, None], servos.kd + servos.back_emf + servos.damping
    response = (servos.kp + servos.feedforward * s) * np.exp(-s * (servos.delay + period / 2))
    response /= inertia * s**2 + damping * s + servos.kp
    inverse = response.conj() / (np.abs(response) ** 2 + (2 * _MOST_GAIN) ** -2)

    def update(error: JointRows) -> JointRows:
        # Mirrored, the error has no jump at its ends for the inverse to ring on.
        padded = np.pad(
            interpolated(even, time, error), ((0, count - len(time)), (0, 0)), "symmetric"
        )
        change = fft.irfft(inverse * fft.rfft(padded, axis=0), count, axis=0)[: len(time)]
        return interpolated(time, even, change)

    plain, commands = simulated(wanted.q.clip(lower, upper)), first.clip(lower, upper)
    best, pace, stale = simulated(commands), np.full(len(lower), 0.7), 0
    for done in range(_ROUNDS):
        progress("Learning the commands", done / _ROUNDS)
        trial = (commands + pace * update(wanted.q - best)).clip(lower, upper)
        reached = simulated(trial)
        better, before = size(reached) < size(best), size(best).sum()
        pace = np.where(better, np.minimum(1.3 * pace, 0.7), pace / 2)
        if better.any():
            commands = np.where(better, trial, commands)
            best = reached if better.all() else simulated(commands)
        if (stale := 0 if size(best).sum() < 0.99 * before else stale + 1) >= _PATIENCE:
            break
    return Compensation(commands, best, plain)


def _inverse_dynamics(
    model: ServoModel, time: RowValues, wanted: Motion
) -> tuple[JointRows, np.ndarray]:
    """The commands whose error gives the torque that the motion takes, and the mean inertias."""
    servos, links = model.servos, model.mechanics()

    def look(_: None, row: Motion) -> tuple[np.ndarray, np.ndarray]:
        q = row.q + servos.zero
        return links.link_torque(q, row.qd, row.qdd), links.mass_matrix(q).diagonal()

    load, inertia = native.map_rows(look)(None, Motion(*wanted[:3]))
    direction = np.tanh(wanted.qd / (_MOVING * np.abs(wanted.qd).max(axis=0) + 1e-9))
    torque = load + servos.armature * wanted.qdd + servos.damping * wanted.qd
    friction = servos.friction + servos.load_friction * np.abs(load)
    torque += direction * (friction + servos.drive_friction * np.abs(torque + direction * friction))
    error = (torque + (servos.kd + servos.back_emf - servos.feedforward) * wanted.qd) / servos.kp
    target = wanted.q + error + servos.dead_band * np.sign(error) - servos.command_offset
    # A held command stands for the middle of its row.
    lead = servos.delay.mean() + np.diff(time, append=time[-1]) / 2
    return interpolated(time + lead, time, target), inertia.mean(axis=0)
