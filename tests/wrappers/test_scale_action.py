import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box
from stable_baselines3 import PPO

import gym_specs as gs
from gym_specs import MinMaxObservationScaler as MinMax
from gym_specs import QuantileObservationScaler as Quantile
from gym_specs import StandardObservationScaler as Standard
from gym_specs import sb3
from gym_specs.scalers._applying._steps import Scale
from tests.helpers import ROOT, SpaceEnv, acting, run_python
from tests.step_laws import assert_obeys_the_laws, through_json

TORQUES = np.linspace(0, 1, 101, dtype=np.float32)[:, None]
ROBOT = spaces.Dict(
    arm=Box(0, 10, (2,), np.float64),
    more=spaces.Tuple([Box(-5, 5, (), np.int16), spaces.Discrete(3, start=4)]),
)


@pytest.mark.parametrize(
    ("scaler", "bounds", "expected"),
    [
        (MinMax().fit(TORQUES), (-1, 1), [0, 0.75, 2]),
        (Quantile(0.1, 0.9).fit(TORQUES), (-1, 1), [0.1, 0.7, 2]),
        (Standard(1, 0.5, eps=0), (-6, 2), [0.5, 1.25, 2]),
        ("auto", (-1, 1), [-2, 1, 2]),
    ],
)
def test_it_reverses_the_scaler_and_clips(scaler, bounds, expected):
    env = gs.ScaleAction(gym.make("Pendulum-v1"), scaler)
    again = gym.make(EnvSpec.from_json(env.spec.to_json()))
    for each in (env, again, pickle.loads(pickle.dumps(env))):
        assert each.action_space == Box(*bounds, (1,))
        actions = [each.action(np.float32([a])) for a in (-1, 0.5, 99)]
        np.testing.assert_allclose(np.ravel(actions), expected, atol=1e-6)
        each.reset(seed=0)
        each.step(np.float32([0.5]))
        assert each.unwrapped.last_u == pytest.approx(expected[1])


def test_nested_actions_keep_their_dtypes_and_their_digits():
    scaler = gs.scaler_for(ROBOT, overrides={"arm": Standard(5 + 1e-12, 1, eps=0)})
    env = gs.ScaleAction(acting(ROBOT), scaler)
    env.reset()
    env.step({"arm": np.float32([0, 9]), "more": (np.float32(0.33), 6)})
    (action,) = env.unwrapped.actions
    assert (action["arm"].tolist(), action["more"]) == ([5 + 1e-12, 10], (2, 6))
    assert env.action_space["more"][1] == ROBOT["more"][1]


def test_the_pipeline_is_a_snapshot_of_the_present_statistics():
    env = gs.ScaleAction(gym.make("Pendulum-v1"), MinMax().fit(TORQUES))
    before, one = env._pipeline, np.ones(1, np.float32)
    env.scaler.fit(TORQUES / 2)
    assert (before.decode(one), env._pipeline.decode(one), env.action(one)) == (1, 0.5, 0.5)
    assert through_json(env._pipeline).decode(torch.ones(4, 1)).sum() == 2
    with pytest.raises(ValueError, match=r"shape \(1,\), got \(2,\)"):
        env.scaler.fit(np.eye(2))


def test_the_steps_obey_the_laws():
    spec = gs.from_space(ROBOT)
    x = spec.to_numpy(spec.rand((5,), generator=torch.Generator().manual_seed(0)))
    (step,) = gs.ScaleAction(acting(ROBOT))._pipeline.steps
    assert_obeys_the_laws(step, spec, x, tolerance=1e-6)
    scaler = gs.scaler_for(ROBOT, "standard").fit(x)
    for step in (Scale(scaler), Scale.by_leaf(scaler)):
        assert_obeys_the_laws(step, spec, x, is_lossless=False, tolerance=1e-6)
        np.testing.assert_allclose(step.encode(x)["arm"].mean(0), 0, atol=1e-6)


def test_a_wrapper_of_observations_has_a_pipeline_too():
    env = gs.ScaleObservation(SpaceEnv(copy.deepcopy(ROBOT)), "standard")
    with pytest.raises(ValueError, match="ScaleObservation has seen no observation"):
        gs.conversion_of(env)
    env.reset(seed=0)
    scaled = env.step(0)[0]
    pipeline, raw = gs.conversion_of(env)._observation_steps, env.unwrapped.observations[-1]
    env.step(0)
    assert gs.to_space(pipeline.target) == env.observation_space
    np.testing.assert_allclose(pipeline.encode(raw)["arm"], scaled["arm"], atol=1e-6)


def test_the_vector_form():
    envs = gs.wrappers.vector.ScaleAction(gym.make_vec("Pendulum-v1", 2, "sync"), MinMax(0, 1))
    assert envs.action_space == Box(-1, 1, (2, 1))
    envs.reset(seed=0)
    envs.step(np.float32([[0], [9]]))
    assert envs.unwrapped.get_attr("last_u") == (0.5, 2)
    with pytest.raises(ValueError, match=r"\(2, 1\), got \(1,\)"):
        envs.step(np.zeros(1))


