"""Tables with clocks of their own, such as topics or a separate torque file, on one clock."""

from collections.abc import Sequence

import numpy as np

from torquefit.errors import InputError
from torquefit.logs.clock import GAP_STEPS, origin_of, usual_step
from torquefit.logs.part import Part
from torquefit.numerics.arrays import Array, Float, RowValues

_ROUNDING = 2e-6  # s. Stamps from 1970 are rounded to the microsecond.


def _same(time: np.ndarray, other: np.ndarray) -> bool:
    return len(time) == len(other) and np.allclose(time, other, 0, _ROUNDING, equal_nan=True)


def resample(time: RowValues, values: RowValues, at: Float[Array, " m"]) -> Float[Array, " m"]:
    """One column at other times, linearly; NaN in its gaps and beyond its ends."""
    if _same(time, at):
        return values
    if len(time) < 2:
        return np.full(len(at), np.nan)
    step = usual_step(time)
    after = np.clip(np.searchsorted(time, at), 1, len(time) - 1)
    nearest = np.minimum(np.abs(time[after] - at), np.abs(at - time[after - 1]))
    inside = (at >= time[0]) & (at <= time[-1])
    bridged = inside & (time[after] - time[after - 1] <= GAP_STEPS * step)
    return np.where(bridged | (nearest <= step / 2), np.interp(at, time, values), np.nan)


def _held(time: RowValues, values: RowValues, at: Float[Array, " m"]) -> Float[Array, " m"]:
    """The last value at or before each time; NaN before the first."""
    last = np.searchsorted(time, at + _ROUNDING) - 1
    return np.where(last >= 0, values[last], np.nan)


def merge(
    source: str, base: Part, parts: Sequence[Part], joints: tuple[str, ...]
) -> dict[str, np.ndarray]:
    """(rows, len(joints)) by quantity at the times of `base`; NaN where no part has a joint."""
    merged: dict[str, np.ndarray] = {}
    for part in parts:
        in_step = part is base or _same(part.stamps, base.stamps)
        shift = origin_of(part.stamps) - origin_of(base.stamps)
        time = base.time if in_step else part.time + shift
        if time[0] > base.time[-1] or (time[-1] < base.time[0] and len(time) > 1):
            raise InputError(
                f"{source}: its parts do not overlap in time: one runs from {base.stamps[0]:.3f} "
                f"to {base.stamps[-1]:.3f} s, another from {part.stamps[0]:.3f} to "
                f"{part.stamps[-1]:.3f} s. Log them with one clock."
            )
        for quantity, (names, values) in part.channels.items():
            if in_step and names == joints:
                merged[quantity] = values
                continue
            if quantity not in merged:
                merged[quantity] = np.full((len(base.time), len(joints)), np.nan, order="F")
            stepwise = quantity in ("gain", "enabled", "ref_qd", "ref_tau")
            align = _held if part.held or stepwise else resample
            for name, column in zip(names, values.T, strict=True):
                aligned = column if in_step else align(time, column, base.time)
                merged[quantity][:, joints.index(name)] = aligned
    return merged
