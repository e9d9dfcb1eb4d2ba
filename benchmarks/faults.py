"""Faults to inject into a clean log, each with the finding that must name it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from torquefit.codegen import native
from torquefit.diagnosis.run import diagnose
from torquefit.logs.read import read_recording
from torquefit.mechanics.rigid_body import gravity_torque
from torquefit.models.nominal import nominal_model

HARMLESS = {"uneven-sampling", "joint-order"}


@dataclass(frozen=True)
class Fault:
    """`inject` changes a dict of time, q, qd and tau in place. `joints` are indices."""

    name: str
    kind: str
    joints: tuple[int, ...]
    inject: Callable[[dict], None]


def weight(robot, setup, recording, gravity, payload=0.0):
    """The description's gravity torque along the log, with `payload` kg at the tip."""
    model = nominal_model(robot, setup, recording.joints)
    inertia = model.inertia + payload * model.payload_map[:, :, 0]
    torque = native.map_rows(lambda down, q: gravity_torque(model.tree, inertia, down, q))
    return torque(np.array(gravity, float), np.ascontiguousarray(recording.q))


def findings(robot, setup, recording, fault=None, validation=()):
    """What is reported when the log, with `fault` in it, is read again and checked."""
    columns = {name: recording.channels[name].copy() for name in ("q", "tau")}
    columns["time"] = recording.time.copy()
    if fault:
        fault.inject(columns)
    # Trying a finding's lines on the log changes no name, and would double the time.
    log = replace(read_recording(columns, robot, setup), reread=None)
    found = diagnose(robot, setup, [log], validation)
    return [finding for finding in found if finding.kind not in HARMLESS]


def is_named(fault, found, joints):
    """Whether findings of the fault's kind name its joints, and no others."""
    alike = [finding for finding in found if finding.kind == fault.kind]
    named = {joint for finding in alike for joint in finding.joints}
    return bool(alike) and (not fault.joints or named == {joints[i] for i in fault.joints})


def _change(channels, joints, function):
    def inject(columns):
        for channel in channels:
            columns[channel][:, joints] = function(columns[channel][:, joints])

    return inject


def _put(channel, rows, joint, value):
    def inject(columns):
        values = columns[channel].reshape(len(columns[channel]), -1)
        values[rows, joint] = value

    return inject


def joint_faults(recording, joint, scale, delay):
    """The faults of one joint. `scale` is its gear or drive gain; `delay` is in s."""
    time, q, tau = recording.time, recording.q[:, joint], recording.tau[:, joint]
    speed = np.gradient(np.interp(time, time[::5], q[::5]), time)
    fastest = int(np.abs(speed[50:-300]).argmax()) + 50
    second = slice(fastest, int(np.searchsorted(time, time[fastest] + 1.0)) + 1)
    farthest, hardest = (int(np.abs(each[20:-20]).argmax()) + 20 for each in (q, tau))
    cut = np.median(q[np.abs(speed) > 0.3 * np.abs(speed).max()]) + 0.01

    def velocity(columns):
        columns["qd"] = np.gradient(columns["q"], time, axis=0)
        columns["qd"][:, joint] *= -1

    cases = [
        ("sign of position", "sign-flipped", _change(["q"], joint, np.negative)),
        ("sign of torque", "sign-flipped", _change(["tau"], joint, np.negative)),
        ("sign of both", "sign-flipped", _change(["q", "tau"], joint, np.negative)),
        ("zero off by 0.3 rad", "zero-offset", _change(["q"], joint, lambda x: x + 0.3)),
        ("zero off by 90°", "zero-offset", _change(["q"], joint, lambda x: x - np.pi / 2)),
        ("degrees", "degrees", _change(["q"], joint, np.degrees)),
        ("current or motor torque", "torque-scale", _change(["tau"], joint, lambda x: x / scale)),
        (
            "delay",
            "torque-delay",
            _change(["tau"], joint, lambda x: np.interp(time - delay, time, x)),
        ),
        ("wrapped", "wrapped", _change(["q"], joint, lambda x: (x - cut) % (2 * np.pi) + cut)),
        ("one zero position", "spike", _put("q", farthest, joint, 0.0)),
        ("one zero torque", "spike", _put("tau", hardest, joint, 0.0)),
        ("1e226", "spike", _put("tau", fastest, joint, 1e226)),
        ("NaN", "missing-value", _put("q", fastest, joint, np.nan)),
        ("position frozen for 1 s", "frozen", _put("q", second, joint, q[fastest])),
        ("torque frozen for 1 s", "frozen", _put("tau", second, joint, tau[fastest])),
        (
            "saturated",
            "saturated",
            _change(["tau"], joint, lambda x: x.clip(*np.percentile(x, [3, 97]))),
        ),
        ("velocity disagrees", "velocity-mismatch", velocity),
        ("hardly moves", "hardly-moves", _change(["q"], joint, lambda x: x[0] + (x - x[0]) / 200)),
    ]
    return [Fault(name, kind, (joint,), inject) for name, kind, inject in cases]


def swaps(count):
    """Every pair of joints, with all its columns exchanged."""
    return [
        Fault("swapped", "joints-swapped", pair, _change(["q", "tau"], list(pair), np.fliplr))
        for pair in combinations(range(count), 2)
    ]


def log_faults(robot, setup, recording, scales, delay, payload=0.0):
    """The faults of all joints at once, and those of the clock."""
    time, every, whole = recording.time, tuple(range(len(scales))), slice(None)
    level = weight(robot, setup, recording, setup.gravity, payload)
    tilted = weight(
        robot, setup, recording, 9.81 * np.array([np.sin(0.17), 0, -np.cos(0.17)]), payload
    )
    middle, step = len(time) // 2, np.median(np.diff(time))
    noise = np.random.default_rng(0).uniform(-0.3, 0.3, len(time)) * step

    def gap(columns):
        columns.update(
            {name: np.delete(x, np.s_[middle : middle + 50], 0) for name, x in columns.items()}
        )

    def jitter(columns):
        steady = time[0] + step * np.arange(int(np.ptp(time) / step))
        for name in ("q", "tau"):
            columns[name] = np.column_stack([np.interp(steady, time, x) for x in columns[name].T])
        columns["time"] = steady + noise[np.arange(len(steady)) % len(noise)]

    def late(tau):
        return np.column_stack([np.interp(time - delay, time, x) for x in tau.T])

    return [
        Fault("all in degrees", "degrees", every, _change(["q"], whole, np.degrees)),
        Fault(
            "all current or motor torque",
            "torque-scale",
            every,
            _change(["tau"], whole, lambda x: x / scales),
        ),
        Fault("all torques late", "torque-delay", every, _change(["tau"], whole, late)),
        Fault(
            "gravity removed", "gravity-removed", (), _change(["tau"], whole, lambda x: x - level)
        ),
        Fault(
            "base tilted by 10°",
            "tilted-base",
            (),
            _change(["tau"], whole, lambda x: x + tilted - level),
        ),
        Fault("jitter", "jitter", (), jitter),
        Fault("gap", "gap", (), gap),
        Fault("repeated stamp", "time-repeated", (), _put("time", middle, 0, time[middle - 1])),
        Fault("backward stamp", "time-backward", (), _put("time", middle, 0, time[middle - 20])),
    ]
