from dataclasses import replace
from functools import cache

import jax
import numpy as np
import pytest

from torquefit import parts
from torquefit.codegen import native
from torquefit.errors import InputError, JobError
from torquefit.estimation.parameters import ParameterSet
from torquefit.exports.c_check import self_test
from torquefit.exports.c_model import write_c
from torquefit.identify.families import STRUCTURED, recipes
from torquefit.identify.physical.fit import physical as physical_fit
from torquefit.identify.rows import Rows
from torquefit.identify.structured.actuator_loop import check_free_runs, free_run
from torquefit.identify.structured.terms import described_model
from torquefit.logs.conditioning import steps
from torquefit.logs.motion import Motion
from torquefit.models.base import Predictor
from torquefit.numerics.metrics import nrmse
from torquefit.robot.inertia import is_consistent
from torquefit.storage import model_file
from torquefit.storage.model_file import ModelFile

SMALL = {"iterations": 600, "hidden": (16, 16)}
OPTIONS = {
    **dict.fromkeys(("delan", "lnn", "hnn"), SMALL),
    **dict.fromkeys(("gp", "gp-recursive", "gp-kernel", "blackbox-gp"), {"points": 80}),  # noqa: RUF024
    "parametric": {"iterations": 100, "kinematics": True},
    "actuator": {"iterations": 100},
    "lagrangian-gp": {"points": 60, "inertia_points": 10},
}
SHARE_OF_PHYSICAL_ERROR = {
    **dict.fromkeys(("gp", "gp-kernel"), 0.3),
    **dict.fromkeys(("lwpr", "lagrangian-gp"), 0.95),
    "gp-recursive": 1.001,  # Its folds switch it off on this arm, so it has a test of its own.
}


@cache
def fitted(arm, name):
    return recipes([name], OPTIONS.get(name, {}))[0].fit(arm.problem)


@cache
def outputs(arm, name):
    time, motion, tau = arm.log(3)
    predicted = Predictor(fitted(arm, name).model, details=True).outputs(motion, steps(time))
    return predicted, tau, nrmse(predicted["tau"], tau).mean()


def test_the_recursive_gp_learns_what_depends_on_a_joints_own_motion(arm):
    def with_cogging(seed):
        time, motion, _ = arm.log(seed)
        noise = np.random.default_rng(seed).normal(0, 0.03, motion.q.shape)
        return time, motion, arm.predict(motion, steps(time)) + np.sin(7 * motion.q) + noise

    problem, (time, motion, tau) = arm.problem_of(map(with_cogging, range(3))), with_cogging(3)
    learned, physical = (
        nrmse(Predictor(each.fit(problem).model)(motion, steps(time)), tau).mean()
        for each in recipes(["gp-recursive", "physical"], OPTIONS["gp-recursive"])
    )
    assert learned < 0.7 * physical


@pytest.mark.parametrize("name", STRUCTURED)
def test_each_preset_fits_and_survives_saving(arm, name, tmp_path):
    result, (predicted, tau, error) = fitted(arm, name), outputs(arm, name)
    assert error < 0.1
    if name in SHARE_OF_PHYSICAL_ERROR:
        assert error < SHARE_OF_PHYSICAL_ERROR[name] * outputs(arm, "physical")[2]
    assert np.isfinite(arm.problem.error(result.out_of_fold, arm.problem.check_fold)).all()
    if "gp" in name:
        assert np.mean(np.abs(predicted["tau"] - tau) < 2 * predicted["std"]) > 0.85
        assert predicted["std"].mean() < 4 * np.std(predicted["tau"] - tau)
    model_file.save(ModelFile(result.model, name), tmp_path / "model.tqf")
    loaded = model_file.load(tmp_path / "model.tqf").model
    assert jax.tree.all(jax.tree.map(np.array_equal, loaded, result.model))


@pytest.mark.parametrize("name", ["gp-recursive", "lwpr", "lagrangian-gp", "hnn", "actuator"])
def test_each_kind_of_model_exports_to_c(arm, name, tmp_path):
    write_c(fitted(arm, name).model, tmp_path)
    timings = self_test(tmp_path)
    if timings is None:
        pytest.skip("there is no C compiler")
    assert timings["torque"] > 0


@pytest.mark.parametrize("name", ["gp", "lagrangian-gp"])
def test_forward_dynamics_undo_the_inverse(arm, name):
    model, motion = fitted(arm, name).model, arm.log(3)[1]

    def there_and_back(_, row):
        tau = model.step(model.initial_state(), row, 0.0)[1]
        return model.acceleration(model.initial_state(), row._replace(qdd=0 * tau), tau, 20)

    assert model.has_forward_dynamics
    np.testing.assert_allclose(native.map_rows(there_and_back)(None, motion), motion.qdd, atol=1e-6)


def test_lwpr_follows_a_change_sample_by_sample(arm):
    model, (time, motion, tau) = fitted(arm, "lwpr").model, arm.log(4)
    model, tau = replace(model, forgetting=np.asarray(0.98)), tau + 4 + np.tanh(motion.qd)
    before = np.abs(Predictor(model)(motion, steps(time)) - tau).mean()
    learner, tau_with_gap = parts.online(ModelFile(model, "lwpr")), tau.copy()
    tau_with_gap[7, 0] = np.nan
    first = learner.update(*motion.rows(0)[:3], tau[0], dt=0)
    np.testing.assert_allclose(first, Predictor(model)(motion, steps(time))[0])
    for row in np.tile(np.arange(len(time)), 3):
        learner.update(*motion.rows(row)[:3], tau_with_gap[row], dt=0.04)
    assert np.abs(Predictor(learner.model.model)(motion, steps(time)) - tau).mean() < 0.25 * before
    with pytest.raises(InputError, match="--model lwpr"):
        parts.online(ModelFile(arm.true, "physical"))


