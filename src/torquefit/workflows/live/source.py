"""What `watch` needs of a source of batches, and how a source reads its rows."""

from typing import Any, Protocol

from torquefit.logs.contents import find_contents
from torquefit.logs.joints import Joints
from torquefit.logs.read import LogSource, announce, load_recording
from torquefit.logs.recording import Recording
from torquefit.robot.description import Robot
from torquefit.robot.setup.root import Setup

MAX_BATCH_ROWS = 500_000


class Source(Protocol):
    """Batches of a running robot, in order.

    Attributes:
        cursor: Plain JSON from which a new source goes on after the last batch.
        received: A count that grows whenever data arrives.
        finished: Whether no more can come.
    """

    cursor: Any
    received: int
    finished: bool

    def poll(self, last: bool = False) -> Recording | None:
        """The next batch if it is complete, at once. With `last`, half a batch will do."""

    def close(self) -> None:
        """Let go of the file or the server."""


class BatchReader:
    """Reads batches as logs are read, but tells of each kind of finding only once."""

    def __init__(
        self, robot: Robot | None, setup: Setup, joints: tuple[str, ...], need: tuple[str, ...]
    ) -> None:
        # A stretch is counted from a log's first row, and would recur in every batch.
        log = setup.log.model_copy(update={"keep": [], "leave_out": []})
        self.setup, self.joints = setup.model_copy(update={"log": log}), joints
        self._known, self._need = Joints.of(robot, self.setup, joints), need
        self._told: set[str] = set()

    def read(self, rows: LogSource) -> Recording:
        """The rows in SI units on the link side."""
        found = find_contents(rows, self._known, self.setup, self._need)
        return load_recording(found, self._known, self.setup, self._need)

    def tell(self, recording: Recording) -> None:
        """Announce what is new among the findings."""
        announce(each for each in recording.findings if each.kind not in self._told)
        self._told |= {each.kind for each in recording.findings}
