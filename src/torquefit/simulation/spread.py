"""The errors of each controller on plants that differ from its model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from torquefit.simulation.outcome import Performance
from torquefit.tables import Table, format_cell

BASELINE = "none"


@dataclass(frozen=True)
class Spread:
    """RMS errors by controller, (plants,) each, infinite where the run ended early.

    Attributes:
        errors: The tool's in mm; without a tool that moves, the joints' mean in mrad.
        differ: How the plants differ from the model, in words.
    """

    errors: Mapping[str, np.ndarray]
    has_tool: bool
    differ: str

    @classmethod
    def of(cls, runs: Mapping[str, Sequence[Performance]], differ: str) -> "Spread":
        """From each controller's run on each plant."""
        errors = {
            name: np.array([np.inf if run.ending else run.error for run in each])
            for name, each in runs.items()
        }
        has_tool = any(run.tool.rms > 0 for each in runs.values() for run in each)
        return cls(errors, has_tool, differ)

    @property
    def plants(self) -> int:
        """How many there are."""
        return len(next(iter(self.errors.values())))

    @property
    def unit(self) -> str:
        """Of the errors."""
        return "mm" if self.has_tool else "mrad"

    def gain(self, name: str) -> np.ndarray:
        """(plants,) how many times smaller the error is than with feedback alone."""
        with np.errstate(invalid="ignore", divide="ignore"):
            return self.errors.get(BASELINE, np.nan) / self.errors[name]

    def verdict(self, name: str) -> str:
        """What to expect of one controller, in a sentence."""
        if name not in self.errors:
            return f"{name} has no feedback, so it was run on the model alone."
        errors, gain = self.errors[name], self.gain(name)
        if lost := int(np.isinf(errors).sum()):
            return f"With {name}, {lost} of {self.plants} plants that differ from the model fail."
        less = f", which is {_range(gain)} times less than with feedback alone"
        if gain.min() <= 1:
            less = f", which beats feedback alone on {(gain > 1).sum()} of {self.plants} plants"
        return (
            f"With {name}, expect a {'tool' if self.has_tool else 'joint'} error of "
            f"{_range(errors)} {self.unit} RMS{less if np.isfinite(gain).all() else ''}."
        )

    def table(self) -> Table:
        """The range and the median of each controller's error and gain."""
        rows = [
            (name, *_extremes(errors), *_extremes(self.gain(name)), int(np.isinf(errors).sum()))
            for name, errors in self.errors.items()
        ]
        return Table(
            f"{'Tool' if self.has_tool else 'Joint'} error on {self.plants} plants that differ "
            "from the model (simulated)",
            (
                *("controller", f"least [{self.unit}]", "median", "most"),
                *("least gain", "median", "most", "failed"),
            ),
            rows,
            f"RMS errors. The gain is over feedback alone. The plants differ by {self.differ}.",
        )

    def facts(self) -> dict[str, Any]:
        """For metrics.json, with one entry for each plant."""
        key = "tool_error_mm" if self.has_tool else "joint_error_mrad"
        controllers = {name: {key: x, "gain": self.gain(name)} for name, x in self.errors.items()}
        return {"plants": self.plants, "differ_by": self.differ, "controllers": controllers}


def _extremes(values: np.ndarray) -> tuple[float, float, float]:
    return float(values.min()), float(np.median(values)), float(values.max())


def _range(values: np.ndarray) -> str:
    return f"{format_cell(values.min())} to {format_cell(values.max())}"