@pytest.mark.parametrize(
    ("arm", "message"), [([0, np.nan], "finite action, got nan"), ([0], r"shape \(2,\)")]
)
def test_a_bad_action_does_not_reach_the_environment(arm, message):
    env = gs.ScaleAction(acting(ROBOT))
    env.reset()
    with pytest.raises(ValueError, match=f"At 'arm'.*{message}"):
        env.step({"arm": np.array(arm), "more": (0, 4)})
    assert not env.unwrapped.actions


@pytest.mark.parametrize(
    ("space", "scaler", "error", "message"),
    [
        (Box(-1, 1), "quantile", ValueError, 'field="actions"'),
        (Box(-1, 1, (2,)), MinMax().fit(TORQUES), ValueError, r"shape \(1,\)"),
        (spaces.Discrete(2), MinMax(0, 1), TypeError, "one Box"),
        (spaces.OneOf([Box(0, 1)]), gs.OneOfObservationScaler(["pixel"]), TypeError, "Box by Box"),
    ],
)
def test_a_scaler_that_does_not_suit_is_refused(space, scaler, error, message):
    with pytest.raises(error, match=message):
        gs.ScaleAction(acting(space), scaler)


def test_fitting_with_its_own_environment_reads_the_inner_actions():
    env = gs.ScaleAction(gym.make("Pendulum-v1"), Standard(0, 9))
    with pytest.raises(ValueError, match='field="actions"'):
        env.scaler.fit_with_env(env)
    env.scaler.fit_with_env(env, steps=2000, field="actions")
    assert env.scaler.std.item() == pytest.approx(4 / 12**0.5, rel=0.05)


def test_an_exported_agent_acts_in_the_environments_units(tmp_path):
    camera = Box(0, 255, (4, 5, 3), np.uint8)
    bare = SpaceEnv(spaces.Dict(camera=camera, x=Box(0, 9, (2,))), ROBOT["arm"])
    overrides = {"camera": Standard(shared_axes=(0, 1)), "x": "standard"}
    env = gs.ScaleObservation(bare, gs.scaler_for(bare.observation_space, overrides=overrides))
    env = gs.ScaleAction(env, MinMax(0, 1))
    model = PPO("MultiInputPolicy", env, n_steps=4, batch_size=4, n_epochs=1, seed=0).learn(4)
    env.scaler.fit(np.array([[2.0, 6], [4, 9]]))  # Later than the wrapper was made.
    sb3.export_agent(model, tmp_path / "agent.pt2")
    env.env.update = False
    env.step(model.predict(env.reset(seed=1)[0], deterministic=True)[0])
    action = gs.load_agent(tmp_path / "agent.pt2")(bare.observations[-2])
    np.testing.assert_allclose(action, bare.actions[-1], rtol=1e-6, strict=True)
    np.testing.assert_allclose(action, [3, 7.5], atol=0.1)


@pytest.mark.slow
@pytest.mark.long
def test_the_example_fits_trains_and_exports(tmp_path):
    script = ROOT / "examples" / "offline_scalers.py"
    lines = run_python(script, "--steps", 110, "--episodes", 1, cwd=tmp_path).splitlines()
    full, largest, _ = (float(line.split()[-1]) for line in lines[-3:])
    assert 0 < largest <= full == pytest.approx(1.78, abs=0.05)


@pytest.mark.parametrize("kind", ["min_max", "quantile", "lerobot"])
def test_a_constant_feature_stays_where_it_was(kind, tmp_path):
    space = Box(-5, 5, (2,))
    if kind == "lerobot":
        (tmp_path / "stats.json").write_text('{"action": {"q01": [0.04, 0], "q99": [0.04, 2]}}')
        scaler = gs.scaler_from_lerobot(tmp_path, space, "quantile", key="action")
        assert scaler.reverse_transform_numpy([1, 1]).tolist() == [np.float32(0.04), 2]
    else:
        scaler = gs.scaler_for(space, kind).fit(np.float32([[0.04, 0], [0.04, 2]] * 9))
    for each in (scaler, scaler.to_config(), pickle.loads(pickle.dumps(scaler))):
        env = gs.ScaleAction(acting(space), each)
        for action in (-1.0, 0.0, 1.0):
            expected = [np.float32(0.04), action + 1]
            assert env.action(np.full(2, action)).tolist() == expected
            assert env._pipeline.decode(torch.full((2,), action)).tolist() == expected


def test_a_refused_wrapper_builds_no_leaf():
    scaler = gs.DictObservationScaler({"a": MinMax(), "b": Standard()})
    with pytest.raises(ValueError, match=r"at \['b'\] has no statistics"):
        gs.ScaleAction(acting(spaces.Dict(a=Box(0, 1), b=Box(0, 1))), scaler)
    with pytest.raises((TypeError, ValueError), match="elements"):
        gs.ScaleObservation(SpaceEnv(Box(0, 1)), scaler["a"], elements="yes")
    assert not scaler["a"].built


def test_a_model_does_not_load_into_swapped_keys(tmp_path):
    def make(*keys):
        return gs.ScaleAction(sb3.adapt(acting(spaces.Dict([(key, Box(0, 1)) for key in keys]))))

    PPO("MlpPolicy", make("steer", "gas"), device="cpu").save(tmp_path / "model")
    PPO.load(tmp_path / "model", make("steer", "gas"), device="cpu")
    with pytest.raises(ValueError, match="in the order"):
        PPO.load(tmp_path / "model", make("gas", "steer"), device="cpu")
