"""The `torquefit` program. Nothing heavy is imported until a command runs."""

import io
import os
import signal
import sys
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated

import typer

from torquefit.cli import console, identification, learning, live, models, motion
from torquefit.errors import InputError, JobError
from torquefit.numerics.workers import collect_rarely

COMMANDS: dict[str, Callable[..., None]] = {
    "demo": identification.demo_command,
    "inspect": identification.inspect_command,
    "fit": identification.fit_command,
    "calibrate": identification.calibrate_command,
    "learn": learning.learn_command,
    "predict": models.predict_command,
    "certify": learning.certify_command,
    "export": models.export_command,
    "path": motion.path_command,
    "ik": motion.ik_command,
    "excite": motion.excite_command,
    "simulate": motion.simulate_command,
    "compensate": motion.compensate_command,
    "detect": models.detect_command,
    "compare": models.compare_command,
    "watch": live.watch_command,
    "serve": live.serve_command,
    "sweep": identification.sweep_command,
}

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode="markdown")
for _name, _command in COMMANDS.items():
    app.command(_name)(_command)


def _print_version(wanted: bool) -> None:
    if wanted:
        console.say(f"torquefit {version('torquefit')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Robot dynamics identification: a description and logs in, a validated model and C out."""


def main(arguments: list[str] | None = None) -> None:
    """Run a command and exit: 0 done, 2 bad input, 1 a job that could not succeed."""
    # Our matrices are small, and NumPy's and SciPy's thread pools get in each other's way.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("PYTHONSAFEPATH", "1")  # No helper process imports from this folder.
    collect_rarely()
    # A polite kill unwinds like Ctrl-C, so that drafts are removed and checkpoints are written.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A pipe's encoding may lack "µ" or "−".
        sys.stdout.reconfigure(errors="replace")
    try:
        with console.notices():
            app(arguments, prog_name="torquefit")
    except (InputError, JobError, OSError) as error:
        console.error(str(error))
        sys.exit(2 if isinstance(error, InputError) else 1)