def test_the_actuator_network_learns_a_controller_from_its_history(arm):
    def log(seed):
        time, motion, _ = arm.log(seed)
        error = 0.01 * arm.log(seed + 10)[1].q
        tau = 500 * error + 100 * np.gradient(error, time, axis=0) - 2 * motion.qd
        return time, motion._replace(ref=motion.q + error), tau

    logs = [log(seed) for seed in range(4)]
    columns = [arm.columns(each, ref=each[1].ref) for each in logs[:3]]
    problem = replace(arm.problem_of(columns), robot=None)
    model = recipes(["actuator"], {"iterations": 600})[0].fit(problem).model
    time, motion, tau = logs[3]
    assert nrmse(Predictor(model)(motion, steps(time))[10:], tau[10:]).max() < 0.1
    with pytest.raises(InputError, match="ref_<joint>"):
        recipes(["actuator"], {"prior": False})[0].fit(arm.problem)


def test_an_actuator_network_holds_the_links_far_from_its_logs(arm):
    def log(seed):
        time, motion, tau = arm.log(seed)
        ref = motion.q + (tau + 8 * motion.qd) / 300
        return arm.columns((time, motion, tau), ref=ref)

    problem = arm.problem_of([log(seed) for seed in range(3)])
    model = recipes(["actuator"], {"prior": False, "iterations": 100})[0].fit(problem).model
    step = np.tile([2.0, -2.5], (200, 1))
    q = free_run(model, arm.true)(np.full(200, 0.02), step, np.zeros(2))
    assert np.abs(q[-50:] - step[0]).max() < 0.15
    with pytest.raises(JobError, match="runs away"):
        check_free_runs(replace(model, core=-model.core), model.rigid, problem)


def test_gradients_alone_take_the_description_to_the_true_arm(arm):
    options = {"start": "description", "iterations": 400}
    model = recipes(["parametric"], options)[0].fit(arm.problem).model
    time, motion, tau = arm.log(3)
    untrained = described_model(Rows.of(arm.problem))
    before, after = (
        nrmse(Predictor(m)(motion, steps(time)), tau).mean() for m in (untrained, model)
    )
    assert after < 0.5 * before
    assert after < 1.1 * outputs(arm, "physical")[2]


def test_the_actuator_network_adds_what_the_physical_model_lacks(arm):
    def log(seed):
        time, motion, tau = arm.log(seed)
        error = 0.01 * arm.log(seed + 10)[1].q
        return time, motion._replace(ref=motion.q + error), tau + 400 * error

    problem = arm.problem_of([arm.columns(each, ref=each[1].ref) for each in map(log, range(3))])
    model = recipes(["actuator"], {"iterations": 300})[0].fit(problem).model
    time, motion, tau = log(3)
    before, after = (nrmse(Predictor(m)(motion, steps(time)), tau) for m in (model.rigid, model))
    assert after.mean() < 0.5 * before.mean()


def test_trajectories_alone_train_analytical_and_learned_terms_together(arm):
    blind = [
        replace(run, motion=Motion(run.motion.q, run.motion.qd, 0 * run.motion.qdd))
        for run in arm.problem.runs
    ]
    composed = parts.compose(
        potential="corrected",
        friction="stribeck",
        objective="trajectory",
        hidden=(16,),
        iterations=600,
    )
    model = composed(replace(arm.problem, runs=tuple(blind))).model
    time, motion, tau = arm.log(3)
    assert (
        nrmse(Predictor(model)(motion, steps(time)), tau).mean() < outputs(arm, "physical")[2] / 2
    )
    masses = native.map_rows(lambda _, q: (model.mass_matrix(q), arm.true.mass_matrix(q)))
    np.testing.assert_allclose(*masses(None, motion.q), atol=0.1)


def test_sampled_models_are_physical_and_as_uncertain_as_the_fit(arm):
    fit = physical_fit(arm.problem)
    stored = ModelFile(fit.model, "physical", about=fit.details)
    draws = [each.model for each in parts.sample_models(stored, 25)]
    assert all(is_consistent(body) for model in draws for body in model.inertia)
    parameters, covariance = ParameterSet.of(fit.model), fit.details["covariance"]
    values = np.array([ParameterSet.of(model).values for model in draws])
    assert (values >= parameters.lower).all()
    own = covariance["names"].index("shoulder.viscous")
    spread = values[:, parameters.names.index("shoulder.viscous")].std()
    assert spread == pytest.approx(np.sqrt(covariance["matrix"][own][own]), rel=0.5)
    with pytest.raises(InputError, match="no uncertainty"):
        parts.sample_models(replace(stored, about={}), 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inertia": "lerned"}, "Did you mean 'learned'"),
        ({"iterations": 0}, "iterations: 0"),
        ({"inertia": "none", "objective": "trajectory"}, "no inertia"),
        ({"inertia": "learned", "potential": "learned", "kinematics": True}, "kinematics"),
    ],
)
def test_a_bad_composition_is_refused_at_once(options, message):
    with pytest.raises(InputError, match=message):
        parts.compose(**options)
