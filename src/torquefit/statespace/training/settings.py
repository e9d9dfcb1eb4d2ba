"""Every option of `learn`, once: its name, its choices and its help. Nothing heavy is imported."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Annotated, Any, Literal

from torquefit.errors import InputError, unknown

ADAPTIVE = ("bosh3", "dopri5", "tsit5", "dopri8")
LAGGED = ("mlp", "narx", "multi-output", "multi-model")


def _option(group: str, kind: type, text: str, default: Any = None, **rules: Any) -> Any:
    """`rules`: `choices`; `range`, inclusive; `many` for a list of values."""
    return field(default=default, metadata={"group": group, "kind": kind, "help": text, **rules})


def _choice(group: str, text: str, *choices: str, default: Any = None) -> Any:
    return _option(group, str, text, default, choices=choices)


def _count(group: str, text: str, most: int, least: int = 1, many: bool = False) -> Any:
    return _option(group, int, text, range=(least, most), many=many)


def _amount(
    group: str, text: str, default: Any = None, least: float = 1e-12, most: float = 1e12
) -> Any:
    return _option(group, float, text, default, range=(least, most))


@dataclass(frozen=True)
class Settings:
    """An option left at None is chosen from the data."""

    model: str = _choice(
        "Model", "The kind of model.", "state-space", "linear", *LAGGED, default="state-space"
    )
    structure: str | None = _choice(
        "Model",
        "What the states are: free, the outputs first, positions and velocities, or the same "
        "with positions that do not act back.",
        *("latent", "outputs", "second-order", "integrating"),
    )
    states: int | None = _count("Model", "States, augmented ones included.", 64)
    hidden: tuple[int, ...] | None = _count("Model", "Hidden layers, as 64,64.", 1024, many=True)
    activation: str | None = _choice(
        "Model",
        "The hidden units.",
        *("tanh", "relu", "leaky_relu", "sigmoid", "gauss", "linear", "softplus"),
    )
    output_network: bool | None = _option("Model", bool, "A network in the output equation too.")
    input_affine: bool | None = _option("Model", bool, "The networks see the states only.")
    saturation: bool = _option("Model", bool, "Clip outputs where a sensor saturates.", True)
    rate_bound: float | None = _amount("Model", "Bound on each z-scored state's rate, per second.")
    constraint: float = _amount("Model", "Weight of the algebraic-constraint network.", 0.0, 0.0)
    lag: int | None = _count("Model", "Past rows read by an encoder, NARX or forecast.", 500)
    ensemble: int | None = _count("Model", "Members of the ensemble.", 200)
    aggregate: str | None = _choice("Model", "How the members are joined.", "mean", "median")

    integrator: str | None = _choice(
        "Time", "The Runge-Kutta method.", "euler", "midpoint", "heun", "rk4", *ADAPTIVE
    )
    adjoint: bool = _option("Time", bool, "Adjoint gradients, for an adaptive method.", False)
    hold: str | None = _choice("Time", "The input between rows.", "constant", "linear")
    normalization: str = _choice(
        "Time",
        "How the time scale is found: from the linear model's states or spectrum, or otherwise.",
        *("linear", "spectrum", "trained", "cross-validated"),
        default="linear",
    )
    per_state: bool = _option("Time", bool, "A time scale for each state, not one for all.", True)
    time_scale: float | None = _amount("Time", "The time scale, in seconds.")
    initial_state: str = _choice(
        "Time",
        "How a run finds its first state.",
        *("fitted", "known", "zero", "derivatives", "encoder"),
        default="fitted",
    )
    known_state: tuple[float, ...] | None = _option(
        "Time", float, "The state in each log's first row.", range=(-1e300, 1e300), many=True
    )
    warmup: int | None = _count("Time", "Rows that set the initial state in scoring.", 10**6, 0)

    horizon: int | None = _count("Training", "Steps in a window; 1 trains one step ahead.", 10**6)
    scoring: str = _choice(
        "Training",
        "What models are chosen on: whole free runs, or held-out windows of --horizon steps.",
        *("free-run", "windows"),
        default="free-run",
    )
    loss: str = _choice(
        "Training",
        "What is minimised.",
        *("mse", "rmse", "nrmse", "mae", "pinball", "mape", "smape", "r2", "aic", "bic"),
        default="mse",
    )
    quantile: float = _amount("Training", "The quantile of the pinball loss.", 0.5, 1e-3, 0.999)
    weight_decay: float | None = _amount("Training", "Weight of the squared weights.", None, 0.0)
    optimizer: str | None = _choice(
        "Training", "The optimiser.", "gauss-newton", "adam", "adam+gauss-newton"
    )
    start: str = _choice(
        "Training", "The core's first values.", "linear", "random", default="linear"
    )
    learning_rate: float | None = _amount("Training", "Adam's largest step.", None, most=1.0)
    batch: int | None = _count("Training", "Windows in each step of Adam.", 4096)
    stability: str = _choice(
        "Training",
        "The condition kept in training. `weak` guarantees nothing.",
        *("none", "weak", "iss", "gas", "sector"),
        default="none",
    )
    barrier: str = _choice(
        "Training",
        "How that condition is kept.",
        *("progressive", "penalty", "log", "extreme"),
        default="progressive",
    )

    effort: float = _amount("Stopping", "Multiplies the work of the search.", 1.0, 0.01, 1000.0)
    iterations: int | None = _count("Stopping", "The most steps for one model.", 10**7)
    patience: int | None = _count("Stopping", "Stop after so many checks with no gain.", 10**6)
    rising: int | None = _count("Stopping", "Stop after so many ever worse checks.", 10**6)
    target: float | None = _amount("Stopping", "Stop at this held-out NRMSE.")
    time_limit: float | None = _amount("Stopping", "Stop all training after so many seconds.")

    @property
    def needs_adam(self) -> list[str]:
        """The options in use that Gauss-Newton cannot serve."""
        wanted = {
            "loss": self.loss != "mse",
            "stability": self.stability != "none",
            "constraint": self.constraint > 0,
            "normalization": self.normalization == "trained",
            "start": self.start == "random",
            "integrator": self.integrator in ADAPTIVE,
            "horizon": self.horizon is not None and self.horizon < 8,
            "model": self.model in LAGGED,
        }
        return [name for name, used in wanted.items() if used]


def read_settings(options: Mapping[str, Any]) -> Settings:
    """Check `options`. A list may be given as text with commas."""
    from torquefit.estimation.options import between, checked, many  # Slow to import.

    rules = {each.name: each.metadata for each in fields(Settings)}
    values = {}
    for name, value in options.items():
        if name not in rules:
            raise unknown("option", name, rules)
        if value is not None:
            rule = rules[name]
            kind: Any = Literal[rule["choices"]] if "choices" in rule else rule["kind"]
            kind = Annotated[kind, between(*rule["range"])] if "range" in rule else kind
            values[name] = checked(flag(name), value, many(kind) if rule.get("many") else kind)
    if "known_state" in values:
        values.setdefault("initial_state", "known")
    settings = Settings(**values)
    for clash, message in _clashes(settings, list(values)):
        if clash:
            raise InputError(message)
    return settings


def flag(name: str) -> str:
    """The command line's spelling of an option."""
    return "--" + name.replace("_", "-")


