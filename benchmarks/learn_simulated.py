"""The defaults of `learn` on simulated systems unlike the public benchmarks.

python -m benchmarks.learn_simulated [NAME...] [--times N]
"""

import argparse
import math
import resource

import numpy as np
import scipy.signal

from benchmarks.common import print_table
from benchmarks.learn_data import cpu_seconds, print_search
from torquefit.report.learn import describe
from torquefit.workflows.learn import learn


def _band(rng, rows, share):
    """Noise of unit variance below `share` of the Nyquist frequency."""
    spectrum = np.fft.rfft(rng.normal(size=rows))
    spectrum[int(share * len(spectrum)) :] = 0
    signal = np.fft.irfft(spectrum)
    return signal / signal.std()


def duffing(rng, rows):
    """A lightly damped hardening oscillator at 70 Hz, sampled at 600 Hz."""
    fine = _band(rng, 8 * rows, 0.6 / 8)
    x, v, h, y = 0.0, 0.0, 2 * np.pi * 70 / 4800, []
    for force in fine.tolist():
        y.append(x)
        v += h * (0.4 * force - 0.09 * v - x - 0.15 * x**3)
        x += h * v
    return 600, fine[::8], np.array(y[::8])


def wiener_hammerstein(rng, rows):
    """Two third-order filters about a one-sided saturation, at 50 kHz."""
    u = _band(rng, rows, 0.4)
    inner = scipy.signal.lfilter(*scipy.signal.cheby1(3, 0.5, 0.17), u)
    inner -= 0.7 * np.logaddexp(0, 8 * (inner - 0.4)) / 8
    return 50_000, u, scipy.signal.lfilter(*scipy.signal.cheby2(3, 40, 0.3), inner)


def rectified(rng, rows):
    """The absolute value of a resonant third-order system's output, under random steps."""
    u = np.repeat(rng.uniform(-0.7, 2.0, rows // 5), 5)
    plant = scipy.signal.cont2discrete(([6000], np.polymul([1, 10], [1, 8, 600])), 0.02)
    return 50, u, np.abs(scipy.signal.lfilter(plant[0][0], plant[1], u))


def axis(rng, rows):
    """A carriage with dry friction under position control, at 500 Hz. The long log repeats one
    programme of moves; in the short one, force pulses disturb it."""
    speeds = np.repeat([0.03, 0, 0.09, 0, 0.15, 0], [500, 60, 400, 60, 300, 60])
    speeds = np.convolve(np.append(speeds, -speeds), np.ones(40) / 40, "same")
    pulses = 60.0 * (np.arange(rows) % 700 < 150) * (rows <= 10_000)
    x, v, h, u, y = 0.0, 0.0, 1 / 500, [], []
    for target, pulse in zip(h * np.resize(speeds, rows).cumsum(), pulses, strict=True):
        u.append(3e5 * (target - x) - 6e3 * v + pulse + rng.normal())
        y.append(x)
        for _ in range(4):
            v += h / 4 * (u[-1] - 150 * v - 25 * math.tanh(v / 1e-3) + 2) / 60
            x += h / 4 * v
    return 500, np.array(u) + rng.normal(size=rows), np.array(y)


CASES = {
    "duffing": (duffing, 60_000, 0.003),
    "wiener-hammerstein": (wiener_hammerstein, 100_000, 0.003),
    "rectified": (rectified, 800, 0.03),
    "axis": (axis, 11_040, 1e-5),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CASES))
    parser.add_argument("--times", type=int, default=1, help="multiplies the training rows")
    arguments, rows = parser.parse_args(), []
    for name in arguments.names:
        (system, length, noise), rng, logs = CASES[name], np.random.default_rng(0), []
        length *= arguments.times
        for count in (length, min(length, 10_000)):
            rate, u, y = system(rng, count)
            y = y + noise * y.std() * rng.normal(size=count)
            logs.append({"time": np.arange(count) / rate, "u": u, "y": y})
        began = cpu_seconds()
        metrics = learn(logs[0], inputs="u", outputs="y", validate=logs[1]).metrics
        print_search(metrics)
        scores = [metrics["validation"][key] for key in ("linear_nrmse", "nrmse")]
        rows.append(
            [name, length, noise, *scores, cpu_seconds() - began, describe(metrics["settings"])]
        )
    print_table(["Simulated", "Rows", "Noise", "Linear", "Learned", "CPU seconds", "Chosen"], rows)
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MB")


if __name__ == "__main__":
    main()
