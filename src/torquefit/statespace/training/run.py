"""One optimisation from start to end: the stopping rules of thesis sec. 3.5.4, and checkpoints."""

import contextvars
import threading
import time
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import numpy as np

from torquefit.errors import InputError, notice
from torquefit.files import atomic_file
from torquefit.statespace.models.system import Member
from torquefit.statespace.training.settings import Settings
from torquefit.statespace.training.task import FAILED

State = dict[str, np.ndarray]
"""All that an optimiser needs to go on, so that a resumed run equals an unbroken one."""

CHECKPOINT = "checkpoint.npz"
"""The name of the file in a result's folder."""
SAVE_SECONDS = 10.0
FORMAT_VERSION = 1


class Optimiser(Protocol):
    @property
    def checks(self) -> int:
        """How many calls of `advance` make the whole run."""

    def begin(self) -> State: ...

    def advance(self, state: State, check: int) -> State | None:
        """The state at the next check, or None if nothing more can be gained."""

    def member(self, state: State) -> Member | None:
        """The model in `state`; None if it breaks a constraint."""


class Checkpoint:
    """The states of all runs of a search, by key, kept in the file `path` if there is one."""

    def __init__(self, path: Path | None = None, resume: bool = False) -> None:
        self._path, self._saved = path, time.monotonic()
        self.runs: dict[str, State] = {}
        self.interrupted = False
        self.deadline = np.inf
        self._lock = threading.Lock()
        self._context = contextvars.copy_context()  # It says whose result the file is.
        if resume and path is not None:
            self._read(path)

    @property
    def over(self) -> bool:
        return self.interrupted or time.monotonic() > self.deadline

    def keep(self, key: str, entry: State) -> None:
        with self._lock:
            self.runs[key] = entry
            if time.monotonic() - self._saved > SAVE_SECONDS:
                self._context.run(self.save)

    def save(self) -> None:
        if self._path is not None:
            arrays = {f"{key}/{n}": a for key, run in self.runs.items() for n, a in run.items()}
            with atomic_file(self._path) as draft, open(draft, "wb") as file:
                np.savez(file, allow_pickle=False, version=FORMAT_VERSION, **arrays)
        self._saved = time.monotonic()

    def _read(self, path: Path) -> None:
        if not path.exists():
            notice(f"{path}: there is no checkpoint to resume, so training starts afresh.")
            return
        try:
            with np.load(path, allow_pickle=False) as arrays:
                if arrays["version"] > FORMAT_VERSION:
                    raise ValueError("a newer torquefit wrote it")
                # Before 2.2, NumPy stores the option `allow_pickle` as if it were an array.
                for name in set(arrays.files) - {"version", "allow_pickle"}:
                    key, part = name.split("/")
                    self.runs.setdefault(key, {})[part] = arrays[name]
        except (OSError, ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile) as error:
            raise InputError(
                f"{path}: not a checkpoint that can be read ({error}). Run without --resume."
            ) from None


def should_stop(scores: np.ndarray, settings: Settings) -> bool:
    """The rules on the held-out `scores` so far. The first is that of the untrained model."""
    stale = len(scores) - 1 - int(np.argmin(scores))
    rises = np.diff(scores[-(settings.rising or 0) - 1 :]) > 0
    return bool(
        (settings.patience is not None and stale >= settings.patience)
        or (settings.rising is not None and rises.sum() >= settings.rising)
        or (settings.target is not None and scores.min() <= settings.target)
    )


def optimise(
    optimiser: Optimiser,
    score: Callable[[Member], float],
    settings: Settings,
    checkpoint: Checkpoint,
    key: str,
    tick: Callable[[float], None],
    only_last: bool = False,
) -> tuple[Member | None, np.ndarray]:
    """The best model at any check, and the score at each. Ctrl-C and the deadline end it early.

    With `only_last` the checks between the first and the last are not scored, and are NaN.
    """

    def judge(state: State) -> float:
        member = optimiser.member(state)
        return np.inf if member is None else min(score(member), FAILED)

    def part(entry: State, prefix: str) -> State:
        return {n.removeprefix(prefix): a for n, a in entry.items() if n.startswith(prefix)}

    def pack(state: State, best: State, scores: np.ndarray, done: bool) -> State:
        entry = {f"best.{name}": array for name, array in best.items()}
        if not done:
            entry |= {f"last.{name}": array for name, array in state.items()}
        return entry | {"scores": scores, "done": np.array(done)}

    if key not in checkpoint.runs:
        first = optimiser.begin()
        checkpoint.keep(key, pack(first, first, np.array([judge(first)]), False))
    try:
        while not (entry := checkpoint.runs[key])["done"] and not checkpoint.over:
            best, scores = part(entry, "best."), entry["scores"]
            state = optimiser.advance(part(entry, "last."), len(scores) - 1)
            scores = scores if state is None else np.append(scores, np.nan)
            done = state is None or len(scores) > optimiser.checks
            state = state or part(entry, "last.")
            if np.isnan(scores[-1]) and (done or not only_last):
                scores = np.append(scores[:-1], judge(state))
                best = state if scores[-1] < np.nanmin(scores[:-1]) else best
            done = done or (not only_last and should_stop(scores, settings))
            checkpoint.keep(key, pack(state, best, scores, done))
            tick((len(scores) - 1) / optimiser.checks)
    except KeyboardInterrupt:
        checkpoint.interrupted = True
    entry = checkpoint.runs[key]
    unjudged = np.isnan(entry["scores"][-1])
    return optimiser.member(part(entry, "last." if unjudged else "best.")), entry["scores"]
