"""The figures of a fit's report, all on held-out rows. Each can be drawn by a worker."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from torquefit.codegen import native
from torquefit.identify.comparison import Comparison, Entry
from torquefit.models.physical import PhysicalModel
from torquefit.numerics.precision import float64
from torquefit.numerics.workers import Workers
from torquefit.report.fit_tables import torque_units
from torquefit.report.page import COLOURS, MEASURED, Page

_MOST_POINTS = 4000
_MOST_ROWS = 40_000
_MOST_JOINTS = 12
"""Of a larger robot, the joints with the largest errors are drawn."""

Figures = Callable[[], Sequence[Page]]
"""Waits for the figures, as parts of a page."""


def start_figures(comparison: Comparison, entry: Entry, workers: Workers) -> Figures:
    """Offer the figures of `entry` to `workers`."""
    if (held := comparison.held) is None or entry.score is None:
        return list
    joints, units = entry.fitted.model.joints, torque_units(comparison)
    shown = np.sort(np.argsort(-np.nan_to_num(entry.score.nrmse), kind="stable")[:_MOST_JOINTS])
    speeds = dict.fromkeys("m/s" if units[j] == "N" else "rad/s" for j in shown)
    speed = f"speed, {' or '.join(speeds)}"
    panels = _Panels([f"{joints[j]}, {units[j]}" for j in shown], shown, len(joints), speed)
    measured, predicted = held.measured, entry.score.predicted
    fine, few = (slice(None, None, 1 + len(measured) // x) for x in (_MOST_ROWS, _MOST_POINTS))
    time, residual = np.cumsum(held.stack(lambda run: run.dt)), (measured - predicted)[few]
    jobs = [
        workers.offer(panels.over_time, time[fine], measured[fine], predicted[fine]),
        workers.offer(panels.residual, "speed", speed, held.speed[few], residual),
        workers.offer(panels.residual, "load", "predicted torque", predicted[few], residual),
    ]
    if (model := entry.fitted.model.physical) is not None:
        motion = [held.stack(lambda run, i=i: run.motion[i])[few].copy() for i in range(3)]  # type: ignore[misc]
        jobs.append(workers.offer(panels.friction, model, motion, measured[few]))
    # Workers begin with the first, so this process begins with the last.
    return lambda: [job() for job in jobs[::-1]][::-1]


@dataclass(frozen=True)
class _Panels:
    """One panel for each of the joints `shown`, of `joints` in all."""

    titles: Sequence[str]
    shown: np.ndarray
    joints: int
    speed_label: str

    def over_time(self, time: np.ndarray, measured: np.ndarray, predicted: np.ndarray) -> Page:
        """Measured and predicted torque, one log after the other."""
        page = Page("")
        page.section("Measured and predicted")
        caption = "Torque on the held-out data. The prediction reads the motion alone."
        if len(self.shown) < self.joints:
            caption += f" The plots show the {len(self.shown)} joints with the largest errors."
        with page.panels(caption, self.titles, 1, "time, s") as axes:
            for joint, panel in zip(self.shown, axes, strict=True):
                panel.plot(time, measured[:, joint], color=MEASURED, lw=1.6, label="measured")
                panel.plot(time, predicted[:, joint], lw=0.8, label="predicted")
                panel.margins(x=0)
        return page

    def residual(self, name: str, label: str, values: np.ndarray, residual: np.ndarray) -> Page:
        """What is left, against speed or against load. A trend shows a missing term."""
        page = Page("")
        if name == "speed":
            page.section("Residual")
        caption = f"Measured minus predicted torque against {name}, with its running median."
        with page.panels(caption, self.titles, xlabel=label) as axes:
            for joint, panel in zip(self.shown, axes, strict=True):
                x, y = values[:, joint], residual[:, joint]
                _cloud(panel, x, y)
                groups = np.array_split(np.argsort(x), min(20, len(x)))
                panel.plot(*np.transpose([(np.median(x[g]), np.median(y[g])) for g in groups]))
        return page

    @float64
    def friction(self, model: PhysicalModel, motion: list[np.ndarray], measured: Any) -> Page:
        """The steady friction curve over what the other terms leave of the measured torque."""
        load = native.map_rows(lambda _, row: model.link_torque(*row))(None, motion)
        left = model.drive_load(measured - load - motion[2] @ model.rotor_matrix())
        speed, load = motion[1] @ model.coupling.T, np.abs(model.drive_load(load))
        grid = np.linspace(speed.min(axis=0), speed.max(axis=0), 400)
        curve = native.map_rows(
            lambda weight, v: model.friction.torque(v, weight, model.friction.steady_state(v))
        )
        heavy, light = (curve(np.percentile(load, share, axis=0), grid) for share in (95, 5))
        curves = [(COLOURS[1], "heavy load", heavy), (COLOURS[0], "light load", light)]
        if np.allclose(light, heavy):
            curves = [(COLOURS[0], "fitted", light)]
        page = Page("")
        page.section("Friction")
        caption = (
            "Friction at constant speed. The dots are the measured torque less the rigid-body and "
            "spring torques; friction's memory spreads them near zero speed."
        )
        with page.panels(caption, self.titles, xlabel=self.speed_label) as axes:
            for joint, panel in zip(self.shown, axes, strict=True):
                _cloud(panel, speed[:, joint], left[:, joint])
                for colour, label, torque in curves:
                    panel.plot(grid[:, joint], torque[:, joint], color=colour, label=label)
        return page


def _cloud(panel: Any, x: np.ndarray, y: np.ndarray) -> None:
    panel.plot(x, y, ".", color=MEASURED, ms=2, mew=0, alpha=0.6)
