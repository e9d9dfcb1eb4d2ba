"""A tool or a structure that rings on after the robot has stopped, as the torques show it."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
from scipy.ndimage import find_objects, label, maximum_filter1d, minimum_filter1d
from scipy.optimize import least_squares

from torquefit.estimation.misfit import redundancy
from torquefit.identify.problem import Fitted, Problem
from torquefit.logs.recording import Recording
from torquefit.tables import Table

_STILL, _WINDOW = 2e-3, 0.2
"""A robot stands if no joint moves by more rad or m than this within so many seconds."""
_SHORTEST, _LONGEST, _MOST_STOPS = 0.5, 6.0, 12
_FEWEST_PERIODS, _FEWEST_ROWS = 3, 5
"""A vibration is named if it lasts so many periods, each of so many rows."""
_EXPLAINED = 0.7
"""Of the torque's variation during the stop."""
_DECAYED = 0.15
"""A free vibration loses at least this share during the stop. A hum or a hunting loop does not."""


class Ring(NamedTuple):
    """The undamped `frequency` in Hz, its damping ratio, and its first `amplitude` at `joint`."""

    frequency: float
    frequency_error: float
    damping_ratio: float
    amplitude: float
    joint: str
    log: str


def with_ringing(problem: Problem, fitted: Fitted) -> Fitted:
    """`fitted` with the clearest decay at each frequency that the logs' stops show."""
    found: list[Ring] = []
    rings = (ring for log in problem.recordings for ring in rings_of(log))
    for ring in sorted(rings, key=lambda each: each.frequency_error / each.frequency):
        apart = (
            abs(ring.frequency - each.frequency)
            / (each.frequency_error + ring.frequency_error + 0.005 * each.frequency)
            for each in found
        )
        if all(each > 3 for each in apart):
            found.append(ring)
    if not found:
        return fitted
    facts = [ring._asdict() | {"angular_frequency": 2 * np.pi * ring.frequency} for ring in found]
    table = Table(
        "Ringing after a stop",
        ("frequency [Hz]", "±", "damping ratio", "amplitude [Nm]", "joint", "log"),
        found,
        "A tool, a structure or the links on their gears. `path --model` shapes moves against it.",
    )
    named = ", ".join(
        f"{x.frequency:.3g} Hz ({2 * np.pi * x.frequency:.4g} rad/s, damping ratio "
        f"{x.damping_ratio:.2g})"
        for x in found[:3]
    )
    return replace(
        fitted,
        assumptions=(*fitted.assumptions, f"Something rings at {named} after the robot stops."),
        tables=(*fitted.tables, table),
        details={**fitted.details, "ringing": facts},
    )


def rings_of(log: Recording) -> Iterator[Ring]:
    """The free vibration in each of the longest stops that follow a motion, where there is one."""
    rows = int(_WINDOW * log.rate) | 1
    if rows < _FEWEST_ROWS:
        return
    stride = max(1, rows // 20)
    q = np.nan_to_num(log.q[::stride])
    travel = maximum_filter1d(q, rows // stride, axis=0) - minimum_filter1d(
        q, rows // stride, axis=0
    )
    stops = [part for (part,) in find_objects(label(travel.max(axis=1) < _STILL)[0]) if part.start]
    for part in sorted(stops, key=lambda part: part.start - part.stop)[:_MOST_STOPS]:
        own = slice(part.start * stride, part.stop * stride)
        time, tau = log.time[own] - log.time[own][0], log.tau[own]
        kept = log.usable[own] & np.isfinite(tau).all(axis=1) & (time < _LONGEST)
        if kept.sum() > _SHORTEST * log.rate and (ring := _decay(time[kept], tau[kept], log)):
            yield ring


def _decay(time: np.ndarray, tau: np.ndarray, log: Recording) -> Ring | None:
    """a e^(−σt) cos(ωt + φ) and a slow drift, fitted to the torques' main direction."""
    drift = np.vander(time / time[-1], 3)
    tau = tau - drift @ np.linalg.lstsq(drift, tau)[0]
    direction = np.linalg.eigh(tau.T @ tau)[1][:, -1]
    values = tau @ direction
    even = np.interp(np.linspace(0, time[-1], len(time)), time, values)
    hertz = np.fft.rfftfreq(8 * len(time), time[-1] / (len(time) - 1))
    usable = (hertz > _FEWEST_PERIODS / time[-1]) & (hertz < log.rate / _FEWEST_ROWS)
    if not (usable.any() and values.any()):
        return None
    peak = 2 * np.pi * hertz[usable][np.abs(np.fft.rfft(even, 8 * len(time)))[usable].argmax()]

    def fitted(pole: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        wave = np.exp((1j * pole[0] - pole[1]) * time)
        terms = np.column_stack([wave.real, wave.imag, drift])
        sizes = np.linalg.lstsq(terms, values)[0]
        return values - terms @ sizes, sizes

    result = least_squares(
        lambda pole: fitted(pole)[0], [peak, 0.02 * peak], bounds=(0, 2 * peak), max_nfev=20
    )
    (rate, decay), left = result.x, result.fun
    lasts = rate / max(decay, 1e-9) > _FEWEST_PERIODS * np.pi
    if not (lasts and left.var() < (1 - _EXPLAINED) * values.var() and decay * time[-1] > _DECAYED):
        return None
    variance = (
        left.var() * redundancy(left[:, None])[0] * np.linalg.pinv(result.jac.T @ result.jac)[0, 0]
    )
    natural, joint = np.hypot(rate, decay), int(np.abs(direction).argmax())
    amplitude = np.hypot(*fitted(result.x)[1][:2]) * abs(direction[joint])
    numbers = natural / (2 * np.pi), np.sqrt(variance) / (2 * np.pi), decay / natural, amplitude
    return Ring(*map(float, numbers), log.joints[joint], PurePath(log.source).name)  # type: ignore[arg-type, call-arg]
