"""One gearbox's curve (4.14) from the difference between its two encoders."""

from dataclasses import dataclass, fields
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from torquefit.codegen import native
from torquefit.mechanics.stiffness import Elasticity
from torquefit.robot.setup.drive import ElasticSetup

COMPLIANCE, PLAY = 0, 1
_BLOCKS = 10
_KNEES = np.geomspace(0.004, 0.4, 17)  # The widths 2/s that are tried, over the largest load.
_SHARES = np.linspace(0, 1, 5)
_MAX_ERROR = 0.25  # A stiffness with a larger relative standard error is not determined.
_REVERSED = 0.05  # The share of rows that must lie on each side of the backlash.
_NEAR_ZERO = 0.1  # As a share of the largest load.
_SMALL_PLAY, _ROUNDING = 1e-4, 1e-9  # In rad.


class Deflections(NamedTuple):
    """One drive's rows: motor minus link angle, link load, friction, position and speed."""

    deflection: np.ndarray
    load: np.ndarray
    friction: np.ndarray
    q: np.ndarray
    qd: np.ndarray


@dataclass(frozen=True)
class GearboxFit:
    """The estimates with their standard errors, SI. `drive` is the curve to use; None is rigid."""

    stiffness: float
    stiffness_error: float
    stiffness_known: bool
    play: float
    play_error: float
    play_known: bool
    link_friction: float
    offset: float
    skew: float
    residual: float
    drive: ElasticSetup | None

    def facts(self) -> dict[str, Any]:
        """The numbers, by name."""
        return {f.name: getattr(self, f.name) for f in fields(self) if f.name != "drive"}


def fit_gearbox(rows: Deflections, stated: ElasticSetup | None) -> GearboxFit:
    """Least squares on deflection = τ/c + φ tanh(s τ / 2) + offset + skew · q̇ + a cubic in q.

    τ = load + share · friction. Both s and the share come from a grid. Encoders that are read at
    different times, or are eccentric, differ by more than a gearbox deflects; the last two terms
    take that up. Errors are the jackknife's over stretches, as neighbouring rows are alike.
    """
    centred = (rows.q - rows.q.mean()) / (rows.q.std() + 1e-12)
    nuisance = np.stack([rows.qd, *(centred**power for power in range(4))], axis=1)
    reverses, largest = _reverses(rows.load), np.abs(rows.load).max()
    unloads = np.abs(rows.load).min() < _NEAR_ZERO * largest
    found = _estimate(rows, nuisance, stated, (COMPLIANCE, PLAY) if unloads else (COMPLIANCE,))
    (compliance, play), (compliance_error, play_error) = found.values, found.errors
    stiff = bool(compliance * largest > _ROUNDING and compliance_error < _MAX_ERROR * compliance)
    stated_play = stated.backlash + stated.lost_motion if stated else 0.0
    scale = max(play, stated_play, _SMALL_PLAY)
    loose = reverses and bool(play_error < _MAX_ERROR * scale) and (stiff or stated is not None)

    drive = stated
    if stiff or loose:
        # An open stiffness keeps its stated value, and the play is then fitted around that.
        used = found if stiff else _estimate(rows, nuisance, stated, (PLAY,))
        changes = {"link_friction": used.share}
        if stiff:
            changes["stiffness"] = 1 / compliance
        if loose:
            ratio = stated.backlash / stated_play if stated and stated_play else 0.5
            changes["backlash"], changes["lost_motion"] = used.values[PLAY] * np.array(
                [ratio, 1 - ratio]
            )
            changes["inverse_sharpness"] = 2 / used.knee
        drive = (stated or ElasticSetup(stiffness=1.0)).model_copy(update=changes)
    rest = rows.deflection
    if drive:
        rest = rest - sum(_terms(drive, rows.load + drive.link_friction * rows.friction))
    values = np.linalg.lstsq(nuisance, rest)[0]
    offset = float(np.mean(rest - values[0] * rows.qd))
    return GearboxFit(
        stiffness=1 / compliance if compliance else np.inf,
        stiffness_error=compliance_error / compliance**2 if compliance else np.inf,
        stiffness_known=stiff,
        play=play if reverses else np.nan,
        play_error=play_error if reverses else np.nan,
        play_known=loose,
        link_friction=drive.link_friction if drive else np.nan,
        offset=offset,
        skew=values[0],
        residual=float(np.std(rest - nuisance @ values)),
        drive=drive and drive.model_copy(update={"encoder_offset": offset}),
    )


class _Estimate(NamedTuple):
    """The compliance 1/c and the play φ with their errors, the friction's share, and 2/s."""

    values: np.ndarray
    errors: np.ndarray
    share: float
    knee: float


def _estimate(
    rows: Deflections, nuisance: np.ndarray, stated: ElasticSetup | None, free: tuple[int, ...]
) -> _Estimate:
    """Fit the terms in `free`; the others have their stated values."""
    largest = np.abs(rows.load).max() + 1e-12
    knees = largest * (_KNEES if PLAY in free else _KNEES[:1])
    candidates, designs = [], []
    for share in _SHARES:
        torque = rows.load + share * rows.friction
        held = _terms(stated, torque) if stated else ()
        deflection = rows.deflection - sum(
            term for index, term in enumerate(held) if index not in free
        )
        for knee in knees:
            table = np.column_stack(
                [torque / largest, np.tanh(torque / knee), nuisance, deflection]
            )
            designs.append([block.T @ block for block in np.array_split(table, _BLOCKS)])
            candidates.append((float(share), float(knee)))
    blocks, units = np.array(designs), np.array([1 / largest, 1.0])
    whole = blocks.sum(axis=1)
    best, values = _best(whole, free)
    left_out = np.array([_best(whole - blocks[:, k], free)[1] for k in range(_BLOCKS)])
    errors = np.sqrt(_BLOCKS - 1) * left_out.std(axis=0)
    return _Estimate(values * units, errors * units, *candidates[best])


def _reverses(load: np.ndarray) -> bool:
    clear = _NEAR_ZERO * np.abs(load).max()
    return bool(min(np.mean(load > clear), np.mean(load < -clear)) > _REVERSED)


def _best(normals: np.ndarray, free: tuple[int, ...]) -> tuple[int, np.ndarray]:
    """The best candidate with its compliance and play, neither negative, from [A y]ᵀ [A y]."""
    best, width = (np.inf, 0, np.zeros(2)), normals.shape[1] - 1
    for used in (list(kept) for size in range(3) for kept in combinations(free, size)):
        columns = np.array([*used, *range(2, width)])
        right = normals[:, columns, -1]
        inverse = np.linalg.pinv(normals[:, columns[:, None], columns], 1e-13, hermitian=True)
        values = np.einsum("cij,cj->ci", inverse, right)
        squares = normals[:, -1, -1] - np.sum(values * right, axis=1)
        squares[(values[:, : len(used)] < 0).any(axis=1)] = np.inf
        if squares.min() < best[0]:
            pair = np.zeros(2)
            pair[used] = values[squares.argmin(), : len(used)]
            best = (squares.min(), int(squares.argmin()), pair)
    return best[1:]


def _terms(drive: ElasticSetup, torque: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The deflection of the stiffness, and that of the play."""
    linear = torque / (drive.stiffness or np.inf)
    return linear, _DEFLECTION(Elasticity.of([drive]), torque[:, None])[:, 0] - linear


_DEFLECTION = native.map_rows(lambda gears, torque: gears.deflection(torque))
