"""Tables with clocks of their own, such as topics or a separate torque file, on one clock."""

from collections.abc import Sequence

import numpy as np

from torquefit.errors import InputError
from torquefit.logs.clock import GAP_STEPS, usual_step
from torquefit.logs.part import Part


def resample(time: np.ndarray, values: np.ndarray, at: np.ndarray) -> np.ndarray:
    """One column at other times, linearly; NaN in its gaps and beyond its ends."""
    if len(time) == len(at) and np.allclose(time, at, rtol=0, atol=2e-6):
        return values
    if len(time) < 2:
        return np.full(len(at), np.nan)
    step = usual_step(time)
    after = np.clip(np.searchsorted(time, at), 1, len(time) - 1)
    nearest = np.minimum(np.abs(time[after] - at), np.abs(at - time[after - 1]))
    inside = (at >= time[0]) & (at <= time[-1])
    bridged = inside & (time[after] - time[after - 1] <= GAP_STEPS * step)
    return np.where(bridged | (nearest <= step / 2), np.interp(at, time, values), np.nan)


def merge(
    source: str, base: Part, parts: Sequence[Part], joints: tuple[str, ...]
) -> dict[str, np.ndarray]:
    """(rows, len(joints)) by quantity at the times of `base`; NaN where no part has a joint."""
    merged: dict[str, np.ndarray] = {}
    for part in parts:
        twin = len(part.stamps) == len(base.stamps) and (
            part is base or np.allclose(part.stamps, base.stamps, rtol=0, atol=2e-6, equal_nan=True)
        )
        time = base.time if twin else part.time + (part.origin - base.origin)
        if time[0] > base.time[-1] or time[-1] < base.time[0]:
            raise InputError(
                f"{source}: its parts do not overlap in time: one runs from {base.stamps[0]:.3f} "
                f"to {base.stamps[-1]:.3f} s, another from {part.stamps[0]:.3f} to "
                f"{part.stamps[-1]:.3f} s. Log them with one clock."
            )
        for quantity, (names, values) in part.channels.items():
            if twin and names == joints:
                merged[quantity] = values
                continue
            if quantity not in merged:
                merged[quantity] = np.full((len(base.time), len(joints)), np.nan, order="F")
            for name, column in zip(names, values.T, strict=True):
                aligned = column if twin else resample(time, column, base.time)
                merged[quantity][:, joints.index(name)] = aligned
    return merged
