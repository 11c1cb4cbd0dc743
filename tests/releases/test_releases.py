"""Today's code opens what each release stored, and gives the results that the release gave."""

import copy
import gzip
import pkgutil

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.envs.registration import EnvSpec
from stable_baselines3.common.vec_env import VecNormalize

import gym_specs as gs
from gym_specs import sb3
from tests.agent_helpers import assert_repeats_without_torch
from tests.releases import behaviour, buffers, cases, interface, made, meanings, structure
from tests.releases.behaviour import assert_close
from tests.releases.storage import FOLDERS, UNRELEASED, read_json, read_pickle, results

# New advice is no break. But SB3 only warns where a saved model names something that is gone.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "error:Could not deserialize")

each_release = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)


def each(kind, where=lambda name: True):
    """Run a test for each stored case of a kind, in each release."""
    stored = [
        pytest.param(folder, name, expected, id=f"{folder.name}-{name}")
        for folder in (*FOLDERS, UNRELEASED)
        for name, expected in results(folder).get(kind, {}).items()
        if where(name)
    ]
    assert stored, f"No release has stored {kind}."
    return pytest.mark.parametrize(("folder", "name", "expected"), stored)


def unpickle(folder, kind, name):
    return read_pickle(folder / kind / f"{name}.pkl.gz")


def unzipped(path, tmp_path):
    """The file as the release wrote it."""
    target = tmp_path / path.stem
    target.write_bytes(gzip.decompress(path.read_bytes()))
    return target


def load_model(folder, name, env=None, **options):
    path = folder / "models" / f"{name}.zip"
    return cases.MODELS[name].algorithm.load(path, env, device="cpu", **options)


@each("models")
def test_a_model_predicts_the_same(folder, name, expected):
    outputs = behaviour.of_model(load_model(folder, name), expected["observations"])
    assert_close(outputs, expected["outputs"])


@each(
    "models", lambda name: cases.MODELS[name].policy_kwargs and not cases.MODELS[name].is_corrected
)
def test_a_model_loads_with_todays_policy_kwargs(folder, name, expected):
    case = cases.MODELS[name]
    env = case.make_env()
    model = load_model(folder, name, env, policy_kwargs=case.policy_kwargs(env))
    observations = behaviour.shown_to_model(model)
    assert_close(observations, expected["observations"])
    assert_close(behaviour.of_model(model, observations), expected["outputs"])


@each("models")
def test_a_model_goes_on_training(folder, name, expected):
    case = cases.MODELS[name]
    model = load_model(folder, name, case.make_env())
    before = model.policy.parameters_to_vector()
    behaviour.train(model, case)
    after = model.policy.parameters_to_vector()
    assert np.isfinite(after).all()
    assert (after != before).any()
    if case.learns_scaler:
        assert_close(behaviour.of_learnt_scaler(model), expected["learnt"])


def test_a_name_that_a_model_lacks_is_noticed(monkeypatch):
    monkeypatch.delattr(sb3, "SpecPolicy")
    with pytest.raises(UserWarning, match="Could not deserialize object policy_class"):
        load_model(FOLDERS[-1], "spec_masked")


@each("replay_buffers")
def test_a_model_goes_on_from_its_replay_buffer(folder, name, expected, tmp_path):
    case = cases.MODELS[name]
    model = load_model(folder, name, case.make_env())
    model.load_replay_buffer(unzipped(folder / "replay_buffers" / f"{name}.pkl.gz", tmp_path))
    buffer = model.replay_buffer
    assert_close(behaviour.of_replay_buffer(buffer), expected)
    assert buffer.observation_space == model.observation_space
    assert buffer.action_space == model.action_space
    behaviour.train(model, case)
    assert buffer.size() == expected["size"] + 8


@each("vec_normalize")
def test_a_saved_vec_normalize(folder, name, expected, tmp_path):
    make_env, _ = cases.NORMALIZED[name]
    path = unzipped(folder / "vec_normalize" / f"{name}.pkl.gz", tmp_path)
    assert_close(behaviour.of_vec_normalize(VecNormalize.load(path, make_env())), expected)


@each("policies")
def test_a_policy_pickled_whole(folder, name, expected):
    policy = unpickle(folder, "policies", name)
    assert_close(behaviour.of_policy(policy, expected["observations"]), expected["outputs"])


