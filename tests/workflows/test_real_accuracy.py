"""The README's figures on real recordings, with a margin for rounding on other processors."""

import pytest

from benchmarks.datasets import splits
from torquefit import fit


@pytest.mark.parametrize(
    ("name", "model", "urdf"),
    # A URDF has no place for the offsets of the LWR's torque sensors.
    [("kr300", 0.126, 0.412), ("lwr4", 0.211, 0.750), ("pendulum", 0.440, 0.500)],
)
def test_the_physical_model_and_its_urdf_keep_their_accuracy(data, name, model, urdf):
    split = splits(data)[name]
    metrics = fit(split.robot, split.train, validate=split.test, setup=split.setup).metrics
    assert metrics["mean_nrmse"] < 1.05 * model
    assert metrics["exports"]["urdf"]["mean_nrmse"] < 1.05 * urdf
