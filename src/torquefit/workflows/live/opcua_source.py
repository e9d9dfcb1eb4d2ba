"""Batches from an OPC UA server, which a thread keeps reading while a batch is being fitted."""

import asyncio
import contextlib
import logging
import threading
import time
from collections import deque
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

import numpy as np
from asyncua import ua

from torquefit.errors import InputError, JobError, notice
from torquefit.logs.recording import Recording
from torquefit.workflows.live.opcua_client import PASSWORD, Nodes, NotGood, make_client
from torquefit.workflows.live.source import MAX_BATCH_ROWS, BatchReader

SERVED_NODES = {name: f"ns=2;s={name}" for name in ("time", "q", "qd", "tau", "ref")}
"""Those of `serve`, which stand where the setup names none."""
PATIENCE = 20.0
"""Seconds for which a server that has never answered is tried."""
_WAITING_BATCHES = 16
_SAMPLE_POLL, _BUFFER_POLL, _LONGEST_PAUSE = 0.004, 0.2, 5.0
_REFUSALS = ("Access", "Identity", "Certificate", "Security", "Signature")
_QUIET = logging.NullHandler()

Columns = dict[str, np.ndarray]


class OpcuaSource:
    """Reconnects for as long as it is open. The cursor is the time of the last row handed out."""

    def __init__(self, url: str, reader: BatchReader, seconds: float, cursor: Any) -> None:
        _check_url(url)
        self._url, self._reader, self._seconds = url, reader, seconds
        self._settings = reader.setup.live
        names = self._settings.nodes or SERVED_NODES
        self._nodes = Nodes(names, self._settings.joints or reader.joints)
        self.cursor = cursor if cursor and "time" in cursor else {}
        self.received, self.finished = 0, False
        self._latest = self.cursor.get("time", -np.inf)
        self._pending: list[Columns] = []
        self._batches: deque[Columns] = deque(maxlen=_WAITING_BATCHES)
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._failure: Exception | None = None
        self._answered = self._proven = False
        self._trouble, self._began = "no new samples", time.monotonic()
        self._statuses: set[str] = set()
        # The library logs every failed attempt with a traceback; one notice says the same.
        logging.getLogger("asyncua").addHandler(_QUIET)
        self._thread = threading.Thread(target=lambda: asyncio.run(self._follow()), daemon=True)
        self._thread.start()

    def poll(self, last: bool = False) -> Recording | None:
        if self._failure:
            raise self._failure
        if last and not self._answered:
            raise self._unreachable()
        with self._lock:
            if (
                last
                and self._pending
                and self._latest - self._pending[0]["time"][0] >= self._seconds / 2
            ):
                self._flush()
            if not self._batches:
                return None
            columns = self._batches.popleft()
        self.cursor = {"time": float(columns["time"][-1])}
        if len(columns["time"]) < 2:
            return self.poll(last)
        try:
            recording = self._reader.read(columns)
        except InputError as error:
            if not self._proven:
                raise InputError(f"{self._url}, as named in [live.nodes]: {error}") from None
            notice(f"{self._url}: skipped a batch. {error}")
            return self.poll(last)
        self._proven = True
        findings = tuple(replace(each, source=self._url) for each in recording.findings)
        recording = replace(recording, source=self._url, findings=findings)
        self._reader.tell(recording)
        return recording

    def close(self) -> None:
        self._closing.set()
        self._thread.join(timeout=10)

    def _unreachable(self) -> JobError:
        return JobError(
            f"{self._url}: no answer ({self._trouble}). Check the address and that the server "
            "runs; `torquefit serve` starts a simulated one."
        )

    async def _follow(self) -> None:
        began, pause, lost = time.monotonic(), 0.1, False
        while not self._closing.is_set():
            count = self.received
            try:
                await self._session(announce=lost)
            except Exception as error:
                self._trouble = str(error) or type(error).__name__
                if not self._answered:
                    self._failure = self._fatal(error, time.monotonic() - began)
                    if self._failure:
                        return
                elif not lost or self.received > count:
                    notice(f"{self._url}: lost the link at {_now()} ({self._trouble}); retrying.")
                    lost, pause = True, 0.1
                await asyncio.to_thread(self._closing.wait, pause)
                pause = min(1.5 * pause, _LONGEST_PAUSE)

    def _fatal(self, error: Exception, waited: float) -> Exception | None:
        """Before the first answer, a refusal is a mistake in the setup. Later it is a restart."""
        if isinstance(error, InputError):
            return error
        refused = any(word in type(error).__name__ for word in _REFUSALS)
        if refused or (isinstance(error, ua.UaError) and "endpoint" in str(error).lower()):
            return InputError(
                f"{self._url}: refused the connection ({self._trouble}). Check username, "
                f"certificate and policy under [live], and the variable {PASSWORD}."
            )
        # A resumed watch may well come up before its robot does.
        return self._unreachable() if waited > PATIENCE and not self.cursor else None

    async def _session(self, announce: bool) -> None:
        client = await make_client(self._url, self._settings)
        await client.connect()
        try:
            await self._nodes.resolve(client)
            while not self._closing.is_set():
                began = time.monotonic()
                try:
                    columns = await self._nodes.snapshot(client)
                except NotGood as status:
                    await self._wait_out(str(status))
                    continue
                if columns is None:
                    continue
                if announce:
                    notice(f"{self._url}: connected again at {_now()}.")
                self._answered, announce = True, False
                self._take(columns)
                usual = _BUFFER_POLL if self._nodes.buffered else _SAMPLE_POLL
                await asyncio.sleep(
                    max(0.0, began + (self._settings.poll or usual) - time.monotonic())
                )
        finally:
            with contextlib.suppress(Exception):
                await client.disconnect()

    async def _wait_out(self, status: str) -> None:
        """Skip a reading that is not Good. Only a server that never gave a good one is given up."""
        if status not in self._statuses:
            self._statuses.add(status)
            notice(f"{self._url}: {status} at {_now()}. Such readings are skipped.")
        self._trouble = status
        if not self._answered and not self.cursor and time.monotonic() - self._began > PATIENCE:
            self._failure = JobError(
                f"{self._url}: {status}, still after {PATIENCE:g} s. Check that the server is "
                "connected to the robot."
            )
            self._closing.set()
        await asyncio.sleep(self._settings.poll or _SAMPLE_POLL)

    def _take(self, columns: Columns) -> None:
        """Keep the rows that are new, and cut batches from them."""
        times, rows = np.unique(columns["time"], return_index=True)
        times, rows = times[np.isfinite(times)], rows[np.isfinite(times)]
        with self._lock:
            if len(times) and times[-1] < self._latest:  # The server's clock has started again.
                self._flush()
                self._latest = -np.inf
            rows = rows[times > self._latest]
            self.received += len(rows)
            while len(rows):
                times = columns["time"][rows]
                first = self._pending[0]["time"][0] if self._pending else times[0]
                count = int(times.searchsorted(first + self._seconds * (1 - 1e-6)))
                if count:
                    self._pending.append(
                        {key: value[rows[:count]] for key, value in columns.items()}
                    )
                    self._latest = times[count - 1]
                if count < len(rows) or len(self._pending) >= MAX_BATCH_ROWS:
                    self._flush()
                rows = rows[count:]

    def _flush(self) -> None:
        if self._pending:
            if len(self._batches) == _WAITING_BATCHES:
                notice("Fitting is slower than the data; the oldest waiting batches are dropped.")
            parts, self._pending = self._pending, []
            self._batches.append({key: np.concatenate([p[key] for p in parts]) for key in parts[0]})


def _now() -> str:
    return time.strftime("%H:%M:%S")


def _check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        valid = parts.scheme == "opc.tcp" and bool(parts.hostname) and parts.port != 0
    except ValueError:
        valid = False
    if "@" in url:
        raise InputError(
            f"--source: keep credentials out of the URL. Set username under [live], and the "
            f"password in the variable {PASSWORD}."
        )
    if not valid:
        raise InputError(f"--source: cannot use {url!r}. Write it as opc.tcp://HOST:PORT.")
