"""Ordinary logs that resemble a fault or another format."""

import numpy as np
import pytest

from torquefit.logs.read import read_recording
from torquefit.robot.setup.root import load_setup

TIME = np.arange(100) / 100


@pytest.mark.parametrize("title", ["LOGGER EXPORT", "RRF leg"])
def test_a_title_is_not_taken_for_a_binary_signature(tmp_path, title):
    table = np.column_stack([TIME, np.sin(TIME), np.cos(TIME)])
    path = tmp_path / "log.csv"
    np.savetxt(path, table, delimiter=",", header=f"{title}\ntime,q_a,tau_a", comments="")
    np.testing.assert_allclose(read_recording(path, None, load_setup(None)).tau, table[:, 2:])
