"""The words, tables and page of `compare`."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np

from torquefit.estimation.changes import SIGNIFICANT, Change
from torquefit.identify.scoring import joint_mean
from torquefit.report.page import Page
from torquefit.report.plots import COLOURS, MEASURED
from torquefit.tables import Table, format_cell

Changes = Mapping[str, Sequence[Change]]
Scores = Mapping[str, Mapping[str, Any]]
"""By log and model: `names`, `time`, `predicted`, `measured` and `nrmse` of the outputs."""

_MOST_OUTPUTS, _MOST_BARS = 24, 14


def sentences(changed: Changes, first: str) -> list[str]:
    """One for each change; the base parameters of a model share one."""
    lines = []
    for name, each in changed.items():
        for change in each:
            size, up = abs(change.after - change.before), change.after > change.before
            amount = f"{format_cell(size)} ± {change.error:.2g} {change.unit}"
            if change.kind == "payload":
                lines.append(
                    f"{name} carries a payload of {amount} {'more' if up else 'less'} than "
                    f"{first}, on {change.detail}."
                )
            elif change.kind != "inertia":
                share = f" ({size / abs(change.before):.0%})" if change.before else ""
                what = change.detail if change.kind == "geometry" else change.name
                if change.kind == "friction":
                    what = f"the friction of {change.name} at {change.detail}"
                lines.append(f"In {name}, {what} is {'up' if up else 'down'} by {amount}{share}.")
        if count := sum(change.kind == "inertia" for change in each):
            lines.append(
                f"In {name}, {count} of the sums of the links' masses and inertias "
                f"differ{'s' * (count == 1)} in a way that no load on the tool explains."
            )
    return lines


def verdict(
    changed: Changes,
    lines: Sequence[str],
    unjudged: Sequence[str],
    errors: Mapping[str, Mapping[str, float]],
) -> tuple[str, str]:
    """A headline and its explanation. `errors` has the mean NRMSE by log and model."""
    headline = (
        "No parameter differs beyond its error bars." if changed else "No parameters to compare."
    )
    detail = [*lines[1:], *unjudged]
    for log, each in errors.items():
        ranked = sorted(each, key=lambda name: np.nan_to_num(each[name], nan=np.inf))
        figures = ", ".join(f"{format_cell(each[name])} for {name}" for name in ranked)
        detail.append(f"On {log}, the mean NRMSE is {figures}.")
    if unjudged and not errors:
        detail.append("Give --log to compare their predictions.")
    return lines[0] if lines else headline, " ".join(detail)


def _label(change: Change) -> str:
    return (
        f"{change.name} friction at {change.detail}" if change.kind == "friction" else change.name
    )


def _table(title: str, each: Sequence[Change], note: str) -> Table:
    rows = [
        [
            _label(c),
            *([None] * 2 if c.kind in ("payload", "geometry") else [c.before, c.after]),
            c.after - c.before,
            c.error,
            c.unit,
        ]
        for c in each
    ]
    return Table(
        title, ("Quantity", "Before", "After", "Change", "Standard error", "Unit"), rows, note
    )


def change_tables(changed: Changes, first: str) -> list[Table]:
    """The figures of each model's changes."""
    note = (
        f"Listed are changes of more than {SIGNIFICANT:g} standard errors. A named payload is "
        "taken out of the links' sums first."
    )
    return [_table(f"From {first} to {name}", each, note) for name, each in changed.items() if each]


def score_tables(scores: Scores) -> list[Table]:
    """For each log, the NRMSE by output and model."""
    tables = []
    for log, models in scores.items():
        errors = [dict(zip(each.names, each.nrmse, strict=True)) for each in models.values()]
        outputs = dict.fromkeys(name for each in errors for name in each)
        rows = [[name, *(each.get(name) for each in errors)] for name in outputs]
        rows.append(["mean", *(joint_mean(each.nrmse) for each in models.values())])
        note = "A log that a model was fitted to flatters it."
        tables.append(Table(f"NRMSE on {log}", ("Output", *models), rows, note))
    return tables


def page(
    names: Sequence[str],
    headline: str,
    detail: str,
    compared: Changes,
    scores: Scores,
    tables: Sequence[Table],
) -> Page:
    """`compared` holds every quantity, changed or not."""
    page = Page("Comparison of models", f"{', '.join(names[1:])} against {names[0]}")
    differs = any(c.significance > SIGNIFICANT for each in compared.values() for c in each)
    page.verdict(headline, detail, "fair" if differs or not compared else "good")
    if compared:
        page.section("Changes")
    for name, each in compared.items():
        _bars(page, name, each)
    for log, models in scores.items():
        page.section(log)
        _predictions(page, models)
    page.section("Tables")
    for table in tables:
        page.table(table)
    for name, each in compared.items():
        page.table(_table(f"All that was compared in {name}", each, ""))
    return page


def _bars(page: Page, name: str, each: Sequence[Change]) -> None:
    measured = [c for c in each if c.error]
    sizes = {c: (c.after - c.before) / c.error for c in measured}
    shown = sorted(measured, key=lambda c: -abs(sizes[c]))[:_MOST_BARS]
    caption = f"The largest changes in {name}. Within the dashed lines, chance explains them."
    (plot,) = page.figure(caption, [""], "change, in standard errors", height=60 + 24 * len(shown))
    colours = [COLOURS[1] if c.significance > SIGNIFICANT else MEASURED for c in shown]
    if shown:
        plot.bars([sizes[c] for c in shown], colours)
    plot.rows([_label(c) for c in shown])
    for limit in (-SIGNIFICANT, SIGNIFICANT):
        plot.rule("x", limit)


def _predictions(page: Page, models: Mapping[str, Any]) -> None:
    first = next(iter(models.values()))
    outputs = first.names[:_MOST_OUTPUTS]
    values = page.figure("Measured and predicted.", outputs, "time [s]", 2)
    errors = page.figure("Measured less predicted.", outputs, "time [s]", 2)
    for index, (output, value, error) in enumerate(zip(outputs, values, errors, strict=True)):
        value.line(
            first.time - first.time[0], first.measured[:, index], "measured", MEASURED, width=2
        )
        for colour, (name, each) in zip(cycle(COLOURS), models.items()):
            if output in each.names:
                time, column = each.time - each.time[0], np.s_[:, each.names.index(output)]
                value.line(time, each.predicted[column], name, colour, width=0.8)
                left = each.measured[column] - each.predicted[column]
                error.line(time, left, name, colour, width=0.8)
