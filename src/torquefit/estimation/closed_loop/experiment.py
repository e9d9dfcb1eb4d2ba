"""Stretches of logs as commands for the simulated loop, with what was measured beside them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from torquefit.codegen import native
from torquefit.control.design import flexible_joint_model
from torquefit.control.feedforward import Feedforward
from torquefit.errors import InputError, unknown
from torquefit.estimation.closed_loop.drive import cycle
from torquefit.estimation.closed_loop.replay import DriveCommand, LoopReplay
from torquefit.logs.conditioning import derivatives, steps, stretches
from torquefit.logs.motion import Motion
from torquefit.logs.recording import Recording
from torquefit.mechanics.friction import REFERENCE_TEMPERATURE
from torquefit.models.base import Predictor
from torquefit.models.nominal import nominal_model
from torquefit.motion.restrictions import Torque
from torquefit.robot.description import Robot
from torquefit.robot.setup.control import ControlSetup
from torquefit.robot.setup.root import Setup

SIGNALS = ("position", "speed", "torque")
FEEDFORWARDS = ("none", "gravity", "rigid", "flat")
MIN_SECONDS, MIN_ROWS = 0.5, 20  # A shorter stretch is over before the simulation has settled.
MAX_STEPS = 5_000_000  # Their signals fill about 1 GB for six joints.


def feedforward_of(kind: str, robot: Robot | None, setup: Setup, joints: Sequence[str]) -> Torque:
    """The torque that the real controller adds to its feedback, from the robot's description."""
    if kind not in FEEDFORWARDS:
        raise unknown("feed-forward", kind, FEEDFORWARDS, "feedforward")
    if kind == "none" or robot is None:
        return lambda motion, _: np.zeros_like(motion.q)
    model = nominal_model(robot, setup, joints)
    if kind == "flat" and model.elasticity:
        inverse: Any = Feedforward(flexible_joint_model(model, setup), kind, False, setup.control)
        scan = native.scan_rows(lambda _, state, row: inverse.flatness.step(state, *row))
        return lambda motion, dt: scan(None, inverse.flatness.start(), (motion, dt))[1].tau
    if kind != "gravity":
        return Predictor(model)
    weigh = native.map_rows(lambda _, q: model.gravity_torque(q))
    return lambda motion, _: weigh(None, motion.q)


def measurements(recording: Recording) -> np.ndarray:
    """Position, speed and torque, (3, rows, n); NaN where not logged or left out."""
    absent = np.full_like(recording.channels["ref"], np.nan)
    q, qd, motor_qd, tau = (
        recording.channels.get(k, absent) for k in ("q", "qd", "motor_qd", "tau")
    )
    values = np.stack([q, np.where(np.isnan(motor_qd), qd, motor_qd), tau])
    return np.where(recording.usable[:, None], values, np.nan)


def settled(recording: Recording, skip: float) -> np.ndarray:
    """(rows,) after the first `skip` seconds, or after the first fifth of a short log.

    Until then the state of the integrators and of friction, which no log holds, still shows.
    """
    elapsed = recording.time - recording.time[0]
    return elapsed >= min(skip, 0.2 * elapsed[-1]) - 0.5 / recording.rate


def reference(recording: Recording, times: np.ndarray) -> Motion:
    """The logged reference and its derivatives at `times`."""
    cutoff = min(recording.rate / 4, 40.0)
    jets = derivatives(recording.time, recording.channels["ref"], cutoff, range(5), times)
    temperature = np.full_like(jets[0], REFERENCE_TEMPERATURE)
    return Motion(*jets)._replace(ref=jets[0], temperature=temperature)


def pieces(recordings: Sequence[Recording], seconds: float = np.inf) -> list[Recording]:
    """The logs split at their gaps; if they are longer than `seconds`, their liveliest parts."""
    found = []
    for recording in recordings:
        for part in stretches(recording.time):
            whole = recording.rows(part)
            count = max(1, int(np.ceil((whole.time[-1] - whole.time[0]) / seconds - 1e-6)))
            edges = np.linspace(0, len(whole), count + 1).astype(int)
            found += [whole.rows(slice(*edges[index : index + 2])) for index in range(count)]
    found = [p for p in found if len(p) >= MIN_ROWS and np.ptp(p.time) >= MIN_SECONDS]
    found = [
        p for p in found if p.usable.any() and np.isfinite(p.channels["ref"]).any(axis=0).all()
    ]
    if not found:
        raise InputError(
            f"{recordings[0].source}: has no stretch of {MIN_SECONDS:g} s and {MIN_ROWS} rows with "
            "a reference for every joint. Record for longer."
        )

    def liveliness(piece: Recording) -> float:
        travel = np.nansum(np.abs(np.diff(piece.channels["ref"][piece.usable], axis=0)), axis=0)
        return float(np.sqrt(travel).sum())

    found.sort(key=liveliness, reverse=True)
    within = np.cumsum([np.ptp(piece.time) for piece in found]) <= seconds
    return found[: max(1, within.sum())]


