"""`torquefit serve`."""

import contextlib
from pathlib import Path
from typing import Annotated

import typer

from torquefit.cli import console, options


def command(
    robot: options.RobotOrModel = "kr300",
    setup: options.Setup = None,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="N", help="0 takes a free one.")] = 4840,
    drift: Annotated[
        float, typer.Option(metavar="SHARE", help="How much friction it loses.")
    ] = 0.3,
    drift_time: Annotated[float, typer.Option(metavar="SECONDS", help="In what time.")] = 300.0,
    speed: Annotated[float, typer.Option(metavar="FACTOR", help="Over real time.")] = 1.0,
    since: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long it has been running already.")
    ] = 0.0,
    duration: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Stop after this simulated time.")
    ] = None,
    username: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The only user; the password is in TORQUEFIT_PASSWORD."),
    ] = None,
    certificate: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The server's; it switches encryption on.")
    ] = None,
    private_key: Annotated[Path | None, typer.Option(metavar="FILE", help="The server's.")] = None,
    seed: options.Seed = 0,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the cold robot's model.tqf here.")
    ] = None,
) -> None:
    """Run a simulated robot that warms up, as a read-only OPC UA server, to try `watch` on."""
    arguments = dict(locals())
    from torquefit.workflows.serve import serve

    def announce(url: str) -> None:
        console.say(f"Serving a simulated robot at {url} (Ctrl-C stops)")

    with contextlib.suppress(KeyboardInterrupt):
        serve(**arguments, on_ready=announce)
