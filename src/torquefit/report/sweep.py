"""The comparison of a sweep's runs."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from torquefit.estimation.verdict import Grade
from torquefit.files import PathLike
from torquefit.report.loading import table_lines
from torquefit.report.page import Page
from torquefit.report.plots import COLOURS
from torquefit.tables import Table, format_cell

Row = Mapping[str, Any]
MAX_PLOTTED = 40


class ScoreColumns(NamedTuple):
    """A kind of error, with its columns for held-out training rows and for validation logs."""

    name: str
    held: str
    checked: str

    @property
    def columns(self) -> dict[str, str]:
        """Each with its label."""
        return {self.held: "held-out rows", self.checked: "validation logs"}


NRMSE = ScoreColumns("NRMSE", "held_out_nrmse", "validation_nrmse")
POSITION = ScoreColumns(
    "position error in rad or m", "held_out_position_error", "validation_position_error"
)


def _groups(
    rows: Sequence[Row], keys: Sequence[str], score: ScoreColumns
) -> list[tuple[str, list[Row]]]:
    """Runs that differ only in their seed, with the lowest median held-out error first."""
    groups: dict[str, list[Row]] = {}
    for row in rows:
        label = ", ".join(f"{key} = {row[key]}" for key in keys if key != "seed") or "all runs"
        groups.setdefault(label, []).append(row)
    return sorted(groups.items(), key=lambda g: np.median(_values(g[1], score.held) or [np.inf]))


def _values(rows: Sequence[Row], key: str) -> list[float]:
    return [row[key] for row in rows if row.get(key) is not None]


def _filled(rows: Sequence[Row]) -> list[ScoreColumns]:
    return [s for s in (NRMSE, POSITION) if any(_values(rows, key) for key in s.columns)]


def summaries(rows: Sequence[Row], keys: Sequence[str]) -> tuple[Table, ...]:
    """A table for each kind of error that the runs have."""
    return tuple(_summary(rows, keys, score) for score in _filled(rows) or [NRMSE])


def _summary(rows: Sequence[Row], keys: Sequence[str], score: ScoreColumns) -> Table:
    """One line for each setting, with medians over its seeds."""
    lines = []
    for label, runs in _groups(rows, keys, score):
        held, checked = (_values(runs, key) for key in score.columns)
        medians = [np.median(values) if values else None for values in (held, checked)]
        extremes = [min(checked or held, default=None), max(checked or held, default=None)]
        done = sum(run["error"] is None for run in runs)
        lines.append([label, f"{done} of {len(runs)}", *medians, *extremes])
    return Table(
        f"Mean {score.name}, median over seeds",
        ("Settings", "Finished", "Held-out", "Validation", "Lowest", "Highest"),
        lines,
        "Ordered by the error on held-out training rows. Choosing by the validation logs would "
        "make their figure optimistic. Lowest and highest are of the last filled column.",
    )


def _plot(page: Page, groups: list[tuple[str, list[Row]]], score: ScoreColumns) -> None:
    label, height = f"mean {score.name}", 70 + 30 * len(groups)
    (plot,) = page.figure("One dot for each run.", [""], label, height=height)
    for shift, (key, name) in enumerate(score.columns.items()):
        for place, (_, runs) in enumerate(groups):
            if values := _values(runs, key):
                rows = np.full(len(values), place + 0.2 * shift - 0.1)
                plot.dots(values, rows, name, COLOURS[shift], size=8, opacity=0.7)
    plot.rows([name for name, _ in groups])


def verdict(rows: Sequence[Row], keys: Sequence[str]) -> tuple[str, str, Grade]:
    """Which settings do best on held-out training rows, and whether the seeds can tell."""
    failed = sum(row["error"] is not None for row in rows)
    if failed == len(rows):
        return "No run finished.", "The table of runs gives each one's error.", "poor"
    scores = _filled(rows) or [NRMSE]
    groups, score = _groups(rows, keys, scores[0]), scores[0]
    (label, runs), errors = groups[0], [_values(runs, score.held) for _, runs in groups]
    held, checked = errors[0], _values(runs, score.checked)
    said, clear = [], len(groups) == 1
    if held:
        headline = f"Best settings: {label}."
        if clear:
            headline = f"{len(rows) - failed} of {len(rows)} runs finished."
        middle = format_cell(np.median(held))
        said.append(f"Their median {score.name} on held-out training rows is {middle}.")
    else:
        headline = "No settings are chosen, as the runs have no error on held-out training rows."
    if held and checked:
        said.append(f"On the validation logs it is {format_cell(np.median(checked))}.")
    if len(groups) > 1 and errors[1]:
        if min(map(len, errors[:2])) < 2:
            said.append("One seed cannot show whether that lead is chance.")
        elif clear := max(held) < min(errors[1]):
            said.append(f"Each of their runs beats each run of the next best, {groups[1][0]}.")
        else:
            said.append(f"Their runs overlap with those of the next best, {groups[1][0]}.")
    if len(scores) > 1:
        said.append("Servo models have another kind of error, and are ranked apart below.")
    if failed:
        said.append(f"{failed} of {len(rows)} runs failed.")
    return headline, " ".join(said), "good" if clear and not failed else "fair"


def write_report(path: PathLike, command: str, rows: Sequence[Row], keys: Sequence[str]) -> None:
    """The verdict, the settings in order, and every run."""
    page = Page(f"Sweep of {command}", f"{len(rows)} runs over {', '.join(keys) or 'no grid'}")
    page.verdict(*verdict(rows, keys))
    page.section("Settings")
    for score in _filled(rows):
        _plot(page, _groups(rows, keys, score)[:MAX_PLOTTED], score)
    for table in summaries(rows, keys):
        page.table(table)
    page.section("Runs")
    page.table(
        Table(
            "Every run, by its folder under runs/", list(rows[0]), [list(r.values()) for r in rows]
        )
    )
    page.files(table_lines("results.csv", "has one row for each run."))
    page.write(path)
