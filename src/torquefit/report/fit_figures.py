"""The figures of a fit's report, all on held-out rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from torquefit.codegen import native
from torquefit.identify.comparison import Entry
from torquefit.identify.scoring import HeldOut
from torquefit.models.physical import PhysicalModel
from torquefit.report.page import COLOURS, MEASURED, Page

_MOST_POINTS = 4000
_MOST_ROWS = 40_000
_MOST_JOINTS = 24


class Figures:
    """Draws one model's figures on a page."""

    def __init__(self, page: Page, held: HeldOut, entry: Entry, units: Sequence[str]) -> None:
        assert entry.score is not None
        self._page, self._held, self._predicted = page, held, entry.score.predicted
        joints = entry.fitted.model.joints[:_MOST_JOINTS]
        self._titles = [f"{joint}, {unit}" for joint, unit in zip(joints, units, strict=False)]
        self._rows = slice(None, None, 1 + len(held.measured) // _MOST_POINTS)

    def over_time(self) -> None:
        """Measured and predicted torque, one log after the other."""
        held = self._held
        time = np.cumsum(held.stack(lambda run: run.dt))
        rows = slice(None, None, 1 + len(time) // _MOST_ROWS)
        caption = "Torque on the held-out data. The prediction reads the motion alone."
        with self._page.panels(caption, self._titles, 1, "time, s") as axes:
            for joint, panel in enumerate(axes):
                panel.plot(
                    time[rows], held.measured[rows, joint], color=MEASURED, lw=1.6, label="measured"
                )
                panel.plot(time[rows], self._predicted[rows, joint], lw=0.8, label="predicted")
                panel.margins(x=0)

    def residuals(self) -> None:
        """What is left, against speed and against load. A trend shows a missing term."""
        residual = (self._held.measured - self._predicted)[self._rows]
        for name, label, values in (
            ("speed", "speed, rad/s or m/s", self._held.speed),
            ("load", "predicted torque", self._predicted),
        ):
            caption = f"Measured minus predicted torque against {name}, with its running median."
            with self._page.panels(caption, self._titles, xlabel=label) as axes:
                for panel, x, y in zip(axes, values[self._rows].T, residual.T, strict=False):
                    _cloud(panel, x, y)
                    groups = np.array_split(np.argsort(x), min(20, len(x)))
                    panel.plot(*np.transpose([(np.median(x[g]), np.median(y[g])) for g in groups]))

    def friction(self, model: PhysicalModel) -> None:
        """The steady friction curve over what the other terms leave of the measured torque."""
        held, rows = self._held, self._rows
        motion = [held.stack(lambda run, i=i: run.motion[i])[rows] for i in range(3)]  # type: ignore[misc]
        load = native.map_rows(lambda _, row: model.link_torque(*row))(None, motion)
        left = model.drive_load(held.measured[rows] - load - motion[2] @ model.rotor_matrix())
        speed, load = motion[1] @ model.coupling.T, np.abs(model.drive_load(load))
        grid = np.linspace(speed.min(axis=0), speed.max(axis=0), 400)
        curve = native.map_rows(
            lambda weight, v: model.friction.torque(v, weight, model.friction.steady_state(v))
        )
        caption = (
            "Friction at constant speed. The dots are the measured torque less the rigid-body and "
            "spring torques; friction's memory spreads them near zero speed."
        )
        with self._page.panels(caption, self._titles, xlabel="speed, rad/s or m/s") as axes:
            for panel, x, y in zip(axes, speed.T, left.T, strict=False):
                _cloud(panel, x, y)
            for colour, label, share in (
                (COLOURS[1], "heavy load", 95),
                (COLOURS[0], "light load", 5),
            ):
                torque = curve(np.percentile(load, share, axis=0), grid)
                for panel, x, y in zip(axes, grid.T, torque.T, strict=False):
                    panel.plot(x, y, color=colour, label=label)


def _cloud(panel: Any, x: np.ndarray, y: np.ndarray) -> None:
    panel.plot(x, y, ".", color=MEASURED, ms=2, mew=0, alpha=0.6)
