"""The page that shows how friction has drifted."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import cast

import numpy as np

from torquefit.estimation.verdict import Grade
from torquefit.files import PathLike
from torquefit.monitoring.tracking import STILL, WORSE
from torquefit.report.loading import loading_lines
from torquefit.report.page import Page
from torquefit.report.plots import COLOURS, MEASURED
from torquefit.tables import Table

_NOTICEABLE = 0.05  # %: less would be shown as no change.


def verdict(summary: Table, last: Mapping[str, str]) -> tuple[str, str, Grade]:
    """The largest drift, and the joints that the `last` batch could not refit."""
    changes = {str(row[0]): cast(float, row[-1]) for row in summary.rows}
    known = [joint for joint, change in changes.items() if abs(change) >= _NOTICEABLE]
    headline = "Friction is as it was at the start."
    if known:
        most = max(known, key=lambda joint: abs(changes[joint]))
        way = "up" if changes[most] > 0 else "down"
        headline = f"Friction has changed most at {most}: {way} by {abs(changes[most]):.1f}%."
    still, worse = (
        ", ".join(joint for joint in changes if last[f"status_{joint}"] == status)
        for status in (STILL, WORSE)
    )
    said = ["model.tqf has the latest friction."]
    if still:
        said.append(f"In the last batch {still} moved too little for a refit.")
    if worse:
        said.append(f"The last batch fits poorly at {worse}: look for a contact or a new payload.")
    return headline, " ".join(said), "poor" if worse else "fair" if still else "good"


def write_drift_page(
    path: PathLike, joints: Sequence[str], rows: Sequence[Mapping[str, str]], summary: Table
) -> None:
    """`rows` are those of the history file, and `summary` is the present state."""

    def column(name: str) -> np.ndarray:
        return np.array([row[name] or "nan" for row in rows], float)

    page = Page("Friction on the running robot", f"Batch {rows[-1]['batch']}, {rows[-1]['clock']}")
    page.verdict(*verdict(summary, rows[-1]))
    page.table(summary)
    minutes = column("elapsed") / 60
    caption = "Friction at the speed in the table, in Nm or N. Marked batches changed nothing."
    for joint, plot in zip(joints, page.figure(caption, joints, "time [min]"), strict=True):
        friction = column(f"friction_{joint}")
        plot.line(minutes, friction, "estimate")
        if len(rows) < 50:
            plot.dots(minutes, friction, "estimate", size=4)
        for status, symbol, colour in ((STILL, "circle", MEASURED), (WORSE, "x", COLOURS[4])):
            marked = [row[f"status_{joint}"] == status for row in rows]
            plot.dots(minutes[marked], friction[marked], status, colour, size=6, symbol=symbol)
    caption = "RMSE on the held-out rows of each batch, before and after the refit."
    for joint, plot in zip(joints, page.figure(caption, joints, "time [min]"), strict=True):
        plot.line(minutes, column(f"before_{joint}"), "before", MEASURED)
        plot.line(minutes, column(f"after_{joint}"), "after")
        plot.axis("y", rangemode="tozero")
    page.files(loading_lines(Path(path).parent, "torque", metrics=False))
    page.write(path)
