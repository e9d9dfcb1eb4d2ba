from dataclasses import replace

import numpy as np
import pytest

from torquefit.errors import InputError
from torquefit.exports.c_check import self_test
from torquefit.exports.c_model import write_c
from torquefit.identify.comparison import fit_all
from torquefit.identify.families import recipes
from torquefit.identify.physical.fit import physical as physical_fit
from torquefit.logs.conditioning import steps
from torquefit.logs.motion import Motion
from torquefit.models.base import Predictor
from torquefit.numerics.metrics import nrmse
from torquefit.robot.setup.root import load_setup
from torquefit.storage import model_file

SMALL = {"hidden": (12, 12), "shared_hidden": 16, "iterations": 600}
PLAIN = {"ensemble": 3, "mechanics": False}


def fit(name, problem, **options):
    return recipes([name], SMALL | options)[0].fit(problem)


class Trial:
    """A fitted model, run on unseen motion."""

    def __init__(self, bench, fitted):
        self.bench, self.fitted, self.model = bench, fitted, fitted.model
        self.predictor = Predictor(fitted.model, details=True)

    def run(self, **change):
        motion = self.bench.plant.motion(10, self.bench.time, **change)
        outputs = self.predictor.outputs(motion, steps(self.bench.time))
        true = self.bench.plant.torque(motion, self.bench.time)
        return outputs | {"error": nrmse(outputs["tau"], true).mean()}


@pytest.fixture(scope="module")
def physical(bench):
    return Trial(bench, physical_fit(bench.problem))


@pytest.fixture(scope="module")
def hybrid(bench):
    return Trial(bench, fit("hybrid", bench.problem))


@pytest.fixture(scope="module")
def neural(bench):
    return Trial(bench, fit("neural", replace(bench.problem, robot=None), **PLAIN))


@pytest.fixture(scope="module")
def continuous(bench):
    return Trial(bench, fit("continuous", replace(bench.problem, robot=None), ensemble=2))


@pytest.fixture(scope="module")
def blend(bench):
    loose = {"torque_bound": 1e3, "rate_bound": 1e9, "fallback": False}
    return Trial(bench, fit("blend", bench.problem, gamma=(0.5, 0.2), **PLAIN, **loose))


def test_hybrid_learns_what_physics_lacks_and_reports_its_share(hybrid, physical):
    outputs, reference = hybrid.run(), physical.run()
    assert outputs["error"] < 0.5 * reference["error"]
    np.testing.assert_allclose(outputs["tau"] - outputs["learned"], reference["tau"], atol=1e-9)
    share = np.sqrt(np.mean(outputs["learned"] ** 2, axis=0)) / hybrid.bench.problem.scale
    np.testing.assert_allclose([*hybrid.fitted.details["learned_share"].values()], share, rtol=0.3)


@pytest.mark.parametrize("change", [{"speed": 2}, {"centre": 1.0}, {"speed": 2, "centre": 1.0}])
def test_hybrid_stays_near_physics_outside_its_data(hybrid, physical, change):
    outputs, reference, guard = hybrid.run(**change), physical.run(**change), hybrid.model.guard
    learned = outputs["tau"] - reference["tau"]
    assert np.all(np.abs(learned) <= guard.bound + 1e-9)
    assert np.all(np.abs(np.diff(learned, axis=0)) <= guard.rate * 0.05 + 1e-9)
    assert outputs["error"] <= 1.1 * reference["error"]


def test_far_from_its_data_the_hybrid_is_the_physical_model(hybrid, physical):
    outputs = hybrid.run(centre=2.0)
    assert not outputs["fade"].any()
    np.testing.assert_allclose(outputs["tau"], physical.run(centre=2.0)["tau"], atol=1e-9)


def test_the_network_is_silent_until_a_joint_has_moved(hybrid):
    still = np.zeros((40, 2))
    outputs = hybrid.predictor.outputs(Motion(still + 0.1, still, still), np.full(40, 0.05))
    assert not outputs["learned"].any()
    assert hybrid.run()["learned"][3].all()


def test_a_hybrid_reports_the_parameters_of_its_physical_part(bench, physical):
    (entry,) = fit_all(bench.problem, recipes(["hybrid"], SMALL | {"iterations": 5})).entries
    for key in ("parameters", "base_parameters", "information"):
        assert entry.fitted.details[key] is physical.fitted.details[key]
    assert "Drive parameters" in [table.title for table in entry.fitted.tables]


@pytest.mark.parametrize("name", ["hybrid", "neural"])
def test_intervals_cover_about_nine_tenths_of_an_unseen_log(bench, name, request):
    outputs, measured = request.getfixturevalue(name).run(), bench.plant.log(10, bench.time).tau
    assert 0.8 < np.mean((outputs["lower"] <= measured) & (measured <= outputs["upper"])) < 0.99


