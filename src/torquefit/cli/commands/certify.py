"""`torquefit certify`."""

from pathlib import Path
from typing import Annotated

import typer

from torquefit.cli import console, options


def command(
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
