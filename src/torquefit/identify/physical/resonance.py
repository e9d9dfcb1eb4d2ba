"""Stiffness, damping and rotors from motor angles and torques, in a log that shakes the robot.

The motors' torque is τ = J θ̈ + friction + T, with T from `mechanics.driven_links`. Below a
resonance a motor feels its rotor and the links, and above it the rotor alone, which parts the two.
The resonance gives the stiffness, and its sharpness the damping.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg
from scipy.ndimage import binary_dilation, uniform_filter1d

from torquefit.codegen import native
from torquefit.estimation.levenberg_marquardt import LeastSquares, levenberg_marquardt
from torquefit.estimation.misfit import redundancy
from torquefit.estimation.posterior import jackknife
from torquefit.estimation.runs import usable_rows
from torquefit.identify.physical.shaking import SETTLING, SLOW, best_shaken, spectra_of
from torquefit.logs.conditioning import derivatives, stretches
from torquefit.logs.recording import Recording
from torquefit.mechanics import rigid_body
from torquefit.mechanics.driven_links import START, DrivenLinks
from torquefit.models.physical import PhysicalModel

_MOST_SECONDS, _BLOCKS = 40.0, 8
_ROWS_PER_PERIOD = 14
"""Of the highest frequency, in the simulation. The error at half of that frequency is 0.4%."""
_STICKING = 0.1
"""Of a drive's usual speed. A slower one may stick, and its torque then says nothing."""
_KNOWN, _BETTER = 0.1, 0.5
"""A stiffness is known to within this share, if a joint's squared error falls to the second."""
_METHOD = 0.01
"""The error of sampling and filtering in a stiffness or a rotor. A damping's is five times it."""
_LAG = 1e-3
"""In s: by about so much may a logged torque be later than its position."""


class _Stretch(NamedTuple):
    """Filtered rows, `step` seconds apart: θ to θ̈, the torque, and where each joint's counts."""

    step: float
    jets: np.ndarray
    tau: np.ndarray
    counts: np.ndarray


def _stretches(logs: Sequence[Recording], cutoff: float, coupling: np.ndarray) -> list[_Stretch]:
    found, step = [], 1 / (_ROWS_PER_PERIOD * cutoff)
    parts = [log.rows(part) for log in logs for part in stretches(log.time)]
    parts = sorted(parts, key=lambda part: -np.ptp(part.time))[:4]
    for log in (part for part in parts if np.ptp(part.time) > 3 * SETTLING):
        seconds = min(np.ptp(log.time), _MOST_SECONDS / len(parts) ** 0.5)
        time = log.time[0] + np.arange(0, seconds, step)
        jets = np.stack(derivatives(log.time, log.q, cutoff, (0, 1, 2), time), axis=1)
        speed = np.abs(jets[:, 1] @ coupling.T)
        unsure = speed <= _STICKING * np.sqrt(np.mean(speed**2, axis=0)) + 1e-4
        unsure = (
            unsure @ (coupling != 0) | (np.interp(time, log.time, usable_rows(log)) < 1)[:, None]
        )
        unsure = binary_dilation(unsure, np.ones((2 * int(1 / (cutoff * step)) + 1, 1)))
        unsure[(time < time[0] + SETTLING) | (time > time[-1] - 3 / cutoff)] = True
        (tau,) = derivatives(log.time, log.tau, cutoff, (0,), time)
        found.append(_Stretch(step, jets, tau, ~unsure))
    return found


