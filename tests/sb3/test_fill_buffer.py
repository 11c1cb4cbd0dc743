"""``fill_buffer`` stores what the model would have stored, had it played the dataset."""

import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.wrappers import ClipReward, NormalizeReward, RescaleAction
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from gym_specs import _tree, sb3
from tests.games import Together
from tests.made import made
from tests.replay import Noise, held

minari = pytest.importorskip("minari", minversion="0.6")  # For jpeg_encoding=.
SPACE = Dict(
    place=Discrete(4, start=2), screen=Box(0, 255, (40, 40, 3), np.uint8), x=Box(-5, 5, (9,))
)
FORCE = Box(0, 10, (2,))


class Masked(Noise):
    """Forbids one option at a time."""

    def reset(self, **options):
        return super().reset(**options)[0], self.info()

    def step(self, action):
        return *super().step(action)[:4], self.info()

    def info(self):
        return {"action_mask": (np.arange(3) != self.rng.integers(3)).astype(np.int8)}


def collector(env, record_infos=True):
    return minari.DataCollector(env, record_infos=record_infos, jpeg_encoding=False)


def dataset_of(recorder):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Minari asks for an author, an email and so on.
        return recorder.create_dataset("tests/played-v0")


def recorded(env, actions, **options):
    recorder = collector(env, **options)
    recorder.reset()
    for action in actions:
        if any(recorder.step(action)[2:4]):
            recorder.reset()
    return dataset_of(recorder)


def stock(env):
    venv = VecNormalize(VecFrameStack(DummyVecEnv([lambda: env]), 2), clip_obs=1e9)
    options = {"policy_kwargs": {"net_arch": []}, "replay_buffer_class": sb3.SpecReplayBuffer}
    return SAC("MlpPolicy", venv, learning_starts=99, **options)


def of_make(algorithm, **options):
    return lambda env: made(algorithm, env, learning_starts=99, n_steps=3, **options)


# The bare environment, and the function that makes a model of it.
CASES = {
    "frames": (lambda: Noise(SPACE, action=FORCE), of_make(SAC, frames=3, normalize_reward=True)),
    "levels": (lambda: Noise(SPACE, action=FORCE), of_make(DQN, num_intervals=3)),
    "mask": (lambda: Masked(Box(0, 1, (2,))), of_make("FactorizedDQN")),
    "wrappers": (
        lambda: Noise(Box(0, 1), action=FORCE),
        lambda env: of_make(SAC)(ClipReward(RescaleAction(env, 3, 4), -0.5, 0.5)),
    ),
    "VecNormalize": (lambda: Noise(Box(5, 9, (2,)), action=FORCE), stock),
}


@pytest.mark.parametrize("name", CASES)
def test_it_stores_what_the_player_stored(name):
    make_env, make_model = CASES[name]
    recorder = collector(make_env())
    player = make_model(recorder).learn(40)
    model, dataset = make_model(make_env()), dataset_of(recorder)
    assert sb3.fill_buffer(model, dataset) == model.replay_buffer.count == 40
    assert dataset.total_episodes > 3
    slots = np.arange(39)  # Minari truncates the last episode.
    ours, theirs = (tuple(one.replay_buffer._get_samples(slots)) for one in (model, player))
    for (path, one), (_, other) in zip(_tree.leaves(ours), _tree.leaves(theirs), strict=True):
        if one is not None:
            np.testing.assert_allclose(one, other, atol=1e-5, err_msg=str(path))
    assert (held(model.replay_buffer).timeouts == held(player.replay_buffer).timeouts)[:39].all()


def test_several_environments_go_on_after_it_and_train_on_it():
    dataset = recorded(gym.make("Pendulum-v1"), np.float32([[1]] * 7))
    model = made(SAC, "Pendulum-v1", n_envs=3, n_steps=9, gamma=0.5, learning_starts=0).learn(3)
    sb3.fill_buffer(model, dataset)
    buffer = model.learn(3, reset_num_timesteps=False).replay_buffer
    assert held(buffer).actions[3:10].tolist() == [[0.5]] * 7
    assert buffer._get_samples(np.array([0, 3, 10])).discounts.tolist() == [[0.5], [0.5**7], [0.5]]


@pytest.mark.filterwarnings("ignore:Action is not in")
def test_a_bad_episode_adds_nothing():
    env = gym.make("Pendulum-v1", max_episode_steps=2)
    model, dataset = made(SAC, "Pendulum-v1"), recorded(env, np.float32([[0], [1], [2], [3]]))
    with pytest.raises(ValueError, match="Episode 1: .*actions within"):
        sb3.fill_buffer(model, dataset)
    assert model.replay_buffer.count == 0


def test_a_dataset_without_the_mask_is_refused():
    dataset = recorded(Masked(Box(0, 1)), [0], record_infos=False)
    with pytest.raises(ValueError, match="no 'action_mask'.*record_infos=True"):
        sb3.fill_buffer(made("FactorizedDQN", Masked(Box(0, 1))), dataset)


def test_what_cannot_be_filled():
    dataset = recorded(gym.make("CartPole-v1"), [0, 1] * 3)
    normalizing = made(DQN, NormalizeReward(gym.make("CartPole-v1")))
    for model, error, message in [
        (made(DQN, "CartPole-v1", buffer_size=5), ValueError, "6 steps, and the buffer holds 5"),
        (made(DQN, "Acrobot-v1"), ValueError, "Episode 0: .*shape"),
        (DQN("MlpPolicy", "CartPole-v1", buffer_size=9), TypeError, "has ReplayBuffer"),
        (made("FactorizedDQN", Together), TypeError, "plays a game"),
        (normalizing, TypeError, "outside=NormalizeReward"),
    ]:
        with pytest.raises(error, match=message):
            sb3.fill_buffer(model, dataset)
    assert sb3.fill_buffer(normalizing, dataset, outside=NormalizeReward) == 6
