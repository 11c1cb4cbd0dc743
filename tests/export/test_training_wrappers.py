"""A model is exported only behind the wrappers that it was trained behind."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import NormalizeObservation, RescaleAction
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import gym_specs
from gym_specs import sb3, wrappers
from tests.helpers import ROOT, SpaceEnv

OTHER = "not the wrappers that the model was trained behind"


def cart_pole():
    return DummyVecEnv([lambda: gym.make("CartPole-v1")])


def trained(env, algorithm=PPO, is_ours=True):
    options = {"n_steps": 8, "batch_size": 8, "n_epochs": 1} if algorithm is PPO else {}
    kwargs = sb3.policy_kwargs(env) if is_ours else {}
    policy = "MultiInputPolicy" if isinstance(env.observation_space, spaces.Dict) else "MlpPolicy"
    return algorithm(policy, env, policy_kwargs=kwargs, seed=0, device="cpu", **options).learn(8)


def loaded(model, tmp_path, **options):
    model.save(tmp_path / "model.zip")
    return type(model).load(tmp_path / "model.zip", device="cpu", **options)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "agent.pt2"


def unbounded():
    env = gym.make("CartPole-v1")
    env.observation_space = spaces.Box(-np.inf, np.inf, (4,))
    return env


@pytest.mark.parametrize(
    "make",
    [lambda: VecNormalize(DummyVecEnv([unbounded])), lambda: NormalizeObservation(unbounded())],
)
@pytest.mark.parametrize("is_loaded_with_it", [False, True])
def test_a_loaded_model_misses_its_normalization(make, is_loaded_with_it, tmp_path, file):
    bare = unbounded()
    model = loaded(trained(make(), DQN), tmp_path, env=bare if is_loaded_with_it else None)
    with pytest.raises(ValueError, match=rf"{OTHER}.*were \['\w*Normalize\w*'\], and are now \[\]"):
        sb3.export_agent(model, file, None if is_loaded_with_it else bare)
    assert not file.exists()


def test_frozen_statistics_are_no_difference(tmp_path, file):
    env = VecNormalize(cart_pole())
    model = loaded(trained(env), tmp_path)
    env.training = False
    sb3.export_agent(model, file, env)
    seen = np.float32([0.1, -1, 0.1, 1])
    expected, _ = model.predict(env.normalize_obs(seen), deterministic=True)
    assert gym_specs.load_agent(file)(seen) == expected


@pytest.mark.parametrize("scaler", ["standard", "auto"])
def test_a_scaler_that_has_learned_since_is_no_difference(scaler, tmp_path, file):
    env = wrappers.ScaleObservation(unbounded(), scaler)
    sb3.export_agent(loaded(trained(env), tmp_path), file, env)
    assert gym_specs.load_agent(file).info["reproduced"] == ["ScaleObservation"]


def test_sb3_does_not_see_the_record(tmp_path):
    env = VecNormalize(cart_pole())
    kwargs = sb3.policy_kwargs(env)
    arguments = kwargs["features_extractor_kwargs"]
    plain = {**arguments, "leaves": dict(arguments["leaves"])}
    plain = {**kwargs, "features_extractor_kwargs": plain}
    for saved, given in [
        (kwargs, plain),
        (plain, kwargs),
        (kwargs, sb3.policy_kwargs(cart_pole())),
    ]:
        model = PPO("MlpPolicy", env, policy_kwargs=saved, device="cpu")
        assert loaded(model, tmp_path, policy_kwargs=given).policy_kwargs is given
    model.policy.save(tmp_path / "policy.pt")
    policy = type(model.policy).load(tmp_path / "policy.pt", "cpu")
    assert policy.features_extractor_kwargs == arguments


def test_a_bare_policy_has_the_record_too(file):
    policy = trained(VecNormalize(cart_pole())).policy
    with pytest.raises(ValueError, match=OTHER):
        gym_specs.export_agent(policy, file, cart_pole())


def test_a_released_model_opens_and_misses_its_vec_normalize(file):
    model = PPO.load(ROOT / "tests/releases/v0_3_0/models/ppo_normalized_dict.zip", device="cpu")
    assert model.predict(model.observation_space.sample())[0] in model.action_space
    with pytest.raises(ValueError, match="trained behind a VecNormalize"):
        sb3.export_agent(model, file, SpaceEnv(model.observation_space, model.action_space))


def test_training_may_go_on_behind_other_wrappers(tmp_path, file):
    model = loaded(trained(VecNormalize(cart_pole())), tmp_path, env=cart_pole()).learn(8)
    sb3.export_agent(model, file)
    file.unlink()
    model = loaded(model, tmp_path)
    with pytest.raises(ValueError, match="as_trained=False"):
        sb3.export_agent(model, file, cart_pole())
    sb3.export_agent(model, file, cart_pole(), as_trained=False)
    assert file.exists()


def test_a_model_without_a_record_shows_its_vec_normalize(tmp_path, file):
    model = loaded(trained(VecNormalize(cart_pole(), norm_obs=False), is_ours=False), tmp_path)
    with pytest.raises(ValueError, match=r"norm_obs=False, pass ignore=\[VecNormalize\]"):
        sb3.export_agent(model, file, cart_pole())
    sb3.export_agent(model, file, cart_pole(), ignore=[VecNormalize])
    assert file.exists()


def test_a_record_knows_that_only_rewards_were_normalized(tmp_path, file):
    model = loaded(trained(VecNormalize(cart_pole(), norm_obs=False)), tmp_path)
    sb3.export_agent(model, file, cart_pole())
    assert file.exists()


class Still(gym.Env):
    observation_space = spaces.Box(-1, 1, (2,))

    def __init__(self, action_space):
        self.action_space = action_space

    def reset(self, *, seed=None, options=None):
        return np.zeros(2, np.float32), {}

    def step(self, action):
        return np.zeros(2, np.float32), 0.0, False, False, {}


def with_sampler(sampler):
    return wrappers.DiscretizeAction(gym.make("Pendulum-v1"), 5, sampler=sampler)


def with_bound(bound):
    env = Still(spaces.Box(-np.inf, np.inf, (1,)))
    return RescaleAction(sb3.adapt(env, algorithm=PPO, action_bounds=(-bound, bound)), -1, 1)


def with_keys(order):
    env = Still(spaces.Dict([(key, spaces.Box(0, 1, (1,))) for key in order]))
    return RescaleAction(sb3.adapt(env, algorithm=PPO), -1, 1)


@pytest.mark.parametrize(
    ("make", "ours", "other"),
    [(with_sampler, "median", "low"), (with_bound, 1, 30), (with_keys, "ab", "ba")],
)
def test_our_wrappers_need_the_settings_of_the_training(make, ours, other, tmp_path, file):
    model = trained(make(ours))
    for exported in (model, loaded(model, tmp_path)):
        with pytest.raises(ValueError, match=f"{OTHER}.*has other arguments"):
            sb3.export_agent(exported, file, make(other))