@dataclass(frozen=True)
class Experiment:
    """`measured` is (3, rows, n) over all pieces, NaN where it is not scored.

    `places` holds, for each piece, its rows' times in steps of the simulation, (3, rows).
    """

    commands: list[DriveCommand]
    places: list[np.ndarray]
    measured: np.ndarray

    @classmethod
    def of(
        cls, parts: Sequence[Recording], settings: ControlSetup, feedforward: Torque, skip: float
    ) -> "Experiment":
        """From `pieces` of logs, each scored once it has `settled`."""
        used, commands, places, measured = cycle(settings), [], [], []
        step, period = used.step, used.position_cycle
        # A coarse step stands for many cycles of the real drive; its torque is their mean.
        centre = np.array([0, 0, 0 if step == settings.step else 0.5])[:, None]
        for part in parts:
            elapsed = part.time - part.time[0]
            if elapsed[-1] / step > MAX_STEPS:
                raise InputError(
                    f"{part.source}: its {elapsed[-1]:.0f} s exceed the limit of {MAX_STEPS:,} "
                    "simulated steps. Cut the log, or lengthen velocity_cycle under [control]."
                )
            times = part.time[0] + period * np.arange(int(elapsed[-1] / period) + 2)
            motion = reference(part, times)
            commands.append(
                DriveCommand(np.stack(motion[:3], axis=1), feedforward(motion, steps(times)))
            )
            places.append(np.maximum(elapsed / step - centre, 0.0))
            measured.append(np.where(settled(part, skip)[:, None], measurements(part), np.nan))
        return cls(commands, places, np.concatenate(measured, axis=1))

    def simulate(self, replay: LoopReplay, values: np.ndarray) -> np.ndarray:
        """Position, speed and torque at the logs' rows, (3, rows, n). No measurement is read."""
        results, signal = [], np.arange(len(SIGNALS))[:, None]
        for command, place in zip(self.commands, self.places, strict=True):
            signals, left = replay.run(values, command)[1], place.astype(int)
            share = (place - left)[..., None]
            with np.errstate(all="ignore"):
                results.append(
                    (1 - share) * signals[left, signal] + share * signals[left + 1, signal]
                )
        return np.concatenate(results, axis=1)

    def poses(self) -> Motion:
        """About 50 samples of the reference."""
        jets = np.concatenate([command.reference for command in self.commands])
        return Motion(*jets[:: 1 + len(jets) // 50].swapaxes(0, 1))

    def weights(self, stated: Sequence[float | None]) -> np.ndarray:
        """λ₁ to λ₃. By default the torque leads, and position and speed help to fix the gains."""
        logged = np.isfinite(self.measured).any(axis=(1, 2))
        usual = logged * (np.array([0.2, 0.2, 1.0]) if logged[2] else 1.0)
        weights = np.array(
            [u if w is None else w for w, u in zip(stated, usual, strict=True)], float
        )
        for name, weight, present in zip(SIGNALS, weights, logged, strict=True):
            if not 0 <= weight < np.inf or (weight and not present):
                need = "0, as the logs have none" if not present else "a number of at least 0"
                raise InputError(f"The weight of the {name} is {weight:g}; it must be {need}.")
        if not weights.any():
            raise InputError(
                "Closed-loop identification needs a measured position, speed or torque with a "
                "weight above 0. Log q_, qd_ or tau_ columns beside ref_."
            )
        return weights

    def resolution(self) -> np.ndarray:
        """(3, n) errors too small to mean anything, given the size of each signal."""
        size = np.ma.masked_invalid(self.measured).std(axis=1).filled(0.0)
        return np.array([1e-6, 1e-5, 1e-4])[:, None] * size + 1e-9
