"""The comparison of a sweep's runs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from torquefit.files import PathLike
from torquefit.report.page import COLOURS, Page
from torquefit.tables import Table

Row = Mapping[str, Any]
_SCORES = {"held_out_nrmse": "held-out rows", "validation_nrmse": "validation logs"}
MAX_PLOTTED = 40


def _groups(rows: Sequence[Row], keys: Sequence[str]) -> list[tuple[str, list[Row]]]:
    """Runs that differ only in their seed, with the lowest median held-out error first."""
    groups: dict[str, list[Row]] = {}
    for row in rows:
        label = ", ".join(f"{key} = {row[key]}" for key in keys if key != "seed") or "all runs"
        groups.setdefault(label, []).append(row)
    return sorted(
        groups.items(), key=lambda g: np.median(_values(g[1], "held_out_nrmse") or [np.inf])
    )


def _values(rows: Sequence[Row], key: str) -> list[float]:
    return [row[key] for row in rows if row[key] is not None]


def summary(rows: Sequence[Row], keys: Sequence[str]) -> Table:
    """One line for each setting, with medians over its seeds."""
    lines = []
    for label, runs in _groups(rows, keys):
        held, checked = (_values(runs, key) for key in _SCORES)
        medians = [np.median(values) if values else None for values in (held, checked)]
        extremes = [min(checked or held, default=None), max(checked or held, default=None)]
        done = sum(run["error"] is None for run in runs)
        lines.append([label, f"{done} of {len(runs)}", *medians, *extremes])
    return Table(
        "Mean NRMSE, median over seeds",
        ("Settings", "Finished", "Held-out", "Validation", "Lowest", "Highest"),
        lines,
        "Ordered by the error on held-out training rows. Choosing by the validation logs would "
        "make their figure optimistic. Lowest and highest are of the last filled column.",
    )


def write_report(path: PathLike, command: str, rows: Sequence[Row], keys: Sequence[str]) -> None:
    page = Page(f"Sweep of {command}", f"{len(rows)} runs over {', '.join(keys) or 'no grid'}")
    page.section("Settings")
    page.table(summary(rows, keys))
    groups = _groups(rows, keys)[:MAX_PLOTTED]
    if any(_values(rows, key) for key in _SCORES):
        with page.figure("One dot for each run.", 1.2 + 0.3 * len(groups)) as figure:
            axes = figure.add_subplot(xlabel="mean NRMSE")
            for shift, (key, label) in enumerate(_SCORES.items()):
                dots = [
                    (v, i + 0.2 * shift - 0.1)
                    for i, (_, runs) in enumerate(groups)
                    for v in _values(runs, key)
                ]
                if dots:
                    axes.plot(
                        *zip(*dots, strict=True), "o", color=COLOURS[shift], alpha=0.7, label=label
                    )
            axes.set_yticks(range(len(groups)), [label[:70] for label, _ in groups])
            axes.set_ylim(len(groups) - 0.5, -0.5)
            figure.legend(loc="outside upper right", ncols=2)
    page.section("Runs")
    page.table(
        Table(
            "Every run, by its folder under runs/", list(rows[0]), [list(r.values()) for r in rows]
        )
    )
    page.write(path)
