"""`torquefit demo`."""

from pathlib import Path

from torquefit.cli import console, options
from torquefit.cli.commands.fit import show_result


def command(out: options.OutFolder = Path("out/demo"), seed: options.Seed = 0) -> None:
    """Fit and compare physical, neural and hybrid models of a simulated KUKA KR300."""
    arguments = dict(locals())
    from torquefit.workflows.demo import demo

    console.say("Fitting simulated logs of a KUKA KR300 with a 150 kg payload.")
    result = console.run(demo, arguments)
    show_result(result, out)
