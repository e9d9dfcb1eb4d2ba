"""The report of `learn`, and the tables that its command prints."""

from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from torquefit.estimation.verdict import Grade, Step, ranked
from torquefit.report import steps
from torquefit.report.loading import loading_lines
from torquefit.report.page import Page
from torquefit.report.plots import COLOURS, MEASURED
from torquefit.report.residuals import MOST_LOGS
from torquefit.statespace.models.system import LearnedSystem
from torquefit.statespace.training.scores import SimulatedLog
from torquefit.tables import Table, format_cell

_RAN_AWAY = 10  # An NRMSE that would only flatten the rest of a plot.
_DESCRIBED = (
    *("model", "structure", "states", "lag", "hidden", "activation", "input_affine"),
    *("stops", "output_network", "hold", "integrator", "time_scale", "decay_factor"),
)


def error_table(metrics: Mapping[str, Any]) -> Table:
    rows: list[list[object]] = []
    for part, label in (("validation", "validation logs"), ("training", "training logs")):
        for name, each in (metrics[part] or {"outputs": {}})["outputs"].items():
            rows.append(
                [label, name, *(each[k] for k in ("rmse", "nrmse", "linear_rmse", "linear_nrmse"))]
            )
    held = metrics["held_out"]
    rows.append(["held-out training rows", "all", None, held["nrmse"], None, held["linear_nrmse"]])
    return Table(
        "Free-run error",
        ("Data", "Output", "RMSE", "NRMSE", "Linear RMSE", "Linear NRMSE"),
        rows,
        f"The first {metrics['warmup']} rows of a log set the initial state and are not scored. "
        "The held-out rows chose the model; validation logs have no say in it.",
    )


def describe(settings: Mapping[str, Any]) -> str:
    """The choices that make up a model, in one line."""
    words = []
    for name in _DESCRIBED:
        value = settings.get(name)
        if value in (None, False, (), [], "state-space") or (name, value) == ("decay_factor", 1):
            continue
        shown = "×".join(map(str, value)) if isinstance(value, list | tuple) else format_cell(value)
        label = name.replace("_", " ")
        if value is True:
            words.append(label)
        else:
            words.append(shown if isinstance(value, str) and name != "hold" else f"{label} {shown}")
    return ", ".join(words)


def write_report(
    path: Path,
    model: LearnedSystem,
    metrics: Mapping[str, Any],
    validation: Sequence[SimulatedLog],
    training: Sequence[SimulatedLog],
    histories: Sequence[np.ndarray],
    stability: Table | None,
) -> None:
    page = Page(
        f"{', '.join(model.outputs.names)} from {', '.join(model.inputs.names)}",
        f"{describe(metrics['settings'])}; {model.aggregate} of {len(model.members)}, "
        f"{model.size} parameters in all; rows {model.step:g} s apart",
    )
    page.verdict(*verdict(metrics))
    page.steps(next_steps(metrics))
    logs = {run.log.source: run.log for run in (*training, *validation)}
    page.findings([finding for log in logs.values() for finding in log.findings])
    page.section("Accuracy")
    page.table(error_table(metrics))
    runs = [*(("Validation", x) for x in validation), *(("Training", x) for x in training)]
    names = [f"{label}: {PurePath(run.log.source).name}" for label, run in runs[:MOST_LOGS]]
    for part, name, (_, run) in zip(page.choice("Log", names), names, runs, strict=False):
        _plot_run(part, model, run, name)
    scored = metrics["validation"] or metrics["training"]
    keys = ("mse", "mae", "pinball", "mape", "smape", "r2", "aic", "bic")
    page.table(
        Table(
            f"Other metrics on the {'validation' if validation else 'training'} logs",
            ("Output", "MSE", "MAE", "Pinball", "MAPE", "SMAPE", "R²", "AIC", "BIC"),
            [[output, *(each[n] for n in keys)] for output, each in scored["outputs"].items()],
        )
    )
    page.section("Training")
    rows = [
        [describe(each["settings"]), each["score"], "chosen" if each["chosen"] else ""]
        for each in metrics["candidates"]
    ]
    note = (
        "A gain that could be luck does not change the choice; models that score nearly as well "
        "may join the ensemble."
    )
    if any("decay factor" in row[0] for row in rows):
        note += " The decay factor scales the weight decay."
    page.table(Table("Models tried", ("Model", "Held-out NRMSE", ""), rows, note))
    _plot_training(page, histories)
    page.section("Stability")
    if stability is None:
        page.text(
            "Not checked. The command torquefit certify tries to prove a state-space model stable."
        )
    else:
        page.table(stability)
    page.files(loading_lines(path.parent, "other"))
    page.write(path)


