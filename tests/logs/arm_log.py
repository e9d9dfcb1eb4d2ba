"""One small log of the two-link arm, and the check that a reader gave it back."""

import numpy as np

from tests.robots import two_link
from torquefit.logs.read import read_recording
from torquefit.robot.setup.root import load_setup

ROBOT = two_link()
NAMES = ["time", "q_shoulder", "q_elbow", "tau_shoulder", "tau_elbow"]
TIME = np.round(np.arange(120) * 0.01, 2)
Q = np.round(np.c_[0.5 + np.sin(2 * TIME), np.cos(3 * TIME)], 6)
TAU = np.round(np.c_[1500 * np.cos(TIME) - 900, -5 * np.sin(4 * TIME)], 4)
VALUES = np.c_[TIME, Q, TAU]


def text(delimiter=",", names=NAMES, values=VALUES, number=repr, end="\n"):
    rows = [names] * bool(names) + [[number(cell) for cell in row] for row in values.tolist()]
    return "".join(delimiter.join(row) + end for row in rows)


def read(source, log=None, robot=ROBOT, setup=None, **options):
    return read_recording(source, robot, load_setup({"log": log or {}, **(setup or {})}), **options)


def saved(folder, content, name="log.csv"):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def assert_clean(recording, tolerance=1e-12):
    assert recording.joints == ("shoulder", "elbow")
    np.testing.assert_allclose(recording.time - recording.time[0], TIME, rtol=0, atol=1e-9)
    np.testing.assert_allclose(recording.q, Q, rtol=tolerance, atol=tolerance)
    np.testing.assert_allclose(recording.tau, TAU, rtol=tolerance, atol=tolerance)


def kinds(recording):
    return [(finding.kind, *finding.joints) for finding in recording.findings]
