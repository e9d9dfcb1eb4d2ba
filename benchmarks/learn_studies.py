"""The thesis's smaller studies of continuous-time networks; `thesis_network` has the others.

python -m benchmarks.learn_studies [STUDY...] [--seeds N]
A study is the name of a function here. Figures go to docs/figures.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from benchmarks import learn_data
from benchmarks.common import print_table
from torquefit.errors import JobError
from torquefit.numerics.metrics import nrmse
from torquefit.workflows.certify import certify

FIGURES = Path(__file__).parents[1] / "docs" / "figures"
AS_IN_THE_THESIS = {
    "start": "random",
    "activation": "leaky_relu",
    "initial_state": "encoder",
    "lag": 5,
    "weight_decay": 1e-8,
    "ensemble": 1,
    "effort": 0.01,
    "saturation": False,
}


def _save(figure, name):
    FIGURES.mkdir(parents=True, exist_ok=True)
    figure.savefig(FIGURES / f"{name}.png", dpi=90)


def normalization(seeds):
    """Fig. 5.3: the tanks' test error against a fixed scalar normalisation factor."""
    tanks, ratios = learn_data.tanks(), [0.001, 0.01, 0.05, 0.25, 1, 4, 40]
    options = AS_IN_THE_THESIS | {"states": 4, "hidden": 16, "horizon": 128, "batch": 16}
    options |= {"iterations": 1000, "per_state": False, "integrator": "heun"}

    def error(ratio, seed):
        try:
            return tanks.error(tanks.learn(seed=seed, time_scale=4 / ratio, **options).model)
        except JobError:  # It diverged from the first step on.
            return np.inf

    errors = np.array([[error(ratio, seed) for seed in seeds] for ratio in ratios])
    print_table(
        ["T_s / τ", "Median, V", "Lowest", "Highest"],
        [[r, np.median(e), e.min(), e.max()] for r, e in zip(ratios, errors, strict=True)],
    )
    figure = Figure(figsize=(6, 3), layout="constrained")
    axes = figure.add_subplot(xlabel="T_s / τ", ylabel="test RMSE [V]", xscale="log", yscale="log")
    axes.plot(ratios, np.fmin(errors, 4), ".", color="C0")
    axes.plot(ratios, np.median(np.fmin(errors, 4), axis=1), color="C0")
    axes.set_yticks([0.25, 0.5, 1, 2, 4], ["0.25", "0.5", "1", "2", "≥ 4"])
    axes.minorticks_off()
    _save(figure, "learn-normalization")


def discrete(seeds):
    """Sec. 5.3: KR300 torque from motion, from 450 rows: a static network, and the same in Euler's
    scheme with the torques as its states."""
    robot = learn_data.kr300()

    def moving(log):
        rates = {f"{name}_d": np.gradient(log[name].to_numpy(), 0.1) for name in robot.outputs}
        rates |= {f"{name}d": np.gradient(values, 0.1) for name, values in rates.items()}
        return log.with_columns(pl.Series(name, values) for name, values in rates.items())

    inputs = [f"{name}{end}" for name in robot.outputs for end in ("", "_d", "_dd")]
    logs, test = [moving(log) for log in robot.train], moving(robot.test)[50:500]
    shared = {"hidden": (32, 32), "activation": "leaky_relu", "iterations": 1000, "ensemble": 1}
    shared |= {"weight_decay": 1e-8, "effort": 0.01, "start": "random"}
    euler = {"structure": "outputs", "states": 6, "integrator": "euler", "hold": "constant"}
    euler |= {"horizon": 1, "initial_state": "encoder", "lag": 1, "time_scale": 0.1}
    cases = [
        ("discrete, 450 rows", [logs[0][50:500]], {"model": "mlp"}),
        ("continuous, 450 rows", [logs[0][50:500]], euler),
        ("the same, trained on 16 steps", [logs[0][50:500]], euler | {"horizon": 16, "batch": 32}),
        ("discrete, all rows", logs, {"model": "mlp"}),
    ]
    figure, rows = Figure(figsize=(8, 3), layout="constrained"), []
    axes = figure.add_subplot(xlabel="time [s]", ylabel="motor torque of a2 [Nm]")
    axes.plot(test["time"], test[robot.inputs[1]], color="0.6", linewidth=3, label="measured")
    axes.set_ylim(np.mean(axes.get_ylim()) + np.ptp(axes.get_ylim()) * np.array([-1, 1]))
    for name, train, options in cases:
        case = learn_data.Benchmark(train, test, inputs, robot.inputs, 2, None)
        models = [case.learn(seed=seed, **shared, **options).model for seed in seeds]
        ahead = np.median([case.error(m, one_step=True) for m in models])
        rows.append([name, np.median([case.error(m) for m in models]), ahead])
        axes.plot(test["time"], case.run(models[0])[:, 1], linewidth=0.9, label=name)
    torques = test[robot.inputs].to_numpy()
    rows.append(["the last torque itself", None, nrmse(torques[1:-1], torques[2:]).mean()])
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=8)
    print_table(["Model", "NRMSE from the motion alone", "With the last measured torque"], rows)
    _save(figure, "learn-discrete")


def conditions(seeds):
    """What each stability condition costs in accuracy on the tanks."""
    tanks, rows = learn_data.tanks(), []
    options = {"structure": "outputs", "states": 2, "optimizer": "adam", "ensemble": 1}
    options |= {"iterations": 2000, "horizon": 128, "batch": 16, "effort": 0.01}
    for stability in ("none", "weak", "iss", "gas", "sector"):
        models = [tanks.learn(seed=seed, stability=stability, **options).model for seed in seeds]
        proved = sum(certify(model).certified for model in models)
        rows.append(
            [stability, np.median([tanks.error(m) for m in models]), f"{proved} of {len(models)}"]
        )
    print_table(["Kept in training", "Median test RMSE, V", "Certified"], rows)


def main():
    studies = {study.__name__: study for study in (normalization, discrete, conditions)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(studies))
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    for name in arguments.names:
        studies[name](range(arguments.seeds))


if __name__ == "__main__":
    main()
