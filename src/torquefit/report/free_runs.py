"""Plots of free runs: the measured positions beside the simulated ones."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import uniform_filter1d

from torquefit.estimation.free_runs import FITTED, FreeRuns
from torquefit.report.page import COLOURS, MEASURED, Page
from torquefit.tables import thinned

_SECONDS, _POINTS, _JOINTS = 5.0, 1500, 12
"""What one panel can show legibly, and how many panels a reader will look at."""


def replay_figures(page: Page, replays: FreeRuns) -> None:
    """The liveliest seconds of the worst run, and the error over all runs, before and after."""
    errors = np.nan_to_num(replays.by_run(FITTED))
    shown = np.sort(np.argsort(-errors.mean(axis=0))[:_JOINTS])
    joints = [replays.runs[0].joints[index] for index in shown]
    which = " The joints with the largest errors are shown." if errors.shape[1] > _JOINTS else ""
    worst = int(errors.mean(axis=1).argmax())
    run = replays.runs[worst]
    rows, time = _liveliest(run.time, run.q, run.usable), run.time - run.time[0]
    caption = (
        f"The liveliest seconds of {replays.names[worst]}, the log with the largest error, in rad "
        f"or m. The simulation reads the commands alone.{which}"
    )
    with page.panels(caption, joints, xlabel="time [s]") as axes:
        for panel, joint in zip(axes, shown, strict=True):
            panel.plot(time[rows], run.q[rows, joint], color=MEASURED, lw=3, label="measured")
            for name, colour, style in (
                (replays.before, COLOURS[1], "--"),
                (FITTED, COLOURS[0], "-"),
            ):
                q = replays.positions[name][worst][rows, joint]
                panel.plot(time[rows], q, style, color=colour, label=name)

    caption = f"Simulated less measured, in mrad or mm, over {_listed(replays.names)}.{which}"
    with page.panels(caption, joints, xlabel="time [s]") as axes:
        for name, colour in ((replays.before, COLOURS[1]), (FITTED, COLOURS[0])):
            pairs = list(zip(replays.positions[name], replays.runs, strict=True))
            error = 1e3 * np.concatenate([(q - run.q)[run.usable] for q, run in pairs])
            time = np.cumsum(
                np.concatenate([np.full(r.usable.sum(), 1 / r.rate) for _, r in pairs])
            )
            kept = thinned(len(error), _POINTS)
            for panel, joint in zip(axes, shown, strict=True):
                panel.plot(time[kept], error[kept, joint], color=colour, lw=0.7, label=name)


def _liveliest(time: np.ndarray, q: np.ndarray, usable: np.ndarray) -> np.ndarray:
    count = int(np.searchsorted(time, time[0] + _SECONDS))
    travel = np.nan_to_num(np.abs(np.diff(q, axis=0, prepend=q[:1]))).sum(axis=1) * usable
    middle = int(uniform_filter1d(travel, count, mode="constant").argmax())
    rows = np.arange(len(time))[max(middle - count // 2, 0) :][:count]
    rows = rows[usable[rows]]
    return rows[thinned(len(rows), _POINTS)]


def _listed(names: Sequence[str]) -> str:
    names = list(dict.fromkeys(names))
    return ", ".join(names) if len(names) <= 6 else f"all {len(names)} logs in turn"
