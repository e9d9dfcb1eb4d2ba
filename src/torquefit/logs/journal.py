"""Collects the findings about one table while it is read."""

from dataclasses import dataclass, field

from torquefit.logs.recording import Finding
from torquefit.logs.table import Places


@dataclass
class Journal:
    """The findings so far, and the means to name a row in the next one."""

    source: str
    places: Places
    findings: list[Finding] = field(default_factory=list)

    def repaired(self, kind: str, evidence: str, fix: str, *joints: str) -> None:
        """Record a fault that needs no action."""
        self.findings.append(Finding(kind, "repaired", self.source, evidence, fix, joints))

    def note(self, kind: str, evidence: str, fix: str, *joints: str) -> None:
        """Record an assumption."""
        self.findings.append(Finding(kind, "note", self.source, evidence, fix, joints))