def _clashes(s: Settings, given: Sequence[str]) -> list[tuple[bool, str]]:
    stateful = (
        *("structure", "states", "output_network", "input_affine", "rate_bound", "constraint"),
        *("integrator", "hold", "normalization", "time_scale", "initial_state", "stability"),
    )
    idle = [flag(n) for n in stateful if n in given and getattr(s, n) != getattr(Settings, n)]
    return [
        (
            s.model in LAGGED and bool(idle),
            f"--model {s.model} has no states, so {', '.join(idle)} cannot apply. Drop one.",
        ),
        (
            s.optimizer not in (None, "adam") and bool(s.needs_adam),
            f"Gauss-Newton cannot train with this {', '.join(map(flag, s.needs_adam))}. "
            "Use --optimizer adam.",
        ),
        (
            s.scoring == "windows" and s.horizon is None,
            "--scoring windows needs the length of a window. Give --horizon.",
        ),
        (
            s.adjoint and s.integrator not in ADAPTIVE,
            f"--adjoint needs an adaptive --integrator: {', '.join(ADAPTIVE)}.",
        ),
        (
            (s.initial_state == "known") != (s.known_state is not None),
            "--initial-state known and --known-state go together. Give both or neither.",
        ),
        (
            bool(s.output_network) and s.structure not in (None, "latent"),
            "--output-network needs --structure latent; in the others the outputs are states.",
        ),
        (
            s.time_scale is not None and s.normalization in ("spectrum", "cross-validated"),
            f"--time-scale leaves nothing for --normalization {s.normalization}. Drop one.",
        ),
    ]
