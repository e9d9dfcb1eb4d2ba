"""Physical, hybrid and neural models outside their training data, on a simulated KR300."""

import numpy as np

from benchmarks.common import print_table
from benchmarks.unmodelled import UnmodelledRobot
from torquefit.identify.hybrid.families import fit_hybrid
from torquefit.identify.hybrid.neural import fit_neural
from torquefit.identify.physical.fit import physical as physical_fit
from torquefit.identify.prepare import prepare
from torquefit.logs.conditioning import steps
from torquefit.models.base import Predictor
from torquefit.numerics.metrics import nrmse
from torquefit.numerics.precision import float64
from torquefit.robot.load import load_robot

ELSEWHERE = np.array([1.5, 0.5, -1.2, 1.5, -1.2, 1.5])
CASES = {
    "like the training logs": {},
    "twice the speed": {"speed": 2.0},
    "poses never visited": {"centre": ELSEWHERE},
    "both": {"speed": 2.0, "centre": ELSEWHERE},
}


@float64
def main():
    robot, setup = load_robot("kr300", None)
    plant = UnmodelledRobot(robot, setup, [350, 400, 300, 110, 100, 90])
    time = np.arange(0, 60, 0.02)
    problem = prepare(robot, setup, [plant.log(seed, time) for seed in range(5)])
    hybrid = fit_hybrid(problem).model
    models = (physical_fit(problem).model, hybrid, fit_neural(problem).model)
    predictors = [Predictor(model, details=True) for model in models]
    rows = []
    for name, change in CASES.items():
        motion = plant.motion(99, time, **change)
        true = plant.torque(motion, time)
        physical, guarded, neural = (each.outputs(motion, steps(time)) for each in predictors)
        errors = [nrmse(each["tau"], true).mean() for each in (physical, guarded, neural)]
        used, strayed = (
            np.max(np.abs(each["tau"] - physical["tau"]) / hybrid.guard.bound)
            for each in (guarded, neural)
        )
        ratios = [error / errors[0] for error in errors[1:]]
        rows.append([name, errors[0], *ratios, guarded["fade"].mean(), used, strayed])
    header = ["Simulated test", "Physical NRMSE", "Hybrid / physical", "Neural / physical"]
    print_table([*header, "Mean fade", "Hybrid: most of bound", "Neural: most of that bound"], rows)


if __name__ == "__main__":
    main()
