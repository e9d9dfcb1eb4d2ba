"""The thesis's ranking of its network, hybrid and physical models on the KR300 benchmark.

python -m benchmarks.ranking [--seed 0] [--keep FILE.tqf]
"""

import argparse
import logging
import time

import numpy as np

from benchmarks.common import print_table
from benchmarks.datasets import splits
from torquefit.identify.families import recipes
from torquefit.identify.prepare import prepare
from torquefit.identify.scoring import HeldOut
from torquefit.models.base import Predictor
from torquefit.numerics.metrics import rmse, spread
from torquefit.numerics.precision import float64
from torquefit.storage.model_file import ModelFile, save

RUN = 606
"""The rows of each of the test record's six runs."""


@float64
def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", help="where to save the continuous model")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    robot, setup, train, test = splits()["kr300"].read()
    problem = prepare(robot, setup, train, seed=arguments.seed)
    (run,) = HeldOut(test, problem.conditioning).runs

    began = time.process_time()
    physical, network = (each.fit(problem) for each in recipes(["physical", "continuous"], {}))
    print(f"Fitted in {time.process_time() - began:.0f} CPU seconds.")
    if arguments.keep:
        save(
            ModelFile(network.model, "continuous", conditioning=problem.conditioning),
            arguments.keep,
        )
    physics, predictor = Predictor(physical.model)(run.motion, run.dt), Predictor(network.model)
    free, one_step = predictor(run.motion, run.dt), predictor.one_step(run.motion, run.dt, run.tau)
    torques = {
        "physical": physics,
        "continuous": free,
        "their mean, γ = 0.5": (physics + free) / 2,
        "continuous, given the last torque": one_step,
        "their mean, given the last torque": (physics + one_step) / 2,
        "the last torque itself": np.vstack([run.tau[:1], run.tau[:-1]]),
    }
    row = np.arange(len(run.dt))
    parts = {
        "All rows": run.use,
        "In motion": run.use & np.isin(row % RUN, np.arange(75, 525)),
        "After the first 7.5 s": run.use & (row >= 75),
    }

    def error(tau, rows):
        return np.mean(rmse(tau[rows], run.tau[rows]) / spread(run.tau[run.use]))

    rows = [[name, *(error(tau, rows) for rows in parts.values())] for name, tau in torques.items()]
    print_table(["Test NRMSE", *parts], rows)
    folds = [problem.error(fitted.out_of_fold).mean() for fitted in (physical, network)]
    print("On the training folds: physical {:.3f}, single members {:.3f}".format(*folds))


if __name__ == "__main__":
    main()
