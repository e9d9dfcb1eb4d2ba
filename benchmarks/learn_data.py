"""The public benchmarks of `learn` as data frames, and their protocol."""

import os
from dataclasses import dataclass

import numpy as np
import polars as pl
import scipy.io

from benchmarks.common import DATA
from torquefit.numerics.metrics import nrmse, rmse
from torquefit.report.learn import describe
from torquefit.workflows.learn import learn
from torquefit.workflows.predict import predict


@dataclass(frozen=True)
class Benchmark:
    """A free run of `test` from its first `warmup` outputs. `unit` None means NRMSE."""

    train: list
    test: pl.DataFrame
    inputs: list
    outputs: list
    warmup: int
    unit: str | None

    def learn(self, **options):
        """The test record is not passed, so it can choose nothing."""
        return learn(self.train, inputs=self.inputs, outputs=self.outputs, **options)

    def run(self, model, **options):
        return predict(model, self.test, warmup=self.warmup, **options)[self.outputs].to_numpy()

    def error(self, model, **options):
        pair = (
            self.run(model, **options)[self.warmup :],
            self.test[self.outputs].to_numpy()[self.warmup :],
        )
        return float(np.mean((rmse if self.unit else nrmse)(*pair)))


def _frame(step, **columns):
    columns = {name: np.ravel(values).astype(float) for name, values in columns.items()}
    return pl.DataFrame({"time": step * np.arange(len(columns["u"])), **columns})


def tanks():
    data = scipy.io.loadmat(DATA / "tanks" / "dataBenchmark.mat")
    train, test = (_frame(4.0, u=data[f"u{part}"], y=data[f"y{part}"]) for part in ("Est", "Val"))
    return Benchmark([train], test, ["u"], ["y"], 50, "V")


def emps():
    files = (scipy.io.loadmat(DATA / "emps" / f"DATA_EMPS{end}.mat") for end in ("", "_PULSES"))
    train, test = (_frame(1e-3, u=data["vir"], y=1e3 * data["qm"]) for data in files)
    return Benchmark([train], test, ["u"], ["y"], 20, "mm")


def kr300():
    def read(path):
        return pl.read_csv(path, infer_schema_length=None).rename(lambda name: name.split()[0])

    folder, joints = DATA / "kr300" / "benchmark", [f"a{i}" for i in range(1, 7)]
    train = [read(path) for path in sorted(folder.glob("train_*.csv"))]
    inputs, outputs = [f"motor_tau_{j}" for j in joints], [f"q_{j}" for j in joints]
    return Benchmark(train, read(folder / "test.csv"), inputs, outputs, 20, None)


def print_search(metrics):
    """The models that were tried, with their held-out scores."""
    for each in metrics["candidates"]:
        print(
            f"  {'*' if each['chosen'] else ' '} {each['score']:.4f} {describe(each['settings'])}"
        )
    errors = f"{metrics['training']['nrmse']:.4f}, held out {metrics['held_out']['nrmse']:.4f}"
    print(f"  {metrics['members']} members; NRMSE in training {errors}", flush=True)


def cpu_seconds():
    """Processor time so far, that of the C compiler included."""
    return sum(os.times()[:4])
