"""The commands under which a servo model follows a wanted motion, by iterative learning."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft
from scipy.ndimage import maximum_filter1d, minimum_filter1d

from torquefit.codegen import native
from torquefit.logs.motion import Motion
from torquefit.logs.recording import Recording
from torquefit.models.servo import ServoModel
from torquefit.motion.interior_point import minimised
from torquefit.numerics.arrays import JointRows, RowValues
from torquefit.progress import Progress
from torquefit.robot.limits import Limits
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
    limits: Limits,
    reach: np.ndarray,
    progress: Progress,
) -> Compensation:
    """Commands, held from row to row, within `limits`. The robot starts at rest.

    The inverse dynamics give the first commands. Each round then simulates them, and adds the error
    through the inverse of the linearised servo, G* / (|G|² + ε), with
    G = kp e^(−s T) / (J s² + D s + kp). A joint keeps an update only if it gains by it.

    A command stays within `reach`, (n,), of those that would hold the joint where it is wanted
    shortly before and after, for as long as the servo takes to answer.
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

    answer = np.abs(servos.delay) + 2 * (damping / servos.kp + np.sqrt(inertia / servos.kp))
    holding = _inverse_dynamics(model, time, Motion(wanted.q, 0 * wanted.q, 0 * wanted.q))[0]
    rows = 2 * int(min(answer.max() / period, len(time))) + 3
    lower = minimum_filter1d(np.minimum(holding, wanted.q), rows, axis=0) - reach
    upper = maximum_filter1d(np.maximum(holding, wanted.q), rows, axis=0) + reach
    lower, upper = (each.clip(limits.lower, limits.upper) for each in (lower, upper))
    plain, commands = simulated(wanted.q.clip(lower, upper)), first.clip(lower, upper)
    best, pace, stale = simulated(commands), np.full(len(reach), 0.7), 0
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
    rates = zip(commands.T, lower.T, upper.T, limits.velocity, limits.acceleration, strict=True)
    kept = np.column_stack([_rate_limited(time, *each) for each in rates])
    return Compensation(kept, best if np.array_equal(kept, commands) else simulated(kept), plain)


def _rate_limited(
    time: RowValues,
    commands: RowValues,
    lower: RowValues,
    upper: RowValues,
    velocity: float,
    acceleration: float,
) -> RowValues:
    """One joint's nearest commands whose first and second differences keep the limits."""
    steps, unit = np.diff(time)[:, None], np.broadcast_to(np.eye(3), (len(time) - 2, 3, 3))
    speeds = np.stack([np.array([-1, 1, 0]) / steps[:-1], np.array([0, -1, 1]) / steps[1:]], axis=1)
    bend = np.diff(speeds, axis=1) * 2 / (steps[:-1] + steps[1:])[:, None]
    rates = np.concatenate([speeds / velocity, bend / acceleration], axis=1)
    used = np.einsum("gmw,gw->gm", rates, sliding_window_view(commands, 3))
    if np.abs(used).max(initial=0.0) <= 1:
        return commands
    above, below = (sliding_window_view(x, 3) for x in (upper - commands, commands - lower))
    rows = np.concatenate([rates, -rates, unit, -unit], axis=1)
    bounds = np.hstack([1 - used, 1 + used, above, below])
    change = minimised(lambda x: (x, np.ones_like(x)), rows, bounds, 0 * time, 1e-10 * len(time))
    return (commands + change).clip(lower, upper)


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
