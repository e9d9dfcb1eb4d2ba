"""The Jacobian of a simulation by finite differences, with as few simulations as may be."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from torquefit.numerics.arrays import Array, Bool, Float, Int


def colours(reach: Bool[Array, "v places"]) -> Int[Array, " v"]:
    """A trial for each change, shared only with changes that reach none of the same places."""
    taken: list[int] = []
    found = np.zeros(len(reach), int)
    for index, row in enumerate(np.packbits(reach, axis=1)):
        places = int.from_bytes(row.tobytes())
        found[index] = next((k for k, used in enumerate(taken) if not used & places), len(taken))
        taken += [0] * int(found[index] == len(taken))
        taken[found[index]] |= places
    return found


def jacobians(
    changes: Callable[[Float[Array, "trials v"]], Iterable[Float[Array, "rows k"]]],
    step: Float[Array, " v"],
    reach: Bool[Array, "v k"],
    parts: tuple[Bool[Array, "v parts"], Int[Array, " rows"]] | None = None,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each of k outputs, the coordinates that `reach` it and its J, as `Normal.of` takes them.

    Coordinates that reach different outputs share a simulation (Curtis, Powell and Reid).

    Args:
        changes: From steps in the coordinates to what each of them adds to the outputs.
        parts: Which parts of the rows each coordinate reaches, and the part of each row.
    """
    places = reach if parts is None else reach[:, None] & parts[0][..., None]
    trial = colours(places.reshape(len(step), -1))
    steps = step * (trial == np.arange(trial.max() + 1)[:, None])
    moved = [np.array(change.T, np.float32, order="C") for change in changes(steps)]
    for output, own in enumerate(map(np.flatnonzero, reach.T)):
        columns = np.array([moved[k][output] for k in trial[own]], float)
        columns = columns.reshape(len(own), moved[0].shape[1]) / step[own, None]
        yield own, (columns if parts is None else columns * parts[0][own][:, parts[1]]).T
