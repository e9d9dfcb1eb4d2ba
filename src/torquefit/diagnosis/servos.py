"""Faults in a servo's log: a joint at its stop, a command off scale, a zero that is turned.

A servo lags its command by the torque that it needs, over its gain. So the lag is regressed on the
motion and on the links' load, and a fault is a reading of the log that halves what is left.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
from scipy.ndimage import maximum_filter1d

from torquefit.codegen import native
from torquefit.diagnosis.motion import sources
from torquefit.estimation.folds import evenly
from torquefit.logs.conditioning import derivatives
from torquefit.logs.lines import cured, scaled
from torquefit.logs.recording import Finding, Recording
from torquefit.models.nominal import nominal_model
from torquefit.numerics.arrays import Array, Float, JointRows, JointVector
from torquefit.robot.description import Robot
from torquefit.robot.setup.root import Setup

_HALVED = np.log(2)
_ROWS, _FEWEST_ROWS = 600, 50
_CUTOFF = 4.0
"""In Hz. An encoder's counts leave the acceleration usable below this."""
_FLOOR = 0.02
"""Of the lag's spread: else a noiseless log shows large savings in what is tiny."""
_VISIBLE = np.log(1e-3)
"""A drive that gives way to its load by less than a milliradian shows nothing of it."""
_OFF_SCALE = 1.25
"""Cables and seals act as springs, and change a joint's travel by less than this factor."""
_SHORT = 0.3
"""In rad."""
_TURNS = np.radians([*range(20, 181, 5), *range(-175, -19, 5)])
"""A smaller offset is a term of the fit."""
_AT_STOP, _RETURN = 0.03, 0.3
"""The share of its travel by which a stop may give way, and the seconds until a joint is back."""


@dataclass(frozen=True)
class ServoFaults:
    """The `findings`, each joint's `turn` to the description's zero, and the logs with that turn
    added and without the rows at a stop. `stopped` is for how many seconds that holds.
    """

    findings: tuple[Finding, ...]
    turn: JointVector
    logs: Sequence[Recording]
    stopped: float


def servo_faults(robot: Robot | None, setup: Setup, logs: Sequence[Recording]) -> ServoFaults:
    """Of logs that have the same joints. Without a `robot`, no zero can be judged."""
    joints, source = logs[0].joints, sources(logs)
    stops = list(_stops(logs))
    findings = [
        Finding(
            "at-stop",
            "warning",
            source,
            f"{joints[joint]} rests at {end:.3g} whenever its command is beyond that",
            "It meets a stop, or is too weak there. Keep the commands within its travel.",
            (joints[joint],),
        )
        for joint, _, end in stops
    ]
    free = [replace(log, usable=log.usable & ~_beyond(log, stops)) for log in logs]
    free = free if sum(log.usable.sum() for log in free) >= _FEWEST_ROWS else list(logs)
    stopped = sum((a.usable & ~b.usable).sum() / a.rate for a, b in zip(logs, free, strict=True))
    turn = np.zeros(len(joints))
    if (lags := _Lags.of(free)) is not None:
        loads = _loads(robot, setup, joints, lags)
        ratios = _ratios(lags, loads(turn))
        for name, found in ((j, r) for j, r in zip(joints, ratios, strict=True) if r != 1):
            simple = float(Fraction(found).limit_denominator(4))
            ratio = simple if abs(simple / found - 1) < _FLOOR * 2 else found
            keys = {"log": scaled(setup, "ref", {name: ratio}, joints, digits=2)}
            evidence = f"{name} moves {ratio:.2g} times as far as its command"
            first = "Correct the gear ratio or the unit of one of them"
            findings.append(cured(keys, "command-mismatch", source, evidence, name, first=first))
        if robot is not None and (ratios == 1).all():
            turn = _turn(lags, loads, [robot.joints[name].kind != "prismatic" for name in joints])
    for name, angle in ((j, a) for j, a in zip(joints, turn, strict=True) if a):
        size = {90: "a quarter turn", 180: "half a turn"}.get(round(abs(np.degrees(angle))))
        evidence = (
            f"{name} gives way under its load as if its zero were "
            f"{size or f'about {abs(np.degrees(angle)):.0f}°'} off the description's"
        )
        keys = {"log": {"offset": {name: round(setup.log.offset.get(name, 0) + float(angle), 4)}}}
        findings.append(cured(keys, "zero-offset", source, evidence, name))
    return ServoFaults(tuple(findings), turn, turned(free, turn), stopped)


