"""The commands for a learned system. The tuning options of `learn` come from `Settings`."""

import inspect
from dataclasses import Field, fields
from pathlib import Path
from typing import Annotated, Any

import typer

from torquefit.cli import console, options
from torquefit.statespace.training.settings import Settings


def learn_command(
    logs: options.Logs,
    inputs: Annotated[str, typer.Option(metavar="A,B", help="The columns that drive the system.")],
    outputs: Annotated[str, typer.Option(metavar="C,D", help="The columns to predict.")],
    out: options.OutFolder,
    validate: options.Validate = None,
    setup: options.Setup = None,
    rate: Annotated[
        float | None, typer.Option(metavar="HZ", help="The sampling rate of logs without time.")
    ] = None,
    seed: options.Seed = 0,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on from the checkpoint in DIR.")
    ] = False,
    **settings: Any,
) -> None:
    """Learn a continuous-time model of any system. What you leave open is chosen from the data."""
    arguments = dict(locals()) | settings
    del arguments["settings"]
    from torquefit.report.learn import describe, verdict
    from torquefit.workflows.learn import learn

    result = console.run(learn, arguments)
    metrics = result.metrics
    console.say(f"Ensemble of {metrics['members']}: {describe(metrics['settings'])}")
    console.show(*result.tables)
    headline, detail, _ = verdict(metrics)
    console.say(f"\n{headline} {detail}")
    console.show_steps(result.steps)
    console.say(f"Wrote {out / 'model.tqf'}.")
    console.name_report(out / "report.html")
    if result.interrupted:
        raise typer.Exit(130)


def _parameter(setting: Field[Any]) -> inspect.Parameter:
    rules = setting.metadata
    text = rules["help"]
    if "choices" in rules:
        text += f" One of {', '.join(rules['choices'])}."
    if setting.default is not None:
        text += f" Default: {str(setting.default).lower()}."
    kind = str if rules.get("many") else rules["kind"]
    metavar = "A,B" if rules.get("many") else {str: "NAME", int: "N", float: "X"}.get(kind)
    option = typer.Option(metavar=metavar, help=text, rich_help_panel=rules["group"])
    return inspect.Parameter(
        setting.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[kind | None, option],
    )


_named = list(inspect.signature(learn_command).parameters.values())[:-1]
learn_command.__signature__ = inspect.Signature([*_named, *map(_parameter, fields(Settings))])  # type: ignore[attr-defined]


def certify_command(
    model: options.Model,
    step: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="The integrator's step (default: that of training)."),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE.json", help="For the matrices (default: certificate.json beside MODEL)."
        ),
    ] = None,
) -> None:
    """Prove that a learned system is stable. The exit status is 1 if that fails."""
    arguments = dict(locals())
    from torquefit.workflows.certify import certify

    out = out or model.with_name("certificate.json")
    result = console.run(certify, arguments | {"out": out})
    console.show(*result.tables)
    console.say(f"\nWrote {out}.")
    if not result.certified:
        raise typer.Exit(1)
