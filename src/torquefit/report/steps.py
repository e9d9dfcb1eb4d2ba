"""What to do after a fit, as commands on the user's own files."""

import os
import shlex
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from torquefit.estimation.misfit import Misfit
from torquefit.estimation.verdict import Step, some_of
from torquefit.guard import SCRATCH, present_arguments
from torquefit.logs.recording import Finding
from torquefit.statespace.training.settings import flag

NEW_LOG = "new.csv"
_KEPT = ("validate", "setup", "model", "start", "only", "fixed", "loaded", "frame")
_KEPT_BY_LEARN = ("inputs", "outputs", "rate")
_EXPLAINED = ("misfit", "elsewhere", "no-better")
"""Warnings that have steps of their own. Every other one stands for a fault of the input."""


@dataclass(frozen=True)
class Call:
    """The arguments of the present command. What was given as data gets a name in capitals."""

    command: str
    arguments: Mapping[str, Any]

    @classmethod
    def present(cls) -> "Call":
        return cls(*present_arguments())

    @property
    def folder(self) -> str:
        """The result's. A command that is part of another writes its own files beside it."""
        out = self.arguments.get("out")
        return "RESULT" if out is None else "." if SCRATCH in str(out) else _word("out", out)

    @property
    def model(self) -> str:
        return os.path.join(self.folder, "model.tqf")

    @property
    def has_robot(self) -> bool:
        return self.arguments.get("robot") not in (None, "none")

    def words(self, name: str) -> list[str]:
        """Of one argument."""
        value = self.arguments.get(name)
        values = value if isinstance(value, list | tuple) else [] if value is None else [value]
        return [_word(name, each) for each in values]

    def flags(self, *names: str) -> list[str]:
        """Of these options, as they were given."""
        return [word for name in names for x in self.words(name) for word in (f"--{name}", x)]

    def inputs(self) -> list[str]:
        """The robot and the logs."""
        robot = [] if self.command == "learn" else self.words("robot") or ["none"]
        return [*robot, *self.words("logs"), *self.words("poses")]

    def again(self, *added: str, without: Sequence[str] = ()) -> str:
        """The same command with `added` words, into a folder of its own."""
        options = dict(self.arguments.get("options") or {})
        usual = ["model"] * (self.words("model") == ["physical"])
        flags = self.flags(*(name for name in _KEPT if name not in (*without, *usual)))
        for name, value in options.items():
            flags += self._option(name, value)
        for name in _KEPT_BY_LEARN:
            flags += [f"--{name}", ",".join(self.words(name))] * bool(self.words(name))
        out = "refit" if self.folder == "." else f"{self.folder}-2"
        return line(self.command, *self.inputs(), *added, *flags, "--out", out)

    def excite(self, *options: str, out: str = "motion.csv") -> str:
        """The command that designs a motion for this robot."""
        return line("excite", *self.words("robot"), *self.flags("setup"), *options, "--out", out)

    def _option(self, name: str, value: Any) -> list[str]:
        """`learn` has a flag for each of its options, and `fit` has --set."""
        if value is None:
            return []
        text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
        if self.command != "learn":
            return ["--set", f"{name}={text.lower() if isinstance(value, bool) else text}"]
        if isinstance(value, bool):
            return [flag(name if value else f"no_{name}")]
        return [flag(name), text]


def _word(name: str, value: Any) -> str:
    value = getattr(value, "source", value)
    if not isinstance(value, str | os.PathLike | int | float):
        return {"setup": "SETUP.toml", "validate": "CHECK.csv"}.get(name, name.upper())
    spellings = [str(value).rstrip("/\\") or str(value)]
    if os.path.isabs(str(value)):
        with suppress(ValueError):  # It is on another drive.
            spellings.append(os.path.relpath(str(value)))
    return min(spellings, key=len)


def line(*words: str) -> str:
    """A command, quoted for this system's shell."""
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)(["torquefit", *words])