@dataclass(frozen=True)
class _Fit:
    """The unknowns x are log K, log D, the rotors, five friction terms by drive, the torque's lag,
    and the links' base parameters, as multiples of the columns of `basis`. Last come two kicks on
    each joint at the start of each stretch, which stand for how the links rang before it.
    """

    model: PhysicalModel
    parts: list[_Stretch]
    basis: np.ndarray

    @property
    def size(self) -> int:
        return len(self.model.joints)

    def links(self, x: np.ndarray) -> DrivenLinks:
        model, n = self.model, self.size
        inertia = model.loaded_inertia + (
            self.basis @ x[8 * n + 1 :][: self.basis.shape[1]]
        ).reshape(-1, 10)
        own = x[2 * n : 3 * n], np.exp(x[:n]), np.exp(x[n : 2 * n])
        return DrivenLinks(model.tree, inertia, model.gravity, model.coupling, *own)

    def predicted(self, x: np.ndarray, part: _Stretch, slopes: bool, rigid: bool = False) -> Any:
        """The torque, (rows, n), and with `slopes` its Jacobian, (rows, n, len(x))."""
        links, n, coupling = self.links(x), self.size, self.model.coupling
        load, linear = links.rigid(part.jets)
        first = (
            8 * n
            + 1
            + self.basis.shape[1]
            + 2 * n * [each is part for each in self.parts].index(True)
        )
        own, kicks = slice(first, first + 2 * n), np.zeros((len(load), n, 2 * n))
        kicks[[START, START + _ROWS_PER_PERIOD]] = np.eye(2 * n).reshape(2, n, -1)
        if rigid:
            deflection, rate, passed = 0 * load, 0 * load, load
        else:
            respond = links.response(linear, part.step)
            deflection, rate, passed = (
                each[..., 0] for each in respond((load + kicks @ x[own])[..., None])
            )
        angle, speed, acceleration = np.moveaxis(part.jets @ coupling.T, 1, 0)
        way, carried = np.sign(speed), np.abs(passed @ np.linalg.inv(coupling))
        terms = np.stack(
            [acceleration, np.ones_like(way), angle, speed, way, way * carried], axis=1
        )
        tau = passed + np.einsum("rtd,td->rd", terms, x[2 * n : 8 * n].reshape(6, n)) @ coupling
        lag, rising = x[8 * n], np.gradient(tau, part.step, axis=0)
        tau = tau - lag * rising + lag**2 / 2 * np.gradient(rising, part.step, axis=0)
        if not slopes:
            return tau
        jets, gears = part.jets.copy(), np.zeros((len(tau), n, 2 * n))
        if not rigid:
            jets[:, 2] -= np.linalg.solve(linear.mass, (load - passed)[..., None])[..., 0]
            forces = [
                links.stiffness * (deflection @ coupling.T),
                links.damping * (rate @ coupling.T),
            ]
            gears = np.tile(coupling.T, 2) * np.hstack(forces)[:, None]
        bodies = _regressor(self.model, jets) @ self.basis
        if not rigid:  # A change of a gear's torque acts on the motor, and on the links against it.
            through = respond(np.concatenate([gears, kicks, bodies], axis=2))[2]
            passed, kicks, bodies = np.split(through, [2 * n, 4 * n], axis=2)
            gears = gears - passed
        drives = np.einsum("rtd,dj->rjtd", terms, coupling).reshape(len(tau), n, -1)
        jacobian = np.zeros((len(tau), n, len(x)))
        shared = np.concatenate([gears, drives, -rising[..., None], bodies], axis=2)
        jacobian[..., : shared.shape[2]], jacobian[..., own] = shared, kicks
        return tau, jacobian

    def weighted(self, values: Sequence[np.ndarray], weights: np.ndarray, slow: bool) -> np.ndarray:
        """`_weighted` of each stretch, joined."""
        return np.concatenate(
            [_weighted(*each, slow) for each in zip(self.parts, values, weights, strict=True)]
        )

    def residual(
        self, x: np.ndarray, weights: np.ndarray, rigid: bool = False, slow: bool = False
    ) -> np.ndarray:
        with np.errstate(all="ignore"):
            left = [self.predicted(x, part, False, rigid) - part.tau for part in self.parts]
            return self.weighted(left, weights, slow)

    def jacobian(
        self, x: np.ndarray, weights: np.ndarray, rigid: bool = False, slow: bool = False
    ) -> np.ndarray:
        return self.weighted(
            [self.predicted(x, each, True, rigid)[1] for each in self.parts], weights, slow
        )

    def weights(self, x: np.ndarray, rigid: bool = False, slow: bool = False) -> np.ndarray:
        """(stretches, n) one over the noise, with neighbouring rows counted as they are worth.

        Each stretch has its own, so that a violent one cannot spoil a clean sweep.
        """
        variances = []
        for part in self.parts:
            with np.errstate(all="ignore"):
                left = _weighted(part, self.predicted(x, part, False, rigid) - part.tau, 1.0, slow)
            counted = np.maximum(part.counts.mean(axis=0), 1e-12)
            variances.append(np.mean(left**2, axis=0) / counted * redundancy(left))
        return 1 / np.sqrt(np.array(variances) + 1e-12)


