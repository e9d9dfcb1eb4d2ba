"""The 90% interval of a free run: what the fit left, and what the uncertain values would change."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.special import ndtri

from torquefit.estimation.linear import square_root
from torquefit.estimation.posterior import Posterior
from torquefit.logs.recording import Recording
from torquefit.models.servo import KEYS, ServoModel
from torquefit.numerics.arrays import JointRows, JointVector
from torquefit.servo.replay import Replay
from torquefit.servo.steps import Steps, held, usable_only

_COVERED = 0.9
_DRAWS, _SMALLEST_SHARE = 24, 0.05
_SECONDS = 0.5
"""An error lasts about so long beyond the effort that made it."""


def residual_facts(runs: Sequence[Recording], replayed: Sequence[JointRows]) -> dict[str, Any]:
    """For the model file: each joint's usual `lag`, and the `width` with 90% of its errors."""
    pairs = list(zip(runs, replayed, strict=True))
    efforts = np.concatenate([_effort(*pair) for pair in pairs])
    usual = np.sqrt(np.mean(efforts**2, axis=0)) + 1e-9
    errors = np.concatenate([usable_only(run, np.abs(q - run.q)) for run, q in pairs])
    scaled = np.ma.masked_invalid(errors / np.hypot(1, efforts / usual)).T
    return {"lag": usual, "width": [np.quantile([*x.compressed()] or 0, _COVERED) for x in scaled]}


def half_widths(
    replay: Replay,
    runs: Sequence[Recording],
    replayed: Sequence[JointRows],
    facts: Mapping[str, Sequence[float]],
    posterior: Posterior | None,
) -> JointRows:
    """Of the interval about the `replayed` runs. It grows with the servo's effort, as errors do."""
    efforts = np.concatenate([_effort(*pair) for pair in zip(runs, replayed, strict=True)])
    left = np.array(facts["width"]) * np.hypot(1, efforts / np.array(facts["lag"]))
    if posterior is None:
        return left
    spread = np.sqrt(_variance(replay, replay.model, runs, np.concatenate(replayed), posterior))
    return np.hypot(left, ndtri((1 + _COVERED) / 2) * spread)


def _effort(run: Recording, replayed: JointRows) -> JointRows:
    lag = np.abs(held(run.channels["ref"]) - replayed)
    return uniform_filter1d(lag, 1 + int(_SECONDS * run.rate) if len(run) > 1 else 1, axis=0)


def _variance(
    replay: Replay, model: ServoModel, runs: Sequence[Recording], mean: JointRows, found: Posterior
) -> JointRows:
    """To first order, from draws that are shrunk to stay within the bounds.

    A value cut off at its bound would lose its correlations, such as that of all torques with kp.
    """
    names = [f"{joint}.{key}" for key in KEYS for joint in model.joints]
    found = found.only({*names})
    places, steps = [names.index(name) for name in found.names], Steps.of(runs, model, model.step)
    changes = np.random.default_rng(0).normal(size=(_DRAWS, len(places)))
    changes = changes @ square_root(found.covariance).T
    values = model.values.ravel()[places]
    lower = np.where(np.isfinite(found.lower) | (values < 0), found.lower, 0.0)
    room = np.where(changes < 0, values - lower, found.upper - values)
    reach: JointVector = np.min(
        room / (np.abs(changes) + 1e-300), axis=1, where=room > 0, initial=2
    )
    total = np.zeros_like(mean)
    for part in np.split(np.arange(_DRAWS), 3):
        shares = np.maximum(reach[part] / 2, _SMALLEST_SHARE)
        draws = np.tile(model.values.ravel(), (len(part), 1))
        draws[:, places] = (values + shares[:, None] * changes[part]).clip(lower, found.upper)
        moved = replay.signals(draws.reshape(len(part), *model.values.shape), steps)[0]
        for share, q in zip(shares, moved, strict=True):
            total += np.square((np.concatenate(steps.at_rows(q)) - mean) / share)
    return total / _DRAWS