def mend_input(call: Call, findings: Iterable[Finding]) -> Iterator[Step]:
    """Nothing else helps while the input is wrong."""
    faults = [x for x in findings if x.level == "warning" and x.kind not in _EXPLAINED]
    if kinds := [kind.replace("-", " ") for kind in dict.fromkeys(x.kind for x in faults)]:
        check = line("inspect", *call.inputs(), *call.flags("validate", "setup"))
        commands = (check,) * (call.command == "fit") + (call.again(),)
        reason = f"Follow the remedy of each warning ({some_of(kinds)}), and fit again."
        yield Step("Correct the input.", reason, commands, np.inf)


def record(call: Call, design: Sequence[str] | None, *added: str) -> tuple[str, ...]:
    """The commands to design a motion with the options `design`, and to fit its log too."""
    first = (call.excite(*design),) if design is not None and call.has_robot else ()
    what = "motion.csv, its slowed copy first," if first else "the motion"
    if call.command == "calibrate":
        first, what = (call.excite(*design or (), out="poses.csv"),), "poses.csv"
    verb = "Measure" if call.command == "calibrate" else "Run"
    return *first, f"# {verb} {what} and log it as {NEW_LOG}.", call.again(*added or [NEW_LOG])


def record_more(call: Call, design: Sequence[str] | None, seen: float, unseen: float) -> Step:
    """For an error that is larger on `unseen` data than within the training data."""
    gain = 1 - seen / unseen if unseen > 0 else 0.0
    cause = "the scored data holds motion or conditions that the training data lacks"
    reason = f"Within the training data the error is {gain:.0%} smaller, so {cause}."
    return Step("Record more, and more varied, data.", reason, record(call, design), gain, cause)


def gain_of(shares: np.ndarray, errors: np.ndarray) -> float:
    """By how much the mean of `errors` falls without these `shares` of their squares."""
    left = np.nansum(errors * np.sqrt(1 - np.nan_to_num(shares).clip(max=1)))
    return float(1 - left / np.nansum(errors)) if np.nansum(errors) else 0.0


def add_effect(action: str, misfit: Misfit, errors: np.ndarray, command: str) -> Step:
    """For what the fit leaves beyond noise. `errors` are the outputs' held-out RMS errors."""
    lasting = np.maximum(misfit.systematic, misfit.drift)
    shares = np.nan_to_num(np.square(lasting / np.maximum(errors, misfit.size + 1e-300)))
    gain = gain_of(shares, errors / misfit.scale)
    worst = int(np.argmax(shares * misfit.size / misfit.scale))
    follows = misfit.follows[worst] and f"follows {misfit.follows[worst]}"
    cause = (
        f"the model lacks an effect: the error of {misfit.outputs[worst]} "
        f"{follows or 'drifts slowly'}"
    )
    reason = f"This can remove up to {gain:.0%} of the error, because {cause}."
    return Step(action, reason, (command,), gain, cause)


def determine(call: Call, names: Sequence[str], design: Sequence[str]) -> Iterator[Step]:
    """For values that the logs leave open."""
    if names:
        reason = (
            f"This motion is designed to show {some_of(names)}, which the logs do not determine."
        )
        yield Step("Record what the logs do not show.", reason, record(call, design))


def validate(call: Call, design: Sequence[str] | None) -> Iterator[Step]:
    """For a score that rests on a part of the training data."""
    if not call.words("validate"):
        reason = "The score is from a part of the training data, which is an easier test."
        commands = record(call, design, "--validate", NEW_LOG)
        yield Step("Score the model on another recording.", reason, commands)


def take_plugin(call: Call, file: str, gain: float) -> Step:
    """For an MJCF whose error exceeds the model's by the share `gain` of it."""
    reason = f"It holds the whole model, whose error is {gain:.0%} below that of {file}."
    command = line("export", call.model, "--to", "mujoco", "--out", "plugin")
    return Step("In MuJoCo, take the plugin.", reason, (command,), gain)