def _weighted(part: _Stretch, values: np.ndarray, weights: Any, slow: bool) -> np.ndarray:
    """The rows that count. Friction's errors are slow, and are mostly taken out."""
    values = values * (part.counts * weights).reshape(*part.counts.shape, *[1] * (values.ndim - 2))
    mean = uniform_filter1d(values, int(1 / (SLOW * part.step)) | 1, axis=0)
    return (mean if slow else values - 0.8 * mean)[:: _ROWS_PER_PERIOD // 4]


def _regressor(model: PhysicalModel, jets: np.ndarray) -> np.ndarray:
    def row(_: None, jet: np.ndarray) -> Any:
        return rigid_body.regressor(model.tree, model.gravity, *jet)

    return native.kept(("regressor", model.tree, model.gravity), lambda: native.map_rows(row))(
        None, jets
    )


def _base(model: PhysicalModel, parts: list[_Stretch]) -> np.ndarray:
    """Changes of the bodies that the torque shows, each of a size that a description may be off."""
    mass, reach = model.loaded_inertia[:, 0], model.tree.length(model.payload_link) / 4 + 0.05
    doubt = 0.3 * mass + 0.1 * mass.sum() * (np.arange(len(mass)) == model.payload_body)
    spread = np.outer(doubt, reach ** np.repeat([0, 1, 2], [1, 3, 6])).ravel()
    jets = np.concatenate([part.jets for part in parts])
    rows = _regressor(model, jets[:: 1 + len(jets) // 500]).reshape(-1, len(spread)) * spread
    _, singular, directions = np.linalg.svd(rows, full_matrices=False)
    return spread[:, None] * directions[singular > 1e-5 * singular[0]].T


def find_gears(model: PhysicalModel, logs: Sequence[Recording]) -> tuple[DrivenLinks, float] | None:
    """The links on their gears and the cutoff that they need, if the logs show a resonance."""
    logs, top = best_shaken(logs)
    if not logs or not np.any(model.loaded_inertia):
        return None
    # Both sides are filtered alike here. Above the shake there is only noise, which would shrink
    # the rotors.
    cutoff = min(top, min(log.rate for log in logs) / 4)
    parts = _stretches(logs, cutoff, model.coupling)
    if sum(part.step * part.counts.sum(axis=0).max() for part in parts) < 2 * SETTLING:
        return None
    fit, n = _Fit(model, parts, _base(model, parts)), len(model.joints)
    torque = np.concatenate([part.tau for part in parts]).std(axis=0) + 1e-9
    speed, acceleration = np.concatenate([part.jets for part in parts]).std(axis=0)[1:] + 1e-3
    sizes = [torque / acceleration, torque, 0.1 * torque, torque / speed, torque, np.full(n, 0.1)]
    spread = np.concatenate(
        [np.full(2 * n, 3.0), 3 * np.ravel(sizes), [_LAG], np.ones(fit.basis.shape[1])]
    )
    spread = np.append(spread, np.tile(100 * torque, 2 * len(parts)))
    lowest = np.where(np.arange(len(spread)) // n == 2, 0.0, -np.inf)

    def minimum(x: np.ndarray, centre: np.ndarray, iterations: int, **how: bool) -> np.ndarray:
        weights = fit.weights(x, **how)

        def normal(z: np.ndarray, left: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            flat = fit.jacobian(z * spread, weights, **how).reshape(left.size, -1) * spread
            return flat.T @ flat, left.ravel() @ flat

        residual = lambda z: fit.residual(z * spread, weights, **how)  # noqa: E731
        problem = LeastSquares(residual, normal, centre / spread, 1.0, lowest)
        search: dict[str, Any] = {"tolerance": 1.0, "tries": 10, "factors": (0.1, 20.0)}
        return spread * levenberg_marquardt(problem, x / spread, iterations, **search).x

    def diagonal(x: np.ndarray) -> np.ndarray:
        """(n,) the links' mean inertia about each drive."""
        to_links = np.linalg.inv(model.coupling)
        mass = fit.links(x).rigid(parts[0].jets[::50])[1].mass.mean(axis=0)
        mass = to_links.T @ mass @ to_links
        return np.maximum(mass.diagonal(), 1e-3 * mass.diagonal().max())

    def ringing_at(x: np.ndarray, hertz: float) -> np.ndarray:
        inertia, rate = diagonal(x), 2 * np.pi * hertz
        return np.concatenate([np.log(inertia * rate**2), np.log(0.3 * inertia * rate), x[2 * n :]])

    # Slow motion gives the rigid robot, and heavily damped gears lead to the resonances from afar.
    centre = np.zeros(len(spread))
    x = minimum(minimum(centre, centre, 1, rigid=True, slow=True), centre, 1, rigid=True, slow=True)
    rigid = fit.weights(minimum(x, centre, 1, rigid=True), rigid=True)
    turning = fit.weighted([each.jets[:, 2] for each in parts], rigid, False)

    def with_rotors(x: np.ndarray) -> tuple[float, np.ndarray]:
        """How much is left with the rotors that suit `x` best, and `x` with those."""
        left, x = fit.residual(x, rigid), x.copy()
        with np.errstate(all="ignore"):
            change = np.maximum(
                -np.sum(left * turning, 0) / np.sum(turning**2, 0), -x[2 * n : 3 * n]
            )
            x[2 * n : 3 * n] += np.nan_to_num(change)
            cost = np.log(
                np.sum((left + np.nan_to_num(change) * turning) ** 2, axis=0) + 1e-12
            ).sum()
        return float(np.nan_to_num(cost, nan=np.inf)), x

    described = np.where(np.arange(len(x)) > 8 * n, 0.0, x)
    starts = (ringing_at(each, f) for each in (x, described) for f in np.geomspace(SLOW, cutoff, 8))
    x = min(map(with_rotors, starts), key=lambda pair: pair[0])[1]
    centre[: 2 * n] = x[: 2 * n]
    for iterations in (15, 10, 6):
        before = x.copy()
        # A gear that the search has made rigid by its damper gets its spring back.
        x[n : 2 * n] = np.minimum(x[n : 2 * n], np.log(0.3 * np.sqrt(np.exp(x[:n]) * diagonal(x))))
        x = minimum(x, centre, iterations)
        if (fit.weights(x) < 1.05 * rigid).all():
            return None
    weights = fit.weights(x)
    errors = spread * _errors(fit.jacobian(x, weights) * spread, fit.residual(x, weights))
    errors = np.hypot(errors, x - before)  # What the last round still moved has not settled.
    errors[: 3 * n] = np.hypot(
        errors[: 3 * n], _METHOD * np.concatenate([np.ones(n), np.full(n, 5), x[2 * n : 3 * n]])
    )
    links = fit.links(x)
    frequency = np.sqrt(links.stiffness / diagonal(x)) / (2 * np.pi)
    known = (errors[:n] < _KNOWN) & (frequency < top)
    if not (known & (rigid**2 < _BETTER * weights**2)).any():
        return None
    columns = {
        "stiffness": links.stiffness,
        "stiffness_error": links.stiffness * errors[:n],
        "stiffness_known": known,
        "damping": links.damping,
        "damping_error": links.damping * errors[n : 2 * n],
        "rotor": links.rotor,
        "rotor_error": errors[2 * n : 3 * n],
        "frequency": frequency,
    }
    facts = {
        joint: {key: column[index].item() for key, column in columns.items()}
        | {"response": response}
        for index, (joint, response) in enumerate(
            zip(model.joints, _responses(fit, x, top), strict=True)
        )
    }
    return replace(links, facts=facts), 1.4 * cutoff


def _errors(jacobian: np.ndarray, residual: np.ndarray) -> np.ndarray:
    """In units of the prior's spread: the larger of those by the noise and by the jackknife."""
    blocks = [
        (flat.T @ flat, left.ravel() @ flat)
        for rows, left in zip(
            *(np.array_split(x, _BLOCKS) for x in (jacobian, residual)), strict=True
        )
        for flat in [rows.reshape(left.size, -1)]
    ]
    gram = sum(each for each, _ in blocks) + np.eye(jacobian.shape[2])
    moves = np.array([linalg.solve(gram - own, slope, assume_a="sym") for own, slope in blocks])
    return np.sqrt(np.maximum(np.linalg.inv(gram).diagonal(), jackknife(moves).diagonal()))


def _responses(fit: _Fit, x: np.ndarray, top: float) -> list[dict[str, list[float]]]:
    """For each joint, the size of its acceleration over its torque, as measured and as fitted."""
    part = fit.parts[0]
    torques = {"measured": part.tau, "fitted": fit.predicted(x, part, False)}
    window = min(int(1.5 / part.step), len(part.tau)), 1 / part.step
    hertz, motion = spectra_of(part.jets[:, 2], *window)
    power = np.mean(np.abs(motion) ** 2, axis=-1)
    shown = (hertz > SLOW / 2) & (hertz <= top)
    sizes = {
        name: (power / np.abs(np.mean(motion * spectra_of(tau, *window)[1].conj(), axis=-1)))[shown]
        for name, tau in torques.items()
    }
    return [
        {"frequency": hertz[shown].tolist()}
        | {name: each[:, j].tolist() for name, each in sizes.items()}
        for j in range(fit.size)
    ]
