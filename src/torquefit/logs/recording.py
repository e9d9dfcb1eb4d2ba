"""One log in memory: SI units, link side, joints bound by name."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from torquefit.numerics.arrays import JointRows, RowMask, RowValues

DERIVATIVES = ("q", "qd", "qdd", "qddd", "qdddd")
CHANNELS = (*DERIVATIVES, "tau", "ref", "link_q", "motor_q", "motor_qd", "temperature")


@dataclass(frozen=True)
class Finding:
    """Something wrong with a log or a description, with its evidence and its fix.

    `kind` is a short stable name such as "sign-flipped". A "repaired" finding needs no action,
    a "warning" is left to the user, and a "note" states an assumption.
    """

    kind: str
    level: Literal["note", "repaired", "warning"]
    source: str
    evidence: str
    fix: str
    joints: tuple[str, ...] = ()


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
            it was not logged or was masked as bad. Temperature is in degrees Celsius.
        usable: (rows,) False where the user left a stretch out of fitting and scoring.
        findings: What the reader repaired or assumed.
        stamps: (rows,) the time as it was logged, in s, where `time` is a repaired clock.
    """

    source: str
    time: RowValues
    joints: tuple[str, ...]
    channels: Mapping[str, JointRows]
    usable: RowMask
    findings: tuple[Finding, ...] = ()
    stamps: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.time)

    def warning(self, kind: str, evidence: str, fix: str, *joints: str) -> Finding:
        """A fault of this log that is left to the user."""
        return Finding(kind, "warning", self.source, evidence, fix, joints)

    def rows(self, part: slice) -> "Recording":
        """A stretch of the recording."""
        channels = {name: values[part] for name, values in self.channels.items()}
        stamps = None if self.stamps is None else self.stamps[part]
        return replace(
            self, time=self.time[part], channels=channels, usable=self.usable[part], stamps=stamps
        )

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
