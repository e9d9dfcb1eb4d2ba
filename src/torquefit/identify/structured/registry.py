"""The structured presets of `fit --model`."""

from torquefit.identify.problem import Family

_PRESETS = {
    "parametric": ("presets:parametric", "Newton-Euler with consistent inertias, by gradients"),
    "gp": ("gp_presets:gp", "the physical model and a Gaussian process on its residual"),
    "gp-kernel": ("rigid_kernel:gp_kernel", "a Gaussian process with the rigid-body kernel"),
    "gp-recursive": ("gp_presets:gp_recursive", "Gaussian-process residuals, joint by joint"),
    "lwpr": ("lwpr:lwpr", "the physical model and local linear models that can keep learning"),
    "lagrangian-gp": ("lagrangian_gp:lagrangian_gp", "a Gaussian process on the Lagrangian"),
    "delan": ("presets:delan", "networks for the inertia's Cholesky factor and the potential"),
    "lnn": ("presets:lnn", "a network for the Lagrangian"),
    "hnn": ("presets:hnn", "a network for the Hamiltonian"),
    "actuator": ("actuator:actuator", "a network on the history of position errors and speeds"),
    "blackbox-gp": ("gp_presets:blackbox_gp", "a Gaussian process with no physics"),
    "blackbox-network": ("presets:blackbox_network", "a plain network with no physics"),
}

FAMILIES: dict[str, Family] = {
    name: Family(f"torquefit.identify.structured.{function}", summary)
    for name, (function, summary) in _PRESETS.items()
}