def turned(logs: Sequence[Recording], turn: JointVector) -> list[Recording]:
    """With `turn` added to the commands and the positions."""
    return [
        replace(log, channels={**log.channels, **{k: log.channels[k] + turn for k in ("q", "ref")}})
        for log in logs
    ]


def follows_servo_law(logs: Sequence[Recording]) -> bool:
    """Whether the joints visibly lag their commands, with a torque that grows with that lag."""
    if (lags := _Lags.of(logs)) is None or lags.torque is None:
        return False
    # What a controller knows, and so neither the acceleration nor the direction of friction.
    known = [lags.own[..., :-2], np.stack([np.sin(lags.q), np.cos(lags.q)], axis=2)]
    torque = replace(lags, lag=lags.torque, own=np.concatenate(known, axis=2))
    saving = torque.left() - torque.left(lags.lag[..., None])
    return bool(
        np.median(saving) > _HALVED and np.log(np.median(lags.lag.std(axis=0))) > _VISIBLE + 1
    )


def _stops(logs: Sequence[Recording]) -> Iterator[tuple[int, int, float]]:
    """The joint, the side and the position of each end that commands go beyond in vain."""
    ref, q = (np.concatenate([log.channels[k][log.usable] for log in logs]) for k in ("ref", "q"))
    for joint, known in enumerate(np.isfinite(ref + q).T):
        for side in (1, -1) if known.sum() >= _FEWEST_ROWS else ():
            wanted, reached = side * ref[known, joint], side * q[known, joint]
            low, end = np.sort(reached)[[2, -3]]
            give, inside = _AT_STOP * (end - low), (wanted < end) & (wanted > low)
            if not (give and inside.any()):
                continue
            usual = np.quantile(np.abs(wanted - reached)[inside], 0.9)
            beyond = wanted > end + give + 2 * usual
            there = reached[beyond] > end - give
            # A weak servo that stalls once under its load has lagged long before.
            visits = np.count_nonzero(np.diff(beyond, prepend=False) & beyond)
            abrupt = visits > 1 or usual < 3 * give
            if abrupt and beyond.sum() > _RETURN * logs[0].rate and there.mean() > 0.9:
                yield joint, side, side * float(np.median(reached[beyond]))


def _beyond(log: Recording, stops: Sequence[tuple[int, int, float]]) -> np.ndarray:
    """The rows whose command is beyond a stop, or was so just before."""
    rows, late = np.zeros(len(log), bool), int(_RETURN * log.rate / 2)
    for joint, side, end in stops:
        rows |= side * (log.channels["ref"][:, joint] - end) > 0
    return maximum_filter1d(rows, 2 * late + 1, origin=late)


@dataclass(frozen=True)
class _Lags:
    """A sample of the low-passed logs. `own` is what a lag may follow beside the links' load."""

    lag: JointRows
    q: JointRows
    qd: JointRows
    qdd: JointRows
    own: Float[Array, "rows n _"]
    torque: JointRows | None

    @classmethod
    def of(cls, logs: Sequence[Recording]) -> "_Lags | None":
        parts = []
        for log in (log for log in logs if len(log) >= _FEWEST_ROWS):

            def smooth(values: np.ndarray, *orders: int, log: Recording = log) -> list[np.ndarray]:
                return derivatives(log.time, values, min(_CUTOFF, log.rate / 5), orders or [0])

            channels, ones = log.channels, np.ones(log.q.shape)
            lag = (channels["ref"] - log.q) * np.nan_to_num(channels.get("gain", ones), nan=1.0)
            q, qd, qdd = smooth(log.q, 0, 1, 2)
            summed = np.cumsum(np.nan_to_num(lag), axis=0) / log.rate
            sent = [summed, *(channels.get(name, 0 * q) for name in ("ref_qd", "ref_tau"))]
            own = [ones, qd, *smooth(channels["ref"], 1), *(smooth(each)[0] for each in sent)]
            own += [qdd, *smooth(np.sign(qd))]
            torque = smooth(channels.get("tau", 0 * q))[0]
            powered = (channels.get("enabled", ones) != 0).all(axis=1)
            rows = log.usable & powered & np.isfinite(lag).all(axis=1)
            parts.append(np.stack([*smooth(lag), q, qd, qdd, torque, *own], axis=2)[rows])
        if sum(map(len, parts)) < _FEWEST_ROWS:
            return None
        table = np.concatenate(parts)
        table = np.nan_to_num(table[evenly(np.arange(len(table)), _ROWS)])
        *motion, torque = np.moveaxis(table[..., :5], 2, 0)
        return cls(*motion, table[..., 5:], torque if torque.any() else None)  # type: ignore[call-arg]

    def solved(self, columns: np.ndarray, signed: bool) -> tuple[JointVector, np.ndarray]:
        """The logarithm of each joint's mean residual, and the coefficients of `columns`.

        Unless they are `signed`, a column counts only if the lag grows with it.
        """
        table = np.concatenate([columns, self.own], axis=2).swapaxes(0, 1)
        size, lag = np.abs(table).max(axis=1, keepdims=True) + 1e-9, self.lag.T[..., None]
        table, count, floor = table / size, columns.shape[2], _FLOOR * lag.std(axis=1) + 1e-9
        weights = np.ones_like(lag)
        for _ in range(3):  # Reweighted, as a contact must not decide.
            weighted = (weights * table).swapaxes(1, 2)
            ridge = 1e-8 * np.eye(table.shape[2])
            found = np.linalg.solve(weighted @ table + ridge, weighted @ lag)
            error = np.abs(lag - table @ found)
            usual = np.median(error, axis=1, keepdims=True) + floor[..., None]
            weights = usual / np.maximum(error, usual)
            table[..., :count] *= signed | (found[:, :count].swapaxes(1, 2) >= 0)
        return np.log(error.mean(axis=1) + floor)[:, 0], (found[..., 0] / size[:, 0])[:, :count]

    def left(self, columns: np.ndarray | None = None, signed: bool = False) -> JointVector:
        return self.solved(self.own[..., :0] if columns is None else columns, signed)[0]


