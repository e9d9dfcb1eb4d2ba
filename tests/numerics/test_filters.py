import numpy as np
import pytest
from scipy import signal

from torquefit.logs.conditioning import zero_phase_low_pass


@pytest.mark.parametrize("cutoff", [0.001, 0.05, 0.45])
def test_the_low_pass_is_scipys(cutoff):
    values = 3 + np.random.default_rng(0).normal(size=(5000, 3)).cumsum(axis=0)
    expected = signal.sosfiltfilt(signal.butter(4, 2 * cutoff, output="sos"), values, 0, padlen=0)
    np.testing.assert_allclose(zero_phase_low_pass(values, cutoff, 4), expected, atol=1e-8)
