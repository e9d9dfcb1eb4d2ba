"""Trying the recurrent network's layer size, gains and delay against each other."""

import math
from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np

from torquefit.errors import InputError
from torquefit.motion.chain import LEVER, Chain, Target
from torquefit.motion.recurrent import Network, Recurrent
from torquefit.progress import Progress, silent
from torquefit.robot.setup.section import validate
from torquefit.tables import Table

GRID = {
    "neurons": (2, 8, 32),
    "teaching_gain": (0.0, 0.01, 0.1, 1.0),
    "error_gain": (0.5, 1.5, 2.5),
    "delay": (1, 2, 4),
}
MAX_NETWORKS, SAMPLE = 1000, 100


def networks(settings: Mapping[str, Any], sweep: bool) -> list[Network]:
    """Every combination of `settings`, whose values may be lists; `sweep` lays them over `GRID`."""
    merged = {**GRID, **settings} if sweep else settings
    choices = {key: np.atleast_1d(values).tolist() for key, values in merged.items()}
    count = math.prod(len(values) for values in choices.values())
    if not 0 < count <= MAX_NETWORKS:
        raise InputError(f"--network: makes {count} combinations. Give 1 to {MAX_NETWORKS}.")
    return [
        validate(Network, dict(zip(choices, values, strict=True)), "--network")
        for values in product(*choices.values())
    ]


def sweep_networks(
    chain: Chain,
    candidates: list[Network],
    targets: Target,
    start: np.ndarray,
    tolerance: float,
    progress: Progress = silent,
) -> tuple[Network, Table]:
    """The candidate with the least mean error from one start, and a table of all, best first."""
    count = len(targets.position)
    sample = targets.rows(np.linspace(0, count - 1, min(count, SAMPLE)).astype(int))
    starts = np.tile(start, (len(sample.position), 1))
    runner, scored = Recurrent(chain, tolerance, restarts=0), []
    for index, network in enumerate(candidates):
        progress("Sweeping the network", index / len(candidates))
        answers = runner.solve(network, sample, starts)
        error = np.linalg.norm(answers.misses * [1, LEVER * chain.reach], axis=1)
        solved = 100 * np.mean(answers.misses.max(axis=1) <= tolerance)
        figures = [1e3 * error.mean(), 1e3 * error.max(), solved, answers.iterations.mean()]
        # Below the tolerance all errors are alike, and speed decides.
        scored.append(((np.maximum(error, tolerance).mean(), figures[-1]), network, figures))
    scored.sort(key=lambda entry: entry[0])
    header = [key.replace("_", " ") for key in Network.model_fields]
    header += ["mean [mm]", "max [mm]", "met [%]", "spent"]
    rows = [[*network.model_dump().values(), *figures] for _, network, figures in scored]
    note = (
        f"Errors and mean iterations spent on {len(starts)} of the targets, without restarts. "
        "The first row is used."
    )
    return scored[0][1], Table("Networks, best first", header, rows, note)
