"""Stability of the cascade on the plant linearised at one pose."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg, signal

from torquefit.control.cascade import Gains, Notch
from torquefit.control.feedforward import filter_lag
from torquefit.robot.setup.control import ControlSetup

_GROWTH = 1e-3  # In 1/s. Slower poles are the rounding of integrators and undamped modes.


class LinearPlant(NamedTuple):
    """mass ẍ + damping ẋ + stiffness x = motorᵀ τ, with x the joints and the elastic deflections.

    `motor` and `sensed`, (n, len(x)), give the motors' positions and those that the position
    loops read. `mixing`, (n, n), turns the cascade's output into τ. Above `link_filter`, (n,) in
    rad/s, a position loop reads the motor in place of what it senses.
    """

    mass: np.ndarray
    damping: np.ndarray
    stiffness: np.ndarray
    motor: np.ndarray
    sensed: np.ndarray
    mixing: np.ndarray
    link_filter: np.ndarray | None = None


@dataclass(frozen=True)
class Margins:
    """Of each joint's loop, cut at the cascade's output while the others stay closed; (n,) each.

    Attributes:
        stable: Whether all poles of the whole loop are. If not, the margins mean nothing.
        gain: How far K_V may rise, in dB.
        phase: In degrees.
        modulus: The distance of the loop from −1; above 0.5 is customary.
    """

    stable: bool
    gain: np.ndarray
    phase: np.ndarray
    modulus: np.ndarray

    @classmethod
    def worst(cls, each: "list[Margins]") -> "Margins":
        """The smallest of each."""
        least = np.min([(one.gain, one.phase, one.modulus) for one in each], axis=0)
        return cls(all(one.stable for one in each), *least)


def margins(
    plant: LinearPlant, gains: Gains, notch: Notch | None, settings: ControlSetup
) -> Margins:
    """Holds and differences count as delays. Gravity's stiffness and dry friction are left out."""
    paths, poles = _paths(plant, gains, notch, settings), poles_of(plant, gains, notch, settings)
    nyquist = np.pi / settings.step
    ringing = poles.imag[(poles.imag > 0.1) & (poles.imag < nyquist)]
    s = 1j * np.sort(np.concatenate([np.geomspace(0.1, nyquist, 300), ringing]))[:, None, None]
    position, speed, *deflection = (
        np.stack([np.polyval(b, s * settings.step) / np.polyval(a, s * settings.step)
                  for b, a in path], axis=1)[..., 0]
        for path in paths
    )  # fmt: skip
    feedback = position * plant.sensed + speed * s * plant.motor
    feedback += sum(path * (plant.motor - plant.sensed) for path in deflection)
    actuation = plant.motor.T @ plant.mixing
    closed = plant.mass * s**2 + plant.damping * s + plant.stiffness + actuation @ feedback
    sensitivity = 1 - np.einsum("fix,fxi->fi", feedback, np.linalg.solve(closed, actuation))
    gain, phase = np.transpose([_crossings(1 / column - 1) for column in sensitivity.T])
    stable = bool(poles.real.max() < _GROWTH)
    return Margins(stable, gain, phase, 1 / np.abs(sensitivity).max(axis=0))


def poles_of(
    plant: LinearPlant, gains: Gains, notch: Notch | None, settings: ControlSetup
) -> np.ndarray:
    """Of the closed loop, in rad/s."""
    paths = _paths(plant, gains, notch, settings)
    return np.linalg.eigvals(_closed_loop(plant, paths, settings.step))


Fraction = tuple[np.ndarray, np.ndarray]
"""Numerator and denominator in powers of s · velocity cycle, which keeps them well scaled."""


def _paths(
    plant: LinearPlant, gains: Gains, notch: Notch | None, settings: ControlSetup
) -> list[list[Fraction]]:
    """For each joint, the torque per position error, per speed error, and per deflection."""
    step = settings.step
    delays = (settings.delay + settings.position_cycle / 2, settings.delay + step)
    paths: list[list[Fraction]] = [[], []]
    for joint, velocity in enumerate(gains.velocity):
        factors = [([1.0], [filter_lag(settings) / step, 1.0])]
        if gains.integral[joint]:
            factors.append(([1.0, gains.integral[joint] * step], [1.0, 0.0]))
        if notch:
            centre, width = 2 * np.pi * notch.frequency[joint] * step, notch.width[joint]
            above = [1.0, notch.depth[joint] * width * centre, centre**2]
            factors.append((above, [1.0, width * centre, centre**2]))
        for path, gain, delay in zip(paths, (gains.position[joint], 1.0), delays, strict=True):
            pade = (delay / step) ** np.arange(3, -1, -1) / [120, 10, 2, 1]
            b, a = np.poly1d(pade * [-1, 1, -1, 1]), np.poly1d(pade)
            for above, below in factors:
                b, a = b * np.poly1d(above), a * np.poly1d(below)
            path.append((b.coeffs * gain * velocity, a.coeffs))
    if plant.link_filter is not None:
        corners = zip(paths[0], plant.link_filter * step, strict=True)
        paths.append([_high_passed(path, corner) for path, corner in corners])
    return paths


def _high_passed(path: Fraction, corner: float) -> Fraction:
    if np.isinf(corner):
        return np.zeros(1), np.ones(2)
    return np.polymul(path[0], [1.0, 0.0]), np.polymul(path[1], [1.0, corner])


def _closed_loop(plant: LinearPlant, paths: list[list[Fraction]], step: float) -> np.ndarray:
    """The system matrix over (x, ẋ, the paths' states)."""
    parts = []
    for b, a in (fraction for path in paths for fraction in path):
        scale = np.abs(b).max()  # SciPy takes small coefficients for zeros.
        dynamics, feed, out, direct = signal.tf2ss(b / scale if scale else 1.0, a)
        parts.append((dynamics / step, feed / step, out * scale, direct * scale))
    dynamics, feed, out, direct = (linalg.block_diag(*each) for each in zip(*parts, strict=True))
    sensors, size = linalg.block_diag(plant.sensed, plant.motor), len(plant.mass)
    if len(paths) > 2:
        sensors = np.vstack([sensors, np.pad(plant.motor - plant.sensed, ((0, 0), (0, size)))])
    actuation = np.tile(plant.motor.T @ plant.mixing, len(paths))
    passive = np.hstack([plant.stiffness, plant.damping])
    force = -np.hstack([passive + actuation @ direct @ sensors, actuation @ out])
    return np.vstack(
        [
            np.eye(size, force.shape[1], size),
            np.linalg.solve(plant.mass, force),
            np.hstack([feed @ sensors, dynamics]),
        ]
    )


def _crossings(loop: np.ndarray) -> tuple[float, float]:
    """The gain margin in dB and the phase margin in degrees of a frequency response."""

    def where_zero(values: np.ndarray) -> np.ndarray:
        at = np.flatnonzero(values[:-1] * values[1:] < 0)
        return loop[at] + (loop[at + 1] - loop[at]) * values[at] / (values[at] - values[at + 1])

    real = where_zero(loop.imag).real
    real = real[(real < 0) & (real > -1)]
    angles = np.degrees(np.abs(np.angle(-where_zero(np.abs(loop) - 1))))
    return (-20 * np.log10(-real)).min(initial=np.inf), angles.min(initial=np.inf)
