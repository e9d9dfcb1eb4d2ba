import json
import shlex
import shutil
from dataclasses import replace

import jax
import numpy as np
import polars as pl
import pytest
import scipy.signal

from tests import systems
from tests.compatibility.metrics import assert_keys_kept
from tests.pages import assert_page
from torquefit.cli.app import main
from torquefit.errors import InputError
from torquefit.exports.c_check import self_test
from torquefit.numerics.precision import float64
from torquefit.numerics.workers import Workers
from torquefit.report.learn import verdict
from torquefit.robot.setup.root import load_setup
from torquefit.statespace.models.core import AffineNetwork
from torquefit.statespace.models.rollout import rollout
from torquefit.statespace.models.series import Series, Windows
from torquefit.statespace.models.system import as_series
from torquefit.statespace.training.trials import Trainer
from torquefit.workflows.learn import learn
from torquefit.workflows.predict import predict
from torquefit.workflows.system_logs import read_log

TRAIN, TEST = systems.duffing(600, 0), systems.duffing(300, 1)
SMALL = {"structure": "outputs", "states": 2, "hidden": 4, "activation": "tanh", "effort": 0.01}
SMALL |= {"inputs": "u", "outputs": "y", "ensemble": 1, "iterations": 30, "integrator": "rk4"}
SMALL |= {"hold": "constant"}
ADAM = SMALL | {"optimizer": "adam", "horizon": 20, "batch": 16, "iterations": 300}
ADAM |= {"integrator": "heun"}


def error(model, log=TEST, **options):
    predicted = predict(model, log, **({"warmup": 10} | options))["y"].to_numpy()
    return np.std((predicted - log["y"])[10:]) / np.std(log["y"])


def weights(result):
    return np.concatenate([np.ravel(x) for x in jax.tree.leaves(result.model.model.members)])


@pytest.fixture(scope="module")
def plain():
    return learn(TRAIN, **SMALL)


def test_the_command_writes_a_model_that_beats_the_linear_one(tmp_path, plain, capsys):
    for name, log in (("train", TRAIN), ("test", TEST)):
        pl.DataFrame(log).write_csv(tmp_path / f"{name}.csv")
    flags = [f"--{name}={value}" for name, value in SMALL.items()]
    with pytest.raises(SystemExit) as done:
        main(
            [
                "learn",
                f"{tmp_path}/train.csv",
                f"--validate={tmp_path}/test.csv",
                f"--out={tmp_path}/o",
                *flags,
            ]
        )
    assert done.value.code == 0
    assert "Free-run error" in capsys.readouterr().out
    folder = tmp_path / "o"
    assert {p.name for p in folder.glob("[!.]*")} == {
        "model.tqf",
        "metrics.json",
        "report.html",
        "c",
    }
    assert_keys_kept("learn", folder / "metrics.json")
    scores = json.loads((folder / "metrics.json").read_text())["validation"]
    assert scores["nrmse"] < 0.1 * scores["linear_nrmse"]
    # The same seed gives the same model, so the validation log chose nothing.
    assert error(folder / "model.tqf") == error(plain.model)
    assert self_test(folder / "c") or not shutil.which("cc")


