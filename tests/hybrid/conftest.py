import numpy as np
import pytest

from benchmarks.unmodelled import UnmodelledRobot
from tests.robots import two_link
from torquefit.identify.prepare import prepare
from torquefit.numerics.precision import float64
from torquefit.robot.setup.root import load_setup


class Bench:
    """A simulated two-link arm, and its training logs."""

    time = np.arange(0, 40, 0.05)

    @float64
    def __init__(self):
        self.robot, self.setup = two_link(), load_setup({"fit": {"cutoff": 5}})
        self.plant = UnmodelledRobot(self.robot, self.setup, [3.0, 1.5])
        self.problem = self.problem_of([self.plant.log(seed, self.time) for seed in range(3)])

    def problem_of(self, logs):
        return prepare(self.robot, self.setup, logs)


@pytest.fixture(scope="package")
def bench():
    return Bench()