def next_steps(metrics: Mapping[str, Any]) -> tuple[Step, ...]:
    """More data where the model fits its training logs better than others, and a fair score."""
    call, unseen = steps.Call.present(), metrics["validation"] or metrics["held_out"]
    errors = (np.inf if x["nrmse"] is None else x["nrmse"] for x in (metrics["training"], unseen))
    return ranked([steps.record_more(call, None, *errors), *steps.validate(call, None)])


def verdict(metrics: Mapping[str, Any]) -> tuple[str, str, Grade]:
    """A headline, its explanation, and how the result rates."""
    unseen = metrics["validation"] or metrics["held_out"]
    error, linear = (np.inf if unseen[k] is None else unseen[k] for k in ("nrmse", "linear_nrmse"))
    where = "the validation logs" if metrics["validation"] else "held-out rows of the training logs"
    constant = unseen.get("constant", ())
    if len(constant) == len(metrics["outputs"]):
        detail = "The table gives the RMSE. Validate on a log in which the outputs move."
        return f"The model has no NRMSE, as every output is constant in {where}.", detail, "fair"
    headline = f"The model has a free-run NRMSE of {format_cell(error)} on {where}."
    if error == np.inf:
        headline = f"The model's free run diverges on {where}."
    peer = "diverges" if linear == np.inf else f"has {format_cell(linear)}"
    detail = f"The best linear model {peer}; 1 is no better than a constant."
    if constant:
        detail += f" The mean leaves out what is constant there: {', '.join(constant)}."
    if not metrics["validation"]:
        detail += " Those rows also chose the model, so give --validate for an unbiased figure."
    if metrics["interrupted"]:
        detail += " Training was cut short, and this is the best model up to then."
    if error < min(0.3, linear):
        return headline, detail, "good"
    return headline, detail, "fair" if error < min(0.9, 1.05 * linear) else "poor"


def _plot_training(page: Page, histories: Sequence[np.ndarray]) -> None:
    checks = [np.flatnonzero(scores < _RAN_AWAY) for scores in histories]
    if all(len(each) <= 2 for each in checks):  # A start and an end make no curve.
        return
    caption = "Each member's error during training. It keeps its best."
    (plot,) = page.figure(caption, ["NRMSE"], "check", height=260)
    plot.axis("y", type="log")
    for scores, each in zip(histories, checks, strict=True):
        plot.line(each, scores[each])


def _plot_run(page: Page, model: LearnedSystem, run: SimulatedLog, label: str) -> None:
    names, time = model.outputs.names[:8], run.log.time
    titles = [*names, *(f"{name}: error" for name in names if len(names) <= 2)]
    caption = f"{label}, in a free run. The band is twice the members' spread."
    for index, plot in enumerate(page.figure(caption, titles, "time [s]", 1)):
        column = np.s_[:, index % len(names)]
        measured, spread = run.measured[column], 2 * run.prediction.spread[column]
        zero = measured if index >= len(names) else 0.0
        predicted = run.prediction.outputs[column] - zero
        plot.band(time, predicted - spread, predicted + spread, "spread", COLOURS[0])
        if index < len(names):
            plot.line(time, measured, "measured", MEASURED, width=2.5)
        plot.line(time, run.linear[column] - zero, "linear", COLOURS[1], width=0.8)
        plot.line(time, predicted, "model")