@each("agents")
def test_an_agent_file(folder, name, expected, tmp_path):
    path = unzipped(folder / "agents" / f"{name}.gz", tmp_path)
    if path.suffix == ".onnx":
        pytest.importorskip("onnxruntime")
    elif torch.__version__ < read_json(folder / "release.json")["written_with"]["torch"]:
        pytest.skip("a .pt2 needs a torch as new as its writer's")
    assert_close(behaviour.of_agent(gs.load_agent(path), cases.AGENTS[path.stem]), expected)
    if path.suffix == ".onnx":
        agent, env = gs.load_agent(path), cases.AGENTS[path.stem].make_env()
        bare = (env.envs[0] if hasattr(env, "envs") else env).unwrapped
        moment = bare.reset()[0], bare.legal() if hasattr(bare, "legal") else None
        assert_repeats_without_torch(path, [[(*moment, agent(*moment))]] * 2)


@each("token_agents")
def test_an_onnx_agent_with_a_tokenizer(folder, name, expected, tmp_path):
    pytest.importorskip("tokenizers")
    agent = gs.load_agent(unzipped(folder / "token_agents" / f"{name}.gz", tmp_path))
    assert_close(meanings.of_agent(agent), expected)


@each("seeded_agents")
def test_a_pickled_agent_samples_as_before(folder, name, expected):
    pytest.importorskip("onnxruntime")
    agent = unpickle(folder, "seeded_agents", name)
    assert_close(behaviour.of_agent(agent, cases.AGENTS[name], deterministic=False), expected)


@each("playing_agents")
def test_a_pickled_agent_goes_on_with_its_episode(folder, name, expected):
    pytest.importorskip("onnxruntime")
    assert_close(behaviour.of_playing_agent(unpickle(folder, "playing_agents", name)), expected)


@each("networks")
def test_an_encoder_and_a_head(folder, name, expected):
    assert_close(behaviour.of_networks(unpickle(folder, "networks", name), name), expected)
    networks = cases.networks(name)
    if folder.name <= "v0_3_0":  # A new head counts only the chosen branch of a OneOf.
        networks[1]._layout.branches = None
    networks.load_state_dict(unpickle(folder, "networks", f"{name}_state_dict"))
    assert_close(behaviour.of_networks(networks, name), expected)


@each("conversions")
def test_a_pickled_conversion(folder, name, expected):
    assert_close(behaviour.of_conversion(unpickle(folder, "conversions", name), name), expected)


@each("used_conversions")
def test_a_conversion_pickled_after_its_use(folder, name, expected):
    conversion = unpickle(folder, "used_conversions", name)
    outputs = behaviour.of_recorded_data(conversion, **expected["data"])
    assert_close({method: outputs[method] for method in expected["outputs"]}, expected["outputs"])


def stored_policy_kwargs(expected):
    return {"features_extractor_class": sb3.SpecFeaturesExtractor, **expected["policy_kwargs"]}


@each("policy_kwargs")
def test_policy_kwargs_are_equal_as_load_compares_them(folder, name, expected):
    env = cases.STACKS[expected["stack"]]()
    assert sb3.policy_kwargs(env, expected["scaler"]) == stored_policy_kwargs(expected)


@each("policy_kwargs")
def test_stored_policy_kwargs_give_the_same_features(folder, name, expected):
    env = cases.STACKS[expected["stack"]]()
    features = behaviour.of_policy_kwargs(stored_policy_kwargs(expected), env)
    assert_close(features, expected["features"])


@each("extractors")
def test_a_pickled_extractor(folder, name, expected):
    extractor, space = unpickle(folder, "extractors", name)
    features = behaviour.of_extractor(extractor, expected["observations"], space)
    assert_close(features, expected["features"])


@each("scalers")
def test_a_scaler_file(folder, name, expected):
    scaler = gs.load_scaler(folder / "scalers" / f"{name}.json")
    assert_close(behaviour.of_scaler(scaler, name), expected["file"])


@each("scalers")
def test_a_scaler_state_dict(folder, name, expected):
    scaler = cases.SCALERS[name].make_blank()
    scaler.load_state_dict(torch.load(folder / "scalers" / f"{name}.pt", weights_only=True))
    assert_close(behaviour.of_scaler(scaler, name), expected["state_dict"])


@each("scalers")
def test_a_pickled_scaler(folder, name, expected):
    assert_close(behaviour.of_scaler(unpickle(folder, "scalers", name), name), expected["pickle"])


@each("env_specs")
def test_an_env_spec_record(folder, name, expected):
    spec = EnvSpec.from_json(read_json(folder / "env_specs.json")[name])
    assert_close(behaviour.of_env(gym.make(spec)), expected)


