"""What `watch` keeps on disk: a row for each batch, and all that a resumed run needs."""

import csv
import io
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torquefit.errors import InputError, notice
from torquefit.files import keep_copy, plain, write_json

FORMAT_VERSION = 1


class BatchHistory:
    """`history.csv` and `state.json` in `folder`.

    A row is appended first and the state is replaced after it, with the length of the history.
    Whenever a run is killed, the state is therefore whole, and a row beyond it is cut off.

    Attributes:
        state: What was last committed; empty for a new folder.
    """

    def __init__(self, folder: Path, identity: str) -> None:
        self.table, self._file = folder / "history.csv", folder / "state.json"
        self._identity = identity
        self.state: dict[str, Any] = self._read() if self._file.exists() else {}
        if not self.state:
            if self.table.exists() and self.table.stat().st_size:
                raise InputError(
                    f"{self.table}: exists without its state.json. Choose another --out."
                )
            self._commit({"batches": 0}, 0)
        self._cut(self.state["bytes"])

    def append(self, row: Mapping[str, Any], state: Mapping[str, Any]) -> None:
        """Record a batch and the state after it."""
        with open(self.table, "ab") as file:
            text = io.StringIO()
            cells = plain(row)
            lines = [cells.values()] if file.tell() else [cells.keys(), cells.values()]
            csv.writer(text, lineterminator="\n").writerows(lines)
            file.write(text.getvalue().encode())
            file.flush()
            os.fsync(file.fileno())
            self._commit({**state, "batches": self.state["batches"] + 1}, file.tell())

    def rows(self, most: int) -> list[dict[str, str]]:
        """About `most` evenly spaced rows and the last, so memory does not grow with time."""
        count = self.state["batches"]
        stride = 1 + count // most
        with open(self.table, newline="", encoding="utf-8") as file:
            return [
                r for i, r in enumerate(csv.DictReader(file)) if i % stride == 0 or i == count - 1
            ]

    def _cut(self, size: int) -> None:
        """Drop the row that a killed run left beyond `size` bytes. Anything else is an edit."""
        with open(self.table, "ab+") as file:
            end = file.tell()
            file.seek(max(size - 1, 0))
            last, beyond = file.read(1), file.read()
            row = b"%d," % (self.state["batches"] + 1)
            ours = last == b"\n" and row.startswith(beyond[: len(row)]) and b"\n" not in beyond[:-1]
            if size and end > size and not ours:
                notice(f"{self.table}: was changed, and is kept as {keep_copy(self.table)}.")
            file.truncate(min(size, end))

    def _commit(self, state: Mapping[str, Any], size: int) -> None:
        self.state = {"version": FORMAT_VERSION, "identity": self._identity, "bytes": size, **state}
        write_json(self._file, self.state)

    def _read(self) -> dict[str, Any]:
        try:
            state = json.loads(self._file.read_bytes())
            newer, other = state["version"] > FORMAT_VERSION, state["identity"] != self._identity
            int(state["bytes"] + state["batches"])
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{self._file}: is damaged. Choose another --out.") from None
        if newer:
            raise InputError(f"{self._file}: is from a newer torquefit. Upgrade torquefit.")
        if other:
            raise InputError(
                f"{self._file.parent}: holds the history of another model, or of other tracked "
                "parameters. Resume with the same ones, or choose another --out."
            )
        return state
