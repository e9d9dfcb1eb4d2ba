"""Plots of free runs: the measured positions beside the simulated ones."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import uniform_filter1d

from torquefit.estimation.free_runs import COMMAND, FITTED, FreeRuns
from torquefit.report.page import Page
from torquefit.report.plots import COLOURS, MEASURED
from torquefit.report.residuals import MOST_LOGS, residual_figures, worst_joints

_SECONDS = 5.0
"""What one plot of positions can show legibly."""


def replay_figures(page: Page, replays: FreeRuns, files: Sequence[str] = ()) -> None:
    """Each log's error and motion, with those of the written `files`; then what the error follows.

    The error comes first, because a wrong model looks right on the scale of the motion.
    """
    errors = np.nan_to_num(replays.by_run(FITTED))
    shown, some = worst_joints(errors.mean(axis=0))
    joints = [replays.runs[0].joints[index] for index in shown]
    colours = dict(zip((FITTED, *files), COLOURS, strict=False))
    logs = np.argsort(-errors.mean(axis=1), kind="stable")[:MOST_LOGS]
    names = [f"{replays.names[log]} ({1e3 * errors[log].mean():.3g} mrad or mm)" for log in logs]
    page.section("Replay")
    page.text(f"Each log is simulated from its commands alone. The worst comes first.{some}")
    for part, log in zip(page.choice("Log", names), logs, strict=True):
        run, name = replays.runs[log], replays.names[log]
        time, measured = run.time - run.time[0], np.where(run.usable[:, None], run.q, np.nan)
        caption = f"Simulated less measured in {name}, in mrad or mm."
        for plot, j in zip(part.figure(caption, joints, "time [s]", 1), shown, strict=True):
            for model, colour in reversed(colours.items()):
                error = replays.positions[model][log][:, j] - measured[:, j]
                plot.line(time, 1e3 * error, model, colour, width=1)
        caption = "The positions, in rad or m, in the liveliest seconds. Double-click for all."
        first = _liveliest(time, measured)
        for plot, j in zip(part.figure(caption, joints, "time [s]"), shown, strict=True):
            plot.line(time, measured[:, j], "measured", MEASURED, width=4)
            if COMMAND in replays.positions:
                plot.line(
                    time, replays.positions[COMMAND][log][:, j], COMMAND, "#000000", dash="dot"
                )
            for model, colour in reversed(colours.items()):
                plot.line(time, replays.positions[model][log][:, j], model, colour)
            plot.axis("x", range=[first, min(first + _SECONDS, time[-1])])
    _against_the_motion(page, replays, shown, joints)


def _against_the_motion(
    page: Page, replays: FreeRuns, shown: np.ndarray, joints: Sequence[str]
) -> None:
    """The signals are the simulated ones, which share no noise with the error."""

    def stacked(arrays: Sequence[np.ndarray]) -> np.ndarray:
        pairs = zip(arrays, replays.runs, strict=True)
        return np.concatenate([each[run.usable][:, shown] for each, run in pairs])

    simulated = replays.positions[FITTED]
    speeds = [np.gradient(q, r.time, axis=0) for q, r in zip(simulated, replays.runs, strict=True)]
    q, against = stacked(simulated), {"speed [rad/s or m/s]": stacked(speeds)}
    if COMMAND in replays.positions:
        lag = stacked(replays.positions[COMMAND]) - q
        against["load, as the lag [mrad or mm]"] = 1e3 * lag
    error = 1e3 * (q - stacked([run.q for run in replays.runs]))
    what = "the simulated position less the measured one, in mrad or mm"
    residual_figures(page, what, joints, error, against | {"position [rad or m]": q})


def _liveliest(time: np.ndarray, q: np.ndarray) -> float:
    """When the seconds with the most travel begin."""
    count = int(np.searchsorted(time, _SECONDS))
    travel = np.nan_to_num(np.abs(np.diff(q, axis=0, prepend=q[:1]))).sum(axis=1)
    middle = int(uniform_filter1d(travel, count, mode="constant").argmax())
    return float(time[np.clip(middle - count // 2, 0, len(time) - count)])
