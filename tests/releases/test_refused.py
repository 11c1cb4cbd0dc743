"""What 0.3.0 stored of set-ups that are now refused or changed still opens, with its numbers."""

import gzip
import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.envs.registration import EnvSpec

import gym_specs as gs
from gym_specs import sb3
from gym_specs._cli import main
from gym_specs.scalers._base import TYPES
from tests.fixtures.refused import cases, results
from tests.fixtures.refused.results import STORED
from tests.helpers import needs_autoreset_modes
from tests.releases import storage
from tests.releases.behaviour import assert_close
from tests.releases.storage import read_pickle

# SB3 only warns where a saved model names something that is gone.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "error:Could not deserialize")

GIVEN = storage.results(STORED)


def each(kind, where=lambda name, expected: True):
    stored = [pytest.param(*item, id=item[0]) for item in GIVEN[kind].items() if where(*item)]
    return pytest.mark.parametrize(("name", "expected"), stored)


@pytest.fixture(autouse=True, scope="module")
def _ids():
    cases.register_ids()
    yield
    del gym.registry["refused/Base-v0"], gym.registry["refused/Ours-v0"]


@pytest.fixture(autouse=True)
def _own_symlog(request, monkeypatch):
    if "own_symlog" in request.node.name:
        monkeypatch.setitem(TYPES, "symlog", TYPES["symlog"])  # So that it is put back.
        cases.own_symlog()


def load(name, env=None):
    return cases.MODELS[name].algorithm.load(STORED / f"models/{name}.zip", env, device="cpu")


# SB3 loads a model with HER only with an environment.
@each("models", lambda name, _: "goals" not in name)
def test_a_model_without_an_environment(name, expected):
    model = load(name)
    for step in expected:
        assert_close(results.of_model(model, step["observation"]), step["outputs"])


@each("models", lambda name, _: name != "wrong_mode")  # No batch plays by a wrong mode any more.
def test_a_model_in_its_environment(name, expected):
    case = cases.MODELS[name]
    assert_close(results.of_playing(load(name, (case.upgraded or case.env)())), expected)


@needs_autoreset_modes
def test_a_model_of_next_step_ale_fits_it_without_the_loss_of_lives():
    gym.register_envs(pytest.importorskip("ale_py"))
    env = gym.make_vec("ALE/Breakout-v5", 1, img_height=8, img_width=8, stack_num=1)
    model = load("screen", sb3.adapt(env))
    for step in GIVEN["models"]["screen"]:
        assert_close(results.of_model(model, step["observation"]), step["outputs"])


def test_a_shared_module_that_was_trained_leaves_its_saved_model_alone():
    trained = load("shared_module", cases.make()).learn(8)
    assert trained.policy.parameters_to_vector().tolist() != (
        load("shared_module").policy.parameters_to_vector().tolist()
    )
    model = load("shared_module", cases.make())
    assert_close(results.of_playing(model), GIVEN["models"]["shared_module"])


def test_auto_on_wide_bounds_is_the_one_env_spec_that_changes():
    stored = GIVEN["stacks"]["wide"]
    assert gym.make(EnvSpec.from_json(stored["spec"])).scaler.get_type() == "standard"
    upgraded = gym.make(EnvSpec.from_json(stored["spec"].replace('"auto"', '"min_max"')))
    assert_close(results.of_stack(upgraded), stored["of_spec"])


@each("stacks", lambda name, _: name != "wide")
def test_an_env_spec(name, expected):
    env = gym.make(EnvSpec.from_json(expected["spec"]))
    assert_close(results.of_stack(env), expected["of_spec"])


@each("stacks", lambda _, expected: "pickle" in expected)
def test_a_pickled_stack(name, expected):
    assert_close(results.of_stack(pickle.loads(expected["pickle"])), expected["of_pickle"])


def test_a_pickled_wrapper_gives_her_the_environments_goals():
    env = pickle.loads(GIVEN["stacks"]["fixed_goals"]["pickle"])
    assert env.compute_reward(np.ones(1), np.zeros(1), {}) == 5


@each("networks")
def test_the_state_dict_of_an_encoder_and_a_head(name, expected):
    case = cases.NETWORKS[name]
    env = (case.upgraded or case.env)()
    network = cases.network(env, case.scalers[1])
    network.load_state_dict(read_pickle(STORED / f"networks/{name}.pkl.gz"))
    assert_close(results.of_network(network, env), expected)


@each("scalers")
def test_a_scaler_in_each_form(name, expected):
    case, stem = cases.SCALERS[name], STORED / "scalers" / name
    blank = case.blank()
    blank.load_state_dict(torch.load(stem.with_suffix(".pt"), weights_only=True))
    for scaler, form in [
        (gs.load_scaler(stem.with_suffix(".json")), "file"),
        (read_pickle(stem.with_suffix(".pkl.gz")), "whole"),
        (blank, "whole"),
    ]:
        assert_close(results.of_scaler(scaler, case.space), expected[form])


def test_ours_is_not_saved_under_the_type_of_own_symlog(tmp_path):
    with pytest.raises(TypeError, match="would come back as your OwnSymlog"):
        gs.SymlogObservationScaler(0.0, 1.0).save(tmp_path / "scaler.json")


def agent_file(name, folder):
    pytest.importorskip("onnxruntime")
    path = folder / f"{name}.onnx"
    path.write_bytes(gzip.decompress((STORED / f"agents/{name}.onnx.gz").read_bytes()))
    return path


@each("agents")
def test_an_agent(name, expected, tmp_path):
    assert_close(results.of_agent(gs.load_agent(agent_file(name, tmp_path))), expected)


def test_an_agent_that_was_changed_on_purpose(tmp_path):
    onnx, path = pytest.importorskip("onnx"), agent_file("circular", tmp_path)
    model = onnx.load(path)
    model.doc_string = "Reviewed."
    onnx.save(model, path)
    assert_close(results.of_agent(gs.load_agent(path, verify=False)), GIVEN["agents"]["circular"])


def test_run_plays_an_agent_whose_environment_had_arguments_by_an_id(tmp_path, capsys):
    path = agent_file("arguments", tmp_path)
    assert main(["run", str(path), "Pendulum-v1", "--episodes", "1", "--seed", "0"]) == 0
    mean_return = float(capsys.readouterr().out.split()[2])
    assert mean_return == pytest.approx(-969.072, 1e-3)  # As 0.3.0 printed it.