_Loads = Callable[[JointVector], Float[Array, "rows n 2"]]


def _loads(robot: Robot | None, setup: Setup, joints: Sequence[str], lags: _Lags) -> _Loads:
    """From a turn of the zeros to the links' weight and the rest of their load."""
    if robot is None:
        return lambda _: np.stack([np.sin(lags.q), -np.sin(lags.q)], axis=2)
    links = nominal_model(robot, setup, joints)
    torque = native.map_rows(lambda _, row: links.link_torque(*row))

    def loads(turn: JointVector) -> np.ndarray:
        weight, whole = (torque(None, (lags.q + turn, k * lags.qd, k * lags.qdd)) for k in (0, 1))
        return np.stack([weight, whole - weight], axis=2)

    return loads


def _ratios(lags: _Lags, loads: np.ndarray) -> JointVector:
    """How far each joint moves for its command, or 1 where that is as it should be."""
    left, found = lags.solved(np.concatenate([lags.q[..., None], loads], axis=2), signed=True)
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = 1 / (1 + found[:, 0])
        # A load that is misread can pass for a spring, so it may have either sign.
        off = (lags.left(loads, signed=True) - left > _HALVED) & (ratio > 0)
        # A joint that friction holds for much of a short travel also falls short of it.
        off &= np.ptp(lags.q + lags.lag, axis=0) > _SHORT
        return np.where(off & (np.abs(np.log(ratio)) > np.log(_OFF_SCALE)), ratio, 1.0)


def _turn(lags: _Lags, loads: _Loads, turning: Sequence[bool]) -> JointVector:
    """The offsets, found one joint at a time, with which the weight explains the lags."""
    turn, quarters = np.zeros(len(turning)), np.pi / 2 * np.array([1, -1, 2])
    for _ in range(sum(turning)):
        now = lags.left(loads(turn))

        def cost(joint: int, angle: float, turn: np.ndarray = turn) -> JointVector:
            return lags.left(loads(turn + angle * np.eye(len(turn))[joint]))

        # Each link's weight is a sinusoid of the offset, so three others show where to look.
        open_joints = np.flatnonzero(np.array(turning) & (turn == 0)).tolist()
        tried = [(cost(j, a), j, a) for j in open_joints for a in quarters]
        left, joint, angle = min(tried, key=lambda each: each[0].sum())
        if ((now - left) * (now > _VISIBLE)).max() < _HALVED / 4:
            break
        other = min(((cost(joint, a), a) for a in _TURNS), key=lambda each: each[0].sum())
        left, angle = other if left.sum() - other[0].sum() > _HALVED / 2 else (left, angle)
        if min(((now - left) * (now > _VISIBLE)).max(), (now - left).sum()) < _HALVED:
            break
        turn[joint] = angle
    return turn
