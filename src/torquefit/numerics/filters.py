"""The Butterworth low-pass. Importing `scipy.signal` for it would cost every command a second."""

import numpy as np
from scipy.linalg import lapack

from torquefit.numerics.arrays import JointRows


def zero_phase_low_pass(values: JointRows, cutoff: float, order: int) -> JointRows:
    """`values` filtered forward and back, each time from rest at the first value.

    `cutoff` is in cycles per sample, and `order` is even. The bilinear transform gives sections

        (1 + d w + w²) y[k] + 2 (w² − 1) y[k−1] + (1 − d w + w²) y[k−2]
            = w² (x[k] + 2 x[k−1] + x[k−2])

    with w = tan(π cutoff) and d = 2 sin(π (2 i + 1) / (2 order)): banded triangular systems in y.
    """
    w = np.tan(np.pi * cutoff)
    for _ in range(2):
        start, x = values[0], np.asfortranarray(values - values[0])
        for d in 2 * np.sin(np.pi * np.arange(1, order, 2) / (2 * order)):
            weights = np.array([1 + d * w + w * w, 2 * (w * w - 1), 1 - d * w + w * w])
            for _ in range(2):
                x[1:] += x[:-1]  # NumPy reads the old values, although the two overlap.
            x *= w * w / weights[0]
            bands = np.tile(weights / weights[0], (len(x), 1)).T
            x = lapack.dtbtrs(bands, x, uplo="L", diag="U", overwrite_b=True)[0]
        values = (x + start)[::-1]
    return values
