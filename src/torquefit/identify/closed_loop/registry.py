"""The closed-loop family of `fit`."""

from torquefit.identify.problem import Family

FAMILIES = {
    "closed-loop": Family(
        "torquefit.identify.closed_loop.fit:fit_closed_loop",
        "The physical model and the drive's gains, fitted by simulating the closed loop.",
        needs=("ref",),
    )
}
