"""The words, tables and page of `compare`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from torquefit.estimation.changes import SIGNIFICANT, Change
from torquefit.identify.scoring import joint_mean
from torquefit.report.page import COLOURS, MEASURED, Page
from torquefit.tables import Table, format_cell, thinned

Changes = Mapping[str, Sequence[Change]]
Scores = Mapping[str, Mapping[str, Any]]
"""By log and model: `names`, `time`, `predicted`, `measured` and `nrmse` of the outputs."""

_MOST_ROWS, _MOST_OUTPUTS, _MOST_BARS, _LONGEST_NAME = 20_000, 24, 14, 48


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
    with page.figure(caption, 0.9 + 0.24 * len(shown)) as figure:
        axes = figure.add_subplot(xlabel="change, in standard errors")
        colours = [COLOURS[1] if c.significance > SIGNIFICANT else MEASURED for c in shown]
        axes.barh(range(len(shown)), [sizes[c] for c in shown], color=colours)
        labels = [_label(c) for c in shown]
        short = [x if len(x) <= _LONGEST_NAME else x[:_LONGEST_NAME] + "…" for x in labels]
        axes.set_yticks(range(len(shown)), short)
        axes.invert_yaxis()
        for limit in (-SIGNIFICANT, SIGNIFICANT):
            axes.axvline(limit, color=MEASURED, linestyle="--")


def _predictions(page: Page, models: Mapping[str, Any]) -> None:
    first = next(iter(models.values()))
    outputs = first.names[:_MOST_OUTPUTS]
    for caption, residual in (
        ("Measured and predicted.", False),
        ("Measured minus predicted.", True),
    ):
        with page.panels(caption, outputs, 2, "time, s") as axes:
            for index, (output, panel) in enumerate(zip(outputs, axes, strict=True)):
                if not residual:
                    rows = thinned(len(first.time), _MOST_ROWS)
                    look = {"color": MEASURED, "lw": 1.6, "label": "measured"}
                    panel.plot(
                        first.time[rows] - first.time[0], first.measured[rows, index], **look
                    )
                for colour, (name, each) in zip(
                    COLOURS * len(models), models.items(), strict=False
                ):
                    if output in each.names:
                        rows, column = thinned(len(each.time), _MOST_ROWS), each.names.index(output)
                        values = each.predicted[rows, column]
                        values = each.measured[rows, column] - values if residual else values
                        panel.plot(
                            each.time[rows] - each.time[0], values, c=colour, lw=0.7, label=name
                        )
