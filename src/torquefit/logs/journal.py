"""Collects the findings about one table while it is read."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from torquefit.logs.recording import Finding


@dataclass
class Journal:
    """The findings so far, and the means to name a row in the next one."""

    source: str
    places: Callable[[np.ndarray], str]
    findings: list[Finding] = field(default_factory=list)

    def of_rows(self, rows: np.ndarray) -> "Journal":
        """The same journal, for work on these rows alone."""
        return replace(self, places=lambda some: self.places(rows[some]))

    def repaired(self, kind: str, evidence: str, fix: str, *joints: str) -> None:
        """Record a fault that needs no action."""
        self.findings.append(Finding(kind, "repaired", self.source, evidence, fix, joints))

    def note(self, kind: str, evidence: str, fix: str, *joints: str) -> None:
        """Record an assumption."""
        self.findings.append(Finding(kind, "note", self.source, evidence, fix, joints))
