"""One log in memory: SI units, link side, joints bound by name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from torquefit.numerics.arrays import JointRows, RowMask, RowValues

DERIVATIVES = ("q", "qd", "qdd", "qddd", "qdddd")
CHANNELS = (
    *DERIVATIVES, "tau", "ref", "link_q", "motor_q", "motor_qd", "temperature", "gain", "enabled",
    "voltage", "ref_qd", "ref_tau",
)  # fmt: skip


@dataclass(frozen=True)
class Finding:
    """Something wrong with a log or a description, with its evidence and its fix.

    `kind` is a short stable name such as "sign-flipped". A "repaired" finding needs no action,
    a "warning" is left to the user, and a "note" states an assumption. `setup` holds the keys of
    a setup file that cure it, if there are any.
    """

    kind: str
    level: Literal["note", "repaired", "warning"]
    source: str
    evidence: str
    fix: str
    joints: tuple[str, ...] = ()
    setup: Mapping[str, Any] = field(default_factory=dict, compare=False)


@dataclass(frozen=True)
class Recording:
    """One log of a robot, with one row per row of the source.

    Attributes:
        source: The file's name, for messages.
        time: (rows,) in s, strictly increasing; steps may be uneven.
        joints: The n logged joints, in the description's order where there is one.
        channels: (rows, n) arrays by the names in `CHANNELS`. `q` is always there: the link
            encoder where a joint has one, otherwise the motor encoder over the gear ratio.
            `link_q` and `motor_q` keep the two apart when a log has both. A cell is NaN where
            it was not logged or was masked as bad. Temperature is in degrees Celsius. All of
            them are in joint coordinates: a coupling has been taken out. A servo's `gain` is in
            its own unit, `enabled` is 0 while its torque is off, and `voltage` is in V.
            `ref_qd` and `ref_tau` are the speed and the feed-forward torque that it was sent.
        usable: (rows,) False where the user left a stretch out of fitting and scoring.
        findings: What the reader repaired or assumed.
        stamps: (rows,) the time as it was logged, in s, where `time` is a repaired clock.
        facts: What the file states of the whole recording, such as a pendulum's mass, in SI.
        starts: The rows at which the file says that a later run, such as an episode, begins.
        episodes: The file's own number for each run, the first included.
        origins: The logged quantity behind "q", "qd" and "tau", by (channel, joint).
        unread: Positions of the robot's other joints that the log has, by joint, in no order.
        reread: From another `Setup` to the same log as it is read with that.
    """

    source: str
    time: RowValues
    joints: tuple[str, ...]
    channels: Mapping[str, JointRows]
    usable: RowMask
    findings: tuple[Finding, ...] = ()
    stamps: np.ndarray | None = None
    facts: Mapping[str, float] = field(default_factory=dict)
    starts: tuple[int, ...] = ()
    episodes: tuple[int, ...] = ()
    origins: Mapping[tuple[str, str], str] = field(default_factory=dict, repr=False)
    unread: Mapping[str, np.ndarray] = field(default_factory=dict, repr=False, compare=False)
    reread: Callable[[Any], "Recording"] | None = field(default=None, repr=False, compare=False)

    def __len__(self) -> int:
        return len(self.time)

    def warning(self, kind: str, evidence: str, fix: str, *joints: str) -> Finding:
        """A fault of this log that is left to the user."""
        return Finding(kind, "warning", self.source, evidence, fix, joints)

    def rows(self, part: slice) -> "Recording":
        """A stretch of the recording."""
        channels = {name: values[part] for name, values in self.channels.items()}
        stamps = None if self.stamps is None else self.stamps[part]
        cut = replace(self, time=self.time[part], usable=self.usable[part], reread=None)
        return replace(cut, channels=channels, stamps=stamps, starts=(), episodes=())

    def runs(self) -> list["Recording"]:
        """One recording for each run that the file marks. The first keeps the findings."""
        if not self.starts:
            return [self]
        spans = zip(self.episodes, pairwise([0, *self.starts, len(self)]), strict=True)
        return [
            replace(
                self.rows(slice(*span)),
                source=f"{self.source} episode {number}",
                findings=() if span[0] else self.findings,
            )
            for number, span in spans
        ]

    @property
    def q(self) -> JointRows:
        """Joint positions, (rows, n) in rad or m."""
        return self.channels["q"]

    @property
    def tau(self) -> JointRows:
        """Measured joint torques, (rows, n) in Nm or N."""
        return self.channels["tau"]

    @property
    def rate(self) -> float:
        """The typical sampling rate in Hz."""
        return 1.0 / float(np.median(np.diff(self.time)))


@dataclass(frozen=True)
class Signals:
    """Named columns of a log of any system, in the log's own units.

    `time` is (rows,) in s and strictly increasing; `values` is (rows, len(names)), NaN where a
    cell is empty or was masked as bad. `stamps` is as in `Recording`.
    """

    source: str
    time: RowValues
    names: tuple[str, ...]
    values: np.ndarray
    findings: tuple[Finding, ...] = ()
    stamps: np.ndarray | None = None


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
