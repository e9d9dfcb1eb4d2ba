"""What the reader knows of the joints before it opens a log."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from torquefit.errors import InputError, unknown
from torquefit.robot.description import Mimic, Robot
from torquefit.robot.setup.root import Setup


@dataclass(frozen=True)
class Joints:
    """`names` is every joint that a log may hold, and is empty if only the log can tell.

    `wanted` is those to read, if the caller insists. If they may have been `touched`, a spike of
    torque or speed is no fault.
    """

    names: tuple[str, ...]
    wanted: tuple[str, ...] | None
    locked: frozenset[str]
    robot: Robot | None
    touched: bool = False

    @classmethod
    def of(cls, robot: Robot | None, setup: Setup, wanted: tuple[str, ...] | None) -> Self:
        """The joints of `robot`, after checking those that `[log]` names against them."""
        locked = frozenset(setup.locks())
        if robot is None:
            return cls(tuple(wanted or ()), wanted, locked, None)
        log = setup.log
        listed = [name for name in log.joints or () if name]
        if len(set(listed)) < len(listed):
            raise InputError("setup, at log.joints: a joint is listed twice. Name each once.")
        sections: dict[str, Iterable[str]] = {
            "joints": listed, "names": log.names, "sign": log.sign, "offset": log.offset,
            "torque_sign": log.torque_sign,
            "torque_delay": log.torque_delay if isinstance(log.torque_delay, dict) else (),
        }  # fmt: skip
        for key in ("units", "scale", "wrap", "sign_bit", "mix"):
            tables = [each for each in getattr(log, key).values() if isinstance(each, dict)]
            sections[key] = [
                name for each in (*tables, log.mix if key == "mix" else ()) for name in each
            ]
        for key, names in sections.items():
            for name in names:
                if name not in robot.movable:
                    raise unknown("movable joint", name, robot.movable, f"setup, at log.{key}")
        return cls(robot.movable, wanted, locked, robot)

    @cached_property
    def followers(self) -> dict[str, Mimic]:
        """The joints that move in step with one of `names`, and so can be logged in its place."""
        every = self.robot.joints.values() if self.robot else ()
        laws = {x.name: self.robot.leader(x) for x in every if self.robot and x.mimic}
        return {
            name: law for name, law in laws.items() if law.multiplier and name not in self.names
        }

    def sliding(self, joint: str) -> bool | None:
        """Whether a joint is prismatic, if that is known."""
        return None if self.robot is None else self.robot.joints[joint].kind == "prismatic"

    def limits(self, joint: str) -> tuple[float, float]:
        """A joint's lowest and highest position; infinite if unknown."""
        described = self.robot and self.robot.joints[joint]
        return (described.lower, described.upper) if described else (-math.inf, math.inf)

    @property
    def usual_count(self) -> int:
        """How many joints a log is likeliest to hold."""
        return len(self.orders()[-1]) if self.names else 6

    def orders(self) -> list[tuple[str, ...]]:
        """What unnamed columns may stand for: all joints, the free ones, or all but the fingers."""
        free = arm = tuple(name for name in self.names if name not in self.locked)
        while arm and self.sliding(arm[-1]):
            arm = arm[:-1]
        return [order for order in (self.names, free, self.wanted, arm) if order]
