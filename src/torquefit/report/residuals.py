"""Plots of what a model leaves, against the signals that it may follow."""

from collections.abc import Mapping, Sequence

import numpy as np

from torquefit.report.page import Page
from torquefit.report.plots import COLOURS, MEASURED, Plot
from torquefit.tables import thinned

MOST_LOGS, _MOST_JOINTS = 12, 12
"""Of more, those with the largest errors are drawn."""
_DOTS, _ROWS, _GROUPS = 600, 40_000, 20


def worst_joints(errors: np.ndarray) -> tuple[np.ndarray, str]:
    """The joints to draw, and a sentence for a caption if those are not all."""
    shown = np.sort(np.argsort(-np.nan_to_num(errors), kind="stable")[:_MOST_JOINTS])
    some = f" These are the {len(shown)} joints with the largest errors."
    return shown, some * (len(shown) < len(errors))


def residual_figures(
    page: Page,
    what: str,
    titles: Sequence[str],
    error: np.ndarray,
    against: Mapping[str, np.ndarray],
) -> None:
    """`error`, (rows, n), against each signal of that shape. `against` has their labels."""
    page.section("What the error follows")
    page.text(
        f"Each plot shows {what}. The line is its running median, and the band holds 80% of the "
        "rows. A line that leaves zero shows an effect that the model lacks."
    )
    rows = thinned(len(error), _ROWS)
    for label, signal in against.items():
        plots = page.figure(f"Against the {label}.", titles, label, linked=False)
        for plot, x, y in zip(plots, signal[rows].T, error[rows].T, strict=True):
            known = np.isfinite(x) & np.isfinite(y)
            if known.any():
                _trend(plot, x[known], y[known])


def cloud(plot: Plot, x: np.ndarray, y: np.ndarray) -> None:
    """A sample of the rows, as grey dots."""
    rows = thinned(len(x), _DOTS)
    plot.dots(x[rows], y[rows], colour=MEASURED)


def _trend(plot: Plot, x: np.ndarray, y: np.ndarray) -> None:
    groups = np.array_split(np.argsort(x), min(_GROUPS, len(x)))
    centres = [x[group[len(group) // 2]] for group in groups]
    low, middle, high = np.transpose([np.quantile(y[group], (0.1, 0.5, 0.9)) for group in groups])
    cloud(plot, x, y)
    plot.band(centres, low, high, colour=COLOURS[0])
    plot.line(centres, middle, width=2)
