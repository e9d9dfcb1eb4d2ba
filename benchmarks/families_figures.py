"""The figures of docs/reproduction.md, from the results of `benchmarks.families`."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from benchmarks.rollouts import HORIZONS, LOST

FOLDER = Path(__file__).parents[1] / "docs" / "figures"
TITLES = {"ur10e": "UR10e", "kr300": "KR300", "pendulum": "Pendulum"}
LIGHT, MIDDLE, DARK, ACCENT = "#a9c9e8", "#5b9bd0", "#14477d", "#d9630f"


def dot_chart(results, names, series, label, most):
    """A row for each name and a panel for each robot. `series` maps legends to dots.

    A dot is (share, key, index in that value, marker, colour). One beyond `most` is drawn there.
    """
    figure = Figure(figsize=(10, 1.2 + 0.27 * len(names)), layout="constrained")
    panels = figure.subplots(1, len(TITLES), sharey=True)
    for axes, (data, title) in zip(panels, TITLES.items(), strict=True):
        for legend, (share, key, index, marker, colour) in series.items():
            found = [results.get(f"{data}/{share:g}/{name}", {}).get(key) for name in names]
            values = [np.nan if each is None else np.ravel(each)[index] for each in found]
            style = {"marker": marker, "color": colour, "linestyle": "", "label": legend}
            axes.plot(np.minimum(values, most), names, **style)
        axes.set(title=title, xscale="log", xlabel=label)
        decades = np.ptp(np.log10(axes.get_xlim()))
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if decades < 2 else (1,)))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.grid(color="0.92")
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylim(len(names) - 0.5, -0.5)
    handles, legends = panels[0].get_legend_handles_labels()
    figure.legend(handles, legends, loc="outside upper center", ncols=len(series), frameon=False)
    return figure


def draw(results, names):
    """Write both figures."""

    def having(key):
        found = {case.split("/")[2] for case, result in results.items() if key in result}
        return [name for name in names if name in found]

    errors = {
        "10% of the training rows": (0.1, "nrmse", 0, "o", LIGHT),
        "30%": (0.3, "nrmse", 0, "o", MIDDLE),
        "all": (1, "nrmse", 0, "o", DARK),
        "all, on the farthest quarter of the test rows": (1, "far", 0, "x", ACCENT),
    }
    rollouts = {
        f"first {horizon} s": (1, "rollout", index, "o", colour)
        for index, (horizon, colour) in enumerate(zip(HORIZONS, (MIDDLE, DARK), strict=True))
    }
    figures = {
        "errors": dot_chart(results, having("nrmse"), errors, "Test NRMSE, up to 5", 5),
        "rollouts": dot_chart(results, having("rollout"), rollouts, "RMS error of q [rad]", LOST),
    }
    for name, figure in figures.items():
        figure.savefig(FOLDER / f"families-{name}.png", dpi=100)