def test_hybrid_falls_back_and_says_so_when_only_noise_is_left(bench, physical):
    logs = []
    for seed, log in enumerate(bench.problem.recordings):
        exact = physical.predictor(bench.plant.motion(seed, bench.time), steps(bench.time))
        noise = np.random.default_rng(seed).normal(0, 0.2, exact.shape)
        logs.append(replace(log, channels={**log.channels, "tau": exact + noise}))
    problem = bench.problem_of(logs)
    fitted = fit("hybrid", problem)
    assert fitted.details["fell_back"]
    assert "Fell back" in fitted.notes[0]
    assert fitted.model.correction is None
    assert fitted.model.physical is physical_fit(problem).model


def test_a_network_that_learned_one_repeated_motion_does_no_harm_on_another(bench):
    motion = bench.plant.motion(0, bench.time)
    problem = bench.problem_of([bench.plant.log(seed, bench.time, motion) for seed in range(3)])
    hybrid, physical = Trial(bench, fit("hybrid", problem)), Trial(bench, physical_fit(problem))
    assert not hybrid.fitted.details["fell_back"]
    assert hybrid.run()["error"] < 1.02 * physical.run()["error"]


def test_rows_left_out_of_a_log_are_not_learned_from(bench, physical):
    logs = []
    for log in bench.problem.recordings:
        usable = (log.time < 10) | (log.time > 14)
        spoiled = {**log.channels, "tau": np.where(usable[:, None], log.tau, 1e3)}
        logs.append(replace(log, channels=spoiled, usable=usable))
    problem = bench.problem_of(logs)
    assert Trial(bench, fit("hybrid", problem)).run()["error"] < 0.6 * physical.run()["error"]


@pytest.mark.parametrize("name", ["residual", "informed", "friction-net", "physics-first"])
def test_other_structures_beat_physics_on_unseen_motion(bench, physical, name):
    assert Trial(bench, fit(name, bench.problem)).run()["error"] < 0.95 * physical.run()["error"]


def test_joint_training_moves_the_physical_part_of_a_serial_model(bench, physical):
    problem = replace(bench.problem, setup=load_setup({"fit": {"fixed": ["rotor"]}}, bench.setup))
    vars(problem)["physical"] = physical.fitted
    trial = Trial(bench, fit("network-first", problem, jointly=True))
    assert trial.run()["error"] < 0.7 * physical.run()["error"]
    assert not np.allclose(trial.model.physical.inertia, physical.model.inertia, rtol=1e-3)
    np.testing.assert_array_equal(trial.model.physical.rotor, physical.model.rotor)


def test_blend_is_the_weighted_mean_of_its_two_models(blend, neural, physical):
    outputs, gamma = blend.run(), np.array([0.5, 0.2])
    mean = gamma * physical.run()["tau"] + (1 - gamma) * neural.run()["tau"]
    inside = (outputs["fade"][1:] == 1).all(axis=1)
    assert inside.mean() > 0.7
    np.testing.assert_allclose(outputs["tau"][1:][inside], mean[1:][inside], atol=1e-8)


def test_on_a_short_log_the_networks_add_to_a_learned_lagrangian(bench, continuous, neural):
    alone = Trial(bench, replace(continuous.fitted, model=continuous.model.mechanics))
    assert continuous.run()["error"] < 0.8 * alone.run()["error"]
    assert continuous.run(speed=2)["error"] < neural.run(speed=2)["error"]


@pytest.mark.parametrize("name", ["neural", "continuous"])
def test_a_network_needs_no_description_and_one_step_mode_follows_the_measurement(
    bench, name, request
):
    neural = request.getfixturevalue(name)
    outputs = neural.run()
    assert outputs["error"] < 0.15
    motion, dt = bench.plant.motion(10, bench.time), steps(bench.time)
    blind = neural.predictor.one_step(motion, dt, np.full_like(motion.q, np.nan))
    np.testing.assert_allclose(blind, outputs["tau"], atol=1e-9)
    pushed = outputs["tau"] + 2.0 * (np.arange(len(dt)) >= 100)[:, None]
    before, after = (neural.predictor.one_step(motion, dt, tau) for tau in (outputs["tau"], pushed))
    change = after - before
    assert not change[:101].any()
    assert 0.1 < change[101:].mean() < 2.0


@pytest.mark.parametrize("name", ["hybrid", "blend", "continuous"])
def test_models_survive_the_file_and_pass_their_c_self_test(name, request, tmp_path):
    trial = request.getfixturevalue(name)
    model_file.save(model_file.ModelFile(trial.model, name), tmp_path / "model.tqf")
    loaded = model_file.load(tmp_path / "model.tqf").model
    again = Trial(trial.bench, replace(trial.fitted, model=loaded))
    np.testing.assert_array_equal(again.run()["tau"], trial.run()["tau"])
    write_c(loaded, tmp_path)
    assert self_test(tmp_path)["torque"] > 0


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("hybrid", {"hidden": "8,0"}),
        ("hybrid", {"iterations": -1}),
        ("hybrid", {"torque_bound": (1.0, 2.0, 3.0)}),
        ("residual", {"rate_bound": float("nan")}),
        ("blend", {"gamma": 1.5}),
        ("neural", {"ensemble": 1000}),
    ],
)
def test_bad_options_are_named(bench, name, options):
    with pytest.raises(InputError, match=f"--set {next(iter(options))}"):
        fit(name, bench.problem, **options)
