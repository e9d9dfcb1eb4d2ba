"""The neural and hybrid choices for `fit --model`."""

from torquefit.identify.problem import Family

_HYBRIDS = {
    "hybrid": "physics plus a bounded network that reads the motion and the physical terms",
    "residual": "physics plus a bounded network that corrects its error from the motion",
    "blend": "a weighted mean of the physical and the neural model",
    "informed": "a network for the whole torque, with the physical terms among its inputs",
    "friction-net": "rigid-body physics with a network in place of its friction",
    "physics-first": "serial: a network maps the physical torques to the measured ones",
    "network-first": "serial: a network shifts the motion that the physical model is given",
}

FAMILIES: dict[str, Family] = {
    "neural": Family(
        "torquefit.identify.hybrid.neural:fit_neural",
        "a continuous-time network ensemble with torque as a state; needs no description",
    ),
    **{
        name: Family(f"torquefit.identify.hybrid.families:fit_{name.replace('-', '_')}", summary)
        for name, summary in _HYBRIDS.items()
    },
}