def test_the_advised_command_runs_with_the_options_that_were_given(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, log in (("train", TRAIN), ("new", TEST)):
        pl.DataFrame(log).write_csv(f"{name}.csv")
    flags = [f"--{name}={value}" for name, value in SMALL.items()]
    with pytest.raises(SystemExit, match="0"):
        main(["learn", "train.csv", "--out=o", "--no-saturation", "--per-state", *flags])
    lines = capsys.readouterr().out.splitlines()
    with pytest.raises(SystemExit, match="0"):
        main(shlex.split(next(line for line in lines if "--validate new.csv" in line))[1:])
    first, again = (json.loads((tmp_path / x / "metrics.json").read_text()) for x in ("o", "o-2"))
    assert again["settings"] == first["settings"] and not again["settings"]["saturation"]
    assert again["validation"]["logs"] == ["new.csv"]


def test_stretches_to_leave_out_are_not_silently_learned_from():
    with pytest.raises(InputError, match="learn takes no stretches"):
        learn(TRAIN, **SMALL, setup={"log": {"leave_out": [{"rows": [1, 100]}]}})


@pytest.mark.parametrize(
    ("outputs", "words"),
    [(["y", "z"], "leaves out what is constant there: z"), (["z"], "every output is constant")],
)
def test_an_output_that_is_constant_in_the_validation_log_has_no_nrmse(tmp_path, outputs, words):
    train, test = TRAIN | {"z": 2 * TRAIN["y"]}, TEST | {"z": np.full(300, 0.1)}
    options = SMALL | {"outputs": outputs, "iterations": 2, "structure": "latent"}
    metrics = learn(train, validate=test, out=tmp_path, **options).metrics
    scores = {name: each["nrmse"] for name, each in metrics["validation"]["outputs"].items()}
    assert scores["z"] is None
    assert metrics["mean_nrmse"] == scores.get("y")
    assert words in (tmp_path / "report.html").read_text()
    assert_page(tmp_path / "report.html")


def test_a_diverging_free_run_gets_a_verdict(plain):
    lost = plain.metrics | {"validation": {"nrmse": None, "linear_nrmse": 0.5, "constant": []}}
    assert verdict(lost)[::2] == ("The model's free run diverges on the validation logs.", "poor")


def test_a_model_predicts_at_other_rates_and_without_outputs(plain):
    for step in (0.04, 0.3):
        assert error(plain.model, systems.duffing(200, 2, step=step)) < 0.1
    free = predict(plain.model, {"u": TEST["u"]}, details=True)
    assert free.columns == ["time", "y", "y_spread"]
    assert np.std((free["y"].to_numpy() - TEST["y"])[100:]) < 0.02
    with pytest.raises(InputError, match="'y'"):
        predict(plain.model, {"u": TEST["u"]}, warmup=5)


def test_uneven_steps_and_missing_outputs_are_used_as_they_are():
    log = systems.duffing(600, 3, jitter=0.4)
    log["y"][np.random.default_rng(0).random(600) < 0.3] = np.nan
    assert error(learn(log, **SMALL).model) < 0.03


def test_rounded_stamps_give_their_even_clock_and_a_lost_row_stays_lost():
    def read(time):
        return read_log({"time": time, "u": np.sin(np.arange(len(time)))}, ["u"], load_setup(None))

    even = np.arange(5000) / 51_200
    for stamps in (even.round(6), (even + 10).astype(np.float32)):
        np.testing.assert_allclose(np.diff(read(stamps).time), even[1], rtol=1e-4)
    for step in (0.001, 0.002):
        lost = np.delete(step * np.arange(500), 250)
        np.testing.assert_array_equal(read(lost).time, lost)


def test_a_long_pause_starts_a_new_run_in_training_and_in_scoring():
    later = TEST | {"time": TEST["time"] + 3600}
    log = {name: np.append(TRAIN[name], later[name]) for name in TRAIN}
    assert learn(log, validate=log, **SMALL).metrics["validation"]["nrmse"] < 0.03


def test_a_state_that_stays_at_a_limit_is_told_from_a_saturating_sensor():
    u, level = systems.excitation(600), np.zeros(600)
    for row in range(599):
        level[row + 1] = min(0.9 * level[row] + 0.2 * u[row], 0.8)
    options = SMALL | {"states": 1, "hidden": 2, "iterations": 15, "effort": 0.2}
    options |= {"weight_decay": 1e-6, "input_affine": True, "output_network": False}
    log = {"time": 0.1 * np.arange(600), "u": u}
    tank = learn(log | {"y": level}, **options).metrics
    assert tank["settings"]["stops"]
    assert tank["held_out"]["nrmse"] < 0.01
    clipped = np.minimum(scipy.signal.lfilter([0, 0.2], [1, -0.9], u), 0.8)
    assert not learn(log | {"y": clipped}, **options).metrics["settings"]["stops"]


@pytest.mark.parametrize("method", ["derivatives", "encoder"])
def test_an_encoder_finds_the_initial_state(method):
    model = learn(TRAIN, **SMALL, initial_state=method).model
    assert model.model.members[0].encoder is not None
    assert error(model) < 0.05
    assert error(model, one_step=True) < 0.05


def test_a_known_initial_state_needs_no_warm_up():
    options = SMALL | {"structure": "second-order", "known_state": (0.5, -1.0)}
    predicted = predict(learn(TRAIN, **options).model, TEST)["y"].to_numpy()
    np.testing.assert_allclose(predicted[:20], TEST["y"][:20], atol=0.03)


def test_a_cross_validated_time_scale_is_the_best_of_its_grid():
    metrics = learn(TRAIN, **SMALL | {"iterations": 10}, normalization="cross-validated").metrics
    scores = {each["settings"]["time_scale"]: each["score"] for each in metrics["candidates"]}
    assert len(scores) == 7
    assert 0.85 * scores[metrics["settings"]["time_scale"]] <= min(scores.values())


def test_an_interrupted_run_keeps_its_best_model_and_resumes_to_the_same_end(tmp_path, plain):
    calls = []

    def interrupt(stage, fraction):
        calls.append(stage)
        if calls.count("Choosing the model") == 3 and stage == "Choosing the model":
            raise KeyboardInterrupt

    first = learn(TRAIN, **SMALL, out=tmp_path, progress=interrupt)
    assert first.interrupted
    assert error(tmp_path / "model.tqf") < first.metrics["training"]["linear_nrmse"]
    calls.clear()
    second = learn(TRAIN, **SMALL, out=tmp_path, resume=True, progress=lambda s, _: calls.append(s))
    assert "Linear models" not in calls
    np.testing.assert_array_equal(weights(second), weights(plain))
    assert not (tmp_path / "checkpoint.npz").exists()


@pytest.mark.usefixtures("patient_workers")
def test_the_model_does_not_depend_on_the_workers(monkeypatch):
    def fitted(threads):
        monkeypatch.setenv("TORQUEFIT_THREADS", threads)
        return weights(learn(TRAIN, **SMALL | {"ensemble": 3, "iterations": 10}))

    np.testing.assert_array_equal(fitted("1"), fitted("2"))


def test_ctrl_c_between_the_members_keeps_those_that_are_done(monkeypatch):
    monkeypatch.setenv("TORQUEFIT_THREADS", "2")
    monkeypatch.setattr(Workers, "_start_process", lambda _: None)
    train, finals = Trainer.train, []

    def interrupting(self, recipe, fold, *rest):
        if fold is None and len(finals.append(0) or finals) == 3:
            raise KeyboardInterrupt
        return train(self, recipe, fold, *rest)

    monkeypatch.setattr(Trainer, "train", interrupting)
    result = learn(TRAIN, **SMALL | {"ensemble": 4, "iterations": 10})
    assert (result.interrupted, result.metrics["members"]) == (True, 2)


def test_an_oversampled_log_is_learned_as_well_from_merged_rows(monkeypatch):
    time = np.arange(6000) / 1000
    force = np.sin(2 * time) + np.sin(3.1 * time)
    log = {"time": time, "u": force, "y": scipy.signal.lsim(([9], [1, 2, 9]), force, time)[1]}
    assert systems.task_of(log).oversampling >= 8
    strides, coarsened = [], Series.coarsened
    monkeypatch.setattr(
        Series, "coarsened", lambda *given: strides.append(given[2]) or coarsened(*given)
    )
    result = learn(log, inputs="u", outputs="y", model="linear", states=2, effort=0.01)
    poles = np.linalg.eigvals(result.model.model.members[0].system.core()[0])
    np.testing.assert_allclose(np.poly(poles), [1, 2, 9], rtol=0.01)
    assert max(strides) >= 8
    noisy = log | {"u": force + np.random.default_rng(0).normal(size=6000)}
    assert systems.task_of(noisy).oversampling == 1
    sparse = log | {"y": np.where(np.arange(6000) % 10, np.nan, log["y"])}
    assert systems.task_of(sparse).oversampling == 1


def test_merged_rows_keep_the_impulse_and_the_time_of_each_window():
    inputs = np.random.default_rng(0).normal(size=(40, 2))
    series = Series(inputs, np.arange(40.0)[:, None], np.append(np.full(39, 0.5), 0))
    merged = series.coarsened(Windows(np.array([0, 22]), np.array([22, 18])), 4, "constant")
    assert merged.outputs[:, 0].tolist() == [0, 4, 8, 12, 16, 20, 22, 26, 30, 34, 38]
    assert merged.records.lengths.tolist() == [6, 5]
    impulse = 0.5 * (inputs[:20].sum(axis=0) + inputs[22:38].sum(axis=0))
    np.testing.assert_allclose(merged.steps @ merged.inputs, impulse)


def test_scoring_on_windows_forgives_a_drift_that_a_free_run_does_not():
    drifting = replace(systems.oscillator(), dynamics=AffineNetwork(np.zeros((2, 3)), np.ones(2)))
    free, windows = (
        systems.task_of(TRAIN, horizon=10, warmup=4, scoring=how).score(systems.member(drifting), 0)
        for how in ("free-run", "windows")
    )
    assert windows < 0.2 * free


def test_a_trained_time_scale_moves_towards_the_systems_own():
    options = ADAM | {"start": "random", "per_state": False, "time_scale": 30.0}
    trained = learn(TRAIN, **options, normalization="trained").model.model.members[0].system
    assert np.exp(trained.log_time_scale) < 10.0


def test_training_holds_the_states_to_the_algebraic_constraint():
    def violation(weight):
        model = learn(TRAIN, **ADAM | {"states": 3}, constraint=weight).model.model
        record = (TEST["time"], TEST["u"][:, None], TEST["y"][:, None])
        series, (member,) = as_series([record], model.inputs, model.outputs), model.members
        states = rollout(member.system, series, series.records, member.rest[None])[0]
        return np.abs(float64(member.system.violation)(states, series.inputs)).mean()

    assert violation(1.0) < 0.5 * violation(1e-12)


def test_training_keeps_the_sector_condition():
    result = learn(TRAIN, **ADAM, stability="sector")
    assert result.metrics["certified"]
    assert result.metrics["training"]["nrmse"] < result.metrics["training"]["linear_nrmse"]


def test_a_run_that_blows_up_keeps_its_best_model():
    result = learn(TRAIN, **ADAM | {"iterations": 40}, learning_rate=1.0, loss="mae")
    assert result.metrics["training"]["nrmse"] < 1.1 * result.metrics["training"]["linear_nrmse"]


@pytest.mark.parametrize("kind", ["narx", "multi-model"])
def test_discrete_models_beat_the_linear_one(kind):
    options = {"lag": 2, "horizon": 3, "hidden": 8, "iterations": 1500, "ensemble": 1}
    result = learn(TRAIN, inputs="u", outputs="y", model=kind, effort=0.01, **options)
    assert error(result.model) < 0.7 * result.metrics["training"]["linear_nrmse"]


@pytest.mark.parametrize(
    ("log", "options", "words"),
    [
        (TRAIN, {"outputs": "u"}, "named twice"),
        (TRAIN, {"outputs": "z"}, "'z'"),
        (TRAIN | {"y": 0 * TRAIN["y"]}, {}, "never changes"),
        ({k: v[:20] for k, v in TRAIN.items()}, {}, "at least 40"),
        (TRAIN, {"structure": "second-order", "states": 1}, "at least 2 states"),
        (TRAIN, {"validate": TEST | {"y": np.nan * TEST["y"]}}, "y"),
        (TRAIN, {"validate": TEST | {"time": 1e4 * TEST["time"]}}, "unit of the time"),
    ],
)
def test_bad_input_is_named(log, options, words):
    with pytest.raises(InputError, match=words):
        learn(log, **SMALL | options)