@each("env_specs")
def test_a_wrapper_built_today(folder, name, expected):
    assert_close(behaviour.of_env(cases.WRAPPERS[name]()), expected)


@each("wrappers")
def test_a_pickled_wrapper(folder, name, expected):
    assert_close(behaviour.of_env(unpickle(folder, "wrappers", name)), expected)


@each("running")
def test_a_pickled_environment_and_its_copy_go_on_with_the_episode(folder, name, expected):
    env = unpickle(folder, "running", name)
    assert_close(behaviour.of_running_env(copy.deepcopy(env)), expected)
    assert_close(behaviour.of_running_env(env), expected)


@each_release
@pytest.mark.parametrize("scaler", [None, "auto"])
def test_policy_kwargs_of_a_pickled_stack(folder, scaler):
    expected = results(folder)["policy_kwargs"][f"everything-{scaler}"]
    env = unpickle(folder, "wrappers", "adapt")
    assert sb3.policy_kwargs(env, scaler) == stored_policy_kwargs(expected)


@each("spaces")
def test_pickled_adapted_spaces(folder, name, expected):
    pair, env = unpickle(folder, "spaces", name), cases.ADAPTED[name]()
    assert pair == (env.observation_space, env.action_space)
    assert_close(behaviour.of_adapted_spaces(pair), expected)


@each("specs")
def test_a_pickled_spec(folder, name, expected):
    spec = unpickle(folder, "specs", name)
    assert spec == cases.SPECS[name]()
    assert_close(behaviour.of_spec(spec), expected)


@each("samplers")
def test_a_pickled_sampler(folder, name, expected):
    assert_close(behaviour.of_sampler(unpickle(folder, "samplers", name)), expected)


@each("discretizers")
def test_a_pickled_discretizer(folder, name, expected):
    assert_close(behaviour.of_discretizer(unpickle(folder, "discretizers", name)), expected)


@each("preprocessors")
def test_a_pickled_preprocessor(folder, name, expected):
    assert_close(behaviour.of_preprocessor(unpickle(folder, "preprocessors", name), name), expected)


@each("made")
def test_a_model_of_make(folder, name, expected):
    assert_close(made.of_file(folder / "made" / f"{name}.zip", name), expected)


@each("structured_models")
def test_a_recurrent_model_with_a_structure(folder, name, expected):
    pytest.importorskip("sb3_contrib")
    assert_close(structure.of_file(folder / "structures" / name), expected)


@each("structured_agents")
def test_an_onnx_agent_with_a_structure(folder, name, expected, tmp_path):
    pytest.importorskip("onnxruntime")
    agent = gs.load_agent(unzipped(folder / "structures" / f"{name}.gz", tmp_path))
    assert_close(structure.of_agent(agent), expected)


@each("spec_buffers")
def test_a_spec_replay_buffer(folder, name, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert_close(buffers.of_buffer(unpickle(folder, "spec_buffers", name)), expected)


def test_documented_names_keep_their_arguments_and_defaults():
    changed = {}
    for name, old in read_json(interface.SIGNATURES).items():
        new = interface.describe(pkgutil.resolve_name(name))
        if not interface.still_accepts(new, old):
            changed[name] = {"released": old, "today": new}
    assert not changed


@each_release
def test_ids_and_flags_stay(folder):
    release = read_json(folder / "release.json")
    assert set(release["ids"]) <= set(interface.ids())
    for command, flags in {
        "inspect": release["flags"],
        **release.get("other_commands", {}),
    }.items():
        assert set(flags) <= set(interface.flags(command))


@pytest.mark.parametrize(
    ("new", "is_allowed"),
    [
        (lambda a, b=1, *, c=2: None, True),
        (lambda a, b=1, d=0, *, e=0, c=2, **more: None, True),
        (lambda a, d=0, b=1, *, c=2: None, False),
        (lambda a, b=1, *, c=2, d: None, False),
        (lambda a, b=0, *, c=2: None, False),
        (lambda a, *, b=1, c=2: None, False),
        (lambda x, b=1, *, c=2: None, False),
        (lambda a, b=1: None, False),
    ],
)
def test_a_signature_may_only_gain_optional_arguments(new, is_allowed):
    old = interface.describe(lambda a, b=1, *, c=2: None)
    assert interface.still_accepts(interface.describe(new), old) == is_allowed
